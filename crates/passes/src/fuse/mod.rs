//! Fusion: which items share a kernel, which axes its tasks divide, and which share a loop.
//!
//! A kernel walks independent rows. On each row it runs its items in turn, so what they pass to
//! each other stays in cache:
//!
//! ```text
//! for r, c { s[r] = reduce_sum(x[r, c]) }      parallel r {
//! for r, c { y[r, c] = x[r, c] / s[r] }          for c { s[0] = reduce_sum(x[r, c]) }
//!                                                for c { y[r, c] = x[r, c] / s[0] }
//!                                              }
//! ```
//!
//! A reduction across the rows leaves one partial result for each task, and a later kernel combines
//! those in a fixed order.

mod absorb;
mod accumulate;
mod buffers;
mod columns;
mod cost;
mod forward;
mod groups;
mod hoist;
mod kernels;
mod loops;
mod partials;
mod rows;
mod sink;
mod summary;
mod tasks;
mod transposes;

pub(crate) use absorb::absorb_kernels;
pub(crate) use accumulate::accumulate_in_memory;
pub(crate) use buffers::{flatten, private_buffers, shrink_buffers};
pub(crate) use forward::forward_stores;
pub(crate) use hoist::{hoist_rows, tile_rows};
pub(crate) use kernels::{
    fuse_combiners, fuse_kernels, partition_apart, partition_combiners_apart,
};
pub(crate) use loops::{collapse_loops, fuse_loops};
pub(crate) use partials::split_reductions;
pub(crate) use sink::sink_kernels;
pub(crate) use tasks::{assign_tasks, share_rows};
pub(crate) use transposes::tile_transposes;
