//! Matrix products.

use gradfuse_ir::{DType, Tracer, ensure};
use itertools::Itertools;

use super::{Entry, Results, composite, op};
use crate::broadcast::{aligned, aligned_before};
use crate::node::Node;

pub(super) const OPS: &[Entry] = &[op("Gemm", 7, gemm), op("MatMul", 1, matmul)];

fn matmul<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    Ok(vec![composite("matmul", &aligned_before(node, [node.input(0)?, node.input(1)?], 2)?)?])
}

pub(super) fn gemm<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let (a, b) = (node.input(0)?, node.input(1)?);
    ensure!(b.rank() == 2, "the second operand must be a matrix, got {}", b.ty());
    let a = if node.flag("transA", false)? { transposed(a) } else { a };
    let b = if node.flag("transB", false)? { transposed(b) } else { b };
    let product = scaled(composite("matmul", &[a, b])?, node.float("alpha", 1.0)?);
    let beta = node.float("beta", 1.0)?;
    let Some(c) = node.optional_input(2)?.filter(|_| beta != 0.0) else {
        return Ok(vec![product]);
    };
    let [product, c] = aligned(node, [product, c])?;
    let sum = product + scaled(c, beta);
    node.builder().status()?;
    ensure!(sum.ty() == product.ty(), "{} must broadcast to {}", c.ty(), product.ty());
    Ok(vec![sum])
}

/// Swaps the last two axes, if there are two.
pub(super) fn transposed(x: Tracer) -> Tracer {
    let mut order = (0..x.rank()).collect_vec();
    order[x.rank().saturating_sub(2)..].reverse();
    x.transpose(&order)
}

pub(super) fn scaled(x: Tracer, factor: f64) -> Tracer {
    match factor {
        1.0 => x,
        _ if x.dtype().is_float() => x * factor,
        _ => (x.cast(DType::F64) * factor).cast(x.dtype()),
    }
}
