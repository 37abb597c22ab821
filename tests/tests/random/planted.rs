//! Faults that are put into the compiler's output, to show that the hunt finds their kind.

use gradfuse::{Graph, Result, Scalar};
use gradfuse_ir::kernel::{Expression, Kernel, Register, Statement, StoreMode, VectorType};
use gradfuse_ir::{BinaryOp, Op, UnaryOp};
use serde::{Deserialize, Serialize};
use strum::EnumIter;

use crate::judge::Stage;

#[derive(Clone, Copy, Debug, PartialEq, EnumIter, Serialize, Deserialize)]
pub enum Plant {
    /// Rewrites `select(c, a, b)` to `c * a + !c * b`, which is wrong only beside NaN or infinity.
    WrongRule,
    /// Rewrites `x / k * c` to `x * (c / k)`, which is wrong only on the way into a step.
    JoinedLiterals,
    /// A loop's last, partial vector stores one lane too many.
    OffByOne,
    /// Loses the sign that the gradients of a difference and of a quotient need.
    LostSign,
}

impl Plant {
    pub fn stage(self) -> Stage {
        match self {
            Self::WrongRule | Self::JoinedLiterals => Stage::Rewrites,
            Self::OffByOne => Stage::Avx2,
            Self::LostSign => Stage::Differences,
        }
    }

    pub fn in_graph(self, graph: Graph) -> Result<Graph> {
        graph.rebuild(|builder, id, operands| match (self, graph.op(id), operands) {
            (Self::WrongRule, Op::Select, &[c, a, b]) if a.dtype().is_float() => {
                Ok(vec![c.cast(a.dtype()) * a + (1.0 - c.cast(a.dtype())) * b])
            }
            (Self::JoinedLiterals, Op::Binary(BinaryOp::Mul), &[quotient, c])
                if let (Op::Binary(BinaryOp::Div), &[x, k]) =
                    (quotient.op(), &quotient.operands()[..])
                    && [k, c].iter().all(|it| matches!(it.op(), Op::Scalar(..))) =>
            {
                Ok(vec![x * (c / k)])
            }
            (Self::LostSign, Op::Unary(UnaryOp::Neg), &[x]) => Ok(vec![x]),
            (_, op, _) => builder.add(op.clone(), operands),
        })
    }

    pub fn in_kernel(self, kernel: &mut Kernel) {
        if self == Self::OffByOne {
            lengthen_tails(&mut kernel.body, &mut kernel.registers);
        }
    }
}

fn lengthen_tails(block: &mut Vec<Statement>, registers: &mut Vec<VectorType>) {
    for mut statement in std::mem::take(block) {
        match &mut statement {
            Statement::For { body, .. } | Statement::If { body, .. } => {
                lengthen_tails(body, registers);
            }
            Statement::Store { mode: StoreMode::Leading(count), .. } => {
                let mut define = |expression| {
                    let register = Register(registers.len() as u32);
                    registers.push(VectorType::INDEX);
                    block.push(Statement::Let(register, expression));
                    register
                };
                let one = define(Expression::Constant(Scalar::Int(1)));
                *count = define(Expression::Binary(BinaryOp::Add, *count, one));
            }
            _ => {}
        }
        block.push(statement);
    }
}
