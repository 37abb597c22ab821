//! One graph for a step of training: the loss, its gradients, their clipping and AdamW's update.
//!
//! It runs once for each piece of a batch. The gradients add up in the state, and the last run updates.

use std::collections::HashMap;

use gradfuse_compiler::{Builder, DType, Dim, Model, Result, Tensor, Tensors, Tracer, Type};
use itertools::Itertools;

use super::Optimizer;
use crate::checkpoint::Position;
use crate::objective::LOSS;
use crate::pieces::Place;

/// Begins the name of the output that succeeds each input of the state.
pub const NEXT: &str = "gradfuse/next/";
/// Whether this was the last piece, and the loss and the gradients were finite. If not, the weights
/// and their moments stay as they were.
pub const HAS_UPDATED: &str = "gradfuse/has_updated";
/// Begins the names of the sums over a batch's pieces, which are of no use between steps.
pub const SUM: &str = "gradfuse/sum/";
const IS_FIRST: &str = "gradfuse/is_first";
const IS_LAST: &str = "gradfuse/is_last";

const MOMENTS: [&str; 2] = ["gradfuse/mean/", "gradfuse/square/"];
const BETAS: [f64; 2] = [0.9, 0.999];
const EPSILON: f64 = 1e-8;

/// These are inputs, so that neither the step's number nor a setting needs another compilation.
const STEP_SIZE: &str = "gradfuse/step_size";
const SQUARE_SCALE: &str = "gradfuse/square_scale";
const KEPT: &str = "gradfuse/kept";
const BOOST: &str = "gradfuse/boost";
const MOST_NORM: &str = "gradfuse/most_norm";

