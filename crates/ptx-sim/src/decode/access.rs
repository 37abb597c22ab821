//! `ld`, `st`, `atom` and `red`.

use super::{Decoder, Type, lanewise};
use crate::code::{Access, Effect, Op, Slot};
use crate::memory::Space;
use crate::region::MAX_ACCESS_BYTES;
use crate::syntax::{Operand, Parsed};

pub fn load(decoder: &mut Decoder) -> Parsed<Op> {
    let ty = decoder.ty()?;
    let [results, address] = decoder.operands()?;
    if decoder.flag("param") {
        return load_parameter(decoder, ty, results, address);
    }
    let space = space(decoder);
    let is_cached = space == Some(Space::Global) && decoder.flag("nc");
    // Hints to the caches change no result.
    decoder.one_of(&["ca", "cg", "cs", "lu", "cv"]);
    let (mut values, mut register_bits) = (Vec::new(), ty.bits);
    for result in elements(decoder, results, ty)? {
        let register = decoder.destination(result, ty)?;
        values.push(register.slot);
        register_bits = register.bits;
    }
    let effect = Effect::Load { is_cached, signed: ty.is_signed(), register_bits };
    access(decoder, space, address, ty, values, effect)
}

fn load_parameter<'a>(
    decoder: &mut Decoder<'a, '_>,
    ty: Type,
    result: &Operand<'a>,
    address: &Operand<'a>,
) -> Parsed<Op> {
    let bytes = u64::from(ty.bits / 8);
    match *address {
        Operand::Address(name, offset) if offset < 8 && offset.checked_rem(bytes) == Some(0) => {
            let (result, source) =
                (decoder.destination(result, ty)?, decoder.symbols.parameter(name)?);
            let extract = move |[bits]: [u64; 1]| ty.integer(bits >> (8 * offset)) as u64;
            Ok(Op::Compute(lanewise(result, [source], extract)))
        }
        _ => Err(decoder.wrong_operand("an aligned address within a parameter")),
    }
}

pub fn store(decoder: &mut Decoder) -> Parsed<Op> {
    let (ty, space) = (decoder.ty()?, space(decoder));
    decoder.one_of(&["wb", "cg", "cs", "wt"]);
    let [address, sources] = decoder.operands()?;
    let sources = elements(decoder, sources, ty)?.iter();
    let values = sources.map(|source| decoder.source(source, ty)).collect::<Parsed<_>>()?;
    access(decoder, space, address, ty, values, Effect::Store)
}

/// Only relaxed integer atomics: the others order memory, or give sums that depend on timing.
pub fn atomic(decoder: &mut Decoder) -> Parsed<Op> {
    let (ty, space) = (decoder.ty()?, space(decoder));
    decoder.require(ty.format().is_none() && ty.bits >= 32 && space != Some(Space::Local))?;
    decoder.flag("relaxed");
    decoder.one_of(&["gpu", "sys"]);
    let flip = ty.order_flip();
    let update: Box<dyn Fn(u64, u64) -> u64 + Send + Sync> =
        match decoder.one_of(&["add", "min", "max", "and", "or", "xor", "exch"]) {
            Some("add") => Box::new(u64::wrapping_add),
            Some("min") => Box::new(move |old, new| (old ^ flip).min(new ^ flip) ^ flip),
            Some("max") => Box::new(move |old, new| (old ^ flip).max(new ^ flip) ^ flip),
            Some("and") => Box::new(|old, new| old & new),
            Some("or") => Box::new(|old, new| old | new),
            Some("xor") => Box::new(|old, new| old ^ new),
            Some("exch") => Box::new(|_, new| new),
            _ => return Err(decoder.unknown()),
        };
    let (old, address, value) = if decoder.name == "atom" {
        let [old, address, value] = decoder.operands()?;
        (decoder.destination(old, ty)?.slot, address, value)
    } else {
        let [address, value] = decoder.operands()?;
        (decoder.symbols.sink(), address, value)
    };
    let values = vec![decoder.source(value, ty)?];
    access(decoder, space, address, ty, values, Effect::Atomic { old, update })
}

pub fn space(decoder: &mut Decoder) -> Option<Space> {
    decoder.choice(&[("global", Space::Global), ("shared", Space::Shared), ("local", Space::Local)])
}

fn elements<'a, 'b>(
    decoder: &mut Decoder,
    operand: &'b Operand<'a>,
    ty: Type,
) -> Parsed<&'b [Operand<'a>]> {
    let count = decoder.choice(&[("v2", 2), ("v4", 4)]).unwrap_or(1);
    decoder.require(ty.bits >= 8 && u64::from(count * ty.bits / 8) <= MAX_ACCESS_BYTES)?;
    let elements = match operand {
        Operand::Vector(elements) => elements,
        scalar => std::slice::from_ref(scalar),
    };
    if elements.len() != count as usize {
        return Err(decoder.wrong_operand(&format!("{count} elements")));
    }
    Ok(elements)
}

fn access<'a>(
    decoder: &mut Decoder<'a, '_>,
    space: Option<Space>,
    address: &Operand<'a>,
    ty: Type,
    values: Vec<Slot>,
    effect: Effect,
) -> Parsed<Op> {
    let ((base, offset), element_bytes) = (decoder.address(address)?, ty.bits as usize / 8);
    Ok(Op::Access(Box::new(Access { space, base, offset, element_bytes, values, effect })))
}
