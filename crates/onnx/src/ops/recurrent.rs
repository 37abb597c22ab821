//! Ops that carry a state along an axis, as scans.

use gradfuse_import::SourceNode;
use gradfuse_import::lengths::renamed;
use gradfuse_import::ops::recurrent::{Activation, Cell, Direction, Weights, entry, step_counts};
use gradfuse_ir::{DType, Dim, Error, Result, Tracer, ensure, invalid};
use itertools::Itertools;

use super::quantization::widened;
use super::{Entry, Results, composite, contrib, op};
use crate::node::Node;

pub(super) const OPS: &[Entry] = &[
    op("CumProd", 26, |node| running(node, "cumprod")),
    op("CumSum", 11, |node| running(node, "cumsum")),
    op("LogCumSumExp", 29, |node| {
        node.composite("logcumsumexp", 1, &[("axis", node.int("axis")?.unwrap_or(0).into())])
    }),
    op("GRU", 7, |node| {
        let resets_last = node.flag("linear_before_reset", false)?;
        layer(node, Cell::Gru { update: 0, reset: 1, resets_last }, false)
    }),
    op("LSTM", 7, |node| layer(node, LSTM, false)),
    contrib("DynamicQuantizeLSTM", |node| layer(node, LSTM, true)),
    op("RNN", 7, |node| layer(node, Cell::Plain, false)),
];

const LSTM: Cell = Cell::Lstm { input: 0, output: 1, forget: 2, candidate: 3 };

fn running<'b>(node: &Node<'_, 'b>, composite: &str) -> Results<'b> {
    let attributes = [
        ("axis", node.number(1)?.as_i64().into()),
        ("exclusive", node.flag("exclusive", false)?.into()),
        ("reverse", node.flag("reverse", false)?.into()),
    ];
    node.composite(composite, 1, &attributes)
}

/// The input at `position`, as `[directions, rows, terms]`.
fn weights<'b>(
    node: &Node<'_, 'b>,
    is_quantized: bool,
    position: usize,
    shape: [&Dim; 3],
) -> Result<Weights<'b>> {
    node.required_name(position)?;
    let shape = shape.map(Dim::clone);
    if !is_quantized {
        return Ok(Weights { rows: shaped(node, position, &shape)?, scales: None });
    }
    let [scales, zeros] = [6, 7].map(|first| {
        let given = node.input(first + 2 * position)?;
        ensure!(matches!(given.rank(), 1 | 2), "it cannot quantise by {}", given.ty());
        Ok(given.reshape(&[given.count(&[0]), given.ty().elements().floor_div(&shape[0])]))
    });
    let bytes = widened(node.input(position)?)?.transpose(&[0, 2, 1]);
    let bytes =
        bytes.conform(&shape, &format!("input {position} must be the transpose of {shape:?}"))?;
    let rows = bytes - zeros?.cast(DType::I32).unsqueeze(&[2]);
    Ok(Weights { rows, scales: Some(scales?.broadcast(&shape[..2])) })
}

/// The activations of each direction in turn.
fn activations(node: &Node, cell: Cell, directions: usize) -> Result<Vec<Activation>> {
    let usual = cell.usual_activations().repeat(directions);
    // None of those below has a parameter.
    node.ignore("activation_alpha");
    node.ignore("activation_beta");
    let Some(names) = node.texts("activations")? else { return Ok(usual) };
    ensure!(names.len() >= usual.len(), "expected {} activations, got {names:?}", usual.len());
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

fn layer<'b>(node: &Node<'_, 'b>, cell: Cell, is_quantized: bool) -> Results<'b> {
    let (given, recurrent, builder) = (node.input(0)?, node.input(2)?.ty(), node.builder());
    let is_valid = given.dtype().is_float() && given.rank() == 3 && recurrent.rank() == 3;
    ensure!(is_valid, "expected floats of rank 3, got {} and {recurrent}", given.ty());
    if matches!(cell, Cell::Lstm { .. })
        && (node.has_input(7) || node.flag("input_forget", false)?)
    {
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
    let terms = &recurrent.shape[if is_quantized { 1 } else { 2 }];
    let hidden = node.int("hidden_size")?.map_or_else(|| terms.clone(), Dim::from);
    let (directions, gates) = (Dim::from(reversals.len()), Dim::from(cell.gates()));
    let dims = |lengths: &[&Dim]| lengths.iter().copied().cloned().collect_vec();

    let rows = |position, terms| {
        weights(node, is_quantized, position, [&directions, &(&gates * &hidden), terms])
    };
    let (weights, recurrent) = (rows(1, features)?, rows(2, &hidden)?);
    let biases = shaped(node, 3, &dims(&[&directions, &(&gates * &hidden * 2)]))?;
    let counts = step_counts(node, node.optional_input(4)?, [batch, steps])?;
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
        let own = |x| entry(x, direction);
        let biases = own(biases).reshape(&[2.into(), &gates * &hidden]);
        let layer = Direction {
            cell,
            activations: &activations[direction * cell.usual_activations().len()..],
            reverse,
            weights: [weights.map(own), recurrent.map(own)],
            biases: [entry(biases, 0), entry(biases, 1)],
            starts: starts.iter().copied().map(own).collect(),
        };
        // Each result has an axis for the direction.
        for (parts, part) in results.iter_mut().zip(layer.run(x, counts)?) {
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
