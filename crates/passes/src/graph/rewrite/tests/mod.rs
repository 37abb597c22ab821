//! Helpers that compare a graph with its rewritten form.

mod each_rule;
mod norms;
mod whole_graphs;

use gradfuse_ir::{
    Bindings, Builder, DType, Dim, Graph, Op, Tensor, Tensors, Tracer, Type, concrete_shape,
    interpret,
};
use itertools::Itertools;

/// An input whose axes are the characters of `shape`: a digit is a length, a letter an open dim.
fn input<'b>(builder: &'b Builder, name: &str, dtype: DType, shape: &str) -> Tracer<'b> {
    builder.input(name, Type::new(dtype, dims(shape)))
}

fn dims(shape: &str) -> Vec<Dim> {
    let dim = |axis: char| match axis.to_digit(10) {
        Some(length) => i64::from(length).into(),
        None => Dim::symbol(&axis.to_string()),
    };
    shape.chars().map(dim).collect()
}

fn graph_of(outputs: impl for<'b> FnOnce(&'b Builder) -> Vec<Tracer<'b>>) -> Graph {
    let builder = Builder::new();
    for (position, output) in outputs(&builder).into_iter().enumerate() {
        builder.output(&format!("out{position}"), output);
    }
    builder.finish().unwrap()
}

fn count(graph: &Graph, test: impl Fn(&Op) -> bool) -> usize {
    graph.node_ids().filter(|&id| test(graph.op(id))).count()
}

/// Scattered values between -3 and 3, except that an input called `wild` is not finite.
fn inputs_for(graph: &Graph, bindings: &Bindings) -> Tensors {
    let tensors = graph.inputs().enumerate().map(|(seed, (name, value))| {
        let ty = graph.ty(value);
        let shape = concrete_shape(&ty.shape, bindings).unwrap();
        let values = (0..shape.iter().product()).map(|at: usize| match name {
            "wild" => [f64::INFINITY, f64::NAN][at % 2],
            _ if ty.dtype == DType::Bool => (at % 2) as f64,
            _ => 3.0 * ((at * at + 17 * seed + 1) as f64).sin(),
        });
        (name.to_owned(), Tensor::from_values(ty.dtype, &shape, values).unwrap())
    });
    tensors.collect()
}

/// Every finite result of `original` is kept, when each open dim is 0, 1 or 3.
fn assert_agree(original: &Graph, rewritten: &Graph, case: &str) {
    let shapes = original.inputs().flat_map(|(_, value)| &original.ty(value).shape);
    let symbols = shapes.filter_map(Dim::as_symbol).unique();
    let choices = symbols.map(|symbol| [0, 1, 3].map(|length| (symbol.clone(), length)));
    for bindings in choices.multi_cartesian_product().map(Bindings::from_iter) {
        let inputs = inputs_for(original, &bindings);
        let (wanted, got) = (interpret(original, &inputs), interpret(rewritten, &inputs));
        let (wanted, got) = (wanted.unwrap(), got.unwrap());
        for (name, wanted) in &wanted {
            assert_eq!(wanted.ty(), got[name].ty(), "{case}");
            for (a, b) in wanted.values().zip(got[name].values()) {
                let (a, b) = (a.as_f64(), b.as_f64());
                let is_close = (a - b).abs() <= 1e-9 * (1.0 + a.abs());
                assert!(is_close || !a.is_finite(), "{case}, {name}, {bindings:?}: {a} became {b}");
            }
        }
    }
}
