//! The ladders of a graph: the dims whose size matters to its kernels.
//!
//! | Measure | A rung gives | So that |
//! |---|---|---|
//! | The open length of a scan's state | A bound | The carries stay on chip |
//! | The result of the typical contraction | Hints | Its tiles fill the machine |
//! | The last axis of a 16-bit operand, modulo a vector | A multiple | Its loads are whole vectors |
//! | The open length of a row that is reduced and read again | A bound | The row stays on chip |
//! | How far from 1 a length is | The length 1 | See `ones.rs` |
//!
//! However one dim varies, it meets at most six classes. So an open dim serves only the first kind
//! that wants it, but for a multiple, which takes the place of the lowest rungs of hints.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use gradfuse_ir::{Bindings, Dim, Graph, NodeId, Op, OpKind, Value};
use itertools::{Itertools, chain};

use super::{Gives, Ladder, SizeClass, ones};
use crate::graph::axes::sides_of;
use crate::target::SizeLimits;

type Names = BTreeSet<Arc<str>>;

/// The size of a contraction: its elements, and the terms of each.
struct Extent {
    results: Dim,
    terms: Dim,
    /// The open dims that are all of its rows, or all of its columns.
    sides: Names,
}

/// `likely` has a length for each open dim.
pub(super) fn of(graph: &Graph, likely: &Bindings, limits: &SizeLimits) -> Vec<Ladder> {
    let states = bounds(state_lengths(graph), &Names::new(), likely, limits.states);
    let mut taken: Names = states.iter().flat_map(|it| it.measure.symbols()).collect();

    let multiples = multiples(graph, &taken, limits.half_lanes);
    let typical = typical_contraction(graph, likely);
    let scale = typical.filter(|it| it.results.symbols().is_disjoint(&taken)).map(|typical| {
        let names = typical.results.symbols();
        let is_halved = multiples.iter().any(|it| !it.measure.symbols().is_disjoint(&names));
        let skipped = if is_halved { limits.results.len().saturating_sub(2) } else { 0 };
        hints(&typical, likely, &limits.results[skipped..], limits.tile_side)
    });

    let factors = operands(graph).flat_map(|operand| &graph.ty(operand).shape);
    taken.extend(factors.flat_map(Dim::symbols));
    let rows = bounds(row_lengths(graph), &taken, likely, limits.rows);
    let ones = limits.few_rows.map_or(Vec::new(), |few| ones::of(graph, few));
    chain!(states, scale, multiples, rows, ones).filter(|it| !it.rungs.is_empty()).collect()
}

/// A ladder for each open dim that alone decides some of `lengths`, to keep those within `limits`.
fn bounds(lengths: Vec<Dim>, taken: &Names, likely: &Bindings, limits: &[i64]) -> Vec<Ladder> {
    let by_size = lengths.into_iter().sorted_by_key(|length| length.evaluate(likely));
    let named = by_size.filter_map(|it| Some((it.symbols().into_iter().exactly_one().ok()?, it)));
    let longest: BTreeMap<_, _> = named.filter(|(name, _)| !taken.contains(name)).collect();
    let ladder = |(name, length): (Arc<str>, Dim)| {
        let of = |value| Bindings::from([(name.clone(), value)]);
        let most = limits.iter().filter_map(|&limit| {
            let fits = |value: i64| length.evaluate(&of(value)).is_some_and(|it| it <= limit);
            // The bound is on the open dim itself, so it is safe even if `length` is not monotonic.
            Some(largest(fits)).filter(|&most| most > 0)
        });
        let rung =
            |most| (most, SizeClass { most: of(most), likely: of(most), ..SizeClass::default() });
        Ladder::new(Gives::Hints, Dim::symbol(&name), most.dedup().map(rung).collect())
    };
    longest.into_iter().map(ladder).collect()
}

/// The largest length that `fits`, by bisection, or else 0.
fn largest(fits: impl Fn(i64) -> bool) -> i64 {
    let bits = (0..i32::BITS).rev().map(|bit| 1 << bit);
    bits.fold(0, |most, bit| if fits(most + bit) { most + bit } else { most })
}

