//! Branches, barriers and shuffles.

use crate::{fails, results};

#[test]
fn threads_leave_a_loop_one_by_one_and_meet_again() {
    let triangles = "mov.u32 %r0, 0; mov.u32 %r1, 0;
        again: add.u32 %r0, %r0, %r1;
        add.u32 %r1, %r1, 1;
        setp.le.u32 %p0, %r1, %thread;
        @%p0 bra again;
        shfl.sync.bfly.b32 %r0, %r0, 1, 31, -1;
        bar.sync 0;";
    let expected: Vec<_> = (0..40).map(|thread: u32| (0..=thread ^ 1).sum()).collect();
    assert_eq!(results(40, triangles), expected);
}

#[test]
fn a_barrier_needs_every_warp() {
    fails(
        1,
        64,
        "setp.ge.u32 %p0, %thread, 32; @%p0 ret;
        bar.sync 0; // here",
        "block 0, thread 0: divergent barrier: thread 32 has exited",
    );
    fails(
        1,
        64,
        "setp.lt.u32 %p0, %thread, 32; @%p0 ret;
        bar.sync 0; // here",
        "block 0, thread 32: divergent barrier: thread 0 has exited",
    );
}

#[test]
fn a_barrier_needs_every_thread_of_a_warp() {
    fails(
        1,
        32,
        "setp.eq.u32 %p0, %thread, 5; @%p0 bra done;
        bar.sync 0; // here
        done: ret;",
        "block 0, thread 0: divergent barrier: thread 5 has exited",
    );
    fails(
        1,
        32,
        "setp.ne.u32 %p0, %thread, 5; @%p0 bar.sync 0; // here",
        "block 0, thread 0: divergent barrier: thread 5 skips it",
    );
}

#[test]
fn all_threads_must_wait_at_the_same_barrier() {
    for split in [7, 32] {
        let body = format!(
            "setp.ge.u32 %p0, %thread, {split}; @%p0 bra other;
            bar.sync 0; // here
            ret;
            other: bar.sync 0;"
        );
        let other = crate::marked_line(&crate::source(&body)) + 2;
        fails(
            1,
            64,
            &body,
            &format!("block 0, thread 0: divergent barrier: thread {split} waits at line {other}"),
        );
    }
}

#[test]
fn a_shuffle_needs_every_thread_that_it_names() {
    let body = "setp.ge.u32 %p0, %thread, 16; @%p0 bra other;
        shfl.sync.bfly.b32 %r0, %thread, 1, 31, -1; // here
        other: bar.sync 0;";
    let barrier = crate::marked_line(&crate::source(body)) + 1;
    fails(
        1,
        32,
        body,
        &format!("block 0, thread 0: divergent shuffle: thread 16 waits at line {barrier}"),
    );
    assert_eq!(results(32, &body.replace("-1", "0xffff"))[..4], [1, 0, 3, 2]);
}

#[test]
fn a_shuffle_reads_only_threads_that_take_part() {
    let body = "setp.ge.u32 %p0, %thread, 20; @%p0 ret;
        shfl.sync.bfly.b32 %r0, %thread, 16, 31, -1; // here";
    let expected = "block 0, thread 4: divergent shuffle: it reads lane 20, which takes no part";
    fails(1, 32, body, expected);
    fails(1, 20, body, expected);
    fails(
        1,
        32,
        "shfl.sync.bfly.b32 %r0, %thread, 1, 31, 0xffff; // here",
        "block 0, thread 16: divergent shuffle: the thread is not in its own member mask",
    );
}

#[test]
fn shuffles_stay_within_their_segments() {
    // Segments of four lanes.
    let shuffled = |mode, selector, clamp: u32| {
        let bounds = 28 << 8 | clamp;
        let body = format!(
            "mov.u32 %r0, %thread;
            shfl.sync.{mode}.b32 %r0|%p0, %r0, {selector}, {bounds}, -1;
            @!%p0 add.u32 %r0, %r0, 100;"
        );
        results(8, &body)
    };
    assert_eq!(shuffled("up", 1, 0), [100, 0, 1, 2, 104, 4, 5, 6]);
    assert_eq!(shuffled("down", 2, 31), [2, 3, 102, 103, 6, 7, 106, 107]);
    assert_eq!(shuffled("bfly", 4, 31), [100, 101, 102, 103, 0, 1, 2, 3]);
    assert_eq!(shuffled("idx", 6, 31), [2, 2, 2, 2, 6, 6, 6, 6]);
}

#[test]
fn a_uniform_branch_must_be_uniform() {
    fails(
        1,
        32,
        "setp.ge.u32 %p0, %thread, 3; @%p0 bra.uni done; // here
        done: ret;",
        "block 0, thread 3: the threads of a warp disagree at bra.uni",
    );
}

#[test]
fn a_trap_stops_the_launch() {
    fails(1, 64, "setp.eq.u32 %p0, %thread, 33; @%p0 trap; // here", "block 0, thread 33: trap");
}

#[test]
fn redux_compares_signed_values_of_its_members() {
    // Threads 0 to 3 hold -2 to 1, and threads 4 to 7 hold 2 to 5.
    let reduced = |op| {
        let body = format!(
            "sub.s32 %r0, %thread, 2; setp.lt.u32 %p0, %thread, 4;
            selp.b32 %r1, 0x0f, 0xf0, %p0;
            redux.sync.{op}.s32 %r0, %r0, %r1; add.s32 %r0, %r0, 10;"
        );
        results(8, &body)
    };
    assert_eq!(reduced("max"), [11, 11, 11, 11, 15, 15, 15, 15]);
    assert_eq!(reduced("min"), [8, 8, 8, 8, 12, 12, 12, 12]);
}
