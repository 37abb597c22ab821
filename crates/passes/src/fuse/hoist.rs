//! Carries out a kernel's partition: the loops that its items share become its parallel loops.

use gradfuse_ir::Dim;
use itertools::Itertools;

use crate::loop_ir::{LoopKernel, LoopProgram};
use crate::target::MachineModel;

/// Outer-loop fusion. The items lose their loops along the rows, and all use those of the first.
pub(crate) fn hoist_rows(program: &mut LoopProgram, _: &MachineModel) {
    for LoopKernel { partition, rows, body, .. } in &mut program.kernels {
        let axes = partition.as_mut().map(|it| std::mem::take(&mut it.axes)).unwrap_or_default();
        *rows = axes.iter().map(|axis| body[0].loops()[axis[0]].clone()).collect();
        for (number, item) in body.iter_mut().enumerate() {
            let own = axes.iter().map(|axis| item.loops()[axis[number]].clone()).collect_vec();
            item.update_loops(|loops| loops.retain(|index| !own.contains(index)));
            item.substitute(&own.into_iter().zip(rows.iter().map(Dim::from)).collect_vec());
        }
    }
}

/// Strip mining of long innermost loops, whose tiles become one more axis of the rows.
///
/// ```text
/// for i < N { .. x[i] }      parallel t < (N + 4095) / 4096 {
///                              for j < min(N - 4096 * t, 4096) { .. x[4096 * t + j] }
///                            }
/// ```
pub(crate) fn tile_rows(program: &mut LoopProgram, _: &MachineModel) {
    let context = &mut program.context;
    for LoopKernel { partition, rows, body, .. } in &mut program.kernels {
        let Some(partition) = partition.take() else { continue };
        let Some(count) = partition.tile_count(&body[0]) else { continue };
        let tiles = partition.tiles.clone().unwrap_or_else(|| context.index(count));
        let start = Dim::from(&tiles) * partition.tile;
        let within =
            context.index((partition.tiled_length(&body[0]) - &start).least(partition.tile));
        for item in body {
            let kept = item.loops().len() - partition.tiled_loops;
            let values = std::iter::once(&start + &within).chain(std::iter::repeat(0.into()));
            item.substitute(&item.loops()[kept..].iter().rev().cloned().zip(values).collect_vec());
            item.update_loops(|loops| _ = loops.splice(kept.., [within.clone()]));
        }
        rows.push(tiles);
    }
}