/// Each rung's hints put the measure at the rung's low end, since idle workers cost more than small
/// tiles do.
fn hints(typical: &Extent, likely: &Bindings, limits: &[i64], tile_side: i64) -> Ladder {
    let Extent { results, terms, sides } = typical;
    // A short hint for one of these would mean narrow tiles, however long it is in a run.
    let least = |name: &str| if sides.contains(name) { tile_side } else { 1 };
    let summed = &terms.symbols() - &results.symbols();
    let hints_at = |low: i64| {
        let mut lengths = lengths_for(results, low, likely, least);
        // In a gradient these are the axes of other results, for which their guesses are too short.
        let shortest = lengths.values().copied().min().unwrap_or(1);
        lengths.extend(summed.iter().map(|name| (name.clone(), likely[name].max(shortest))));
        lengths
    };
    let lows = chain(limits.first().map(|first| first / 4), limits.iter().copied());
    let rung = |(&limit, low)| (limit, SizeClass { likely: hints_at(low), ..SizeClass::default() });
    let rungs = limits.iter().zip(lows).map(rung).collect();
    let beyond = limits.last().map(|&low| hints_at(low)).unwrap_or_default();
    Ladder { beyond, ..Ladder::new(Gives::Hints, results.clone(), rungs) }
}

/// Lengths for the open dims of `measure` that bring it up to `wanted`. Those of `likely` shrink in
/// turn, since a short sequence is as poor a hint as a small batch. The shortest grow first.
fn lengths_for(
    measure: &Dim,
    wanted: i64,
    likely: &Bindings,
    least: impl Fn(&str) -> i64,
) -> Bindings {
    let names = measure.symbols();
    let mut lengths: Bindings =
        names.iter().map(|it| (it.clone(), likely[it].max(least(it)))).collect();
    let value = |lengths: &Bindings| measure.evaluate(lengths).unwrap_or(i64::MAX);
    let most_steps = i64::BITS as usize * names.len();
    for name in names.iter().cycle().take(most_steps) {
        if value(&lengths) >= 2 * wanted {
            lengths.insert(name.clone(), (lengths[name] / 2).max(least(name)));
        }
    }
    for _ in 0..most_steps {
        if value(&lengths) < wanted
            && let Some(shortest) = lengths.values_mut().min()
        {
            *shortest = (2 * *shortest).clamp(1, wanted);
        }
    }
    let Some((name, &longest)) = lengths.iter().max_by_key(|&(_, length)| length) else {
        return lengths;
    };
    let with = |length| chain(lengths.clone(), [(name.clone(), length)]).collect::<Bindings>();
    with(largest(|length| length <= longest && value(&with(length)) <= wanted).max(1))
}

fn multiples(graph: &Graph, taken: &Names, lanes: Option<i64>) -> Vec<Ladder> {
    let Some(lanes) = lanes else { return Vec::new() };
    let halves = operands(graph).filter(|&it| graph.ty(it).dtype.size() == 2).collect_vec();
    let axes: BTreeSet<_> = halves.iter().flat_map(|&it| &graph.ty(it).shape).collect();
    let stored = chain(graph.inputs().map(|(_, input)| input), halves.iter().copied());
    let last = stored.map(|it| graph.ty(it)).filter(|ty| ty.dtype.size() == 2);
    let last = last.filter_map(|ty| ty.shape.last()).filter(|length| axes.contains(length));
    // A convolution's operands are copied with their channels last.
    let filters = graph.node_ids().filter_map(|id| filter_of(graph, id));
    let channels = filters.filter(|it| halves.contains(it)).flat_map(|it| &graph.ty(it).shape);
    let names: Names = chain(last, channels).filter_map(Dim::as_symbol).cloned().collect();
    let ladder = |name: &Arc<str>| {
        let class = SizeClass { multiples: [(name.clone(), lanes)].into(), ..SizeClass::default() };
        Ladder::new(Gives::Multiples, Dim::symbol(name).modulo(lanes), vec![(0, class)])
    };
    names.difference(taken).map(ladder).collect()
}

