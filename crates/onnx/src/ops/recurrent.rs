//! Ops that carry a state along an axis, as scans.

use gradfuse_ir::{DType, Dim, Error, Result, ScanOperands, Tracer, Window, ensure, invalid};
use itertools::{Itertools, chain};

use super::quantization::{quantized_dynamically, widened};
use super::{Entry, Results, composite, contrib, op};
use crate::lengths::renamed;
use crate::node::Node;

pub(super) const OPS: &[Entry] = &[
    op("CumProd", 26, |node| running(node, "cumprod")),
    op("CumSum", 11, |node| running(node, "cumsum")),
    op("LogCumSumExp", 29, |node| {
        node.composite("logcumsumexp", 1, &[("axis", node.int("axis")?.unwrap_or(0).into())])
    }),
    op("GRU", 7, |node| {
        let resets_last = node.flag("linear_before_reset", false)?;
        layer(node, Cell::Gru { resets_last })
    }),
    op("LSTM", 7, |node| layer(node, Cell::Lstm)),
    contrib("DynamicQuantizeLSTM", |node| layer(node, Cell::QuantizedLstm)),
    op("RNN", 7, |node| layer(node, Cell::Plain)),
];

fn running<'b>(node: &Node<'_, 'b>, composite: &str) -> Results<'b> {
    let attributes = [
        ("axis", node.number(1)?.as_i64().into()),
        ("exclusive", node.flag("exclusive", false)?.into()),
        ("reverse", node.flag("reverse", false)?.into()),
    ];
    node.composite(composite, 1, &attributes)
}

#[derive(Clone, Copy, PartialEq)]
enum Cell {
    Plain,
    /// `resets_last` applies the reset gate after the product, as PyTorch does.
    Gru {
        resets_last: bool,
    },
    Lstm,
    /// Its weights are bytes, and it quantises what they multiply: the whole input, and each sample's state.
    QuantizedLstm,
}

/// Rows of weights along the last axis.
#[derive(Clone, Copy)]
struct Weights<'b> {
    /// Floats, or bytes less their zero points.
    rows: Tracer<'b>,
    /// For bytes, that of each row.
    scales: Option<Tracer<'b>>,
}

impl<'b> Weights<'b> {
    /// The input at `position`, as `[directions, rows, terms]`.
    fn of(node: &Node<'_, 'b>, cell: Cell, position: usize, shape: [&Dim; 3]) -> Result<Self> {
        ensure!(node.has_input(position), "the input at position {position} is missing");
        let shape = shape.map(Dim::clone);
        if cell != Cell::QuantizedLstm {
            return Ok(Self { rows: shaped(node, position, &shape)?, scales: None });
        }
        let [scales, zeros] = [6, 7].map(|first| {
            let given = node.input(first + 2 * position)?;
            ensure!(matches!(given.rank(), 1 | 2), "it cannot quantise by {}", given.ty());
            Ok(given.reshape(&[given.count(&[0]), given.ty().elements().floor_div(&shape[0])]))
        });
        let bytes = widened(node.input(position)?)?.transpose(&[0, 2, 1]);
        let bytes = bytes
            .conform(&shape, &format!("input {position} must be the transpose of {shape:?}"))?;
        let rows = bytes - zeros?.cast(DType::I32).unsqueeze(&[2]);
        Ok(Self { rows, scales: Some(scales?.broadcast(&shape[..2])) })
    }

