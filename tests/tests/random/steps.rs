//! The results of `floor`, `==` and casts to integers that no rounding error excuses.
//!
//! Where the graph as written lands exactly on a step, the slightest noise moves the result. A rewrite
//! must not, so those results are kept as they were in a run with no noise. But a product of
//! fractions is inexact, and may be summed in any order: a step that it reaches is reached by chance.

use std::cell::RefCell;

use fastrand::Rng;
use gradfuse::{DType, Graph, Result, Scalar, Tensors};
use gradfuse_ir::{Comparison, Op, UnaryOp, interpret_tampering};

/// Larger floats are often whole only for lack of bits.
const LARGEST_COUNT: f64 = 65536.0;

/// Enough to move an f32.
const PRODUCT_ERROR: f64 = 1e-6;

/// For each such op in the order that they run, its results that lie on a step.
#[derive(Default)]
pub struct Steps(Vec<Vec<Option<Scalar>>>);

impl Steps {
    pub fn of(graph: &Graph, inputs: &Tensors) -> Result<Self> {
        let Self(mut steps) = Self::reached(graph, inputs, 0.0)?;
        let Self(again) = Self::reached(graph, inputs, PRODUCT_ERROR).unwrap_or_default();
        let pairs = steps.iter_mut().zip(again).flat_map(|(own, again)| own.iter_mut().zip(again));
        pairs.for_each(|(own, again)| *own = own.filter(|_| *own == again));
        Ok(Self(steps))
    }

    /// In a run where each product of fractions is off by up to `error`, as a share of itself.
    fn reached(graph: &Graph, inputs: &Tensors, error: f64) -> Result<Self> {
        let (steps, random) = (RefCell::new(Vec::new()), RefCell::new(Rng::with_seed(0)));
        interpret_tampering(graph, inputs, &|op, dtype, operands, result| {
            let is_fraction = |x: &Scalar| x.as_f64().fract() != 0.0;
            if matches!(op, Op::Contract(_)) && operands.iter().copied().flatten().any(is_fraction)
            {
                for sum in result.iter_mut() {
                    let factor = 1.0 + error * (1.0 + random.borrow_mut().f64()) / 2.0;
                    *sum = Scalar::Float(sum.as_f64() * factor).cast(dtype);
                }
            }
            let is_on_step = |at: usize| match op {
                Op::Compare(comparison) => result[at].is_true() == (*comparison == Comparison::Eq),
                _ => {
                    let x = operands[0][at].as_f64();
                    x.fract() == 0.0 && x.abs() <= LARGEST_COUNT
                }
            };
            if has_steps(op, dtype) {
                let kept = (0..result.len()).map(|at| is_on_step(at).then(|| result[at]));
                steps.borrow_mut().push(kept.collect());
            }
        })?;
        Ok(Self(steps.into_inner()))
    }

    /// Puts those results back, when it is called for each op of another run.
    pub fn keeper(&self) -> impl Fn(&Op, DType, &mut [Scalar]) {
        let steps = RefCell::new(self.0.iter());
        move |op, dtype, result| {
            let kept = has_steps(op, dtype).then(|| steps.borrow_mut().next()).flatten();
            for (element, kept) in result.iter_mut().zip(kept.into_iter().flatten()) {
                *element = kept.unwrap_or(*element);
            }
        }
    }
}

fn has_steps(op: &Op, dtype: DType) -> bool {
    match op {
        Op::Unary(UnaryOp::Floor) | Op::Compare(Comparison::Eq | Comparison::Ne) => true,
        Op::Cast(_) => !dtype.is_float(),
        _ => false,
    }
}
