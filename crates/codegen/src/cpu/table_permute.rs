//! Table permute: reads a table that is in registers, several times as fast as a gather from memory.

use gradfuse_ir::{Comparison, CpuLevel, DType};

use crate::emit::Value;

#[deny(clippy::wildcard_enum_match_arm)]
pub fn table_permute<'a>(level: CpuLevel, table: &[Value<'a>], picks: Value<'a>) -> Value<'a> {
    let (lanes, instruction) = match level {
        CpuLevel::Avx2 | CpuLevel::Avx2Vnni => (8, "llvm.x86.avx2.permps"),
        CpuLevel::Avx512 | CpuLevel::Avx512Vnni => (16, "llvm.x86.avx512.permvar.sf.512"),
        _ => unreachable!("no permute is known for {level:?}"),
    };
    let split = |vector: &Value<'a>| {
        let floats = vector.reinterpret(DType::F32);
        (0..floats.ty.lanes).step_by(lanes as usize).map(move |first| floats.part(first, lanes))
    };
    let registers: Vec<_> = table.iter().flat_map(split).collect();
    let found = picks.in_pieces(lanes, |picks| {
        // The instruction reads only the last bits of a pick.
        let permuted = registers.iter().map(|register| {
            let call = picks.code.intrinsic(instruction, &[], &[register.raw, picks.raw]);
            register.with_raw(call.try_as_basic_value().unwrap_basic())
        });
        let starts = (0i64..).step_by(lanes as usize);
        let merged = permuted.zip(starts).reduce(|(earlier, _), (later, start)| {
            (earlier.unless(picks.compare(Comparison::Ge, start), later), start)
        });
        merged.expect("a table has entries").0
    });
    found.reinterpret(table[0].ty.dtype)
}
