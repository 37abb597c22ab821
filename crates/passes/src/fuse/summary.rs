//! What fusion needs to know of an item, in a form that is quick to compare.

use std::collections::HashMap;

use gradfuse_ir::plan::{BufferId, Turns};
use gradfuse_ir::{Dim, Index};
use itertools::Itertools;

use crate::loop_ir::{Access, Context, Item, Role, Sink};

/// What the loops around a statement add to the compile time, counted in expressions.
const LOOPS_SIZE: usize = 16;

/// A digit of the index along one axis of a buffer. Two accesses in which loops give the same
/// digit touch the same part of the buffer whenever those loops agree.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Digit {
    axis: usize,
    stride: DimId,
    extent: DimId,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct DimId(usize);

#[derive(Default)]
pub(super) struct DimIds(HashMap<Dim, DimId>);

pub(super) struct Summary {
    pub loops: Vec<Loop>,
    pub touches: Vec<Touch>,
    pub points: f64,
    pub instructions: f64,
    /// The length of its expressions, which compile time grows with.
    pub size: usize,
    /// Whether values from different points meet in one element.
    pub combines: bool,
    /// For a scan, its points at one time step.
    pub scan_width: Option<f64>,
    /// A matmul shares its kernel with no other item.
    pub is_matmul: bool,
}

pub(super) struct Loop {
    pub extent: DimId,
    pub length: f64,
    /// A number that its length cannot pass.
    pub most: i128,
    /// Whether it can run as one with the loop around it.
    pub joins_outer: bool,
}

#[derive(PartialEq)]
pub(super) struct Touch {
    pub buffer: BufferId,
    pub writes: bool,
    pub is_output: bool,
    pub elements: f64,
    pub bytes: f64,
    /// The digit that each loop gives, if any.
    pub digits: Vec<Option<Digit>>,
}

impl DimIds {
    fn of(&mut self, dim: &Dim) -> DimId {
        let next = DimId(self.0.len());
        *self.0.entry(dim.clone()).or_insert(next)
    }
}

impl Summary {
    pub fn new(item: &Item, turns: Option<&Turns>, context: &Context, ids: &mut DimIds) -> Self {
        let points = context.hint(&item.points(context));
        // A turn of a repeat writes only the part that its dims choose.
        let is_in_turn = |access: &Access| {
            item.stmt().is_some_and(|it| matches!(it.sink, Sink::Store(_)))
                && turns.is_some_and(|turns| access.index.iter().any(|it| turns.vary(it)))
        };
        let mut touches: Vec<Touch> = Vec::new();
        for (access, writes) in item.accesses() {
            let buffer = context.buffer(access.buffer);
            let elements = context.hint(&buffer.elements());
            let touch = Touch {
                buffer: access.buffer,
                writes,
                is_output: matches!(buffer.role, Role::Output(_)),
                elements,
                bytes: if writes && !is_in_turn(access) {
                    elements
                } else {
                    elements.min(points_read(item, access, context))
                } * buffer.dtype.size() as f64,
                digits: item.loops().iter().map(|index| digit(access, index, ids)).collect(),
            };
            if !touches.contains(&touch) {
                touches.push(touch);
            }
        }
        let loops = item.loops().iter().enumerate().map(|(position, index)| Loop {
            extent: ids.of(&index.extent),
            length: context.hint(&index.extent),
            most: index.extent.range().1,
            joins_outer: position > 0
                && item.stmt().is_some_and(|stmt| {
                    stmt.can_collapse(&item.loops()[position - 1], index, context)
                }),
        });
        let loops = loops.collect_vec();
        let (instructions, size) = effort(item, &|length| context.hint(length));
        let combines = item.stmt().is_some_and(|stmt| stmt.sink.combiner().is_some());
        Self {
            loops,
            touches,
            points,
            instructions,
            size,
            combines,
            scan_width: scan_width(item, context),
            is_matmul: item.is_matmul(),
        }
    }

    pub fn written(&self) -> impl Iterator<Item = &Touch> {
        self.touches.iter().filter(|touch| touch.writes)
    }
}

/// A statement reads the same element all along a loop that the access does not depend on.
fn points_read(item: &Item, access: &Access, context: &Context) -> f64 {
    let is_affine = item.stmt().is_some_and(|it| it.is_affine());
    if !is_affine {
        return context.hint(&item.points(context));
    }
    let moves = |index: &&Index| access.index.iter().any(|position| position.depends_on(index));
    context.hint(&item.loops().iter().filter(moves).map(|index| &index.extent).product())
}

fn digit(access: &Access, index: &Index, ids: &mut DimIds) -> Option<Digit> {
    let (axis, stride) = access.digit(index)?;
    Some(Digit { axis, stride: ids.of(&stride), extent: ids.of(&index.extent) })
}

/// The instructions that an item executes, given the values of lengths, and the expressions that it
/// holds.
pub(super) fn effort(item: &Item, value: &impl Fn(&Dim) -> f64) -> (f64, usize) {
    let points: f64 = item.loops().iter().map(|index| value(&index.extent)).product();
    let add = |sum: (f64, usize), part: (f64, usize)| (sum.0 + part.0, sum.1 + part.1);
    let (instructions, size) = match item {
        Item::Nest(nest) => {
            let exprs = nest.stmts.iter().map(|stmt| &stmt.exprs);
            exprs.map(|it| (f64::from(it.cost() + 1), it.all().len())).fold((0.0, LOOPS_SIZE), add)
        }
        Item::Serial(serial) => serial.body.iter().map(|it| effort(it, value)).fold((0.0, 0), add),
        Item::Matmul(matmul) => (value(&matmul.points()), LOOPS_SIZE),
    };
    (points * instructions, size)
}

fn scan_width(item: &Item, context: &Context) -> Option<f64> {
    let Item::Serial(scan) = item else { return None };
    let time_loop = scan.body.iter().find(|inner| inner.nest().is_none())?;
    let samples: f64 = item.loops().iter().map(|index| context.hint(&index.extent)).product();
    let steps = context.hint(&time_loop.loops()[0].extent);
    Some(samples * context.hint(&time_loop.points(context)) / steps)
}
