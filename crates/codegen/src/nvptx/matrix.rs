//! The instructions of tensor cores: `mma` and `ldmatrix`.

use gradfuse_ir::kernel::{FIRST_MATRIX_SM, VectorType};
use gradfuse_ir::{DType, Result, Target, ensure};
use inkwell::values::{BasicValueEnum, CallSiteValue};

use crate::emit::{Built, Code, Pointer, Value};

const SUMS: VectorType = VectorType { dtype: DType::F32, lanes: 4 };

pub fn mul_add<'a>([left, right]: [Value<'a>; 2], sums: Value<'a>) -> Result<Value<'a>> {
    let (code, dtype) = (sums.code, left.ty.dtype);
    let block = block_type(code, dtype)?;
    let blocks = |count: u32| VectorType { dtype, lanes: count * block.lanes };
    ensure!(
        left.ty == blocks(4) && right.ty == blocks(2) && sums.ty == SUMS,
        "tensor cores cannot add {} times {} to {}",
        left.ty,
        right.ty,
        sums.ty
    );
    let name = match dtype {
        DType::F16 => "llvm.nvvm.mma.m16n8k16.row.col.f32.f32",
        DType::BF16 => "llvm.nvvm.mma.m16n8k16.row.col.bf16",
        _ => "llvm.nvvm.mma.m16n8k8.row.col.tf32",
    };
    let blocks = [left, right].into_iter().flat_map(|operand| {
        (0..operand.ty.lanes / block.lanes).map(move |position| register(operand, position))
    });
    let arguments: Vec<_> = blocks.chain((0..SUMS.lanes).map(|lane| sums.lane(lane).raw)).collect();
    let call = code.intrinsic(name, &[], &arguments);
    Ok(code.value(SUMS, code.assemble(SUMS.lanes, results(code, call))))
}

/// One block of an operand, as `mma` takes it. It would cut an f32 short, so that is rounded first.
fn register(operand: Value<'_>, position: u32) -> BasicValueEnum<'_> {
    let code = operand.code;
    let ty = match operand.ty.dtype {
        DType::F16 => code.context.f16_type().vec_type(2).into(),
        DType::BF16 => code.register_type(VectorType::scalar(DType::I32)),
        _ => {
            let call = code.intrinsic("llvm.nvvm.f2tf32.rna", &[], &[operand.lane(position).raw]);
            return call.try_as_basic_value().unwrap_basic();
        }
    };
    code.builder.build_bit_cast(operand.part(2 * position, 2).raw, ty, "").built()
}

pub fn load(row: Pointer, transposed: bool) -> Result<Value> {
    let Pointer { code, dtype, raw } = row;
    let block = block_type(code, dtype)?;
    ensure!(!transposed || block.lanes == 2, "`ldmatrix` cannot transpose {dtype}");
    let mode = if transposed { ".trans" } else { "" };
    let name = format!("llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4{mode}.b16");
    let call = code.intrinsic(&name, &[raw.get_type().into()], &[raw.into()]);
    let blocks = results(code, call).map(|word| {
        code.value(block, code.builder.build_bit_cast(word, code.register_type(block), "").built())
    });
    Ok(Value::shuffle(&blocks, &Vec::from_iter(0..4 * block.lanes)))
}

/// A thread's share of one block of a matrix. LLVM ends the process on an instruction that its
/// target lacks, so that is an error here.
fn block_type(code: &Code, dtype: DType) -> Result<VectorType> {
    let has_cores = matches!(code.target, Target::Cuda { sm: FIRST_MATRIX_SM.. });
    let is_taken = matches!(dtype, DType::F16 | DType::BF16 | DType::F32);
    ensure!(has_cores && is_taken, "{} has no matrix instructions for {dtype}", code.target);
    Ok(VectorType { dtype, lanes: 4 / dtype.size() as u32 })
}

fn results<'a>(code: &Code<'a>, call: CallSiteValue<'a>) -> [BasicValueEnum<'a>; 4] {
    let all = call.try_as_basic_value().unwrap_basic().into_struct_value();
    [0, 1, 2, 3].map(|position| code.builder.build_extract_value(all, position, "").built())
}
