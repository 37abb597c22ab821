//! Ops that make a tensor from shapes and numbers alone.

use gradfuse_ir::{DType, Dim, Result, Scalar, SizeHints, Tracer, Type, ensure};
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
        let fixed = node.known(position)?.and_then(|it| it.elements[0].fixed());
        let given = fixed.map_or(given, |value| node.builder().scalar(value, dtype));
        Ok(given.reshape(&[]).cast(dtype.arithmetic()))
    };
    let (start, limit, delta) = (scalar(0)?, scalar(1)?, scalar(2)?);
    let is_zero =
        node.known(2)?.and_then(|it| it.elements[0].fixed()).is_some_and(|step| !step.is_true());
    ensure!(!is_zero, "the step is 0");
    let step = (!dtype.is_float()).then(|| node.folded_dim(delta, "the step")).transpose()?;
    let count: Dim = if let Some(step) = step.filter(|step| !node.is_signed(step)) {
        let starts_at_zero = node.always_holds(start.eq(0))?;
        let [start, limit] = [start, limit].map(|it| it.cast(DType::I64));
        let distance =
            node.folded_dim(if starts_at_zero { limit } else { limit - start }, "the length")?;
        let rises = node.asker().is_nonnegative(&step, SizeHints::generic(&step) >= Some(0))?;
        let (distance, stride) = if rises { (distance, step) } else { (-distance, -step) };
        node.builder().require(&stride.least(1), &1.into(), "the step of a range must not be 0")?;
        distance.ceil_div(stride)
    } else {
        let is_moving = delta.ne(0);
        if !node.always_holds(is_moving)? {
            let message = format!("{}: the step is {{value}}", node.place());
            node.builder().check(is_moving, delta.cast(DType::I64), &message, 0);
        }
        let distance = if dtype.is_float() {
            limit - start
        } else {
            limit.cast(DType::I64) - start.cast(DType::I64)
        };
        let steps = distance.cast(DType::F64) / delta.cast(DType::F64);
        node.folded_dim((-(-steps).floor()).cast(DType::I64), "the length")?
    };
    let count = node.plain_length(&node.lengths().greatest(&count, &0.into()))?;
    Ok(vec![(node.builder().iota(count, dtype.arithmetic()) * delta + start).cast(dtype)])
}
