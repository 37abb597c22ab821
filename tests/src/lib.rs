//! What the tests share: file tests, whose headers docs/testing.md describes, their inputs,
//! and the comparison of results.

mod case;
mod compare;
mod differences;
mod halves;
mod inputs;
mod matrix;
mod running;

pub use case::Case;
pub use compare::{compare, tolerance};
pub use differences::{Line, check_differences};
pub use halves::check_halves;
pub use matrix::MatrixPart;
pub use running::{
    OnHost, SIMULATOR, compile, compile_for_simulator, plan_on_simulator, plans, vnni_level,
};
