//! Reads and writes files. Every error names its file.

mod atomic;
mod destination;
mod safetensors;
mod temporary;

use std::path::Path;

use gradfuse_ir::Result;

pub use self::safetensors::{
    ensure_fit_for_tensors, read_each_safetensor, read_safetensors, write_safetensors,
};
pub use atomic::{AtomicFile, is_stream};
pub use destination::{ensure_apart, ensure_extension};
pub use temporary::Temporary;

pub fn naming<T>(path: &Path, action: impl FnOnce() -> Result<T>) -> Result<T> {
    action().map_err(|error| error.context(path.display()))
}
