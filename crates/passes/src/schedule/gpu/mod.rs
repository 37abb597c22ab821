//! Schedules for GPUs. A task is a block of threads, and a team of them runs each of its rows.
//!
//! The order in which values meet depends on shapes alone, so every run gives the same bits.

mod access;
mod bands;
mod block;
mod crew;
mod footprint;
mod hoist;
mod nest;
mod partials;
mod peel;
pub(super) mod product;
mod reduce;
mod scatter;
mod scratch;
mod teams;
mod width;
mod windows;

use gradfuse_ir::kernel::Register;

use super::Scheduled;
use super::evaluate::evaluate;
use super::frame::Frame;
use super::strip::Strip;
use crate::fuse::{Fused, Item};
use crate::loops::{Context, Role};
use access::Reader;
use block::Block;
use footprint::Footprint;
use hoist::Scope;
use scratch::Room;
use teams::Teams;

pub(super) fn schedule(fused: &mut Fused, context: &mut Context) -> Scheduled {
    let mut room = Room::of(fused, context);
    let partials = partials::claim(fused, context, &mut room);
    let size = Teams::size_for(fused, context, &partials);
    windows::stage(fused, context, &mut room);
    let teams = Teams::of(size, fused, &room);
    let team = context.index(i64::from(teams.count).into());
    let epilogue: Vec<_> =
        partials.iter().map(|it| it.move_on_chip(fused, &team, context, &mut room)).collect();

    let mut frame = Frame::new(fused, context);
    frame.divides_narrowly = true;
    partials.iter().for_each(|partial| frame.mark_written(partial.buffer));
    room.allocate(&mut frame, teams);
    let (always, own) = (frame.code.truth(), teams.crew().place(&mut frame.code));
    frame.bind(&team, own);

    let mut block = Block::new(frame, teams.united());
    emit_items(&mut block, &fused.prologue, always);
    block.prepare_for(&Footprint::of(&fused.body));
    block.teams = teams;
    emit_rows(&mut block, fused);
    block.teams = teams.united();
    // Teams of one thread pass no barriers, so nothing tells that the rows are done.
    block.unsettled.add(Footprint::of(&fused.body));
    emit_items(&mut block, &epilogue, always);
    block.frame.finish(teams.threads())
}

fn emit_rows(block: &mut Block, fused: &Fused) {
    let (teams, (start, length)) = (block.teams, block.frame.task_rows(fused));
    let code = &mut block.frame.code;
    let always = code.truth();
    let (position, is_active) = match teams.size {
        1 => (teams.crew().open_apart(code, length), always),
        _ => teams.crew().open_together(code, length, always),
    };
    let row = code.add(start, position);
    block.frame.bind_digits(&fused.rows, row);
    block.scope = Some(Scope::of_row(&block.frame, fused, is_active));
    emit_items(block, &fused.body, is_active);
    block.scope = None;

    // Rows have only scratch memory and partial results in common.
    let is_scratch = |buffer| block.frame.context.buffer(buffer).role == Role::Scratch;
    let is_shared = !fused.prologue.is_empty() || block.unsettled.buffers().any(is_scratch);
    if is_shared && fused.rows_per_task.range().1 > teams.count.into() {
        block.settle();
    }
    block.frame.code.close();
}

/// A team that has no row still comes to every barrier, but not with `is_active`.
fn emit_items(block: &mut Block, items: &[Item], is_active: Register) {
    for item in items {
        let footprint = Footprint::of(std::slice::from_ref(item));
        block.prepare_for(&footprint);
        match item {
            Item::Nest(nest) => nest::emit(block, nest, footprint, is_active),
            Item::Sequence { loops, header, items } => {
                let (earlier, scope) = (std::mem::take(&mut block.unsettled), block.scope.take());
                loops.iter().for_each(|index| block.frame.open_loop(index));
                let reader = Reader::new(Strip::POINT);
                evaluate(&mut block.frame, header, &reader, &[]);
                block.unsettled.add(Footprint::of_formula(header));
                emit_items(block, items, is_active);
                if !loops.is_empty() {
                    block.settle();
                }
                loops.iter().for_each(|_| block.frame.code.close());
                // The barriers of a loop that runs no times settle nothing.
                block.unsettled.add(earlier);
                block.scope = scope;
            }
        }
    }
}
