//! Ops that rearrange or repeat all the elements.

use gradfuse_ir::limits::MAX_ELEMENTS;
use gradfuse_ir::{Builder, DType, Dim, Result, Tracer, Type, ensure, invalid};
use itertools::Itertools;

use super::distinct_axes;
use crate::SourceNode;
use crate::broadcast::aligned;

/// The operand and the shape broadcast to each other.
pub fn expand<'b>(node: &dyn SourceNode<'b>, x: Tracer<'b>, shape: Vec<Dim>) -> Result<Tracer<'b>> {
    let frame = node.builder().full(0, &Type::new(x.dtype(), shape));
    let rank = x.rank().max(frame.rank());
    let [x, frame] = aligned(node, [x, frame])?;
    let lengths = x.with_rank(rank).shape().into_iter().zip(frame.with_rank(rank).shape());
    let shape = lengths.map(|(own, wanted)| if own.is(1) { wanted } else { own });
    Ok(x.broadcast(&shape.collect_vec()))
}

/// The node's inputs are the data and the shape, in which -1 stands for the rest. With `zero_copies`,
/// 0 stands for the data's own length.
pub fn reshape<'b>(node: &dyn SourceNode<'b>, zero_copies: bool) -> Result<Tracer<'b>> {
    let (x, mut given) = (node.input(0)?, node.dims(1)?);
    let ty = x.ty();
    let by_run = given.iter().positions(|length| node.is_signed(length)).collect_vec();
    if !by_run.is_empty() {
        given = resolved_by_run(node, &ty, &given, zero_copies)?;
    }
    for axis in (0..given.len()).filter(|axis| !by_run.contains(axis)) {
        given[axis] = literal_if_special(node, &ty, &given, axis, zero_copies)?;
    }
    let unfit = || invalid!("{ty} cannot take the shape {given:?}");
    let fixed = given.iter().filter_map(Dim::as_constant);
    let size = fixed.fold(1i64, |size, length| size.saturating_mul(length.max(1)));
    let inferred = given.iter().positions(|length| length.is(-1)).at_most_one();
    let inferred = inferred.ok().filter(|_| size <= MAX_ELEMENTS).ok_or_else(unfit)?;
    let length = |(axis, length): (usize, &Dim)| match length.as_constant() {
        Some(-1) => Some(1.into()),
        Some(0) if zero_copies => ty.shape.get(axis).cloned(),
        Some(..0) => None,
        _ => Some(length.clone()),
    };
    let shape: Option<Vec<Dim>> = given.iter().enumerate().map(length).collect();
    let mut shape = shape.ok_or_else(unfit)?;
    if let Some(axis) = inferred {
        let others: Dim = shape.iter().product();
        ensure!(!others.is(0), "{}", unfit());
        shape[axis] = quotient(ty.elements(), &shape);
    }
    Ok(x.reshape(&shape))
}

/// A target in which each length that data decides has been worked out, should it be 0 or -1.
fn resolved_by_run(
    node: &dyn SourceNode,
    from: &Type,
    to: &[Dim],
    zero_copies: bool,
) -> Result<Vec<Dim>> {
    let number = |dim: &Dim| node.builder().dim(dim, DType::I64);
    let copied = to.iter().enumerate().map(|(axis, length)| match from.shape.get(axis) {
        Some(own) if zero_copies => number(length).unless(number(length).eq(0), own),
        _ => number(length),
    });
    let copied = copied.collect_vec();
    let others = copied.iter().fold(number(&1.into()), |all, it| all * it.unless(it.eq(-1), 1));
    let resolved = to.iter().zip(copied).map(|(given, length)| match node.is_signed(given) {
        true => {
            node.builder().size(length.unless(length.eq(-1), number(&from.elements()) / others))
        }
        false => Ok(given.clone()),
    });
    resolved.collect()
}

/// One length of a reshape's target, as a number where it is open but turns out to mean 0 or -1.
fn literal_if_special(
    node: &dyn SourceNode,
    from: &Type,
    to: &[Dim],
    axis: usize,
    zero_copies: bool,
) -> Result<Dim> {
    let (length, elements) = (&to[axis], from.elements());
    // Whatever it copies is then 0 too.
    let ratio = from.shape.get(axis).and_then(|own| length.exact_div(own)?.as_constant());
    if length.as_constant().is_some() || ratio.is_some_and(|ratio| ratio > 0) {
        return Ok(length.clone());
    }
    // A 0 stands for itself where the operand is empty, and a copy would not leave the result so.
    let mut least = if elements.exact_div(length).is_some() { 0.into() } else { elements.least(1) };
    if zero_copies {
        let others = to.iter().enumerate().filter(|&(at, _)| at != axis).map(|(_, other)| other);
        let room: Dim =
            others.map(|other| if other.is(-1) { 0.into() } else { other.clone() }).product();
        least = least.greatest(-room.least(1) + 1);
    }
    let (asker, excess) = (node.asker(), length - least);
    if node.lengths().is_nonnegative(&(length - 1)) || asker.is_nonnegative(&excess, true)? {
        return Ok(length.clone());
    }
    Ok(asker.value(length, None, "the shape")?.into())
}

