//! Counter-based random numbers: each element is SplitMix64's hash of the seed, the stream and its own
//! position. So every device draws the same bits, and a gradient can draw them again.

use std::f64::consts::TAU;

use super::{Call, Definition};
use crate::{DType, Result, Tracer, ensure};

pub(super) const DEFINITIONS: &[Definition] = &[
    Definition {
        name: "random_uniform",
        operands: &["like", "seed"],
        attributes: &["stream"],
        define: |call| Ok(vec![uniform(call, 0, call.floats("like")?.dtype())?]),
    },
    Definition {
        name: "random_normal",
        operands: &["like", "seed"],
        attributes: &["stream"],
        define: normal,
    },
];

const GOLDEN_GAMMA: i64 = 0x9e37_79b9_7f4a_7c15_u64 as i64;

/// By Box and Muller's transform.
fn normal<'b>(call: &Call<'_, 'b>) -> Result<Vec<Tracer<'b>>> {
    let dtype = call.floats("like")?.dtype();
    let [radius, angle] =
        [uniform(call, 0, dtype.arithmetic())?, uniform(call, 1, dtype.arithmetic())?];
    Ok(vec![(((1.0 - radius).log() * -2.0).sqrt() * (angle * TAU).cos()).cast(dtype)])
}

/// From 0 to below 1, in as many steps as `dtype` holds exactly. A stream has two `draws`.
fn uniform<'b>(call: &Call<'_, 'b>, draw: i64, dtype: DType) -> Result<Tracer<'b>> {
    let (like, seed) = (call.floats("like")?.ty(), call.integers("seed")?);
    ensure!(seed.rank() == 0, "the seed must be one integer, of rank 0, got {}", seed.ty());
    let stream = call.get::<i64>("stream")?.unwrap_or(0);
    let key = mixed(mixed(seed.cast(DType::I64) + GOLDEN_GAMMA) + stream);
    let counters = seed.builder().iota(like.elements(), DType::I64).reshape(&like.shape);
    let bits = mixed((counters * 2 + (draw + 1)) * GOLDEN_GAMMA + key);
    let (kept, whole) = match dtype {
        DType::BF16 => (8, DType::I32),
        DType::F16 => (11, DType::I32),
        DType::F32 => (24, DType::I32),
        _ => (53, DType::I64),
    };
    let steps = shifted(bits, 64 - kept).cast(whole).cast(dtype.arithmetic());
    Ok((steps * 0.5f64.powi(kept as i32)).cast(dtype))
}

fn mixed(x: Tracer) -> Tracer {
    let x = (x ^ shifted(x, 30)) * 0xbf58_476d_1ce4_e5b9_u64 as i64;
    let x = (x ^ shifted(x, 27)) * 0x94d0_49bb_1331_11eb_u64 as i64;
    x ^ shifted(x, 31)
}

/// To the right, with zeros coming in.
fn shifted(x: Tracer, count: i64) -> Tracer {
    (x >> count) & (u64::MAX >> count) as i64
}
