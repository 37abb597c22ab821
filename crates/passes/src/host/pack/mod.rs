//! Operand packing: copies the right operand of a matmul into panels of NR columns, in the order in
//! which the micro-kernel reads them. For a weight, the copy becomes part of the setup.
//!
//! ```text
//! .. a[m, k] * b[k, n]      for p, k, j < NR { packed[p, k, j] = b[k, NR * p + j] }
//!                           .. a[m, k] * packed[n / NR, k, n % NR]
//! ```

mod carries;
mod integers;
mod panels;
mod winograd;

use std::collections::HashMap;

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{DType, Dim, Index};
use num_integer::Integer;

pub(super) use carries::PADDED;
pub(crate) use carries::pad_carries;
pub(crate) use winograd::winograd_filters;
pub(super) use winograd::{WINOGRAD, channel_block};

use super::choose::micro_tile;
use crate::loop_ir::{
    Access, Context, Encoding, Item, LoopProgram, Matmul, MatmulForm, Role, Sink, Stmt, points_of,
};
use crate::target::Host;
use crate::target::host::LINE_BYTES;
use panels::Panels;

pub(super) const PANELS: Encoding = Encoding("panels");

/// With fewer rows or columns to use it, a copy costs more than conflicts in the cache are likely to.
const LEAST_ROWS: f64 = 64.0;
const LEAST_COLUMNS: f64 = 256.0;

/// Where conflicts are certain, each panel reads the left operand from memory again, and a copy
/// pays from this many panels on.
const LEAST_PANELS: i64 = 6;

/// With so many rows, a copy pays for the hardware's prefetching and for ours, which need panels.
const MANY_ROWS: f64 = 96.0;

/// Fewer columns would leave much of a tile idle.
const NARROW: i64 = 48;

/// The packed buffers, by what each holds. A layer's gradients may share one.
type Copies = HashMap<(BufferId, Vec<Dim>, Vec<Index>, DType), BufferId>;

/// Packing lines up columns that lie apart, such as the few channels of each phase of a transposed
/// convolution. Their loops are collapsed first, so that they can fill a tile together.
pub(crate) fn collapse_columns(program: &mut LoopProgram, _: &Host) {
    before_matmuls(program, |matmul, context| {
        while let [.., outer, inner] = &matmul.n[..]
            && matmul.form == MatmulForm::Gemm
            && inner.extent.as_constant().is_some_and(|length| length < NARROW)
            && matmul.epilogue.iter().all(|stmt| stmt.can_collapse(outer, inner, context))
        {
            matmul.collapse_last(|matmul| &mut matmul.n, context);
        }
        None
    });
}

pub(crate) fn pack_operands(program: &mut LoopProgram, host: &Host) {
    let copies = &mut Copies::new();
    let mut copies_for = |matmul: &mut Matmul, context: &mut Context| {
        let tile = micro_tile(matmul, host);
        let (nr, width) = (tile.nr(), tile.nr() / tile.streams);
        if !matmul.dtype.is_float() {
            return [
                integers::with_lhs_in_groups(matmul, context, host),
                pack(matmul, width, copies, context),
            ];
        }
        let rhs =
            (!is_usable(matmul, nr, context, host)).then(|| pack(matmul, width, copies, context));
        [rhs.flatten(), pack_lhs(matmul, nr, copies, context, host)]
    };
    before_matmuls(program, |matmul, context| copies_for(matmul, context).into_iter().flatten());
}

/// Lets `prepare` change each matmul, and puts the items that it gives before that.
fn before_matmuls<I: IntoIterator<Item = Item>>(
    program: &mut LoopProgram,
    mut prepare: impl FnMut(&mut Matmul, &mut Context) -> I,
) {
    program.rewrite_items(|items, context| {
        let mut all = Vec::new();
        for mut item in items {
            if let Item::Matmul(matmul) = &mut item {
                all.extend(prepare(matmul, context));
            }
            all.push(item);
        }
        all
    });
}

/// Whether the right operand can be read where it lies.
fn is_usable(matmul: &Matmul, nr: i64, context: &Context, host: &Host) -> bool {
    let (rhs, lane) = (&matmul.rhs, matmul.vector_loop());
    let (buffer, offset) = (context.buffer(rhs.buffer), context.offset(rhs));
    let is_consecutive = offset.stride_along(lane).is_some_and(|stride| stride.is(1));
    if matmul.form == MatmulForm::Depthwise {
        return is_consecutive;
    }
    // The last panel is read whole, and only the workspace has margins for that.
    let stays_inside = buffer.role == Role::Temporary || lane.extent.modulo(nr).is(0);
    let may_conflict = conflict(matmul, rhs, context, host) != Conflict::No
        && context.hint(&points_of(&matmul.m)) >= LEAST_ROWS;
    let panel_bytes = context.hint(&points_of(&matmul.k)) * LINE_BYTES as f64;
    let is_worth_a_copy = context.hint(&points_of(&matmul.m)) >= MANY_ROWS
        && panel_bytes > host.l1_bytes as f64 / 4.0;
    is_consecutive
        && stays_inside
        && rhs.guards.is_empty()
        && buffer.dtype == matmul.dtype
        && !(may_conflict || is_worth_a_copy || matmul.rhs_is_constant)
}

