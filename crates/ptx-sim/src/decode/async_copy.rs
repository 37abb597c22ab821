//! `cp.async`, and the instructions that group its copies and wait for them.

use super::Decoder;
use super::types::B32;
use crate::code::{AsyncCopy, Op};
use crate::syntax::{Operand, Parsed};

pub fn decode(decoder: &mut Decoder) -> Parsed<Op> {
    let is_async = decoder.flag("async");
    decoder.require(is_async)?;
    match (decoder.one_of(&["commit_group", "wait_group", "ca", "cg"]), decoder.operands) {
        (Some("commit_group"), []) => Ok(Op::CommitCopies),
        (Some("wait_group"), &[Operand::Integer(groups)]) => Ok(Op::AwaitCopies(groups)),
        (Some("ca"), [_, _, Operand::Integer(bytes @ (4 | 8 | 16)), ..])
        | (Some("cg"), [_, _, Operand::Integer(bytes @ 16), ..]) => copy(decoder, *bytes),
        _ => Err(format!("{} with these operands", decoder.unknown())),
    }
}

fn copy(decoder: &mut Decoder, bytes: u64) -> Parsed<Op> {
    let spaces = [(); 2].map(|()| decoder.one_of(&["shared", "global"]));
    decoder.require(spaces == [Some("shared"), Some("global")])?;
    let operands = decoder.operands;
    let source_bytes = match &operands[3..] {
        [] => decoder.symbols.constant(bytes),
        [count] => decoder.source(count, B32)?,
        _ => return Err(decoder.wrong_count(4)),
    };
    let (to, from) = (decoder.address(&operands[0])?, decoder.address(&operands[1])?);
    Ok(Op::AsyncCopy(Box::new(AsyncCopy { to, from, bytes: bytes as usize, source_bytes })))
}
