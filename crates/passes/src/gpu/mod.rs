//! NVIDIA's GPUs. A task is a block of threads, which share its rows.
//!
//! `pipelining.rs` is a pass on the loop IR. `choose/` has all the other heuristics, and gives one of the
//! types of `schedule/`. `emit/` carries that out. The order in which values meet depends on shapes
//! alone, so every run gives the same bits.

mod alignment;
mod choose;
mod emit;
mod pipelining;
mod schedule;

pub(crate) use choose::choose;
pub(crate) use emit::emit;
pub(crate) use pipelining::pipeline_scans;
pub(crate) use schedule::Schedule;
