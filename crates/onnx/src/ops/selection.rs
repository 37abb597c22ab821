//! Ops that choose elements by their values, or mark chosen ones.

use gradfuse_import::SourceNode;
use gradfuse_import::ops::indexing::nonzero;
use gradfuse_ir::{DType, Dim, Result, Tracer, Window, ensure};
use itertools::Itertools;

use super::{Entry, Results, flattened, op, positions};
use crate::node::Node;

pub(super) const OPS: &[Entry] = &[
    op("Compress", 9, compress),
    op("Hardmax", 1, |node| {
        let (x, axis) = (node.input(0)?, node.axis(1, node.input(0)?.rank())?);
        let rows = [x.count(&(0..axis).collect_vec()), x.count(&(axis..x.rank()).collect_vec())];
        Ok(vec![first_greatest(x.reshape(&rows), 1)?.reshape(&x.shape())])
    }),
    op("Hardmax", 13, |node| {
        Ok(vec![first_greatest(node.input(0)?, node.axis(-1, node.input(0)?.rank())?)?])
    }),
    op("NonZero", 9, |node| Ok(vec![nonzero(node.input(0)?)?])),
    op("OneHot", 9, one_hot),
    op("TopK", 1, |node| top_k(node, node.required_int("k")?.into())),
    op("TopK", 10, |node| top_k(node, node.length(1)?)),
];

/// The condition may be shorter than the axis, or longer if the rest is false.
fn compress<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let (x, keep) = (node.input(0)?, flattened(node.input(1)?));
    let (x, axis) =
        if node.int("axis")?.is_some() { (x, node.axis(0, x.rank())?) } else { (flattened(x), 0) };
    let shared = Window::contiguous(0, x.count(&[axis]).least(keep.count(&[0])));
    Ok(vec![x.slice_axis(axis, shared.clone()).compress(keep.slice_axis(0, shared), axis)?])
}

fn top_k<'b>(node: &Node<'_, 'b>, k: Dim) -> Results<'b> {
    node.ignore("sorted");
    let axis = node.int("axis")?.unwrap_or(-1);
    let settings = [
        ("k", k.into()),
        ("axis", axis.into()),
        ("smallest", (!node.flag("largest", true)?).into()),
    ];
    node.composite("top_k", 1, &settings)
}

fn first_greatest(x: Tracer, axis: usize) -> Result<Tracer> {
    let settings = [("axis", (axis as i64).into()), ("keep_dims", true.into())];
    let first = x.builder().composite("argmax", &[Some(x)], &settings)?[0];
    Ok(positions(x, axis).eq(first).cast(x.dtype()))
}

fn one_hot<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let (indices, values) = (node.input(0)?.cast(DType::I64), node.input(2)?);
    ensure!(
        values.ty().elements().is(2),
        "expected the values for off and on, got {}",
        values.ty()
    );
    let (depth, axis) = (node.length(1)?, node.axis(-1, indices.rank() + 1)?);
    let indices = (indices + &depth).where_true(indices.lt(0), indices).unsqueeze(&[axis]);
    let classes = super::along(node.builder().iota(depth, DType::I64), axis, indices.rank());
    let [off, on] =
        [0, 1].map(|at| flattened(values).slice_axis(0, Window::contiguous(at, 1)).reshape(&[]));
    Ok(vec![on.where_true(indices.eq(classes), off)])
}
