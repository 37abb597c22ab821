//! Ops that go along time: RNN, GRU and LSTM stacks, running sums and products, and the CTC loss.

use gradfuse_import::SourceNode;
use gradfuse_import::lengths::renamed;
use gradfuse_import::ops::recurrent::{Activation, Cell, Direction, Weights, entry, step_counts};
use gradfuse_import::ops::{composite, flattened};
use gradfuse_ir::{Dim, Tracer, ensure, invalid};
use itertools::{Itertools, chain};

use super::{Line, Many, One, apply, many, op, unsupported};
use crate::node::Node;

pub(super) const OPS: &[Line] = &[
    op("cumprod", |node| {
        let x = node.input(0)?;
        Ok(running(node, "cumprod", x.with_rank(1), node.int("dim", -1)?)?.reshape(&x.shape()))
    }),
    op("cumsum(X, axis)", |node| {
        let (axis, x) = (node.number(1)?.as_i64(), node.input(0)?);
        running(node, "cumsum", if node.flag("flatten", false)? { flattened(x) } else { x }, axis)
    }),
    many("rnn(Input, PreState, WeightList, SequenceLength) -> Out, DropoutState, State", rnn),
    op("warpctc(Logits, Label, LogitsLength, LabelLength) -> Loss", |node| {
        if !(node.has_input(2) && node.has_input(3)) {
            return Err(unsupported("the form without lengths, for LoD tensors,"));
        }
        let settings = [
            ("blank", node.int("blank", 0)?.into()),
            ("time_major", true.into()),
            ("norm_by_times", node.flag("norm_by_times", false)?.into()),
        ];
        let operands =
            [node.input(0)?, node.input(1)?, flattened(node.input(2)?), flattened(node.input(3)?)];
        Ok(node.builder().composite("ctc_loss", &operands.map(Some), &settings)?[0].unsqueeze(&[1]))
    }),
];

fn running<'b>(node: &Node, name: &str, x: Tracer<'b>, axis: i64) -> One<'b> {
    let settings = [
        ("axis", axis.into()),
        ("exclusive", node.flag("exclusive", false)?.into()),
        ("reverse", node.flag("reverse", false)?.into()),
    ];
    apply(name, x, &settings)
}

/// The list of weights has two matrices for each direction of each layer, and then their two biases.
fn rnn<'b>(node: &Node<'_, 'b>) -> Many<'b> {
    let (given, starts, list) = (node.input(0)?, node.tensors(1)?, node.tensors(2)?);
    ensure!(
        given.dtype().is_float() && given.rank() == 3,
        "expected floats of rank 3, got {}",
        given.ty()
    );
    if !node.flag("is_test", false)? && node.float("dropout_prob", 0.0)? > 0.0 {
        return Err(unsupported("a dropout that was saved in training mode"));
    }
    let mode = node.text("mode", "LSTM")?;
    let cell = match mode {
        "LSTM" => Cell::Lstm { input: 0, forget: 1, candidate: 2, output: 3 },
        "GRU" => Cell::Gru { reset: 0, update: 1, resets_last: true },
        "RNN_TANH" | "RNN_RELU" => Cell::Plain,
        _ => return Err(invalid!("`mode` cannot be {mode:?}")),
    };
    let relu: Activation = |x| composite("relu", &[x]);
    let activations = &if mode == "RNN_RELU" { vec![relu] } else { cell.usual_activations() };
    let directions = 1 + usize::from(node.flag("is_bidirec", false)?);
    let (layers, hidden) = (node.int("num_layers", 1)?, node.int("hidden_size", 0)?);
    let cells = list.len() / 4;
    ensure!(
        layers > 0 && list.len() as i128 == 4 * i128::from(layers) * directions as i128,
        "{layers} layers cannot have {} weights",
        list.len()
    );
    ensure!(starts.len() == cell.states(), "{mode} cannot have {} states", starts.len());

    let (builder, dtype) = (node.builder(), given.dtype().arithmetic());
    let shaped = |x: Tracer<'b>, shape: &[&Dim]| {
        let shape = shape.iter().copied().cloned().collect_vec();
        let reason = || format!("expected the shape {shape:?}, got {}", x.ty());
        ensure!(x.rank() == shape.len(), "{}", reason());
        let x = renamed(x, &shape, reason)?.cast(dtype);
        builder.status().map(|()| x)
    };
    let (mut x, hidden) = (given.transpose(&[1, 0, 2]).cast(dtype), &Dim::from(hidden));
    let (batch, rows) = (&x.count(&[0]), &(hidden * cell.gates() as i64));
    let counts = step_counts(node, node.optional_input(3)?, [batch, &x.count(&[1])])?;
    let starts: Vec<_> =
        starts.iter().map(|&it| shaped(it, &[&cells.into(), batch, hidden])).try_collect()?;
    let mut ends = vec![Vec::new(); starts.len()];
    for first in (0..cells).step_by(directions) {
        let mut sequences = Vec::new();
        for at in first..first + directions {
            let matrix = |which, terms| shaped(list[2 * at + which], &[rows, terms]);
            let bias = |which| shaped(list[2 * (cells + at) + which], &[rows]);
            let matrices = [matrix(0, &x.count(&[2]))?, matrix(1, hidden)?];
            let direction = Direction {
                cell,
                activations,
                reverse: at > first,
                weights: matrices.map(|rows| Weights { rows, scales: None }),
                biases: [bias(0)?, bias(1)?],
                starts: starts.iter().map(|&it| entry(it, at)).collect(),
            };
            let results = direction.run(x, counts)?;
            sequences.push(results[0]);
            ends.iter_mut().zip(&results[1..]).for_each(|(all, it)| all.push(it.unsqueeze(&[0])));
        }
        x = builder.concat(&sequences, 2)?;
    }
    let dropout_state = builder.scalar(0, dtype);
    let ends: Vec<_> = ends.iter().map(|parts| builder.concat(parts, 0)).try_collect()?;
    let results = chain([x.transpose(&[1, 0, 2]), dropout_state], ends);
    Ok(results.map(|it| it.cast(given.dtype())).collect())
}
