//! The interpreter's tensors: one [`Scalar`] an element, whatever the dtype.

use std::iter::repeat;

use crate::{DType, Error, Result, Scalar, Tensor};

pub(super) struct Array {
    pub shape: Vec<usize>,
    /// In row-major order.
    pub elements: Vec<Scalar>,
}

impl Array {
    /// Takes as many elements as `shape` holds.
    pub fn collect(shape: &[usize], source: impl Iterator<Item = Scalar>) -> Result<Self> {
        let count = element_count(shape);
        let mut elements = Vec::new();
        elements.try_reserve_exact(count).map_err(|_| {
            Error::Limit(format!("a tensor of shape {shape:?} is larger than the memory available"))
        })?;
        elements.extend(source.take(count));
        Ok(Self { shape: shape.to_vec(), elements })
    }

    pub fn of(tensor: &Tensor) -> Result<Self> {
        Self::collect(tensor.shape(), tensor.values())
    }

    pub fn rounded(&self, dtype: DType) -> Result<Self> {
        Self::collect(&self.shape, self.elements.iter().map(|it| it.cast(dtype)))
    }

    pub fn filled(shape: &[usize], value: Scalar) -> Result<Self> {
        Self::collect(shape, repeat(value))
    }

    pub fn from_fn(shape: &[usize], mut element: impl FnMut(&[usize]) -> Scalar) -> Result<Self> {
        let mut position = vec![0; shape.len()];
        let elements = std::iter::repeat_with(|| {
            let value = element(&position);
            advance(&mut position, shape);
            value
        });
        Self::collect(shape, elements)
    }

    /// Visits each element, with its position, in row-major order.
    pub fn for_each(&self, mut visit: impl FnMut(&[usize], Scalar)) {
        let mut position = vec![0; self.shape.len()];
        for &element in &self.elements {
            visit(&position, element);
            advance(&mut position, &self.shape);
        }
    }

    /// An axis of length 1 answers to any position along it, and rank 0 to any position at all.
    pub fn get(&self, position: &[usize]) -> Scalar {
        self.elements[self.offset(position.iter().copied())]
    }

    /// The offset of a position, which broadcasts as in [`Self::get`].
    pub fn offset(&self, position: impl IntoIterator<Item = usize>) -> usize {
        let axes = self.shape.iter().zip(position);
        axes.fold(
            0,
            |offset, (&length, at)| if length == 1 { offset } else { offset * length + at },
        )
    }

    /// The `index`th block of those that the first `leading` axes count.
    pub fn block(&self, leading: usize, index: usize) -> Result<Self> {
        let shape = &self.shape[leading..];
        Self::collect(shape, self.elements[index * element_count(shape)..].iter().copied())
    }

    pub fn set_block(&mut self, index: usize, block: &Self) {
        let size = block.elements.len();
        self.elements[index * size..][..size].copy_from_slice(&block.elements);
    }
}

fn element_count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |count, &length| count.saturating_mul(length))
}

fn advance(position: &mut [usize], shape: &[usize]) {
    for (at, &length) in position.iter_mut().zip(shape).rev() {
        *at += 1;
        if *at < length {
            return;
        }
        *at = 0;
    }
}
