//! Ops that make a tensor from shapes and numbers alone.

use gradfuse_import::SourceNode;
use gradfuse_import::fold::Element;
use gradfuse_import::ops::arithmetic::range;
use gradfuse_import::ops::shapes::shape_vector;
use gradfuse_import::ops::{along, flattened};
use gradfuse_ir::{DType, Dim, Result, Scalar, Tensor, invalid};
use itertools::Itertools;

use super::{Line, Many, One, many, op, unary};
use crate::node::Node;
use crate::program::check_rank;

pub(super) const OPS: &[Line] = &[
    op("arange = range(Start, End, Step)", |node| {
        let own = node.input(0)?.dtype();
        Ok(range(node, own)?.cast(node.dtype("dtype")?.unwrap_or(own)))
    }),
    op("assign_value()", |node| {
        let keys =
            ["values", "fp32_values", "fp64_values", "int32_values", "int64_values", "bool_values"];
        let lists = keys.into_iter().map(|key| node.several(key)).collect::<Result<Vec<_>>>()?;
        constant(node, lists.concat(), node.ints("shape")?)
    }),
    op("eye(num_rows, num_columns)", |node| {
        let rows = node.length(0)?;
        let is_square = node.known(1)?.is_some_and(|it| it.elements.iter().any(is_minus_one));
        let columns = if is_square { rows.clone() } else { node.length(1)? };
        let [rows, columns] = [rows, columns].map(|it| node.builder().iota(it, DType::I64));
        Ok(rows.unsqueeze(&[1]).eq(columns).cast(dtype(node)?))
    }),
    op("full = fill_constant(ValueTensor|value, ShapeTensor|ShapeTensorList|shape)", full),
    op("full_with_tensor =", full),
    op("full_like = fill_any_like(X, value)", |node| {
        let x = node.input(0)?;
        Ok(node.scalar(1, node.dtype("dtype")?.unwrap_or(x.dtype()))?.broadcast(&x.shape()))
    }),
    op("full_batch_size_like = fill_constant_batch_size_like(Input, value)", |node| {
        let (x, given) = (node.input(0)?, node.ints("shape")?);
        let mut shape: Vec<_> = given.into_iter().map(Dim::from).collect();
        let batch = node.axis("output_dim_idx", 0, shape.len())?;
        shape[batch] = x.count(&[node.axis("input_dim_idx", 0, x.rank())?]);
        Ok(node.scalar(1, dtype(node)?)?.broadcast(&shape))
    }),
    op("full_int_array =", |node| {
        let values = node.several("value")?;
        let count = values.len() as i64;
        constant(node, values, vec![count])
    }),
    op("linspace(Start, Stop, Num)", linspace),
    many("meshgrid", meshgrid),
    op("numel = size(Input)", |node| {
        unary(node, |x| x.builder().dim(x.ty().elements(), DType::I64))
    }),
    op("shape(Input)", |node| Ok(shape(node)?.cast(DType::I32))),
    op("shape64 =", shape),
];

fn dtype(node: &Node) -> Result<DType> {
    Ok(node.dtype("dtype")?.unwrap_or(DType::F32))
}

fn full<'b>(node: &Node<'_, 'b>) -> One<'b> {
    let value = node.scalar(0, dtype(node)?)?;
    Ok(value.broadcast(&node.lengths_at(1)?))
}

fn constant<'b>(node: &Node<'_, 'b>, values: Vec<Scalar>, shape: Vec<i64>) -> One<'b> {
    check_rank(shape.len())?;
    let lengths: Result<Vec<_>, _> = shape.iter().map(|&it| usize::try_from(it)).collect();
    let lengths = lengths.map_err(|_| invalid!("it cannot have the shape {shape:?}"))?;
    Ok(node.builder().constant(Tensor::from_values(dtype(node)?, &lengths, values)?))
}

fn is_minus_one(element: &Element) -> bool {
    element.fixed().is_some_and(|it| it.as_i64() == -1)
}

/// As Paddle does, it counts each half from its own end, so both ends are exact.
fn linspace<'b>(node: &Node<'_, 'b>) -> One<'b> {
    let (dtype, count) = (dtype(node)?, node.length(2)?);
    let [start, stop] =
        [node.scalar(0, dtype)?, node.scalar(1, dtype)?].map(|it| it.cast(DType::F64));
    let (at, last) = (node.builder().iota(&count, DType::F64), &count - 1);
    let step = ((stop - start) / &last.greatest(1))
        .unless(node.builder().dim(&last, DType::I64).eq(0), 0.0);
    let is_early = at.lt(&count.floor_div(2).greatest(1));
    Ok((start + step * at).where_true(is_early, stop + step * (at - &last)).cast(dtype))
}

fn meshgrid<'b>(node: &Node<'_, 'b>) -> Many<'b> {
    let vectors = node.tensors(0)?.into_iter().map(flattened).collect_vec();
    check_rank(vectors.len())?;
    let shape = vectors.iter().map(|it| it.ty().elements()).collect_vec();
    let spread = |(axis, vector)| along(vector, axis, shape.len()).broadcast(&shape);
    Ok(vectors.into_iter().enumerate().map(spread).collect())
}

fn shape<'b>(node: &Node<'_, 'b>) -> One<'b> {
    shape_vector(node.builder(), &node.input(0)?.shape())
}
