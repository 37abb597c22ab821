//! One element of a value that is known before the run, and what the elementwise ops do to it.

use gradfuse_ir::{BinaryOp, Comparison, DType, Dim, Op, Scalar, SizeHints, UnaryOp};

use crate::lengths::{Lengths, atom_count};

/// Keeps a chain of products from growing without end.
const MAX_ATOMS: usize = 256;

/// The finest step of a float that may meet an open dim. A number such as 0.1 is no multiple of
/// it, and its products are rounded.
const FLOAT_STEPS: f64 = 4096.0;

/// The greatest denominator that a factor such as 0.7 is taken to have been written with.
const MAX_DENOMINATOR: i64 = 1000;

/// An f32 holds every integer up to this one.
const EXACT_IN_F32: i64 = 1 << 24;

#[derive(Clone, Debug, PartialEq)]
pub enum Element {
    Fixed(Scalar),
    /// A numerator and a positive denominator. The latter is 1 for integers, and bools are 0 or 1.
    Open(Dim, Dim),
}

impl Element {
    pub fn of_dim(dim: Dim) -> Self {
        dim.as_constant().map_or_else(|| Self::Open(dim, 1.into()), |n| Self::Fixed(n.into()))
    }

    pub fn fixed(&self) -> Option<Scalar> {
        match self {
            Self::Fixed(value) => Some(*value),
            Self::Open(..) => None,
        }
    }

    /// `None` unless this is a whole number.
    pub fn dim(&self) -> Option<Dim> {
        self.ratio().filter(|(_, denominator)| denominator.is(1)).map(|(numerator, _)| numerator)
    }

    fn ratio(&self) -> Option<(Dim, Dim)> {
        match *self {
            Self::Open(ref numerator, ref denominator) => {
                Some((numerator.clone(), denominator.clone()))
            }
            Self::Fixed(Scalar::Int(n)) => Some((n.into(), 1.into())),
            Self::Fixed(Scalar::Float(x)) => {
                let scales = std::iter::successors(Some(1.0), |scale| Some(scale * 2.0));
                let mut scales = scales.take_while(|&scale| scale <= FLOAT_STEPS);
                let scale = scales.find(|scale| (x * scale).fract() == 0.0)?;
                let fits = (x * scale).abs() <= EXACT_IN_F32 as f64;
                fits.then(|| (((x * scale) as i64).into(), (scale as i64).into()))
            }
            Self::Fixed(_) => None,
        }
    }

    /// Whether a run would compute this float without rounding.
    fn is_exact(&self) -> bool {
        let is_binary = |n: i64| n.unsigned_abs().is_power_of_two();
        self.ratio().and_then(|(_, denominator)| denominator.as_constant()).is_some_and(is_binary)
    }
}

/// Elementwise ops on elements. Each gives `None` for a result that no element can stand for.
pub(super) struct Arithmetic<'a> {
    pub lengths: &'a Lengths,
    /// The results hold only where none of these is negative.
    pub assumptions: Vec<Dim>,
    pub scaling: Scaling,
}

/// What is known of floats that come from a product with a rounded fraction, such as `T * 0.3`.
#[derive(Clone, Default)]
pub struct Scaling {
    /// Whether there are any. They can be compared with integers alone.
    pub is_present: bool,
    /// A product that should be whole may be just above that, unless none of these is negative.
    /// Rounding it down needs no such assumption.
    pub doubts: Vec<Dim>,
}

