//! Turns a transposed convolution, which adds up overlapping windows, into one that reads them.
//!
//! Element `step * q + r` of the sum gets tap `step * j + r` of window `q - j`, for each `j`. So
//! each phase `r` is a plain convolution with its own share of the filter, and no window is stored.

use gradfuse_ir::limits::MAX_RANK;
use gradfuse_ir::{Contraction, Dim, Graph, Op, Result, Slide, Tracer, Window};
use itertools::izip;

/// `graph` must be decomposed.
pub fn split_into_phases(graph: &Graph) -> Result<Graph> {
    if !graph.node_ids().any(|id| matches!(graph.op(id), Op::OverlapAdd(_))) {
        return Ok(graph.clone());
    }
    // A slice goes first, so that what it cuts off is never computed.
    let sliced = graph.rebuild(|builder, id, operands| match graph.op(id) {
        Op::Slice(windows) if let Some(sum) = in_phases(operands[0], windows) => Ok(vec![sum]),
        op => builder.add(op.clone(), operands),
    })?;
    let whole = sliced.rebuild(|builder, id, operands| {
        let results = builder.add(sliced.op(id).clone(), operands)?;
        let phased = |x| in_phases(x, &whole_windows(x)).unwrap_or(x);
        Ok(results.into_iter().map(phased).collect())
    });
    whole?.without_dead_nodes()
}

fn whole_windows(x: Tracer) -> Vec<Window> {
    x.shape().iter().map(|length| Window::contiguous(0, length)).collect()
}

/// An operand of the contraction, and its letters.
struct Factor<'b>(Tracer<'b>, Vec<u8>);

impl Factor<'_> {
    fn axis(&self, letter: u8) -> Option<usize> {
        self.1.iter().position(|&own| own == letter)
    }
}

/// The `kept` part of `sum`, if that adds up windows which one factor places and the other fills.
fn in_phases<'b>(sum: Tracer<'b>, kept: &[Window]) -> Option<Tracer<'b>> {
    let Op::OverlapAdd(slides) = sum.op() else { return None };
    let product = sum.operands()[0];
    let Op::Contract(contraction) = product.op() else { return None };
    let (outer, taps) = contraction.result.split_at(sum.rank());
    let [mut data, mut filter] =
        [0, 1].map(|k| Factor(product.operands()[k], contraction.operands()[k].to_vec()));
    if data.axis(*taps.first()?).is_some() {
        std::mem::swap(&mut data, &mut filter);
    }
    let is_separate = |(slide, &tap): (&Slide, &u8)| {
        data.axis(tap).is_none()
            && filter.axis(outer[slide.axis]).is_none()
            && kept[slide.axis].step == 1
    };
    let fits = izip!(&slides, taps).all(is_separate)
        && data.0.rank().max(filter.0.rank()) + slides.len() <= MAX_RANK;
    if !fits || slides.iter().all(|slide| slide.size.is(1)) {
        return None;
    }

    let used = [&data.1[..], &filter.1].concat();
    let phases = Contraction::alphabet().filter(|letter| !used.contains(letter));
    let (mut result, mut shape, mut kept) = (outer.to_vec(), sum.shape(), kept.to_vec());
    let [mut padded, mut needed] = [(); 2].map(|()| whole_windows(data.0));
    let mut reads = Vec::new();
    for (slide, &tap, phase) in izip!(&slides, taps, phases) {
        let (position, wanted) = (outer[slide.axis], &mut kept[slide.axis]);
        let (size, dilation) = split_filter(&mut filter, slide, tap, phase)?;
        let (axis, reach) = (data.axis(position)?, (&size - 1) * dilation);
        let first = wanted.start.floor_div(slide.step);
        let count = (&wanted.start + &wanted.length).ceil_div(slide.step) - &first;
        padded[axis] = Window::contiguous(&reach, slide.length.ceil_div(slide.step) + &reach);
        needed[axis] = Window::contiguous(&first, &count + reach);
        reads.push(Slide { axis, length: needed[axis].length.clone(), size, step: 1, dilation });
        data.1.push(tap);
        result.insert(result.iter().position(|&own| own == position)? + 1, phase);
        wanted.start = &wanted.start - first * slide.step;
        shape[slide.axis] = count * slide.step;
    }
    let windows = data.0.pad(padded, 0).slice(needed).unfold(reads);
    let contraction = Contraction { left: data.1, right: filter.1, result };
    Some(windows.contract(filter.0, contraction).reshape(&shape).slice(kept))
}

/// Reverses the taps within each phase, which follows them as a new axis. Gives their number and
/// the dilation that is left.
fn split_filter(filter: &mut Factor, slide: &Slide, tap: u8, phase: u8) -> Option<(Dim, i64)> {
    let (axis, mut x) = (filter.axis(tap)?, filter.0);
    let (mut size, mut dilation) = (slide.size.clone(), slide.dilation);
    if slide.step > 1 {
        (size, dilation) = (slide.span().ceil_div(slide.step), 1);
        let spread = Window { start: 0.into(), length: &size * slide.step, step: slide.dilation };
        x = x.pad_axis(axis, spread, 0);
    }
    let mut shape = x.shape();
    shape.splice(axis..=axis, [size.clone(), slide.step.into()]);
    let reversed = Window { start: &size - 1, length: size.clone(), step: -1 };
    filter.0 = x.reshape(&shape).slice_axis(axis, reversed);
    filter.1.insert(axis + 1, phase);
    Some((size, dilation))
}
