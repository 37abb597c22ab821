//! The memory and the errors of a run.

use bytes::Bytes;
use gradfuse_codegen::objects;
use gradfuse_ir::kernel::{Expression, Kernel, Statement};
use gradfuse_ir::plan::{Plan, PlannedCheck, Storage, WORKSPACE_MARGIN};
use gradfuse_ir::{BinaryOp, Check, Comparison, CpuLevel, DType, Dim, Error, Tensor, Tensors};
use gradfuse_runtime::Threads;
use gradfuse_runtime::host::Program;

use crate::harness::{Planner, load, pattern, tensor};
use crate::sketch::{INDEX, Sketch, vector};

pub const THREAD_COUNTS: [usize; 3] = [1, 2, 7];

pub fn on_host(plan: Plan, kernels: &[Kernel]) -> Program {
    load(plan, kernels, CpuLevel::host().unwrap())
}

pub fn named(x: Tensor) -> Tensors {
    [("x".into(), x)].into()
}

fn alone() -> Threads {
    Threads::new(1).unwrap()
}

fn increment() -> Kernel {
    let mut sketch = Sketch::new();
    let x = sketch.take(INDEX);
    let next = sketch.with(BinaryOp::Add, x, 1);
    sketch.give(next);
    sketch.kernel
}

/// Adds 1 to `x` in each of `launches`, by way of the workspace.
pub fn chain(launches: usize) -> Program {
    let mut planner = Planner::new();
    let mut source = planner.input("x", DType::I64, "n");
    for launch in 0..launches {
        let target = if launch + 1 == launches {
            planner.output("y", DType::I64, "n")
        } else {
            planner.buffer(DType::I64, "n", Storage::Workspace { launches: launch..=launch + 1 })
        };
        planner.launch(0, &[source, target], &[], "n");
        source = target;
    }
    on_host(planner.plan, &[increment()])
}

pub fn plus(x: &Tensor, amount: i64) -> Tensor {
    tensor(DType::I64, x.values().map(|value| value.as_i64() + amount))
}

#[test]
fn one_program_serves_every_length_and_thread_count() {
    let program = chain(5);
    for threads in THREAD_COUNTS.map(|count| Threads::new(count).unwrap()) {
        for length in [3, 0, 1, 10_000, 3] {
            let x = pattern(DType::I64, length);
            assert_eq!(program.run(&named(x.clone()), &threads).unwrap()["y"], plus(&x, 5));
            assert_eq!(program.profile(&named(x), &threads).unwrap().len(), 5);
        }
    }
}

#[test]
fn a_chain_of_any_length_takes_two_buffers_of_workspace() {
    let bytes = chain(20).workspace_bytes(&named(pattern(DType::I64, 800)), &alone());
    assert_eq!(bytes.unwrap(), 2 * 800 * 8 + 2 * WORKSPACE_MARGIN);
}

#[test]
fn an_empty_buffer_has_an_element_to_read() {
    let mut planner = Planner::new();
    let empty = pattern(DType::I64, 0);
    let sources = [
        planner.input("x", DType::I64, 0),
        planner.output("empty", DType::I64, 0),
        planner.buffer(DType::I64, 0, Storage::Constant(empty.clone())),
        planner.buffer(DType::I64, 0, Storage::Workspace { launches: 0..=3 }),
    ];
    let target = planner.output("y", DType::I64, 1);
    sources.into_iter().for_each(|source| planner.launch(0, &[source, target], &[], 1));
    let outputs = on_host(planner.plan, &[increment()]).run(&named(empty.clone()), &alone());
    assert_eq!(outputs.unwrap()["empty"], empty);
}

#[test]
fn inputs_and_constants_may_be_off_their_alignment() {
    let x = pattern(DType::I64, 9);
    let shifted = Bytes::from([&[0], x.bytes()].concat()).slice(1..);
    let shifted = Tensor::from_bytes(DType::I64, &[9], shifted).unwrap();
    let mut planner = Planner::new();
    let input = planner.input("x", DType::I64, 9);
    let constant = planner.buffer(DType::I64, 9, Storage::Constant(shifted.clone()));
    for (name, source) in [("y", input), ("z", constant)] {
        let target = planner.output(name, DType::I64, 9);
        planner.launch(0, &[source, target], &[], 9);
    }
    let outputs = on_host(planner.plan, &[increment()]).run(&named(shifted), &alone()).unwrap();
    assert_eq!([&outputs["y"], &outputs["z"]], [&plus(&x, 1); 2]);
}

