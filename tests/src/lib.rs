//! What the tests share: file tests, whose headers docs/adding-an-op.md describes, their inputs,
//! and the comparison of results.

mod case;
mod compare;
mod differences;
mod halves;
mod inputs;
mod running;

pub use case::Case;
pub use compare::compare;
pub use differences::check_differences;
pub use halves::check_halves;
pub use running::{compile, compile_for_simulator, run_at_each_thread_count};
