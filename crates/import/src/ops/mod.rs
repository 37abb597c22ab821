//! The ops that several formats have, and that are more than one composite. Each takes its node to
//! learn about open dims, and to name it in the messages of a run.

pub mod activations;
pub mod arithmetic;
pub mod einsum;
pub mod indexing;
pub mod norms;
pub mod quantization;
pub mod recurrent;
pub mod sampling;
pub mod scatter;
pub mod shapes;
pub mod slices;
pub mod trigonometry;

use gradfuse_ir::{DType, Result, Tracer, ensure, resolve_axis};
use itertools::Itertools;

pub fn flattened(x: Tracer) -> Tracer {
    x.reshape(&[x.ty().elements()])
}

pub fn distinct_axes(given: &[i64], rank: usize) -> Result<Vec<usize>> {
    let axes: Vec<_> = given.iter().map(|&axis| resolve_axis(axis, rank)).try_collect()?;
    ensure!(axes.iter().all_unique(), "an axis is listed twice in {given:?}");
    Ok(axes)
}

/// A vector laid along one axis of a tensor of this rank.
pub fn along(vector: Tracer, axis: usize, rank: usize) -> Tracer {
    vector.unsqueeze(&(0..rank).filter(|&other| other != axis).collect_vec())
}

/// The position of each element of `x` along `axis`, in a form that broadcasts to `x`.
pub fn positions(x: Tracer, axis: usize) -> Tracer {
    along(x.builder().iota(&x.shape()[axis], DType::I64), axis, x.rank())
}

/// A composite op with one result.
pub fn composite<'b>(name: &str, operands: &[Tracer<'b>]) -> Result<Tracer<'b>> {
    let given = operands.iter().copied().map(Some).collect_vec();
    Ok(operands[0].builder().composite(name, &given, &[])?[0])
}
