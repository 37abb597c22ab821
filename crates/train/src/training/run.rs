//! The steps of a run, and the checkpoints that keep them whatever ends it.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{fs, thread};

use gradfuse_compiler::{Device, Error, Result, Tensors};
use itertools::Itertools;

use super::Train;
use crate::checkpoint::{Checkpoint, Identity, Position, Snapshot};
use crate::dataset::Sample;
use crate::optimizer::Keep;
use crate::pieces::Place;
use crate::progress::{Progress, Say};
use crate::rates::Rates;
use crate::reader::Reader;
use crate::recognizer::Recognizer;
use crate::trainer::Trainer;
use crate::{batches, objective, pieces};

const BETWEEN_CHECKPOINTS: Duration = Duration::from_secs(120);

/// Scoring looks for an interrupt after this many samples.
const SCORED_AT_ONCE: usize = 64;

pub struct Run<'a> {
    pub flags: &'a Train,
    pub recognizer: &'a Recognizer,
    pub reader: &'a Reader<'a>,
    pub samples: &'a [Sample],
    pub valid: Option<&'a [Sample]>,
    pub batch: usize,
    pub device: Device,
    pub identity: Identity,
    pub say: Say<'a>,
    pub trainer: Trainer,
    pub position: Position,
    /// The epoch with the fewest errors on the valid samples, if the run keeps that.
    pub best: Option<Snapshot>,
    /// The checkpoint that has the present state, if one does.
    pub saved_in: Option<PathBuf>,
    pub is_interrupted: Arc<AtomicBool>,
}

