//! Ops that read or write elements by their positions, or find positions.

use gradfuse_import::SourceNode;
use gradfuse_import::broadcast::aligned;
use gradfuse_import::ops::flattened;
use gradfuse_import::ops::indexing::{
    gather, gather_elements, gather_slices, nonzero, picked, triangle,
};
use gradfuse_import::ops::sampling::{affine_grid, grid_sample};
use gradfuse_import::ops::scatter::{Reduction, scatter_elements, scatter_slices};
use gradfuse_ir::{DType, ensure, resolve_axis};
use itertools::{Itertools, chain};

use super::{Line, One, many, op, unsupported};
use crate::node::Node;

pub(super) const OPS: &[Line] = &[
    op("affine_grid(Theta, OutputShape|output_shape) -> Output", |node| {
        let (theta, given) = (node.input(0)?, node.dims(1)?);
        // Paddle ignores the batch and the channels that are given.
        let sides = given.iter().skip(2).map(|it| node.plain_length(it));
        let size: Vec<_> =
            chain([Ok(theta.with_rank(1).count(&[0])), Ok(1.into())], sides).try_collect()?;
        affine_grid(theta, &size, node.flag("align_corners", true)?)
    }),
    many("argsort -> Out, Indices", |node| {
        let settings = [
            ("axis", node.int("axis", -1)?.into()),
            ("smallest", (!node.flag("descending", false)?).into()),
        ];
        let x = node.input(0)?;
        let sorted = node.builder().composite("top_k", &[Some(x.with_rank(1))], &settings)?;
        Ok(sorted.into_iter().map(|it| it.reshape(&x.shape())).collect())
    }),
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
    op("gather_nd(X, Index)", |node| gather_slices(node, 0)),
    op("grid_sample = grid_sampler(X, Grid) -> Output", |node| {
        let (mode, padding) = (node.text("mode", "bilinear")?, node.text("padding_mode", "zeros")?);
        let operands = [node.input(0)?, node.input(1)?];
        grid_sample(operands, mode, padding, node.flag("align_corners", true)?)
    }),
    op("index_sample(X, Index)", |node| gather_elements(node, 1)),
    op("index_select(X, Index)", |node| gather(node, node.int("axis|dim", 0)?)),
    op("masked_select(X, Mask) -> Y", |node| {
        let [x, mask] = aligned(node, [node.input(0)?, node.input(1)?])?;
        let chosen = x.where_true(mask, 0);
        flattened(chosen).compress(flattened(mask.broadcast(&chosen.shape())), 0)
    }),
    op("nonzero = where_index(Condition)", |node| Ok(nonzero(node.input(0)?)?.transpose(&[1, 0]))),
    op("one_hot = one_hot_v2(X, depth_tensor|depth)", |node| {
        let (ids, classes) = (node.input(0)?.cast(DType::I64), node.length(1)?);
        let is_own = ids.unsqueeze(&[ids.rank()]).eq(node.builder().iota(classes, DType::I64));
        Ok(is_own.cast(DType::F32))
    }),
    op("put_along_axis(Input, Index, Value) -> Result", |node| {
        let keeps_own = node.flag("include_self|Include_self", true)?;
        let reduction = match node.text("reduce|Reduce", "assign")? {
            "assign" => Reduction::Replace,
            _ if !keeps_own => return Err(unsupported("a reduction without `include_self`")),
            "add" => Reduction::Add,
            "amax" => Reduction::Max,
            "amin" => Reduction::Min,
            "mul" | "multiply" => Reduction::Multiply,
            other => return Err(unsupported(format!("the reduction {other:?}"))),
        };
        scatter_elements(node, node.int("axis|Axis", 0)?, reduction)
    }),
    op("scatter_nd_add(X, Index, Updates)", |node| scatter_slices(node, Reduction::Add)),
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
