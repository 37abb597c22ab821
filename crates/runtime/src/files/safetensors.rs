//! Named tensors in the safetensors format.

use std::collections::BTreeMap;
use std::path::Path;

use gradfuse_ir::mapping::map_file;
use gradfuse_ir::{DType, Error, Result, Tensor, Tensors, ensure, invalid};
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use strum::IntoEnumIterator;

use super::{AtomicFile, ensure_extension, naming};

/// The key of a file's own notes, which no tensor can have.
const RESERVED: &str = "__metadata__";

#[deny(clippy::wildcard_enum_match_arm)]
fn stored_as(dtype: DType) -> Dtype {
    match dtype {
        DType::F16 => Dtype::F16,
        DType::BF16 => Dtype::BF16,
        DType::F32 => Dtype::F32,
        DType::F64 => Dtype::F64,
        DType::I8 => Dtype::I8,
        DType::U8 => Dtype::U8,
        DType::I16 => Dtype::I16,
        DType::U16 => Dtype::U16,
        DType::I32 => Dtype::I32,
        DType::I64 => Dtype::I64,
        DType::Bool => Dtype::BOOL,
        _ => unreachable!("safetensors has no name for {dtype}"),
    }
}

/// Maps a file: do not rewrite it in place while its tensors are alive.
pub fn read_safetensors(path: impl AsRef<Path>) -> Result<Tensors> {
    read_each_safetensor(path)?.into_iter().map(|(name, tensor)| Ok((name, tensor?))).collect()
}

/// Like [`read_safetensors`], but a tensor of an unsupported dtype does not spoil the others.
pub fn read_each_safetensor(path: impl AsRef<Path>) -> Result<BTreeMap<String, Result<Tensor>>> {
    naming(path.as_ref(), || {
        let bytes = map_file(path.as_ref())?;
        let file = SafeTensors::deserialize(&bytes);
        let file = file.map_err(|error| invalid!("not a whole safetensors file: {error}"))?;
        let tensor = |view: TensorView| {
            let stored = view.dtype();
            let dtype = DType::iter().find(|&dtype| stored_as(dtype) == stored);
            let unsupported = || Error::Unsupported(format!("the dtype {stored} is not supported"));
            let data = bytes.slice_ref(view.data());
            Tensor::from_bytes(dtype.ok_or_else(unsupported)?, view.shape(), data)
        };
        let named = |(name, view): (&str, _)| {
            let place = |error: Error| error.context(format!("tensor `{name}`"));
            (name.to_owned(), naming(path.as_ref(), || tensor(view).map_err(place)))
        };
        Ok(file.iter().map(named).collect())
    })
}

pub fn ensure_fit_for_tensors(path: &Path) -> Result<()> {
    ensure_extension(path, "tensors", &["safetensors", "checkpoint"])
}

/// The name must not have another format's extension. A failure leaves an existing file as it was.
pub fn write_safetensors(path: impl AsRef<Path>, tensors: &Tensors) -> Result<()> {
    ensure_fit_for_tensors(path.as_ref())?;
    let contents = naming(path.as_ref(), || {
        ensure!(!tensors.contains_key(RESERVED), "safetensors reserves the name `{RESERVED}`");
        let views = tensors.iter().map(|(name, tensor)| {
            let (dtype, shape) = (stored_as(tensor.dtype()), tensor.shape().to_vec());
            (name, TensorView::new(dtype, shape, tensor.bytes()).expect("the bytes fit the type"))
        });
        safetensors::serialize(views, None).map_err(|error| invalid!("{error}"))
    })?;
    AtomicFile::new(path.as_ref(), contents)?.publish()
}
