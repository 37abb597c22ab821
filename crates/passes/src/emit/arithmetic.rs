//! Arithmetic on registers. Scalars are broadcast to the lanes of the other operands, and integer
//! constants fold, so that static shapes cost nothing at run time.

use gradfuse_ir::kernel::{Expression, Register, VectorType};
use gradfuse_ir::{BinaryOp, Comparison, DType, Scalar, UnaryOp};
use itertools::Itertools;

use super::code::Code;

impl Code {
    pub fn constant(&mut self, value: Scalar, dtype: DType) -> Register {
        self.pure(Expression::Constant(value.cast(dtype)), VectorType::scalar(dtype))
    }

    pub fn index(&mut self, value: impl Into<i64>) -> Register {
        self.constant(Scalar::Int(value.into()), DType::I64)
    }

    pub fn truth(&mut self) -> Register {
        self.constant(true.into(), DType::Bool)
    }

    /// A vector of integers or bools, or a scalar if they are all the same.
    pub fn lanes(&mut self, values: Vec<i64>, dtype: DType) -> Register {
        if let Ok(&value) = values.iter().all_equal_value() {
            return self.constant(value.into(), dtype);
        }
        let lanes = values.len() as u32;
        self.pure(Expression::Lanes(values), VectorType { dtype, lanes })
    }

    /// The value of an integer or bool that is the same constant in every lane.
    pub fn integer(&self, register: Register) -> Option<i64> {
        match self.expression(register)? {
            Expression::Constant(Scalar::Int(value)) => Some(*value),
            _ => None,
        }
    }

    pub fn splat(&mut self, value: Register, lanes: u32) -> Register {
        let own = self.ty(value);
        let expression = match self.expression(value) {
            _ if own.lanes == lanes => return value,
            Some(constant @ Expression::Constant(_)) => constant.clone(),
            _ => Expression::Splat(value),
        };
        self.pure(expression, VectorType { lanes, ..own })
    }

    /// A scalar is the same in every lane.
    pub fn lane(&mut self, value: Register, lane: u32) -> Register {
        let own = self.ty(value);
        match self.expression(value) {
            _ if own.lanes == 1 => value,
            Some(&Expression::Constant(constant)) => self.constant(constant, own.dtype),
            Some(Expression::Lanes(all)) => self.constant(all[lane as usize].into(), own.dtype),
            _ => self
                .pure(Expression::Shuffle(vec![value], vec![lane]), VectorType::scalar(own.dtype)),
        }
    }

    /// The vector whose lanes are these scalars.
    pub fn joined(&mut self, scalars: Vec<Register>) -> Register {
        if let [only] = scalars[..] {
            return only;
        }
        let ty = VectorType { lanes: scalars.len() as u32, ..self.ty(scalars[0]) };
        self.pure(Expression::Shuffle(scalars, (0..ty.lanes).collect()), ty)
    }

    pub fn unary(&mut self, op: UnaryOp, a: Register) -> Register {
        match (op, self.integer(a)) {
            (UnaryOp::Neg, Some(value)) => self.like(a, value.wrapping_neg()),
            (UnaryOp::Not, Some(truth)) if self.ty(a).dtype == DType::Bool => {
                self.like(a, 1 - truth)
            }
            _ => self.pure(Expression::Unary(op, a), self.ty(a)),
        }
    }

    pub fn binary(&mut self, op: BinaryOp, a: Register, b: Register) -> Register {
        use BinaryOp::{Add, And, Max, Min, Mul, Sub};
        let ([a, b], ty) = self.broadcast([a, b]);
        match (op, self.integer(a), self.integer(b)) {
            (Add, Some(x), Some(y)) => self.like(a, x.wrapping_add(y)),
            (Sub, Some(x), Some(y)) => self.like(a, x.wrapping_sub(y)),
            (Mul, Some(x), Some(y)) => self.like(a, x.wrapping_mul(y)),
            (Min, Some(x), Some(y)) => self.like(a, x.min(y)),
            (Max, Some(x), Some(y)) => self.like(a, x.max(y)),
            (Add | Sub, _, Some(0)) | (Mul, _, Some(1)) | (Mul | And, Some(0), _) => a,
            (Add, Some(0), _) | (Mul, Some(1), _) | (Mul | And, _, Some(0)) => b,
            (And, _, Some(1)) if ty.dtype == DType::Bool => a,
            (And, Some(1), _) if ty.dtype == DType::Bool => b,
            _ => self.pure(Expression::Binary(op, a, b), ty),
        }
    }

    pub fn add(&mut self, a: Register, b: Register) -> Register {
        self.binary(BinaryOp::Add, a, b)
    }

    pub fn subtract(&mut self, a: Register, b: Register) -> Register {
        self.binary(BinaryOp::Sub, a, b)
    }

    pub fn multiply(&mut self, a: Register, b: Register) -> Register {
        self.binary(BinaryOp::Mul, a, b)
    }

    /// Combines integers, the outermost first, so that as much as possible leaves inner loops.
    pub fn combine(&mut self, op: BinaryOp, first: Register, mut rest: Vec<Register>) -> Register {
        rest.sort_by_key(|&operand| (self.ty(operand).lanes, self.depth(operand)));
        rest.into_iter().fold(first, |result, operand| self.binary(op, result, operand))
    }

