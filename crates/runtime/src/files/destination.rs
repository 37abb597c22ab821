//! The checks that keep an output from taking the place of something else.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use gradfuse_ir::{Result, ensure, invalid};

use super::is_stream;

/// The extensions that promise a format, ours and those that lie beside them. Any other is free.
const TAKEN: &str = "gf gfx onnx onnx_data data ort pb pdmodel pdiparams pdparams pt pth h5 gguf \
                     safetensors checkpoint npy npz txt tsv csv json jsonl yml yaml dot gv ll ptx \
                     s asm py rs png jpg jpeg bmp tif tiff webp svg pdf wav flac mp3 ogg zip gz";

/// Refuses a name, or a link to one, whose extension promises a format other than those in `own`.
/// The first of those is the usual one.
pub fn ensure_extension(path: &Path, contents: &str, own: &[&str]) -> Result<()> {
    if is_stream(path) {
        return Ok(());
    }
    for name in [path.into(), path.canonicalize().unwrap_or_default()] {
        let found = name.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase();
        ensure!(
            own.contains(&&*found) || !TAKEN.split_whitespace().any(|taken| taken == found),
            "{}: cannot write {contents} to a .{found} file; expected a name that ends in .{}",
            path.display(),
            own[0]
        );
    }
    Ok(())
}

/// Refuses an output that is one of the files that are read, under any name or link.
pub fn ensure_apart(output: &Path, read: impl IntoIterator<Item: AsRef<Path>>) -> Result<()> {
    let inode =
        |path: &Path| path.metadata().ok().filter(|it| it.is_file()).map(|it| (it.dev(), it.ino()));
    let Some(own) = inode(output) else { return Ok(()) };
    match read.into_iter().find(|source| inode(source.as_ref()) == Some(own)) {
        None => Ok(()),
        Some(source) => Err(invalid!(
            "{}: it would replace the original {}, which is being read; give another name",
            output.display(),
            source.as_ref().display()
        )),
    }
}
