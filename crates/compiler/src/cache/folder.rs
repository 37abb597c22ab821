//! The files of a cache. Each appears whole, by a rename, so that nothing needs a lock.

use std::cmp::Reverse;
use std::fs::{self, DirBuilder, DirEntry, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::PathBuf;
use std::time::SystemTime;

use blake3::Hash;
use gradfuse_runtime::files::Temporary;

use super::Cache;

/// No file with another ending is ever removed, since the folder may be one that the user shares.
const SUFFIX: &str = ".gradfuse-cache";

/// A file counts as at least this large, which keeps the folder quick to list.
const LEAST_BYTES: u64 = 64 << 10;

const WRITABLE_BY_OTHERS: u32 = 0o022;

impl Cache {
    pub(super) fn read(&self, key: &Hash) -> Option<Vec<u8>> {
        let path = self.path(key);
        // Opening a named pipe would wait for a writer.
        let mut file = path.is_file().then(|| File::open(&path))?.ok()?;
        let found = file.metadata().ok()?;
        // An entry is machine code, so it must be this user's own.
        let is_own = found.uid() == rustix::process::geteuid().as_raw();
        if !is_own || found.mode() & WRITABLE_BY_OTHERS != 0 || found.len() > self.limit {
            return None;
        }
        let (mut own_key, mut contents) = ([0; blake3::OUT_LEN], Vec::new());
        file.read_exact(&mut own_key).and_then(|()| file.read_to_end(&mut contents)).ok()?;
        // A folder that is read-only still serves.
        let _ = file.set_modified(SystemTime::now());
        (*key == own_key).then_some(contents)
    }

    pub(super) fn write(&self, key: &Hash, contents: &[u8]) -> io::Result<()> {
        let entry = [key.as_bytes(), contents].concat();
        if LEAST_BYTES.max(entry.len() as u64) <= self.limit {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
            let temporary = Temporary::new(&self.folder, Permissions::from_mode(0o600), SUFFIX)?;
            temporary.file().write_all(&entry)?;
            // The file system's own clock is coarser than the one that reading sets.
            temporary.file().set_modified(SystemTime::now())?;
            temporary.persist(&self.path(key))?;
        }
        self.trim()
    }

    fn trim(&self) -> io::Result<()> {
        let described = |entry: DirEntry| {
            let is_entry = entry.file_name().to_string_lossy().ends_with(SUFFIX);
            let found = is_entry.then(|| entry.metadata())?.ok()?;
            Some((Reverse(found.modified().ok()?), found.len().max(LEAST_BYTES), entry.path()))
        };
        let mut files: Vec<_> =
            fs::read_dir(&self.folder)?.flatten().filter_map(described).collect();
        files.sort_unstable();
        let mut total = 0u64;
        for (_, bytes, path) in files {
            total = total.saturating_add(bytes);
            if total > self.limit {
                // Another process may have been quicker.
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }

    fn path(&self, key: &Hash) -> PathBuf {
        self.folder.join(format!("{key}{SUFFIX}"))
    }
}
