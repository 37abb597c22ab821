//! Chooses the lanes of a nest's vectors.

use gradfuse_ir::{CpuLevel, Dim, Index};
use num_integer::gcd;

use crate::fuse::Nest;
use crate::loops::{Context, Sink, Stage};
use crate::schedule::strip::{common_multiple, period_of};

/// One AVX-512 register of f32, or two of AVX2.
const LANES: i64 = 16;

/// A shorter loop would lose to its wider tail what pairs of registers gain.
const LEAST_PAIRED_POINTS: f64 = 256.0;

/// A longer formula has enough independent work of its own, and would spill.
const MOST_PAIRED_COST: u32 = 80;

/// The most vectors that are worked on side by side.
const INTERLEAVED: i128 = 4;

/// The longest period of divisions that a loop is unrolled to hold whole.
const MAX_PERIOD: i64 = 16;

#[derive(Clone, Copy)]
pub(super) struct Width {
    pub lanes: u32,
    pub period: i64,
    /// How many strips make a whole number of periods.
    pub strips: u32,
    /// Whether each strip goes down a band of rows before the next begins.
    pub has_bands: bool,
}

impl Width {
    const SCALAR: Self = Self { lanes: 1, period: 1, strips: 1, has_bands: false };

    pub fn of(nest: &Nest) -> Self {
        let has_vectors =
            |index: &&Index| nest.stages.iter().all(|stage| takes_vectors(stage, index));
        let Some(index) = nest.loops.last().filter(has_vectors) else {
            return Self::SCALAR;
        };
        let mut exprs = nest.stages.iter().flat_map(|stage| stage.formula.exprs());
        let lanes = if exprs.all(|(_, dtype)| dtype.size() <= 2) { 2 * LANES } else { LANES };

        let fits = |period: &i64| *period <= MAX_PERIOD;
        let periods = nest.stages.iter().flat_map(dims).filter_map(|dim| {
            period_of(
                &dim.partition(|term| {
                    term.atoms.iter().any(|atom| atom.any(&mut |atom| atom.is_index(index)))
                })
                .0,
                index,
            )
        });
        let period =
            periods.fold(1, |all, own| common_multiple(all, own).filter(fits).unwrap_or(all));

        let longest = index.extent.range().1.clamp(1, lanes.into()) as u64;
        match longest.next_power_of_two() as i64 {
            1 => Self::SCALAR,
            lanes => {
                let strips = (period / gcd(period, lanes)) as u32;
                Self { lanes: lanes as u32, period, strips, has_bands: false }
            }
        }
    }

    /// For a short loop of stores. The instructions for several registers then alternate, which
    /// hides how long each takes.
    pub fn interleaved(nest: &Nest) -> Self {
        let plain = Self::of(nest);
        let longest = nest.loops.last().map_or(1, |index| index.extent.range().1);
        match (longest / i128::from(LANES)).min(INTERLEAVED) as u32 {
            vectors @ 2.. if plain.period == 1 && plain.lanes > 1 => {
                Self { lanes: vectors * LANES as u32, ..plain }
            }
            _ => plain,
        }
    }

    /// Two registers for each value of a long loop, where there are registers to spare.
    pub fn paired(nest: &Nest, context: &Context, level: CpuLevel) -> Self {
        Self::paired_from(LEAST_PAIRED_POINTS, nest, context, level)
    }

    /// Down a band, even one pair has work enough to hide how long each instruction takes.
    pub fn by_columns(nest: &Nest, context: &Context, level: CpuLevel) -> Self {
        Self { has_bands: true, ..Self::paired_from(2.0 * LANES as f64, nest, context, level) }
    }

    fn paired_from(least_points: f64, nest: &Nest, context: &Context, level: CpuLevel) -> Self {
        let plain = Self::of(nest);
        let is_long = |index: &Index| context.hint(&index.extent) >= least_points;
        let pays = level == CpuLevel::Avx512
            && (plain.period, i64::from(plain.lanes)) == (1, LANES)
            && nest.loops.last().is_some_and(is_long)
            && nest.cost() <= MOST_PAIRED_COST;
        Self { lanes: if pays { 2 * plain.lanes } else { plain.lanes }, ..plain }
    }

    /// The points of one turn of the innermost loop.
    pub fn turn(self) -> u32 {
        self.lanes * self.strips
    }
}

fn dims(stage: &Stage) -> impl Iterator<Item = &Dim> {
    stage.formula.positions().chain(stage.formula.loads().map(|access| &access.index[0]))
}

/// Whether the lanes of `index` go to consecutive elements, or all to the same one of a reduction.
fn takes_vectors(stage: &Stage, index: &Index) -> bool {
    let Some(to) = stage.sink.target() else { return false };
    let stride = to.index[0].stride_along(index).and_then(|stride| stride.as_constant());
    match stage.sink {
        Sink::Reduce { .. } => matches!(stride, Some(0 | 1)),
        Sink::Scatter { .. } => stride == Some(1) && !chooses_along(stage, &to.index[0], index),
        Sink::Store(_) | Sink::Check { .. } => stride == Some(1),
    }
}

/// Whether `offset` holds an index whose value, taken from the data, changes with `index`.
pub(super) fn chooses_along(stage: &Stage, offset: &Dim, index: &Index) -> bool {
    stage.formula.varying(index).1.into_iter().any(|chosen| offset.depends_on(chosen))
}
