//! The counts of bytes, sectors, bank conflicts and barriers.

use gradfuse_ptx_sim::Traffic;

use crate::Bench;

fn counts(blocks: u32, threads: u32, body: &str) -> (u64, u64) {
    let Traffic { bytes, sectors, .. } = Bench::new().launch(blocks, threads, body).unwrap();
    (bytes, sectors)
}

#[test]
fn a_warp_shares_the_sectors_that_it_touches() {
    assert_eq!(counts(1, 32, "st.global.b32 [%my_out], 0;"), (128, 4));
    assert_eq!(counts(1, 32, "ld.global.b32 %r0, [%my_in+4];"), (128, 5));
    assert_eq!(counts(1, 32, "ld.global.b32 %r0, [%in];"), (4, 1));
    let strided = "mad.wide.u32 %d0, %thread, 32, %in; ld.global.v2.b32 {%r0, %r1}, [%d0];";
    assert_eq!(counts(1, 32, strided), (256, 32));
    let alternating = "and.b32 %r0, %thread, 1; mad.wide.u32 %d0, %r0, 64, %in; ld.b8 %h0, [%d0];";
    assert_eq!(counts(1, 32, alternating), (2, 2));
}

#[test]
fn nothing_is_cached_between_instructions_warps_or_blocks() {
    assert_eq!(counts(3, 64, "ld.global.b32 %r0, [%in]; ld.global.b32 %r1, [%in];"), (48, 12));
}

#[test]
fn only_active_threads_and_global_memory_count() {
    let body = "setp.lt.u32 %p0, %thread, 9;
        @%p0 red.global.add.u32 [%my_in], 1;
        st.shared.b32 [%my_tile], 0;";
    assert_eq!(counts(1, 64, body), (36, 2));
}

#[test]
fn threads_meet_again_wherever_the_text_puts_a_branchs_arms() {
    let arm_after_the_join = "and.b32 %r0, %thread, 1; setp.eq.u32 %p0, %r0, 1; @%p0 bra odd;
        join: st.global.b32 [%my_out], %r0;
        ret;
        odd: mov.u32 %r0, 7;
        bra.uni join;";
    assert_eq!(counts(1, 32, arm_after_the_join), (128, 4));
}

#[test]
fn threads_meet_again_in_each_round_of_a_loop_and_after_it() {
    // Thread t runs t / 8 + 1 rounds. The exit and the latch come before the header.
    let rotated = "shr.u32 %r1, %thread, 3; and.b32 %r2, %thread, 1; setp.eq.u32 %p1, %r2, 1;
        bra.uni header;
        after: st.global.b32 [%my_out], %r0;
        ret;
        latch: ld.global.b32 %r0, [%my_in];
        setp.eq.u32 %p0, %r1, 0;
        sub.u32 %r1, %r1, 1;
        @%p0 bra after;
        header: @%p1 bra latch;
        mov.u32 %r0, 0;
        bra.uni latch;";
    let sectors = 4 + 3 + 2 + 1 + 4;
    assert_eq!(counts(1, 32, rotated), (32 * sectors, sectors));
}

#[test]
fn different_words_of_one_bank_conflict() {
    let conflicts = |stride: u32, store: &str| {
        let body = format!(
            ".shared .align 16 .b8 wide[4096];
            mov.u64 %d0, wide; mad.wide.u32 %d0, %thread, {stride}, %d0; st.shared.{store};"
        );
        Bench::new().launch(1, 32, &body).unwrap().bank_conflicts
    };
    assert_eq!([4, 8, 12, 128].map(|stride| conflicts(stride, "b32 [%d0], 0")), [0, 1, 0, 31]);
    assert_eq!(conflicts(2, "b16 [%d0], 0"), 0);
    let vectors = [16, 32, 80].map(|stride| conflicts(stride, "v4.b32 [%d0], {0, 0, 0, 0}"));
    assert_eq!(vectors, [0, 4, 0]);
}

#[test]
fn barriers_are_those_of_the_block_that_passes_the_most() {
    // Block 1 passes three, and the others one.
    let body = "mov.u32 %r0, %ctaid.x; setp.ne.u32 %p0, %r0, 1; bar.sync 0; @%p0 bra done;
        bar.sync 0; bar.sync 0;
        done: ret;";
    let barriers = |blocks, body| Bench::new().launch(blocks, 64, body).unwrap().barriers;
    assert_eq!([barriers(1, body), barriers(3, body), barriers(3, "ret;")], [1, 3, 0]);
}
