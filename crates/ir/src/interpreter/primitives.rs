//! The primitives that move or combine elements. `shape` is that of the result.

use std::rc::Rc;

use itertools::Itertools;

use super::array::Array;
use crate::{BinaryOp, Contraction, DType, ReduceOp, Result, Scalar, Slide};

/// Where the elements of one axis of a window lie.
pub(super) struct Stride {
    pub start: i64,
    pub step: i64,
}

pub(super) fn transpose(x: &Array, order: &[usize], shape: &[usize]) -> Result<Array> {
    let inverse = (0..order.len()).sorted_by_key(|&axis| order[axis]).collect_vec();
    Array::from_fn(shape, |at| x.elements[x.offset(inverse.iter().map(|&axis| at[axis]))])
}

pub(super) fn slice(x: &Array, strides: &[Stride], shape: &[usize]) -> Result<Array> {
    Array::from_fn(shape, |at| x.elements[x.offset(strided(at, strides))])
}

pub(super) fn pad(x: &Array, fill: Scalar, strides: &[Stride], shape: &[usize]) -> Result<Array> {
    let mut padded = Array::filled(shape, fill)?;
    x.for_each(|at, element| {
        let offset = padded.offset(strided(at, strides));
        padded.elements[offset] = element;
    });
    Ok(padded)
}

pub(super) fn concat(parts: &[Rc<Array>], axis: usize, shape: &[usize]) -> Result<Array> {
    let mut joined = Array::filled(shape, Scalar::Int(0))?;
    let mut start = 0;
    for part in parts {
        part.for_each(|at, element| {
            let offset = joined.offset(moved(at, axis, start + at[axis]));
            joined.elements[offset] = element;
        });
        start += part.shape[axis];
    }
    Ok(joined)
}

pub(super) fn reduce(x: &Array, op: ReduceOp, shape: &[usize], dtype: DType) -> Result<Array> {
    let mut totals = Array::filled(shape, op.identity(dtype))?;
    x.for_each(|at, element| combine(&mut totals, at.iter().copied(), op.combiner(), element));
    Ok(rounded(totals, dtype))
}

pub(super) fn gather(x: &Array, indices: &Array, axis: usize, dtype: DType) -> Result<Array> {
    let Some(last) = x.shape[axis].checked_sub(1) else {
        return Array::filled(&indices.shape, Scalar::Int(0).cast(dtype));
    };
    Array::from_fn(&indices.shape, |at| {
        let index = indices.get(at).as_i64().clamp(0, last as i64);
        x.elements[x.offset(moved(at, axis, index as usize))]
    })
}

pub(super) fn scatter(
    op: ReduceOp,
    updates: &Array,
    indices: &Array,
    axis: usize,
    shape: &[usize],
    dtype: DType,
) -> Result<Array> {
    let mut totals = Array::filled(shape, op.identity(dtype))?;
    updates.for_each(|at, update| {
        let index = usize::try_from(indices.get(at).as_i64()).ok();
        if let Some(index) = index.filter(|&index| index < shape[axis]) {
            combine(&mut totals, moved(at, axis, index), op.combiner(), update);
        }
    });
    Ok(rounded(totals, dtype))
}

pub(super) fn contract(
    left: &Array,
    right: &Array,
    contraction: &Contraction,
    shape: &[usize],
    dtype: DType,
) -> Result<Array> {
    let axis_in = |letters: &[u8], letter: &u8| letters.iter().position(|own| own == letter);
    let summed = contraction.summed().collect_vec();
    let offset = |x: &Array, own: &[u8], letters: &[u8], at: &[usize]| {
        x.offset(own.iter().map(|letter| axis_in(letters, letter).map_or(0, |axis| at[axis])))
    };
    let offsets = |letters: &[u8], at: &[usize]| {
        (
            offset(left, &contraction.left, letters, at),
            offset(right, &contraction.right, letters, at),
        )
    };
    let lengths = summed.iter().filter_map(|letter| axis_in(&contraction.left, letter));
    let positions = lengths.map(|axis| 0..left.shape[axis]).multi_cartesian_product();
    let terms = positions.map(|at| offsets(&summed, &at)).collect_vec();
    let wide = if dtype.is_float() { DType::F64 } else { DType::I64 };
    Array::from_fn(shape, |at| {
        let (i, j) = offsets(&contraction.result, at);
        let factors = terms.iter().map(|(k, l)| (left.elements[i + k], right.elements[j + l]));
        let products = factors.map(|(a, b)| BinaryOp::Mul.evaluate(a, b, wide));
        let zero = ReduceOp::Sum.identity(wide);
        products.fold(zero, |sum, product| BinaryOp::Add.evaluate(sum, product, wide)).cast(dtype)
    })
}

pub(super) fn unfold(x: &Array, slides: &[Slide], shape: &[usize]) -> Result<Array> {
    Array::from_fn(shape, |at| x.elements[x.offset(tapped(at, slides))])
}

pub(super) fn overlap_add(
    windows: &Array,
    slides: &[Slide],
    shape: &[usize],
    dtype: DType,
) -> Result<Array> {
    let mut totals = Array::filled(shape, ReduceOp::Sum.identity(dtype))?;
    windows.for_each(|at, tap| combine(&mut totals, tapped(at, slides), BinaryOp::Add, tap));
    Ok(rounded(totals, dtype))
}

/// Where an element of some windows lies in the tensor that they slide over.
fn tapped(position: &[usize], slides: &[Slide]) -> impl Iterator<Item = usize> {
    let (windows, taps) = position.split_at(position.len() - slides.len());
    windows.iter().enumerate().map(move |(axis, &at)| {
        match slides.iter().zip(taps).find(|(slide, _)| slide.axis == axis) {
            Some((slide, tap)) => slide.step as usize * at + slide.dilation as usize * tap,
            None => at,
        }
    })
}

/// Accumulates in 64 bits, so that the oracle's own error is far below that of any kernel.
fn combine(totals: &mut Array, at: impl Iterator<Item = usize>, op: BinaryOp, element: Scalar) {
    let wide = match element {
        Scalar::Float(_) => DType::F64,
        Scalar::Int(_) => DType::I64,
    };
    let offset = totals.offset(at);
    totals.elements[offset] = op.evaluate(totals.elements[offset], element, wide);
}

fn rounded(mut totals: Array, dtype: DType) -> Array {
    totals.elements.iter_mut().for_each(|total| *total = total.cast(dtype));
    totals
}

fn strided(position: &[usize], strides: &[Stride]) -> impl Iterator<Item = usize> {
    let placed = |(&at, stride): (&usize, &Stride)| stride.start + stride.step * at as i64;
    position.iter().zip(strides).map(placed).map(|at| at as usize)
}

/// `position`, but at `index` along `axis`.
fn moved(position: &[usize], axis: usize, index: usize) -> impl Iterator<Item = usize> {
    position.iter().enumerate().map(move |(own, &at)| if own == axis { index } else { at })
}
