//! Matrix products.

use gradfuse_import::SourceNode;
use gradfuse_import::broadcast::aligned;
use gradfuse_import::ops::arithmetic::{matmul, scaled, transposed};
use gradfuse_import::ops::einsum::einsum;
use gradfuse_ir::ensure;

use super::{Entry, Results, composite, op};
use crate::node::Node;

pub(super) const OPS: &[Entry] = &[
    op("Einsum", 12, |node| {
        Ok(vec![einsum(node, &node.text("equation", "")?, &node.all_inputs()?)?])
    }),
    op("Gemm", 7, gemm),
    op("MatMul", 1, |node| Ok(vec![matmul(node, node.input(0)?, node.input(1)?)?])),
];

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
