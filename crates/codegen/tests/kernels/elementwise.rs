//! Exact arithmetic and casts, against the scalar definitions of the IR.

use gradfuse_ir::kernel::{Expression, Register};
use gradfuse_ir::{BinaryOp, Comparison, DType, Scalar, Tensor, UnaryOp};
use half::{bf16, f16};
use strum::IntoEnumIterator;

use crate::harness::{Case, LANES, edge_values, levels, tensor};
use crate::sketch::{Sketch, vector};

/// A kernel that computes many things from all pairs of edge values of one dtype.
struct Table {
    sketch: Sketch,
    dtype: DType,
    lanes: u32,
    pairs: Vec<(Scalar, Scalar)>,
    operands: [Register; 2],
    expected: Vec<Tensor>,
}

impl Table {
    fn new(dtype: DType, lanes: u32) -> Self {
        let values = edge_values(dtype);
        let pairs = values.iter().flat_map(|&x| values.iter().map(move |&y| (x, y)));
        let length = values.len().pow(2).next_multiple_of(lanes as usize);
        let pairs = pairs.cycle().take(length).collect();
        let mut sketch = Sketch::new();
        let operands = [(); 2].map(|()| sketch.take(vector(dtype, lanes)));
        Self { sketch, dtype, lanes, pairs, operands, expected: vec![] }
    }

    fn define(&mut self, dtype: DType, expression: Expression) -> Register {
        self.sketch.define(vector(dtype, self.lanes), expression)
    }

    fn expect(&mut self, value: Register, reference: impl Fn(Scalar, Scalar) -> Scalar) {
        self.sketch.give(value);
        let results = self.pairs.iter().map(|&(x, y)| reference(x, y));
        self.expected.push(tensor(self.sketch.ty(value).dtype, results));
    }

    fn moves(&mut self) {
        let (dtype, [x, y]) = (self.dtype, self.operands);
        for to in DType::iter() {
            let cast = self.define(to, Expression::Cast(x));
            self.expect(cast, |x, _| x.cast(to));
        }
        let condition = self.define(DType::Bool, Expression::Cast(y));
        let constant = self.define(dtype, Expression::Constant((-2.5).into()));
        let chosen = self.define(dtype, Expression::Select(condition, x, constant));
        self.expect(chosen, |x, y| if y.is_true() { x } else { (-2.5).into() });
    }

    #[deny(clippy::wildcard_enum_match_arm)]
    fn arithmetic(&mut self) {
        use {BinaryOp::*, UnaryOp::*};
        let (dtype, [x, y]) = (self.dtype, self.operands);
        let (unary, binary): (&[_], &[_]) = match dtype {
            DType::F16 | DType::BF16 | DType::I8 | DType::U8 | DType::I16 | DType::U16 => return,
            DType::Bool => (&[Not], &[And, Or, Max, Min]),
            DType::I32 | DType::I64 => (&[Neg, Abs], &[Add, Sub, Mul, Div, Max, Min, Pow, Fmod]),
            DType::F32 | DType::F64 => {
                (&[Neg, Abs, Floor, Sqrt], &[Add, Sub, Mul, Div, Max, Min, Fmod])
            }
            _ => unreachable!("{dtype} needs its list of ops"),
        };
        for &op in unary {
            let result = self.define(dtype, Expression::Unary(op, x));
            self.expect(result, |x, _| op.evaluate(x, dtype));
        }
        for &op in binary {
            let one = Scalar::Int(1).cast(dtype);
            let constant = self.define(dtype, Expression::Constant(one));
            let [general, constant_first] =
                [x, constant].map(|first| self.sketch.binary(op, first, y));
            self.expect_binary(op, general, |x, y| op.evaluate(x, y, dtype));
            self.expect_binary(op, constant_first, |_, y| op.evaluate(one, y, dtype));
        }
        for comparison in Comparison::iter() {
            let result = self.define(DType::Bool, Expression::Compare(comparison, x, y));
            self.expect(result, |x, y| comparison.evaluate(x, y).into());
        }
    }

    fn expect_binary(
        &mut self,
        op: BinaryOp,
        result: Register,
        reference: impl Fn(Scalar, Scalar) -> Scalar,
    ) {
        let dtype = self.dtype;
        if dtype.is_float() && matches!(op, BinaryOp::Max | BinaryOp::Min) {
            // Either zero is the maximum of both, and adding 0 makes them alike.
            let result = self.sketch.with(BinaryOp::Add, result, 0.0);
            self.expect(result, |x, y| (reference(x, y).as_f64() + 0.0).into());
        } else {
            let is_subnormal =
                |x: Scalar| dtype == DType::F32 && (x.as_f64() as f32).is_subnormal();
            let flush = |x: Scalar| if is_subnormal(x) { (x.as_f64() * 0.0).into() } else { x };
            self.expect(result, |x, y| flush(reference(x, y)));
        }
    }

