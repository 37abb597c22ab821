//! Polyphase decomposition: turns a transposed convolution, which adds up overlapping windows, into
//! one that reads them.
//!
//! Element `step * q + r` of the sum gets tap `step * j + r` of window `q - j`, for each `j`. So
//! each phase `r` is a plain convolution with its own share of the filter, and no window is stored.
//!
//! ```text
//! overlap_add(x * [a, b, c, d], step 2)  ->  interleave(conv(x, [c, a]), conv(x, [d, b]))
//! ```

use gradfuse_ir::limits::MAX_RANK;
use gradfuse_ir::{Contraction, Dim, Graph, Op, Result, Slide, Tracer, Window};
use itertools::{Itertools, izip};

/// `graph` must be decomposed.
pub fn split_into_phases(graph: &Graph) -> Result<Graph> {
    if !graph.node_ids().any(|id| matches!(graph.op(id), Op::OverlapAdd(_))) {
        return Ok(graph.clone());
    }
    // A slice goes first, so that what it cuts off is never computed.
    let sliced = graph.rebuild(|builder, id, operands| match graph.op(id) {
        Op::Slice(windows) if let Some(sum) = polyphase(operands[0], windows) => Ok(vec![sum]),
        op => builder.add(op.clone(), operands),
    })?;
    let whole = sliced.rebuild(|builder, id, operands| {
        let results = builder.add(sliced.op(id).clone(), operands)?;
        let phased = |x| polyphase(x, &whole_windows(x)).unwrap_or(x);
        Ok(results.into_iter().map(phased).collect())
    });
    whole?.without_dead_nodes()
}

fn whole_windows(x: Tracer) -> Vec<Window> {
    x.shape().iter().map(|length| Window::contiguous(0, length)).collect()
}

/// An operand of the contraction, and its letters.
#[derive(Clone)]
struct LetteredOperand<'b>(Tracer<'b>, Vec<u8>);

impl LetteredOperand<'_> {
    fn axis(&self, letter: u8) -> Option<usize> {
        self.1.iter().position(|&own| own == letter)
    }
}

/// The `kept` part of `sum`, if that adds up windows which one operand places and the other fills.
fn polyphase<'b>(sum: Tracer<'b>, kept: &[Window]) -> Option<Tracer<'b>> {
    let Op::OverlapAdd(slides) = sum.op() else { return None };
    let product = sum.operands()[0];
    let Op::Contract(contraction) = product.op() else { return None };
    let _at = sum.builder().at(product.location());
    let (outer, taps) = contraction.result.split_at(sum.rank());
    let [mut data, mut filter] =
        [0, 1].map(|k| LetteredOperand(product.operands()[k], contraction.operands()[k].to_vec()));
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

    let groups: Vec<_> = slides.iter().map(PhaseGroup::all_of).collect::<Option<_>>()?;
    let used = [&data.1[..], &filter.1].concat();
    let phases = Contraction::alphabet().filter(|letter| !used.contains(letter));
    let (mut result, mut shape, mut kept) = (outer.to_vec(), sum.shape(), kept.to_vec());
    let mut axes = Vec::new();
    for (slide, &tap, phase) in izip!(&slides, taps, phases) {
        let (position, wanted) = (outer[slide.axis], &mut kept[slide.axis]);
        let first = wanted.start.floor_div(slide.step);
        let count = (&wanted.start + &wanted.length).ceil_div(slide.step) - &first;
        result.insert(result.iter().position(|&own| own == position)? + 1, phase);
        wanted.start = &wanted.start - &first * slide.step;
        shape[slide.axis] = &count * slide.step;
        axes.push(SlidingAxis {
            slide,
            position,
            tap,
            phase,
            needed: Window::contiguous(first, count),
        });
    }
    let parts = groups.iter().multi_cartesian_product();
    let parts =
        parts.map(|groups| convolution(data.clone(), filter.clone(), &axes, &groups, &result));
    let parts: Vec<_> = parts.collect::<Option<_>>()?;
    Some(parts.into_iter().reduce(|sum, part| sum + part)?.reshape(&shape).slice(kept))
}

