//! ONNX Runtime's own attention ops, on tensors of `[batch, heads, positions, features]`.

use gradfuse_import::SourceNode;
use gradfuse_import::broadcast::{aligned, aligned_before};
use gradfuse_ir::{DType, Dim, Error, Result, Tracer, Window, ensure};

use super::quantization::{Along, centred};
use super::{Entry, Results, composite, contrib, positions};
use crate::node::Node;

pub(super) const OPS: &[Entry] = &[
    contrib("Attention", |node| {
        let x = node.input(0)?;
        let project = |columns| composite("matmul", &[x, node.input(1)?.slice_axis(1, columns)]);
        attention(node, project, 4, [3, 5])
    }),
    contrib("MultiHeadAttention", multi_head_attention),
    contrib("QAttention", quantized_attention),
];

const POSITIONS: usize = 2;
/// The last axis of the scores.
const KEYS: usize = 3;

fn quantized_attention<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let (x, weights) = (centred(node, 0, 6, Along::Rows)?, centred(node, 1, 7, Along::Columns)?);
    let scale = node.input(3)?.reshape(&[]) * node.input(4)?;
    let project = |columns: Window| {
        let sums = composite("matmul", &[x, weights.slice_axis(1, columns.clone())])?;
        let scale = if scale.ty().elements().is(1) { scale } else { scale.slice_axis(0, columns) };
        Ok(sums.cast(scale.dtype()) * scale)
    };
    attention(node, project, 8, [5, 9])
}

/// `project` multiplies its input by some columns of its weights. The rest are positions of inputs.
fn attention<'b>(
    node: &Node<'_, 'b>,
    project: impl Fn(Window) -> Result<Tracer<'b>>,
    past: usize,
    mask_and_bias: [usize; 2],
) -> Results<'b> {
    for unsupported in ["do_rotary", "past_present_share_buffer"] {
        if node.flag(unsupported, false)? {
            return Err(Error::Unsupported(format!("`{unsupported}` is not supported")));
        }
    }
    node.ignore("rotary_embedding_dim");
    let (x, weights) = (node.input(0)?, node.input(1)?);
    ensure!(
        x.rank() == 3 && weights.rank() == 2,
        "it cannot project {} by {}",
        x.ty(),
        weights.ty()
    );
    let widths = match node.ints("qkv_hidden_sizes")? {
        Some(widths) => widths.into_iter().map(Dim::from).collect(),
        None => vec![weights.count(&[1]).floor_div(3); 3],
    };
    ensure!(widths.len() == 3, "`qkv_hidden_sizes` must have 3 entries, got {widths:?}");
    let columns = |part: usize| {
        Window::contiguous(widths[..part].iter().cloned().sum::<Dim>(), &widths[part])
    };
    let parts = (0..widths.len()).map(|part| project(columns(part)));
    let [queries, keys, values] = in_heads(node, &parts.collect::<Result<Vec<_>>>()?, 2)?;
    let past = node.optional_input(past)?.map(|past| {
        ensure!(past.rank() == 5, "the past must have rank 5, got {}", past.ty());
        Ok([0, 1].map(|which| past.slice_axis(0, Window::contiguous(which, 1)).squeeze(&[0])))
    });
    let [y, keys, values] =
        attended(node, [queries, keys, values], past.transpose()?, mask_and_bias)?;
    let present = (node.output_count() > 1)
        .then(|| node.builder().concat(&[keys, values].map(|it| it.unsqueeze(&[0])), 0));
    Ok([y].into_iter().chain(present.transpose()?).collect())
}

fn multi_head_attention<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    if !(node.has_input(1) && node.has_input(2)) {
        return Err(Error::Unsupported("packed queries, keys and values are not supported".into()));
    }
    let operands = in_heads(node, &[node.input(0)?, node.input(1)?, node.input(2)?], 3)?;
    let past = node.optional_input(6)?.zip(node.optional_input(7)?).map(Into::into);
    Ok(attended(node, operands, past, [4, 5])?.into())
}

