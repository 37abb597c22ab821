//! A recognizer's files, in either format.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use gradfuse_compiler::{Model, OnnxFile, PaddleFile, Result, Tensors};

use crate::text_file::has_extension;

pub enum Stored {
    Onnx(OnnxFile),
    Paddle(PaddleFile),
}

impl Stored {
    pub fn open(path: &Path) -> Result<Self> {
        if PaddleFile::is_at(path) {
            return PaddleFile::open(path).map(Self::Paddle);
        }
        ensure!(is_onnx(path), "{}: expected an .onnx file, or a Paddle model", path.display());
        OnnxFile::open(path).map(Self::Onnx)
    }

    pub fn model(&self) -> Result<Model> {
        match self {
            Self::Onnx(file) => file.model(),
            Self::Paddle(file) => file.model(),
        }
    }

    pub fn metadata(&self, key: &str) -> Option<&str> {
        if let Self::Onnx(file) = self { file.metadata(key) } else { None }
    }

    pub fn replaceable_weights(&self) -> HashSet<&str> {
        match self {
            Self::Onnx(file) => file.replaceable_weights().collect(),
            Self::Paddle(file) => file.replaceable_weights().collect(),
        }
    }

    pub fn resized(&self, weights: &Tensors) -> Result<Self> {
        match self {
            Self::Onnx(file) => file.resized(weights).map(Self::Onnx),
            Self::Paddle(file) => file.resized(weights).map(Self::Paddle),
        }
    }

    /// With their sizes in bytes.
    pub fn planned_files(&self, output: &Path, weights: &Tensors) -> Result<Vec<(PathBuf, u64)>> {
        match self {
            Self::Onnx(file) => {
                ensure!(
                    is_onnx(output),
                    "{}: expected a name that ends in .onnx",
                    output.display()
                );
                file.planned_files(output, weights)
            }
            Self::Paddle(file) if output.exists() => file.planned_files(output, weights),
            // A new folder needs the room and the rights that a file in its place would.
            Self::Paddle(file) => {
                let bytes = file.planned_files(output, weights)?.iter().map(|it| it.1).sum();
                Ok(vec![(output.components().collect(), bytes)])
            }
        }
    }

    pub fn save_with_weights(&self, output: &Path, weights: &Tensors) -> Result<()> {
        match self {
            Self::Onnx(file) => file.save_with_weights(output, weights),
            Self::Paddle(file) => file.save_with_weights(output, weights),
        }
    }
}

pub fn is_onnx(path: &Path) -> bool {
    has_extension(path, &["onnx"])
}
