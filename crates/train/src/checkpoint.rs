//! The state of a run in a file, as docs/training.md lays it out.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::Path;

use gradfuse_compiler::{
    DType, Error, Result, Tensor, Tensors, read_safetensors, write_safetensors,
};
use serde::{Deserialize, Serialize};

use crate::optimizer::{Optimizer, OptimizerFlags};
use crate::progress::Say;

/// Rises with every change to the file. Those of earlier versions must still load.
const VERSION: u32 = 3;
const HEADER: &str = "gradfuse/checkpoint";
/// Begins the names of the best epoch's weights.
const BEST: &str = "gradfuse/best/";

/// What a run must have in common with the one that it continues, by what users call it.
pub type Identity = BTreeMap<String, String>;

pub const ALPHABET: &str = "alphabet";
pub const LISTING: &str = "listing or alphabet";
/// Up to version 2, the identity has the optimizer's settings.
const OPTIMIZER: &str = "--lr, --warmup, --weight-decay or --clip";
pub const BATCH: &str = "--batch";
pub const SEED: &str = "--seed";

/// The parts of an [`Identity`] that do not count if the user names the checkpoint.
const MAY_CHANGE: [&str; 3] = [LISTING, BATCH, SEED];

#[derive(Serialize, Deserialize)]
struct Header {
    version: u32,
    steps: usize,
    /// Version 1 has none.
    position: Option<Position>,
    identity: Identity,
    /// From version 3 on.
    optimizer: Option<Optimizer>,
    /// The steps that the best weights had done.
    best_steps: Option<usize>,
}

impl Header {
    /// Version 1 notes the size of its batches but not of its listing, so `samples` stands in.
    fn position_by_steps(&self, samples: usize) -> Option<Position> {
        let batch: NonZeroUsize = self.identity.get(BATCH)?.parse().ok()?;
        Some(Position { batches: self.steps, in_epoch: samples.div_ceil(batch.get()) })
    }
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

/// How far a run is through its epochs.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Position {
    /// Those that are done, as if every epoch had had the present listing.
    pub batches: usize,
    pub in_epoch: usize,
}

impl Position {
    /// The one that is under way, from 0.
    pub fn epoch(self) -> usize {
        self.batches / self.in_epoch
    }

    /// The same share of the same epoch, in epochs of another length.
    fn rescaled(self, in_epoch: usize) -> Self {
        Self { batches: self.batches.saturating_mul(in_epoch) / self.in_epoch.max(1), in_epoch }
    }
}

pub struct Checkpoint {
    /// The optimizer's updates so far.
    pub steps: usize,
    pub position: Position,
    pub state: Tensors,
    pub optimizer: Optimizer,
    pub best: Option<Snapshot>,
}

/// The weights at the end of an epoch.
#[derive(Clone)]
pub struct Snapshot {
    pub steps: usize,
    pub weights: Tensors,
}

/// The run that a checkpoint is loaded for.
pub struct Resumer<'a> {
    pub identity: &'a Identity,
    /// Whether the user has named the file, which lets some of the identity change.
    pub is_named: bool,
    pub samples: usize,
    pub flags: &'a OptimizerFlags,
    /// Has the length of an epoch, and the names and the types that the state must have.
    pub first: &'a Checkpoint,
}

impl Checkpoint {
    /// The file is replaced whole or not at all.
    pub fn save(mut self, path: &Path, identity: &Identity) -> Result<()> {
        let header = Header {
            version: VERSION,
            steps: self.steps,
            position: Some(self.position),
            identity: identity.clone(),
            optimizer: Some(self.optimizer),
            best_steps: self.best.as_ref().map(|it| it.steps),
        };
        let best = self.best.into_iter().flat_map(|it| it.weights);
        self.state.extend(best.map(|(name, weight)| (format!("{BEST}{name}"), weight)));
        let header = serde_json::to_vec(&header).expect("its keys are text");
        self.state.insert(HEADER.into(), Tensor::from_bytes(DType::U8, &[header.len()], header)?);
        write_safetensors(path, &self.state)
    }

    pub fn load(path: &Path, run: &Resumer, say: Say) -> Result<Self> {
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
        // An earlier version has not noted everything.
        let differs = |what: &str| {
            header.identity.get(what).is_some_and(|noted| Some(noted) != run.identity.get(what))
        };
        let may_change = |what: &str| MAY_CHANGE.contains(&what);
        let mut fixed = run.identity.keys().filter(|it| !(run.is_named && may_change(it)));
        let hint = format!("; to go on all the same, give --resume {name}");
        if let Some(what) = fixed.find(|it| differs(it)) {
            let hint = if may_change(what) { &hint } else { "" };
            return Err(invalid!("{name}: it is from a run with a different {what}{hint}"));
        }
        let noted = || Optimizer::of_old_checkpoint(header.identity.get(OPTIMIZER)?);
        let noted = header.optimizer.or_else(noted);
        let noted = noted.ok_or_else(|| invalid!("{name}: the checkpoint is damaged"))?;
        let optimizer = run.flags.or(noted);
        ensure!(
            run.is_named || optimizer == noted,
            "{name}: it is from a run with a different --lr or other setting of the optimizer{hint}"
        );
        let best = state.extract_if(.., |name, _| name.starts_with(BEST));
        let weights = best.map(|(name, weight)| (name[BEST.len()..].into(), weight)).collect();
        let best = header.best_steps.map(|steps| Snapshot { steps, weights });
        let typed = |(name, tensor): (&String, &Tensor)| (name.clone(), tensor.ty());
        let fits = state.iter().map(typed).eq(run.first.state.iter().map(typed));
        ensure!(fits, "{name}: it is from a run that trained other weights");
        if differs(LISTING) && !header.identity.contains_key(ALPHABET) {
            say(&format!(
                "warning: {name} is from a run with a different listing or alphabet, and its format \
                 does not tell which, so the alphabet cannot be checked; it must be the same"
            ));
        }
        let position = header.position.or_else(|| header.position_by_steps(run.samples));
        let position = position.ok_or_else(|| invalid!("{name}: the checkpoint is damaged"))?;
        let position = position.rescaled(run.first.position.in_epoch);
        Ok(Self { steps: header.steps, position, state, optimizer, best })
    }
}

pub fn is_checkpoint(tensors: &Tensors) -> bool {
    tensors.contains_key(HEADER)
}

pub fn digest(parts: impl IntoIterator<Item: AsRef<[u8]>>) -> String {
    let mut hasher = blake3::Hasher::new();
    for part in parts {
        hasher.update(&(part.as_ref().len() as u64).to_le_bytes()).update(part.as_ref());
    }
    hasher.finalize().to_string()
}
