//! Loops, branches, variables and local memory, and kernels that are wrong.

use gradfuse_codegen::objects;
use gradfuse_ir::kernel::{Expression, Register, Space, Statement};
use gradfuse_ir::{BinaryOp, Comparison, CpuLevel, DType};
use strum::IntoEnumIterator;

use crate::harness::{Case, elements, pattern, tensor};
use crate::sketch::{INDEX, Sketch, vector};

/// Sums `outer * inner` over a triangle, for the counters that pass a test.
fn nested_loops() -> Case {
    let bounds = [(0, 0), (5, 2), (0, 1), (0, 9), (0, 10), (-7, 20)];
    let mut sketch = Sketch::new();
    let (start, end, zero) = (sketch.take(INDEX), sketch.take(INDEX), sketch.index(0));
    let (skipped, total) = (sketch.size(), sketch.variable(zero));
    sketch.repeat([start, end], 3, |sketch, outer| {
        sketch.repeat([zero, outer], 1, |sketch, inner| {
            let test = Expression::Compare(Comparison::Ne, inner, skipped);
            let passes = sketch.define(vector(DType::Bool, 1), test);
            sketch.when(passes, |sketch| {
                let before = sketch.read(total);
                let after = sketch.define(INDEX, Expression::MulAdd(outer, inner, before));
                sketch.push(Statement::Assign(total, after));
            });
        });
    });
    sketch.push(Statement::Barrier);
    let (total, thread) = (sketch.read(total), sketch.define(INDEX, Expression::Thread));
    let result = sketch.binary(BinaryOp::Add, total, thread);
    sketch.give(result);

    let row = |outer: i64| (0..outer).filter(|&inner| inner != 2).sum::<i64>() * outer;
    let totals = bounds.map(|(start, end)| (start..end).step_by(3).map(row).sum::<i64>());
    Case {
        name: "nested loops".into(),
        kernel: sketch.kernel,
        inputs: [bounds.map(|it| it.0), bounds.map(|it| it.1)]
            .map(|it| tensor(DType::I64, it))
            .into(),
        sizes: vec![2],
        tasks: bounds.len(),
        expected: vec![tensor(DType::I64, totals)],
    }
}

/// Fills local memory, copies half into it and all out of it, in loops that a C compiler would turn
/// into `memset` and `memcpy`. A variable delays the last copy by one step.
fn copies(dtype: DType, half: u32) -> Case {
    const LANES: u32 = 3;
    let (mut sketch, input) = (Sketch::new(), pattern(dtype, half as usize));
    let (source, target) = (sketch.input(dtype), sketch.output(dtype));
    let local = sketch.memory(dtype, Space::Local { elements: 2 * half });
    let (start, middle, end) = (sketch.index(0), sketch.size(), sketch.index(2 * half));
    let zeros = sketch.constant(vector(dtype, LANES), 0);
    sketch.repeat([start, end], LANES, |sketch, at| sketch.store(local, at, zeros));
    sketch.repeat([start, middle], 1, |sketch, at| {
        let value = sketch.load(source, at, 1);
        sketch.store(local, at, value);
    });
    let previous = sketch.variable(zeros);
    sketch.repeat([start, end], LANES, |sketch, at| {
        let (delayed, next) = (sketch.read(previous), sketch.load(local, at, LANES));
        sketch.push(Statement::Assign(previous, next));
        sketch.store(target, at, delayed);
    });
    let mut values = [vec![0.into(); LANES as usize], elements(&input)].concat();
    values.resize(2 * half as usize, 0.into());
    Case {
        name: format!("copies of {half} {dtype}"),
        kernel: sketch.kernel,
        inputs: vec![input],
        sizes: vec![half.into()],
        tasks: 1,
        expected: vec![tensor(dtype, values)],
    }
}

fn atomic_minimum() -> Case {
    let mut sketch = Sketch::new();
    let (value, memory, offset) = (sketch.take(INDEX), sketch.output(DType::I64), sketch.task());
    let before = sketch.index(7);
    sketch.store(memory, offset, before);
    sketch.push(Statement::AtomicMin { memory, offset, value });
    Case {
        name: "atomic minimum".into(),
        kernel: sketch.kernel,
        inputs: vec![tensor(DType::I64, [3, 9, -1])],
        sizes: vec![],
        tasks: 3,
        expected: vec![tensor(DType::I64, [3, 7, 7])],
    }
}

pub fn cases() -> impl Iterator<Item = Case> {
    DType::iter().map(|dtype| copies(dtype, 300)).chain([nested_loops(), atomic_minimum()])
}

#[test]
fn statements_run_in_order() {
    cases().for_each(|case| case.check());
}

#[test]
fn local_memory_may_span_many_pages() {
    copies(DType::F32, 30_000).check();
}

#[test]
fn a_wrong_kernel_is_named_in_the_error() {
    let refusal = |ty, expression| {
        let mut sketch = Sketch::new();
        sketch.task();
        sketch.define(ty, expression);
        objects(&[Sketch::new().kernel, sketch.kernel], CpuLevel::Avx2, &|| ())
            .unwrap_err()
            .to_string()
    };
    let message = refusal(INDEX, Expression::WarpExchange(Register(0), 1));
    assert_eq!(message, "kernel_1: a host kernel has no warp to exchange values with");
    let message = refusal(INDEX, Expression::Cast(Register(1)));
    assert_eq!(message, "kernel_1: Register(1) is used before it is defined");
    assert!(
        refusal(vector(DType::F32, 1), Expression::Task).starts_with("kernel_1: Register(1) is a")
    );
}
