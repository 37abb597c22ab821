//! A temporary file that has no name until it is complete, so that not even SIGKILL leaves it behind.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;
use tempfile::{Builder, NamedTempFile};

const PREFIX: &str = ".gradfuse";

pub enum Temporary {
    /// Opened with `O_TMPFILE`.
    Unnamed(File),
    /// Some file systems, such as NFS, have no such files.
    Named(NamedTempFile),
}

impl Temporary {
    /// `suffix` ends its name if it must have one.
    pub fn new(folder: &Path, permissions: Permissions, suffix: &str) -> io::Result<Self> {
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let unnamed = rustix::fs::open(folder, flags, Mode::from_raw_mode(permissions.mode()));
        if let Some(file) = unnamed.ok().map(File::from).filter(|it| in_proc(it).exists()) {
            return Ok(Self::Unnamed(file));
        }
        let mut named = Builder::new();
        named.prefix(PREFIX).suffix(suffix).permissions(permissions);
        named.tempfile_in(folder).map(Self::Named)
    }

    pub fn file(&self) -> &File {
        match self {
            Self::Unnamed(file) => file,
            Self::Named(named) => named.as_file(),
        }
    }

    /// Atomically takes the place of `destination`, which is in the same folder.
    pub fn persist(self, destination: &Path) -> io::Result<()> {
        let file = match self {
            Self::Unnamed(file) => file,
            Self::Named(named) => return Ok(named.persist(destination).map(drop)?),
        };
        let link_if_free = |name: &Path| match rustix::fs::linkat(
            CWD,
            in_proc(&file),
            CWD,
            name,
            AtFlags::SYMLINK_FOLLOW,
        ) {
            Err(Errno::EXIST) => Ok(false),
            linked => linked.map(|()| true),
        };
        // Only a rename can replace a file, so it needs a name for an instant. Whoever finds that
        // name taken finishes the other's rename, which also clears up after a kill in that instant.
        let staging = staging_for(destination);
        let mut is_linked = link_if_free(destination)?;
        while !is_linked {
            is_linked = link_if_free(&staging)?;
            match fs::rename(&staging, destination) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    _ = fs::remove_file(&staging);
                    return Err(error);
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// The destination's own name may be too long to add to.
fn staging_for(destination: &Path) -> PathBuf {
    let hash = blake3::hash(destination.file_name().unwrap_or_default().as_bytes());
    destination.with_file_name(format!("{PREFIX}{}", &hash.to_hex()[..16]))
}

fn in_proc(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn the_folder_shows_nothing_until_the_file_is_complete() {
        let folder = tempfile::tempdir().unwrap();
        let (path, count) = (folder.path().join("out"), || fs::read_dir(&folder).unwrap().count());
        for (before, text) in [(0, "first"), (1, "second")] {
            let temporary =
                Temporary::new(folder.path(), Permissions::from_mode(0o600), "").unwrap();
            temporary.file().write_all(text.as_bytes()).unwrap();
            assert_eq!(count(), before);
            temporary.persist(&path).unwrap();
            assert_eq!((count(), fs::read_to_string(&path).unwrap()), (1, text.into()));
        }
    }

    #[test]
    fn a_save_that_was_killed_before_its_rename_is_cleared_up() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out");
        fs::write(&path, "old").and_then(|()| fs::write(staging_for(&path), "killed")).unwrap();
        let temporary = Temporary::new(folder.path(), Permissions::from_mode(0o600), "").unwrap();
        temporary.file().write_all(b"new").and_then(|()| temporary.persist(&path)).unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), "new");
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }
}