    #[deny(clippy::wildcard_enum_match_arm)]
    fn contractions(&mut self) {
        let (dtype, [x, y]) = (self.dtype, self.operands);
        let fused: fn(Scalar, Scalar) -> Scalar = match dtype {
            DType::F16 | DType::BF16 | DType::Bool => return,
            DType::I8 | DType::U8 | DType::I16 | DType::U16 => return,
            DType::F32 => |x, y| {
                let [x, y] = [x, y].map(|it| it.as_f64() as f32);
                f64::from(x.mul_add(x, y)).into()
            },
            DType::F64 => |x, y| x.as_f64().mul_add(x.as_f64(), y.as_f64()).into(),
            DType::I32 | DType::I64 => {
                |x, y| x.as_i64().wrapping_mul(x.as_i64()).wrapping_add(y.as_i64()).into()
            }
            _ => unreachable!("{dtype} needs its fused sum"),
        };
        let result = self.define(dtype, Expression::MulAdd(x, x, y));
        self.expect(result, fused);
        let square = self.sketch.binary(BinaryOp::Mul, x, x);
        let result = self.sketch.binary(BinaryOp::Add, square, y);
        self.expect(result, |x, y| {
            BinaryOp::Add.evaluate(BinaryOp::Mul.evaluate(x, x, dtype), y, dtype)
        });
        if dtype.is_integer() {
            let [x, y] =
                [(x, 0), (y, 1)].map(|(it, least)| self.sketch.with(BinaryOp::Max, it, least));
            let result = self.define(dtype, Expression::Quotient(x, y));
            self.expect(result, |x, y| (x.as_i64().max(0) / y.as_i64().max(1)).into());
        }
    }
}

pub fn cases() -> impl Iterator<Item = Case> {
    DType::iter().flat_map(|dtype| {
        LANES.map(|lanes| {
            let mut table = Table::new(dtype, lanes);
            table.moves();
            table.arithmetic();
            table.contractions();
            let (x, y): (Vec<_>, Vec<_>) = table.pairs.into_iter().unzip();
            Case {
                name: format!("arithmetic of {lanes} {dtype}"),
                kernel: table.sketch.kernel,
                sizes: vec![],
                tasks: x.len() / lanes as usize,
                inputs: vec![tensor(dtype, x), tensor(dtype, y)],
                expected: table.expected,
            }
        })
    })
}

#[test]
fn arithmetic_and_casts_match_their_scalar_definitions() {
    cases().for_each(|case| case.check());
}

fn from_bits<const N: usize>(dtype: DType, bits: impl Iterator<Item = [u8; N]>) -> Tensor {
    let bytes: Vec<_> = bits.flatten().collect();
    Tensor::from_bytes(dtype, &[bytes.len() / N], bytes).unwrap()
}

fn cast(input: &Tensor, to: DType, lanes: u32) -> Case {
    let mut sketch = Sketch::new();
    let x = sketch.take(vector(input.dtype(), lanes));
    let result = sketch.define(vector(to, lanes), Expression::Cast(x));
    sketch.give(result);
    Case {
        name: format!("cast of {lanes} {} to {to}", input.dtype()),
        kernel: sketch.kernel,
        inputs: vec![input.clone()],
        sizes: vec![],
        tasks: input.len() / lanes as usize,
        expected: vec![tensor(to, input.values())],
    }
}

#[test]
fn every_16_bit_float_widens_exactly_and_moves_with_its_bits() {
    for dtype in [DType::F16, DType::BF16] {
        let all = from_bits(dtype, (0..=u16::MAX).map(u16::to_le_bytes));
        for lanes in [1, 16] {
            cast(&all, DType::F32, lanes).check();
            cast(&all, DType::Bool, lanes).check();
            levels().for_each(|level| assert_eq!(cast(&all, dtype, lanes).run(level)[0], all));
        }
    }
}

#[test]
fn narrowing_rounds_to_even_on_and_beside_every_tie() {
    let widen_f16: fn(u16) -> f32 = |bits| f16::from_bits(bits).to_f32();
    let widen_bf16: fn(u16) -> f32 = |bits| bf16::from_bits(bits).to_f32();
    for (dtype, widen) in [(DType::F16, widen_f16), (DType::BF16, widen_bf16)] {
        let near_ties = (0..=u16::MAX).flat_map(|bits| {
            let [low, high] = [bits, bits.wrapping_add(1)].map(widen);
            let tie = low + (high - low) / 2.0;
            // Rounding the last up would carry out of a NaN's payload.
            let last = f32::from_bits(low.to_bits() | 0xffff);
            [tie.next_down(), tie, tie.next_up(), last]
        });
        let input = from_bits(DType::F32, near_ties.map(f32::to_le_bytes));
        [1, 16].into_iter().for_each(|lanes| cast(&input, dtype, lanes).check());
    }
}

#[test]
fn any_byte_but_zero_is_true() {
    let bytes = from_bits(DType::Bool, (0..=u8::MAX).map(|byte| [byte]));
    [1, 16].into_iter().for_each(|lanes| cast(&bytes, DType::I32, lanes).check());
}
