//! Products on the host. Registers hold a tile of sums, which the epilogue then reads from the stack.

mod blocks;
mod channelwise;
mod dense;
mod epilogue;
mod pack;
mod tile;

use gradfuse_ir::CpuLevel;

pub(crate) use pack::pack_factors;

use crate::fuse::Fused;
use crate::loops::{Context, Form, Product};
use crate::schedule::Scheduled;

pub(in crate::schedule) fn schedule(
    fused: &mut Fused,
    product: Product,
    context: &mut Context,
    level: CpuLevel,
) -> Scheduled {
    match product.form {
        Form::Dense => dense::schedule(fused, product, context, level),
        Form::Channelwise => channelwise::schedule(fused, product, context, level),
    }
}
