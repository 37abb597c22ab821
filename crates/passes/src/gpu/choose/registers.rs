//! Register pressure. A thread issues the loads of all its points before it uses any, so a nest with
//! many loads, such as a stencil, must give each thread few points.
//!
//! ```text
//! a norm's gradient, 4 loads: 4 vectors of 4      a 5x5 depthwise convolution, 50 loads: 1 vector of 2
//! ```

use gradfuse_ir::plan::BufferId;
use itertools::Itertools;

use crate::loop_ir::{Context, Nest, Stmt};

/// For loads in flight and accumulators. As many again are left for addresses, guards and arithmetic.
const DATA_REGISTERS: usize = 112;

const REGISTER_BYTES: usize = 4;

/// The most points of the innermost loop whose data a thread can hold. It is a power of two.
pub(super) fn most_points(
    nest: &Nest,
    context: &Context,
    is_on_chip: impl Fn(BufferId) -> bool,
) -> u32 {
    let moving = nest.loads().filter(|load| {
        !is_on_chip(load.buffer) && nest.loops.last().is_some_and(|it| load.flat().depends_on(it))
    });
    let loads = moving.unique().map(|load| context.buffer(load.buffer).dtype.size());
    let bytes: usize = loads.chain(reductions(nest).map(|stmt| stmt.dtype().size())).sum();
    1 << (DATA_REGISTERS * REGISTER_BYTES / bytes.max(1)).max(1).ilog2()
}

/// Whether a nest fits the largest block, which leaves each thread half the registers. A long sum
/// has a second accumulator, in f64, so there is room for few.
pub(super) fn is_light(
    nest: &Nest,
    context: &Context,
    is_on_chip: impl Fn(BufferId) -> bool,
) -> bool {
    most_points(nest, context, is_on_chip) >= 8 && reductions(nest).count() <= 4
}

fn reductions(nest: &Nest) -> impl Iterator<Item = &Stmt> {
    nest.stmts.iter().filter(|stmt| stmt.sink.combiner().is_some())
}