    /// `low` wins where the bounds cross.
    pub fn clamp(&mut self, value: Register, low: Register, high: Register) -> Register {
        let below = self.binary(BinaryOp::Min, value, high);
        self.binary(BinaryOp::Max, below, low)
    }

    /// Needs `a` to be at least 0, and `b` at least 1.
    pub fn quotient(&mut self, a: Register, b: Register) -> Register {
        let ([a, b], ty) = self.broadcast([a, b]);
        match (self.integer(a), self.integer(b)) {
            (Some(0), _) | (_, Some(1)) => a,
            (Some(x), Some(y @ 1..)) => self.like(a, x / y),
            _ => self.pure(Expression::Quotient(a, b), ty),
        }
    }

    /// Rounds up, and needs what [`Self::quotient`] does.
    pub fn ceil_div(&mut self, a: Register, b: Register) -> Register {
        let one = self.index(1);
        let slack = self.subtract(b, one);
        let raised = self.add(a, slack);
        self.quotient(raised, b)
    }

    /// Needs `b` to be at least 1.
    pub fn floor_div(&mut self, a: Register, b: Register) -> Register {
        let (zero, minus_one) = (self.index(0), self.index(-1));
        let is_negative = self.compare(Comparison::Lt, a, zero);
        let mirrored = |code: &mut Self, value| {
            let opposite = code.subtract(minus_one, value);
            code.select(is_negative, opposite, value)
        };
        let magnitude = mirrored(self, a);
        let quotient = self.quotient(magnitude, b);
        mirrored(self, quotient)
    }

    /// `a` less `quotient` times `b`.
    pub fn remainder(&mut self, a: Register, quotient: Register, b: Register) -> Register {
        let whole = self.multiply(quotient, b);
        self.subtract(a, whole)
    }

    pub fn rough_div(&mut self, a: Register, b: Register) -> Register {
        let ([a, b], ty) = self.broadcast([a, b]);
        self.pure(Expression::RoughDiv(a, b), ty)
    }

    pub fn mul_add(&mut self, a: Register, b: Register, c: Register) -> Register {
        let ([a, b, c], ty) = self.broadcast([a, b, c]);
        self.pure(Expression::MulAdd(a, b, c), ty)
    }

    /// `terms` fill one lane of `sums`, and serve every lane.
    pub fn dot_add(
        &mut self,
        [terms, vector]: [Register; 2],
        sums: Register,
        is_narrow: bool,
    ) -> Register {
        let (ty, dtype) = (self.ty(sums), self.ty(terms).dtype);
        let word = self.pure(Expression::Reinterpret(terms), VectorType::scalar(ty.dtype));
        let words = self.splat(word, ty.lanes);
        let all = self.pure(Expression::Reinterpret(words), self.ty(vector).with_dtype(dtype));
        let op = if is_narrow { Expression::NarrowDotAdd } else { Expression::DotAdd };
        self.pure(op(all, vector, sums), ty)
    }

    pub fn compare(&mut self, op: Comparison, a: Register, b: Register) -> Register {
        let ([a, b], ty) = self.broadcast([a, b]);
        let expression = match self.integer(a).zip(self.integer(b)) {
            Some((x, y)) => Expression::Constant(op.evaluate(x.into(), y.into()).into()),
            None => Expression::Compare(op, a, b),
        };
        self.pure(expression, ty.with_dtype(DType::Bool))
    }

    pub fn select(&mut self, condition: Register, a: Register, b: Register) -> Register {
        let ([_, a, b], ty) = self.broadcast([condition, a, b]);
        match self.integer(condition) {
            Some(0) => b,
            Some(_) => a,
            None if a == b => a,
            None => self.pure(Expression::Select(condition, a, b), ty),
        }
    }

    pub fn cast(&mut self, value: Register, dtype: DType) -> Register {
        let own = self.ty(value);
        let expression = match self.expression(value) {
            _ if own.dtype == dtype => return value,
            Some(Expression::Constant(constant)) => Expression::Constant(constant.cast(dtype)),
            _ => Expression::Cast(value),
        };
        self.pure(expression, own.with_dtype(dtype))
    }

    /// The `i32` that an integer was widened from, or else the integer itself.
    pub fn narrowed(&self, value: Register) -> Register {
        match self.expression(value) {
            Some(&Expression::Cast(narrow)) if self.ty(narrow).dtype == DType::I32 => narrow,
            _ => value,
        }
    }

    /// The operands with the same lanes, and the type of the last.
    fn broadcast<const N: usize>(
        &mut self,
        operands: [Register; N],
    ) -> ([Register; N], VectorType) {
        let lanes = operands.iter().map(|&operand| self.ty(operand).lanes).fold(1, u32::max);
        let operands = operands.map(|operand| self.splat(operand, lanes));
        (operands, self.ty(operands[N - 1]))
    }

    fn like(&mut self, model: Register, value: i64) -> Register {
        let ty = self.ty(model);
        self.pure(Expression::Constant(Scalar::Int(value).cast(ty.dtype)), ty)
    }
}