#[test]
fn an_output_survives_later_runs_and_its_program() {
    let (program, x) = (chain(2), pattern(DType::I64, 100));
    let first = program.run(&named(x.clone()), &alone()).unwrap();
    let second = program.run(&named(first["y"].clone()), &alone()).unwrap();
    drop(program);
    assert_eq!([&first["y"], &second["y"]], [&plus(&x, 2), &plus(&x, 4)]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_warm_run_touches_no_fresh_page() {
    let page_faults = || {
        let status = std::fs::read_to_string("/proc/thread-self/stat").unwrap();
        let after_name = status.rsplit_once(") ").unwrap().1;
        after_name.split(' ').nth(7).unwrap().parse::<u64>().unwrap()
    };
    let (program, inputs, threads) = (chain(2), named(pattern(DType::I64, 100_000)), alone());
    let faults = [(); 6].map(|()| {
        let before = page_faults();
        program.run(&inputs, &threads).unwrap();
        page_faults() - before
    });
    // The allocator of small things may fault in a run or two, but not in all.
    assert!(faults[0] > 0 && faults[1..].contains(&0), "{faults:?}");
}

#[test]
fn a_run_too_large_for_memory_is_refused_and_the_next_works() {
    let n = Dim::symbol("n");
    let mut planner = Planner::new();
    planner.input("x", DType::Bool, &n);
    planner.output("y", DType::F64, n.clone() * &n * &n * &n);
    let program = on_host(planner.plan, &[]);
    for (length, cause) in
        [(2_000, "are available"), (40_000, "can address"), (100_000, "overflows")]
    {
        let error = program.run(&named(pattern(DType::Bool, length)), &alone()).unwrap_err();
        let message = error.to_string();
        assert!(message.starts_with("output `y`") && message.contains(cause), "{message}");
    }
    assert_eq!(program.run(&named(pattern(DType::Bool, 2)), &alone()).unwrap()["y"].len(), 16);
}

#[test]
fn a_wrong_input_is_refused() {
    let error = chain(1).run(&named(pattern(DType::F32, 2)), &alone()).unwrap_err();
    assert_eq!(error, Error::Invalid("input `x`: expected i64[n], got f32[2]".into()));
}

/// Fails the second of two checks where `x` is negative, for `x` within 32 bits.
fn checked() -> Program {
    let mut sketch = Sketch::new();
    let (x, memory, zero) = (sketch.take(INDEX), sketch.output(DType::I64), sketch.index(0));
    let fails = sketch.define(vector(DType::Bool, 1), Expression::Compare(Comparison::Lt, x, zero));
    sketch.when(fails, |sketch| {
        let task = sketch.task();
        let position = sketch.with(BinaryOp::Mul, task, 1 << 32);
        let halves = [sketch.index(u32::MAX), sketch.with(BinaryOp::Add, x, 1 << 32)];
        for (word, half) in [2, 3].into_iter().zip(halves) {
            let (offset, value) =
                (sketch.index(word), sketch.binary(BinaryOp::Add, position, half));
            sketch.push(Statement::AtomicMin { memory, offset, value });
        }
    });
    let mut planner = Planner::new();
    let buffers =
        [planner.input("x", DType::I64, "n"), planner.buffer(DType::I64, 4, Storage::Failures)];
    planner.launch(0, &buffers, &[], "n");
    for message in ["never fails", "x[{0}] of {limit} is {value}"] {
        let check = Check { message: message.into(), limit: "n".into() };
        planner.plan.checks.push(PlannedCheck { check, shape: vec!["n".into()] });
    }
    on_host(planner.plan, &[sketch.kernel])
}

#[test]
fn the_first_failure_is_reported_and_then_forgotten() {
    let program = checked();
    for threads in THREAD_COUNTS.map(|count| Threads::new(count).unwrap()) {
        let bad = named(tensor(DType::I64, (0..9000).map(|n| 4000 - 3 * n)));
        let error = program.run(&bad, &threads).unwrap_err();
        assert_eq!(error, Error::Invalid("x[1334] of 9000 is -2".into()));
        assert!(program.run(&named(tensor(DType::I64, 0..9000)), &threads).is_ok());
    }
}

#[test]
fn code_that_is_not_the_plans_is_refused() {
    let mut planner = Planner::new();
    planner.launch(0, &[], &[], 1);
    let refusal = |objects: &[Vec<u8>]| {
        Program::load(planner.plan.clone(), objects, CpuLevel::Avx2, &alone())
            .err()
            .unwrap()
            .to_string()
    };
    let objects = objects(&[increment(), increment()], CpuLevel::Avx2, &|| ()).unwrap();
    assert_eq!(refusal(&[]), "the plan launches kernel 0, but there are 0");
    for wrong in [&objects[1][..], &objects[0][..100], b""] {
        let message = refusal(&[wrong.to_vec()]);
        assert!(message.starts_with("kernel_0: not the object file of a kernel"), "{message}");
    }
}
