//! One graph for a step of training: the loss, its gradients, their clipping and AdamW's update.

use std::collections::HashMap;

use clap::Args;
use gradfuse_compiler::{Builder, DType, Dim, Model, Result, Tensor, Tensors, Tracer, Type};
use itertools::Itertools;

use crate::objective::LOSS;

/// Begins the name of the output that succeeds each input of the state.
pub const NEXT: &str = "gradfuse/next/";
/// Whether the loss and the gradients were finite. If not, the state stays as it was.
pub const IS_FINITE: &str = "gradfuse/is_finite";

const MOMENTS: [&str; 2] = ["gradfuse/mean/", "gradfuse/square/"];
const BETAS: [f64; 2] = [0.9, 0.999];
const EPSILON: f64 = 1e-8;

/// These are inputs, so that neither the step's number nor a setting needs another compilation.
const STEP_SIZE: &str = "gradfuse/step_size";
const SQUARE_SCALE: &str = "gradfuse/square_scale";
const KEPT: &str = "gradfuse/kept";
const MOST_NORM: &str = "gradfuse/most_norm";

#[derive(Args, Clone, Debug)]
pub struct AdamW {
    /// The learning rate
    #[arg(long, value_name = "X", default_value = "1e-4", value_parser = magnitude)]
    lr: f64,
    /// The rate rises to --lr over this many steps
    #[arg(long, value_name = "STEPS", default_value = "0")]
    warmup: usize,
    /// For matrices and filters; biases and scales have none
    #[arg(long, value_name = "X", default_value = "0.01", value_parser = magnitude)]
    weight_decay: f64,
    /// The largest norm of all gradients together; 0 for no limit
    #[arg(long, value_name = "X", default_value = "1", value_parser = magnitude)]
    clip: f64,
}

impl AdamW {
    pub fn settings(&self) -> String {
        format!("{} {} {} {}", self.lr, self.warmup, self.weight_decay, self.clip)
    }

    /// The first step has the number 1.
    pub fn inputs(&self, step: usize) -> Result<Tensors> {
        let rate = self.lr * (step as f64 / self.warmup.max(1) as f64).min(1.0);
        let [of_mean, of_square] = BETAS.map(|beta| 1.0 - beta.powf(step as f64));
        let scalars = [
            (STEP_SIZE, rate / of_mean),
            (SQUARE_SCALE, 1.0 / of_square),
            (KEPT, (1.0 - rate * self.weight_decay).max(0.0)),
            (MOST_NORM, if self.clip > 0.0 { self.clip } else { f64::INFINITY }),
        ];
        let tensor =
            |(name, x): (&str, _)| Ok((name.into(), Tensor::from_values(DType::F32, &[], [x])?));
        scalars.into_iter().map(tensor).collect()
    }
}

/// The weights, and moments of 0. A 16-bit weight is kept in f32, or small updates would be lost.
pub fn first_state(weights: &Tensors) -> Result<Tensors> {
    let mut state = Tensors::new();
    for (name, weight) in weights {
        let weight = cast(weight, kept_as(weight.dtype()))?;
        let zeros =
            Tensor::from_bytes(weight.dtype(), weight.shape(), vec![0; weight.bytes().len()])?;
        state.extend(MOMENTS.map(|moment| (format!("{moment}{name}"), zeros.clone())));
        state.insert(name.clone(), weight);
    }
    Ok(state)
}

/// The size of [`first_state`].
pub fn state_bytes(weights: &Tensors) -> u64 {
    let bytes = weights.values().map(|weight| weight.len() * kept_as(weight.dtype()).size());
    (bytes.sum::<usize>() * (1 + MOMENTS.len())) as u64
}

pub fn cast(tensor: &Tensor, dtype: DType) -> Result<Tensor> {
    match tensor.dtype() == dtype {
        true => Ok(tensor.clone()),
        false => Tensor::from_values(dtype, tensor.shape(), tensor.values()),
    }
}

/// `loss` has the output [`LOSS`], and an input for each of `weights`.
pub fn step(loss: &Model, weights: &[&str]) -> Result<Model> {
    let (derived, builder) = (loss.grad(LOSS, weights, "gradfuse/gradient/")?, Builder::new());
    let graph = derived.graph();
    let declare = |(name, value)| {
        let ty = graph.ty(value);
        let dtype = if weights.contains(&name) { kept_as(ty.dtype) } else { ty.dtype };
        let input = builder.input(name, Type::new(dtype, ty.shape.clone()));
        ((name, input), input.cast(ty.dtype))
    };
    let (inputs, arguments): (HashMap<_, _>, Vec<_>) = graph.inputs().map(declare).unzip();
    let results = builder.inline(graph, &arguments)?;
    let (loss, gradients) =
        (results[0], results[1..].iter().map(|it| it.cast(kept_as(it.dtype()))));
    let scalar = |name| builder.input(name, Type::new(DType::F32, [] as [Dim; 0]));

    let squares = gradients.clone().map(|gradient| sum_of_squares(gradient).cast(DType::F32));
    let norm = squares.tree_reduce(|a, b| a + b).ok_or_else(|| invalid!("no weights"))?.sqrt();
    let is_finite = loss.abs().lt(f64::INFINITY) & norm.lt(f64::INFINITY);
    let clipping = (scalar(MOST_NORM) / (norm + 1e-6)).min(1.0);
    let scalars = [clipping, scalar(STEP_SIZE), scalar(SQUARE_SCALE), scalar(KEPT)];
    builder.output(LOSS, loss);
    builder.output(IS_FINITE, is_finite);
    for (name, gradient) in weights.iter().zip_eq(gradients) {
        update(
            name,
            inputs[name],
            gradient,
            scalars.map(|it| it.cast(gradient.dtype())),
            is_finite,
        );
    }
    Model::from_graph(builder.finish()?)
}

