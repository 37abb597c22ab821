//! `gradfuse train`

mod destinations;
mod interrupts;
mod probe;
mod run;

use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::Args;
use gradfuse_compiler::{Model, Options, Result, Tensors};
use itertools::{Itertools, chain};

use crate::checkpoint::{self, Checkpoint, Identity, Position, Resumer, digest};
use crate::companions::Companions;
use crate::dataset::{self, Sample};
use crate::new_alphabet::Change;
use crate::optimizer::{Keep, Optimizer, OptimizerFlags, adamw};
use crate::progress::Say;
use crate::reader::Reader;
use crate::recognizer::{Recognizer, RecognizerFlags};
use crate::trainer::Trainer;
use crate::weights::WeightFlags;
use crate::{Learning, labelling, listing, new_alphabet, objective};
use run::Run;

const DEFAULT_BATCH: usize = 16;

#[derive(Args)]
pub struct Train {
    /// An .onnx file, or a Paddle model
    model: PathBuf,
    #[arg(long, default_value = "ctc", value_parser = ["ctc"], ignore_case = true)]
    loss: String,
    /// A line of `path<TAB>text` or a JSON object for each sample
    #[arg(long, value_name = "TRAIN.tsv")]
    data: PathBuf,
    /// Samples to score before training and after each epoch
    #[arg(long, value_name = "VALID.tsv")]
    valid: Option<PathBuf>,
    /// Where to save the model with its new weights; for a Paddle model, a folder
    #[arg(short, long, value_name = "TUNED.onnx")]
    output: PathBuf,
    /// Gives the model these classes, in any form that --alphabet takes. Those that it has keep
    /// their weights
    #[arg(long, value_name = "FILE")]
    new_alphabet: Option<PathBuf>,
    /// Passes over the data; 0 only checks and scores it
    #[arg(long, value_name = "N", default_value = "1")]
    epochs: u32,
    /// Samples in a step; more need no more memory [default: 16, or the model's own if that is fixed]
    #[arg(long, value_name = "N")]
    batch: Option<NonZeroUsize>,
    /// Decides the order of the samples
    #[arg(long, value_name = "N", default_value = "0")]
    seed: u64,
    #[command(flatten)]
    weights: WeightFlags,
    #[command(flatten)]
    optimizer: OptimizerFlags,
    /// [default: TUNED.onnx.checkpoint]
    #[arg(long, value_name = "FILE")]
    checkpoint: Option<PathBuf>,
    /// [default: every two minutes]; each epoch also ends with one
    #[arg(long, value_name = "STEPS")]
    checkpoint_every: Option<NonZeroUsize>,
    /// Continues from the run's own checkpoint if it has one yet. With a FILE, the listing, the
    /// batches and the optimizer's settings may change
    #[arg(long, value_name = "FILE")]
    resume: Option<Option<PathBuf>>,
    #[command(flatten)]
    recognizer: RecognizerFlags,
}

impl Train {
    /// `say` is given each line of progress.
    pub fn execute(&self, options: &Options, say: Say) -> Result<()> {
        let Change { recognizer, new_classes, report } = &self.open(options)?;
        let weights = self.weights.choose(recognizer)?;
        if let Some(frozen) = new_classes.keys().find(|it| !weights.contains(&it.as_str())) {
            return Err(invalid!(
                "--new-alphabet: `{frozen}` holds the new classes, and must be trained"
            ));
        }
        let batch =
            self.batch.map(NonZeroUsize::get).or(recognizer.network.batch).unwrap_or(DEFAULT_BATCH);
        let (network, original) = recognizer.network.model.with_weights_as_inputs(&weights)?;
        self.check_destinations(recognizer, &original)?;
        let (mut samples, valid) = self.read_listings(recognizer)?;
        let identity = self.identity(recognizer, &samples, batch);
        let reader = &Reader::new(&recognizer.network, &network, None, options)?;
        probe::fit_labels(recognizer, reader, &original, &mut samples)?;

        let is_interrupted = <_>::default();
        if self.epochs > 0 {
            interrupts::defer(&is_interrupted)?;
        }
        if !recognizer.followed.is_empty() {
            let followed = recognizer.followed.iter().map(|it| it.display()).join(", ");
            say(&format!("following {followed}"));
        }
        recognizer.warnings.iter().for_each(|it| say(&format!("warning: {it}")));
        report.iter().for_each(|line| say(line));
        let position = Position { batches: 0, in_epoch: samples.len().div_ceil(batch) };
        let counts = (weights.len(), samples.len(), position.in_epoch);
        say(&format!(
            "training {} weights on {} samples, {} steps an epoch",
            counts.0, counts.1, counts.2
        ));
        let usual =
            Optimizer::usual(learned_numbers(&recognizer.network.model), !new_classes.is_empty());
        let (state, optimizer) = (adamw::first_state(&original)?, self.optimizer.or(usual));
        let first = Checkpoint { steps: 0, position, state, optimizer, best: None };
        let (start, saved_in) = self.start(first, &identity, samples.len(), say)?;
        let loss = objective::ctc(&network, recognizer.alphabet.blank.class)?;
        let run = Run {
            flags: self,
            recognizer,
            reader,
            samples: &samples,
            valid: valid.as_deref(),
            batch,
            device: options.device,
            identity,
            say,
            position: start.position,
            best: start.best.clone().filter(|_| start.optimizer.keep == Keep::Best),
            trainer: Trainer::new(
                &adamw::step(&loss, &weights, new_classes)?,
                original,
                start,
                options,
            )?,
            saved_in,
            is_interrupted,
        };
        run.execute()?;
        if self.epochs > 0 {
            say(&format!("saved {}", self.output.display()));
            self.mention_companions(recognizer, say);
        }
        Ok(())
    }

