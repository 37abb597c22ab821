//! Branches, barriers and shuffles.

use super::Decoder;
use super::types::{B32, PREDICATE};
use crate::code::{Op, Shuffle, ShuffleMode};
use crate::syntax::{Operand, Parsed};

pub fn decode(decoder: &mut Decoder) -> Parsed<Op> {
    match (decoder.name, decoder.operands) {
        ("bra", [Operand::Name(label)]) => {
            Ok(Op::Branch { target: decoder.symbols.label(label), uniform: decoder.flag("uni") })
        }
        ("ret" | "exit", []) => Ok(Op::Exit),
        ("trap", []) => Ok(Op::Trap),
        ("bar" | "barrier", [Operand::Integer(0..16)]) if decoder.flag("sync") => {
            decoder.flag("cta");
            decoder.flag("aligned");
            Ok(Op::Barrier)
        }
        _ => Err(format!("{} with these operands", decoder.unknown())),
    }
}

pub fn shuffle(decoder: &mut Decoder) -> Parsed<Op> {
    let is_known = decoder.flag("sync") && decoder.flag("b32");
    let mode = decoder.choice(&[
        ("up", ShuffleMode::Up),
        ("down", ShuffleMode::Down),
        ("bfly", ShuffleMode::Butterfly),
        ("idx", ShuffleMode::Index),
    ]);
    let mode = mode.filter(|_| is_known).ok_or_else(|| decoder.unknown())?;
    let [results, sources @ ..] = decoder.operands::<5>()?;
    let (result, in_range) = match *results {
        Operand::Pair(result, in_range) => (
            decoder.destination(&Operand::Name(result), B32)?.slot,
            Some(decoder.destination(&Operand::Name(in_range), PREDICATE)?.slot),
        ),
        _ => (decoder.destination(results, B32)?.slot, None),
    };
    let [value, selector, bounds, members] = decoder.sources(sources, [B32; 4])?;
    Ok(Op::Shuffle(Box::new(Shuffle { mode, result, in_range, value, selector, bounds, members })))
}

pub fn redux(decoder: &mut Decoder) -> Parsed<Op> {
    let is_known = decoder.flag("sync") && decoder.flag("s32");
    let combine = decoder.choice::<fn(u32, u32) -> u32>(&[
        ("max", |a, b| a.cast_signed().max(b.cast_signed()).cast_unsigned()),
        ("min", |a, b| a.cast_signed().min(b.cast_signed()).cast_unsigned()),
    ]);
    let mode = ShuffleMode::Reduce(combine.filter(|_| is_known).ok_or_else(|| decoder.unknown())?);
    let [result, sources @ ..] = decoder.operands::<3>()?;
    let result = decoder.destination(result, B32)?.slot;
    let [value, members] = decoder.sources(sources, [B32; 2])?;
    let (in_range, selector, bounds) = (None, value, value);
    Ok(Op::Shuffle(Box::new(Shuffle { mode, result, in_range, value, selector, bounds, members })))
}
