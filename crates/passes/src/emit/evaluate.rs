//! Turns the expressions of a nest into code. A target decides how loads are made.

use gradfuse_ir::kernel::{Expression, Register, Statement};
use gradfuse_ir::{BinaryOp, DType, Dim, Index, UnaryOp};
use itertools::izip;

use super::{KernelBuilder, VectorIteration};
use crate::loop_ir::{Access, Expr, ExprDag, Nest, Sink};

/// Makes the loads of one vector iteration.
pub(crate) trait Loader {
    fn iteration(&self) -> VectorIteration<'_>;
    fn load(&self, builder: &mut KernelBuilder, access: &Access) -> Register;
}

/// The registers of each statement's expressions. A statement gets what earlier ones store straight from
/// their registers, so the stores themselves can follow all the loads.
pub(crate) fn evaluate_nest(
    builder: &mut KernelBuilder,
    nest: &Nest,
    loader: &impl Loader,
) -> Vec<Vec<Register>> {
    let mut stored = Vec::new();
    let evaluated = nest.stmts.iter().map(|stmt| {
        let values = evaluate(builder, &stmt.exprs, loader, &stored);
        if let Sink::Store(to) = &stmt.sink {
            stored.push((to, values[stmt.value.0]));
        }
        values
    });
    evaluated.collect()
}

/// The same for each of several `rows`, an expression at a time. The instructions of the rows then
/// alternate, which hides how long each takes. No index may be chosen by the data.
pub(crate) fn evaluate_rows(
    builder: &mut KernelBuilder,
    nest: &Nest,
    loader: &impl Loader,
    (index, rows): (&Index, &[Register]),
) -> Vec<Vec<Vec<Register>>> {
    let (mut evaluated, mut stored) = (vec![Vec::new(); rows.len()], vec![Vec::new(); rows.len()]);
    for stmt in &nest.stmts {
        builder.code.keeps_subnormals |= stmt.exprs.keeps_subnormals;
        let mut values = vec![Vec::new(); rows.len()];
        for typed in stmt.exprs.all() {
            for (&row, values, stored) in izip!(rows, &mut values, &stored) {
                builder.bind(index, row);
                values.push(evaluate_one(builder, typed, values, loader, stored));
            }
        }
        for (values, evaluated, stored) in izip!(values, &mut evaluated, &mut stored) {
            stored.extend(stmt.sink.target().map(|to| (to, values[stmt.value.0])));
            evaluated.push(values);
        }
    }
    evaluated
}

pub(crate) fn evaluate(
    builder: &mut KernelBuilder,
    exprs: &ExprDag,
    loader: &impl Loader,
    stored: &[(&Access, Register)],
) -> Vec<Register> {
    builder.code.keeps_subnormals |= exprs.keeps_subnormals;
    let mut values = Vec::new();
    for typed in exprs.all() {
        values.push(evaluate_one(builder, typed, &values, loader, stored));
    }
    values
}

/// `values` are those of the expressions before it.
fn evaluate_one(
    builder: &mut KernelBuilder,
    &(ref expr, dtype): &(Expr, DType),
    values: &[Register],
    loader: &impl Loader,
    stored: &[(&Access, Register)],
) -> Register {
    let code = &mut builder.code;
    match *expr {
        Expr::Constant(value) => code.constant(value, dtype),
        Expr::Position(ref dim) => loader.iteration().position(builder, dim, dtype),
        Expr::Holds(ref dim) => loader.iteration().holds(builder, dim),
        Expr::Load(ref access) => match stored.iter().find(|(to, _)| *to == access) {
            Some(&(_, value)) => value,
            None => loader.load(builder, access),
        },
        Expr::Bind(ref index, a) => {
            let value = code.cast(values[a.0], DType::I64);
            builder.bind(index, value);
            values[a.0]
        }
        Expr::Unary(op, a) => code.unary(op, values[a.0]),
        Expr::Binary(op, a, b) => code.binary(op, values[a.0], values[b.0]),
        Expr::UnitLog1p(a) => code.pure(Expression::UnitLog1p(values[a.0]), code.ty(values[a.0])),
        Expr::RoughDiv(a, b) => code.rough_div(values[a.0], values[b.0]),
        Expr::MulAdd(a, b, c) => code.mul_add(values[a.0], values[b.0], values[c.0]),
        Expr::Compare(op, a, b) => code.compare(op, values[a.0], values[b.0]),
        Expr::Select(a, b, c) => code.select(values[a.0], values[b.0], values[c.0]),
        Expr::Cast(a) | Expr::Widen(a) => code.cast(values[a.0], dtype),
    }
}

/// Unless the scalar `holds`, writes the record that `Storage::Failures` describes.
pub(crate) fn record_failure(
    builder: &mut KernelBuilder,
    check: usize,
    holds: Register,
    offset: &Dim,
    reported: Register,
) {
    let (memory, _) =
        builder.place(builder.context.failures.expect("a graph with checks has a record"));
    let offset = builder.dim(offset);
    let code = &mut builder.code;
    let fails = code.unary(UnaryOp::Not, holds);
    code.open_if(fails);
    let (half, last) = (code.index(1i64 << 32), code.index(u32::MAX - 1));
    let offset = code.binary(BinaryOp::Min, offset, last);
    let key = code.multiply(offset, half);
    let mut rest = code.cast(reported, DType::I64);
    for word in [2 * check + 1, 2 * check] {
        let higher = code.floor_div(rest, half);
        let digit = code.remainder(rest, higher, half);
        let (offset, value) = (code.index(word as i64), code.add(key, digit));
        code.push(Statement::AtomicMin { memory, offset, value });
        rest = higher;
    }
    code.close();
}
