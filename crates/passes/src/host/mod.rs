//! The host CPU. A task is one call, which walks its rows in order.
//!
//! `pack/` prepares the operands of matmuls, as a pass on the loop IR. `choose/` has all the
//! heuristics, and gives one of the types of `schedule/`. `emit/` carries that out.

mod choose;
mod emit;
mod pack;
mod schedule;

pub(crate) use choose::choose;
pub(crate) use emit::emit;
pub(crate) use pack::pack_operands;
pub(crate) use schedule::Schedule;
