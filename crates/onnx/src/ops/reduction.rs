//! Reductions. Their axes moved from an attribute to an input in opset 13 or 18.

use gradfuse_import::SourceNode;
use gradfuse_import::ops::arithmetic::written_product;
use gradfuse_ir::{DType, Result, Tracer};

use super::{Entry, Results, op};
use crate::node::{Node, Setting};

macro_rules! reductions {
    ($($name:literal $axes_as_input:literal $formula:expr),*; $($other:expr),*) => {
        &[$(
            op($name, 1, |node| with_attribute(node, $formula)),
            op($name, $axes_as_input, |node| with_input(node, $formula)),
        )* $($other),*]
    };
}

pub(super) const OPS: &[Entry] = reductions!(
    "ReduceL1" 18 |x, over| over.apply("sum", x.abs()),
    "ReduceL2" 18 |x, over| in_floats(x, |x| Ok(over.apply("sum", x * x)?.sqrt())),
    "ReduceLogSum" 18 |x, over| in_floats(x, |x| Ok(over.apply("sum", x)?.log())),
    "ReduceLogSumExp" 18 |x, over| in_floats(x, |x| over.apply("logsumexp", x)),
    "ReduceMax" 18 |x, over| in_numbers(x, |x| over.apply("amax", x)),
    "ReduceMean" 18 |x, over| over.apply("mean", x),
    "ReduceMin" 18 |x, over| in_numbers(x, |x| over.apply("amin", x)),
    "ReduceProd" 18 |x, over| Ok(written_product(x, over.apply("prod", x)?)),
    "ReduceSum" 13 |x, over| over.apply("sum", x),
    "ReduceSumSquare" 18 |x, over| over.apply("sum", x * x);
    op("ArgMax", 1, |node| position_of(node, "argmax")),
    op("ArgMin", 1, |node| position_of(node, "argmin")),
    op("GlobalAveragePool", 1, |node| over_space(node, "mean")),
    op("GlobalMaxPool", 1, |node| over_space(node, "amax"))
);

/// The axes of a reduction, and whether they stay.
struct Over(Vec<Setting>);

impl Over {
    fn apply<'b>(&self, composite: &str, x: Tracer<'b>) -> Result<Tracer<'b>> {
        Ok(x.builder().composite(composite, &[Some(x)], &self.0)?[0])
    }
}

type Formula = for<'b> fn(Tracer<'b>, &Over) -> Result<Tracer<'b>>;

fn with_attribute<'b>(node: &Node<'_, 'b>, formula: Formula) -> Results<'b> {
    reduce(node, formula, node.ints("axes")?.unwrap_or_default(), false)
}

fn with_input<'b>(node: &Node<'_, 'b>, formula: Formula) -> Results<'b> {
    let axes = node.optional_list(1)?.unwrap_or_default();
    reduce(node, formula, axes, node.flag("noop_with_empty_axes", false)?)
}

/// No axes stand for all of them, unless `is_literal`.
fn reduce<'b>(
    node: &Node<'_, 'b>,
    formula: Formula,
    axes: Vec<i64>,
    is_literal: bool,
) -> Results<'b> {
    let mut settings = vec![("keep_dims", node.flag("keepdims", true)?.into())];
    if is_literal || !axes.is_empty() {
        settings.push(("axes", axes.into()));
    }
    Ok(vec![formula(node.input(0)?, &Over(settings))?])
}

/// Integers go through f64.
fn in_floats<'b>(
    x: Tracer<'b>,
    apply: impl Fn(Tracer<'b>) -> Result<Tracer<'b>>,
) -> Result<Tracer<'b>> {
    let dtype = if x.dtype().is_integer() { DType::F64 } else { x.dtype() };
    Ok(apply(x.cast(dtype))?.cast(x.dtype()))
}

/// Bools go through integers. The greatest of none is then negative, and so false.
fn in_numbers<'b>(
    x: Tracer<'b>,
    apply: impl Fn(Tracer<'b>) -> Result<Tracer<'b>>,
) -> Result<Tracer<'b>> {
    if x.dtype() == DType::Bool { Ok(apply(x.cast(DType::I32))?.gt(0)) } else { apply(x) }
}

fn position_of<'b>(node: &Node<'_, 'b>, composite: &str) -> Results<'b> {
    let settings = [
        ("axis", node.int("axis")?.unwrap_or(0).into()),
        ("keep_dims", node.flag("keepdims", true)?.into()),
        ("last", node.flag("select_last_index", false)?.into()),
    ];
    node.composite(composite, 1, &settings)
}

fn over_space<'b>(node: &Node<'_, 'b>, composite: &str) -> Results<'b> {
    let axes: Vec<_> = (2..node.input(0)?.rank() as i64).collect();
    node.composite(composite, 1, &[("axes", axes.into()), ("keep_dims", true.into())])
}
