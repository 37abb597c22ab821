//! Faults planted in the passes of fusion. The verifier must stop at the very pass that has one.

use std::panic::catch_unwind;

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{CpuLevel, Target, text};

use super::{Both, Job, LOOP_PASSES, LoopPass, Run, run_loop_passes};
use crate::fuse;
use crate::loop_ir::{Item, LoopKernel, LoopProgram, Role, Sink};

/// One kernel over the rows, with a reduction across them, and a second that combines its parts.
const NORM: &str = "gradfuse 1
input x: f32[4096, 512]
shares = x / reduce_sum(x, [1])
output y = shares, columns = reduce_sum(shares, [0])
";

/// The first line of the error, with `faulty` in the place of the pass of this name.
fn failure(name: &str, faulty: LoopPass) -> String {
    let graph = text::parse(NORM, &mut |_| unreachable!("it has no weights")).unwrap();
    let job = Job::of(Target::Cpu(CpuLevel::Avx2)).unwrap();
    let mut passes = LOOP_PASSES.to_vec();
    assert!(run_loop_passes(&graph, &passes, &job).is_ok());
    passes.iter_mut().find(|(own, _)| *own == name).unwrap().1 = faulty;
    let run = std::panic::AssertUnwindSafe(|| run_loop_passes(&graph, &passes, &job).is_ok());
    let message: Box<String> = catch_unwind(run).unwrap_err().downcast().unwrap();
    message.lines().next().unwrap().to_owned()
}

#[track_caller]
fn assert_caught(name: &str, words: &str, faulty: LoopPass) {
    let message = failure(name, faulty);
    assert!(message.starts_with(&format!("the pass `{name}` broke the program")), "{message}");
    assert!(message.contains(words), "{message}");
}

fn first(program: &mut LoopProgram) -> &mut LoopKernel {
    &mut program.kernels[0]
}

#[test]
fn a_reader_before_its_writer() {
    let faulty = Run(|program, machine| {
        fuse::fuse_kernels(program, machine);
        first(program).body.swap(0, 1);
    });
    assert_caught("fuse_kernels", "is read before it is written", faulty);
}

#[test]
fn rows_along_a_reduced_axis() {
    let faulty = Run(|program, machine| {
        fuse::fuse_kernels(program, machine);
        let partition = first(program).partition.as_mut().unwrap();
        partition.axes[0].fill(1);
        partition.crossing = vec![0];
    });
    assert_caught("fuse_kernels", "a row reads what another writes", faulty);
}

#[test]
fn a_lost_kernel() {
    let faulty = Both(|program, machine| {
        fuse::split_reductions(program, machine);
        program.kernels.pop();
    });
    assert_caught("split_reductions", "the output columns is never written", faulty);
}

#[test]
fn partial_results_that_are_not_cleared() {
    let faulty = Both(|program, machine| {
        fuse::split_reductions(program, machine);
        first(program).prologue.clear();
    });
    assert_caught("split_reductions", "is added to, but never cleared", faulty);
}

#[test]
fn a_reduction_across_rows_that_is_overlooked() {
    let faulty = Run(|program, machine| {
        fuse::fuse_kernels(program, machine);
        first(program).partition.as_mut().unwrap().crossing.clear();
    });
    assert_caught("fuse_kernels", "several rows write one element of columns", faulty);
}

#[test]
fn an_index_that_has_lost_its_loop() {
    let faulty = Both(|program, machine| {
        fuse::hoist_rows(program, machine);
        first(program).rows.clear();
    });
    assert_caught("hoist_rows", "an index is used where no loop binds it", faulty);
}

#[test]
fn a_buffer_that_shrinks_too_far() {
    let faulty = Both(|program, machine| {
        fuse::shrink_buffers(program, machine);
        let buffers = program.context.buffers.iter_mut();
        buffers.filter(|it| it.role == Role::Temporary).for_each(|it| it.shape[0] = 1.into());
    });
    assert_caught("shrink_buffers", "elements, and is used at", faulty);
}

#[test]
fn a_sum_that_is_read_in_the_loop_that_makes_it() {
    let faulty = Both(|program, machine| {
        fuse::fuse_loops(program, machine);
        let Item::Nest(mut second) = first(program).body.remove(1) else { unreachable!() };
        let Item::Nest(nest) = &mut first(program).body[0] else { unreachable!() };
        second.substitute(&[(second.loops[0].clone(), (&nest.loops[0]).into())]);
        nest.stmts.extend(second.stmts);
    });
    assert_caught("fuse_loops", "reads an element of it that is not ready", faulty);
}

#[test]
fn a_buffer_that_loses_its_memory_too_soon() {
    let faulty = Both(|program, _| {
        let buffers = program.context.buffers.iter_mut();
        buffers.filter(|it| it.role == Role::Scratch).for_each(|it| it.role = Role::Forwarded);
    });
    assert_caught("forward_stores", "has no memory", faulty);
}

#[test]
fn rows_that_no_task_takes() {
    let faulty = Both(|program, machine| {
        fuse::hoist_rows(program, machine);
        let tasks = first(program).tasks.as_mut().unwrap();
        tasks.rows_each = &tasks.rows_each - 1;
    });
    assert_caught("hoist_rows", "some rows have no task", faulty);
}

#[test]
fn a_reduction_that_has_become_a_store() {
    let faulty = Both(|program, _| {
        let stmt = first(program).body[0].stmt_mut().unwrap();
        stmt.sink = Sink::Store(stmt.sink.target().unwrap().clone());
    });
    assert_caught("accumulate", "several points store one element", faulty);
}

#[test]
fn an_output_in_the_place_of_an_input_that_is_still_needed() {
    let faulty = Run(|program, _| first(program).in_place.push((BufferId(0), BufferId(1))));
    assert_caught("alias_outputs", "x is read while it is overwritten", faulty);
}
