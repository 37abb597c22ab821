//! A Paddle model's files, and their copy with other weights.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gradfuse_import::Fixed;
use gradfuse_import::wire::Pieces;
use gradfuse_ir::{Result, Tensors, ensure, invalid};
use gradfuse_paddle::{Files, Paddle};
use gradfuse_runtime::files::{ensure_apart, ensure_extension};

use crate::Model;
use crate::files::{naming, sizes, write_together};
use crate::variants::Origin;

/// A Paddle inference model as it is stored. [`Model::load`] reads its graph.
#[derive(Clone)]
pub struct PaddleFile {
    files: Files,
    paddle: Arc<Paddle>,
    /// Further files of a copy, by name.
    companions: BTreeMap<String, Vec<u8>>,
}

impl PaddleFile {
    /// Whether this is a folder, or a name that ends in `.json` or `.pdmodel`.
    pub fn is_at(path: impl AsRef<Path>) -> bool {
        gradfuse_paddle::is_model(path.as_ref())
    }

    /// Maps the files: do not rewrite them in place while this is alive.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let files = Files::find(path.as_ref())?;
        Ok(Self { paddle: Paddle::open(&files)?.into(), files, companions: BTreeMap::new() })
    }

    /// That of its `.json` or `.pdmodel` file.
    pub fn path(&self) -> &Path {
        &self.files.program
    }

    /// Its graph, as [`Model::load`] gives it.
    pub fn model(&self) -> Result<Model> {
        Origin::open(self.path(), self.paddle.clone(), Fixed::default(), &Tensors::new())
    }

    pub fn replaceable_weights(&self) -> impl Iterator<Item = &str> {
        self.paddle.parameters().keys().map(String::as_str)
    }

    /// A copy in memory in which these weights have another length along one axis, as when a last
    /// layer gains classes. The declared types follow.
    pub fn resized(&self, weights: &Tensors) -> Result<Self> {
        let paddle = naming(self.path(), || self.paddle.with_weights(weights))?.into();
        Ok(Self { paddle, ..self.clone() })
    }

    /// A copy that is saved with one more file, such as `inference.yml`.
    #[must_use]
    pub fn with_companion(&self, name: &str, contents: impl Into<Vec<u8>>) -> Self {
        let mut copy = self.clone();
        copy.companions.insert(name.into(), contents.into());
        copy
    }

    /// The files that [`Self::save_with_weights`] would write, with their sizes in bytes.
    pub fn planned_files(
        &self,
        folder: impl AsRef<Path>,
        weights: &Tensors,
    ) -> Result<Vec<(PathBuf, u64)>> {
        self.copy(folder.as_ref(), weights).map(sizes)
    }

    /// Saves a copy in which these weights have new values, under the same names in another folder.
    /// That is made if it is not there. The original's files are never replaced.
    pub fn save_with_weights(&self, folder: impl AsRef<Path>, weights: &Tensors) -> Result<()> {
        let folder = folder.as_ref();
        let (files, is_new) = (self.copy(folder, weights)?, !folder.exists());
        if is_new {
            let unmade = |error| invalid!("{}: cannot make the folder: {error}", folder.display());
            fs::create_dir(folder).map_err(unmade)?;
        }
        write_together(&files).inspect_err(|_| _ = is_new.then(|| fs::remove_dir(folder)))
    }

    fn copy(&self, folder: &Path, weights: &Tensors) -> Result<Vec<(PathBuf, Pieces)>> {
        let is_fit =
            folder.is_dir() || !folder.exists() && ensure_extension(folder, "", &[""]).is_ok();
        ensure!(is_fit, "{}: a Paddle model is a folder; give a folder's name", folder.display());
        let [program, parameters] = self.resized(weights)?.paddle.contents();
        let moved = self.files.moved_to(folder);
        let (rival, mut files) =
            (moved.other_program(), vec![(moved.parameters, parameters), (moved.program, program)]);
        files.extend(
            self.companions.iter().map(|(name, it)| (folder.join(name), vec![it.clone().into()])),
        );
        let originals = [&self.files.program, &self.files.parameters];
        files.iter().try_for_each(|(path, _)| ensure_apart(path, originals))?;
        ensure!(
            !rival.exists(),
            "{}: it would be left with another model's weights; move it away",
            rival.display()
        );
        Ok(files)
    }
}