    fn map(self, view: impl Fn(Tracer<'b>) -> Tracer<'b>) -> Self {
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

type Activation = for<'s> fn(Tracer<'s>) -> Result<Tracer<'s>>;

impl Cell {
    fn gates(self) -> usize {
        match self {
            Self::Plain => 1,
            Self::Gru { .. } => 3,
            Self::Lstm | Self::QuantizedLstm => 4,
        }
    }

    fn is_lstm(self) -> bool {
        matches!(self, Self::Lstm | Self::QuantizedLstm)
    }

    fn states(self) -> usize {
        if self.is_lstm() { 2 } else { 1 }
    }

    fn default_activations(self) -> &'static [&'static str] {
        match self {
            Self::Plain => &["tanh"],
            Self::Gru { .. } => &["sigmoid", "tanh"],
            Self::Lstm | Self::QuantizedLstm => &["sigmoid", "tanh", "tanh"],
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
        let count = self.gates() - usize::from(self == Self::Gru { resets_last: false });
        let sharing = weights.map(|it| it.slice_axis(0, Window::contiguous(0, count)));
        let shared = sharing.apply(h, "k,gnk->gn")?;
        let recurrent = |gate| entry(shared, gate) + entry(bias, gate);
        let gate = |gate, which| activate(which, entry(x, gate) + recurrent(gate));
        Ok(match self {
            Self::Plain => vec![gate(0, 0)?],
            Self::Gru { resets_last } => {
                let (update, reset) = (gate(0, 0)?, gate(1, 0)?);
                let old = match resets_last {
                    true => reset * recurrent(2),
                    false => {
                        weights.map(|it| entry(it, 2)).apply(reset * h, "k,nk->n")? + entry(bias, 2)
                    }
                };
                vec![(1.0 - update) * activate(1, entry(x, 2) + old)? + update * h]
            }
            Self::Lstm | Self::QuantizedLstm => {
                let (input, output, forget) = (gate(0, 0)?, gate(1, 0)?, gate(2, 0)?);
                let memory = forget * states[1] + input * gate(3, 1)?;
                vec![output * activate(2, memory)?, memory]
            }
        })
    }
}

/// One entry of the first axis.
fn entry(x: Tracer, index: usize) -> Tracer {
    x.slice_axis(0, Window::contiguous(index, 1)).squeeze(&[0])
}

/// The activations of each direction in turn.
fn activations(node: &Node, cell: Cell, directions: usize) -> Result<Vec<Activation>> {
    let defaults = cell.default_activations().repeat(directions);
    let given = node.texts("activations")?;
    // None of those below has a parameter.
    node.ignore("activation_alpha");
    node.ignore("activation_beta");
    let names = given.unwrap_or_else(|| defaults.iter().map(ToString::to_string).collect());
    ensure!(
        names.len() >= defaults.len(),
        "expected {} activations, got {names:?}",
        defaults.len()
    );
    let activation = |name: &String| -> Result<Activation> {
        match &*name.to_lowercase() {
            "relu" => Ok(|x| composite("relu", &[x])),
            "sigmoid" => Ok(|x| Ok(x.sigmoid())),
            "tanh" => Ok(|x| Ok(x.tanh())),
            _ => Err(Error::Unsupported(format!("the activation {name:?} is not supported"))),
        }
    };
    names.iter().map(activation).collect()
}

/// An input that must have this shape, in the dtype of arithmetic. One that is left out is zero.
fn shaped<'b>(node: &Node<'_, 'b>, position: usize, shape: &[Dim]) -> Result<Tracer<'b>> {
    let dtype = node.input(0)?.dtype().arithmetic();
    let Some(given) = node.optional_input(position)? else {
        return Ok(node.builder().scalar(0, dtype).broadcast(shape));
    };
    let reason =
        || format!("input {position} must have the shape {shape:?}, but is {}", given.ty());
    ensure!(given.rank() == shape.len(), "{}", reason());
    Ok(renamed(given, shape, reason)?.cast(dtype))
}

fn layer<'b>(node: &Node<'_, 'b>, cell: Cell) -> Results<'b> {
    let (given, recurrent, builder) = (node.input(0)?, node.input(2)?.ty(), node.builder());
    let is_valid = given.dtype().is_float() && given.rank() == 3 && recurrent.rank() == 3;
    ensure!(is_valid, "expected floats of rank 3, got {} and {recurrent}", given.ty());
    if cell.is_lstm() && (node.has_input(7) || node.flag("input_forget", false)?) {
        return Err(Error::Unsupported("peepholes and `input_forget` are not supported".into()));
    }
    let reversals: &[bool] = match &*node.text("direction", "forward")?.to_lowercase() {
        "forward" => &[false],
        "reverse" => &[true],
        "bidirectional" => &[false, true],
        other => return Err(invalid!("`direction` cannot be {other:?}")),
    };
    let is_batch_first = node.flag("layout", false)?;
    let x = given.transpose(if is_batch_first { &[0, 1, 2] } else { &[1, 0, 2] });
    let x = x.cast(x.dtype().arithmetic());
    let [batch, steps, features] = &x.shape()[..] else { unreachable!("the rank is 3") };
    let terms = &recurrent.shape[if cell == Cell::QuantizedLstm { 1 } else { 2 }];
    let hidden = node.int("hidden_size")?.map_or_else(|| terms.clone(), Dim::from);
    let (directions, gates) = (Dim::from(reversals.len()), Dim::from(cell.gates()));
    let dims = |lengths: &[&Dim]| lengths.iter().copied().cloned().collect_vec();

    let weights = Weights::of(node, cell, 1, [&directions, &(&gates * &hidden), features])?;
    let recurrent = Weights::of(node, cell, 2, [&directions, &(&gates * &hidden), &hidden])?;
    let biases = shaped(node, 3, &dims(&[&directions, &(&gates * &hidden * 2)]))?;
    let counts = match node.optional_input(4)? {
        Some(given) => {
            let counts = given.conform(&dims(&[batch]), "each sample must have one length")?;
            let complaint = "the sequence length {value} is not between 0 and {limit}";
            let is_valid = counts.ge(0) & counts.le(steps);
            builder.check(is_valid, counts, &format!("{}: {complaint}", node.place()), steps);
            counts
        }
        None => builder.dim(steps, DType::I64).broadcast(&dims(&[batch])),
    };
    let starts = (5..5 + cell.states()).map(|position| match is_batch_first {
        true => {
            Ok(shaped(node, position, &dims(&[batch, &directions, &hidden]))?.transpose(&[1, 0, 2]))
        }
        false => shaped(node, position, &dims(&[&directions, batch, &hidden])),
    });
    let starts: Vec<_> = starts.collect::<Result<_>>()?;
    let activations = activations(node, cell, reversals.len())?;
    builder.status()?;

    let mut results = vec![Vec::new(); 1 + cell.states()];
    for (direction, &reverse) in reversals.iter().enumerate() {
        let biases = entry(biases, direction).reshape(&dims(&[&2.into(), &gates, &hidden]));
        let projected = weights.map(|it| entry(it, direction)).apply(x, "btk,nk->btn")?;
        let by_gate =
            |x: Tracer<'b>| x.reshape(&[&dims(&[&gates, &hidden]), &x.shape()[1..]].concat());
        let recurrent = recurrent.map(|it| by_gate(entry(it, direction)));
        let captured = chain([entry(biases, 1), recurrent.rows], recurrent.scales);
        let for_each_sample = |x: Tracer<'b>| x.broadcast(&[dims(&[batch]), x.shape()].concat());
        let operands = ScanOperands {
            counts,
            steps: steps.clone(),
            reverse,
            carries: &starts.iter().map(|&start| entry(start, direction)).collect_vec(),
            sequences: &[
                projected.reshape(&dims(&[batch, steps, &gates, &hidden])) + entry(biases, 0)
            ],
            captured: &captured.map(for_each_sample).collect_vec(),
        };
        let own = &activations[direction * cell.default_activations().len()..];
        let mut scanned = builder.scan(operands, |_, inputs| {
            let (states, others) = inputs.split_at(cell.states());
            let weights = Weights { rows: others[2], scales: others.get(3).copied() };
            let next = cell.step(states, [others[0], others[1]], weights, own)?;
            Ok([&next[..], &next[..1]].concat())
        })?;
        // ONNX gives the sequence before the last states, each with an axis for the direction.
        scanned.rotate_right(1);
        for (parts, part) in results.iter_mut().zip(scanned) {
            parts.push(part.unsqueeze(&[part.rank() - 1]));
        }
    }
    let joined = |parts: &Vec<Tracer<'b>>| {
        let whole = builder.concat(parts, parts[0].rank() - 2)?.cast(given.dtype());
        Ok(match (is_batch_first, whole.rank()) {
            (true, _) => whole,
            (false, 4) => whole.transpose(&[1, 2, 0, 3]),
            (false, _) => whole.transpose(&[1, 0, 2]),
        })
    };
    results.iter().map(joined).collect()
}
