//! A deterministic scatter, with no atomics, by threads whose updates may go to the same element.
//!
//! ```text
//! y[at[i]] += u[i]      offsets[thread] = at[i]; updates[thread] = u[i]; barrier
//!                       total = the sum, in order, of the updates with this thread's offset
//!                       if no earlier thread has that offset { y[at[i]] += total }; barrier
//! ```

use gradfuse_ir::kernel::{Register, Statement, VectorType};
use gradfuse_ir::{BinaryOp, Comparison};

use super::access::{GpuLoader, read, store_at, write};
use super::block::{Exchange, ThreadBlock};
use super::subgroup::thread;
use crate::emit::{VectorIteration, evaluate};
use crate::gpu::schedule::Subgroup;
use crate::loop_ir::Nest;

/// One iteration of the loop over the updates that may collide.
pub(super) struct Round {
    pub subgroup: Subgroup,
    pub position: Register,
    pub end: Register,
    pub is_active: Register,
}

pub(super) fn emit(block: &mut ThreadBlock, nest: &Nest, round: Round) {
    let ([stmt], Round { subgroup, position, end, is_active }) = (&nest.stmts[..], round) else {
        unreachable!("a scatter has a nest to itself")
    };
    let to = stmt.sink.target().expect("a scatter has a target");
    let op = stmt.sink.combiner().expect("a scatter combines its updates");
    let ty = VectorType::scalar(stmt.dtype());
    let (offsets, updates) =
        (block.shared_scratch(Exchange::Offsets), block.shared_scratch(Exchange::Values(ty.dtype)));

    let builder = &mut block.builder;
    let thread = thread(&mut builder.code);
    builder.code.open_if(is_active);
    let loader = GpuLoader::new(VectorIteration::POINT);
    let update = evaluate(builder, &stmt.exprs, &loader, &[])[stmt.value.0];
    let offset = builder.dim(to.flat());
    write(&mut builder.code, offsets, thread, offset);
    write(&mut builder.code, updates, thread, update);
    builder.code.close();
    block.barrier();

    let code = &mut block.builder.code;
    let (rank, leader) = (subgroup.rank(code), subgroup.leader(code, thread));
    let (start, stride, width) =
        (code.index(0), code.index(subgroup.stride), code.index(subgroup.width));
    let first = code.subtract(position, rank);
    let left = code.subtract(end, first);
    let writers = code.binary(BinaryOp::Min, left, width);
    let identity = code.constant(op.identity(ty.dtype), ty.dtype);

    code.open_if(is_active);
    let offset = read(code, offsets, thread, VectorType::INDEX);
    let (total, owner) = (code.variable(identity), code.variable(rank));
    let writer = code.open_loop(start, writers, 1);
    let distance = code.multiply(writer, stride);
    let slot = code.add(leader, distance);
    let (theirs, update) =
        (read(code, offsets, slot, VectorType::INDEX), read(code, updates, slot, ty));
    let collides = code.compare(Comparison::Eq, theirs, offset);
    for (variable, op, value, otherwise) in
        [(total, op.combiner(), update, identity), (owner, BinaryOp::Min, writer, rank)]
    {
        let (held, value) = (code.read(variable), code.select(collides, value, otherwise));
        let combined = code.binary(op, held, value);
        code.push(Statement::Assign(variable, combined));
    }
    code.close();

    let (total, owner) = (code.read(total), code.read(owner));
    let owns = code.compare(Comparison::Eq, owner, rank);
    code.open_if(owns);
    store_at(&mut block.builder, &stmt.sink, offset, total);
    block.builder.code.close();
    block.builder.code.close();
    block.barrier();
}