/// Cancels the factors that divide exactly, so that only the others round.
fn quotient(mut elements: Dim, factors: &[Dim]) -> Dim {
    let mut divisor = Dim::from(1);
    for factor in factors {
        match elements.exact_div(factor) {
            Some(rest) => elements = rest,
            None => divisor = divisor * factor,
        }
    }
    elements.floor_div(divisor)
}

/// With no axes, it drops each that has length 1.
pub fn squeeze<'b>(node: &dyn SourceNode<'b>, axes: Option<Vec<i64>>) -> Result<Tracer<'b>> {
    let x = node.input(0)?;
    let (ty, builder) = (x.ty(), node.builder());
    let Some(axes) = axes.filter(|axes| !axes.is_empty()) else {
        let (asker, mut ones) = (node.asker(), Vec::new());
        for (axis, length) in ty.shape.iter().enumerate() {
            ones.extend(asker.branch_on(length, 1)?.then_some(axis));
        }
        return Ok(x.squeeze(&ones));
    };
    let axes = distinct_axes(&axes, ty.rank())?;
    for &axis in &axes {
        let reason = format!("axis {axis} of {ty} must have length 1 to be squeezed");
        builder.require(&ty.shape[axis], &1.into(), reason)?;
    }
    Ok(x.squeeze(&axes))
}

pub fn tile<'b>(mut x: Tracer<'b>, repeats: &[Dim]) -> Result<Tracer<'b>> {
    ensure!(repeats.len() == x.rank(), "{} needs a count for each axis, got {repeats:?}", x.ty());
    for (axis, count) in repeats.iter().enumerate().filter(|(_, count)| !count.is(1)) {
        x = repeated(x, axis, count);
        x.builder().status()?;
    }
    Ok(x)
}

fn repeated<'b>(x: Tracer<'b>, axis: usize, count: &Dim) -> Tracer<'b> {
    let (mut copies, mut joined) = (x.shape(), x.shape());
    copies.insert(axis, count.clone());
    joined[axis] = &joined[axis] * count;
    x.unsqueeze(&[axis]).broadcast(&copies).reshape(&joined)
}

/// From `[N, C * side * side, H, W]` to `[N, C, H * side, W * side]`. With `blocks_first`, a block's
/// elements are the outer part of a channel's number.
pub fn depth_to_space(x: Tracer, side: i64, blocks_first: bool) -> Result<Tracer> {
    let (side, [n, depth, h, w]) = blocking(x, side)?;
    let c = depth.floor_div(&side * &side);
    let (parts, order) = match blocks_first {
        true => ([&n, &side, &side, &c, &h, &w], [0, 3, 4, 1, 5, 2]),
        false => ([&n, &c, &side, &side, &h, &w], [0, 1, 4, 2, 5, 3]),
    };
    let blocks = x.reshape(&parts.map(Dim::clone)).transpose(&order);
    Ok(blocks.reshape(&[n, c, h * &side, w * &side]))
}

pub fn space_to_depth(x: Tracer, side: i64, blocks_first: bool) -> Result<Tracer> {
    let (side, [n, c, h, w]) = blocking(x, side)?;
    let (h, w) = (h.floor_div(&side), w.floor_div(&side));
    let order = if blocks_first { [0, 3, 5, 1, 2, 4] } else { [0, 1, 3, 5, 2, 4] };
    let blocks = x.reshape(&[&n, &c, &h, &side, &w, &side].map(Dim::clone));
    Ok(blocks.transpose(&order).reshape(&[n, c * &side * &side, h, w]))
}

fn blocking(x: Tracer, side: i64) -> Result<(Dim, [Dim; 4])> {
    ensure!(side > 0, "the side of a block must be positive, got {side}");
    let shape = x.shape().try_into().map_err(|_| invalid!("expected rank 4, got {}", x.ty()))?;
    Ok((side.into(), shape))
}

/// These lengths as a vector of i64.
pub fn shape_vector<'b>(builder: &'b Builder, lengths: &[Dim]) -> Result<Tracer<'b>> {
    let parts = lengths.iter().map(|length| builder.dim(length, DType::I64).with_rank(1));
    match &parts.collect_vec()[..] {
        [] => Ok(builder.iota(0, DType::I64)),
        parts => builder.concat(parts, 0),
    }
}
