//! Reads and writes files. Every error names its file.

mod draft;
mod safetensors;

use std::path::Path;

use gradfuse_ir::Result;

pub use self::safetensors::{read_each_safetensor, read_safetensors, write_safetensors};
pub use draft::{Draft, is_stream};

pub fn naming<T>(path: &Path, action: impl FnOnce() -> Result<T>) -> Result<T> {
    action().map_err(|error| error.context(path.display()))
}
