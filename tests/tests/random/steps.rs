//! The results of `floor`, `==` and casts to integers that no rounding error excuses.
//!
//! Where the graph as written lands exactly on a step, the slightest noise moves the result. A rewrite
//! must not, so those results are kept as they were in a run with no noise.

use std::cell::RefCell;

use gradfuse::{DType, Graph, Result, Scalar, Tensors};
use gradfuse_ir::{Comparison, Op, UnaryOp, interpret_tampering};

/// Larger floats are often whole only for lack of bits.
const LARGEST_COUNT: f64 = 65536.0;

/// For each such op in the order that they run, its results that lie on a step.
#[derive(Default)]
pub struct Steps(Vec<Vec<Option<Scalar>>>);

impl Steps {
    pub fn of(graph: &Graph, inputs: &Tensors) -> Result<Self> {
        let steps = RefCell::new(Vec::new());
        interpret_tampering(graph, inputs, &|op, dtype, operands, result| {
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