    fn open(&self, options: &Options) -> Result<Change> {
        let recognizer = Recognizer::open(&self.model, &self.recognizer, options)?;
        let change = match &self.new_alphabet {
            None => Change { recognizer, new_classes: Tensors::new(), report: Vec::new() },
            Some(path) => {
                // A listing's faults are reported when its samples are read.
                let entries =
                    chain([&self.data], &self.valid).flat_map(|it| listing::read(it)).flatten();
                let labels: String = entries.filter_map(|(_, it)| Some(it.ok()?.text)).collect();
                new_alphabet::apply(recognizer, path, &labels, &self.recognizer, options)?
            }
        };
        Ok(Change {
            recognizer: labelling::label(change.recognizer, self.new_alphabet.is_some())?,
            ..change
        })
    }

    /// Without them the tuned model would be fed or read in another way.
    fn mention_companions(&self, recognizer: &Recognizer, say: Say) {
        match &self.new_alphabet {
            Some(path) if recognizer.alphabet.has_tokenizer() => {
                say(&format!(
                    "give decode --alphabet {}, which spells its subwords",
                    path.display()
                ));
            }
            Some(_) => say("it holds its new alphabet, so decode needs no --alphabet or --blank"),
            None => {}
        }
        let model =
            if self.output.is_dir() { self.output.join("model") } else { self.output.clone() };
        let found = Companions::find(&model, self.recognizer.alphabet.as_deref());
        let found = found.map(|it| it.paths()).unwrap_or_default();
        let is_found = |path: &&PathBuf| {
            let mut namesakes = found.iter().filter(|it| it.file_name() == path.file_name());
            namesakes.any(|it| fs::read(it).ok() == fs::read(path).ok())
        };
        // Such a result holds what its inference.yml said.
        let is_held = self.new_alphabet.is_some() || self.output.is_dir();
        let held = recognizer.companions.yml.as_ref().map(|it| &it.path).filter(|_| is_held);
        let apart = recognizer.followed.iter().filter(|&it| !is_found(&it) && Some(it) != held);
        let apart = apart.map(|it| it.display()).join(", ");
        if !apart.is_empty() {
            say(&format!("copy these beside it for decode: {apart}"));
        }
    }

    fn read_listings(&self, recognizer: &Recognizer) -> Result<(Vec<Sample>, Option<Vec<Sample>>)> {
        let read = |path: &Path| dataset::read(path, recognizer);
        let valid = self.valid.as_deref().map(read).transpose();
        dataset::both(read(&self.data), valid).map_err(|problems| {
            let advice = problems.has_unknown_characters.then_some(match self.new_alphabet {
                None => {
                    "To give the model new characters, list all that it should have in a file, and \
                     add --new-alphabet FILE"
                }
                Some(_) => "Add the missing characters to the file of --new-alphabet",
            });
            let lines = chain(problems.messages.iter().map(String::as_str), advice).join("\n");
            invalid!("the data cannot be used as it is:\n{lines}")
        })
    }

    /// It has no paths, so that a run can move to another machine.
    fn identity(&self, recognizer: &Recognizer, samples: &[Sample], batch: usize) -> Identity {
        let weights = recognizer.network.model.graph().weights().sorted_by_key(|(name, ..)| *name);
        let samples =
            samples.iter().map(|it| format!("{} {}", it.length, it.label.iter().join(" ")));
        let symbols = (0..recognizer.network.classes).map(|it| recognizer.alphabet.symbol(it));
        let parts = [
            ("model", digest(weights.map(|(_, tensor, _)| tensor.bytes()))),
            (checkpoint::ALPHABET, digest(symbols)),
            ("blank", recognizer.alphabet.blank.class.to_string()),
            ("preprocessing", recognizer.network.medium.settings()),
            (checkpoint::LISTING, digest(samples)),
            (checkpoint::BATCH, batch.to_string()),
            (checkpoint::SEED, self.seed.to_string()),
        ];
        parts.into_iter().map(|(what, value)| (what.into(), value)).collect()
    }

    /// Takes the start of a new run. Gives that of this one, and the file that it is from.
    fn start(
        &self,
        first: Checkpoint,
        identity: &Identity,
        samples: usize,
        say: Say,
    ) -> Result<(Checkpoint, Option<PathBuf>)> {
        let own = self.checkpoint_path();
        let path = match &self.resume {
            Some(Some(path)) => path.clone(),
            Some(None) if own.exists() => own,
            Some(None) => {
                say(&format!("starting afresh: there is no {}", own.display()));
                return Ok((first, None));
            }
            None => return Ok((first, None)),
        };
        let is_named = matches!(self.resume, Some(Some(_)));
        let run = Resumer { identity, is_named, samples, flags: &self.optimizer, first: &first };
        let found = Checkpoint::load(&path, &run, say)?;
        let (name, steps, epochs) = (path.display(), found.steps, self.epochs);
        let end = epochs as usize * found.position.in_epoch;
        ensure!(
            found.position.batches <= end,
            "{name}: it has done {steps} steps, which go past --epochs {epochs}"
        );
        say(&format!("resuming after step {steps}"));
        if found.position.batches == end && epochs > 0 {
            say(&format!("no steps are left of --epochs {epochs}; raise it to train further"));
        }
        Ok((found, Some(path)))
    }
}

fn learned_numbers(model: &Model) -> usize {
    let learned = model.learned_weights();
    model.graph().weights().filter(|it| learned.contains(&it.0)).map(|it| it.1.len()).sum()
}
