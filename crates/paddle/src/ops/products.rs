//! Matrix products.

use gradfuse_import::SourceNode;
use gradfuse_import::broadcast::aligned;
use gradfuse_import::ops::arithmetic::{matmul, scaled, transposed};
use gradfuse_import::ops::einsum::einsum;
use gradfuse_ir::{Tracer, ensure};

use super::{Line, One, apply, op};
use crate::node::Node;

pub(super) const OPS: &[Line] = &[
    op("addmm(Input, X, Y)", |node| {
        let product = matmul(node, node.input(1)?, node.input(2)?)?;
        let [product, added] = aligned(node, [product, node.input(0)?])?;
        let (alpha, beta) = (node.float("alpha|Alpha", 1.0)?, node.float("beta|Beta", 1.0)?);
        Ok(scaled(product, alpha) + scaled(added, beta))
    }),
    op("bmm(X, Y)", product),
    op("dot(X, Y)", |node| {
        let [a, b] = aligned(node, [node.input(0)?, node.input(1)?])?;
        apply("sum", a * b, &[("axes", vec![-1].into())])
    }),
    op("einsum(Operands)", |node| einsum(node, node.text("equation", "")?, &node.tensors(0)?)),
    op("linear_v2 =", |node| {
        let [product, bias] = aligned(node, [product(node)?, node.input(2)?])?;
        Ok(product + bias)
    }),
    op("matmul = matmul_v2(X, Y)", product),
    op("= matmul(X, Y)", |node| Ok(scaled(product(node)?, node.float("alpha", 1.0)?))),
    op("= mul(X, Y)", flat_product),
    op("mv(X, Vec)", product),
];

fn product<'b>(node: &Node<'_, 'b>) -> One<'b> {
    let operand = |position, key| -> One<'b> {
        let x = node.input(position)?;
        Ok(if node.flag(key, false)? { transposed(x) } else { x })
    };
    let a = operand(0, "transpose_x|trans_x|transpose_X")?;
    matmul(node, a, operand(1, "transpose_y|trans_y|transpose_Y|transpose_weight")?)
}

/// Each operand is a matrix of its first axes by its others.
fn flat_product<'b>(node: &Node<'_, 'b>) -> One<'b> {
    let parted = |x: Tracer, key| {
        let (mut rows, count) = (x.shape(), node.int(key, 1)?);
        ensure!((1..x.rank() as i64).contains(&count), "`{key}` cannot be {count} for {}", x.ty());
        let columns = rows.split_off(count as usize);
        Ok([rows, columns])
    };
    let (a, b) = (node.input(0)?, node.input(1)?);
    let ([rows, terms], [own_terms, columns]) =
        (parted(a, "x_num_col_dims")?, parted(b, "y_num_col_dims")?);
    let a = a.reshape(&[&rows[..], &[terms.iter().product()]].concat());
    let b = b.reshape(&[own_terms.iter().product(), columns.iter().product()]);
    Ok(matmul(node, a, b)?.reshape(&[rows, columns].concat()))
}
