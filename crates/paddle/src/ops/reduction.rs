//! Reductions.

use gradfuse_import::SourceNode;
use gradfuse_import::ops::arithmetic::written_product;
use gradfuse_import::ops::flattened;
use gradfuse_ir::{Attribute, DType, Result, Tracer};

use super::{Line, One, apply, op};
use crate::node::Node;

pub(super) const OPS: &[Line] = &[
    op("all = reduce_all(X, axis|dim)", |node| truth(node, "amin")),
    op("amax = reduce_amax(X, axis|dim)", |node| reduce(node, "amax")),
    op("amin = reduce_amin(X, axis|dim)", |node| reduce(node, "amin")),
    op("any = reduce_any(X, axis|dim)", |node| truth(node, "amax")),
    op("argmax = arg_max(X, axis)", |node| position_of(node, "argmax")),
    op("argmin = arg_min(X, axis)", |node| position_of(node, "argmin")),
    op("logsumexp(X, axis)", |node| reduce(node, "logsumexp")),
    op("max = reduce_max(X, axis|dim)", |node| reduce(node, "amax")),
    op("mean = reduce_mean(X, axis|dim)", |node| reduce(node, "mean")),
    op("mean_all = mean", |node| apply("mean", node.input(0)?, &[])),
    op("min = reduce_min(X, axis|dim)", |node| reduce(node, "amin")),
    op("prod = reduce_prod(X, axis|dims|dim)", |node| {
        Ok(written_product(node.input(0)?, reduce(node, "prod")?))
    }),
    op("sum = reduce_sum(X, axis|dim)", |node| {
        let x = node.input(0)?;
        let usual = if x.dtype().is_float() { x.dtype() } else { DType::I64 };
        Over::of(node)?.apply("sum", x.cast(node.dtype("out_dtype|dtype")?.unwrap_or(usual)))
    }),
];

/// The axes of a reduction, and whether they stay.
pub(super) struct Over(Vec<(&'static str, Attribute)>);

impl Over {
    /// No axes stand for all of them.
    pub fn new(axes: Vec<i64>, keeps_dims: bool) -> Self {
        let axes = (!axes.is_empty()).then(|| ("axes", axes.into()));
        Self([("keep_dims", keeps_dims.into())].into_iter().chain(axes).collect())
    }

    pub fn of(node: &Node) -> Result<Self> {
        let is_whole = node.flag("reduce_all", false)? || node.input(0)?.rank() == 0;
        let axes = node.optional_list(1)?.filter(|_| !is_whole).unwrap_or_default();
        Ok(Self::new(axes, node.flag("keepdim|keep_dim", false)?))
    }

    pub fn apply<'b>(&self, name: &str, x: Tracer<'b>) -> One<'b> {
        apply(name, x, &self.0)
    }
}

/// The root of a sum of squares, with the gradient 0 at 0.
pub(super) fn root(squares: Tracer) -> Tracer {
    let is_zero = squares.eq(0.0);
    squares.unless(is_zero, 1.0).sqrt().unless(is_zero, 0.0)
}

fn reduce<'b>(node: &Node<'_, 'b>, name: &str) -> One<'b> {
    Over::of(node)?.apply(name, node.input(0)?)
}

fn truth<'b>(node: &Node<'_, 'b>, name: &str) -> One<'b> {
    Ok(Over::of(node)?.apply(name, node.input(0)?.cast(DType::Bool).cast(DType::I32))?.gt(0))
}

fn position_of<'b>(node: &Node<'_, 'b>, name: &str) -> One<'b> {
    let (x, keeps_dims) = (node.input(0)?, node.flag("keepdims", false)?);
    let position = match node.flag("flatten", false)? {
        true => apply(name, flattened(x), &[])?.with_rank(if keeps_dims { x.rank() } else { 0 }),
        false => {
            let axis = node.number(1)?.as_i64();
            apply(name, x, &[("axis", axis.into()), ("keep_dims", keeps_dims.into())])?
        }
    };
    Ok(position.cast(node.dtype("dtype")?.unwrap_or(DType::I64)))
}
