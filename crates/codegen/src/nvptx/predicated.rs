//! Loads and stores under a predicate. LLVM would branch around them, and the assembler overlaps
//! instructions only between one branch and the next.

use gradfuse_ir::DType;
use gradfuse_ir::kernel::VectorType;
use inkwell::attributes::AttributeLoc;
use inkwell::types::{BasicType, BasicTypeEnum};
use inkwell::values::{BasicValueEnum, InstructionOpcode as Opcode};

use super::SHARED_SPACE;
use crate::emit::{Built, Code, Pointer, Value};

const CLOBBER: &str = "~{memory}";

/// One instruction. LLVM would keep a pointer for each access, and take four to move it.
pub fn stepped<'a>(start: Pointer<'a>, count: Value<'a>, stride: Value<'a>) -> Pointer<'a> {
    let arguments = [count.raw, (stride * start.dtype.size() as i64).raw, start.raw.into()];
    let (text, ty) = ("mad.wide.s32 $0, $1, $2, $3;".into(), start.raw.get_type().into());
    let address = assemble(start.code, text, "=l,r,r,l".into(), Some(ty), &arguments);
    Pointer { raw: address.expect("it has a result").into_pointer_value(), ..start }
}

pub fn load<'a>(from: Pointer<'a>, condition: Value<'a>) -> Value<'a> {
    let ((word, register), code) = (word_for(from.dtype), from.code);
    let text = format!("@$2 ld.{} $0, [$1];", suffix(from));
    let arguments = [from.raw.into(), condition.raw];
    let loaded = assemble(
        code,
        text,
        format!("={register},l,b,{CLOBBER}"),
        Some(code.register_type(VectorType::scalar(word))),
        &arguments,
    );
    let loaded = code.value(VectorType::scalar(word), loaded.expect("it has a result"));
    match from.dtype {
        DType::Bool => loaded,
        dtype if dtype.size() < word.size() => loaded.convert(Opcode::Trunc, dtype),
        dtype => loaded.reinterpret(dtype),
    }
}

pub fn store<'a>(to: Pointer<'a>, value: Value<'a>, condition: Value<'a>) {
    let (word, register) = word_for(to.dtype);
    let bits = match to.dtype.size() < word.size() {
        true => value.convert(Opcode::ZExt, word),
        false => value.reinterpret(word),
    };
    let text = format!("@$2 st.{} [$0], $1;", suffix(to));
    assemble(
        to.code,
        text,
        format!("l,{register},b,{CLOBBER}"),
        None,
        &[to.raw.into(), bits.raw, condition.raw],
    );
}

/// The integer that holds an element in a register, and the constraint for such a register.
fn word_for(dtype: DType) -> (DType, char) {
    if dtype.size() == 8 { (DType::I64, 'l') } else { (DType::I32, 'r') }
}

fn suffix(pointer: Pointer) -> String {
    let is_shared = pointer.raw.get_type().get_address_space() == SHARED_SPACE.into();
    format!("{}.u{}", if is_shared { "shared" } else { "global" }, 8 * pointer.dtype.size())
}

/// An instruction that touches memory stays where it is. Any other is a function of its arguments.
fn assemble<'a>(
    code: &'a Code<'a>,
    text: String,
    constraints: String,
    result: Option<BasicTypeEnum<'a>>,
    arguments: &[BasicValueEnum<'a>],
) -> Option<BasicValueEnum<'a>> {
    let types = Vec::from_iter(arguments.iter().map(|it| it.get_type().into()));
    let ty = result
        .map_or(code.context.void_type().fn_type(&types, false), |it| it.fn_type(&types, false));
    let is_access = constraints.ends_with(CLOBBER);
    let asm = code.context.create_inline_asm(ty, text, constraints, is_access, false, None, false);
    let arguments = Vec::from_iter(arguments.iter().map(|&it| it.into()));
    let call = code.builder.build_indirect_call(ty, asm, &arguments, "").built();
    for attribute in ["nounwind", "willreturn"].into_iter().chain((!is_access).then_some("memory"))
    {
        call.add_attribute(AttributeLoc::Function, code.attribute(attribute, 0));
    }
    call.try_as_basic_value().basic()
}
