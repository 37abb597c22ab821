//! Dependence analysis: finds the axes along which a set of items falls apart into independent rows.

use std::collections::{HashMap, HashSet};

use gradfuse_ir::plan::BufferId;
use itertools::Itertools;

use super::summary::{Summary, Touch};
use crate::loop_ir::Partition;

/// An item with at least this share of the largest one's points must keep its vectors.
const HEAVY_SHARE: f64 = 0.125;

/// One loop of each item, by position, all with the same extent.
type Axis = Vec<usize>;

/// The axes on which no item reads what another wrote at a different point.
pub(super) struct SharedAxes<'s> {
    items: &'s [&'s Summary],
    largest: usize,
    axes: Vec<Axis>,
}

impl<'s> SharedAxes<'s> {
    pub fn find(items: &'s [&'s Summary]) -> Self {
        let by_points = |a: &&&Summary, b: &&&Summary| b.points.total_cmp(&a.points);
        let largest = items.iter().position_min_by(by_points).unwrap_or(0);
        let mut touches: HashMap<BufferId, Vec<(usize, &Touch)>> = HashMap::new();
        for (item, summary) in items.iter().enumerate() {
            for touch in &summary.touches {
                touches.entry(touch.buffer).or_default().push((item, touch));
            }
        }
        let passed_on = touches.values().filter(|list| {
            let differ = |(writer, _): &(usize, _)| {
                list.iter().any(|(item, touch)| item != writer && !touch.writes)
            };
            list.iter().filter(|(_, touch)| touch.writes).any(differ)
        });
        let passed_on = passed_on.collect_vec();

        let mut shared = Self { items, largest, axes: Vec::new() };
        for seed in 0..items[largest].loops.len() {
            let keeps_order = |axis: &Axis| {
                passed_on.iter().all(|list| {
                    let digits = list.iter().map(|(item, touch)| touch.digits[axis[*item]]);
                    digits.dedup().exactly_one().is_ok_and(|digit| digit.is_some())
                })
            };
            shared.axes.extend(shared.propagate(seed, &touches).filter(keeps_order));
        }
        shared
    }

    /// The rows that these axes give, with or without those that an item reduces.
    pub fn partition(&self, may_cross: bool, tile: i64) -> Partition {
        let usable =
            self.axes.iter().filter(|axis| may_cross || self.crossing(axis).next().is_none());
        let usable = usable.collect_vec();
        let from_inside = |axis: &Axis, item: usize| self.items[item].loops.len() - axis[item];
        let every_item = || 0..self.items.len();

        let is_tiled = |depth: usize| {
            let joins = |item: &&Summary| {
                depth == 1 || item.loops[item.loops.len() + 1 - depth].joins_outer
            };
            usable.iter().any(|axis| every_item().all(|item| from_inside(axis, item) == depth))
                && self.items.iter().all(|item| item.scan_width.is_none() && joins(item))
        };
        let tiled_loops = (1..).take_while(|&depth| is_tiled(depth)).count();

        let keeps_vectors = |item: &usize| {
            let summary = self.items[*item];
            summary.scan_width.is_none()
                && summary.points >= self.items[self.largest].points * HEAVY_SHARE
        };
        let is_outer = |axis: &Axis| {
            from_inside(axis, self.largest) > tiled_loops
                && every_item().filter(keeps_vectors).all(|item| from_inside(axis, item) > 1)
        };
        let divided = usable
            .iter()
            .filter(|axis| is_outer(axis) || from_inside(axis, self.largest) <= tiled_loops);
        let crossing = divided.flat_map(|axis| self.crossing(axis)).sorted().dedup().collect();
        Partition {
            axes: usable.into_iter().filter(|axis| is_outer(axis)).cloned().collect(),
            tiled_loops,
            tile,
            tiles: None,
            crossing,
            sums_long_rows: false,
            cost: 0.0,
        }
    }

    /// Follows one loop of the largest item to the others, through the buffers that they share.
    /// Where there is none, any free loop of the same extent will do.
    fn propagate(
        &self,
        seed: usize,
        touches: &HashMap<BufferId, Vec<(usize, &Touch)>>,
    ) -> Option<Axis> {
        let extent = self.items[self.largest].loops[seed].extent;
        let is_free =
            |item: usize, position: usize| self.axes.iter().all(|axis| axis[item] != position);
        let mut chosen = vec![None; self.items.len()];
        chosen[self.largest] = Some(seed);
        let (mut pending, mut followed) = (vec![(self.largest, seed)], HashSet::new());
        loop {
            while let Some((item, position)) = pending.pop() {
                for touch in &self.items[item].touches {
                    let Some(digit) = touch.digits[position] else { continue };
                    if !followed.insert((touch.buffer, digit)) {
                        continue;
                    }
                    for &(other, other_touch) in &touches[&touch.buffer] {
                        let found = other_touch.digits.iter().position(|&own| own == Some(digit));
                        if let (None, Some(found)) =
                            (chosen[other], found.filter(|&at| is_free(other, at)))
                        {
                            chosen[other] = Some(found);
                            pending.push((other, found));
                        }
                    }
                }
            }
            let Some(item) = chosen.iter().position(Option::is_none) else {
                return chosen.into_iter().collect();
            };
            let loops = &self.items[item].loops;
            let position =
                (0..loops.len()).find(|&at| loops[at].extent == extent && is_free(item, at))?;
            chosen[item] = Some(position);
            pending.push((item, position));
        }
    }

    fn crossing(&self, axis: &Axis) -> impl Iterator<Item = usize> {
        self.items.iter().zip(axis).positions(|(item, &position)| {
            item.combines && item.written().any(|touch| touch.digits[position].is_none())
        })
    }
}
