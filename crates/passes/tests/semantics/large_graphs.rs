//! Graphs that are long or wide go through every pass on a small stack.

use gradfuse_ir::{CpuLevel, DType, Target, Tracer};
use gradfuse_passes::optimize;
use itertools::Itertools;

use crate::scans::scan;
use crate::support::{Case, assert_close, count_ops, floats};

/// Recursion along a chain would overflow this after a few thousand nodes.
const STACK_BYTES: usize = 256 << 10;

/// Optimizes `build` with its gradient, and gives that case and the gradient at `x = [0.5]`.
fn derived(build: for<'b> fn(Tracer<'b>) -> Tracer<'b>) -> (Case, Vec<f64>) {
    let work = move || {
        let case = Case::new(&[floats(&[1], &[0.5])], |x| vec![build(x[0])]);
        let case = case.differentiated(&["x0"]);
        let case = case.with_graph(optimize(&case.graph, Target::Cpu(CpuLevel::Avx2)).unwrap());
        let gradient = case.output(1);
        (case, gradient)
    };
    std::thread::Builder::new().stack_size(STACK_BYTES).spawn(work).unwrap().join().unwrap()
}

/// `links` times `y = tanh(y) * 1.001` from 0.5, differentiated.
fn slope(links: usize) -> f64 {
    let link = |(y, slope): (f64, f64), _| (y.tanh() * 1.001, slope * 1.001 / y.cosh().powi(2));
    (0..links).fold((0.5, 1.0), link).1
}

fn chain(x: Tracer, links: usize) -> Tracer {
    (0..links).fold(x, |y, _| y.tanh() * 1.001)
}

fn once(x: Tracer) -> [Tracer; 3] {
    [x.builder().scalar(1i64, DType::I32), x, x]
}

#[test]
fn a_chain_of_100_000_nodes() {
    let (case, gradient) = derived(|x| chain(x, 17_000));
    assert!(case.graph.node_count() > 100_000);
    assert_close(&[gradient[0] / slope(17_000)], &[1.0], 1e-9);
}

#[test]
fn a_long_step_saves_each_costly_value() {
    let (case, gradient) = derived(|x| scan(&once(x), 1, false, |_, s| vec![chain(s[0], 600)])[0]);
    assert_eq!(count_ops(&case.graph, "tanh"), 600);
    assert_close(&[gradient[0] / slope(600)], &[1.0], 1e-9);
}

#[test]
fn a_long_cheap_step_is_computed_again_from_its_saved_values() {
    let (_, gradient) = derived(|x| {
        scan(&once(x), 1, false, |_, s| vec![(0..1001).fold(s[0], |y, _| 1.0 - y) * s[0]])[0] + x
    });
    assert_eq!(gradient, [1.0]);
}

#[test]
fn a_concat_of_many_parts() {
    let (_, gradient) = derived(|x| {
        let parts = (0..2000).map(|factor| x * f64::from(factor)).collect_vec();
        x.builder().concat(&parts, 0).unwrap() * x.builder().iota(2000, DType::F64)
    });
    assert_eq!(gradient, [(0..2000).map(|k| f64::from(k * k)).sum::<f64>()]);
}

#[test]
fn a_chain_that_changes_nothing_is_removed() {
    let (case, gradient) = derived(|x| (0..2000).fold(x, |y, _| y * 1.0 + 0.0));
    assert_eq!((case.graph.node_count(), gradient), (2, vec![1.0]));
}