impl Run<'_> {
    pub fn execute(mut self) -> Result<()> {
        match self.flags.epochs {
            // With no epochs there is no best one, so this only reports.
            0 => self.judge(&mut None).map(drop),
            _ => self.finish().map_err(|error| self.rescue(&error)),
        }
    }

    fn finish(&mut self) -> Result<()> {
        self.try_largest_batches()?;
        // A resumed run may have other valid samples, so its best epoch is scored again.
        let best = self.valid.zip(self.best.as_ref());
        let mut fewest = best.map(|(valid, it)| self.score(valid, &it.weights)).transpose()?;
        let before = self.judge(&mut fewest)?.filter(|_| self.trainer.steps == 0);
        for epoch in self.epochs_left() {
            self.epoch(epoch)?;
            self.judge(&mut fewest)?;
        }
        let weights = match self.best.as_ref().zip(fewest) {
            Some((best, rates)) => {
                (self.say)(&format!(
                    "keeping the best epoch, which ended at step {}: {rates}",
                    best.steps
                ));
                if before.is_some_and(|it| it < rates.edits()) {
                    (self.say)("warning: the original model made fewer errors; try a lower --lr");
                }
                best.weights.clone()
            }
            None => self.trainer.weights()?,
        };
        self.recognizer.file.save_with_weights(&self.flags.output, &weights)
    }

    /// Reports the present weights' errors, and gives their edits. At the end of an epoch they become
    /// the best if no earlier ones had fewer.
    fn judge(&mut self, fewest: &mut Option<Rates>) -> Result<Option<[usize; 2]>> {
        let Some(valid) = self.valid else { return Ok(None) };
        let (steps, weights) = (self.trainer.steps, self.trainer.weights()?);
        let rates = self.score(valid, &weights)?;
        (self.say)(&format!("after {steps} steps: {rates}"));
        let (Position { batches, in_epoch }, edits) = (self.position, rates.edits());
        let counts =
            self.trainer.optimizer.keep == Keep::Best && batches > 0 && batches % in_epoch == 0;
        if counts && fewest.as_ref().is_none_or(|it| edits <= it.edits()) {
            self.best = Some(Snapshot { steps, weights });
            *fewest = Some(rates);
        }
        Ok(Some(edits))
    }

    fn epochs_left(&self) -> std::ops::Range<usize> {
        self.position.epoch()..self.flags.epochs as usize
    }

    fn lengths(&self) -> Vec<usize> {
        self.samples.iter().map(|sample| sample.length).collect()
    }

    /// Finds now that one does not fit in memory.
    fn try_largest_batches(&mut self) -> Result<()> {
        let (seed, epochs) = (self.flags.seed, self.epochs_left());
        for batch in batches::largest(&self.lengths(), self.batch, seed, epochs) {
            self.heed_interrupt()?;
            let batch = batch.iter().map(|&at| &self.samples[at]).collect_vec();
            let network = &self.recognizer.network;
            let batch = pieces::of(&batch, network, self.device).swap_remove(0);
            let inputs = objective::inputs(network, &batch, batch.len());
            // A piece that is not the last changes no weight.
            let Err(error) = inputs.and_then(|it| {
                self.trainer.add(it, Place { is_first: true, is_last: false }, self.position)
            }) else {
                continue;
            };
            let error = error.context(format!("the largest batch, {}", self.lines(&batch)));
            let longest = batch.iter().max_by_key(|it| it.length).expect("a batch has samples");
            return Err(match error {
                Error::Limit(cause) => Error::Limit(format!(
                    "{cause}\nIts longest sample is {}, on line {}; split or remove the longest",
                    longest.path.display(),
                    longest.line
                )),
                other => other,
            });
        }
        Ok(())
    }

    fn lines(&self, batch: &[&Sample]) -> String {
        let lines = batch.iter().map(|sample| sample.line).sorted().dedup().join(", ");
        format!("on lines {lines} of {}", self.flags.data.display())
    }

    fn score(&self, valid: &[Sample], weights: &Tensors) -> Result<Rates> {
        let (alphabet, mut rates) = (&self.recognizer.alphabet, Rates::default());
        for some in valid.iter().sorted_by_key(|it| it.length).collect_vec().chunks(SCORED_AT_ONCE)
        {
            self.heed_interrupt()?;
            let files = some.iter().map(|it| (&*it.path, it.length)).collect_vec();
            for (sample, reading) in some.iter().zip(self.reader.read(&files, weights)) {
                let read = alphabet.spell(reading?.classes());
                rates.add(&alphabet.spell(sample.label.clone()), &read);
            }
        }
        Ok(rates)
    }

    /// Does what is left of it.
    fn epoch(&mut self, epoch: usize) -> Result<()> {
        let batches = batches::of_epoch(&self.lengths(), self.batch, self.flags.seed, epoch);
        let left = &batches[self.position.batches % batches.len()..];
        let (samples, network, device) = (self.samples, &self.recognizer.network, self.device);
        let left =
            left.iter().map(|it| it.iter().map(|&it| &samples[it]).collect_vec()).collect_vec();
        let mut progress = Progress::new(self.say, self.flags.epochs, batches.len());
        thread::scope(|scope| {
            // The next piece is decoded during each run.
            let (sender, loaded) = mpsc::sync_channel(0);
            let pieces = left.iter().flat_map(move |batch| {
                let pieces = pieces::of(batch, network, device);
                let last = pieces.len() - 1;
                let load = move |(at, piece): (usize, Vec<_>)| {
                    (
                        objective::inputs(network, &piece, batch.len()),
                        Place { is_first: at == 0, is_last: at == last },
                        batch,
                    )
                };
                pieces.into_iter().enumerate().map(load)
            });
            scope.spawn(move || pieces.map(|it| sender.send(it)).all(|sent| sent.is_ok()));
            let mut saved = Instant::now();
            for (inputs, place, batch) in loaded {
                let step = self.position.batches + 1;
                let loss = inputs.and_then(|it| self.add(it, place));
                let loss =
                    loss.map_err(|it| it.context(format!("step {step}, {}", self.lines(batch))))?;
                let Some(loss) = loss else { continue };
                progress.note(self.position.batches, loss);
                let is_due = match self.flags.checkpoint_every {
                    Some(every) => self.position.batches % every == 0,
                    None => saved.elapsed() > BETWEEN_CHECKPOINTS,
                };
                if is_due || self.position.epoch() > epoch {
                    self.save()?;
                    saved = Instant::now();
                }
                self.heed_interrupt()?;
            }
            Ok(())
        })
    }

    /// Gives the loss once a piece has ended its step.
    fn add(&mut self, piece: Tensors, place: Place) -> Result<Option<f64>> {
        let Some(loss) = self.trainer.add(piece, place, self.position)? else {
            ensure!(!place.is_last, "the loss or its gradient is not finite; try a lower --lr");
            return Ok(None);
        };
        self.position.batches += 1;
        self.saved_in = None;
        Ok(Some(loss))
    }

    fn heed_interrupt(&self) -> Result<()> {
        let step = self.trainer.steps;
        ensure!(!self.is_interrupted.load(Ordering::Relaxed), "interrupted after step {step}");
        Ok(())
    }

    fn save(&mut self) -> Result<()> {
        let (path, state) = (self.flags.checkpoint_path(), self.trainer.state()?);
        let Trainer { steps, optimizer, .. } = self.trainer;
        let checkpoint = Checkpoint {
            steps,
            position: self.position,
            state,
            optimizer,
            best: self.best.clone(),
        };
        checkpoint.save(&path, &self.identity)?;
        self.saved_in = Some(path);
        Ok(())
    }

    /// Saves the steps that are done, and adds to the error where they are.
    fn rescue(&mut self, error: &Error) -> Error {
        let mut earlier = None;
        // A state with no steps is not worth another run's checkpoint.
        let is_interrupted = self.is_interrupted.load(Ordering::Relaxed);
        let is_worth =
            self.trainer.steps > 0 || is_interrupted && !self.flags.checkpoint_path().exists();
        if self.saved_in.is_none() && is_worth {
            earlier = if is_interrupted { None } else { self.keep_earlier() };
            if let Err(second) = self.save() {
                if let Some(earlier) = earlier {
                    // If even this fails, the checkpoint is still whole under that name.
                    _ = fs::rename(earlier, self.flags.checkpoint_path());
                }
                return invalid!("{error}\nThe steps since the last checkpoint are lost: {second}");
            }
        }
        let Some(path) = self.saved_in.as_ref().map(|it| it.display()) else {
            return error.clone();
        };
        let earlier = earlier.map(|it| format!(", and an earlier one in {}", it.display()));
        invalid!(
            "{error}\nThe checkpoint of step {} is saved in {path}{}. To go on, add --resume {path}",
            self.trainer.steps,
            earlier.unwrap_or_default()
        )
    }

    /// If the run has diverged, only the checkpoint before is of use. One that the run was resumed
    /// from is not replaced, since it may be the only good one.
    fn keep_earlier(&self) -> Option<PathBuf> {
        let earlier = self.flags.earlier_path();
        let resumed = self.flags.resume.iter().flatten().flat_map(|it| it.canonicalize());
        let is_source = earlier.canonicalize().is_ok_and(|it| resumed.into_iter().contains(&it));
        (!is_source && fs::rename(self.flags.checkpoint_path(), &earlier).is_ok())
            .then_some(earlier)
    }
}
