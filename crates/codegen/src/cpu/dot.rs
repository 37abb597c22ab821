//! Integer dot products, a few terms to a lane.

use gradfuse_ir::kernel::VectorType;
use gradfuse_ir::{CpuLevel, DType};

use crate::emit::Value;

/// `sums`, with the products of `a` and `b` that lie in each of its lanes.
pub fn dot_add<'a>(
    level: CpuLevel,
    [a, b]: [Value<'a>; 2],
    sums: Value<'a>,
    is_narrow: bool,
) -> Value<'a> {
    let (code, bits) = (sums.code, 32 * sums.ty.lanes);
    let raw_call = |name: &str, operands: &[Value<'a>]| {
        let operands: Vec<_> = operands.iter().map(|it| it.raw).collect();
        code.intrinsic(name, &[], &operands).try_as_basic_value().unwrap_basic()
    };
    let call = |name: &str, operands: &[Value<'a>]| sums.with_raw(raw_call(name, operands));
    let fits = bits == 256 || (bits == 512 && level.has_mask_registers());
    match (a.ty.dtype, b.ty.dtype) {
        (DType::I8, DType::U8) => dot_add(level, [b, a], sums, is_narrow),
        (DType::U8, DType::I8) if fits && level.has_vnni() => {
            call(&format!("llvm.x86.avx512.vpdpbusd.{bits}"), &[sums, a, b])
        }
        // This instruction saturates the sums of pairs.
        (DType::U8, DType::I8) if fits && is_narrow => {
            let name = if bits == 256 { "avx2.pmadd.ub.sw" } else { "avx512.pmaddubs.w.512" };
            let ty = VectorType { dtype: DType::I16, lanes: a.ty.lanes / 2 };
            let pairs = code.value(ty, raw_call(&format!("llvm.x86.{name}"), &[a, b]));
            dot_add(level, [pairs, pairs.like(1)], sums, false)
        }
        (DType::I16, DType::I16) if fits && bits == 256 => {
            sums + call("llvm.x86.avx2.pmadd.wd", &[a, b])
        }
        (DType::I16, DType::I16) if fits => sums + call("llvm.x86.avx512.pmaddw.d.512", &[a, b]),
        // This lets a CPU run the kernels of another level, as tests do.
        _ => {
            let (products, terms) =
                (a.cast(DType::I32) * b.cast(DType::I32), a.ty.lanes / sums.ty.lanes);
            (0..terms).fold(sums, |sums, term| {
                let picks: Vec<_> = (term..a.ty.lanes).step_by(terms as usize).collect();
                sums + Value::shuffle(&[products], &picks)
            })
        }
    }
}
