//! Attention and rotary embeddings, on tensors of `[batch, heads, positions, features]`.

use gradfuse_import::SourceNode;
use gradfuse_import::broadcast::aligned;
use gradfuse_import::ops::indexing::picked;
use gradfuse_ir::{DType, Dim, ReduceOp, Result, Tracer, Window, ensure, invalid};

use super::{Entry, Results, composite, op, positions};
use crate::node::Node;
use crate::proto::DataType;

pub(super) const OPS: &[Entry] =
    &[op("Attention", 23, attention), op("RotaryEmbedding", 23, rotate)];

const POSITIONS: usize = 2;
const FEATURES: usize = 3;
/// The last axis of the scores.
const KEYS: usize = 3;

/// An input of rank 3 has its heads side by side along its last axis.
fn in_heads<'b>(node: &Node<'_, 'b>, position: usize, count: &'static str) -> Result<Tracer<'b>> {
    let (x, heads) = (node.input(position)?, node.int(count)?);
    ensure!(x.dtype().is_float(), "expected floats, got {}", x.ty());
    let split = match (&x.shape()[..], heads) {
        ([_, _, _, _], _) => x,
        ([batch, length, features], Some(heads @ 1..)) => {
            let shape = [batch.clone(), length.clone(), heads.into(), features.floor_div(heads)];
            x.reshape(&shape).transpose(&[0, 2, 1, 3])
        }
        _ => return Err(invalid!("expected rank 4, or rank 3 and `{count}`, got {}", x.ty())),
    };
    node.builder().status().map(|()| split)
}

/// Gives a result the rank and the dtype of the node's first input.
fn like_first_input<'b>(node: &Node<'_, 'b>, y: Tracer<'b>) -> Result<Tracer<'b>> {
    node.builder().status()?;
    let (first, shape) = (node.input(0)?, y.shape());
    let joined = [shape[0].clone(), shape[POSITIONS].clone(), &shape[1] * &shape[FEATURES]];
    let y = if first.rank() == 3 { y.transpose(&[0, 2, 1, 3]).reshape(&joined) } else { y };
    Ok(y.cast(first.dtype()))
}

fn attention<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let with_past = |position, past| {
        let own = in_heads(node, position, "kv_num_heads")?;
        let past = node.optional_input(past)?;
        past.map_or(Ok(own), |past| node.builder().concat(&[past, own], POSITIONS))
    };
    let (queries, keys, values) =
        (in_heads(node, 0, "q_num_heads")?, with_past(1, 4)?, with_past(2, 5)?);
    let is_double = node.int("softmax_precision")? == Some(DataType::Double as i64);
    let dtype = if is_double { DType::F64 } else { queries.dtype().arithmetic() };

    let usual = 1.0 / node.builder().dim(&queries.shape()[FEATURES], dtype).sqrt();
    let scale = node.optional_float("scale")?.map_or(usual, |it| node.builder().scalar(it, dtype));
    let raw = by_groups(queries, keys.transpose(&[0, 1, 3, 2]))?.cast(dtype) * scale;
    let cap = node.float("softcap", 0.0)?;
    let capped = if cap > 0.0 { (raw / cap).tanh() * cap } else { raw };
    let (biased, shares) = match bias(node, capped)? {
        None => (capped, composite("softmax", &[capped])?),
        Some(bias) => {
            let [scores, bias] = aligned(node, [capped, bias])?;
            // A query that may see no key gives zeros.
            let is_blind = bias.reduce(ReduceOp::Max, &[KEYS]).eq(f64::NEG_INFINITY);
            let shares = composite("softmax", &[scores + bias.unless(is_blind, 0.0)])?;
            (scores + bias, shares.unless(is_blind, 0.0))
        }
    };
    node.builder().status()?;
    let y = like_first_input(node, by_groups(shares.cast(values.dtype()), values)?)?;
    let stage = node.int("qk_matmul_output_mode")?.unwrap_or(0);
    let shown = [raw, capped, biased, shares].get(stage as usize).copied();
    let shown = shown.ok_or_else(|| invalid!("`qk_matmul_output_mode` cannot be {stage}"))?;
    Ok(vec![y, keys, values, shown.cast(y.dtype())])
}

