//! Composing and cancelling views. No element changes by a bit.

use gradfuse_ir::{Dim, Op, Shape, Window};
use itertools::{Itertools, izip};

use super::{Class, Expr, rules};
use crate::graph::rewrite::class::Form;

rules! {
    identity,               // a view, cast or reduction that changes nothing  ->  x
    reshape_of_reshape,     // ->  one reshape
    transpose_of_transpose, // ->  one transpose
    broadcast_of_broadcast, // ->  one broadcast
    slice_of_slice,         // ->  one slice
    slice_of_pad,           // slice(pad(x, w), w)  ->  x
    reshape_of_scalar,      // ->  broadcast(x)
    reshape_of_broadcast,   // ->  broadcast(reshape(x)), unless it mixes broadcast and real axes
    transpose_of_broadcast, // ->  broadcast(transpose(x))
    slice_of_broadcast,     // ->  broadcast(slice(x))
}

fn identity(at: Class) -> Vec<Expr> {
    let changes_nothing = |form: &Form| match form.op {
        Op::Reshape(_) | Op::Broadcast(_) | Op::Reduce { .. } => form.operand(0).ty() == at.ty(),
        // A cast to 16 bits rounds even a value of that type.
        Op::Cast(dtype) => {
            form.operand(0).dtype().arithmetic() == *dtype && form.operand(0).ty() == at.ty()
        }
        Op::Transpose(order) => order.is_sorted(),
        Op::Slice(windows) | Op::Pad(windows) => {
            windows.iter().zip(form.operand(0).shape()).all(|(window, own)| window.is_whole(own))
        }
        Op::Concat { .. } => form.operands().len() == 1,
        _ => false,
    };
    at.forms().filter(changes_nothing).map(|form| form.operand(0).into()).collect()
}

fn reshape_of_reshape(at: Class) -> Vec<Expr> {
    composed(at, |outer, inner, x| match (outer, inner) {
        (Op::Reshape(_), Op::Reshape(_)) => Some(Expr::unary(outer.clone(), x)),
        _ => None,
    })
}

fn transpose_of_transpose(at: Class) -> Vec<Expr> {
    composed(at, |outer, inner, x| {
        let (Op::Transpose(outer), Op::Transpose(inner)) = (outer, inner) else { return None };
        Some(Expr::unary(Op::Transpose(outer.iter().map(|&axis| inner[axis]).collect()), x))
    })
}

fn broadcast_of_broadcast(at: Class) -> Vec<Expr> {
    at.broadcast_from().and_then(Class::broadcast_from).into_iter().map(Expr::from).collect()
}

fn slice_of_slice(at: Class) -> Vec<Expr> {
    composed(at, |outer, inner, x| {
        let (Op::Slice(outer), Op::Slice(inner)) = (outer, inner) else { return None };
        let windows = outer.iter().zip(inner).map(|(outer, inner)| {
            let start = &inner.start + &outer.start * inner.step;
            let step = outer.step.checked_mul(inner.step)?;
            // The start of an empty window is arbitrary, and may overflow once it is scaled.
            let (low, high) = start.range();
            let fits = low.unsigned_abs().max(high.unsigned_abs()) < 1 << 62;
            fits.then(|| Window { start, length: outer.length.clone(), step })
        });
        Some(Expr::unary(Op::Slice(windows.collect::<Option<_>>()?), x))
    })
}

fn slice_of_pad(at: Class) -> Vec<Expr> {
    composed(at, |outer, inner, x| {
        let (Op::Slice(taken), Op::Pad(placed)) = (outer, inner) else { return None };
        let aligned = izip!(taken, placed).all(|(a, b)| a.start == b.start && a.step == b.step);
        (aligned && x.shape() == at.shape()).then(|| x.into())
    })
}

/// Joins a view with the view below it. Only the earliest source is kept, since a chain of views
/// would otherwise get a term for each pair of its links.
fn composed(at: Class, join: impl Fn(&Op, &Op, Class) -> Option<Expr>) -> Vec<Expr> {
    let pairs = views(at).flat_map(|(outer, x)| views(x).map(move |(inner, x)| (outer, inner, x)));
    let joined = pairs.filter_map(|(outer, inner, x)| Some((x.id, join(outer, inner, x)?)));
    joined.min_by_key(|&(source, _)| source).into_iter().map(|(_, expr)| expr).collect()
}

fn views(at: Class<'_>) -> impl Iterator<Item = (&Op, Class<'_>)> {
    let is_view = |form: &Form| {
        matches!(form.op, Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_) | Op::Pad(_))
    };
    at.forms().filter(is_view).map(|form| (form.op, form.operand(0))).filter(move |&(_, x)| x != at)
}

fn reshape_of_scalar(at: Class) -> Vec<Expr> {
    let scalars = views(at).filter(|(op, x)| matches!(op, Op::Reshape(_)) && x.shape().is_empty());
    scalars.map(|(_, x)| x.into()).collect()
}

fn reshape_of_broadcast(at: Class) -> Vec<Expr> {
    under_broadcast(at, |op, broadcast, x| {
        let Op::Reshape(shape) = op else { return None };
        if x.shape().is_empty() {
            return Some(x.into());
        }
        Some(Expr::unary(Op::Reshape(unbroadcast_shape(x, broadcast.shape(), shape)?), x))
    })
}

/// The shape `to` with 1 along the axes that are made of broadcast axes of `from`.
fn unbroadcast_shape(x: Class, from: &[Dim], to: &[Dim]) -> Option<Shape> {
    // Lengths are matched by their products, which a 0 would make ambiguous.
    if from.iter().any(|length| length.is(0)) {
        return None;
    }
    let axes = from.iter().enumerate().filter(|(_, length)| !length.is(1));
    let (mut targets, mut shape) = (to.iter(), Shape::new());
    for (is_broadcast, run) in &axes.chunk_by(|&(axis, _)| x.is_constant_along(axis)) {
        let (wanted, mut covered): (Dim, Dim) = (run.map(|(_, length)| length).product(), 1.into());
        while covered != wanted {
            let length = targets.next()?;
            covered = covered * length;
            shape.push(if is_broadcast { 1.into() } else { length.clone() });
        }
    }
    shape.extend(targets.cloned());
    Some(shape)
}

fn transpose_of_broadcast(at: Class) -> Vec<Expr> {
    under_broadcast(at, |op, _, x| match op {
        Op::Transpose(_) if x.shape().is_empty() => Some(x.into()),
        Op::Transpose(_) => Some(Expr::unary(op.clone(), x)),
        _ => None,
    })
}

fn slice_of_broadcast(at: Class) -> Vec<Expr> {
    under_broadcast(at, |op, _, x| {
        let Op::Slice(windows) = op else { return None };
        let kept = |(window, own): (&Window, &Dim)| {
            if own.is(1) { Window::contiguous(0, 1) } else { window.clone() }
        };
        Some(Expr::unary(Op::Slice(windows.iter().zip(x.shape()).map(kept).collect()), x))
    })
}

/// `hoist` gets a view, its operand, and the value that broadcasts to that operand.
fn under_broadcast(at: Class, hoist: impl Fn(&Op, Class, Class) -> Option<Expr>) -> Vec<Expr> {
    views(at).filter_map(|(op, operand)| hoist(op, operand, operand.broadcast_from()?)).collect()
}
