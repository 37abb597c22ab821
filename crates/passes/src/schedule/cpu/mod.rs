//! Schedules for the host. A task walks its rows in order, with vectors along each nest's innermost
//! loop.

mod columns;
mod jam;
mod load;
mod look_up;
mod lookahead;
mod nest;
pub(super) mod product;
mod rows;
mod streaming;
mod width;

use gradfuse_ir::CpuLevel;

use super::Scheduled;
use super::evaluate::evaluate;
use super::frame::Frame;
use super::strip::Strip;
use crate::fuse::{Fused, Item};
use crate::loops::Context;
use load::Reader;
use lookahead::Request;
use streaming::Streamed;
use width::Width;

/// A smaller buffer is likely to be still in cache when it is read.
const UNCACHED_BYTES: i64 = 8 << 20;

/// The rows that share their indices, or their columns' registers.
const ROWS_AT_ONCE: i64 = 8;

pub(super) fn schedule(fused: &mut Fused, context: &mut Context, level: CpuLevel) -> Scheduled {
    rows::order_axes(fused, context);
    let block = rows::into_blocks(fused, context, level);
    let stride = block.as_ref().map_or(1.into(), |block| block.size.clone());
    let requests = lookahead::requests(fused, &stride, context, level);
    let (mut frame, streamed) = (Frame::new(fused, context), Streamed::of(fused, context));
    for item in &fused.prologue {
        emit_item(&mut frame, item, level, &streamed, &[]);
    }
    rows::walk(&mut frame, fused, block.as_ref(), |frame| {
        for (item, requests) in fused.body.iter().zip(requests) {
            emit_item(frame, item, level, &streamed, &requests);
        }
    });
    frame.finish(1)
}

fn emit_item(
    frame: &mut Frame,
    item: &Item,
    level: CpuLevel,
    streamed: &Streamed,
    requests: &[Request],
) {
    match item {
        Item::Nest(nest) => {
            let width = columns::width_of(nest, frame.context, level)
                .unwrap_or_else(|| Width::paired(nest, frame.context, level));
            match jam::jammed(nest) {
                Some(parts) => {
                    parts.iter().for_each(|it| nest::emit(frame, it, width, streamed, &[]))
                }
                None => nest::emit(frame, nest, width, streamed, requests),
            }
        }
        Item::Sequence { loops, header, items } => {
            loops.iter().for_each(|index| frame.open_loop(index));
            let epoch = frame.code.epoch();
            evaluate(frame, header, &Reader { strip: Strip::POINT, nest: epoch, here: epoch }, &[]);
            items.iter().for_each(|item| emit_item(frame, item, level, streamed, &[]));
            loops.iter().for_each(|_| frame.code.close());
        }
    }
}
