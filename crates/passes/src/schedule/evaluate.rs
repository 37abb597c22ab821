//! Turns the formulas of a nest into code. A target decides how loads are made.

use gradfuse_ir::kernel::{Register, Statement};
use gradfuse_ir::{BinaryOp, DType, Dim, UnaryOp};

use super::frame::Frame;
use super::strip::Strip;
use crate::fuse::Nest;
use crate::loops::{Access, Expr, Formula, Sink};

/// The points of a nest that one evaluation covers.
pub(super) trait Points {
    fn strip(&self) -> Strip<'_>;
    fn load(&self, frame: &mut Frame, access: &Access) -> Register;
}

/// The registers of each stage's expressions. A stage gets what earlier ones store straight from
/// their registers, so the stores themselves can follow all the loads.
pub(super) fn evaluate_nest(
    frame: &mut Frame,
    nest: &Nest,
    points: &impl Points,
) -> Vec<Vec<Register>> {
    let mut stored = Vec::new();
    let evaluated = nest.stages.iter().map(|stage| {
        let values = evaluate(frame, &stage.formula, points, &stored);
        if let Sink::Store(to) = &stage.sink {
            stored.push((to, values[stage.value.0]));
        }
        values
    });
    evaluated.collect()
}

pub(super) fn evaluate(
    frame: &mut Frame,
    formula: &Formula,
    points: &impl Points,
    stored: &[(&Access, Register)],
) -> Vec<Register> {
    frame.code.keeps_subnormals |= formula.keeps_subnormals;
    let mut values: Vec<Register> = Vec::new();
    for &(ref expr, dtype) in formula.exprs() {
        let code = &mut frame.code;
        values.push(match *expr {
            Expr::Constant(value) => code.constant(value, dtype),
            Expr::Position(ref dim) => points.strip().position(frame, dim, dtype),
            Expr::Holds(ref dim) => points.strip().holds(frame, dim),
            Expr::Load(ref access) => match stored.iter().find(|(to, _)| *to == access) {
                Some(&(_, value)) => value,
                None => points.load(frame, access),
            },
            Expr::Bind(ref index, a) => {
                let value = code.cast(values[a.0], DType::I64);
                frame.bind(index, value);
                values[a.0]
            }
            Expr::Unary(op, a) => code.unary(op, values[a.0]),
            Expr::Binary(op, a, b) => code.binary(op, values[a.0], values[b.0]),
            Expr::MulAdd(a, b, c) => code.mul_add(values[a.0], values[b.0], values[c.0]),
            Expr::Compare(op, a, b) => code.compare(op, values[a.0], values[b.0]),
            Expr::Select(a, b, c) => code.select(values[a.0], values[b.0], values[c.0]),
            Expr::Cast(a) | Expr::Widen(a) => code.cast(values[a.0], dtype),
        });
    }
    values
}

/// Unless the scalar `holds`, writes the record that `Storage::Failures` describes.
pub(super) fn record_failure(
    frame: &mut Frame,
    check: usize,
    holds: Register,
    offset: &Dim,
    reported: Register,
) {
    let (memory, _) =
        frame.place(frame.context.failures.expect("a graph with checks has a record"));
    let offset = frame.dim(offset);
    let code = &mut frame.code;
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
