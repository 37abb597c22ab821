//! `ldmatrix` and `mma`.

use super::Decoder;
use super::types::{B32, Class, Type};
use crate::code::{Access, Effect, Matrix, Op, Slot};
use crate::format::{BF16, F16, F32};
use crate::memory::Space;
use crate::syntax::{Operand, Parsed};

const SINGLE: Type = Type { class: Class::Float(F32), bits: 32 };

pub fn load(decoder: &mut Decoder) -> Parsed<Op> {
    let transposed = decoder.flag("trans");
    let modifiers = std::mem::take(&mut decoder.modifiers);
    decoder.require(modifiers == ["sync", "aligned", "m8n8", "x4", "shared", "b16"])?;
    let [results, address] = decoder.operands()?;
    let &Operand::Address(base, offset) = address else {
        return Err(decoder.wrong_operand("an address"));
    };
    let rows = Access {
        space: Some(Space::Shared),
        base: decoder.symbols.value(base, 32..=64)?,
        offset,
        element_bytes: 4,
        values: destinations(decoder, results)?.into(),
        effect: Effect::Load { is_cached: false, signed: false, register_bits: 32 },
    };
    Ok(Op::Matrix(Box::new(Matrix::Load { rows, transposed })))
}

pub fn mul_add(decoder: &mut Decoder) -> Parsed<Op> {
    let modifiers = std::mem::take(&mut decoder.modifiers);
    let format = match modifiers.strip_prefix(&["sync", "aligned"]) {
        Some(["m16n8k16", "row", "col", "f32", "f16", "f16", "f32"]) => F16,
        Some(["m16n8k16", "row", "col", "f32", "bf16", "bf16", "f32"]) => BF16,
        Some(["m16n8k8", "row", "col", "f32", "tf32", "tf32", "f32"]) => F32,
        _ => return Err(decoder.unknown()),
    };
    let [d, a, b, c] = decoder.operands()?;
    let d = destinations(decoder, d)?;
    let (a, b) = (sources(decoder, a, B32)?, sources(decoder, b, B32)?);
    let c = sources(decoder, c, SINGLE)?;
    Ok(Op::Matrix(Box::new(Matrix::MulAdd { format, d, a, b, c })))
}

fn fragment<'a, 'b, const N: usize>(
    decoder: &Decoder,
    operand: &'b Operand<'a>,
) -> Parsed<&'b [Operand<'a>]> {
    match operand {
        Operand::Vector(elements) if elements.len() == N => Ok(elements),
        _ => Err(decoder.wrong_operand(&format!("{N} elements"))),
    }
}

fn sources<'a, const N: usize>(
    decoder: &mut Decoder<'a, '_>,
    operand: &Operand<'a>,
    ty: Type,
) -> Parsed<[Slot; N]> {
    decoder.sources(fragment::<N>(decoder, operand)?, [ty; N])
}

fn destinations<'a>(decoder: &mut Decoder<'a, '_>, operand: &Operand<'a>) -> Parsed<[Slot; 4]> {
    let mut slots = [0; 4];
    for (slot, element) in slots.iter_mut().zip(fragment::<4>(decoder, operand)?) {
        *slot = decoder.destination(element, B32)?.slot;
    }
    Ok(slots)
}
