//! Copies the right factor of a product into panels, each one tile wide, in the order of its use.

use gradfuse_ir::{CpuLevel, DType, Dim, Index};
use itertools::{Itertools, chain};

use super::tile::{Tile, lane_loop};
use super::winograd_filters::transform_filters;
use crate::loops::{Access, Context, Form, Product, Role, Sink, Stage, Step, Work, points_of};

/// Rows that lie a multiple of this many bytes apart fall into too few of a cache's sets.
const CRITICAL_STRIDE: i64 = 2048;

/// With fewer rows to use it, a copy costs more than those conflicts do.
const LEAST_ROWS: f64 = 64.0;

const NARROW: i64 = 48;

/// Transformed filters are larger. Those of a program may take this many bytes more.
const MOST_GROWTH: i64 = 64 << 20;

/// Puts a step that packs before each product that needs one.
pub(crate) fn pack_factors(steps: Vec<Step>, context: &mut Context, level: CpuLevel) -> Vec<Step> {
    let (mut all, mut spare_bytes) = (Vec::new(), MOST_GROWTH);
    for mut step in steps {
        if let Work::Product(product) = &mut step.work {
            join_narrow_columns(product, context);
            let (width, label) = (Tile::of(product, level).width(), format!("pack {}", step.label));
            let packing =
                (!is_usable(product, width, context)).then(|| pack(product, width, context));
            let transforming = transform_filters(product, width, &mut spare_bytes, context);
            let stages = chain(packing, transforming);
            all.extend(stages.map(|(loops, it)| Step {
                label: label.clone(),
                loops,
                work: Work::Stage(it),
            }));
        }
        all.push(step);
    }
    all
}

/// Packing lines up columns that lie apart, such as the few channels of each phase of a transposed
/// convolution, so that they can fill a tile together.
fn join_narrow_columns(product: &mut Product, context: &mut Context) {
    while let [.., outer, inner] = &product.columns[..]
        && product.form == Form::Dense
        && inner.extent.as_constant().is_some_and(|length| length < NARROW)
        && product.epilogue.iter().all(|stage| stage.can_join(outer, inner, context))
    {
        product.join_last(|product| &mut product.columns, context);
    }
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

fn pack(product: &mut Product, width: i64, context: &mut Context) -> (Vec<Index>, Stage) {
    let terms = product.terms.clone();
    // Weights stay in 16 bits if that is how they came.
    let stored = context.buffer(product.right.buffer).dtype;
    let dtype = if product.right_is_constant { stored } else { product.dtype };
    let panels = Panels::new(product, dtype, width, &terms, context);
    let mut from = std::mem::replace(&mut product.right, panels.at_column());
    from.map_dims(&|dim| dim.with_index(&panels.column, &panels.position));
    let room = &panels.column.extent - &panels.position - 1;
    from.guards.extend(Some(room).filter(|room| !room.is_nonnegative()));
    // A source whose rows are consecutive is read a whole row at a time.
    let mut loops = panels.loops;
    if context.offset(&from).stride_along(&loops[loops.len() - 1]).is_some_and(|it| it.is(1)) {
        let panel = loops.len() - terms.len() - 2;
        loops[panel..=panel + terms.len()].rotate_left(1);
    }
    (loops, Stage::zero_padded(from, dtype, Sink::Store(panels.element), context))
}

/// A buffer for the right factor, with `terms` between each panel and its lanes.
pub(super) struct Panels {
    pub loops: Vec<Index>,
    pub element: Access,
    pub column: Index,
    /// The column that `loops` are at.
    pub position: Dim,
}

impl Panels {
    pub fn new(
        product: &Product,
        dtype: DType,
        width: i64,
        terms: &[Index],
        context: &mut Context,
    ) -> Self {
        let column = lane_loop(product).clone();
        let outer = chain(&product.batch, &product.columns).filter(|&index| *index != column);
        let [panel, lane] = [column.extent.ceil_div(width), width.into()].map(|n| context.index(n));
        let loops = chain!(outer, [&panel], terms, [&lane]).cloned().collect_vec();
        let shape = loops.iter().map(|index| index.extent.clone()).collect();
        let buffer = context.add_buffer(dtype, shape, Role::Temporary);
        let element = Access::new(buffer, loops.iter().map(Dim::from).collect());
        Self { loops, element, column, position: Dim::from(&panel) * width + &lane }
    }

    /// The element in terms of the product's own loops.
    pub fn at_column(&self) -> Access {
        let mut access = self.element.clone();
        let lane = self.loops.last().expect("the lanes are a loop");
        for (index, own) in self.loops.iter().zip(&mut access.index) {
            if index == lane {
                *own = Dim::from(&self.column).modulo(&lane.extent);
            } else if self.position.depends_on(index) {
                *own = Dim::from(&self.column).floor_div(&lane.extent);
            }
        }
        access
    }
}
