//! NumPy's matrix product.

use itertools::{Itertools, chain};

use super::{Call, Definition};
use crate::{Contraction, Dim, Result, Tracer, ensure};

pub(super) const DEFINITIONS: &[Definition] =
    &[Definition { name: "matmul", operands: &["a", "b"], attributes: &[], define: matmul }];

/// One letter for each batch axis that the limit on ranks allows.
const BATCH_LETTERS: &str = "abcdefghijlopq";

fn matmul<'b>(call: &Call<'_, 'b>) -> Result<Vec<Tracer<'b>>> {
    let (a, b) = (call.operand("a")?, call.operand("b")?);
    let types = format!("{} and {}", a.ty(), b.ty());
    ensure!(a.rank() > 0 && b.rank() > 0, "expected vectors or matrices, got {types}");
    let batch_rank = a.rank().max(b.rank()).saturating_sub(2);
    let (mut left, mut right) =
        (MatmulOperand::of(a, batch_rank), MatmulOperand::of(b, batch_rank));

    let agree = |x: &Dim, y: &Dim, which: &str| -> Result<Dim> {
        a.builder().require(x, y, format!("the {which} axes of {types} must match"))?;
        Ok(if y.as_constant().is_some() { y } else { x }.clone())
    };
    let (mut letters, mut shape) = (String::new(), Vec::new());
    for (letter, (x, y)) in BATCH_LETTERS.chars().zip(left.batch().into_iter().zip(right.batch())) {
        let length = match (x.is(1), y.is(1)) {
            (true, _) => y.clone(),
            (_, true) => x.clone(),
            _ => agree(&x, &y, "batch")?,
        };
        // An operand that is the same all along an axis goes without it, and is not broadcast.
        for (operand, own) in [(&mut left, x), (&mut right, y)] {
            operand.axes.extend((!own.is(1)).then(|| (letter, length.clone())));
        }
        letters.extend((!length.is(1)).then_some(letter));
        shape.push(length);
    }

    let (a_shape, b_shape) = (a.shape(), b.shape());
    let terms = agree(&a_shape[a.rank() - 1], &b_shape[b.rank().saturating_sub(2)], "inner")?;
    let rows = (a.rank() > 1).then(|| ('m', a_shape[a.rank() - 2].clone()));
    let columns = (b.rank() > 1).then(|| ('n', b_shape[b.rank() - 1].clone()));
    left.axes.extend(chain!(rows.clone(), [('k', terms.clone())]));
    right.axes.extend(chain!([('k', terms)], columns.clone()));
    for (letter, length) in chain!(rows, columns) {
        letters.push(letter);
        shape.push(length);
    }
    let formula: Contraction =
        format!("{},{}->{letters}", left.letters(), right.letters()).parse()?;
    Ok(vec![left.view().contract(right.view(), formula).reshape(&shape)])
}

/// An operand, and the axes that it takes into the contraction.
struct MatmulOperand<'b> {
    value: Tracer<'b>,
    batch_rank: usize,
    axes: Vec<(char, Dim)>,
}

impl<'b> MatmulOperand<'b> {
    fn of(value: Tracer<'b>, batch_rank: usize) -> Self {
        Self { value, batch_rank, axes: Vec::new() }
    }

    /// The lengths of the batch axes, with 1 for those that the operand lacks.
    fn batch(&self) -> Vec<Dim> {
        let own = self.value.shape().into_iter().dropping_back(2);
        chain!(vec![1.into(); self.batch_rank - own.len()], own).collect()
    }

    fn letters(&self) -> String {
        self.axes.iter().map(|(letter, _)| letter).collect()
    }

    fn view(&self) -> Tracer<'b> {
        self.value.reshape(&self.axes.iter().map(|(_, length)| length.clone()).collect_vec())
    }
}
