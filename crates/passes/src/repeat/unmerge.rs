//! Undoes the reshapes that merge axes within a region, as exporters merge the batch with the heads.
//! Each axis then has a loop of its own in every item, and can be tiled.
//!
//! ```text
//! for i < 4 * B { s[i] = .. }                  for b, h < 4 { s[b, h] = .. }
//! for b, h < 4 { .. s[4 * b + h] }             for b, h < 4 { .. s[b, h] }
//! ```

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Dim, Index};
use itertools::{Itertools, iproduct};

use super::axes::passed_on;
use super::region::Region;
use crate::loop_ir::{Access, Context, Item, LoopProgram};
use crate::normalize::{divided_loop, split};

pub(super) fn unmerge_axes(region: &Region, program: &mut LoopProgram) {
    let passed = passed_on(&region.items(program));
    let accesses = |item: &Item| {
        let all = item.accesses().into_iter().map(|(access, _)| access);
        all.filter(|it| passed.contains(&it.buffer)).cloned().collect_vec()
    };
    for &at in &region.members {
        loop {
            let (item, context) = (&program.kernels[at].body[0], &program.context);
            let merged = accesses(item).iter().find_map(|it| merged_axis(it, item, context));
            let Some((buffer, axis, inner)) = merged else { break };
            split_axis(buffer, axis, &inner, program);
        }
    }
    for &at in &region.members {
        let item = &mut program.kernels[at].body[0];
        loop {
            let positions = accesses(item).into_iter().flat_map(|it| it.index).collect_vec();
            let value = item.loop_lists().into_iter().find_map(|loops| {
                let division = positions.iter().find_map(|it| divided_loop(it, loops, 1))?;
                Some(split(loops, division, &mut program.context))
            });
            let Some(value) = value else { break };
            item.substitute(&[value]);
        }
    }
}

/// An axis that two of the item's loops run along together, and the extent of the inner one.
fn merged_axis(access: &Access, item: &Item, context: &Context) -> Option<(BufferId, usize, Dim)> {
    let (shape, loops) = (&context.buffer(access.buffer).shape, item.all_loops());
    let covers = |axis: usize, outer: &Index, inner: &Index| {
        access.index[axis] == Dim::from(outer) * &inner.extent + inner
            && shape[axis] == &outer.extent * &inner.extent
    };
    let mut pairs = iproduct!(0..shape.len(), &loops, &loops);
    let (axis, _, inner) = pairs.find(|&(axis, outer, inner)| covers(axis, outer, inner))?;
    Some((access.buffer, axis, inner.extent.clone()))
}

fn split_axis(buffer: BufferId, axis: usize, inner: &Dim, program: &mut LoopProgram) {
    let shape = &mut program.context.buffer_mut(buffer).shape;
    shape.splice(axis..=axis, [shape[axis].floor_div(inner), inner.clone()]);
    for kernel in &mut program.kernels {
        kernel.update_accesses(|Access { buffer: own, index, .. }| {
            if *own == buffer {
                index
                    .splice(axis..=axis, [index[axis].floor_div(inner), index[axis].modulo(inner)]);
            }
        });
    }
}
