//! Matrix products, and the inverse.

use gradfuse_import::SourceNode;
use gradfuse_import::broadcast::aligned;
use gradfuse_import::ops::arithmetic::{matmul, scaled, transposed};
use gradfuse_import::ops::einsum::einsum;
use gradfuse_import::ops::positions;
use gradfuse_ir::{DType, ReduceOp, ScanOperands, Tracer, Window, ensure};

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
    op("inverse(Input) -> Output", inverse),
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

/// Gauss-Jordan elimination with partial pivoting, in f64: a scan over the columns of `[x | identity]`.
fn inverse<'b>(node: &Node<'_, 'b>) -> One<'b> {
    let (x, builder) = (node.input(0)?, node.builder());
    ensure!(x.rank() >= 2 && x.dtype().is_float(), "expected matrices of floats, got {}", x.ty());
    let (rows, columns) = (x.rank() - 2, x.rank() - 1);
    let (batch, size) = (&x.shape()[..rows], x.count(&[rows]));
    let shape = [batch, &[size.clone(), size.clone()]].concat();
    let square = x.conform(&shape, "the matrices must be square")?.cast(DType::F64);
    let identity = positions(square, rows).eq(positions(square, columns)).cast(DType::F64);
    // Where a matrix is singular, rounding leaves a pivot that is tiny beside its column, and seldom 0.
    let noise = square.abs().reduce(ReduceOp::Max, &[rows]).squeeze(&[rows]) * &size * f64::EPSILON;
    let operands = ScanOperands {
        counts: builder.dim(&size, DType::I64).broadcast(batch),
        carries: &[builder.concat(&[square, identity.broadcast(&shape)], columns)?],
        sequences: &[builder.iota(&size, DType::I64).broadcast(&shape[..columns]), noise],
        captured: &[],
        reverse: false,
        steps: size.clone(),
    };
    let singular =
        format!("{}: the matrix is singular, or not finite, at column {{value}}", node.place());
    let reduced = builder.scan(operands, |body, step| {
        let (matrix, at) = (step[0], step[1].with_rank(2));
        let (row, column) = (positions(matrix, 0), matrix.gather(at, 1));
        let sizes = column.abs().where_true(row.ge(at), -1.0);
        let largest = sizes.reduce(ReduceOp::Max, &[0]);
        body.check(largest.gt(step[2]), at, &singular, &size);
        let chosen = row.where_true(sizes.eq(largest), at).reduce(ReduceOp::Max, &[0]);
        let order = chosen.where_true(row.eq(at), at.where_true(row.eq(chosen), row));
        let pivot = matrix.gather(chosen, 0) / column.gather(chosen, 0);
        let others = matrix.gather(order, 0) - column.gather(order, 0) * pivot;
        Ok(vec![pivot.where_true(row.eq(at), others)])
    })?[0];
    Ok(reduced.slice_axis(columns, Window::contiguous(&size, &size)).cast(x.dtype()))
}