fn update<'b>(
    name: &str,
    weight: Tracer<'b>,
    gradient: Tracer<'b>,
    scalars: [Tracer<'b>; 4],
    is_finite: Tracer<'b>,
) {
    let (builder, [clipping, step_size, square_scale, kept]) = (gradient.builder(), scalars);
    let advance = |name: &str, old, new: Tracer<'b>| {
        let (next, new) = (format!("{NEXT}{name}"), new.where_true(is_finite, old));
        builder.output(&next, new);
        builder.alias(name, &next);
        new
    };
    let average = |at: usize, value: Tracer<'b>| {
        let name = format!("{}{name}", MOMENTS[at]);
        let old = builder.input(&name, weight.ty());
        advance(&name, old, old * BETAS[at] + value * (1.0 - BETAS[at]))
    };
    let gradient = gradient * clipping;
    let (mean, square) = (average(0, gradient), average(1, gradient * gradient));
    let change = step_size * mean / ((square * square_scale).sqrt() + EPSILON);
    let decays = gradient.shape().iter().filter(|it| it.as_constant() != Some(1)).count() > 1;
    advance(name, weight, if decays { weight * kept - change } else { weight - change });
}

fn sum_of_squares(x: Tracer) -> Tracer {
    (x * x).sum(&(0..x.rank()).collect_vec()).reshape(&[])
}

fn kept_as(dtype: DType) -> DType {
    if dtype == DType::F64 { dtype } else { DType::F32 }
}

fn magnitude(text: &str) -> Result<f64> {
    let number = text.parse().ok().filter(|it: &f64| it.is_finite() && *it >= 0.0);
    number.ok_or_else(|| invalid!("expected a number that is not negative"))
}

#[cfg(test)]
mod tests {
    use gradfuse::{Device, Options};

    use super::*;

    /// A step on the loss `sum(w * x)`, whose gradient is `x`.
    fn linear_step() -> Model {
        let builder = Builder::new();
        let [w, x] = ["w", "x"].map(|name| builder.input(name, Type::new(DType::F32, [2, 2])));
        builder.output(LOSS, (w * x).sum(&[0, 1]).reshape(&[]));
        step(&Model::from_graph(builder.finish().unwrap()).unwrap(), &["w"]).unwrap()
    }

    /// The state after steps with these gradients.
    fn trained(device: Device, gradients: &[[f64; 4]]) -> Vec<f64> {
        let mut options = Options::default();
        options.device = device;
        let program = linear_step().compile(&options).unwrap();
        let matrix = |values| Tensor::from_values(DType::F32, &[2, 2], values).unwrap();
        let first = first_state(&[("w".into(), matrix([1.0, 2.0, 3.0, 4.0]))].into()).unwrap();
        let mut state = program.state(&first, NEXT).unwrap();
        let optimizer = AdamW { lr: 0.1, warmup: 0, weight_decay: 0.5, clip: 1.0 };
        for (number, &gradient) in (1..).zip(gradients) {
            let mut inputs = optimizer.inputs(number).unwrap();
            inputs.insert("x".into(), matrix(gradient));
            program.step(&mut state, &inputs).unwrap();
        }
        let state = state.tensors(|_| true).unwrap();
        state.values().rev().flat_map(|it| it.values()).map(|it| it.as_f64()).collect()
    }

    #[test]
    fn two_steps_are_those_of_pytorch() {
        // From `clip_grad_norm_` and `torch.optim.AdamW` in f64. Only the first step is clipped.
        let expected = [0.7289674, 1.9465345, 2.7819137, 3.4479942];
        for device in [Device::Cpu, Device::CudaSim] {
            let got = trained(device, &[[3.0, -4.0, 0.0, 1.0], [0.1, 0.2, -0.3, 0.0]]);
            assert!(got.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-6), "{got:?}");
        }
    }

    #[test]
    fn a_weight_and_its_moments_have_aliases() {
        assert_eq!(linear_step().graph().aliases().len(), 1 + MOMENTS.len());
    }

    #[test]
    fn a_step_that_is_not_finite_changes_nothing() {
        let (good, bad) = ([1.0, 2.0, 0.5, 0.0], [1.0, f64::NAN, 1.0, 1.0]);
        assert_eq!(trained(Device::Cpu, &[good, bad]), trained(Device::Cpu, &[good]));
    }
}