impl Optimizer {
    /// For the update with the number `step`, from 1, which follows `position`.
    pub fn inputs(&self, step: usize, position: Position) -> Result<Tensors> {
        let rate = self.rate(step, position);
        let [of_mean, of_square] = BETAS.map(|beta| 1.0 - beta.powf(step as f64));
        let scalars = [
            (STEP_SIZE, rate / of_mean),
            (SQUARE_SCALE, 1.0 / of_square),
            (KEPT, (1.0 - rate * self.weight_decay).max(0.0)),
            (BOOST, self.new_class_boost),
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

/// The inputs that say where a piece is in its batch.
pub fn place(Place { is_first, is_last }: Place) -> Result<Tensors> {
    let flag =
        |(name, it): (&str, bool)| Ok((name.into(), Tensor::from_values(DType::Bool, &[], [it])?));
    [(IS_FIRST, is_first), (IS_LAST, is_last)].into_iter().map(flag).collect()
}

/// The sums that go with the state from [`first_state`].
pub fn first_sums(state: &Tensors) -> Result<Tensors> {
    let sum = |(name, like): (&String, &Tensor)| {
        Some((format!("{SUM}{}", name.strip_prefix(MOMENTS[0])?), like.clone()))
    };
    let loss = (format!("{SUM}{LOSS}"), Tensor::from_values(DType::F32, &[], [0.0])?);
    Ok(state.iter().filter_map(sum).chain([loss]).collect())
}

/// The size of [`first_state`], and perhaps of one more copy of the weights.
pub fn state_bytes(weights: &Tensors, keeps_best: bool) -> u64 {
    let bytes = weights.values().map(|weight| weight.len() * kept_as(weight.dtype()).size());
    (bytes.sum::<usize>() * (1 + MOMENTS.len() + usize::from(keeps_best))) as u64
}

pub fn cast(tensor: &Tensor, dtype: DType) -> Result<Tensor> {
    match tensor.dtype() == dtype {
        true => Ok(tensor.clone()),
        false => Tensor::from_values(dtype, tensor.shape(), tensor.values()),
    }
}

/// `loss` has the output [`LOSS`], and an input for each of `weights`. Where `boosted` is true
/// for one, it learns faster.
pub fn step(loss: &Model, weights: &[&str], boosted: &Tensors) -> Result<Model> {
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
    let single = |name, dtype| builder.input(name, Type::new(dtype, [] as [Dim; 0]));
    let (scalar, is_first) = (|name| single(name, DType::F32), single(IS_FIRST, DType::Bool));
    let loss = accumulated(LOSS, results[0], is_first);
    let gradients = weights.iter().zip_eq(&results[1..]);
    let gradients = gradients
        .map(|(name, it)| accumulated(name, it.cast(kept_as(it.dtype())), is_first))
        .collect_vec();

    let squares = gradients.iter().map(|&gradient| sum_of_squares(gradient).cast(DType::F32));
    let norm = root(squares.tree_reduce(|a, b| a + b).ok_or_else(|| invalid!("no weights"))?);
    let updates =
        loss.abs().lt(f64::INFINITY) & norm.lt(f64::INFINITY) & single(IS_LAST, DType::Bool);
    let clipping = (scalar(MOST_NORM) / (norm + 1e-6)).min(1.0);
    let [step_size, square_scale, kept, boost] = [STEP_SIZE, SQUARE_SCALE, KEPT, BOOST].map(scalar);
    builder.output(LOSS, loss);
    builder.output(HAS_UPDATED, updates);
    for (&name, gradient) in weights.iter().zip_eq(gradients) {
        let faster = boosted
            .get(name)
            .map(|it| (step_size * boost).where_true(builder.constant(it.clone()), step_size));
        let factors = [clipping, faster.unwrap_or(step_size), square_scale, kept];
        update(name, inputs[name], gradient, factors.map(|it| it.cast(gradient.dtype())), updates);
    }
    Model::from_graph(builder.finish()?)
}

/// The sum of `term` over the batch's pieces so far.
fn accumulated<'b>(name: &str, term: Tracer<'b>, is_first: Tracer<'b>) -> Tracer<'b> {
    let name = format!("{SUM}{name}");
    succeed(&name, term.builder().input(&name, term.ty()).unless(is_first, 0.0) + term)
}

fn succeed<'b>(name: &str, new: Tracer<'b>) -> Tracer<'b> {
    let next = format!("{NEXT}{name}");
    new.builder().output(&next, new);
    new.builder().alias(name, &next);
    new
}

fn update<'b>(
    name: &str,
    weight: Tracer<'b>,
    gradient: Tracer<'b>,
    factors: [Tracer<'b>; 4],
    updates: Tracer<'b>,
) {
    let (builder, [clipping, step_size, square_scale, kept]) = (gradient.builder(), factors);
    let advance = |name: &str, old, new: Tracer<'b>| succeed(name, new.where_true(updates, old));
    let average = |at: usize, value: Tracer<'b>| {
        let name = format!("{}{name}", MOMENTS[at]);
        let old = builder.input(&name, weight.ty());
        advance(&name, old, old * BETAS[at] + value * (1.0 - BETAS[at]))
    };
    let gradient = gradient * clipping;
    let (mean, square) = (average(0, gradient), average(1, gradient * gradient));
    let change = step_size * mean / (root(square * square_scale) + EPSILON);
    let decays = gradient.shape().iter().filter(|it| it.as_constant() != Some(1)).count() > 1;
    advance(name, weight, if decays { weight * kept - change } else { weight - change });
}

/// A plain root would magnify subnormals, so the gradients' kernels could not flush them, and would be
/// several times slower.
fn root(x: Tracer) -> Tracer {
    (x + 1e-36).sqrt()
}

fn sum_of_squares(x: Tracer) -> Tracer {
    (x * x).sum(&(0..x.rank()).collect_vec()).reshape(&[])
}

fn kept_as(dtype: DType) -> DType {
    if dtype == DType::F64 { dtype } else { DType::F32 }
}

#[cfg(test)]
mod tests {
    use gradfuse::{Device, Options};

    use super::*;