/// The other operand of a contraction that gives a result for each window of one.
fn filter_of(graph: &Graph, id: NodeId) -> Option<Value> {
    let Op::Contract(contraction) = graph.op(id) else { return None };
    let (operands, letters) = (graph.operands(id), contraction.operands());
    let slides = |&side: &usize| match graph.op(operands[side].node) {
        Op::Unfold(slides) => {
            slides.iter().all(|slide| contraction.result.contains(&letters[side][slide.axis]))
        }
        _ => false,
    };
    (0..2).find(slides).map(|side| operands[1 - side])
}

/// The axes of the carries of every scan.
fn state_lengths(graph: &Graph) -> Vec<Dim> {
    let of_scan = |id| {
        let Op::Scan(scan) = graph.op(id) else { return Vec::new() };
        let carries = scan.body.inputs().take(scan.carries);
        let own = carries.flat_map(|(_, carry)| scan.body.ty(carry).shape.clone());
        own.chain(state_lengths(&scan.body)).collect()
    };
    graph.node_ids().flat_map(of_scan).collect()
}

/// The lengths of the rows that a reduction along the last axes is spread over again.
fn row_lengths(graph: &Graph) -> Vec<Dim> {
    // For a statistic of rows: the elements that it is taken from, and those of one row.
    let mut statistics: HashMap<Value, (Dim, Dim)> = HashMap::new();
    let mut lengths = Vec::new();
    for id in graph.node_ids() {
        let (op, operands) = (graph.op(id), graph.operands(id));
        let Some(result) = graph.results(id).next() else { continue };
        if let Op::Reduce { axes, .. } = op {
            let ty = graph.ty(operands[0]);
            if axes.iter().map(|axis| axis + axes.len()).all(|end| end >= ty.rank()) {
                let row = axes.iter().map(|&axis| &ty.shape[axis]).product();
                statistics.insert(result, (ty.elements(), row));
            }
        } else if op.is_view() || matches!(op.kind(), OpKind::Elementwise | OpKind::Marker) {
            match operands.iter().find_map(|operand| statistics.get(operand)).cloned() {
                Some((all, row)) if all == graph.ty(result).elements() => lengths.push(row),
                Some(statistic) => _ = statistics.insert(result, statistic),
                None => {}
            }
        }
    }
    lengths
}

/// The contraction that is the median by work, of those whose results are open.
fn typical_contraction(graph: &Graph, likely: &Bindings) -> Option<Extent> {
    let size = |dim: &Dim| dim.evaluate(likely).unwrap_or(i64::MAX).max(1) as f64;
    let work = |it: &Extent| size(&it.results) * size(&it.terms);
    let extents = graph.node_ids().filter_map(|id| {
        let Op::Contract(contraction) = graph.op(id) else { return None };
        let shapes = [0, 1].map(|side| &graph.ty(graph.operands(id)[side]).shape[..]);
        let terms = contraction.lengths(&contraction.summed().collect_vec(), shapes);
        let results = graph.ty(graph.results(id).next()?).elements();
        let sides = sides_of(graph, id).into_iter().filter_map(|it| it.as_symbol().cloned());
        let extent = Extent { results, terms: terms.iter().product(), sides: sides.collect() };
        extent.results.as_constant().is_none().then_some(extent)
    });
    // A gradient does the work of its forward contraction, with other open dims in its result.
    let mut forward: HashMap<Dim, Names> = HashMap::new();
    let is_like_forward = |it: &Extent| {
        let names = it.results.symbols();
        *forward.entry(&it.results * &it.terms).or_insert_with(|| names.clone()) == names
    };
    let mut extents = extents.filter(is_like_forward).collect_vec();
    extents.sort_by(|a, b| size(&a.results).total_cmp(&size(&b.results)));
    let mut left = extents.iter().map(work).sum::<f64>() / 2.0;
    extents.into_iter().find(|extent| {
        left -= work(extent);
        left <= 0.0
    })
}

/// Those of every contraction.
fn operands(graph: &Graph) -> impl Iterator<Item = Value> {
    let contractions = graph.node_ids().filter(|&id| matches!(graph.op(id), Op::Contract(_)));
    contractions.flat_map(|id| graph.operands(id))
}
