//! `gradfuse train`

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{fs, thread};

use clap::Args;
use gradfuse_compiler::{Options, Result, Tensors};
use itertools::Itertools;

use crate::adamw::AdamW;
use crate::checkpoint::{Checkpoint, Identity, digest, may_replace};
use crate::dataset::{self, Sample};
use crate::progress::{Progress, Say};
use crate::reader::Reader;
use crate::recognizer::{Recognizer, RecognizerFlags};
use crate::trainer::Trainer;
use crate::weights::WeightFlags;
use crate::{batches, objective};

const DEFAULT_BATCH: usize = 16;
const OPTIMIZER: &str = "--lr, --warmup, --weight-decay or --clip";
const BETWEEN_CHECKPOINTS: Duration = Duration::from_secs(120);

#[derive(Args)]
pub struct Train {
    /// An .onnx file
    model: PathBuf,
    #[arg(long, default_value = "ctc", value_parser = ["ctc"], ignore_case = true)]
    loss: String,
    /// A line of `path<TAB>text` for each sample
    #[arg(long, value_name = "TRAIN.tsv")]
    data: PathBuf,
    /// Samples to score before training and after each epoch
    #[arg(long, value_name = "VALID.tsv")]
    valid: Option<PathBuf>,
    /// Where to save the model with its new weights
    #[arg(short, long, value_name = "TUNED.onnx")]
    output: PathBuf,
    /// Passes over the data; 0 only checks and scores it
    #[arg(long, value_name = "N", default_value = "1")]
    epochs: u32,
    /// Samples in a step [default: 16, or the model's own if that is fixed]
    #[arg(long, value_name = "N")]
    batch: Option<NonZeroUsize>,
    /// Decides the order of the samples
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u64,
    #[command(flatten)]
    weights: WeightFlags,
    #[command(flatten)]
    optimizer: AdamW,
    /// [default: TUNED.onnx.checkpoint]
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// [default: every two minutes]; each epoch also ends with one
    #[arg(long, value_name = "STEPS")]
    checkpoint_every: Option<NonZeroUsize>,
    /// Continues from the run's own checkpoint if it has one yet. With a FILE, the optimizer's
    /// settings may change
    #[arg(long, value_name = "FILE")]
    resume: Option<Option<PathBuf>>,
    #[command(flatten)]
    recognizer: RecognizerFlags,
}

/// What stays the same through a run.
struct Run<'a> {
    flags: &'a Train,
    recognizer: &'a Recognizer,
    samples: Vec<Sample>,
    batch: usize,
    checkpoint: PathBuf,
    identity: Identity,
    say: Say<'a>,
}

impl Train {
    /// `say` is given each line of progress.
    pub fn execute(&self, options: &Options, say: Say) -> Result<()> {
        let recognizer = &Recognizer::open(&self.model, &self.recognizer)?;
        let (weights, batch) = (self.weights.choose(recognizer)?, self.batch_size(recognizer)?);
        let checkpoint = self.checkpoint_path(recognizer)?;
        let (samples, valid) = self.read_listings(recognizer)?;
        let identity = self.identity(recognizer, &samples, batch);
        let run = Run { flags: self, recognizer, samples, batch, checkpoint, identity, say };
        let counts = (weights.len(), run.samples.len(), run.steps_in_epoch());
        say(&format!(
            "training {} weights on {} samples, {} steps an epoch",
            counts.0, counts.1, counts.2
        ));

        let mut trainer = Trainer::new(recognizer, &weights, options, |first| run.resume(first))?;
        let reader = valid.as_ref().map(|_| trainer.reader(options)).transpose()?;
        let scoring = reader.as_ref().zip(valid.as_deref());
        run.score(&trainer, scoring)?;
        if self.epochs == 0 {
            return Ok(());
        }
        for epoch in trainer.steps / run.steps_in_epoch()..self.epochs as usize {
            run.epoch(&mut trainer, epoch)?;
            run.score(&trainer, scoring)?;
        }
        recognizer.file.save_with_weights(&self.output, &trainer.weights()?)?;
        say(&format!("saved {}", self.output.display()));
        Ok(())
    }

    fn batch_size(&self, recognizer: &Recognizer) -> Result<usize> {
        let (asked, fixed) = (self.batch.map(NonZeroUsize::get), recognizer.network.batch);
        if let (Some(asked), Some(fixed)) = (asked, fixed) {
            ensure!(asked <= fixed, "--batch: the model takes at most {fixed}, got {asked}");
        }
        Ok(asked.or(fixed).unwrap_or(DEFAULT_BATCH))
    }

    /// Also finds now, and not after hours, that a file cannot be written.
    fn checkpoint_path(&self, recognizer: &Recognizer) -> Result<PathBuf> {
        let beside = || self.output.with_added_extension("checkpoint");
        let checkpoint = self.checkpoint.clone().unwrap_or_else(beside);
        let (model, name) = (self.output.display(), checkpoint.display());
        let ends_in =
            |path: &Path, end| path.extension().is_some_and(|it| it.eq_ignore_ascii_case(end));
        ensure!(ends_in(&self.output, "onnx"), "{model}: expected a name that ends in .onnx");
        let is_apart = !ends_in(&checkpoint, "onnx") && !ends_in(&checkpoint, "data");
        ensure!(is_apart, "{name}: a checkpoint cannot have the name of a model's file");
        ensure!(may_replace(&checkpoint), "{name}: it is no whole checkpoint; move it away");
        for path in [&self.output, &checkpoint] {
            recognizer.file.check_destination(path)?;
        }
        Ok(checkpoint)
    }