/// Whether the cache lines that a tile reads of an operand, one for each k, push each other out.
#[derive(PartialEq)]
enum Conflict {
    No,
    /// The stride is open.
    Possible,
    /// It is the critical stride, or there are many lines at a multiple of several.
    Certain,
}

fn conflict(matmul: &Matmul, operand: &Access, context: &Context, host: &Host) -> Conflict {
    let (offset, size) = (context.offset(operand), context.buffer(operand.buffer).dtype.size());
    let stride = matmul.k.last().and_then(|k| offset.stride_along(k)?.as_constant());
    let Some(stride) = stride else { return Conflict::Possible };
    let alignment = (stride * size as i64).gcd(&host.critical_stride);
    let span = context.hint(&points_of(&matmul.k)) * alignment as f64;
    let collide = alignment == host.critical_stride
        || alignment > LINE_BYTES && span > (host.l2_bytes / 2) as f64;
    if collide { Conflict::Certain } else { Conflict::No }
}

/// A transposed left operand, as in a weight's gradient, is read across its rows as the right one is.
fn pack_lhs(
    matmul: &mut Matmul,
    nr: i64,
    copies: &mut Copies,
    context: &mut Context,
    host: &Host,
) -> Option<Item> {
    let [m] = &matmul.m[..] else { return None };
    let least_columns = match conflict(matmul, &matmul.lhs, context, host) {
        Conflict::Certain => LEAST_COLUMNS.min((LEAST_PANELS * nr) as f64),
        Conflict::Possible => LEAST_COLUMNS,
        Conflict::No => return None,
    };
    let pays = matmul.form == MatmulForm::Gemm
        && context.offset(&matmul.lhs).stride_along(m)?.is(1)
        && !matmul.rhs_is_constant
        && context.hint(&points_of(&matmul.n)) >= least_columns;
    let swap = |matmul: &mut Matmul| {
        std::mem::swap(&mut matmul.lhs, &mut matmul.rhs);
        std::mem::swap(&mut matmul.m, &mut matmul.n);
    };
    let packing = pays.then(|| {
        swap(matmul);
        let packing = pack(matmul, LINE_BYTES / matmul.dtype.size() as i64, copies, context);
        swap(matmul);
        packing
    });
    packing.flatten()
}

/// `None` if the same copy exists already.
fn pack(
    matmul: &mut Matmul,
    width: i64,
    copies: &mut Copies,
    context: &mut Context,
) -> Option<Item> {
    // Weights stay in 16 bits if that is how they came.
    let stored = context.buffer(matmul.rhs.buffer).dtype;
    let dtype =
        if matmul.rhs_is_constant || !matmul.dtype.is_float() { stored } else { matmul.dtype };
    let terms = integers::terms_in_group(matmul, context);
    let lane = context.index((width * terms).into());
    let exists = (terms > 1)
        .then(|| integers::count_groups(matmul, Dim::from(&lane).modulo(terms), context));
    let panels = Panels::grouped(matmul, &matmul.k, (lane, terms), (dtype, PANELS), context);
    let mut from = std::mem::replace(&mut matmul.rhs, panels.at_column());
    from.substitute(&[(panels.column.clone(), panels.position.clone())]);
    let room = &panels.column.extent - &panels.position - 1;
    from.guards.extend(exists.into_iter().chain([room]).filter(|it| !it.is_nonnegative()));
    let (source, dims, loops) = from.up_to_names(&panels.loops);
    matmul.rhs.buffer =
        *copies.entry((source, dims, loops, dtype)).or_insert(panels.element.buffer);
    if matmul.rhs.buffer != panels.element.buffer {
        return None;
    }
    // A source whose rows are consecutive is read a whole row at a time.
    let mut loops = panels.loops;
    let lane = &loops[loops.len() - 1];
    let columns = context.offset(&from).with_index(lane, &(Dim::from(lane) * terms));
    if columns.stride_along(lane).is_some_and(|it| it.is(1)) {
        let panel = loops.len() - matmul.k.len() - 2;
        loops[panel..=panel + matmul.k.len()].rotate_left(1);
    }
    let guards = from.guards.clone();
    let mut stmt = Stmt::copy(from, Sink::Store(panels.element), &panels.provenance, context);
    stmt.cast(dtype);
    stmt.zero_unless(guards);
    Some(Item::single(loops, stmt))
}
