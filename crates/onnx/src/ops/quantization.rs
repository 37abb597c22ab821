//! Quantised tensors, and their products. All are written as their definitions are: the compiler
//! finds the products of 8-bit integers among them.

use gradfuse_import::SourceNode;
use gradfuse_import::broadcast::{aligned, aligned_before};
pub(super) use gradfuse_import::ops::quantization::{quantized, quantized_dynamically};
use gradfuse_ir::{DType, Result, Tracer, Window, ensure};

use super::windows::filtering;
use super::{Entry, Results, along, composite, contrib, flattened, op};
use crate::node::Node;
use crate::tensor::dtype;

pub(super) const OPS: &[Entry] = &[
    op("QuantizeLinear", 10, quantize_linear),
    op("DequantizeLinear", 10, dequantize_linear),
    op("DynamicQuantizeLinear", 11, |node| Ok(quantized_dynamically(node.input(0)?).into())),
    op("MatMulInteger", 10, |node| {
        Ok(vec![product(
            node,
            centred(node, 0, 2, Along::Rows)?,
            centred(node, 1, 3, Along::Columns)?,
        )?])
    }),
    op("ConvInteger", 10, |node| Ok(vec![convolved(node, [0, 2], [1, 3])?])),
    op("QLinearMatMul", 10, |node| {
        let sums =
            product(node, centred(node, 0, 2, Along::Rows)?, centred(node, 3, 5, Along::Columns)?)?;
        let scale = for_product(node.input(1)?, Along::Rows) * node.input(4)?;
        Ok(vec![requantized(node, sums, scale, 6)?])
    }),
    op("QLinearConv", 10, linear_conv),
    contrib("QuantizeLinear", quantize_linear),
    contrib("DequantizeLinear", dequantize_linear),
];

/// What a vector of scales or zero points of a product's operand goes along.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Along {
    Rows,
    Columns,
}

fn quantize_linear<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    node.ignore("saturate");
    let (x, scale) = (node.input(0)?, spread(node, node.input(1)?)?);
    let typed = |name| node.int(name)?.filter(|&code| code != 0).map(dtype).transpose();
    let (stated, precision) =
        (typed("output_dtype")?, typed("precision")?.unwrap_or(scale.dtype()));
    let zero = match node.optional_input(2)? {
        Some(zero) => spread(node, zero)?,
        None => node.builder().scalar(0, stated.unwrap_or(DType::U8)),
    };
    ensure!(
        zero.dtype().is_integer() && zero.dtype().size() <= 2,
        "it cannot give {}",
        zero.dtype()
    );
    let [x, scale] = [x, scale].map(|it| it.cast(precision).cast(precision.arithmetic()));
    let y = quantized((x / scale).cast(precision), zero);
    // Integers of fewer than 8 bits are held in bytes.
    let range @ (least, greatest) = node.integer_range(2, zero.dtype());
    Ok(vec![if range == y.dtype().integer_range() { y } else { y.max(least).min(greatest) }])
}

fn dequantize_linear<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let scale = spread(node, node.input(1)?)?;
    let to =
        node.int("output_dtype")?.filter(|&code| code != 0).map_or(Ok(scale.dtype()), dtype)?;
    let zero = nonzero_input(node, 2)?.map(|zero| spread(node, zero)).transpose()?;
    Ok(vec![dequantized(node.input(0)?, scale, zero).cast(to)])
}

pub(super) fn dequantized<'b>(
    x: Tracer<'b>,
    scale: Tracer<'b>,
    zero: Option<Tracer<'b>>,
) -> Tracer<'b> {
    let (x, dtype) = (x.cast(DType::I32), scale.dtype().arithmetic());
    zero.map_or(x, |zero| x - zero.cast(DType::I32)).cast(dtype) * scale.cast(dtype)
}

