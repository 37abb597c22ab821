//! Repeated launches, by which products fuse with the work around them.
//!
//! A value far larger than what it is made from and reduced to is never stored whole. The kernels
//! that touch it take turns on one tile after another:
//!
//! ```text
//! s[q, k] = matmul(..)          repeat turn < tiles {        // `length` rows from `start` on
//! p[q, k] = softmax(s)            s[j, k] = matmul(.. start + j ..)
//! y[q, d] = matmul(p, v)          p[j, k] = softmax(s)
//!                                 y[start + j, d] = matmul(p, v)
//!                               }
//! ```
//!
//! To every later pass `start` and `length` are open dims, so each target's kernels serve as they
//! are. `lower/lockstep.rs` makes the other kind of repeat, over the steps of a scan.

mod axes;
mod invariants;
mod region;
mod tile;
mod unmerge;

pub(crate) use invariants::hoist_invariants;

use crate::loop_ir::LoopProgram;
use crate::target::MachineModel;
use axes::TiledAxis;
use region::Region;

/// It must run before loops are split or collapsed, while each has an axis of a buffer to itself.
pub(crate) fn tile_regions(program: &mut LoopProgram, machine: &MachineModel) {
    let expansions = region::seeds(program, &machine.repeats);
    for &seed in &expansions {
        let Some(region) = Region::isolate(seed, &expansions, program) else { continue };
        unmerge::unmerge_axes(&region, program);
        let axes = TiledAxis::all(&region, program);
        if let Some(kernels) = tile::tiled(&region, &axes, program, &machine.repeats) {
            region.replace_with(kernels, program);
        }
    }
}
