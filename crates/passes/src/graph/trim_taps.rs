//! Drops the taps of a convolution that lie on padding in every window, as two of three rows do on
//! an image of height 1. They add zero, or NaN if a weight is not finite, which is added as a bias.

use gradfuse_ir::{Contraction, Graph, Op, Result, Scalar, Slide, Tracer, Window};
use itertools::Itertools;

use super::axes::aligned;

pub(crate) fn trim_taps(graph: &Graph) -> Result<Graph> {
    let trimmed = graph.rebuild(|builder, id, operands| match graph.op(id) {
        Op::Contract(axes) if let Some(result) = trimmed([operands[0], operands[1]], axes) => {
            Ok(vec![result])
        }
        op => builder.add(op.clone(), operands),
    });
    trimmed?.without_dead_nodes()
}

fn trimmed<'b>([windows, mut filters]: [Tracer<'b>; 2], axes: &Contraction) -> Option<Tracer<'b>> {
    let Op::Unfold(mut slides) = windows.op() else { return None };
    let mut padded = windows.operands()[0];
    let (Op::Pad(pads), [x, fill]) = (padded.op(), &padded.operands()[..]) else { return None };
    matches!(fill.op(), Op::Scalar(it, _) if it == Scalar::Float(0.0)).then_some(())?;

    let is_summed = |letter: &u8| !axes.result.contains(letter);
    let summed = axes.right.iter().positions(is_summed).collect_vec();
    let mut dropped = Vec::new();
    for (slide, letter) in
        slides.iter_mut().zip(&axes.left[x.rank()..]).filter(|it| is_summed(it.1))
    {
        let Some((first, end, size)) = live_taps(slide, &pads[slide.axis], *x) else { continue };
        let taps = axes.right.iter().position(|own| own == letter)?;
        let part =
            |start: i64, end: i64| filters.slice_axis(taps, Window::contiguous(start, end - start));
        let unused = [(0, first), (end, size)].into_iter().filter(|(start, end)| start < end);
        dropped.extend(unused.map(|(start, end)| (part(start, end) * 0.0).sum(&summed)));
        filters = part(first, end);
        slide.length = &slide.length - slide.dilation * (size - (end - first));
        slide.size = (end - first).into();
        padded = padded
            .slice_axis(slide.axis, Window::contiguous(slide.dilation * first, &slide.length));
    }
    let bias = dropped.into_iter().reduce(|a, b| a + b)?;
    Some(
        padded.unfold(slides).contract(filters, axes.clone())
            + aligned(bias, &axes.right, &axes.result),
    )
}

/// The first tap that meets `x`, the end of those that do, and the end of all. `None` if that is no
/// saving, or is not known.
fn live_taps(slide: &Slide, pad: &Window, x: Tracer) -> Option<(i64, i64, i64)> {
    let known = [&slide.size, &slide.count(), &pad.start, &x.shape()[slide.axis]]
        .map(|it| it.as_constant());
    let [Some(size), Some(count), Some(before), Some(length)] = known else { return None };
    let reach = slide.step * (count - 1);
    let first = (before - reach + slide.dilation - 1).div_euclid(slide.dilation).max(0);
    let end = ((before + length - 1).div_euclid(slide.dilation) + 1).min(size);
    (pad.step == 1 && count > 0 && first < end && end - first < size).then_some((first, end, size))
}
