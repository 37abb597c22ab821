//! From an instruction's text to what it does.
//!
//! A decoder takes the modifiers that it implements. If one is left, the instruction is refused.

mod access;
mod async_copy;
mod bits;
mod compare;
mod control;
mod convert;
mod float;
mod integer;
mod matrix;
mod moves;
mod symbols;
mod types;

use std::ops::RangeInclusive;

use self::symbols::Register;
pub use self::symbols::{Declaration, Symbols};
pub use self::types::Type;
use crate::code::{Compute, Lanes, Mask, Op, Slot, WARP, lanes, ones};
use crate::format::{F32, F64, single};
use crate::syntax::{Operand, Parsed};

pub fn instruction<'a>(
    opcode: &'a str,
    operands: &[Operand<'a>],
    symbols: &mut Symbols<'a>,
) -> Parsed<Op> {
    let mut modifiers: Vec<_> = opcode.split('.').collect();
    let name = modifiers.remove(0);
    let decoder = &mut Decoder { opcode, name, modifiers, operands, symbols };
    let op = match name {
        "ld" => access::load(decoder),
        "st" => access::store(decoder),
        "atom" | "red" => access::atomic(decoder),
        "bra" | "ret" | "exit" | "trap" | "bar" | "barrier" => control::decode(decoder),
        "cp" => async_copy::decode(decoder),
        "redux" => control::redux(decoder),
        "shfl" => control::shuffle(decoder),
        "ldmatrix" => matrix::load(decoder),
        "mma" => matrix::mul_add(decoder),
        "mov" | "cvta" | "selp" => moves::decode(decoder),
        "cvt" => convert::decode(decoder),
        "setp" => compare::decode(decoder),
        "and" | "or" | "xor" | "not" | "shl" | "shr" | "shf" | "bfe" | "bfi" | "prmt" | "popc"
        | "clz" | "brev" => bits::decode(decoder),
        _ => decoder.ty().and_then(|ty| match ty.format() {
            Some(format) => float::decode(decoder, ty, format),
            None => integer::decode(decoder, ty),
        }),
    }?;
    match decoder.modifiers.first() {
        None => Ok(op),
        Some(modifier) => Err(format!("unknown modifier `.{modifier}` in `{opcode}`")),
    }
}

struct Decoder<'a, 'b> {
    opcode: &'a str,
    name: &'a str,
    modifiers: Vec<&'a str>,
    operands: &'b [Operand<'a>],
    symbols: &'b mut Symbols<'a>,
}

impl<'a, 'b> Decoder<'a, 'b> {
    fn unknown(&self) -> String {
        format!("unknown instruction `{}`", self.opcode)
    }

    fn require(&self, condition: bool) -> Parsed<()> {
        if condition { Ok(()) } else { Err(self.unknown()) }
    }

    /// Takes the first modifier that `read` knows.
    fn modifier<T>(&mut self, read: impl Fn(&str) -> Option<T>) -> Option<T> {
        let position = self.modifiers.iter().position(|modifier| read(modifier).is_some())?;
        read(self.modifiers.remove(position))
    }

    fn choice<T: Copy>(&mut self, choices: &[(&str, T)]) -> Option<T> {
        self.modifier(|modifier| Some(choices.iter().find(|(name, _)| *name == modifier)?.1))
    }

