//! Seeded random inputs.

use fastrand::Rng;
use gradfuse::{Bindings, DType, Result, Scalar, Tensor, Type};
use gradfuse_ir::concrete_shape;
use itertools::Itertools;

/// One element in this many is sprinkled.
const SPARSENESS: usize = 5;

/// What a header says about one input.
pub(crate) struct Recipe<'a> {
    /// `low..high` or `low..=high`, each a number or an open dim.
    pub range: Option<&'a str>,
    pub sprinkles: &'a str,
}

impl Recipe<'_> {
    pub fn draw(&self, name: &str, ty: &Type, lengths: &Bindings) -> Result<Tensor> {
        let number = |text: &str| match (lengths.get(text), text.parse()) {
            (Some(&integer), _) | (None, Ok(integer)) => Scalar::Int(integer),
            _ => Scalar::Float(text.parse().expect("a number or an open dim")),
        };
        let range = self.range.unwrap_or(match ty.dtype {
            DType::Bool => "0..=1",
            integer if integer.is_integer() => "-9..=9",
            _ => "-2..2",
        });
        let (low, high) = range.split_once("..").expect("a range such as 0..N");
        let (is_open, high) = high.strip_prefix('=').map_or((true, high), |high| (false, high));
        let (low, high) = (number(low), number(high));
        let sprinkles = self.sprinkles.split_whitespace().map(number).collect_vec();

        let shape = concrete_shape(&ty.shape, lengths)?;
        let seed = name.bytes().map(u64::from).chain(shape.iter().map(|&length| length as u64));
        let mut random = Rng::with_seed(seed.fold(0, |seed, n| seed.wrapping_mul(31) ^ n));
        let element = |_| {
            if !sprinkles.is_empty() && random.usize(..SPARSENESS) == 0 {
                sprinkles[random.usize(..sprinkles.len())]
            } else if ty.dtype.is_float() {
                Scalar::Float(low.as_f64() + random.f64() * (high.as_f64() - low.as_f64()))
            } else {
                let (low, last) = (low.as_i64(), high.as_i64() - i64::from(is_open));
                Scalar::Int(random.i64(low..=last.max(low)))
            }
        };
        Tensor::from_values(ty.dtype, &shape, (0..shape.iter().product::<usize>()).map(element))
    }
}
