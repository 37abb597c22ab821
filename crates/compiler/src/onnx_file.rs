//! What an ONNX file has beside its graph, and its copy with other weights.

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};

use gradfuse_ir::{Result, Tensors, ensure};
use gradfuse_onnx::{Onnx, Pieces};

use crate::files::{Draft, naming};

/// An ONNX file as it is stored. [`crate::Model::load`] reads its graph.
pub struct OnnxFile {
    path: PathBuf,
    onnx: Onnx,
}

impl OnnxFile {
    /// Maps the file: do not rewrite it in place while this is alive.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Ok(Self { path: path.into(), onnx: naming(path, || Onnx::open(path))? })
    }

    /// An entry of the model's `metadata_props`.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.onnx.metadata(key)
    }

    /// The weights that [`Self::save_with_weights`] can replace: the main graph's initializers,
    /// and its Constant nodes that hold a tensor.
    pub fn replaceable_weights(&self) -> impl Iterator<Item = &str> {
        self.onnx.replaceable_weights().map(|(name, _)| name)
    }

    /// Refuses what [`Self::save_with_weights`] would, and writes nothing.
    pub fn check_destination(&self, path: impl AsRef<Path>) -> Result<()> {
        self.drafts(path.as_ref(), &Tensors::new(), |_, _| Ok(()))?;
        Draft::new(path.as_ref(), Vec::new()).map(drop)
    }

    /// Saves a copy in which these weights have new values of the same types. External data goes
    /// in `<path>.data`. All else keeps its bytes, and the original's files are never replaced.
    pub fn save_with_weights(&self, path: impl AsRef<Path>, weights: &Tensors) -> Result<()> {
        self.drafts(path.as_ref(), weights, |data, model| {
            // Both files are complete before either replaces anything.
            let (data, model) = (data.map(draft).transpose()?, draft(model)?);
            data.map(Draft::publish).transpose().and_then(|_| model.publish())
        })
    }

    fn drafts(
        &self,
        path: &Path,
        weights: &Tensors,
        write: impl FnOnce(Option<(&Path, Pieces)>, (&Path, Pieces)) -> Result<()>,
    ) -> Result<()> {
        let data_path = PathBuf::from(OsString::from_iter([path.as_os_str(), ".data".as_ref()]));
        let data_name = data_path.file_name().unwrap_or_default().to_string_lossy();
        let copy = naming(&self.path, || self.onnx.with_weights(weights, &data_name))?;
        for written in [path, &data_path] {
            let is_source = written.canonicalize().is_ok_and(|it| copy.sources.contains(&it));
            ensure!(!is_source, "{}: it would replace the original model", written.display());
        }
        write(copy.data.map(|data| (&*data_path, data)), (path, copy.model))
    }
}

fn draft((path, pieces): (&Path, Pieces)) -> Result<Draft<'_>> {
    Draft::written_by(path, move |file: &mut dyn Write| {
        pieces.iter().try_for_each(|piece| file.write_all(piece))
    })
}