/// A scale or a zero point for the whole of the first input, for each entry of an axis or for each
/// block along one, in a form that broadcasts.
fn spread<'b>(node: &Node<'_, 'b>, given: Tracer<'b>) -> Result<Tracer<'b>> {
    let (x, block) = (node.input(0)?, node.int("block_size")?.unwrap_or(0));
    if given.ty().elements().is(1) {
        node.ignore("axis");
        return Ok(given.reshape(&[]));
    }
    let (axis, mut shape) = (node.axis(1, x.rank())?, x.shape());
    let reason = format!("{} must quantise {} along axis {axis}", given.ty(), x.ty());
    if block <= 0 {
        return Ok(along(given.conform(&shape[axis..=axis], &reason)?, axis, x.rank()));
    }
    shape[axis] = shape[axis].ceil_div(block);
    let repeated = in_blocks(given.conform(&shape, &reason)?, axis, block);
    Ok(repeated.slice_axis(axis, Window::contiguous(0, x.count(&[axis]))))
}

/// Each entry along `axis`, so many times.
fn in_blocks(x: Tracer, axis: usize, block: i64) -> Tracer {
    let (mut copies, mut joined) = (x.shape(), x.shape());
    copies.insert(axis + 1, block.into());
    joined[axis] = &joined[axis] * block;
    x.unsqueeze(&[axis + 1]).broadcast(&copies).reshape(&joined)
}

/// A zero point, unless it is left out or is a weight of zeros.
pub(super) fn nonzero_input<'b>(
    node: &Node<'_, 'b>,
    position: usize,
) -> Result<Option<Tracer<'b>>> {
    if node.is_zeros(position) { Ok(None) } else { node.optional_input(position) }
}

pub(super) fn for_product(given: Tracer, side: Along) -> Tracer {
    match given.rank() {
        _ if given.ty().elements().is(1) => given.reshape(&[]),
        1 if side == Along::Rows => given.unsqueeze(&[1]),
        _ => given,
    }
}

/// An operand of a product, less its zero point.
pub(super) fn centred<'b>(
    node: &Node<'_, 'b>,
    operand: usize,
    zero: usize,
    side: Along,
) -> Result<Tracer<'b>> {
    let x = widened(node.input(operand)?)?;
    let Some(zero) = nonzero_input(node, zero)? else { return Ok(x) };
    aligned(node, [x, for_product(zero, side).cast(DType::I32)]).map(|[x, zero]| x - zero)
}

pub(super) fn widened(x: Tracer) -> Result<Tracer> {
    ensure!(matches!(x.dtype(), DType::I8 | DType::U8), "expected 8-bit integers, got {}", x.ty());
    Ok(x.cast(DType::I32))
}

pub(super) fn product<'b>(node: &Node<'_, 'b>, a: Tracer<'b>, b: Tracer<'b>) -> Result<Tracer<'b>> {
    composite("matmul", &aligned_before(node, [a, b], 2)?)
}

/// Each pair has the positions of an operand and of its zero point.
fn convolved<'b>(node: &Node<'_, 'b>, x: [usize; 2], w: [usize; 2]) -> Result<Tracer<'b>> {
    let operand = |[operand, zero]: [usize; 2]| -> Result<_> {
        let x = widened(node.input(operand)?)?;
        let zero = nonzero_input(node, zero)?.map(|it| flattened(it).cast(DType::I32));
        Ok(Some(zero.map_or(x, |zero| x - along(zero, 0, x.rank()))))
    };
    Ok(node.builder().composite("conv", &[operand(x)?, operand(w)?], &filtering(node, w[0])?)?[0])
}

fn linear_conv<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let sums = convolved(node, [0, 2], [3, 5])?;
    let by_channel = |x: Tracer<'b>| along(flattened(x), 1, sums.rank());
    let scale = node.input(1)?.reshape(&[]) * by_channel(node.input(4)?);
    let sums = node.optional_input(8)?.map_or(sums, |bias| sums + by_channel(bias));
    Ok(vec![requantized(node, sums, scale, 6)?])
}

/// `sums * scale`, quantised by the scale at `position` and the zero point after it.
pub(super) fn requantized<'b>(
    node: &Node<'_, 'b>,
    sums: Tracer<'b>,
    scale: Tracer<'b>,
    position: usize,
) -> Result<Tracer<'b>> {
    let (own, zero) = (node.input(position)?, node.input(position + 1)?);
    let factor = (scale / for_product(own, Along::Rows)).cast(scale.dtype()).cast(DType::F32);
    Ok(quantized(sums.cast(DType::F32) * factor, for_product(zero, Along::Rows)))
}
