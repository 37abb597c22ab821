//! The files of a model's copy, whose contents are mostly parts of the mapped original.

use std::io::Write;
use std::path::PathBuf;

use gradfuse_import::wire::Pieces;
use gradfuse_ir::Result;

use super::AtomicFile;

pub fn sizes(files: Vec<(PathBuf, Pieces)>) -> Vec<(PathBuf, u64)> {
    let size = |pieces: Pieces| pieces.iter().map(|piece| piece.len() as u64).sum();
    files.into_iter().map(|(path, pieces)| (path, size(pieces))).collect()
}

/// All are complete before any replaces anything.
pub fn write_together(files: &[(PathBuf, Pieces)]) -> Result<()> {
    let written = files.iter().map(|(path, pieces)| {
        AtomicFile::written_by(path, move |file: &mut dyn Write| {
            pieces.iter().try_for_each(|piece| file.write_all(piece))
        })
    });
    written.collect::<Result<Vec<_>>>()?.into_iter().try_for_each(AtomicFile::publish)
}
