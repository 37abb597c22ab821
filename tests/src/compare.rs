//! Compares the outputs of two runs.

use gradfuse::{DType, Result, Tensor, Tensors};
use gradfuse_ir::ensure;

/// The error allowed, as a share of the tensor's largest finite magnitude or of 1. For the 16-bit
/// floats it is one step of their last bit.
pub fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::BF16 => 1.0 / 128.0,
        DType::F16 => 1.0 / 1024.0,
        DType::F32 => 2e-5,
        DType::F64 => 1e-12,
        _ => 0.0,
    }
}

/// Names the first element that differs. Infinities must match, and any NaN matches any other.
pub fn compare(got: &Tensors, wanted: &Tensors, is_exact: bool) -> Result<()> {
    ensure!(got.keys().eq(wanted.keys()), "expected {:?}, got {:?}", wanted.keys(), got.keys());
    wanted.iter().try_for_each(|(name, wanted)| {
        compare_one(&got[name], wanted, is_exact).map_err(|error| error.context(name))
    })
}

fn compare_one(got: &Tensor, wanted: &Tensor, is_exact: bool) -> Result<()> {
    let ty = wanted.ty();
    ensure!(got.ty() == ty, "expected {ty}, got {}", got.ty());
    let magnitudes = wanted.values().map(|value| value.as_f64().abs()).filter(|x| x.is_finite());
    let allowed = tolerance(ty.dtype) * magnitudes.fold(1.0, f64::max);
    let may_round = ty.dtype.is_float() && !is_exact;
    for (offset, (got, wanted)) in got.values().zip(wanted.values()).enumerate() {
        let (a, b) = (got.as_f64(), wanted.as_f64());
        ensure!(
            got == wanted || a.is_nan() && b.is_nan() || may_round && (a - b).abs() <= allowed,
            "at {offset} of {ty} expected {wanted}, got {got}"
        );
    }
    Ok(())
}
