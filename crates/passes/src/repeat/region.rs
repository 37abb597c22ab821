//! Finds the kernels that should take turns on the tiles of an expansion.

use std::collections::BTreeSet;

use gradfuse_ir::plan::BufferId;
use itertools::{Itertools, chain};

use crate::loop_ir::{Context, Footprint, Item, LoopKernel, LoopProgram, Role};
use crate::target::RepeatLimits;
use crate::target::costs::EXPANSION;

/// A buffer with this share of the expansion's elements is of its order, and is tiled with it.
const LARGE_SHARE: f64 = 0.25;

/// A region pays if its own temporaries are this many times the largest buffer that it shares.
const LEAST_SAVING: f64 = 3.0;

/// Attention with relative positions and its gradient have nine. With more, the expansion is only
/// where a wide network begins.
const MOST_MATMULS: usize = 12;

pub(super) struct Region {
    /// Positions among the program's kernels. No path between two of them leaves the region.
    pub members: BTreeSet<usize>,
    /// What they write that is an output, or that other kernels touch.
    pub escaping: BTreeSet<BufferId>,
    /// The other kernels, up to the last member, that must wait for the region.
    followers: BTreeSet<usize>,
    /// The elements of a buffer that is of the order of its expansions.
    least_large: f64,
}

/// The temporaries that are far larger than their operands, the largest first.
pub(super) fn seeds(program: &LoopProgram, limits: &RepeatLimits) -> Vec<BufferId> {
    let size = |id: &BufferId| size_when_long(*id, &program.context);
    let found = program.kernels.iter().flat_map(|kernel| {
        let Footprint { reads, writes } = Footprint::of(&kernel.body);
        let operands = kernel.matmul().map(|it| [it.lhs.buffer, it.rhs.buffer].into());
        let least = EXPANSION * operands.unwrap_or(reads).iter().map(size).sum::<f64>();
        writes.into_iter().filter(move |it| size(it) >= least.max(limits.tile_elements as f64))
    });
    let found = found.filter(|&it| program.context.buffer(it).role == Role::Temporary);
    found.sorted_by(|a, b| size(b).total_cmp(&size(a))).collect()
}

fn size_when_long(id: BufferId, context: &Context) -> f64 {
    context.hints.elements_when_long(&context.buffer(id).shape)
}

impl Region {
    /// Finds the region, and detaches from its matmuls the epilogues that would hinder tiling.
    /// `None` unless it has a matmul, since fusion does better for the rest.
    pub fn isolate(
        seed: BufferId,
        expansions: &[BufferId],
        program: &mut LoopProgram,
    ) -> Option<Self> {
        let region = Self::as_fused(seed, expansions, program)?;
        let entangled = region.entangled_matmuls(program);
        for &at in entangled.iter().rev() {
            let LoopProgram { kernels, context, .. } = program;
            let Item::Matmul(matmul) = &mut kernels[at].body[0] else { continue };
            let nests = matmul.detach_epilogue(context);
            kernels.splice(at + 1..at + 1, nests.into_iter().map(LoopKernel::from));
        }
        if entangled.is_empty() { Some(region) } else { Self::as_fused(seed, expansions, program) }
    }

    /// Of the matmuls that shrink the expansion, those whose epilogue waits for another, as where
    /// the gradients of queries and keys are added. That would tie the one's rows to the other's.
    fn entangled_matmuls(&self, program: &LoopProgram) -> Vec<usize> {
        let LoopProgram { kernels, context, .. } = program;
        let (mut shrunk, mut entangled) = (BTreeSet::new(), Vec::new());
        for &at in &self.members {
            let Footprint { reads, writes } = Footprint::of(&kernels[at].body);
            let is_small = writes.iter().all(|&it| size_when_long(it, context) < self.least_large);
            if let Some(matmul) = kernels[at].matmul().filter(|_| is_small) {
                let mut loads = matmul.epilogue.iter().flat_map(|stmt| stmt.exprs.loads());
                entangled.extend(loads.any(|it| shrunk.contains(&it.buffer)).then_some(at));
            }
            if is_small && (kernels[at].matmul().is_some() || !reads.is_disjoint(&shrunk)) {
                shrunk.extend(writes);
            }
        }
        entangled
    }

