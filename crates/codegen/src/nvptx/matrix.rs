//! The instructions of tensor cores: `mma` and `ldmatrix`.

use gradfuse_ir::kernel::{FIRST_MATRIX_SM, VectorType};
use gradfuse_ir::{DType, Result, Target, ensure};
use inkwell::values::{BasicValueEnum, CallSiteValue};

use crate::emit::{Built, Code, Pointer, Value};

const SUMS: VectorType = VectorType { dtype: DType::F32, lanes: 4 };

pub fn mul_add<'a>([left, right]: [Value<'a>; 2], sums: Value<'a>) -> Result<Value<'a>> {
    let (code, dtype) = (sums.code, left.ty.dtype);
    check_support(code, dtype)?;
    ensure!(
        left.ty.lanes == 8 && right.ty == VectorType { dtype, lanes: 4 } && sums.ty == SUMS,
        "tensor cores cannot add {} times {} to {}",
        left.ty,
        right.ty,
        sums.ty
    );
    let (suffix, pair) = match dtype {
        DType::F16 => ("f32.f32", code.context.f16_type().vec_type(2).into()),
        _ => ("bf16", code.register_type(VectorType::scalar(DType::I32))),
    };
    let blocks = [left, right].into_iter().flat_map(|operand| {
        let block = move |lane| code.builder.build_bit_cast(operand.part(lane, 2).raw, pair, "");
        (0..operand.ty.lanes).step_by(2).map(block).map(Built::built)
    });
    let arguments: Vec<_> = blocks.chain((0..SUMS.lanes).map(|lane| sums.lane(lane).raw)).collect();
    let call = code.intrinsic(&format!("llvm.nvvm.mma.m16n8k16.row.col.{suffix}"), &[], &arguments);
    Ok(code.value(SUMS, code.assemble(SUMS.lanes, results(code, call))))
}

pub fn load(row: Pointer, transposed: bool) -> Result<Value> {
    let Pointer { code, dtype, raw } = row;
    check_support(code, dtype)?;
    let mode = if transposed { ".trans" } else { "" };
    let name = format!("llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4{mode}.b16");
    let call = code.intrinsic(&name, &[raw.get_type().into()], &[raw.into()]);
    let pair = VectorType { dtype, lanes: 2 };
    let blocks = results(code, call).map(|word| {
        code.value(pair, code.builder.build_bit_cast(word, code.register_type(pair), "").built())
    });
    Ok(Value::shuffle(&blocks, &[0, 1, 2, 3, 4, 5, 6, 7]))
}

/// LLVM ends the process on an instruction that its target lacks.
fn check_support(code: &Code, dtype: DType) -> Result<()> {
    let has_cores = matches!(code.target, Target::Cuda { sm: FIRST_MATRIX_SM.. });
    let is_half = matches!(dtype, DType::F16 | DType::BF16);
    ensure!(has_cores && is_half, "{} has no matrix instructions for {dtype}", code.target);
    Ok(())
}

fn results<'a>(code: &Code<'a>, call: CallSiteValue<'a>) -> [BasicValueEnum<'a>; 4] {
    let all = call.try_as_basic_value().unwrap_basic().into_struct_value();
    [0, 1, 2, 3].map(|position| code.builder.build_extract_value(all, position, "").built())
}
