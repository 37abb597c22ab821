//! A recognizer's weights as training changes them.

use gradfuse_compiler::{Model, Options, Program, Result, State, Tensors};

use crate::checkpoint::{Checkpoint, Position};
use crate::objective::LOSS;
use crate::optimizer::Optimizer;
use crate::optimizer::adamw::{self, HAS_UPDATED, NEXT, SUM};
use crate::pieces::Place;

pub struct Trainer {
    /// The weights as they are in the file.
    original: Tensors,
    program: Program,
    state: State,
    /// Those that are done.
    pub steps: usize,
    pub optimizer: Optimizer,
}

impl Trainer {
    /// `step` is from [`adamw::step`], for the weights whose values in the file are `original`.
    pub fn new(
        step: &Model,
        original: Tensors,
        start: Checkpoint,
        options: &Options,
    ) -> Result<Self> {
        let Checkpoint { mut state, steps, optimizer, .. } = start;
        state.extend(adamw::first_sums(&state)?);
        let program = step.compile(options)?;
        Ok(Self { original, state: program.state(&state, NEXT)?, program, steps, optimizer })
    }

    /// Adds the gradient of one piece of the batch that follows `position`. The last piece updates the
    /// weights, and gives the batch's loss, unless that or a gradient is not finite.
    pub fn add(
        &mut self,
        mut piece: Tensors,
        place: Place,
        position: Position,
    ) -> Result<Option<f64>> {
        piece.extend(self.optimizer.inputs(self.steps + 1, position)?);
        piece.extend(adamw::place(place)?);
        let outputs = self.program.step(&mut self.state, &piece)?;
        let scalar = |name: &str| outputs[name].values().map(|it| it.as_f64()).sum::<f64>();
        let has_updated = scalar(HAS_UPDATED) != 0.0;
        self.steps += usize::from(has_updated);
        Ok(has_updated.then(|| scalar(LOSS)))
    }

    /// The weights and their moments.
    pub fn state(&self) -> Result<Tensors> {
        self.state.tensors(|name| !name.starts_with(SUM))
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
