//! Ops that make a tensor from shapes and numbers alone.

use gradfuse_import::SourceNode;
use gradfuse_import::ops::arithmetic::range;
use gradfuse_import::ops::shapes::shape_vector;
use gradfuse_ir::{DType, Result, Scalar, Type, ensure};
use itertools::Itertools;

use super::{Entry, Results, op, positions, unary};
use crate::node::Node;
use crate::tensor::dtype;

pub(super) const OPS: &[Entry] = &[
    op("ConstantOfShape", 9, constant_of_shape),
    op("EyeLike", 9, |node| {
        let (x, offset) = (node.input(0)?, node.int("k")?.unwrap_or(0));
        ensure!(x.rank() == 2, "expected a matrix, got {}", x.ty());
        let to = node.int("dtype")?.map_or(Ok(x.dtype()), dtype)?;
        Ok(vec![(positions(x, 1) - positions(x, 0)).eq(offset).cast(to)])
    }),
    op("Range", 11, |node| {
        node.ignore("stash_type");
        Ok(vec![range(node, node.input(0)?.dtype())?])
    }),
    op("Shape", 1, shape),
    op("Size", 1, |node| unary(node, |x| x.builder().dim(x.ty().elements(), DType::I64))),
];

fn constant_of_shape<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let (mut value, mut dtype) = (Scalar::Float(0.0), DType::F32);
    if let Some(tensor) = node.tensor("value")? {
        ensure!(tensor.len() == 1, "`value` must have one element, got {}", tensor.ty());
        (value, dtype) = (tensor.values().collect_vec()[0], tensor.dtype());
    }
    Ok(vec![node.builder().full(value, &Type::new(dtype, node.lengths_at(0)?))])
}

fn shape<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let (shape, builder) = (node.input(0)?.shape(), node.builder());
    let rank = shape.len() as i64;
    let bound = |name, default| -> Result<_> {
        let bound = node.int(name)?.unwrap_or(default);
        Ok(if bound < 0 { bound + rank } else { bound }.clamp(0, rank) as usize)
    };
    let lengths = shape.get(bound("start", 0)?..bound("end", rank)?).unwrap_or_default();
    Ok(vec![shape_vector(builder, lengths)?])
}
