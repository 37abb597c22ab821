//! Finds before long work that its results could not be written.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gradfuse_ir::{Result, ensure};
use rustix::process::{Resource, getrlimit};

use super::AtomicFile;

/// Each file, with its size in bytes, must be writable, and all must fit on their disks at once.
pub fn ensure_room(files: &[(PathBuf, u64)]) -> Result<()> {
    let largest = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX);
    let mut needs = HashMap::new();
    for (path, bytes) in files {
        let name = path.display();
        drop(AtomicFile::new(path, Vec::new())?);
        ensure!(*bytes <= largest, "{name}: it needs {bytes} bytes, but `ulimit -f` is {largest}");
        if let Some((disk, free)) = free_bytes(path) {
            let needed = needs.entry(disk).or_insert(0);
            *needed += bytes;
            ensure!(
                *needed <= free,
                "{name}: its disk has {free} bytes free, but {needed} are needed"
            );
        }
    }
    Ok(())
}

/// The device that holds the file, and its free space, if it tells.
fn free_bytes(path: &Path) -> Option<(u64, u64)> {
    let folder = path.canonicalize().unwrap_or_else(|_| path.into()).with_file_name(".");
    let disk = rustix::fs::statvfs(&folder).ok().filter(|disk| disk.f_blocks > 0)?;
    Some((folder.metadata().ok()?.dev(), disk.f_bavail.saturating_mul(disk.f_frsize)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_on_one_disk_must_fit_together() {
        let folder = tempfile::tempdir().unwrap();
        let (_, free) = free_bytes(&folder.path().join("a")).unwrap();
        let files = ["a", "b"].map(|name| (folder.path().join(name), free / 3 * 2));
        assert_eq!(ensure_room(&files[..1]), Ok(()));
        assert!(ensure_room(&files).unwrap_err().to_string().contains("b: its disk has"));
    }
}
