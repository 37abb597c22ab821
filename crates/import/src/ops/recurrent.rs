//! One direction of an RNN, a GRU or an LSTM, as a scan.

use gradfuse_ir::{DType, Dim, Result, ScanOperands, Tracer, Window};
use itertools::{Itertools, chain};

use super::quantization::quantized_dynamically;
use crate::SourceNode;

/// Formats stack a cell's gates in different orders, so each gate is given by its position.
#[derive(Clone, Copy)]
pub enum Cell {
    Plain,
    /// The candidate comes last. `resets_last` applies the reset gate after the product, as PyTorch does.
    Gru {
        update: usize,
        reset: usize,
        resets_last: bool,
    },
    Lstm {
        input: usize,
        forget: usize,
        candidate: usize,
        output: usize,
    },
}

pub type Activation = for<'s> fn(Tracer<'s>) -> Result<Tracer<'s>>;

/// Rows of weights along the last axis.
#[derive(Clone, Copy)]
pub struct Weights<'b> {
    /// Floats, or bytes less their zero points.
    pub rows: Tracer<'b>,
    /// For bytes, that of each row. They quantise what they multiply: the whole input, and each
    /// sample's state.
    pub scales: Option<Tracer<'b>>,
}

pub struct Direction<'a, 'b> {
    pub cell: Cell,
    pub activations: &'a [Activation],
    pub reverse: bool,
    /// `[gates * hidden, features]` for the input, and `[gates * hidden, hidden]` for the state.
    pub weights: [Weights<'b>; 2],
    /// `[gates * hidden]` for each.
    pub biases: [Tracer<'b>; 2],
    /// Each is `[batch, hidden]`.
    pub starts: Vec<Tracer<'b>>,
}

impl<'b> Direction<'_, 'b> {
    /// From `[batch, steps, features]` to `[batch, steps, hidden]`, and then the last states.
    pub fn run(self, x: Tracer<'b>, counts: Tracer<'b>) -> Result<Vec<Tracer<'b>>> {
        let Self { cell, activations, reverse, weights: [weights, recurrent], biases, starts } =
            self;
        let (batch, steps) = (x.count(&[0]), x.count(&[1]));
        let gates = [cell.gates().into(), starts[0].count(&[1])];
        let by_gate = |x: Tracer<'b>| x.reshape(&[&gates, &x.shape()[1..]].concat());
        let projected = weights.apply(x, "btk,nk->btn")?;
        let projected =
            projected.reshape(&[[batch.clone(), steps.clone()], gates.clone()].concat());
        let recurrent = recurrent.map(by_gate);
        let captured = chain([by_gate(biases[1]), recurrent.rows], recurrent.scales);
        let for_each_sample =
            |x: Tracer<'b>| x.broadcast(&[vec![batch.clone()], x.shape()].concat());
        let operands = ScanOperands {
            counts,
            steps,
            reverse,
            carries: &starts,
            sequences: &[projected + by_gate(biases[0])],
            captured: &captured.map(for_each_sample).collect_vec(),
        };
        let mut scanned = x.builder().scan(operands, |_, inputs| {
            let (states, others) = inputs.split_at(cell.states());
            let weights = Weights { rows: others[2], scales: others.get(3).copied() };
            let next = cell.step(states, [others[0], others[1]], weights, activations)?;
            Ok([&next[..], &next[..1]].concat())
        })?;
        scanned.rotate_right(1);
        Ok(scanned)
    }
}

/// The steps of each sample: those that are `given`, which a run checks, or else all.
pub fn step_counts<'b>(
    node: &dyn SourceNode<'b>,
    given: Option<Tracer<'b>>,
    [batch, steps]: [&Dim; 2],
) -> Result<Tracer<'b>> {
    let (builder, shape) = (node.builder(), [batch.clone()]);
    let Some(given) = given else { return Ok(builder.dim(steps, DType::I64).broadcast(&shape)) };
    let counts = given.conform(&shape, "each sample must have one length")?;
    let complaint = "the sequence length {value} is not between 0 and {limit}";
    let is_valid = counts.ge(0) & counts.le(steps);
    builder.check(is_valid, counts, &format!("{}: {complaint}", node.place()), steps);
    Ok(counts)
}

/// One entry of the first axis.
pub fn entry(x: Tracer, index: usize) -> Tracer {
    x.slice_axis(0, Window::contiguous(index, 1)).squeeze(&[0])
}

impl<'b> Weights<'b> {
    pub fn map(self, view: impl Fn(Tracer<'b>) -> Tracer<'b>) -> Self {
        Self { rows: view(self.rows), scales: self.scales.map(view) }
    }

    /// `x` is the first operand of the `contraction`.
    fn apply(self, x: Tracer<'b>, contraction: &str) -> Result<Tracer<'b>> {
        let Some(scales) = self.scales else {
            return Ok(x.contract(self.rows, contraction.parse()?));
        };
        let [bytes, scale, zero] = quantized_dynamically(x);
        let centred = bytes.cast(DType::I32) - zero.cast(DType::I32);
        Ok(centred.contract(self.rows, contraction.parse()?).cast(x.dtype()) * (scale * scales))
    }
}

impl Cell {
    pub fn gates(self) -> usize {
        match self {
            Self::Plain => 1,
            Self::Gru { .. } => 3,
            Self::Lstm { .. } => 4,
        }
    }

    pub fn states(self) -> usize {
        if matches!(self, Self::Lstm { .. }) { 2 } else { 1 }
    }

    pub fn usual_activations(self) -> Vec<Activation> {
        let (sigmoid, tanh): (Activation, Activation) = (|x| Ok(x.sigmoid()), |x| Ok(x.tanh()));
        match self {
            Self::Plain => vec![tanh],
            Self::Gru { .. } => vec![sigmoid, tanh],
            Self::Lstm { .. } => vec![sigmoid, tanh, tanh],
        }
    }

    /// The next states of one sample. `x` is `[gates, hidden]`: what the input adds to each gate.
    fn step<'s>(
        self,
        states: &[Tracer<'s>],
        [x, bias]: [Tracer<'s>; 2],
        weights: Weights<'s>,
        activations: &[Activation],
    ) -> Result<Vec<Tracer<'s>>> {
        let (h, activate) = (states[0], |which: usize, x| activations[which](x));
        // The gates that take `h` as it is share one product.
        let count =
            self.gates() - usize::from(matches!(self, Self::Gru { resets_last: false, .. }));
        let sharing = weights.map(|it| it.slice_axis(0, Window::contiguous(0, count)));
        let shared = sharing.apply(h, "k,gnk->gn")?;
        let recurrent = |gate| entry(shared, gate) + entry(bias, gate);
        let gate = |gate, which| activate(which, entry(x, gate) + recurrent(gate));
        Ok(match self {
            Self::Plain => vec![gate(0, 0)?],
            Self::Gru { update, reset, resets_last } => {
                let (update, reset) = (gate(update, 0)?, gate(reset, 0)?);
                let old = match resets_last {
                    true => reset * recurrent(2),
                    false => {
                        weights.map(|it| entry(it, 2)).apply(reset * h, "k,nk->n")? + entry(bias, 2)
                    }
                };
                vec![(1.0 - update) * activate(1, entry(x, 2) + old)? + update * h]
            }
            Self::Lstm { input, forget, candidate, output } => {
                let (input, output, forget) = (gate(input, 0)?, gate(output, 0)?, gate(forget, 0)?);
                let memory = forget * states[1] + input * gate(candidate, 1)?;
                vec![output * activate(2, memory)?, memory]
            }
        })
    }
}
