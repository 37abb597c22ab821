//! `cp.async`, and each way to use it wrongly.

use gradfuse_ptx_sim::Module;

use crate::{Bench, fails, results, source};

const COPY: &str = "cp.async.ca.shared.global [%my_tile], [%my_in], 4;";
const COMMIT: &str = "cp.async.commit_group;";
const WAIT: &str = "cp.async.wait_group 0;";
const BARRIER: &str = "bar.sync 0;";
const READ_OWN: &str = "ld.shared.b32 %r0, [%my_tile];";
const READ_OTHER_WARP: &str =
    "xor.b32 %r1, %thread, 32; mad.lo.u32 %r1, %r1, 4, tile; ld.shared.b32 %r0, [%r1];";

const IN_FLIGHT: &str = "a cp.async to them is still in flight";

/// The last of `steps` must meet a race, in this thread and at this offset of the tile.
#[track_caller]
fn races(steps: &[&str], thread: u32, offset: u32, reason: &str) {
    let place = format!("4 bytes at offset {offset} of shared tile (size 256)");
    let expected = format!("block 0, thread {thread}: race on {place}: {reason}");
    fails(1, 64, &(steps.join("\n") + " // here"), &expected);
}

#[test]
fn a_thread_sees_its_copy_after_the_wait_and_others_after_a_barrier_too() {
    assert_eq!(results(64, &[COPY, COMMIT, WAIT, READ_OWN].concat()), Vec::from_iter(0..64));
    let exchanged = results(64, &[COPY, COMMIT, WAIT, BARRIER, READ_OTHER_WARP].concat());
    assert_eq!(exchanged, Vec::from_iter((0..64).map(|thread| thread ^ 32)));
}

#[test]
fn bytes_past_the_source_size_are_zeros_and_are_not_read() {
    for (offset, source_bytes, expected) in [
        (16, 16, [4, 5, 6, 7]),
        (16, 5, [4, 5, 0, 0]),
        (1008, 1, [252, 0, 0, 0]),
        (1 << 20, 0, [0; 4]),
    ] {
        let body = format!(
            "setp.eq.u32 %p0, %thread, 0;
            @%p0 cp.async.cg.shared.global [tile], [%in+{offset}], 16, {source_bytes};
            {COMMIT} {WAIT} {BARRIER} {READ_OWN}"
        );
        assert_eq!(results(4, &body), expected);
    }
}

#[test]
fn a_destination_is_out_of_reach_until_the_wait() {
    for access in [READ_OWN, "st.shared.b32 [%my_tile], 0;", COPY] {
        races(&[COPY, COMMIT, access], 0, 0, IN_FLIGHT);
    }
    races(&[COPY, COMMIT, BARRIER, READ_OTHER_WARP], 0, 128, IN_FLIGHT);
}

#[test]
fn a_wait_covers_neither_the_latest_groups_nor_uncommitted_copies() {
    let all_but_one = "cp.async.wait_group 1;";
    races(&[COPY, COMMIT, all_but_one, READ_OWN], 0, 0, IN_FLIGHT);
    races(&[COPY, WAIT, READ_OWN], 0, 0, IN_FLIGHT);
    // An empty group counts.
    assert_eq!(results(2, &[COPY, COMMIT, COMMIT, all_but_one, READ_OWN].concat()), [0, 1]);
}

#[test]
fn the_barrier_must_follow_the_wait() {
    let read = "setp.ge.u32 %p0, %thread, 32; @%p0 ld.shared.b32 %r0, [tile];";
    let reason =
        "this read meets the write of thread 0 in block 0, and no barrier lies between them";
    races(&[COPY, COMMIT, BARRIER, WAIT, read], 32, 0, reason);
}

#[test]
fn a_copy_races_with_the_readers_of_what_it_replaces() {
    let reason =
        "this write meets the read of thread 0 in block 0, and no barrier lies between them";
    let read = "setp.eq.u32 %p0, %thread, 0; @%p0 ld.shared.b32 %r0, [tile+4];";
    races(&[COPY, COMMIT, WAIT, BARRIER, read, COPY], 1, 4, reason);
}

#[test]
fn every_copy_must_be_waited_for() {
    for rest in ["", COMMIT, WAIT] {
        let body = format!("{COPY} // here\n{rest}");
        fails(1, 64, &body, "block 0, thread 0: cp.async is never waited for");
    }
}

#[test]
fn a_source_must_not_change_before_the_wait() {
    let body = format!("{COPY} {COMMIT} st.global.b32 [%my_in], 7;\n{WAIT} // here");
    fails(1, 1, &body, "block 0, thread 0: cp.async has a source that changed before this wait");
}

#[test]
fn both_ends_have_the_checks_of_an_access() {
    for (operands, expected) in [
        ("[tile+8], [%in], 16", "misaligned access of 16 bytes at offset 8 of shared"),
        ("[tile], [%in+8], 16, 0", "misaligned access of 16 bytes"),
        ("[tile+256], [%in], 16", "out-of-bounds access of 16 bytes at offset 256 of shared"),
        ("[tile], [%in+1024], 16", "out-of-bounds access of 16 bytes at offset 1024 of global"),
        ("[tile], [%out], 16", "read of unwritten memory"),
        ("[tile], [%in], 8, 9", "cp.async of 8 bytes cannot read 9"),
    ] {
        let body = format!("cp.async.ca.shared.global {operands}; {COMMIT} {WAIT}");
        let message = Bench::new().launch(1, 1, &body).unwrap_err().to_string();
        assert!(message.contains(expected), "{operands}: {message}");
    }
}

#[test]
fn other_sizes_and_directions_are_refused() {
    for (modifiers, bytes) in
        [("cg.shared.global", 8), ("ca.shared.global", 2), ("ca.global.shared", 4)]
    {
        let text = source(&format!("cp.async.{modifiers} [tile], [%in], {bytes};"));
        let message = Module::parse(&text).err().unwrap().to_string();
        assert!(message.contains("unknown instruction"), "{message}");
    }
}

#[test]
fn only_the_threads_that_read_make_traffic() {
    let body = format!(
        "setp.lt.u32 %p0, %thread, 16; selp.u32 %r1, 4, 0, %p0;
        cp.async.ca.shared.global [%my_tile], [%my_in], 4, %r1; {COMMIT} {WAIT}"
    );
    let traffic = Bench::new().launch(1, 32, &body).unwrap();
    assert_eq!((traffic.bytes, traffic.sectors, traffic.bank_conflicts), (64, 2, 0));
}
