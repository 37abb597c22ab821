//! Dependence analysis: finds the axes along which a region can run one tile after another.

use std::collections::{BTreeMap, BTreeSet};

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Dim, Index};
use itertools::{Itertools, izip};

use super::region::Region;
use crate::loop_ir::{Access, Footprint, Item, LoopProgram};

/// One loop of each item, at which none reads what another wrote at a different point.
pub(super) struct TiledAxis {
    pub loops: Vec<Index>,
    /// The axis that it is of each of the [`tile_buffers`]. One that is summed along it has none.
    pub in_buffers: BTreeMap<BufferId, usize>,
    /// Whether some result is summed along it.
    pub is_summed: bool,
}

impl TiledAxis {
    /// Outermost first.
    pub fn all(region: &Region, program: &LoopProgram) -> Vec<Self> {
        let items = region.items(program);
        let (passed, buffers) = (passed_on(&items), tile_buffers(&items));
        let writers = program.kernels.iter().positions(|it| !it.written().is_disjoint(&passed));
        if writers.into_iter().any(|at| !region.members.contains(&at)) {
            return Vec::new();
        }
        let largest = largest(&passed, program);
        let rank = largest.map_or(0, |it| program.context.buffer(it).shape.len());
        let axes =
            (0..rank).filter_map(|axis| Self::follow(largest?, axis, &items, &passed, &buffers));
        axes.collect()
    }

    pub fn length(&self) -> &Dim {
        &self.loops[0].extent
    }

    /// Follows one axis of a buffer through all the items.
    fn follow(
        first: BufferId,
        axis: usize,
        items: &[&Item],
        passed: &BTreeSet<BufferId>,
        buffers: &BTreeSet<BufferId>,
    ) -> Option<Self> {
        let mut in_buffers = BTreeMap::from([(first, axis)]);
        let mut loops: Vec<Option<&Index>> = vec![None; items.len()];
        while loops.contains(&None) {
            let (at, index) = izip!(0.., items).filter(|&(at, _)| loops[at].is_none()).find_map(
                |(at, item)| {
                    let accesses = item.accesses();
                    let mut positions = accesses
                        .iter()
                        .filter_map(|(it, _)| it.index.get(*in_buffers.get(&it.buffer)?));
                    let position = positions.next()?;
                    Some((at, item.all_loops().into_iter().find(|&it| Dim::from(it) == *position)))
                },
            )?;
            let index = *loops[at].insert(index?);
            for (access, _) in
                items[at].accesses().iter().filter(|(it, _)| buffers.contains(&it.buffer))
            {
                match axis_of(access, index)? {
                    Some(own) if *in_buffers.entry(access.buffer).or_insert(own) == own => {}
                    None if !passed.contains(&access.buffer) => {}
                    _ => return None,
                }
            }
        }
        let loops = loops.into_iter().flatten().cloned().collect_vec();
        let is_summed = buffers.iter().any(|it| !in_buffers.contains_key(it))
            || izip!(items, &loops)
                .any(|(item, it)| matches!(item, Item::Matmul(m) if m.k.contains(it)));
        let is_one_axis = loops.iter().map(|index| &index.extent).all_equal();
        is_one_axis.then_some(Self { loops, in_buffers, is_summed })
    }
}

/// The buffers that shrink to a tile: those that pass from item to item, and the results of nests
/// that combine values, which fusion can only follow if they have no offset.
pub(super) fn tile_buffers(items: &[&Item]) -> BTreeSet<BufferId> {
    let sinks = items.iter().filter_map(|item| item.stmt()).map(|stmt| &stmt.sink);
    let combined = sinks.filter_map(|sink| sink.combiner().and(sink.target()));
    passed_on(items).into_iter().chain(combined.map(|to| to.buffer)).collect()
}

pub(super) fn largest(buffers: &BTreeSet<BufferId>, program: &LoopProgram) -> Option<BufferId> {
    let size = |id: &BufferId| {
        program.context.hints.elements_when_long(&program.context.buffer(*id).shape)
    };
    buffers.iter().copied().max_by(|a, b| size(a).total_cmp(&size(b)))
}

pub(super) fn passed_on(items: &[&Item]) -> BTreeSet<BufferId> {
    let (mut written, mut passed) = (BTreeSet::new(), BTreeSet::new());
    for Footprint { reads, writes } in items.iter().map(|&item| Footprint::of([item])) {
        passed.extend(&reads & &written);
        written.extend(writes);
    }
    passed
}

/// The axis whose position is `index`, if the access depends on that at all. `None` if it does so
/// in any other way.
fn axis_of(access: &Access, index: &Index) -> Option<Option<usize>> {
    let axis = access.index.iter().positions(|it| it.depends_on(index)).at_most_one().ok()?;
    axis.is_none_or(|axis| access.index[axis] == index.into()).then_some(axis)
}
