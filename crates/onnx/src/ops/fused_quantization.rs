//! ONNX Runtime's own quantised ops.

use gradfuse_import::SourceNode;
use gradfuse_import::broadcast::aligned;
use gradfuse_ir::{DType, Dim, ReduceOp, Result, Tracer, Window, ensure};
use itertools::{Itertools, chain};

use super::quantization::{
    Along, centred, dequantized, for_product, nonzero_input, product, quantized,
    quantized_dynamically, requantized, widened,
};
use super::windows::average_pool;
use super::{Entry, Results, composite, contrib};
use crate::node::Node;
use crate::tensor::unpacked;

pub(super) const OPS: &[Entry] = &[
    contrib("DynamicQuantizeMatMul", |node| {
        let [a, scale, zero] = quantized_dynamically(node.input(0)?);
        let a = a.cast(DType::I32) - zero.cast(DType::I32);
        rescaled(
            node,
            product(node, a, centred(node, 1, 3, Along::Columns)?)?,
            scale * node.input(2)?,
            4,
        )
    }),
    contrib("MatMulIntegerToFloat", |node| {
        let sums =
            product(node, centred(node, 0, 4, Along::Rows)?, centred(node, 1, 5, Along::Columns)?)?;
        rescaled(node, sums, for_product(node.input(2)?, Along::Rows) * node.input(3)?, 6)
    }),
    contrib("MatMulNBits", matmul_in_blocks),
    contrib("QLinearAdd", |node| linear_binary(node, |a, b| a + b)),
    contrib("QLinearMul", |node| linear_binary(node, |a, b| a * b)),
    contrib("QLinearSigmoid", |node| linear_unary(node, |x| Ok(x.sigmoid()))),
    contrib("QLinearGlobalAveragePool", |node| {
        let first = if node.flag("channels_last", false)? { 1 } else { 2 };
        linear_unary(node, |x| {
            let axes = (first..(first + x.rank()).saturating_sub(2)).collect_vec();
            Ok(x.sum(&axes) / &x.count(&axes))
        })
    }),
    contrib("QGemm", linear_gemm),
    contrib("QLinearAveragePool", linear_pool),
    contrib("QLinearConcat", |node| {
        let positions = (2..node.all_inputs()?.len()).step_by(3);
        let parts: Vec<_> = positions.map(|position| linear_input(node, position)).try_collect()?;
        let axis = node.axis(0, node.input(2)?.rank())?;
        linear_output(node, node.builder().concat(&parts, axis)?, 0)
    }),
    contrib("QLinearLeakyRelu", |node| {
        let alpha = node.float("alpha", 0.01)?;
        linear_unary(node, |x| Ok(x.where_true(x.gt(0.0), x * alpha)))
    }),
    contrib("QLinearSoftmax", |node| {
        let axis = node.axis(-1, node.input(0)?.rank())?;
        let spans_later_axes = node.required_int("opset")? < 13;
        linear_unary(node, |x| {
            let axes = (axis..if spans_later_axes { x.rank() } else { axis + 1 }).collect_vec();
            let powers = (x - x.reduce(ReduceOp::Max, &axes)).exp();
            Ok(powers / powers.sum(&axes))
        })
    }),
    contrib("QLinearWhere", |node| {
        let [keep, a, b] =
            aligned(node, [node.input(0)?, linear_input(node, 1)?, linear_input(node, 4)?])?;
        linear_output(node, a.where_true(keep, b), 7)
    }),
];

fn linear_pool<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let rank = node.input(0)?.rank();
    ensure!(rank >= 3, "expected images, got {}", node.input(0)?.ty());
    if !node.flag("channels_last", false)? {
        return linear_unary(node, |x| average_pool(node, x));
    }
    linear_unary(node, |x| {
        let y = average_pool(node, x.transpose(&chain([0, rank - 1], 1..rank - 1).collect_vec()))?;
        Ok(y.transpose(&chain!([0], 2..rank, [1]).collect_vec()))
    })
}

