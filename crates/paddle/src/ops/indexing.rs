//! Ops that read elements by their positions, or find positions.

use gradfuse_import::SourceNode;
use gradfuse_import::ops::indexing::{gather, gather_elements, picked, triangle};
use gradfuse_import::ops::sampling::grid_sample;
use gradfuse_ir::{DType, ensure, resolve_axis};

use super::{Line, One, many, op};
use crate::node::Node;

pub(super) const OPS: &[Line] = &[
    op("embedding = lookup_table_v2(Ids, W)", |node| {
        let (ids, table) = (node.input(0)?, node.input(1)?);
        ensure!(table.rank() == 2, "the table must be a matrix, got {}", table.ty());
        let rows = picked(node, table, ids, 0)?;
        Ok(match node.int("padding_idx", -1)? {
            -1 => rows,
            padding => rows.unless(ids.eq(padding).unsqueeze(&[ids.rank()]), 0),
        })
    }),
    op("gather(X, Index, Axis|axis)", |node| {
        let (x, indices) = (node.input(0)?, node.input(1)?);
        let axis = if node.has_input(2) { node.number(2)?.as_i64() } else { 0 };
        match indices.rank() {
            // A column of indices counts as a vector.
            2 => picked(
                node,
                x,
                indices.reshape(&[indices.count(&[0])]),
                resolve_axis(axis, x.rank())?,
            ),
            _ => gather(node, axis),
        }
    }),
    op("grid_sample = grid_sampler(X, Grid) -> Output", |node| {
        let (mode, padding) = (node.text("mode", "bilinear")?, node.text("padding_mode", "zeros")?);
        let operands = [node.input(0)?, node.input(1)?];
        grid_sample(operands, mode, padding, node.flag("align_corners", true)?)
    }),
    op("index_select(X, Index)", |node| gather(node, node.int("axis|dim", 0)?)),
    op("one_hot = one_hot_v2(X, depth_tensor|depth)", |node| {
        let (ids, classes) = (node.input(0)?.cast(DType::I64), node.length(1)?);
        let is_own = ids.unsqueeze(&[ids.rank()]).eq(node.builder().iota(classes, DType::I64));
        Ok(is_own.cast(DType::F32))
    }),
    op("take_along_axis(Input, Index) -> Result", |node| {
        gather_elements(node, node.int("axis|Axis", 0)?)
    }),
    many("topk = top_k_v2(X, K|k) -> Out, Indices", |node| {
        let settings = [
            ("k", node.length(1)?.into()),
            ("axis", node.int("axis", -1)?.into()),
            ("smallest", (!node.flag("largest", true)?).into()),
        ];
        node.composite("top_k", 1, &settings)
    }),
    op("tril =", |node| part(node, false)),
    op("triu =", |node| part(node, true)),
    op("= tril_triu", |node| part(node, !node.flag("lower", true)?)),
];

fn part<'b>(node: &Node<'_, 'b>, is_upper: bool) -> One<'b> {
    triangle(node.input(0)?, node.builder().scalar(node.int("diagonal", 0)?, DType::I64), is_upper)
}
