//! A temporary file that has no name until it is complete, so that not even SIGKILL leaves it behind.

use std::fs::{File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use tempfile::{Builder, NamedTempFile};

const PREFIX: &str = ".gradfuse";

pub enum Temporary {
    /// Opened with `O_TMPFILE`.
    Unnamed { file: File, folder: PathBuf },
    /// Some file systems, such as NFS, have no such files.
    Named(NamedTempFile),
}

impl Temporary {
    /// `suffix` ends its name if it must have one.
    pub fn new(folder: &Path, permissions: Permissions, suffix: &str) -> io::Result<Self> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let unnamed = rustix::fs::open(folder, flags, Mode::from_raw_mode(permissions.mode()));
        if let Some(file) = unnamed.ok().map(File::from).filter(|it| in_proc(it).exists()) {
            return Ok(Self::Unnamed { file, folder: folder.into() });
        }
        let mut named = Builder::new();
        named.prefix(PREFIX).suffix(suffix).permissions(permissions);
        named.tempfile_in(folder).map(Self::Named)
    }

    pub fn file(&self) -> &File {
        match self {
            Self::Unnamed { file, .. } => file,
            Self::Named(named) => named.as_file(),
        }
    }

    /// Atomically takes the place of `destination`, which is in the same folder.
    pub fn persist(self, destination: &Path) -> io::Result<()> {
        let (file, folder) = match self {
            Self::Unnamed { file, folder } => (file, folder),
            Self::Named(named) => return Ok(named.persist(destination).map(drop)?),
        };
        let link = |name: &Path| -> io::Result<()> {
            Ok(rustix::fs::linkat(CWD, in_proc(&file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
        };
        match link(destination) {
            // Only a rename can replace a file.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                Ok(Builder::new().prefix(PREFIX).make_in(folder, link)?.persist(destination)?)
            }
            linked => linked,
        }
    }
}

fn in_proc(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;

    use super::*;

    #[test]
    fn the_folder_shows_nothing_until_the_file_is_complete() {
        let folder = tempfile::tempdir().unwrap();
        let (path, count) = (folder.path().join("out"), || fs::read_dir(&folder).unwrap().count());
        for (before, text) in [(0, "first"), (1, "second")] {
            let draft = Temporary::new(folder.path(), Permissions::from_mode(0o600), "").unwrap();
            draft.file().write_all(text.as_bytes()).unwrap();
            assert_eq!(count(), before);
            draft.persist(&path).unwrap();
            assert_eq!((count(), fs::read_to_string(&path).unwrap()), (1, text.into()));
        }
    }
}
