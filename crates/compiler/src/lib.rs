//! The API that the crate `gradfuse` gives its users, and that its trainer is built on.

mod cache;
mod compile;
mod emit;
mod files;
mod inspect;
mod model;
mod onnx_file;
mod paddle_file;
mod program;
mod sizes;
mod tuning;
mod variants;

pub use cache::Cache;
pub use compile::Progress;
#[doc(hidden)]
pub use compile::on_own_threads;
pub use emit::{Stage, pass_names};
pub use files::read_npy;
#[doc(hidden)]
pub use files::{ensure_fit_for_program, ensure_room, ensure_spares, is_program, weights_beside};
pub use gradfuse_ir::{
    Attribute, Bindings, Builder, CpuLevel, DType, Dim, Error, Graph, ReduceOp, Result, Scalar,
    ScanOperands, Shape, Target, Tensor, Tensors, Tracer, Type, Window, interruptible,
};
#[doc(hidden)]
pub use gradfuse_runtime::files::ensure_fit_for_tensors;
pub use gradfuse_runtime::{
    Device, DeviceTensor, DeviceTensors, LaunchProfile, LaunchWork, LoadOptions, Program, State,
    Traffic, read_each_safetensor, read_safetensors, write_safetensors,
};
pub use inspect::inspect;
#[doc(hidden)]
pub use inspect::inspect_with_verdict;
pub use model::Model;
pub use onnx_file::OnnxFile;
pub use paddle_file::PaddleFile;
pub use program::Options;
