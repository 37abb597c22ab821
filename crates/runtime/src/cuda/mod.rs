//! Programs on NVIDIA GPUs. A real card and the simulator differ only below [`driver::Driver`].

mod borrowed;
mod constant;
mod driver;
mod flush;
mod frame;
mod gpu;
#[cfg(feature = "cuda")]
mod nvidia;
#[cfg(feature = "cuda")]
mod parallel;
mod program;
mod replay;
#[cfg(feature = "cuda-sim")]
mod simulated;
mod tensor;

pub use borrowed::{Borrowed, Needs};
pub use driver::{Address, Stream, Traffic};
pub use flush::L2;
pub use gpu::Gpu;
pub use program::Program;
pub use tensor::{DeviceTensor, DeviceTensors};
