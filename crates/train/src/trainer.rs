//! A recognizer's weights as training changes them.

use gradfuse_compiler::{Model, Options, Program, Result, State, Tensors};

use crate::adamw::{self, AdamW, IS_FINITE, NEXT};
use crate::checkpoint::Checkpoint;
use crate::objective::{self, LOSS};

pub struct Trainer {
    /// The weights as they are in the file.
    original: Tensors,
    program: Program,
    state: State,
    /// Those that are done.
    pub steps: usize,
}

impl Trainer {
    /// `loss` has an input for each of `weights`, whose values in the file are `original`.
    pub fn new(
        loss: &Model,
        weights: &[&str],
        original: Tensors,
        start: Checkpoint,
        options: &Options,
    ) -> Result<Self> {
        let program = adamw::step(loss, weights)?.compile(options)?;
        let state = program.state(&start.state, NEXT)?;
        Ok(Self { original, program, state, steps: start.steps })
    }

    /// Does all the work of a step and changes nothing, as a step with no finite loss does.
    pub fn rehearse(&mut self, mut batch: Tensors, optimizer: &AdamW) -> Result<()> {
        objective::spoil(&mut batch)?;
        self.step(batch, optimizer).map(drop)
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

    /// The weights and their moments.
    pub fn state(&self) -> Result<Tensors> {
        self.state.tensors(|_| true)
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
}
