//! Chooses the weights to train.

use std::collections::HashSet;

use clap::Args;
use globset::Glob;
use gradfuse_compiler::Result;
use itertools::Itertools;

use crate::learning::Learning;
use crate::recognizer::Recognizer;

#[derive(Args)]
pub struct WeightFlags {
    /// Trains only these weights. A glob passes over single numbers and running statistics, which
    /// need their exact names [default: *]
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    train: Vec<String>,
    /// Leaves these weights as they are
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    freeze: Vec<String>,
    /// Also leaves all that come before these, whatever an exporter has called them
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    freeze_up_to: Vec<String>,
}

impl WeightFlags {
    /// In the model's order.
    pub fn choose<'r>(&self, recognizer: &'r Recognizer) -> Result<Vec<&'r str>> {
        let model = &recognizer.network.model;
        let stored = recognizer.file.replaceable_weights();
        let floats = model.graph().weights().filter(|(_, tensor, _)| tensor.dtype().is_float());
        let all = floats.map(|(name, ..)| name).filter(|name| stored.contains(name)).collect_vec();
        let mut learned = model.learned_weights();
        learned.retain(|name| stored.contains(name));
        let trained = match self.train.is_empty() {
            true => learned.iter().copied().collect(),
            false => matching("--train", &self.train, &all, &learned)?,
        };
        let mut frozen = matching("--freeze", &self.freeze, &all, &all)?;
        let last = matching("--freeze-up-to", &self.freeze_up_to, &all, &learned)?;
        frozen.extend(model.weights_up_to(&Vec::from_iter(last)));
        let chosen = all.into_iter().filter(|it| trained.contains(it) && !frozen.contains(it));
        let chosen = chosen.collect_vec();
        ensure!(!chosen.is_empty(), "no weight is left to train");
        Ok(chosen)
    }
}

fn matching<'n>(
    flag: &str,
    patterns: &[String],
    by_name: &[&'n str],
    by_glob: &[&'n str],
) -> Result<HashSet<&'n str>> {
    let matches = |pattern: &String| {
        if let Some(&exact) = by_name.iter().find(|name| *name == pattern) {
            return Ok(vec![exact]);
        }
        let glob = Glob::new(pattern).map_err(|it| invalid!("{flag}: {it}"))?.compile_matcher();
        let matched = by_glob.iter().copied().filter(|name| glob.is_match(name)).collect_vec();
        ensure!(
            !matched.is_empty(),
            "{flag}: no weight that can be trained matches `{pattern}`; \
             `gradfuse inspect` lists the weights"
        );
        Ok(matched)
    };
    patterns.iter().map(matches).flatten_ok().collect()
}