    /// A step on the loss `sum(w * x)`, whose gradient is `x`.
    fn linear_step(boosted: &Tensors) -> Model {
        let builder = Builder::new();
        let [w, x] = ["w", "x"].map(|name| builder.input(name, Type::new(DType::F32, [2, 2])));
        builder.output(LOSS, (w * x).sum(&[0, 1]).reshape(&[]));
        step(&Model::from_graph(builder.finish().unwrap()).unwrap(), &["w"], boosted).unwrap()
    }

    /// The state after steps, each with the gradients of its pieces.
    fn trained(device: Device, boosted: &Tensors, steps: &[&[[f64; 4]]]) -> Vec<f64> {
        let mut options = Options::default();
        options.device = device;
        let program = linear_step(boosted).compile(&options).unwrap();
        let matrix = |values| Tensor::from_values(DType::F32, &[2, 2], values).unwrap();
        let mut first = first_state(&[("w".into(), matrix([1.0, 2.0, 3.0, 4.0]))].into()).unwrap();
        first.extend(first_sums(&first).unwrap());
        let mut state = program.state(&first, NEXT).unwrap();
        let optimizer = Optimizer::of_old_checkpoint("0.1 0 0.5 1").unwrap();
        let optimizer = Optimizer { new_class_boost: 3.0, ..optimizer };
        for (number, pieces) in (1..).zip(steps) {
            for (at, &gradient) in pieces.iter().enumerate() {
                let mut inputs =
                    optimizer.inputs(number, Position { batches: 0, in_epoch: 1 }).unwrap();
                inputs.extend(
                    place(Place { is_first: at == 0, is_last: at + 1 == pieces.len() }).unwrap(),
                );
                inputs.insert("x".into(), matrix(gradient));
                program.step(&mut state, &inputs).unwrap();
            }
        }
        let state = state.tensors(|name| !name.starts_with(SUM)).unwrap();
        state.values().rev().flat_map(|it| it.values()).map(|it| it.as_f64()).collect()
    }

    fn on_host(steps: &[&[[f64; 4]]]) -> Vec<f64> {
        trained(Device::Cpu, &Tensors::new(), steps)
    }

    #[test]
    fn the_gradients_of_pieces_add_up_before_they_are_clipped() {
        let (a, b, sum) = ([1.0, -4.0, 0.0, 0.5], [2.0, 3.5, 1.0, 0.5], [3.0, -0.5, 1.0, 1.0]);
        assert_eq!(on_host(&[&[a, b], &[b, a]]), on_host(&[&[sum], &[sum]]));
    }

    #[test]
    fn a_boosted_column_moves_further() {
        let marks = Tensor::from_values(DType::Bool, &[1, 2], [false, true]).unwrap();
        let got = trained(Device::Cpu, &[("w".into(), marks)].into(), &[&[[0.1; 4]]]);
        let expected = [0.95 - 0.1, 1.9 - 0.3, 2.85 - 0.1, 3.8 - 0.3];
        assert!(got.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-5), "{got:?}");
    }

    #[test]
    fn two_steps_are_those_of_pytorch() {
        // From `clip_grad_norm_` and `torch.optim.AdamW` in f64. Only the first step is clipped.
        let expected = [0.7289674, 1.9465345, 2.7819137, 3.4479942];
        for device in [Device::Cpu, Device::CudaSim] {
            let got = trained(
                device,
                &Tensors::new(),
                &[&[[3.0, -4.0, 0.0, 1.0]], &[[0.1, 0.2, -0.3, 0.0]]],
            );
            assert!(got.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-6), "{got:?}");
        }
    }

    #[test]
    fn a_weight_its_moments_and_the_sums_have_aliases() {
        assert_eq!(linear_step(&Tensors::new()).graph().aliases().len(), 3 + MOMENTS.len());
    }

    #[test]
    fn a_step_that_is_not_finite_changes_nothing() {
        let (good, bad) = ([1.0, 2.0, 0.5, 0.0], [1.0, f64::NAN, 1.0, 1.0]);
        assert_eq!(on_host(&[&[good], &[bad, good]]), on_host(&[&[good]]));
    }
}
