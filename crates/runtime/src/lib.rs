//! Execution of compiled gradfuse programs.

mod available;
mod calls;
pub mod cuda;
mod failures;
mod float_mode;
mod frame;
mod image;
mod layout;
mod loader;
mod pool;
mod program;
mod setup;
mod threads;

pub use image::{Image, MachineCode};
pub use program::Program;
pub use threads::Threads;
