//! Reductions along the innermost loops, held in registers. A long sum of f32 is a blocked sum: each
//! block of terms is added up in f32, and the blocks in f64.

use gradfuse_ir::kernel::{Expression, Register, Statement, Variable, VectorType};
use gradfuse_ir::{DType, Dim, ReduceOp};

use super::code::Code;

/// The most f32 values that one lane adds up before its sum moves to f64. Rounding errors grow
/// with this, and not with the length of the reduction.
pub(crate) const TERMS_PER_BLOCK: u32 = 128;

#[derive(Clone, Copy)]
pub(crate) struct Accumulator {
    pub op: ReduceOp,
    pub identity: Register,
    running: Variable,
    /// The sum of the blocks before this one.
    total: Option<Variable>,
}

impl Accumulator {
    pub fn start(code: &mut Code, op: ReduceOp, ty: VectorType, points: &Dim) -> Self {
        let identity = code.constant(op.identity(ty.dtype), ty.dtype);
        let identity = code.splat(identity, ty.lanes);
        let is_long = points.range().1 > (TERMS_PER_BLOCK * ty.lanes).into();
        let total = (op == ReduceOp::Sum && ty.dtype == DType::F32 && is_long).then(|| {
            let zero = code.cast(identity, DType::F64);
            code.variable(zero)
        });
        Self { op, identity, running: code.variable(identity), total }
    }

    pub fn has_blocks(&self) -> bool {
        self.total.is_some()
    }

    pub fn take(&self, code: &mut Code, value: Register) {
        let running = code.read(self.running);
        let combined = code.binary(self.op.combiner(), running, value);
        code.push(Statement::Assign(self.running, combined));
    }

    /// Takes a whole vector, or a scalar into the first lane.
    pub fn take_leading(&self, code: &mut Code, mut value: Register) {
        let lanes = code.ty(self.identity).lanes;
        if code.ty(value).lanes < lanes {
            let mut all = vec![code.lane(self.identity, 0); lanes as usize];
            all[0] = value;
            value = code.joined(all);
        }
        self.take(code, value);
    }

    pub fn end_block(&self, code: &mut Code) {
        let Some(total) = self.total else { return };
        let (earlier, block) = (code.read(total), code.read(self.running));
        let block = code.cast(block, DType::F64);
        let sum = code.add(earlier, block);
        code.push(Statement::Assign(total, sum));
        code.push(Statement::Assign(self.running, self.identity));
    }

    /// A result for each lane, once the last block has ended.
    pub fn each_lane(&self, code: &mut Code) -> Register {
        let result = code.read(self.total.unwrap_or(self.running));
        code.cast(result, code.ty(self.identity).dtype)
    }

    /// The result, once the last block has ended.
    pub fn finish(&self, code: &mut Code) -> Register {
        let mut result = code.read(self.total.unwrap_or(self.running));
        let ty = code.ty(result);
        if ty.lanes > 1 {
            result = code.pure(Expression::Fold(self.op, result), VectorType::scalar(ty.dtype));
        }
        code.cast(result, code.ty(self.identity).dtype)
    }
}
