//! Runs a recognizer on files.

use std::path::Path;

use gradfuse_compiler::{Model, Options, Program, Result, Tensors};
use itertools::Itertools;
use rayon::prelude::*;

use crate::media::{Piece, Signal};
use crate::network::{LOGITS, Network};
use crate::search::{BeamSettings, Frames, Reading, Search};

const MOST_IN_BATCH: usize = 8;

pub struct Reader<'n> {
    network: &'n Network,
    program: Program,
    /// Without it, the search is greedy.
    beam: Option<BeamSettings>,
}

impl<'n> Reader<'n> {
    /// `model` is the network's, perhaps with weights as inputs.
    pub fn new(
        network: &'n Network,
        model: &Model,
        beam: Option<BeamSettings>,
        options: &Options,
    ) -> Result<Self> {
        Ok(Self { network, program: model.compile_lazily(options)?, beam })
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

    /// Reads long sound, with no more than two pieces in memory.
    pub fn read_pieces(
        &self,
        pieces: impl Iterator<Item = Result<Piece>>,
        blank: usize,
    ) -> Result<Reading> {
        let mut search = Search::new(self.beam.as_ref());
        let (mut earlier, mut first, mut is_silent) = (None::<Frames>, 0, true);
        for piece in pieces {
            let Piece { signal, start } = piece?;
            is_silent &= signal.is_blank;
            let frames = self.frames(&[signal], start, &Tensors::new())?.remove(0);
            if let Some(earlier) = &earlier {
                let [last, next] = earlier.seam(&frames, blank);
                search.extend(earlier, first..last);
                first = next;
            }
            earlier = Some(frames);
        }
        ensure!(!is_silent, "{}", self.network.medium.blankness());
        earlier.iter().for_each(|last| search.extend(last, first..last.count()));
        Ok(search.finish())
    }

    fn read_or_split(&self, paths: &[&Path], weights: &Tensors) -> Vec<Result<Reading>> {
        match self.read_batch(paths, weights) {
            Ok(readings) => readings.into_iter().map(Ok).collect(),
            Err(error) if paths.len() == 1 => vec![Err(error)],
            Err(_) => paths.chunks(1).flat_map(|one| self.read_or_split(one, weights)).collect(),
        }
    }

    fn read_batch(&self, paths: &[&Path], weights: &Tensors) -> Result<Vec<Reading>> {
        let signals: Result<Vec<_>> =
            paths.par_iter().map(|it| self.network.medium.load(it)).collect();
        let frames =
            self.frames(&signals?, 0.0, weights).map_err(|it| it.context(paths[0].display()))?;
        let beam = self.beam.as_ref();
        let reading = |frames: &Frames| {
            let mut search = Search::new(beam);
            search.extend(frames, 0..frames.count());
            search.finish()
        };
        Ok(frames.par_iter().map(reading).collect())
    }

    /// The signals have one length, and begin at `start`.
    fn frames(&self, signals: &[Signal], start: f64, weights: &Tensors) -> Result<Vec<Frames>> {
        let (network, mut inputs) = (self.network, self.network.inputs(signals)?);
        inputs.extend(weights.clone());
        let outputs = self.program.run(&inputs)?;
        let (count, (logits, _)) =
            (outputs[LOGITS].shape()[1], outputs[LOGITS].bytes().as_chunks());
        let own = |(at, signal): (usize, &Signal)| {
            let own = &logits[at * count * network.classes..]
                [..network.own_frames(signal).min(count) * network.classes];
            let step = signal.extent * signal.length as f64 / (signal.filled * count.max(1)) as f64;
            let own = own.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
            Frames::new(own, network.classes, [start, step, start + signal.extent])
        };
        signals.iter().enumerate().map(own).collect()
    }
}
