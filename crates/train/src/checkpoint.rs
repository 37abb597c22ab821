//! The state of a run in a file, as docs/training.md lays it out.

use std::collections::BTreeMap;
use std::path::Path;

use gradfuse_compiler::{
    DType, Error, Result, Tensor, Tensors, read_safetensors, write_safetensors,
};
use serde::{Deserialize, Serialize};

/// Rises with every change to the file. Those of earlier versions must still load.
const VERSION: u32 = 1;
const HEADER: &str = "gradfuse/checkpoint";

/// What a run must have in common with the one that it continues, by what users call it.
pub type Identity = BTreeMap<String, String>;

#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
    steps: usize,
    identity: Identity,
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

pub struct Checkpoint {
    /// Those that are done.
    pub steps: usize,
    pub state: Tensors,
}

impl Checkpoint {
    /// The file is replaced whole or not at all.
    pub fn save(mut self, path: &Path, identity: &Identity) -> Result<()> {
        let header = Header { version: VERSION, steps: self.steps, identity: identity.clone() };
        let header = serde_json::to_vec(&header).expect("its keys are text");
        self.state.insert(HEADER.into(), Tensor::from_bytes(DType::U8, &[header.len()], header)?);
        write_safetensors(path, &self.state)
    }

    /// `like` has the names and the types that the state must have.
    pub fn load(path: &Path, identity: &Identity, like: &Tensors) -> Result<Self> {
        let (mut state, name) = (read_safetensors(path)?, path.display());
        let header = state.remove(HEADER).ok_or_else(|| invalid!("{name}: not a checkpoint"))?;
        let damaged = |error| invalid!("{name}: the checkpoint is damaged: {error}");
        let Versioned { version } = serde_json::from_slice(header.bytes()).map_err(damaged)?;
        if version > VERSION {
            return Err(Error::Unsupported(format!(
                "{name}: the checkpoint has format {version}, which is newer than this release's \
                 {VERSION}; update gradfuse"
            )));
        }
        let header: Header = serde_json::from_slice(header.bytes()).map_err(damaged)?;
        let differs =
            |(what, value): &(&String, &String)| header.identity.get(*what) != Some(value);
        if let Some((what, _)) = identity.iter().find(differs) {
            return Err(invalid!("{name}: it is from a run with a different {what}"));
        }
        let typed = |(name, tensor): (&String, &Tensor)| (name.clone(), tensor.ty());
        let fits = state.iter().map(typed).eq(like.iter().map(typed));
        ensure!(fits, "{name}: it is from a run that trained other weights");
        Ok(Self { steps: header.steps, state })
    }
}

/// Whether a checkpoint may take the file's place.
pub fn may_replace(path: &Path) -> bool {
    !path.is_file() || read_safetensors(path).is_ok_and(|found| found.contains_key(HEADER))
}

pub fn digest(parts: impl IntoIterator<Item: AsRef<[u8]>>) -> String {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(&(part.as_ref().len() as u64).to_le_bytes()).update(part.as_ref());
    }
    hasher.finalize().to_string()
}
