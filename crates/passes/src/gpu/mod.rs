//! NVIDIA's GPUs. A task is a block of threads, which share its rows.
//!
//! `choose/` has all the heuristics, and gives one of the types of `schedule/`. `emit/` carries that
//! out. The order in which values meet depends on shapes alone, so every run gives the same bits.

mod alignment;
mod choose;
mod emit;
mod schedule;

pub(crate) use choose::{choose, pack_halves};
pub(crate) use emit::emit;
pub(crate) use schedule::Schedule;
