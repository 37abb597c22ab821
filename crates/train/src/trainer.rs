//! A recognizer's weights as training changes them.

use gradfuse_compiler::{Model, Options, Program, Result, State, Tensors};
use itertools::Itertools;

use crate::adamw::{self, AdamW, IS_FINITE, NEXT};
use crate::checkpoint::Checkpoint;
use crate::dataset::Sample;
use crate::objective::{self, LOSS};
use crate::rates::Rates;
use crate::reader::Reader;
use crate::recognizer::Recognizer;

pub struct Trainer<'r> {
    recognizer: &'r Recognizer,
    /// The network with the weights as inputs, and their values in the file.
    network: Model,
    original: Tensors,
    program: Program,
    state: State,
    /// Those that are done.
    pub steps: usize,
}

impl<'r> Trainer<'r> {
    /// `resume` is given the start of a new run, and gives the start of this one.
    pub fn new(
        recognizer: &'r Recognizer,
        weights: &[&str],
        options: &Options,
        resume: impl FnOnce(Checkpoint) -> Result<Checkpoint>,
    ) -> Result<Self> {
        let (network, original) = recognizer.network.model.with_weights_as_inputs(weights)?;
        let start = resume(Checkpoint { steps: 0, state: adamw::first_state(&original)? })?;
        let loss = objective::ctc(&network, recognizer.alphabet.blank)?;
        let program = adamw::step(&loss, weights)?.compile(options)?;
        let state = program.state(&start.state, NEXT)?;
        Ok(Self { recognizer, network, original, program, state, steps: start.steps })
    }

    /// Gives the loss. If that or a gradient is not finite, it gives `None` and changes nothing.
    pub fn step(&mut self, mut batch: Tensors, optimizer: &AdamW) -> Result<Option<f64>> {
        batch.extend(optimizer.inputs(self.steps + 1)?);
        let outputs = self.program.step(&mut self.state, &batch)?;
        let scalar = |name: &str| outputs[name].values().map(|it| it.as_f64()).sum::<f64>();
        let is_finite = scalar(IS_FINITE) != 0.0;
        self.steps += usize::from(is_finite);
        Ok(is_finite.then(|| scalar(LOSS)))
    }

    pub fn checkpoint(&self) -> Result<Checkpoint> {
        Ok(Checkpoint { steps: self.steps, state: self.state.tensors(|_| true)? })
    }

    /// In the dtypes of the file.
    pub fn weights(&self) -> Result<Tensors> {
        let mut weights = self.state.tensors(|name| self.original.contains_key(name))?;
        for (name, weight) in &mut weights {
            *weight = adamw::cast(weight, self.original[name].dtype())?;
            let is_finite = weight.values().all(|it| it.as_f64().is_finite());
            ensure!(is_finite, "weight `{name}` has overflowed; try a lower --lr");
        }
        Ok(weights)
    }

    pub fn reader(&self, options: &Options) -> Result<Reader<'r>> {
        Reader::new(self.recognizer, &self.network, options)
    }

    pub fn score(&self, reader: &Reader, samples: &[Sample]) -> Result<Rates> {
        let files = samples.iter().map(|sample| (&*sample.path, sample.length)).collect_vec();
        let mut rates = Rates::default();
        for (sample, text) in samples.iter().zip(reader.read(&files, &self.weights()?)?) {
            rates.add(&self.recognizer.alphabet.spell(sample.label.iter().copied()), &text);
        }
        Ok(rates)
    }
}