/// One sliding axis, with its letters.
struct SlidingAxis<'s> {
    slide: &'s Slide,
    position: u8,
    tap: u8,
    phase: u8,
    /// The values of `q` that are kept.
    needed: Window,
}

/// Neighbouring phases with the same number of taps. Padding the others' filters to that number
/// would carry a NaN outside its window.
struct PhaseGroup {
    phases: Window,
    taps: Dim,
}

impl PhaseGroup {
    fn all_of(slide: &Slide) -> Option<Vec<Self>> {
        if slide.step == 1 {
            return Some(vec![Self { phases: Window::contiguous(0, 1), taps: slide.size.clone() }]);
        }
        let size = slide.size.as_constant().filter(|_| slide.dilation == 1)?;
        let (taps, longer) = (size / slide.step, size % slide.step);
        let groups = [(0, longer, taps + 1), (longer, slide.step - longer, taps)].into_iter();
        let group = |(first, count, taps): (i64, i64, i64)| {
            let phases = Window::contiguous(first, count);
            (count > 0 && taps > 0).then(|| Self { phases, taps: taps.into() })
        };
        Some(groups.filter_map(group).collect())
    }
}

/// The phases of one group along each axis, among zeros for the others.
fn convolution<'b>(
    mut data: LetteredOperand<'b>,
    mut filter: LetteredOperand<'b>,
    axes: &[SlidingAxis],
    groups: &[&PhaseGroup],
    result: &[u8],
) -> Option<Tracer<'b>> {
    let [mut padded, mut read] = [(); 2].map(|()| whole_windows(data.0));
    let mut slides = Vec::new();
    for (own @ SlidingAxis { slide, needed, .. }, group) in izip!(axes, groups) {
        let (axis, reach) = (data.axis(own.position)?, (&group.taps - 1) * slide.dilation);
        padded[axis] = Window::contiguous(&reach, slide.length.ceil_div(slide.step) + &reach);
        read[axis] = Window::contiguous(&needed.start, &needed.length + reach);
        let (length, size) = (read[axis].length.clone(), group.taps.clone());
        slides.push(Slide { axis, length, size, step: 1, dilation: slide.dilation });
        data.1.push(own.tap);
        filter = share_of(filter, own, group)?;
    }
    let windows = data.0.pad(padded, 0).slice(read).unfold(slides);
    let contraction = Contraction { left: data.1, right: filter.1, result: result.to_vec() };
    let part = windows.contract(filter.0, contraction);
    let mut places = whole_windows(part);
    for (axis, group) in izip!(axes, groups) {
        let place = places.get_mut(result.iter().position(|&own| own == axis.phase)?)?;
        *place = Window::contiguous(&group.phases.start, axis.slide.step);
    }
    Some(part.pad(places, 0))
}

/// A group's taps, reversed, and after them a new axis for its phases.
fn share_of<'b>(
    filter: LetteredOperand<'b>,
    axis: &SlidingAxis,
    group: &PhaseGroup,
) -> Option<LetteredOperand<'b>> {
    let (at, step) = (filter.axis(axis.tap)?, axis.slide.step);
    let LetteredOperand(x, mut letters) = filter;
    let (most, mut shape) = (axis.slide.size.ceil_div(step), x.shape());
    shape.splice(at..=at, [most.clone(), step.into()]);
    let by_phase = x.pad_axis(at, Window::contiguous(0, most * step), 0).reshape(&shape);
    let reversed = Window { start: &group.taps - 1, length: group.taps.clone(), step: -1 };
    letters.insert(at + 1, axis.phase);
    Some(LetteredOperand(
        by_phase.slice_axis(at, reversed).slice_axis(at + 1, group.phases.clone()),
        letters,
    ))
}
