//! From files to the most likely class of each frame: CTC's greedy search.

use std::path::Path;

use gradfuse_compiler::{Model, Options, Program, Result, Tensors};
use itertools::Itertools;
use rayon::prelude::*;

use crate::media::Signal;
use crate::network::{LOGITS, Network};

const MOST_IN_BATCH: usize = 8;

/// A frame is sure if its best logit leads by this much. An untrained model has few such frames.
const SURE_MARGIN: f32 = 2.0;

pub struct Reader<'n> {
    network: &'n Network,
    program: Program,
}

/// The best path through one file.
pub struct Reading {
    pub runs: Vec<FrameRun>,
}

/// Frames in a row that have the same best class.
pub struct FrameRun {
    pub class: usize,
    pub frames: usize,
    /// Whether any of them is sure.
    pub is_sure: bool,
}

impl<'n> Reader<'n> {
    /// `model` is the network's, perhaps with weights as inputs.
    pub fn new(network: &'n Network, model: &Model, options: &Options) -> Result<Self> {
        Ok(Self { network, program: model.compile_lazily(options)? })
    }

    /// Takes each file with the length of its signal. Only equal lengths share a batch, since
    /// padding changes what a model reads. A file that fails spoils no other.
    pub fn read(&self, files: &[(&Path, usize)], weights: &Tensors) -> Vec<Result<Reading>> {
        let size = self.network.batch.unwrap_or(MOST_IN_BATCH);
        let order = (0..files.len()).sorted_by_key(|&at| files[at].1).collect_vec();
        let alike = order.chunk_by(|&a, &b| files[a].1 == files[b].1);
        let readings = alike.flat_map(|group| group.chunks(size)).flat_map(|batch| {
            self.read_or_split(&batch.iter().map(|&at| files[at].0).collect_vec(), weights)
        });
        order.iter().zip(readings).sorted_by_key(|(at, _)| *at).map(|(_, it)| it).collect()
    }

    fn read_or_split(&self, paths: &[&Path], weights: &Tensors) -> Vec<Result<Reading>> {
        match self.read_batch(paths, weights) {
            Ok(readings) => readings.into_iter().map(Ok).collect(),
            Err(error) if paths.len() == 1 => vec![Err(error)],
            Err(_) => paths.chunks(1).flat_map(|one| self.read_or_split(one, weights)).collect(),
        }
    }

    fn read_batch(&self, paths: &[&Path], weights: &Tensors) -> Result<Vec<Reading>> {
        let network = self.network;
        let signals: Result<Vec<_>> = paths.par_iter().map(|it| network.medium.load(it)).collect();
        let (signals, name) = (signals?, paths[0].display());
        let mut inputs = network.inputs(&signals)?;
        inputs.extend(weights.clone());
        let outputs = self.program.run(&inputs).map_err(|it| it.context(&name))?;
        let (scores, _) = outputs[LOGITS].bytes().as_chunks();
        let best: Vec<_> = scores.par_chunks(network.classes).map(best_class).collect();
        let frames = outputs[LOGITS].shape()[1];
        let reading = |(at, signal): (usize, &Signal)| {
            let own = best[at * frames..][..frames].iter().take(network.own_frames(signal));
            let own: Option<Vec<_>> = own.copied().collect();
            let own = own.ok_or_else(|| invalid!("{name}: the model's scores are not finite"))?;
            let runs = own.chunk_by(|a, b| a.0 == b.0).map(|frames| FrameRun {
                class: frames[0].0,
                frames: frames.len(),
                is_sure: frames.iter().any(|&(_, is_sure)| is_sure),
            });
            Ok(Reading { runs: runs.collect() })
        };
        signals.iter().enumerate().map(reading).collect()
    }
}

impl Reading {
    /// The class of each run.
    pub fn classes(&self) -> impl DoubleEndedIterator<Item = usize> {
        self.runs.iter().map(|it| it.class)
    }
}

/// The first of the highest, and whether it is sure. `None` if the scores choose nothing.
fn best_class(scores: &[[u8; 4]]) -> Option<(usize, bool)> {
    let (mut best, mut highest, mut second) = (0, f32::NEG_INFINITY, f32::NEG_INFINITY);
    for (class, score) in scores.iter().map(|&bytes| f32::from_le_bytes(bytes)).enumerate() {
        if score.is_nan() {
            return None;
        }
        second = second.max(score.min(highest));
        if score > highest {
            (best, highest) = (class, score);
        }
    }
    highest.is_finite().then_some((best, highest - second >= SURE_MARGIN))
}