    fn read_listings(&self, recognizer: &Recognizer) -> Result<(Vec<Sample>, Option<Vec<Sample>>)> {
        let read = |path: &Path| dataset::read(path, recognizer);
        match (read(&self.data), self.valid.as_deref().map(read).transpose()) {
            (Ok(samples), Ok(valid)) => Ok((samples, valid)),
            (samples, valid) => {
                let problems = samples.err().into_iter().chain(valid.err()).join("\n");
                Err(invalid!("the data cannot be used as it is:\n{problems}"))
            }
        }
    }

    /// It has no paths, so that a run can move to another machine.
    fn identity(&self, recognizer: &Recognizer, samples: &[Sample], batch: usize) -> Identity {
        let weights = recognizer.network.model.graph().weights().sorted_by_key(|(name, ..)| *name);
        let samples =
            samples.iter().map(|it| format!("{} {}", it.length, it.label.iter().join(" ")));
        let parts = [
            ("model", digest(weights.map(|(_, tensor, _)| tensor.bytes()))),
            ("listing or alphabet", digest(samples)),
            ("preprocessing", recognizer.network.medium.settings().iter().join(" ")),
            (OPTIMIZER, self.optimizer.settings()),
            ("--batch", batch.to_string()),
            ("--seed", self.seed.to_string()),
        ];
        parts.into_iter().map(|(what, value)| (what.into(), value)).collect()
    }
}

impl Run<'_> {
    fn steps_in_epoch(&self) -> usize {
        self.samples.len().div_ceil(self.batch)
    }

    fn resume(&self, first: Checkpoint) -> Result<Checkpoint> {
        let mut identity = self.identity.clone();
        let path = match &self.flags.resume {
            Some(Some(path)) => {
                identity.remove(OPTIMIZER);
                path
            }
            Some(None) if self.checkpoint.exists() => &self.checkpoint,
            Some(None) => {
                (self.say)(&format!("starting afresh: there is no {}", self.checkpoint.display()));
                return Ok(first);
            }
            None => return Ok(first),
        };
        let found = Checkpoint::load(path, &identity, &first.state)?;
        let (name, done) = (path.display(), found.steps);
        let total = self.flags.epochs as usize * self.steps_in_epoch();
        ensure!(done <= total, "{name}: it has done {done} steps, but --epochs makes {total}");
        (self.say)(&format!("resuming after step {done}"));
        Ok(found)
    }

    fn score(&self, trainer: &Trainer, scoring: Option<(&Reader, &[Sample])>) -> Result<()> {
        if let Some((reader, valid)) = scoring {
            (self.say)(&format!(
                "after {} steps: {}",
                trainer.steps,
                trainer.score(reader, valid)?
            ));
        }
        Ok(())
    }

    /// Does what is left of it.
    fn epoch(&self, trainer: &mut Trainer, epoch: usize) -> Result<()> {
        let lengths = self.samples.iter().map(|sample| sample.length).collect_vec();
        let batches = batches::of_epoch(&lengths, self.batch, self.flags.seed, epoch);
        let left = &batches[trainer.steps % batches.len()..];
        let (samples, network) = (&self.samples, &self.recognizer.network);
        let mut progress = Progress::new(self.say, self.flags.epochs, batches.len());
        thread::scope(|scope| {
            // The next batch is decoded during each step.
            let (sender, loaded) = mpsc::sync_channel(0);
            scope.spawn(move || {
                let batches = left.iter().map(|it| it.iter().map(|&it| &samples[it]).collect_vec());
                batches
                    .map(|it| (objective::inputs(network, &it), it))
                    .try_for_each(|it| sender.send(it))
                    .ok();
            });
            let mut saved = Instant::now();
            for (inputs, batch) in loaded {
                let loss = self.step(trainer, inputs, &batch)?;
                progress.note(trainer.steps, loss);
                let is_due = match self.flags.checkpoint_every {
                    Some(every) => trainer.steps % every == 0,
                    None => saved.elapsed() > BETWEEN_CHECKPOINTS,
                };
                if is_due || trainer.steps.is_multiple_of(batches.len()) {
                    trainer.checkpoint()?.save(&self.checkpoint, &self.identity)?;
                    saved = Instant::now();
                }
            }
            Ok(())
        })
    }

    /// A batch that cannot be read or gives no finite loss ends the run, with its state saved.
    fn step(
        &self,
        trainer: &mut Trainer,
        inputs: Result<Tensors>,
        batch: &[&Sample],
    ) -> Result<f64> {
        let lines = batch.iter().map(|sample| sample.line).sorted().join(", ");
        let place = format!(
            "step {}, on lines {lines} of {}",
            trainer.steps + 1,
            self.flags.data.display()
        );
        let cause = match inputs.map(|inputs| trainer.step(inputs, &self.flags.optimizer)) {
            Ok(Ok(Some(loss))) => return Ok(loss),
            Ok(Err(error)) => return Err(error.context(place)),
            Ok(Ok(None)) => invalid!("the loss or its gradient is not finite; try a lower --lr"),
            Err(error) => error,
        };
        // If the run has diverged, only the earlier one is of use.
        let earlier = self.checkpoint.with_added_extension("earlier");
        let kept = fs::rename(&self.checkpoint, &earlier)
            .map(|()| format!(", and an earlier one in {}", earlier.display()));
        trainer.checkpoint()?.save(&self.checkpoint, &self.identity)?;
        let (last, kept) = (self.checkpoint.display(), kept.unwrap_or_default());
        Err(invalid!("{place}: {cause}\nThe last good state is in {last}{kept}"))
    }
}
