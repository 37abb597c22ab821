//! Finds or makes the operands of a statement.

use gradfuse::{DType, Dim, Type};
use itertools::Itertools;

use super::{Named, Sketch, list};

/// A longer weight is computed, to keep the text short.
const LONGEST_LITERAL: usize = 16;

impl Sketch {
    /// Most often the latest that suits, so that chains grow. The others become shared values.
    pub fn pick(&mut self, suits: impl Fn(&Named) -> bool) -> Option<Named> {
        let suitable = self.values.iter().filter(|value| suits(value)).cloned().collect_vec();
        let latest = suitable.last()?.clone();
        Some(if self.one_in(3) { self.choose(&suitable) } else { latest })
    }

    pub fn any(&mut self, least_rank: usize) -> Option<Named> {
        self.pick(|x| x.rank() >= least_rank)
    }

    pub fn floats(&mut self, least_rank: usize) -> Option<Named> {
        self.pick(|x| x.rank() >= least_rank && x.dtype().is_float())
    }

    pub fn numbers(&mut self, least_rank: usize) -> Option<Named> {
        self.pick(|x| x.rank() >= least_rank && x.dtype() != DType::Bool)
    }

    /// Some of the axes, at least one if there is any, in order.
    pub fn axes(&mut self, rank: usize) -> Vec<usize> {
        let mut axes = (0..rank).collect_vec();
        self.random.shuffle(&mut axes);
        axes.truncate(self.choose(&[1, 1, 1, 2, 2, 3, 5]));
        axes.into_iter().sorted().collect()
    }

    /// A length for a new axis.
    pub fn length(&mut self) -> Dim {
        let known = self.inputs[0].shape();
        if self.one_in(3) { self.choose(&known) } else { self.length_up_to(65).into() }
    }

    pub fn input(&mut self, ty: Type) -> Named {
        let name = self.fresh_name();
        if ty.dtype.is_float() && self.has_special_values && !self.one_in(3) {
            let values = self.choose(&["nan", "inf", "-inf", "0", "0 1", "nan inf -inf 0"]);
            self.header.push(format!("sprinkle {name}: {values}"));
        }
        self.inputs.push(Named { name: name.clone(), ty: ty.clone() });
        Named { name, ty }
    }

    /// Integers from 0 to `last`.
    pub fn counts(&mut self, shape: &[Dim], last: &Dim) -> Option<Named> {
        let dtype = self.choose(&[DType::I32, DType::I64]);
        let raw = self.input(Type::new(dtype, shape.to_vec()));
        self.header.push(format!("fill {raw}: 0..10000"));
        let counts = self.assign(format!("fmod({raw}, dim({}, {dtype}))", last + 1));
        self.values.pop();
        counts
    }

    /// A value of exactly this type: an earlier one, a new input or a constant.
    pub fn tensor(&mut self, ty: Type) -> Option<Named> {
        if std::mem::take(&mut self.is_quantizing) {
            return super::quantized::operand(self, ty);
        }
        if let Some(earlier) = self.pick(|x| x.ty == ty).filter(|_| self.one_in(2)) {
            return Some(earlier);
        }
        (self.elements(&ty) <= self.most_elements.max(20_000)).then_some(())?;
        let is_fixed = ty.shape.iter().all(|dim| dim.as_constant().is_some());
        if ty.dtype.is_float() && is_fixed && self.one_in(2) {
            return Some(self.constant(ty));
        }
        let input = self.input(ty);
        self.values.insert(0, input.clone());
        Some(input)
    }

    fn constant(&mut self, ty: Type) -> Named {
        let (name, count) = (self.fresh_name(), ty.elements().as_constant().unwrap() as usize);
        let line = if count <= LONGEST_LITERAL {
            let values = (0..count).map(|_| f64::from(self.random.i32(-200..200)) / 100.0);
            format!("weight {name}: {ty} = {}", list(values))
        } else {
            let (step, shape) = (self.random.u8(1..), list(&ty.shape));
            format!("{name} = reshape({}(sin(iota({count}, f64) * {step})), {shape})", ty.dtype)
        };
        self.weights.push(line);
        Named { name, ty }
    }

    /// Something of `dtype` that broadcasts with `x`.
    pub fn partner(&mut self, x: &Named, dtype: DType) -> Option<Named> {
        let fits = |y: &Named| {
            let mut pairs = x.ty.shape.iter().rev().zip(y.ty.shape.iter().rev());
            y.dtype() == dtype
                && y.name != x.name
                && pairs.all(|(a, b)| a == b || a.is(1) || b.is(1))
        };
        if let Some(earlier) = self.pick(fits).filter(|_| !self.one_in(3)) {
            return Some(earlier);
        }
        let mut shape = x.shape();
        if self.one_in(2) {
            self.axes(shape.len()).into_iter().for_each(|axis| shape[axis] = 1.into());
            shape.drain(..self.random.usize(..=shape.len()) / 2);
        }
        let ty = Type::new(dtype, shape);
        match self.random.u8(..12) {
            0 => self.assign(format!(
                "reshape(iota({}, {dtype}), {})",
                ty.elements(),
                list(&ty.shape)
            )),
            1 => {
                let length = self.length();
                self.assign(format!("dim({length}, {dtype})"))
            }
            2 if dtype == x.dtype() => Some(x.clone()),
            _ => self.tensor(ty),
        }
    }

    /// One that rewrites look for.
    pub fn literal(&mut self, dtype: DType) -> &'static str {
        match dtype {
            DType::Bool => self.word("true false"),
            _ if dtype.is_integer() => self.word("0 1 2 3 7"),
            _ if self.has_special_values && self.one_in(5) => self.word("inf -inf nan"),
            _ => self.word("0 1 -1 2 3 0.5 -0.3"),
        }
    }

    pub fn partner_or_literal(&mut self, x: &Named) -> Option<String> {
        Some(if self.one_in(4) {
            self.literal(x.dtype()).into()
        } else {
            self.partner(x, x.dtype())?.name
        })
    }
}
