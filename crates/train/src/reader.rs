//! From files to their most likely text, frame by frame.

use std::path::Path;

use gradfuse_compiler::{Model, Options, Program, Result, Tensors};
use itertools::Itertools;
use rayon::prelude::*;

use crate::network::LOGITS;
use crate::recognizer::Recognizer;

const MOST_IN_BATCH: usize = 8;

pub struct Reader<'r> {
    recognizer: &'r Recognizer,
    program: Program,
}

impl<'r> Reader<'r> {
    /// `model` is the recognizer's network, perhaps with weights as inputs.
    pub fn new(recognizer: &'r Recognizer, model: &Model, options: &Options) -> Result<Self> {
        Ok(Self { recognizer, program: model.compile(options)? })
    }

    /// Takes each file with the length of its signal. Only equal lengths share a batch, since
    /// padding changes what a model reads.
    pub fn read(&self, files: &[(&Path, usize)], weights: &Tensors) -> Result<Vec<String>> {
        let size = self.recognizer.network.batch.unwrap_or(MOST_IN_BATCH);
        let order = (0..files.len()).sorted_by_key(|&at| files[at].1).collect_vec();
        let alike = order.chunk_by(|&a, &b| files[a].1 == files[b].1);
        let mut texts = vec![String::new(); files.len()];
        for batch in alike.flat_map(|group| group.chunks(size)) {
            let paths = batch.iter().map(|&at| files[at].0).collect_vec();
            for (&at, text) in batch.iter().zip(self.read_batch(&paths, weights)?) {
                texts[at] = text;
            }
        }
        Ok(texts)
    }

    fn read_batch(&self, paths: &[&Path], weights: &Tensors) -> Result<Vec<String>> {
        let Recognizer { network, alphabet, .. } = self.recognizer;
        let signals: Result<Vec<_>> = paths.par_iter().map(|it| network.medium.load(it)).collect();
        let mut inputs = network.inputs(&signals?)?;
        inputs.extend(weights.clone());
        let outputs = self.program.run(&inputs).map_err(|it| it.context(paths[0].display()))?;
        let (scores, _) = outputs[LOGITS].bytes().as_chunks();
        let best: Vec<_> = scores.par_chunks(network.classes).map(best_class).collect();
        let frames = outputs[LOGITS].shape()[1];
        let text =
            |at: usize| alphabet.spell(best[at * frames..][..frames].iter().copied().dedup());
        Ok((0..paths.len()).map(text).collect())
    }
}

/// The first of the highest.
fn best_class(scores: &[[u8; 4]]) -> usize {
    let scores = scores.iter().map(|&bytes| f32::from_le_bytes(bytes));
    scores.position_min_by(|a, b| b.total_cmp(a)).unwrap_or(0)
}
