//! A small tensor that is known before the run, and what each primitive makes of such tensors.

use gradfuse_ir::{Builder, DType, Dim, Op, Result, Scalar, Tensor, Tracer, Window};
use itertools::{Itertools, izip};

use super::element::{Arithmetic, Element, Scaling};
use crate::lengths::Lengths;

pub struct Array {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub elements: Vec<Element>,
    /// The elements hold only where none of these is negative.
    pub assumptions: Vec<Dim>,
    scaling: Scaling,
}

impl Array {
    pub fn of(tensor: &Tensor) -> Self {
        Self::new(
            tensor.dtype(),
            tensor.shape().to_vec(),
            tensor.values().map(Element::Fixed).collect(),
        )
    }

    pub(super) fn new(dtype: DType, shape: Vec<usize>, elements: Vec<Element>) -> Self {
        Self { dtype, shape, elements, assumptions: Vec::new(), scaling: Scaling::default() }
    }

    /// The result of `op`, which has this dtype and shape, if it can be told.
    pub(super) fn computed(
        op: &Op,
        operands: &[&Self],
        (dtype, shape): (DType, Vec<usize>),
        lengths: &Lengths,
    ) -> Option<Self> {
        if let Op::Constant { tensor, .. } = op {
            return Some(Self::of(tensor));
        }
        let assumptions = operands.iter().flat_map(|x| &x.assumptions).unique().cloned().collect();
        let scaling = Scaling {
            is_present: operands.iter().any(|x| x.scaling.is_present && x.dtype.is_float()),
            doubts: operands.iter().flat_map(|x| &x.scaling.doubts).unique().cloned().collect(),
        };
        let mut arithmetic = Arithmetic { lengths, assumptions, scaling };
        arithmetic.prepare(op, dtype)?;
        let elements = positions(&shape).enumerate().map(|(offset, at)| match op {
            Op::Reshape(_) | Op::ScaleGradient => Some(operands[0].elements[offset].clone()),
            _ => element(op, operands, at, dtype, &mut arithmetic),
        });
        let elements = elements.collect::<Option<_>>()?;
        let Arithmetic { assumptions, scaling, .. } = arithmetic;
        Some(Self { dtype, shape, elements, assumptions, scaling })
    }

    /// The same value from literals and dims alone, if there is such a form.
    pub fn literal<'b>(&self, builder: &'b Builder) -> Result<Option<Tracer<'b>>> {
        let shape = self.shape.iter().copied().map(Dim::from).collect_vec();
        if let Some(values) = self.elements.iter().map(Element::fixed).collect::<Option<Vec<_>>>() {
            return Ok(Some(match values.iter().all_equal_value() {
                Ok(&value) => builder.scalar(value, self.dtype).broadcast(&shape),
                Err(_) => builder.constant(Tensor::from_values(self.dtype, &self.shape, values)?),
            }));
        }
        let dims = self.elements.iter().map(Element::dim).collect::<Option<Vec<_>>>();
        let Some(dims) = dims.filter(|_| self.dtype.is_integer() && self.assumptions.is_empty())
        else {
            return Ok(None);
        };
        if let Ok(dim) = dims.iter().all_equal_value() {
            return Ok(Some(builder.dim(dim, self.dtype).broadcast(&shape)));
        }
        let parts = dims.iter().map(|dim| builder.dim(dim, self.dtype).with_rank(1)).collect_vec();
        Ok(Some(builder.concat(&parts, 0)?.reshape(&shape)))
    }

    /// An axis of length 1 broadcasts, and so does an array of rank 0.
    fn get(&self, at: &[usize]) -> &Element {
        let step = |offset, (&length, &index)| offset * length + usize::min(index, length - 1);
        &self.elements[self.shape.iter().zip(at).fold(0, step)]
    }
}

fn positions(shape: &[usize]) -> impl Iterator<Item = Vec<usize>> {
    shape.iter().map(|&length| 0..length).multi_cartesian_product()
}

/// The element of the result at the position `at`.
fn element(
    op: &Op,
    x: &[&Array],
    mut at: Vec<usize>,
    dtype: DType,
    arithmetic: &mut Arithmetic,
) -> Option<Element> {
    let source = match op {
        Op::Scalar(value, _) => return Some(Element::Fixed(*value)),
        Op::Dim(dim, _) => return arithmetic.cast(&Element::of_dim(dim.clone()), dtype),
        Op::Iota(..) => return Some(Element::Fixed(Scalar::Int(at[0] as i64).cast(dtype))),
        Op::Composite(_) => return arithmetic.modulo(x[0].get(&at), x[1].get(&at), dtype),
        Op::Reduce { op, axes } => {
            let range = |(axis, index)| match axes.contains(&axis) {
                true => 0..x[0].shape[axis],
                false => index..index + 1,
            };
            let terms = at.into_iter().enumerate().map(range).multi_cartesian_product();
            let mut terms = terms.map(|at| x[0].get(&at));
            let first = terms.next().cloned().unwrap_or(Element::Fixed(op.identity(dtype)));
            return terms.try_fold(first, |a, b| arithmetic.binary(op.combiner(), &a, b, dtype));
        }
        Op::Broadcast(_) => x[0].get(&at),
        Op::Transpose(order) => {
            x[0].get(&order.iter().zip(at).sorted().map(|(_, index)| index).collect_vec())
        }
        Op::Slice(windows) => {
            let index = |(Window { start, step, .. }, index, &length): (&Window, usize, &usize)| {
                let index = start.as_constant()?.checked_add(step.checked_mul(index as i64)?)?;
                usize::try_from(index).ok().filter(|&index| index < length)
            };
            x[0].get(&izip!(windows, at, &x[0].shape).map(index).collect::<Option<Vec<_>>>()?)
        }
        Op::Pad(windows) => {
            let mut inside = Vec::new();
            for (Window { start, step, .. }, index, &length) in izip!(windows, at, &x[0].shape) {
                let distance = (index as i64).checked_sub(start.as_constant()?)?;
                let own = usize::try_from(distance / step).ok().filter(|_| distance % step == 0);
                inside.extend(own.filter(|&own| own < length));
            }
            if inside.len() == windows.len() { x[0].get(&inside) } else { x[1].get(&[]) }
        }
        Op::Concat { axis } => {
            let mut parts = x.iter();
            let mut part = parts.next()?;
            while at[*axis] >= part.shape[*axis] {
                at[*axis] -= part.shape[*axis];
                part = parts.next()?;
            }
            part.get(&at)
        }
        Op::Gather { axis } => {
            let index = usize::try_from(x[1].get(&at).fixed()?.as_i64()).ok();
            at[*axis] = index.filter(|&index| index < x[0].shape[*axis])?;
            x[0].get(&at)
        }
        Op::Unary(_) | Op::Binary(_) | Op::Compare(_) | Op::Select | Op::Cast(_) => {
            return arithmetic.apply(op, &x.iter().map(|x| x.get(&at)).collect_vec(), dtype);
        }
        Op::Constant { .. } | Op::Reshape(_) | Op::ScaleGradient => {
            unreachable!("they are copied whole")
        }
        // No exporter computes a shape with these.
        Op::Input { .. }
        | Op::Scatter { .. }
        | Op::Contract(_)
        | Op::Unfold(_)
        | Op::OverlapAdd(_)
        | Op::Scan(_)
        | Op::Control(_)
        | Op::Cotangent
        | Op::Check(_) => return None,
    };
    Some(source.clone())
}
