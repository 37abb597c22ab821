//! The files that a run writes, all checked before its first step and not after hours.

use std::path::{Path, PathBuf};

use gradfuse_compiler::{
    Result, Tensors, ensure_fit_for_tensors, ensure_room, ensure_spares, read_safetensors,
};
use itertools::{Itertools, chain};

use super::Train;
use crate::checkpoint::is_checkpoint;
use crate::optimizer::adamw;
use crate::recognizer::Recognizer;
use crate::text_file::has_extension;

impl Train {
    pub(super) fn checkpoint_path(&self) -> PathBuf {
        self.checkpoint.clone().unwrap_or_else(|| {
            self.output.components().as_path().with_added_extension("checkpoint")
        })
    }

    /// Where a failed run keeps the checkpoint before its last.
    pub(super) fn earlier_path(&self) -> PathBuf {
        self.checkpoint_path().with_added_extension("earlier")
    }

    /// `weights` are those that will be trained.
    pub(super) fn check_destinations(
        &self,
        recognizer: &Recognizer,
        weights: &Tensors,
    ) -> Result<()> {
        let mut files = recognizer.file.planned_files(&self.output, weights)?;
        let read = chain!([&self.data], &self.valid, &recognizer.sources);
        let read = read.map(PathBuf::as_path).collect_vec();
        let resumed = self.resume.iter().flatten().map(PathBuf::as_path);
        let with_resumed = chain(read.clone(), resumed).collect_vec();
        files.iter().try_for_each(|(path, _)| ensure_spares(path, &self.model, &with_resumed))?;
        // All Paddle models have the same names, so a wrong -o would cost another one its files.
        let is_own = |(path, bytes): &(PathBuf, u64)| {
            has_extension(path, &["json", "pdmodel"])
                && path.metadata().is_ok_and(|it| it.len() == *bytes)
        };
        if self.output.is_dir() && !self.checkpoint_path().exists() && !files.iter().any(is_own) {
            let taken = files.iter().find(|it| it.0.exists()).map(|it| it.0.display());
            taken.map_or(Ok(()), |it| {
                Err(invalid!("{it}: it is another model's; give another folder, or move it away"))
            })?;
        }
        let (own, earlier) = (self.checkpoint_path(), self.earlier_path());
        // A new checkpoint is complete before the last one goes, so there must be room for two. One
        // that is already on the disk has its room.
        let bytes = if self.epochs == 0 {
            0
        } else {
            adamw::state_bytes(weights, self.valid.is_some() && self.epochs > 1)
        };
        let second_bytes = if own.is_file() { 0 } else { bytes };
        for (path, bytes) in [(own, bytes), (earlier, second_bytes)] {
            ensure!(
                may_replace(&path),
                "{}: it is no whole checkpoint; move it away",
                path.display()
            );
            ensure_fit_for_tensors(&path)?;
            ensure_spares(&path, &self.model, &read)?;
            files.push((path, bytes));
        }
        ensure_room(&files)
    }
}

fn may_replace(path: &Path) -> bool {
    !path.is_file() || read_safetensors(path).is_ok_and(|found| is_checkpoint(&found))
}