fn linear_gemm<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let operand = |position: usize, transposes, side| -> Result<_> {
        let x = widened(node.input(position)?)?;
        ensure!(x.rank() == 2, "expected a matrix, got {}", x.ty());
        let x = if node.flag(transposes, false)? { x.transpose(&[1, 0]) } else { x };
        let zero = nonzero_input(node, position + 2)?;
        Ok(zero.map_or(x, |zero| x - for_product(zero, side).cast(DType::I32)))
    };
    let sums =
        product(node, operand(0, "transA", Along::Rows)?, operand(3, "transB", Along::Columns)?)?;
    let sums = node.optional_input(6)?.map_or(sums, |bias| sums + bias);
    let scale = node.input(1)?.reshape(&[]) * node.input(4)? * node.float("alpha", 1.0)?;
    match node.has_input(8) {
        true => Ok(vec![requantized(node, sums, scale, 7)?]),
        false => Ok(vec![sums.cast(scale.dtype()) * scale]),
    }
}

/// `sums * scale`, with the bias at `position`.
fn rescaled<'b>(
    node: &Node<'_, 'b>,
    sums: Tracer<'b>,
    scale: Tracer<'b>,
    position: usize,
) -> Results<'b> {
    let y = sums.cast(scale.dtype()) * scale;
    Ok(vec![node.optional_input(position)?.map_or(y, |bias| y + bias)])
}

/// The input at `position`, by the scale and the zero point after it.
fn linear_input<'b>(node: &Node<'_, 'b>, position: usize) -> Result<Tracer<'b>> {
    let zero = nonzero_input(node, position + 2)?.map(|it| it.reshape(&[]));
    Ok(dequantized(node.input(position)?, node.input(position + 1)?.reshape(&[]), zero))
}

fn linear_output<'b>(node: &Node<'_, 'b>, y: Tracer<'b>, position: usize) -> Results<'b> {
    let unstated = || node.input(0).map(|x| node.builder().scalar(0, x.dtype()));
    let zero = node.optional_input(position + 1)?.map_or_else(unstated, Ok)?;
    Ok(vec![quantized(y / node.input(position)?.reshape(&[]), zero.reshape(&[]))])
}

fn linear_unary<'b>(
    node: &Node<'_, 'b>,
    apply: impl Fn(Tracer<'b>) -> Result<Tracer<'b>>,
) -> Results<'b> {
    linear_output(node, apply(linear_input(node, 0)?)?, 3)
}

fn linear_binary<'b>(
    node: &Node<'_, 'b>,
    combine: fn(Tracer<'b>, Tracer<'b>) -> Tracer<'b>,
) -> Results<'b> {
    let [a, b] = aligned(node, [linear_input(node, 0)?, linear_input(node, 3)?])?;
    linear_output(node, combine(a, b), 6)
}

/// The weights are `[N, blocks, bytes]`, with a scale and a zero point for each block of K.
fn matmul_in_blocks<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    node.ignore("accuracy_level");
    let (a, bits) = (node.input(0)?, node.int("bits")?.unwrap_or(4));
    let [k, n, block] =
        [node.required_int("K")?, node.required_int("N")?, node.required_int("block_size")?];
    ensure!(matches!(bits, 2 | 4 | 8), "`bits` must be 2, 4 or 8, got {bits}");
    ensure!(
        block >= 4 && block % 4 == 0 && k > 0 && n > 0,
        "it cannot have K = {k}, N = {n} and blocks of {block}"
    );
    ensure!(!node.has_input(4), "the input `g_idx` is not supported");
    let (columns, blocks) = (Dim::from(n), Dim::from(k).ceil_div(block));
    let for_each_block = |x: Tracer<'b>| x.reshape(&[columns.clone(), blocks.clone(), 1.into()]);
    let zero = match node.optional_input(3)? {
        None => node.builder().scalar(1 << (bits - 1), a.dtype()),
        Some(zero) if zero.dtype().is_float() => for_each_block(zero),
        Some(packed) => {
            let rows =
                unpacked(packed.reshape(&[columns.clone(), (&blocks * bits).ceil_div(8)]), bits)?;
            for_each_block(rows.slice_axis(1, Window::contiguous(0, &blocks)).cast(a.dtype()))
        }
    };
    let bytes = node.input(1)?.reshape(&[
        columns.clone(),
        blocks.clone(),
        Dim::from(block).floor_div(8 / bits),
    ]);
    let weights = (unpacked(bytes, bits)?.cast(a.dtype()) - zero) * for_each_block(node.input(2)?);
    let weights =
        weights.reshape(&[columns, blocks * block]).slice_axis(1, Window::contiguous(0, k));
    node.builder().status()?;
    let y = composite("matmul", &[a, weights.transpose(&[1, 0])])?;
    Ok(vec![node.optional_input(5)?.map_or(y, |bias| y + bias)])
}