/// The product of each head of `a` with the head of `b` that its group shares.
fn by_groups<'b>(a: Tracer<'b>, b: Tracer<'b>) -> Result<Tracer<'b>> {
    let (mut grouped, groups) = (a.shape(), b.shape()[1].clone());
    let heads = grouped[1].clone();
    grouped.splice(1..2, [groups.clone(), heads.floor_div(groups)]);
    let (a, b) = (a.reshape(&grouped), b.unsqueeze(&[2]));
    a.builder().status()?;
    let product = composite("matmul", &[a, b])?;
    let mut shape = product.shape();
    shape.splice(1..3, [heads]);
    let product = product.reshape(&shape);
    a.builder().status().map(|()| product)
}

/// What the mask, the padding and the window add to the scores, if there is any of them.
fn bias<'b>(node: &Node<'_, 'b>, scores: Tracer<'b>) -> Result<Option<Tracer<'b>>> {
    node.builder().status()?;
    let (builder, shape) = (node.builder(), scores.shape());
    let unless_seen = |seen| builder.scalar(0, scores.dtype()).where_true(seen, f64::NEG_INFINITY);
    let (key, mut terms) = (positions(scores, KEYS), Vec::new());
    if let Some(mask) = node.optional_input(3)? {
        ensure!(mask.rank() <= 4, "the mask {} must broadcast to {}", mask.ty(), scores.ty());
        let mask = if mask.dtype() == DType::Bool { unless_seen(mask) } else { mask };
        let whole = Window::contiguous(0, &shape[KEYS]);
        let mask = mask.cast(scores.dtype()).with_rank(4);
        terms.push(mask.pad_axis(KEYS, whole, f64::NEG_INFINITY));
    }
    let past = node.optional_input(4)?.map_or(Dim::from(0), |past| past.shape()[POSITIONS].clone());
    let mut query = positions(scores, POSITIONS) + &past;
    if let Some(lengths) = node.optional_input(6)? {
        let lengths = lengths.conform(&shape[..1], "each sample must have one length")?;
        let lengths = lengths.unsqueeze(&[1, 2, 3]);
        query = query + lengths - &shape[POSITIONS];
        terms.push(unless_seen(key.lt(lengths)));
    }
    let [left, right] = [node.int("left_window_size")?, node.int("right_window_size")?];
    let right = if node.flag("is_causal", false)? { Some(0) } else { right };
    for (distance, most) in [(query - key, left), (key - query, right)] {
        terms.extend(most.filter(|&most| most >= 0).map(|most| unless_seen(distance.le(most))));
    }
    let add = |sum: Option<Tracer<'b>>, term| {
        sum.map_or(Ok(term), |sum| aligned(node, [sum, term]).map(|[a, b]| a + b)).map(Some)
    };
    terms.into_iter().try_fold(None, add)
}

fn rotate<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let (x, builder) = (in_heads(node, 0, "num_heads")?, node.builder());
    let features = &x.shape()[FEATURES];
    let rotated = node.int("rotary_embedding_dim")?.filter(|&count| count != 0);
    let rotated = rotated.map_or_else(|| features.clone(), Dim::from);
    let pairs = rotated.floor_div(2);
    builder.require(&(&pairs * 2), &rotated, "the number of rotated features must be even")?;
    let (second, step, pair_axis) = match node.flag("interleaved", false)? {
        true => (1.into(), 2, FEATURES + 1),
        false => (pairs.clone(), 1, FEATURES),
    };
    let half = |start| x.slice_axis(FEATURES, Window { start, length: pairs.clone(), step });
    let table = |position| -> Result<_> {
        let table = node.input(position)?;
        let ids = node.optional_input(3)?.filter(|_| table.rank() > 0);
        let rows = ids.map_or(Ok(table), |ids| picked(node, table, ids, 0))?;
        ensure!(rows.rank() == 3, "expected a row of angles for each token, got {}", rows.ty());
        Ok(rows.unsqueeze(&[1]))
    };
    let [a, b, cos, sin] = aligned(node, [half(0.into()), half(second), table(1)?, table(2)?])?;
    let turned = [a * cos - b * sin, a * sin + b * cos].map(|part| part.unsqueeze(&[pair_axis]));
    builder.status()?;
    let mut shape = a.shape();
    shape[FEATURES] = rotated.clone();
    let mut y = builder.concat(&turned, pair_axis)?.reshape(&shape);
    if rotated != *features {
        let rest = x.slice_axis(FEATURES, Window::contiguous(&rotated, features - &rotated));
        y = builder.concat(&[y, rest], FEATURES)?;
    }
    Ok(vec![like_first_input(node, y)?])
}
