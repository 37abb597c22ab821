//! What an ONNX file has beside its graph, and its copy with other weights.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use gradfuse_import::Fixed;
use gradfuse_import::wire::Pieces;
use gradfuse_ir::{Result, Tensors};
use gradfuse_onnx::Onnx;
use gradfuse_runtime::files::ensure_apart;

use crate::Model;
use crate::files::{ensure_extension, ensure_room, naming, sizes, write_together};
use crate::variants::Origin;

/// An ONNX file as it is stored. [`Model::load`] reads its graph.
pub struct OnnxFile {
    path: PathBuf,
    onnx: Arc<Onnx>,
}

impl OnnxFile {
    /// Maps the file: do not rewrite it in place while this is alive.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Ok(Self { path: path.into(), onnx: naming(path, || Onnx::open(path))?.into() })
    }

    /// Its graph, as [`Model::load`] gives it.
    pub fn model(&self) -> Result<Model> {
        Origin::open(&self.path, self.onnx.clone(), Fixed::default(), &Tensors::new())
    }

    /// A copy in memory in which these weights have another length along one axis, as when a last
    /// layer gains classes. The declared outputs follow.
    pub fn resized(&self, weights: &Tensors) -> Result<Self> {
        self.changed(|onnx| onnx.resized(weights))
    }

    /// A copy in memory with this entry in its `metadata_props`.
    pub fn with_metadata(&self, key: &str, value: &str) -> Result<Self> {
        self.changed(|onnx| onnx.with_metadata(key, value))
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
        ensure_room(&self.planned_files(path, &Tensors::new())?)
    }

    /// The files that [`Self::save_with_weights`] would write, with their sizes in bytes.
    pub fn planned_files(
        &self,
        path: impl AsRef<Path>,
        weights: &Tensors,
    ) -> Result<Vec<(PathBuf, u64)>> {
        self.copy(path.as_ref(), weights).map(sizes)
    }

    /// Saves a copy in which these weights have new values of the same types. External data goes
    /// in `<path>.data`. All else keeps its bytes, and the original's files are never replaced.
    pub fn save_with_weights(&self, path: impl AsRef<Path>, weights: &Tensors) -> Result<()> {
        write_together(&self.copy(path.as_ref(), weights)?)
    }

    fn changed(&self, change: impl FnOnce(&Onnx) -> Result<Onnx>) -> Result<Self> {
        Ok(Self {
            path: self.path.clone(),
            onnx: naming(&self.path, || change(&self.onnx))?.into(),
        })
    }

    /// The contents of the data file, if there is one, and then those of the model.
    fn copy(&self, path: &Path, weights: &Tensors) -> Result<Vec<(PathBuf, Pieces)>> {
        ensure_extension(path, "an ONNX model", &["onnx"])?;
        let data_path = path.with_added_extension("data");
        let data_name = data_path.file_name().unwrap_or_default().to_string_lossy();
        let copy = naming(&self.path, || self.onnx.with_weights(weights, &data_name))?;
        let data = copy.data.map(|data| (data_path, data));
        let files: Vec<_> = data.into_iter().chain([(path.into(), copy.model)]).collect();
        let originals = [self.onnx.data_files(), vec![self.path.clone()]].concat();
        files.iter().try_for_each(|(path, _)| ensure_apart(path, &originals))?;
        Ok(files)
    }
}