    fn as_fused(seed: BufferId, expansions: &[BufferId], program: &LoopProgram) -> Option<Self> {
        let LoopProgram { kernels, context, .. } = program;
        let footprints = footprints(program);
        let is_free = |at: usize| {
            kernels[at].turns.is_none() && !matches!(kernels[at].body[0], Item::Serial(_))
        };
        let touching = |id| footprints.iter().positions(move |it| it.touches(id));
        let can_tile = |id: &BufferId| {
            context.buffer(*id).role == Role::Temporary && touching(*id).all(is_free)
        };

        let mut members: BTreeSet<usize> = touching(seed).filter(|_| can_tile(&seed)).collect();
        let (inside, followers, least_large) = loop {
            let matmuls = members.iter().filter(|&&at| kernels[at].matmul().is_some()).count();
            if matmuls > MOST_MATMULS || !members.iter().all(|&at| is_free(at)) {
                return None;
            }
            let mut inside = Footprint::default();
            members.iter().for_each(|&at| inside.add(footprints[at].clone()));
            let made = expansions.iter().filter(|it| inside.writes.contains(it));
            let least =
                LARGE_SHARE * made.map(|&it| size_when_long(it, context)).reduce(f64::min)?;
            let is_large = |id: &BufferId| {
                (size_when_long(*id, context) >= least || expansions.contains(id)) && can_tile(id)
            };
            // A lesser operand that others need too, such as a mask, is left whole.
            let is_ours = |&id: &BufferId| {
                size_when_long(id, context) >= size_when_long(seed, context)
                    || touching(id)
                        .all(|at| members.contains(&at) || footprints[at].writes.contains(&id))
            };
            let ours = chain(&inside.writes, inside.reads.iter().filter(|it| is_ours(it)));
            let joining = ours.filter(|it| is_large(it)).flat_map(|&it| touching(it));

            let window = *members.first()?..=*members.last()?;
            let after = dependent(window.clone(), &members, &footprints);
            let before = dependent(window.rev(), &members, &footprints);
            let grown: BTreeSet<_> = chain(joining, &after & &before).collect();
            if grown == members {
                break (Some(inside).filter(|_| matmuls > 0)?, &after - &members, least);
            }
            members = grown;
        };

        let is_own = |&id: &BufferId| {
            context.buffer(id).role == Role::Temporary
                && touching(id).all(|it| members.contains(&it))
        };
        let (own, shared): (BTreeSet<_>, BTreeSet<_>) = inside.buffers().partition(is_own);
        let pays = |size: &dyn Fn(BufferId) -> f64| {
            let [own, shared] = [&own, &shared].map(|ids| ids.iter().map(|&it| size(it)));
            own.sum::<f64>() >= LEAST_SAVING * shared.fold(0.0, f64::max)
        };
        let pays = pays(&|id| size_when_long(id, context))
            || pays(&|id| context.hint(&context.buffer(id).elements()));
        pays.then(|| Self { escaping: &inside.writes & &shared, members, followers, least_large })
    }

    pub fn items<'p>(&self, program: &'p LoopProgram) -> Vec<&'p Item> {
        self.members.iter().map(|&at| &program.kernels[at].body[0]).collect()
    }

    pub fn replace_with(&self, kernels: Vec<LoopKernel>, program: &mut LoopProgram) {
        let last = self.members.last().expect("a region has members");
        let others =
            program.kernels.drain(..).enumerate().filter(|(at, _)| !self.members.contains(at));
        let (later, earlier): (Vec<_>, Vec<_>) =
            others.partition(|(at, _)| at > last || self.followers.contains(at));
        let [earlier, later] = [earlier, later].map(|it| it.into_iter().map(|(_, kernel)| kernel));
        program.kernels.extend(chain!(earlier, kernels, later));
    }
}

/// Each kernel of a repeat has the footprint of them all, so that they stay together.
fn footprints(program: &LoopProgram) -> Vec<Footprint> {
    let groups = program.kernels.chunk_by(|a, b| a.turns.is_some() && a.turns == b.turns);
    let of = |group: &[LoopKernel]| Footprint::of(group.iter().flat_map(|kernel| &kernel.body));
    groups.flat_map(|group| std::iter::repeat_n(of(group), group.len())).collect()
}

/// The `members`, and the kernels that cannot trade places with one that comes earlier in `order`.
fn dependent(
    order: impl Iterator<Item = usize>,
    members: &BTreeSet<usize>,
    footprints: &[Footprint],
) -> BTreeSet<usize> {
    let (mut found, mut footprint) = (BTreeSet::new(), Footprint::default());
    for at in order {
        if members.contains(&at) || footprints[at].conflicts_with(&footprint) {
            found.insert(at);
            footprint.add(footprints[at].clone());
        }
    }
    found
}
