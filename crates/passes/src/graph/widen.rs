//! Makes explicit that f16, bf16 and the 8- and 16-bit integers are only for storage.
//!
//! A 16-bit float is copied either as it is, if 16 bits hold it exactly, or as f32. The dtype of
//! its copy tells which.

use std::sync::Arc;

use gradfuse_ir::{
    BinaryOp, Builder, DType, Graph, Op, ReduceOp, Result, Scan, Tracer, invalid, source_op,
};
use itertools::{Itertools, chain};

/// Moves all arithmetic on 16-bit floats to f32, where values stay until a cast, a contraction, a
/// branch, a loop or an output rounds them. Short integers compute in i32, and wrap after each op. Ops that only move
/// stored values keep their bits. `graph` must be decomposed.
pub fn widen(graph: &Graph) -> Result<Graph> {
    widen_between(graph, |dtype| dtype)
}

/// `border` gives the new dtype of each input and output.
fn widen_between(graph: &Graph, border: fn(DType) -> DType) -> Result<Graph> {
    let builder = Builder::new();
    let input = |(name, value)| {
        let ty = graph.ty(value);
        builder.input(name, ty.with_dtype(border(ty.dtype)))
    };
    let inputs = graph.inputs().map(input).collect_vec();
    let copies = builder.replay(graph, &inputs, |id, operands| {
        let (op, types) = (graph.op(id), &graph.node(id).types);
        let prepared = |(position, &x)| match op {
            Op::Contract(_) if types[0].dtype.is_float() => rounded(x, types[0].dtype),
            Op::Control(_) => converted(x, graph.ty(graph.operands(id)[position]).dtype),
            _ if computes_with(op, position) => converted(x, x.dtype().promoted()),
            _ => x,
        };
        let results =
            widen_op(&builder, op, &operands.iter().enumerate().map(prepared).collect_vec())?;
        Ok(results.into_iter().zip(types).map(|(y, ty)| wrapped(y, op, ty.dtype)).collect())
    })?;
    for (name, value) in graph.outputs() {
        let _at = builder.at(graph.location(value.node).clone());
        builder.output(name, converted(copies[&value], border(graph.ty(value).dtype)));
    }
    builder.finish()?.without_dead_nodes()
}

/// Whether an op does more with its operand at `position` than to move or to cast it.
fn computes_with(op: &Op, position: usize) -> bool {
    match op {
        Op::Unary(_)
        | Op::Binary(_)
        | Op::Compare(_)
        | Op::Reduce { .. }
        | Op::Contract(_)
        | Op::OverlapAdd(_)
        | Op::Scatter { .. }
        | Op::Check(_) => true,
        Op::Gather { .. } => position == 1,
        Op::Scan(_) => position == 0,
        Op::Select
        | Op::Control(_)
        | Op::Cast(_)
        | Op::Reshape(_)
        | Op::Transpose(_)
        | Op::Broadcast(_)
        | Op::Slice(_)
        | Op::Pad(_)
        | Op::Concat { .. }
        | Op::Unfold(_)
        | Op::ScaleGradient
        | Op::Cotangent
        | Op::Composite(_)
        | source_op!() => false,
    }
}

/// The result of `op` as the short integer that it stands for, if it does.
fn wrapped<'b>(y: Tracer<'b>, op: &Op, dtype: DType) -> Tracer<'b> {
    if dtype == dtype.promoted() || dtype == y.dtype() {
        return y;
    }
    // The extreme of no elements must saturate.
    match op.reducer().map(ReduceOp::combiner) {
        Some(BinaryOp::Max) => y.max(dtype.integer_range().0).cast(dtype),
        Some(BinaryOp::Min) => y.min(dtype.integer_range().1).cast(dtype),
        _ => y.cast(dtype),
    }
}

fn widen_op<'b>(builder: &'b Builder, op: &Op, operands: &[Tracer<'b>]) -> Result<Vec<Tracer<'b>>> {
    let wide = || operands.iter().map(|&x| converted(x, x.dtype().arithmetic())).collect_vec();
    match op {
        Op::Scalar(value, dtype) if value.cast(*dtype) != *value => {
            Ok(vec![builder.scalar(*value, dtype.arithmetic())])
        }
        Op::Dim(dim, dtype) => Ok(vec![builder.dim(dim, dtype.arithmetic().promoted())]),
        Op::Iota(length, dtype) => Ok(vec![builder.iota(length, dtype.arithmetic().promoted())]),
        Op::Cast(dtype) => Ok(vec![operands[0].cast(*dtype)]),
        Op::Unary(_)
        | Op::Binary(_)
        | Op::Compare(_)
        | Op::Reduce { .. }
        | Op::Contract(_)
        | Op::OverlapAdd(_)
        | Op::Scatter { .. } => builder.add(op.clone(), &wide()),
        Op::Scan(scan) => {
            let body = Arc::new(widen_between(&scan.body, DType::arithmetic)?);
            builder.add(Op::Scan(Scan { body, ..scan.clone() }), &wide())
        }
        Op::Control(control) => {
            builder.add(Op::Control(control.map(widen, Clone::clone)?), operands)
        }
        Op::ScaleGradient => {
            Ok(vec![operands[0].scale_gradient(converted(operands[1], operands[0].dtype()))])
        }
        Op::Select | Op::Pad(_) | Op::Concat { .. }
            if operands.iter().any(|x| x.dtype() == DType::F32) =>
        {
            builder.add(op.clone(), &wide())
        }
        Op::Input { .. }
        | Op::Constant { .. }
        | Op::Scalar(..)
        | Op::Select
        | Op::Reshape(_)
        | Op::Transpose(_)
        | Op::Broadcast(_)
        | Op::Slice(_)
        | Op::Pad(_)
        | Op::Concat { .. }
        | Op::Gather { .. }
        | Op::Unfold(_)
        | Op::Cotangent
        | Op::Check(_) => builder.add(op.clone(), operands),
        Op::Composite(_) => Err(invalid!("a composite op must be decomposed before it is widened")),
    }
}

/// A cast that goes below the views of `x`, so that no padded or unfolded copy need be stored.
fn rounded(mut x: Tracer, dtype: DType) -> Tracer {
    let mut views = Vec::new();
    while x.dtype() != dtype && (x.op().is_view() || matches!(x.op(), Op::Pad(_))) {
        views.push(x);
        x = x.operands()[0];
    }
    views.into_iter().rfold(converted(x, dtype), |source, view| {
        let fill = view.operands().into_iter().skip(1).map(|fill| converted(fill, dtype));
        source.builder().apply(view.op(), &chain([source], fill).collect_vec())
    })
}

/// A cast, except that a literal stays a literal.
fn converted(x: Tracer, dtype: DType) -> Tracer {
    match x.op() {
        Op::Scalar(value, own) if own != dtype => x.builder().scalar(value.cast(dtype), dtype),
        _ => x.cast(dtype),
    }
}