    fn one_of(&mut self, names: &[&'static str]) -> Option<&'static str> {
        self.modifier(|modifier| names.iter().copied().find(|name| *name == modifier))
    }

    fn flag(&mut self, name: &'static str) -> bool {
        self.one_of(&[name]).is_some()
    }

    fn ty(&mut self) -> Parsed<Type> {
        self.modifier(Type::named).ok_or_else(|| self.unknown())
    }

    fn wrong_count(&self, expected: usize) -> String {
        format!("expected {expected} operands for `{}`, got {}", self.opcode, self.operands.len())
    }

    fn operands<const N: usize>(&self) -> Parsed<&'b [Operand<'a>; N]> {
        self.operands.try_into().map_err(|_| self.wrong_count(N))
    }

    fn wrong_operand(&self, expected: &str) -> String {
        format!("expected {expected} in `{}`", self.opcode)
    }

    /// Loads, stores and conversions may keep an integer in a wider register.
    fn widths(&self, ty: Type) -> RangeInclusive<u32> {
        let may_be_wider = matches!(self.name, "ld" | "st" | "cvt") && ty.format().is_none();
        ty.bits..=if may_be_wider { 64 } else { ty.bits }
    }

    fn destination(&mut self, operand: &Operand<'a>, ty: Type) -> Parsed<Register> {
        match *operand {
            Operand::Name("_") => Ok(Register { slot: self.symbols.sink(), bits: ty.bits }),
            Operand::Name(name) => self.symbols.register(name, self.widths(ty)),
            _ => Err(self.wrong_operand("a register for the result")),
        }
    }

    fn source(&mut self, operand: &Operand<'a>, ty: Type) -> Parsed<Slot> {
        let bits = match (operand, ty.format()) {
            (&Operand::Name(name), _) => return self.symbols.value(name, self.widths(ty)),
            (&Operand::Integer(value), None) if ty.bits == 1 => (value != 0).into(),
            (&Operand::Integer(value), None) => value & ones(ty.bits),
            (&Operand::Single(bits), None | Some(F32)) if ty.bits == 32 => bits.into(),
            (&Operand::Single(bits), Some(F64)) => f64::from(single(bits.into())).to_bits(),
            (&Operand::Double(bits), None | Some(F64)) if ty.bits == 64 => bits,
            _ => return Err(self.wrong_operand("a register or a constant of the operand's type")),
        };
        Ok(self.symbols.constant(bits))
    }

    fn sources<const N: usize>(
        &mut self,
        operands: &[Operand<'a>],
        types: [Type; N],
    ) -> Parsed<[Slot; N]> {
        if operands.len() != N {
            return Err(self.wrong_count(N + 1));
        }
        let mut slots = [0; N];
        for (position, operand) in operands.iter().enumerate() {
            slots[position] = self.source(operand, types[position])?;
        }
        Ok(slots)
    }

    /// Its base and its offset.
    fn address(&mut self, operand: &Operand<'a>) -> Parsed<(Slot, u64)> {
        match *operand {
            Operand::Address(base, offset) => Ok((self.symbols.value(base, 32..=64)?, offset)),
            _ => Err(self.wrong_operand("an address")),
        }
    }

    /// The result and the sources of an instruction that has no other operands.
    fn signature<const N: usize>(
        &mut self,
        result: Type,
        sources: [Type; N],
    ) -> Parsed<(Register, [Slot; N])> {
        let (first, rest) = self.operands.split_first().ok_or_else(|| self.wrong_count(N + 1))?;
        Ok((self.destination(first, result)?, self.sources(rest, sources)?))
    }

    /// An instruction that applies `function` in each thread.
    fn map<const N: usize>(
        &mut self,
        result: Type,
        sources: [Type; N],
        function: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
    ) -> Parsed<Op> {
        let (result, sources) = self.signature(result, sources)?;
        Ok(Op::Compute(lanewise(result, sources, function)))
    }
}

/// The result is cut to its register's width.
fn lanewise<const N: usize>(
    result: Register,
    sources: [Slot; N],
    function: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
) -> Compute {
    let kept = ones(result.bits);
    Box::new(move |registers: &mut [Lanes], active| {
        if active == Mask::MAX {
            let inputs: [&Lanes; N] = std::array::from_fn(|index| &registers[sources[index]]);
            let mut outputs = [0; WARP];
            for (lane, output) in outputs.iter_mut().enumerate() {
                *output = function(std::array::from_fn(|index| inputs[index][lane])) & kept;
            }
            registers[result.slot] = outputs;
        } else {
            for lane in lanes(active) {
                let inputs = std::array::from_fn(|index| registers[sources[index]][lane]);
                registers[result.slot][lane] = function(inputs) & kept;
            }
        }
    })
}

/// An instruction with several results, none of which is a source.
fn sequence(steps: Vec<Compute>) -> Op {
    Op::Compute(Box::new(move |registers, active| {
        steps.iter().for_each(|step| step(registers, active));
    }))
}
