//! A scatter by threads whose updates may go to the same element, with no atomics.
//!
//! In each round every thread posts one update. The first thread to name an element then combines
//! all the updates for it, in order, and is the only one to touch it.

use gradfuse_ir::kernel::{Register, Statement, VectorType};
use gradfuse_ir::{BinaryOp, Comparison};

use super::access::{Reader, read, store_at, write};
use super::block::{Block, Mail};
use super::crew::{Crew, thread};
use crate::fuse::Nest;
use crate::schedule::evaluate::evaluate;
use crate::schedule::strip::Strip;

/// One turn of the loop over the updates that may collide.
pub(super) struct Round {
    pub crew: Crew,
    pub position: Register,
    pub end: Register,
    pub is_active: Register,
}

pub(super) fn emit(block: &mut Block, nest: &Nest, round: Round) {
    let ([stage], Round { crew, position, end, is_active }) = (&nest.stages[..], round) else {
        unreachable!("a scatter has a nest to itself")
    };
    let to = stage.sink.target().expect("a scatter has a target");
    let op = stage.sink.combiner().expect("a scatter combines its updates");
    let ty = VectorType::scalar(stage.dtype());
    let (offsets, updates) = (block.mailbox(Mail::Offsets), block.mailbox(Mail::Values(ty.dtype)));

    let frame = &mut block.frame;
    let thread = thread(&mut frame.code);
    frame.code.open_if(is_active);
    let reader = Reader::new(Strip::POINT);
    let update = evaluate(frame, &stage.formula, &reader, &[])[stage.value.0];
    let offset = frame.dim(&to.index[0]);
    write(&mut frame.code, offsets, thread, offset);
    write(&mut frame.code, updates, thread, update);
    frame.code.close();
    block.barrier();

    let code = &mut block.frame.code;
    let (place, leader) = (crew.place(code), crew.leader(code, thread));
    let (start, stride, width) = (code.index(0), code.index(crew.stride), code.index(crew.width));
    let first = code.subtract(position, place);
    let left = code.subtract(end, first);
    let posters = code.binary(BinaryOp::Min, left, width);
    let identity = code.constant(op.identity(ty.dtype), ty.dtype);

    code.open_if(is_active);
    let offset = read(code, offsets, thread, VectorType::INDEX);
    let (total, owner) = (code.variable(identity), code.variable(place));
    let poster = code.open_loop(start, posters, 1);
    let distance = code.multiply(poster, stride);
    let slot = code.add(leader, distance);
    let (theirs, update) =
        (read(code, offsets, slot, VectorType::INDEX), read(code, updates, slot, ty));
    let collides = code.compare(Comparison::Eq, theirs, offset);
    for (variable, op, value, otherwise) in
        [(total, op.combiner(), update, identity), (owner, BinaryOp::Min, poster, place)]
    {
        let (held, value) = (code.read(variable), code.select(collides, value, otherwise));
        let combined = code.binary(op, held, value);
        code.push(Statement::Assign(variable, combined));
    }
    code.close();

    let (total, owner) = (code.read(total), code.read(owner));
    let owns = code.compare(Comparison::Eq, owner, place);
    code.open_if(owns);
    store_at(&mut block.frame, &stage.sink, offset, total);
    block.frame.code.close();
    block.frame.code.close();
    block.barrier();
}
