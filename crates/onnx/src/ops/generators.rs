//! Ops that make a tensor from shapes and numbers alone.

use gradfuse_ir::{DType, Dim, Result, Scalar, SizeHints, Tracer, Type, ensure};
use itertools::Itertools;

use super::{Entry, Results, op, unary};
use crate::node::Node;

pub(super) const OPS: &[Entry] = &[
    op("ConstantOfShape", 9, constant_of_shape),
    op("Range", 11, range),
    op("Shape", 1, shape),
    op("Size", 1, |node| unary(node, |x| x.builder().dim(x.ty().elements(), DType::I64))),
];

fn constant_of_shape<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let (mut value, mut dtype) = (Scalar::Float(0.0), DType::F32);
    if let Some(tensor) = node.tensor("value")? {
        ensure!(tensor.len() == 1, "`value` must have one element, got {}", tensor.ty());
        (value, dtype) = (tensor.values().collect_vec()[0], tensor.dtype());
    }
    Ok(vec![node.builder().full(value, &Type::new(dtype, node.dims(0)?))])
}

fn shape<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let (shape, builder) = (node.input(0)?.shape(), node.builder());
    let rank = shape.len() as i64;
    let bound = |name, default| -> Result<_> {
        let bound = node.int(name)?.unwrap_or(default);
        Ok(if bound < 0 { bound + rank } else { bound }.clamp(0, rank) as usize)
    };
    let lengths = shape.get(bound("start", 0)?..bound("end", rank)?).unwrap_or_default();
    let parts = lengths.iter().map(|length| builder.dim(length, DType::I64).with_rank(1));
    Ok(vec![match &parts.collect_vec()[..] {
        [] => builder.iota(0, DType::I64),
        parts => builder.concat(parts, 0)?,
    }])
}

fn range<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    node.ignore("stash_type");
    let dtype = node.input(0)?.dtype();
    let scalar = |position| -> Result<Tracer<'b>> {
        let given = node.input(position)?;
        let fits = given.dtype() == dtype && given.ty().elements().is(1);
        ensure!(fits, "each input must be one {dtype}, got {}", given.ty());
        // A number that decides the length is a literal, and has no gradient.
        let fixed = node.folded(position)?.elements[0].fixed();
        let given = fixed.map_or(given, |value| node.builder().scalar(value, dtype));
        Ok(given.reshape(&[]).cast(dtype.arithmetic()))
    };
    let (start, limit, delta) = (scalar(0)?, scalar(1)?, scalar(2)?);
    let is_zero = node.folded(2)?.elements[0].fixed().is_some_and(|step| !step.is_true());
    ensure!(!is_zero, "the step is 0");
    let count: Dim = if dtype.is_float() {
        let steps = (limit - start).cast(DType::F64) / delta.cast(DType::F64);
        node.folded_dim((-(-steps).floor()).cast(DType::I64), "the length")?
    } else {
        let distance =
            node.folded_dim(limit, "the limit")? - node.folded_dim(start, "the start")?;
        let step = node.folded_dim(delta, "the step")?;
        let rises = node.asker().is_nonnegative(&step, SizeHints::generic(&step) >= Some(0))?;
        let (distance, stride) = if rises { (distance, step) } else { (-distance, -step) };
        node.builder().require(&stride.least(1), &1.into(), "the step of a range must not be 0")?;
        distance.ceil_div(stride)
    };
    let count = node.lengths().greatest(&count, &0.into());
    Ok(vec![(node.builder().iota(count, dtype.arithmetic()) * delta + start).cast(dtype)])
}
