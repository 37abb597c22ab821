//! Spreads the loops of a nest over the threads of a team.
//!
//! Threads are dealt out from the innermost loop outwards, so that neighbours touch neighbouring
//! elements. The order in which the loops run is chosen apart from that: the reduced ones go
//! inside, where their sums stay in registers.

use gradfuse_ir::{Dim, Index};
use itertools::Itertools;

use super::crew::{Crew, WARP, threads_for};
use super::peel::Peel;
use super::width::{proved_lanes, widest_lanes};
use crate::fuse::Nest;
use crate::loops::{Sink, Stage, points_of};
use crate::schedule::frame::Frame;

/// A loop leaves threads to those around it if they then have this many turns or more, of which
/// only the last can be partly idle.
const EVEN_TURNS: i128 = 4;

/// An innermost loop that may be this long is a band by itself. It then needs no divisions, and
/// loads that only the loops around it move are made outside.
const LONG_LOOP: i128 = 128;

/// Loops that the same stages reduce, which run as one.
pub(super) struct Band {
    /// The extent of the nest's innermost loop counts vectors here.
    pub loops: Vec<Index>,
    pub crew: Crew,
    pub has_innermost: bool,
    /// For each stage, whether all points of these loops may go to one element.
    reduced_by: Vec<bool>,
}

pub(super) struct Bands {
    /// In the order in which they run, outermost first.
    pub all: Vec<Band>,
    pub lanes: u32,
    /// If there is one, the innermost loop is the last band.
    pub peel: Option<Peel>,
    has_serial_band: bool,
}

impl Band {
    pub fn turns(&self) -> Dim {
        self.loops.iter().map(|index| index.extent.greatest(0)).product()
    }
}

impl Bands {
    /// A nest that is `plain`, such as a scan's time step, is neither peeled nor split.
    pub fn of(nest: &Nest, team: u32, frame: &Frame, plain: bool) -> Self {
        let points = points_of(&nest.loops);
        let mut lanes = widest_lanes(nest, frame.context, |buffer| !frame.is_argument(buffer));
        while lanes > 1 && points.range().1 <= (team * lanes / 2).into() {
            lanes /= 2;
        }
        // Where a loop begins in memory is known only inside all the others. It decides which
        // thread gets a point, which must not change while a band adds onto memory.
        let suits = |bands: &Self| {
            !bands.has_serial_band && bands.all.last().is_some_and(|band| band.has_innermost)
        };
        if let Some(peel) = (!plain).then(|| Peel::of(nest, lanes, frame)).flatten()
            && let Some(bands) = Some(Self::arrange(nest, team, lanes, true)).filter(suits)
        {
            return Self { peel: Some(peel), ..bands };
        }
        let is_long = nest.loops.last().is_some_and(|index| index.extent.range().1 >= LONG_LOOP);
        Self::arrange(nest, team, proved_lanes(nest, lanes), is_long && !plain)
    }

    fn arrange(nest: &Nest, team: u32, lanes: u32, innermost_apart: bool) -> Self {
        let mut all = group(nest, lanes, innermost_apart);

        // Where the stages disagree, the nest's own order has inside all that it needs there.
        let own_order = (0..all.len()).collect_vec();
        let reducers = |&band: &usize| all[band].reduced_by.iter().filter(|&&it| it).count();
        let sorted = own_order.iter().copied().sorted_by_key(reducers).collect_vec();
        let is_left_outside = |order: &[usize], position: usize| {
            let reduces = |band: &usize, stage: usize| all[*band].reduced_by[stage];
            (0..nest.stages.len()).any(|stage| {
                reduces(&order[position], stage)
                    && !order[position..].iter().all(|band| reduces(band, stage))
            })
        };
        let agree = (0..all.len()).all(|position| !is_left_outside(&sorted, position));
        let order = if agree { sorted } else { own_order };
        // A scatter's threads settle their collisions along the last band alone.
        let scatters = matches!(nest.stages[0].sink, Sink::Scatter { .. });
        let collides =
            |band: usize| scatters && all[band].reduced_by[0] && order.last() != Some(&band);
        // Such a band adds onto memory, which only one thread may do.
        let is_serial = (0..all.len())
            .map(|band| collides(band) || (!agree && is_left_outside(&order, band)))
            .collect_vec();
        deal_threads(&mut all, &is_serial, team);

        let ranked = all.into_iter().enumerate();
        let ranked = ranked.sorted_by_key(|(band, _)| order.iter().position(|it| it == band));
        Self {
            all: ranked.map(|(_, band)| band).collect(),
            lanes,
            peel: None,
            has_serial_band: is_serial.contains(&true),
        }
    }

    /// The depth from which the stage reduces every band; their count if it keeps the innermost.
    pub fn reduced_from(&self, stage: usize) -> usize {
        self.all.iter().rposition(|band| !band.reduced_by[stage]).map_or(0, |kept| kept + 1)
    }

    /// The crews of more than one thread, from `depth` inwards.
    pub fn crews_from(&self, depth: usize) -> Vec<Crew> {
        self.all[depth..].iter().map(|band| band.crew).filter(|crew| crew.width > 1).collect()
    }

    /// How many of the team's threads have work.
    pub fn threads(&self) -> u32 {
        self.all.iter().map(|band| band.crew.width).product()
    }
}

/// The bands in the order of their innermost loops.
fn group(nest: &Nest, lanes: u32, innermost_apart: bool) -> Vec<Band> {
    let mut bands: Vec<Band> = Vec::new();
    for index in nest.loops.iter().rev() {
        let reduces = |stage: &Stage| {
            let target = stage.sink.combiner().and(stage.sink.target());
            target.is_some_and(|to| !to.index[0].depends_on(index))
        };
        let reduced_by = nest.stages.iter().map(reduces).collect_vec();
        let has_innermost = bands.is_empty();
        let extent = index.extent.floor_div(if has_innermost { i64::from(lanes) } else { 1 });
        let index = Index { id: index.id, extent };
        let mut joinable = bands.iter_mut().filter(|it| !(innermost_apart && it.has_innermost));
        match joinable.find(|band| band.reduced_by == reduced_by) {
            Some(band) => band.loops.insert(0, index),
            None => {
                let crew = Crew { stride: 1, width: 1 };
                bands.insert(0, Band { loops: vec![index], crew, has_innermost, reduced_by });
            }
        }
    }
    bands
}

fn deal_threads(bands: &mut [Band], is_serial: &[bool], team: u32) {
    let mut stride = 1;
    for position in (0..bands.len()).rev().filter(|&position| !is_serial[position]) {
        let outer = (0..position).filter(|&outer| !is_serial[outer]);
        let outer_turns: Dim = outer.map(|outer| bands[outer].turns()).product();
        // A warp needs no barrier to reduce, and is enough to coalesce.
        let (free, band) = (team / stride, &mut bands[position]);
        let is_warp_enough = outer_turns.range().0 >= EVEN_TURNS * i128::from(free / WARP);
        let limit = if is_warp_enough { free.min(WARP) } else { free };
        band.crew = Crew { stride, width: threads_for(band.turns().range().1, limit) };
        stride *= band.crew.width;
    }
}
