//! Copies the right factor of a product into panels, each one tile wide, in the order of its use.

use gradfuse_ir::{CpuLevel, Dim, Index};
use itertools::{Itertools, chain};

use super::tile::{Tile, lane_loop};
use crate::loops::{
    Access, Context, Form, Product, Role, Sink, Stage, Step, Work, points_of, substituted,
};

/// Rows that lie a multiple of this many bytes apart fall into too few of a cache's sets.
const CRITICAL_STRIDE: i64 = 2048;

/// With fewer rows to use it, a copy costs more than those conflicts do.
const LEAST_ROWS: f64 = 64.0;

/// Puts a step that packs before each product that needs one.
pub(crate) fn pack_factors(steps: Vec<Step>, context: &mut Context, level: CpuLevel) -> Vec<Step> {
    let with_packing = steps.into_iter().flat_map(|mut step| {
        let packing = match &mut step.work {
            Work::Product(product) => {
                let width = Tile::of(product, level).width();
                let is_needed = !is_usable(product, width, context);
                is_needed.then(|| pack(product, width, &step.label, context))
            }
            Work::Stage(_) | Work::Sequence(_) => None,
        };
        chain(packing, [step])
    });
    with_packing.collect()
}

fn is_usable(product: &Product, width: i64, context: &Context) -> bool {
    let (right, lane) = (&product.right, lane_loop(product));
    let (buffer, offset) = (context.buffer(right.buffer), context.offset(right));
    let is_consecutive = offset.stride_along(lane).is_some_and(|stride| stride.is(1));
    if product.form == Form::Channelwise {
        return is_consecutive;
    }
    // The last panel is read whole, and only the workspace has margins for that.
    let stays_inside = buffer.role == Role::Temporary || lane.extent.modulo(width).is(0);
    let stride = product.terms.last().and_then(|term| offset.stride_along(term)?.as_constant());
    let may_conflict = stride
        .is_none_or(|it| it * buffer.dtype.size() as i64 % CRITICAL_STRIDE == 0)
        && context.typical(&points_of(&product.rows)) >= LEAST_ROWS;
    is_consecutive
        && stays_inside
        && right.guards.is_empty()
        && buffer.dtype == product.dtype
        && !(may_conflict || product.right_is_constant)
}

fn pack(product: &mut Product, width: i64, label: &str, context: &mut Context) -> Step {
    let column = lane_loop(product).clone();
    let outer = chain(&product.batch, &product.columns).filter(|&index| *index != column);
    let outer = outer.cloned().collect_vec();
    let [panel, lane] = [column.extent.ceil_div(width), width.into()].map(|n| context.index(n));
    let loops = chain!(&outer, [&panel], &product.terms, [&lane]).cloned().collect_vec();
    let shape = loops.iter().map(|index: &Index| index.extent.clone()).collect();
    let buffer = context.add_buffer(product.dtype, shape, Role::Temporary);
    let to = Access::new(buffer, loops.iter().map(Dim::from).collect());

    let position = Dim::from(&column);
    let digits =
        [(panel.clone(), position.floor_div(width)), (lane.clone(), position.modulo(width))];
    let mut packed = to.clone();
    packed.map_dims(&|dim| substituted(dim, &digits));
    let mut from = std::mem::replace(&mut product.right, packed);

    let position = Dim::from(&panel) * width + &lane;
    from.map_dims(&|dim| dim.with_index(&column, &position));
    from.guards.extend(Some(&column.extent - position - 1).filter(|room| !room.is_nonnegative()));
    let stage = Stage::zero_padded(from, product.dtype, Sink::Store(to), context);
    Step { label: format!("pack {label}"), loops, work: Work::Stage(stage) }
}