impl Arithmetic<'_> {
    /// Must come before `op` is applied to the operands that `scaling` is about.
    pub fn prepare(&mut self, op: &Op, dtype: DType) -> Option<()> {
        let rounds_down = matches!(op, Op::Unary(UnaryOp::Floor))
            || matches!(op, Op::Cast(_)) && dtype.is_integer();
        if rounds_down {
            self.scaling = Scaling::default();
        } else if op.is_elementwise() || matches!(op, Op::Reduce { .. } | Op::Composite(_)) {
            let mut doubts = std::mem::take(&mut self.scaling.doubts).into_iter();
            doubts.try_for_each(|doubt| self.assume(doubt))?;
        }
        Some(())
    }

    /// `dtype` is that of the result.
    pub fn apply(&mut self, op: &Op, operands: &[&Element], dtype: DType) -> Option<Element> {
        use Element::Fixed;
        match (op, operands) {
            (Op::Unary(op), [Fixed(x)]) => Some(Fixed(op.evaluate(*x, dtype))),
            (Op::Unary(op), [x]) => self.unary(*op, x, dtype),
            (Op::Binary(op), [a, b]) => self.binary(*op, a, b, dtype),
            (Op::Compare(op), [Fixed(a), Fixed(b)]) => Some(Fixed(op.evaluate(*a, *b).into())),
            (Op::Compare(op), [a, b]) => self.compare(*op, a, b).map(Element::of_dim),
            (Op::Select, [Fixed(condition), a, b]) => {
                Some(if condition.is_true() { *a } else { *b }.clone())
            }
            (Op::Select, [condition, a, b]) => {
                let (a, b) = (a.dim()?, b.dim()?);
                self.number(condition.dim()? * (a - &b) + b, 1.into(), dtype)
            }
            (Op::Cast(_), [x]) => self.cast(x, dtype),
            _ => None,
        }
    }

    pub fn cast(&mut self, x: &Element, to: DType) -> Option<Element> {
        if let Element::Fixed(value) = x {
            return Some(Element::Fixed(value.cast(to)));
        }
        let (numerator, denominator) = x.ratio()?;
        match to {
            DType::Bool => Some(Element::of_dim(self.is_nonzero(&numerator))),
            _ if to.is_float() => self.number(numerator, denominator, to),
            _ => {
                let whole = self.truncated(&numerator, &denominator);
                self.number(whole, 1.into(), to)
            }
        }
    }

    fn unary(&mut self, op: UnaryOp, x: &Element, dtype: DType) -> Option<Element> {
        let (numerator, denominator) = x.ratio()?;
        match op {
            UnaryOp::Neg => self.number(-numerator, denominator, dtype),
            UnaryOp::Abs => self.number(self.magnitude(&numerator), denominator, dtype),
            UnaryOp::Floor => self.number(numerator.floor_div(denominator), 1.into(), dtype),
            UnaryOp::Not => Some(Element::of_dim(-numerator + 1)),
            _ => None,
        }
    }

    pub fn binary(
        &mut self,
        op: BinaryOp,
        left: &Element,
        right: &Element,
        dtype: DType,
    ) -> Option<Element> {
        if let Some((a, b)) = left.fixed().zip(right.fixed()) {
            return Some(Element::Fixed(op.evaluate(a, b, dtype)));
        }
        match (op, left, right) {
            (BinaryOp::Pow, base, Element::Fixed(exponent)) => {
                let count = (0..=4).find(|&count| f64::from(count) == exponent.as_f64())?;
                let one = Element::Fixed(Scalar::Int(1).cast(dtype));
                return (0..count)
                    .try_fold(one, |it, _| self.binary(BinaryOp::Mul, &it, base, dtype));
            }
            (BinaryOp::Mul, factor @ Element::Fixed(value), length)
            | (BinaryOp::Mul, length, factor @ Element::Fixed(value))
                if factor.ratio().is_none() =>
            {
                return self.scaled(&length.dim()?, value.as_f64(), dtype);
            }
            _ => {}
        }
        let ((a, a_under), (b, b_under)) = (left.ratio()?, right.ratio()?);
        // A rounded quotient still falls between the right integers, but its multiples may not.
        let is_shift = matches!(op, BinaryOp::Add | BinaryOp::Sub | BinaryOp::Max | BinaryOp::Min)
            && (a_under.is(1) || b_under.is(1));
        if !(is_shift || left.is_exact() && right.is_exact()) {
            return None;
        }
        let under = &a_under * &b_under;
        let (a_scaled, b_scaled) = (&a * &b_under, &b * &a_under);
        let (numerator, denominator) = match op {
            BinaryOp::Add => (a_scaled + b_scaled, under),
            BinaryOp::Sub => (a_scaled - b_scaled, under),
            BinaryOp::And | BinaryOp::Or if dtype != DType::Bool => return None,
            BinaryOp::Xor | BinaryOp::Shl | BinaryOp::Shr => return None,
            BinaryOp::Mul | BinaryOp::And => (a * b, under),
            BinaryOp::Max | BinaryOp::Or => (self.lengths.greatest(&a_scaled, &b_scaled), under),
            BinaryOp::Min => (self.lengths.least(&a_scaled, &b_scaled), under),
            BinaryOp::Div => {
                let (over, under) = self.with_positive_divisor(a_scaled, b_scaled)?;
                if dtype.is_float() {
                    (over, under)
                } else {
                    (self.truncated(&over, &under), 1.into())
                }
            }
            BinaryOp::Fmod => {
                let (over, divisor) =
                    self.with_positive_divisor(a_scaled.clone(), b_scaled.clone())?;
                (a_scaled - self.truncated(&over, &divisor) * b_scaled, under)
            }
            BinaryOp::Pow => return None,
        };
        self.number(numerator, denominator, dtype)
    }

    /// `length * factor`, where `factor` is the nearest float to a fraction such as 7 / 10. Like a
    /// rounded quotient, it falls between the same integers as the fraction's multiple does.
    fn scaled(&mut self, length: &Dim, factor: f64, dtype: DType) -> Option<Element> {
        let (over, under) = (1..=MAX_DENOMINATOR).find_map(|under| {
            let (over, under) = ((factor * under as f64).round(), under as f64);
            let is_nearest = Scalar::Float(over / under).cast(dtype).as_f64() == factor;
            (is_nearest && over.abs() <= EXACT_IN_F32 as f64).then_some((over, under))
        })?;
        let numerator = length * over as i64;
        self.scaling.is_present = true;
        // A whole multiple is met only if the factor is off by less than rounding always mends.
        let digits = if dtype == DType::F64 { f64::MANTISSA_DIGITS } else { f32::MANTISSA_DIGITS };
        let excess = factor.mul_add(under, -over) / over;
        if excess.abs() >= 0.5f64.powi(digits as i32 + 1) {
            let is_not_whole = numerator.modulo(under as i64) - 1;
            let is_above = excess > 0.0 && self.lengths.is_nonnegative(&numerator);
            match is_above && !is_not_whole.is(-1) {
                true => self.scaling.doubts.push(is_not_whole),
                false => self.assume(is_not_whole)?,
            }
        }
        self.number(numerator, (under as i64).into(), dtype)
    }

    /// The remainder with the sign of the divisor.
    pub fn modulo(&mut self, a: &Element, b: &Element, dtype: DType) -> Option<Element> {
        let (a, b) = (a.dim()?, b.dim()?);
        let (over, under) = self.with_positive_divisor(a.clone(), b.clone())?;
        self.number(a - over.floor_div(under) * b, 1.into(), dtype)
    }

    fn compare(&self, op: Comparison, a: &Element, b: &Element) -> Option<Dim> {
        let ((a, a_under), (b, b_under)) = (a.ratio()?, b.ratio()?);
        if self.scaling.is_present && !a_under.is(1) && !b_under.is(1) {
            return None;
        }
        let excess = a * b_under - b * a_under;
        Some(match op {
            Comparison::Eq => -self.is_nonzero(&excess) + 1,
            Comparison::Ne => self.is_nonzero(&excess),
            Comparison::Gt => self.is_positive(&excess),
            Comparison::Ge => self.is_positive(&(excess + 1)),
            Comparison::Lt => self.is_positive(&-excess),
            Comparison::Le => self.is_positive(&(-excess + 1)),
        })
    }

    fn is_positive(&self, x: &Dim) -> Dim {
        self.lengths.least(&self.lengths.greatest(x, &0.into()), &1.into())
    }

    fn is_nonzero(&self, x: &Dim) -> Dim {
        self.is_positive(x) + self.is_positive(&-x.clone())
    }

    fn magnitude(&self, x: &Dim) -> Dim {
        self.lengths.greatest(x, &-x.clone())
    }

    fn with_positive_divisor(&mut self, a: Dim, b: Dim) -> Option<(Dim, Dim)> {
        let likely = SizeHints::generic(&b).map(i64::signum).filter(|&sign| sign != 0)?;
        let sign =
            [likely, -likely].into_iter().find(|&sign| self.assume(&b * sign - 1).is_some())?;
        Some((a * sign, b * sign))
    }

    /// The quotient by a positive divisor, rounded toward 0.
    fn truncated(&mut self, a: &Dim, b: &Dim) -> Dim {
        if let Some(quotient) = a.exact_div(b) {
            return quotient;
        }
        // Only tiny inputs make such a dividend negative, and a plain quotient is worth a variant.
        let is_likely_positive = SizeHints::generic(a).is_some_and(|value| value > 0);
        if is_likely_positive && !a.is_nonnegative() && self.assume(a.clone()).is_some() {
            return a.floor_div(b);
        }
        let part = |x: Dim| self.lengths.greatest(&x, &0.into()).floor_div(b);
        part(a.clone()) - part(-a.clone())
    }

    /// `None` if it is known to be false.
    fn assume(&mut self, nonnegative: Dim) -> Option<()> {
        if nonnegative.range().1 < 0 || self.lengths.refuted.borrow().contains(&nonnegative) {
            return None;
        }
        if !self.lengths.is_nonnegative(&nonnegative) && !self.assumptions.contains(&nonnegative) {
            self.assumptions.push(nonnegative);
        }
        Some(())
    }

    fn number(&mut self, numerator: Dim, denominator: Dim, dtype: DType) -> Option<Element> {
        let (numerator, denominator) = match numerator.exact_div(&denominator) {
            Some(quotient) => (quotient, 1.into()),
            None => (numerator, denominator),
        };
        match numerator.as_constant().zip(denominator.as_constant()) {
            Some((n, 1)) => return Some(Element::Fixed(Scalar::Int(n).cast(dtype))),
            Some((a, b)) => {
                return Some(Element::Fixed(Scalar::Float(a as f64 / b as f64).cast(dtype)));
            }
            None => {}
        }
        let holds_a_length = dtype == DType::Bool || dtype.size() >= 4;
        if !holds_a_length || atom_count(&numerator) + atom_count(&denominator) > MAX_ATOMS {
            return None;
        }
        // Past these a run would round or wrap.
        match dtype {
            // Several roundings must stay below the gap between a multiple and an integer.
            DType::F32 | DType::F64 if self.scaling.is_present => {
                self.assume(-self.magnitude(&numerator) + EXACT_IN_F32 / 8)?;
            }
            DType::F32 => self.assume(-self.magnitude(&numerator) + EXACT_IN_F32)?,
            DType::I32 => self.assume(-self.magnitude(&numerator) + i32::MAX)?,
            _ => {}
        }
        Some(Element::Open(numerator, denominator))
    }
}
