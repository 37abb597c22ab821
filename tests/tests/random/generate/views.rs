//! Steps that only move elements.

use gradfuse::{Dim, Type};
use itertools::{Itertools, multiunzip};

use super::{Generator, Named, Sketch, list};

/// Views of views, whose indices must cancel or compose.
pub fn chain(sketch: &mut Sketch) -> Option<Named> {
    let views: [Generator; 6] = [reshape, transpose, broadcast, slice, strided_slice, pad];
    let link = |_| {
        let view = sketch.choose(&views);
        sketch.attempt(view)
    };
    (0..4).filter_map(link).last()
}

pub fn reshape(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.any(0)?;
    let mut shape = x.shape();
    let at = sketch.random.usize(..=shape.len());
    match sketch.random.u8(..5) {
        0 => shape.insert(at, 1.into()),
        1 => sketch.random.shuffle(&mut shape),
        2 => {
            let (length, part) = (shape.get(at)?.clone(), sketch.length_up_to(17).into());
            let mut parts = [length.exact_div(&part)?, part];
            sketch.random.shuffle(&mut parts);
            shape.splice(at..=at, parts);
        }
        _ => {
            let joined = shape.get(at..at + 2)?.iter().product();
            shape.splice(at..at + 2, [joined]);
        }
    }
    sketch.assign(format!("reshape({x}, {})", list(shape)))
}

pub fn transpose(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.any(2)?;
    let mut order = (0..x.rank()).collect_vec();
    sketch.random.shuffle(&mut order);
    sketch.assign(format!("transpose({x}, {})", list(order)))
}

pub fn broadcast(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.any(0)?;
    let broadcast = |dim: Dim| if dim.is(1) { sketch.length() } else { dim };
    let mut shape = x.shape().into_iter().map(broadcast).collect_vec();
    if shape == x.shape() {
        shape.insert(0, sketch.length());
    }
    sketch.assign(format!("broadcast({x}, {})", list(shape)))
}

/// Calls `op` with a start, a length and a step for each axis. Some axes get them from `window`.
fn windowed(
    sketch: &mut Sketch,
    x: &Named,
    call: String,
    window: impl Fn(&Dim, i64, i64, i64) -> (Dim, Dim),
) -> Option<Named> {
    let axes = sketch.axes(x.rank());
    let windows = x.ty.shape.iter().enumerate().map(|(axis, length)| {
        if !axes.contains(&axis) {
            return (0.into(), length.clone(), 1);
        }
        let [before, after] = [(); 2].map(|()| sketch.choose(&[0, 0, 1, 1, 2, 5]));
        let step = sketch.choose(&[1, 1, 1, 2, 2, 3, 17, -1, -1, -2, -3]);
        let (start, length) = window(length, before, after, step);
        (start, length, step)
    });
    let (starts, lengths, steps): (Vec<_>, Vec<_>, Vec<_>) = multiunzip(windows);
    sketch.assign(format!("{call}, {}, {}, {})", list(starts), list(lengths), list(steps)))
}

pub fn slice(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.any(1)?;
    windowed(sketch, &x, format!("slice({x}"), |length, before, after, step| {
        let start = if step > 0 { before.into() } else { length - 1 - after };
        (start, (length - before - after).greatest(0).ceil_div(step.abs()))
    })
}

pub fn pad(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.any(1)?;
    let call = format!("pad({x}, {}", sketch.literal(x.dtype()));
    windowed(sketch, &x, call, |length, before, after, step| {
        let whole = length * step.abs() + before + after;
        (if step > 0 { before.into() } else { &whole - 1 - after }, whole)
    })
}

pub fn strided_slice(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.any(1)?;
    let axes = sketch.axes(x.rank());
    let mut each = |words| list(axes.iter().map(|_| sketch.word(words)));
    let [starts, ends] = [(); 2].map(|()| each("_ _ _ _ 0 1 2 -1 -3 16 -1000 1000"));
    let steps = each("1 1 2 3 -1 -2 -3");
    sketch.assign(format!("strided_slice({x}, {starts}, {ends}, {steps}, {})", list(axes)))
}

/// Adds an axis, takes one away, or keeps one part of a split.
pub fn array_function(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.any(1)?;
    let axis = sketch.random.usize(..x.rank());
    let length = &x.ty.shape[axis];
    match sketch.random.u8(..3) {
        _ if length.is(1) => sketch.assign(format!("squeeze({x}, {axis})")),
        0 => sketch.assign(format!("unsqueeze({x}, {axis})")),
        _ => {
            let lengths = list([length.floor_div(3), length - length.floor_div(3)]);
            sketch.assign_all(2, format!("split({x}, lengths={lengths}, axis={axis})"))?.pop()
        }
    }
}

pub fn concat(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.any(1)?;
    let axis = sketch.random.usize(..x.rank());
    let mut parts = vec![x.clone()];
    for _ in 0..sketch.choose(&[1, 1, 2, 5]) {
        let mut shape = x.shape();
        if sketch.one_in(2) {
            shape[axis] = sketch.length();
        }
        parts.push(sketch.tensor(Type::new(x.dtype(), shape))?);
    }
    sketch.random.shuffle(&mut parts);
    sketch.assign(format!("concat({}, axis={axis})", parts.iter().join(", ")))
}
