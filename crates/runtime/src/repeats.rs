//! The turns of a repeat, and whether its workers share each launch or take whole strands.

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
        plan: &Plan,
        repeat: &Repeat,
        bindings: &Bindings,
        workers: usize,
        private: Vec<usize>,
        stride: usize,
    ) -> Result<Option<Self>> {
        let Turns { count: turns, strand, .. } = &repeat.turns;
        let count = count(turns, bindings)? / count(strand, bindings)?.max(1);
        let rounds = (count as usize).div_ceil(workers);
        let busy = count as f64 / (rounds * workers.min(WORKERS_OF_A_TILE)) as f64;
        if workers.min(count as usize) < 2 || busy < LEAST_BUSY || stride > MOST_PRIVATE_BYTES {
            return Ok(None);
        }
        let mut turns = Vec::new();
        walk(plan, repeat, bindings, |position, sizes, is_needed| {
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

/// Visits each launch of each turn, with whether it is needed after the turn before.
pub fn walk(
    plan: &Plan,
    repeat: &Repeat,
    bindings: &Bindings,
    mut visit: impl FnMut(usize, &LaunchSizes, bool) -> Result<()>,
) -> Result<()> {
    // A step of a scan is brief, so only the sizes that change are worked out again.
    let varying = |Launch { sizes, .. }: &Launch| -> Vec<usize> {
        (0..sizes.len()).filter(|&at| repeat.turns.vary(&sizes[at])).collect()
    };
    let launches = &plan.launches[repeat.launches.clone()];
    let mut body: Vec<_> =
        launches.iter().map(|it| (varying(it), repeat.turns.vary(&it.tasks), None)).collect();
    for_each_turn(&repeat.turns, bindings, |bindings| {
        for (position, (varying, tasks_vary, last)) in repeat.launches.clone().zip(&mut body) {
            let launch = &plan.launches[position];
            let mut is_needed = last.is_none() || !repeat.lasting.contains(&position);
            let sized = match last {
                Some(sized) => sized,
                None => last.insert(launch_sizes(launch, bindings)?),
            };
            for &at in &*varying {
                let size = evaluate(&launch.sizes[at], bindings)?;
                is_needed |= std::mem::replace(&mut sized.sizes[at], size) != size;
            }
            if *tasks_vary {
                let tasks = count(&launch.tasks, bindings)?;
                is_needed |= std::mem::replace(&mut sized.tasks, tasks) != tasks;
            }
            visit(position, sized, is_needed)?;
        }
        Ok(())
    })
}

pub fn for_each_turn(
    turns: &Turns,
    bindings: &Bindings,
    mut visit: impl FnMut(&Bindings) -> Result<()>,
) -> Result<()> {
    let overflow = || Error::Limit(format!("the size of a tile overflows for {bindings:?}"));
    let mut own = bindings.clone();
    (0..evaluate(&turns.count, bindings)?).try_for_each(|turn| {
        turns.bind(turn, &mut own).ok_or_else(overflow)?;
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
