//! Loads and runs the `.gfx` programs that the gradfuse compiler saves. It needs no LLVM.
//!
//! ```
//! use gradfuse_runtime::{DType, Device, Program, Tensor, Tensors};
//!
//! # let path = "tests/saved/double.gfx";
//! // Made by `gradfuse compile double.gf -o double.gfx`.
//! let program = Program::load(path, Device::Cpu)?;
//! let x = Tensor::from_values(DType::F32, &[3], [1.0, 2.0, 3.0])?;
//! let outputs = program.run(&Tensors::from([("x".into(), x)]))?;
//! assert_eq!(outputs["y"], Tensor::from_values(DType::F32, &[3], [2.0, 4.0, 6.0])?);
//! # Ok::<(), gradfuse_runtime::Error>(())
//! ```
//!
//! The feature `cuda` adds NVIDIA GPUs, and `cuda-sim` adds their simulator.
//!
//! What these pages show stays in later releases. Items that are hidden from them serve the
//! compiler, and may change. Any enum may gain variants, so match with a `_` arm.

#![warn(missing_docs)]

mod available;
mod calls;
#[doc(hidden)]
pub mod cuda;
mod device;
mod failures;
#[doc(hidden)]
pub mod files;
mod float_mode;
mod frame;
#[doc(hidden)]
pub mod guard_pages;
#[doc(hidden)]
pub mod host;
#[doc(hidden)]
pub mod image;
mod layout;
mod loader;
mod pool;
mod processor;
mod profile;
mod program;
mod repeats;
mod resident;
mod routine;
mod setup;
mod state;
mod threads;
mod variants;
mod workspace;

pub use cuda::{DeviceTensor, DeviceTensors, Traffic};
pub use device::Device;
pub use files::{read_each_safetensor, read_safetensors, write_safetensors};
pub use gradfuse_ir::{
    CpuLevel, DType, Dim, Error, Result, Scalar, Shape, Tensor, Tensors, Type, interruptible,
};
pub use processor::LoadOptions;
#[doc(hidden)]
pub use processor::Processor;
pub use profile::{LaunchProfile, LaunchWork};
pub use program::Program;
pub use state::State;
#[doc(hidden)]
pub use threads::Threads;
#[doc(hidden)]
pub use variants::{Code, Compile, Source};