/// Adds the bias at `bias` to the queries, keys and values. Those that are in heads have theirs already.
fn in_heads<'b>(node: &Node<'_, 'b>, given: &[Tracer<'b>], bias: usize) -> Result<[Tracer<'b>; 3]> {
    let (heads, bias, mut start) =
        (node.required_int("num_heads")?, node.optional_input(bias)?, Dim::from(0));
    ensure!(heads > 0, "`num_heads` must be positive, got {heads}");
    let mut split = |x: Tracer<'b>| {
        ensure!(
            matches!(x.rank(), 3 | 4) && x.dtype().is_float(),
            "expected floats of rank 3 or 4, got {}",
            x.ty()
        );
        let width = x.count(if x.rank() == 3 { &[2] } else { &[1, 3] });
        let own = Window::contiguous(&start, &width);
        start = &start + &width;
        if x.rank() == 4 {
            return Ok(x);
        }
        let x = bias.map_or(x, |bias| x + bias.slice_axis(0, own));
        let shape = [x.count(&[0]), x.count(&[1]), heads.into(), width.floor_div(heads)];
        Ok(x.reshape(&shape).transpose(&[0, 2, 1, 3]))
    };
    let all = [split(given[0])?, split(given[1])?, split(given[2])?];
    node.builder().status().map(|()| all)
}

/// Gives the result, and the keys and values with their past. The last are the positions of two inputs.
fn attended<'b>(
    node: &Node<'_, 'b>,
    [queries, mut keys, mut values]: [Tracer<'b>; 3],
    past: Option<[Tracer<'b>; 2]>,
    [mask, bias]: [usize; 2],
) -> Result<[Tracer<'b>; 3]> {
    let (builder, dtype) = (node.builder(), queries.dtype().arithmetic());
    let new_keys = keys.count(&[POSITIONS]);
    if let Some([past_keys, past_values]) = past {
        keys = builder.concat(&[past_keys, keys], POSITIONS)?;
        values = builder.concat(&[past_values, values], POSITIONS)?;
    }
    let product = |a, b| composite("matmul", &aligned_before(node, [a, b], 2)?);
    let raw = product(queries, keys.transpose(&[0, 1, 3, 2]))?.cast(dtype);
    let mut scores = match node.float("scale", 0.0)? {
        0.0 => raw / builder.dim(queries.count(&[3]), dtype).sqrt(),
        scale => raw * scale,
    };
    let hidden = builder.scalar(node.float("mask_filter_value", -10000.0)?, dtype);
    let mask =
        node.optional_input(mask)?.map(|mask| seen_by_mask(node, mask, scores)).transpose()?;
    let terms = [mask.map(|is_seen| hidden.unless(is_seen, 0.0)), node.optional_input(bias)?];
    for term in terms.into_iter().flatten() {
        scores = aligned(node, [scores, term.cast(dtype)]).map(|[scores, term]| scores + term)?;
    }
    if node.flag("unidirectional", false)? {
        builder.require(
            &queries.count(&[POSITIONS]),
            &new_keys,
            "`unidirectional` needs a key for each query",
        )?;
        let own = positions(scores, POSITIONS) + &(keys.count(&[POSITIONS]) - new_keys);
        scores = scores.where_true(positions(scores, KEYS).le(own), f64::from(f32::MIN));
    }
    builder.status()?;
    let y = product(composite("softmax", &[scores])?.cast(values.dtype()), values)?;
    let joined = [y.count(&[0]), y.count(&[POSITIONS]), y.count(&[1, 3])];
    Ok([y.transpose(&[0, 2, 1, 3]).reshape(&joined), keys, values])
}

/// A vector has each sample's end, and perhaps then each one's start. Otherwise it has a 1 for each key
/// that is seen.
fn seen_by_mask<'b>(node: &Node, mask: Tracer<'b>, scores: Tracer<'b>) -> Result<Tracer<'b>> {
    let (batch, keys) = (scores.count(&[0]), positions(scores, KEYS));
    let bounds = |start: &Dim| {
        mask.cast(DType::I64).slice_axis(0, Window::contiguous(start, &batch)).unsqueeze(&[1, 2, 3])
    };
    Ok(match mask.rank() {
        1 if mask.count(&[0]) != &batch * 2
            && node.asker().are_equal(&mask.count(&[0]), &batch)? =>
        {
            keys.lt(bounds(&0.into()))
        }
        1 => {
            mask.conform(&[&batch * 2], "the mask must have one or two bounds for each sample")?;
            keys.lt(bounds(&0.into())) & keys.ge(bounds(&batch))
        }
        2 => mask.gt(0).unsqueeze(&[1, 2]),
        3 => mask.gt(0).unsqueeze(&[1]),
        _ => return Err(Error::Unsupported(format!("the mask {} is not supported", mask.ty()))),
    })
}
