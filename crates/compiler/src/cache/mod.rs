//! Compiled programs on disk. Whatever goes wrong with them only means compiling again.

mod folder;
mod key;

use std::env;
use std::path::PathBuf;

use gradfuse_ir::{Graph, Result, invalid};
use gradfuse_passes::Settings;
use gradfuse_runtime::image::{Compiled, Image};

use key::Key;
pub(crate) use key::graph_digest;

const FOLDER_VARIABLE: &str = "GRADFUSE_CACHE_DIR";
const LIMIT_VARIABLE: &str = "GRADFUSE_CACHE_MIB";
const DEFAULT_LIMIT: u64 = 256 << 20;

/// A folder that keeps compiled programs, by graph, target, class of size, options and compiler. Any
/// number of processes may share it. It holds no weights, so a model with other weights uses the
/// same entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cache {
    folder: PathBuf,
    limit: u64,
}

impl Cache {
    /// The folder is made when it is first needed. Past `limit` bytes, the entries that have gone
    /// unused longest are removed.
    pub fn new(folder: impl Into<PathBuf>, limit: u64) -> Self {
        Self { folder: folder.into(), limit }
    }

    /// The command line's cache: `$GRADFUSE_CACHE_DIR`, or `gradfuse` in the user's cache folder,
    /// with a limit of `$GRADFUSE_CACHE_MIB` or 256 MiB. `None` if the user has no such folder.
    pub fn from_environment() -> Result<Option<Self>> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
        let limit = variable(LIMIT_VARIABLE).map_or(Ok(DEFAULT_LIMIT), |given| {
            let given = given.to_string_lossy();
            let mebibytes = given.trim().parse::<u64>().map(|it| it.saturating_mul(1 << 20));
            mebibytes.map_err(|_| invalid!("{LIMIT_VARIABLE}: expected a count, got `{given}`"))
        })?;
        let usual = || Some(dirs::cache_dir()?.join("gradfuse"));
        let folder = variable(FOLDER_VARIABLE).map(PathBuf::from).or_else(usual);
        Ok(folder.map(|folder| Self::new(folder, limit)))
    }

    pub(crate) fn get_or_compile(
        &self,
        graph: &Graph,
        settings: &Settings,
        compile: impl FnOnce() -> Result<Compiled>,
    ) -> Result<Compiled> {
        let key = Key::of(graph, settings);
        let stored = self.read(&key.digest);
        let image = stored.and_then(|bytes| Image::decode(&bytes.into(), &key.constants).ok());
        if let Some(image) = image.filter(|it| it.routine.is_none()) {
            return Ok(only_plan(image));
        }
        let (compiled, is_covered) = key.covers(compile);
        let image = Image::from(compiled?);
        if is_covered {
            let mut contents = Vec::new();
            let encoded = image.encode(&key.constants, &mut contents);
            let _ = encoded.and_then(|()| self.write(&key.digest, &contents));
        }
        Ok(only_plan(image))
    }
}

fn only_plan(mut image: Image) -> Compiled {
    image.blocks.swap_remove(0).general
}
