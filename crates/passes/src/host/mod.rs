//! The host CPU. A task is one call, which walks its rows in order.
//!
//! `pack/` and `choose/row_blocks.rs` are its own passes on the loop IR. The rest of `choose/` leaves
//! a kernel as it is, and gives one of the types of `schedule/`. `emit/` carries that out.

mod choose;
mod emit;
mod pack;
mod schedule;

pub(crate) use choose::{block_rows, choose, order_rows};
pub(crate) use emit::emit;
pub(crate) use pack::{collapse_columns, pack_operands, pad_carries, winograd_filters};
pub(crate) use schedule::Schedule;
