//! A model's file, whatever its format.

use std::collections::{BTreeMap, BTreeSet};

use gradfuse_ir::limits::MAX_NODES;
use gradfuse_ir::{Error, Given, Result, Tensors, Tracer, Type};

use crate::{Context, Fixed, Imported, Summary, Weight, summary, variants};

/// An input. A type that cannot be read is an error only where it is needed.
pub type Declared<'m> = (&'m str, Result<Type>);

#[derive(Default)]
pub struct OpCounts {
    pub by_op: BTreeMap<String, usize>,
    /// For each op that cannot be read, where it is first used.
    pub unsupported: BTreeMap<String, String>,
}

pub trait ModelFile: Send + Sync {
    fn declared_inputs(&self) -> Vec<Declared<'_>>;

    /// The inputs that have a default.
    fn optional_inputs(&self) -> BTreeSet<&str> {
        BTreeSet::new()
    }

    /// The defaults of these optional inputs, as far as they can be read.
    fn defaults(&self, _inputs: &BTreeSet<&str>) -> Tensors {
        Tensors::new()
    }

    /// The names of the outputs, which all variants share.
    fn outputs(&self) -> Vec<&str>;

    fn weights(&self) -> Vec<Weight>;

    fn op_counts(&self) -> &OpCounts;

    /// Adds the nodes and the outputs. Each input is in `inputs` or in `constants`. Only in a survey
    /// may one of `inputs` lack its value.
    fn build<'b>(
        &self,
        context: &Context<'_, 'b>,
        inputs: &[(&str, Option<Tracer<'b>>)],
        constants: &Tensors,
    ) -> Result<()>;

    /// Like [`Self::import_general`], but it is an error if there is no such graph.
    fn import(&self, offered: &Tensors) -> Result<Imported> {
        let mut imported = self.import_general(&Fixed::default(), offered)?;
        imported.awaits_run.take().map_or(Ok(imported), Err)
    }

    /// The variant for the likeliest sizes. An input that has a default, or whose value decides a
    /// shape, takes its value from `offered`. Without one there, its lengths are computed in each run.
    fn import_general(&self, fixed: &Fixed, offered: &Tensors) -> Result<Imported> {
        variants::general(self, fixed, offered)
    }

    /// The variant whose guard `run` passes.
    fn import_for(&self, fixed: &Fixed, run: &Given) -> Result<Imported> {
        variants::for_run(self, fixed, run)
    }

    /// Lists what the file holds, even if it cannot be imported.
    fn summary(&self) -> Summary {
        summary::of(self)
    }
}

impl OpCounts {
    pub fn unsupported_ops(&self) -> Vec<String> {
        self.unsupported.iter().map(|(op, place)| format!("{op} ({place})")).collect()
    }
}

pub fn check_node_count(nodes: usize) -> Result<()> {
    if nodes > MAX_NODES {
        return Err(Error::Limit(format!("{nodes} nodes are past the limit of {MAX_NODES}")));
    }
    Ok(())
}
