//! Checks compiled gradients against central differences of the interpreter, in f64.

use fastrand::Rng;
use gradfuse::{DType, Model, Options, Result, Tensor, Tensors};
use gradfuse_ir::ensure;
use itertools::{Itertools, izip};

use crate::Case;

/// In a larger tensor, some element would step over a kink such as that of `relu`.
const MOST_ELEMENTS: usize = 2000;

/// Compares each gradient of each run along one random direction.
pub fn check_differences(case: &Case) -> Result<()> {
    let model = case.fullest()?;
    let program = model.compile(&Options::default())?;
    let (mut random, mut nonzero) = (Rng::with_seed(0), 0);
    for lengths in case.runs() {
        let inputs = case.inputs(&model, &lengths)?;
        if inputs.values().any(|input| input.len() > MOST_ELEMENTS) {
            continue;
        }
        let outputs = program.run(&inputs)?;
        for line in Line::each_of(case, &model, &inputs, &mut random) {
            let (derived, numeric) = (line.derived(&outputs), line.slope(-1.0, 1.0)?);
            line.compare(derived, numeric, 0.0).map_err(|it| it.context(format!("{lengths:?}")))?;
            nonzero += usize::from(derived != 0.0);
        }
    }
    ensure!(nonzero > 0, "no run had a gradient to compare");
    Ok(())
}

/// The seeded sum of the output `of`, as the input `name` moves in a direction.
pub struct Line<'a> {
    model: &'a Model,
    inputs: &'a Tensors,
    pub of: &'a str,
    name: &'a str,
    direction: Vec<f64>,
}

impl<'a> Line<'a> {
    pub const STEP: f64 = 1e-6;
    const TOLERANCE: f64 = 1e-6;

    /// One for each gradient of the case.
    pub fn each_of(
        case: &'a Case,
        model: &'a Model,
        inputs: &'a Tensors,
        random: &mut Rng,
    ) -> Vec<Self> {
        let pairs = case.derivatives().flat_map(|(of, wrt)| wrt.into_iter().map(move |x| (of, x)));
        let line = |(of, name): (&'a str, &'a str)| {
            let direction = (0..inputs[name].len()).map(|_| random.f64() - 0.5).collect();
            Self { model, inputs, of, name, direction }
        };
        pairs.map(line).collect()
    }

    /// The slope that the gradient among `outputs` gives.
    pub fn derived(&self, outputs: &Tensors) -> f64 {
        let gradient = &outputs[&format!("{}_by_{}", self.of, self.name)];
        izip!(floats(gradient), &self.direction).map(|(g, d)| g * d).sum()
    }

    /// The slope between two points, which are counted in steps.
    pub fn slope(&self, from: f64, to: f64) -> Result<f64> {
        let moved = |steps: f64| {
            let (x, mut inputs) = (&self.inputs[self.name], self.inputs.clone());
            let values = izip!(floats(x), &self.direction).map(|(x, d)| x + steps * Self::STEP * d);
            inputs.insert(self.name.into(), Tensor::from_values(DType::F64, x.shape(), values)?);
            self.model.interpret(&inputs).map(|outputs| floats(&outputs[self.of]))
        };
        let seed = self.inputs.get(&format!("seed_{}", self.of)).map_or_else(|| vec![1.0], floats);
        // An infinite output, such as the loss of a sample with no alignment, stays as it is.
        let changes = izip!(moved(to)?, moved(from)?, seed).filter(|(up, down, _)| up != down);
        let change: f64 = changes.map(|(up, down, seed)| (up - down) * seed).sum();
        Ok(change / ((to - from) * Self::STEP))
    }

    /// `doubt` is how far the differences themselves may be off.
    pub fn compare(&self, derived: f64, numeric: f64, doubt: f64) -> Result<()> {
        let Self { of, name, .. } = self;
        ensure!(
            (derived - numeric).abs() <= Self::TOLERANCE * (1.0 + numeric.abs()) + doubt,
            "`{of}` by `{name}` is {derived}, but differences give {numeric}"
        );
        Ok(())
    }
}

fn floats(tensor: &Tensor) -> Vec<f64> {
    tensor.values().map(|value| value.as_f64()).collect_vec()
}
