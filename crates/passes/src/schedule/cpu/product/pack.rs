//! Copies the right factor of a product into panels, each one tile wide, in the order of its use.

use gradfuse_ir::{CpuLevel, DType, Dim, Index};
use itertools::{Itertools, chain};
use num_integer::Integer;

use super::dense::CACHED_BYTES;
use super::tile::{Tile, lane_loop};
use super::winograd_filters::transform_filters;
use crate::loops::{Access, Context, Form, Product, Role, Sink, Stage, Step, Work, points_of};

/// Rows that lie a multiple of this many bytes apart fall into too few of a cache's sets. So do
/// many rows at a multiple of several lines.
const CRITICAL_STRIDE: i64 = 2048;
const LINE: i64 = 64;

/// With fewer rows or columns to use it, a copy costs more than those conflicts do.
const LEAST_ROWS: f64 = 64.0;
const LEAST_COLUMNS: f64 = 256.0;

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
            product.right_is_packed = packing.is_some();
            let transforming = transform_filters(product, width, &mut spare_bytes, context);
            let stages = chain!(packing, transforming, pack_left(product, context));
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
    let may_conflict = may_conflict(product, right, context)
        && context.hint(&points_of(&product.rows)) >= LEAST_ROWS;
    is_consecutive
        && stays_inside
        && right.guards.is_empty()
        && buffer.dtype == product.dtype
        && !(may_conflict || product.right_is_constant)
}

/// Whether the lines that a tile reads of a factor, one for each term, push each other out.
fn may_conflict(product: &Product, factor: &Access, context: &Context) -> bool {
    let (offset, size) = (context.offset(factor), context.buffer(factor.buffer).dtype.size());
    let stride = product.terms.last().and_then(|term| offset.stride_along(term)?.as_constant());
    stride.is_none_or(|stride| {
        let alignment = (stride * size as i64).gcd(&CRITICAL_STRIDE);
        let spread = context.hint(&points_of(&product.terms)) * alignment as f64;
        alignment == CRITICAL_STRIDE || alignment > LINE && spread > CACHED_BYTES as f64
    })
}

/// A transposed left factor, as in a weight's gradient, is read across its rows as the right one is.
fn pack_left(product: &mut Product, context: &mut Context) -> Option<(Vec<Index>, Stage)> {
    let [row] = &product.rows[..] else { return None };
    let pays = product.form == Form::Dense
        && context.offset(&product.left).stride_along(row)?.is(1)
        && !product.right_is_constant
        && context.hint(&points_of(&product.columns)) >= LEAST_COLUMNS
        && may_conflict(product, &product.left, context);
    let swap = |product: &mut Product| {
        std::mem::swap(&mut product.left, &mut product.right);
        std::mem::swap(&mut product.rows, &mut product.columns);
    };
    pays.then(|| {
        swap(product);
        let packing = pack(product, LINE / product.dtype.size() as i64, context);
        swap(product);
        packing
    })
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
