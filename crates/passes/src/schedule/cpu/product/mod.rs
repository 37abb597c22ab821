//! Products on the host. Registers hold a tile of sums, which the epilogue then reads from the stack.

mod blocks;
mod channelwise;
mod dense;
mod epilogue;
mod multiply;
mod pack;
mod tile;
mod winograd;
mod winograd_filters;

use gradfuse_ir::{Comparison, CpuLevel, Dim, Index};

pub(crate) use pack::pack_factors;

use crate::fuse::Fused;
use crate::loops::{Context, Form, Product, points_of};
use crate::schedule::Scheduled;
use crate::schedule::frame::Frame;

pub(in crate::schedule) fn schedule(
    fused: &mut Fused,
    product: Product,
    context: &mut Context,
    level: CpuLevel,
) -> Scheduled {
    match product.form {
        Form::Dense => dense::schedule(fused, product, context, level),
        Form::Channelwise => channelwise::schedule(fused, product, context, level),
        Form::Winograd => winograd::schedule(fused, product, context, level),
    }
}

/// A kernel with a task for each point of `digits`.
fn task_for_each(
    digits: Vec<Index>,
    fused: &mut Fused,
    context: &mut Context,
    emit: impl FnOnce(&mut Frame),
) -> Scheduled {
    fused.task = context.index(points_of(&digits).greatest(1));
    let mut frame = Frame::new(fused, context);
    let [task, tasks] = [Dim::from(&fused.task), points_of(&digits)].map(|dim| frame.dim(&dim));
    let has_work = frame.code.compare(Comparison::Lt, task, tasks);
    frame.code.open_if(has_work);
    frame.bind_digits(&digits, task);
    emit(&mut frame);
    frame.code.close();
    frame.finish(1)
}
