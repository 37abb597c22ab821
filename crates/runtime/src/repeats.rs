//! The turns of a repeat, and whether its workers share each launch or take whole strands.

use std::mem::replace;
use std::ops::Range;

use gradfuse_ir::plan::{Launch, Plan, Repeat, Turns};
use gradfuse_ir::{Bindings, Dim, Error, Result};

use crate::layout::{LaunchSizes, count, evaluate, launch_sizes};

/// Larger tiles leave a core's caches anyway, and a copy for each worker would take much memory.
const MOST_PRIVATE_BYTES: usize = 16 << 20;

/// The launches of a tile that small keep about this many workers busy.
const WORKERS_OF_A_TILE: usize = 16;

/// The share of their time for which workers must have a strand.
const LEAST_BUSY: f64 = 0.8;

/// A repeat in which each worker runs whole strands by itself, so that a tile stays in one core's
/// caches and no worker waits between launches. The kernels and their tasks are the same, and so
/// are the bits.
pub struct Strands {
    pub launches: Range<usize>,
    pub count: u64,
    pub workers: usize,
    /// The buffers of which each worker has a copy, and the bytes from one copy to the next.
    pub private: Vec<usize>,
    pub stride: usize,
    /// Each launch of each turn, and whether it is needed right after the turn before.
    pub turns: Vec<(usize, LaunchSizes, bool)>,
}

impl Strands {
    pub fn of(
        repeat: &RepeatSizes,
        workers: usize,
        private: Vec<usize>,
        stride: usize,
    ) -> Result<Option<Self>> {
        let Turns { count: turns, strand, .. } = &repeat.turns;
        let count = turns.floor_div(strand).as_constant().unwrap_or(0) as u64;
        let rounds = (count as usize).div_ceil(workers);
        let busy = count as f64 / (rounds * workers.min(WORKERS_OF_A_TILE)) as f64;
        if workers.min(count as usize) < 2 || busy < LEAST_BUSY || stride > MOST_PRIVATE_BYTES {
            return Ok(None);
        }
        let mut turns = Vec::new();
        repeat.walk(|position, sizes, is_needed| {
            turns.push((position, sizes.clone(), is_needed));
            Ok(())
        })?;
        let (launches, workers) = (repeat.launches.clone(), workers.min(count as usize));
        Ok(Some(Self { launches, count, workers, private, stride, turns }))
    }

    /// The launches that one worker makes for these strands.
    pub fn launches_of(&self, strands: Range<u64>) -> impl Iterator<Item = (usize, &LaunchSizes)> {
        let each = self.turns.len() / self.count as usize;
        let own = &self.turns[each * strands.start as usize..each * strands.end as usize];
        let needed = own.iter().enumerate().filter(|(at, it)| it.2 || *at < self.launches.len());
        needed.map(|(_, (position, sizes, _))| (*position, sizes))
    }
}

/// A repeat's launches at the dims of one run. A step of a scan is brief, so only what changes from
/// turn to turn is left to work out.
pub struct RepeatSizes {
    pub launches: Range<usize>,
    turns: Turns,
    body: Vec<RepeatedLaunch>,
}

struct RepeatedLaunch {
    first: LaunchSizes,
    /// The sizes that change, by their positions, in terms of the repeat's own dims.
    varying: Vec<(usize, Dim)>,
    tasks: Dim,
    is_lasting: bool,
}

impl RepeatSizes {
    pub fn new(plan: &Plan, repeat: &Repeat, bindings: &Bindings) -> Result<Self> {
        let in_run = |dim: &Dim| dim.substitute(&|it| Some((*bindings.get(it.name()?)?).into()));
        let Turns { counter, count, strand, dims } = &repeat.turns;
        let [count, strand] =
            [evaluate(count, bindings)?, evaluate(strand, bindings)?].map(Dim::from);
        let dims = dims.iter().map(|(name, value)| (name.clone(), in_run(value))).collect();
        let turns = Turns { counter: counter.clone(), count, strand, dims };

        let mut first = bindings.clone();
        bind(&repeat.turns, 0, &mut first)?;
        let body = repeat.launches.clone().map(|position| {
            let launch @ Launch { sizes, tasks, .. } = &plan.launches[position];
            let varying = sizes.iter().enumerate().filter(|(_, size)| turns.vary(size));
            Ok(RepeatedLaunch {
                first: launch_sizes(launch, &first)?,
                varying: varying.map(|(at, size)| (at, in_run(size))).collect(),
                tasks: in_run(tasks),
                is_lasting: repeat.lasting.contains(&position),
            })
        });
        Ok(Self { launches: repeat.launches.clone(), body: body.collect::<Result<_>>()?, turns })
    }

    /// Visits each launch of each turn, with whether it is needed after the turn before.
    pub fn walk(
        &self,
        mut visit: impl FnMut(usize, &LaunchSizes, bool) -> Result<()>,
    ) -> Result<()> {
        let mut current: Vec<_> = self.body.iter().map(|launch| launch.first.clone()).collect();
        let mut is_first = true;
        for_each_turn(&self.turns, &Bindings::new(), |bindings| {
            for ((position, launch), sized) in
                self.launches.clone().zip(&self.body).zip(&mut current)
            {
                let tasks = count(&launch.tasks, bindings)?;
                let mut has_changed = replace(&mut sized.tasks, tasks) != tasks;
                for (at, size) in &launch.varying {
                    let size = evaluate(size, bindings)?;
                    has_changed |= replace(&mut sized.sizes[*at], size) != size;
                }
                visit(position, sized, is_first || has_changed || !launch.is_lasting)?;
            }
            is_first = false;
            Ok(())
        })
    }
}

fn bind(turns: &Turns, turn: i64, bindings: &mut Bindings) -> Result<()> {
    let bound = turns.bind(turn, bindings);
    bound.ok_or_else(|| Error::Limit(format!("the size of a tile overflows for {bindings:?}")))
}

pub fn for_each_turn(
    turns: &Turns,
    bindings: &Bindings,
    mut visit: impl FnMut(&Bindings) -> Result<()>,
) -> Result<()> {
    let mut own = bindings.clone();
    (0..evaluate(&turns.count, bindings)?).try_for_each(|turn| {
        bind(turns, turn, &mut own)?;
        visit(&own)
    })
}

/// The greatest value that `dim` has in any turn of a launch.
pub fn greatest(plan: &Plan, launch: usize, dim: &Dim, bindings: &Bindings) -> Result<u64> {
    let Some(repeat) = plan.repeat_of(launch).filter(|it| it.turns.vary(dim)) else {
        return count(dim, bindings);
    };
    let mut most = 0;
    for_each_turn(&repeat.turns, bindings, |it| count(dim, it).map(|own| most = most.max(own)))?;
    Ok(most)
}
