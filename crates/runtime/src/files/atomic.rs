//! Output files that appear whole or not at all.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use gradfuse_ir::{Error, Result, invalid};

use super::Temporary;

/// Contents that are ready to take a file's place. Dropping them leaves nothing behind.
pub struct AtomicFile<'a> {
    path: &'a Path,
    pending: Pending<'a>,
}

type Contents<'a> = Box<dyn FnOnce(&mut dyn Write) -> io::Result<()> + 'a>;

enum Pending<'a> {
    Rename { temporary: Temporary, destination: PathBuf },
    Stream(Contents<'a>),
}

/// Whether this is a device or a pipe, such as `/dev/stdout`: one to write to, never to replace.
pub fn is_stream(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
}

impl<'a> AtomicFile<'a> {
    pub fn new(path: &'a Path, contents: Vec<u8>) -> Result<Self> {
        Self::written_by(path, move |file| file.write_all(&contents))
    }

    /// For contents that need never be in memory whole.
    pub fn written_by(
        path: &'a Path,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()> + 'a,
    ) -> Result<Self> {
        let contents = Box::new(write);
        let pending = match is_stream(path) {
            true => Pending::Stream(contents),
            false => write_beside(path, contents).map_err(|error| unwritable(path, error))?,
        };
        Ok(Self { path, pending })
    }

    pub fn publish(self) -> Result<()> {
        let published = match self.pending {
            Pending::Rename { temporary, destination } => temporary.persist(&destination),
            Pending::Stream(contents) => File::create(self.path).and_then(|it| fill(&it, contents)),
        };
        published.map_err(|error| unwritable(self.path, error))
    }
}

fn write_beside(path: &Path, contents: Contents) -> io::Result<Pending<'static>> {
    // A link stays a link: the file that it leads to is the one replaced.
    let destination = path.canonicalize().unwrap_or_else(|_| path.into());
    if destination.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    let folder = destination.with_file_name(".").canonicalize()?;
    let permissions = match destination.metadata() {
        Ok(existing) => existing.permissions(),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Permissions::from_mode(0o666),
        // Such as a name that is too long, which would otherwise show only after the writing.
        Err(error) => return Err(error),
    };
    let temporary = Temporary::new(&folder, permissions, "")?;
    fill(temporary.file(), contents)?;
    Ok(Pending::Rename { temporary, destination })
}

fn fill(file: &File, contents: Contents) -> io::Result<()> {
    let mut file = BufWriter::new(file);
    contents(&mut file).and_then(|()| file.flush())
}

fn unwritable(path: &Path, error: io::Error) -> Error {
    invalid!("{}: cannot write the file: {error}", path.display())
}
