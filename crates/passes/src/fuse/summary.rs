//! What fusion needs to know of a step, in a form that is quick to compare.

use std::collections::HashMap;

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Dim, Index};
use itertools::Itertools;

use crate::loops::{Access, Context, Role, Step, Work};

/// What the loops around a formula add to the compile time, counted in expressions.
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
    /// The length of its formulas, which compile time grows with.
    pub size: usize,
    /// Whether values from different points meet in one element.
    pub combines: bool,
    /// For a scan, its points at one time step.
    pub scan_width: Option<f64>,
    /// A product shares its kernel with no other step.
    pub is_product: bool,
}

pub(super) struct Loop {
    pub extent: DimId,
    pub length: f64,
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
    pub fn new(step: &Step, context: &Context, ids: &mut DimIds) -> Self {
        let points = context.hint(&step.points(context));
        let mut touches: Vec<Touch> = Vec::new();
        for (access, writes) in step.accesses() {
            let buffer = context.buffer(access.buffer);
            let elements = context.hint(&buffer.elements());
            let touch = Touch {
                buffer: access.buffer,
                writes,
                is_output: matches!(buffer.role, Role::Output(_)),
                elements,
                bytes: if writes {
                    elements
                } else {
                    elements.min(points_read(step, access, context))
                } * buffer.dtype.size() as f64,
                digits: step.loops.iter().map(|index| digit(access, index, ids)).collect(),
            };
            if !touches.contains(&touch) {
                touches.push(touch);
            }
        }
        let loops = step.loops.iter().enumerate().map(|(position, index)| Loop {
            extent: ids.of(&index.extent),
            length: context.hint(&index.extent),
            joins_outer: position > 0
                && step
                    .stage()
                    .is_some_and(|stage| stage.can_join(&step.loops[position - 1], index, context)),
        });
        let loops = loops.collect_vec();
        let (instructions, size) = effort(step, &|length| context.hint(length));
        let combines = step.stage().is_some_and(|stage| stage.sink.combiner().is_some());
        Self {
            loops,
            touches,
            points,
            instructions,
            size,
            combines,
            scan_width: scan_width(step, context),
            is_product: step.is_product(),
        }
    }

    pub fn written(&self) -> impl Iterator<Item = &Touch> {
        self.touches.iter().filter(|touch| touch.writes)
    }
}

/// A stage reads the same element all along a loop that the access does not depend on.
fn points_read(step: &Step, access: &Access, context: &Context) -> f64 {
    let is_affine = step.stage().is_some_and(|it| it.formula.bound_indices().next().is_none());
    if !is_affine {
        return context.hint(&step.points(context));
    }
    let moves = |index: &&Index| access.index.iter().any(|position| position.depends_on(index));
    context.hint(&step.loops.iter().filter(moves).map(|index| &index.extent).product())
}

fn digit(access: &Access, index: &Index, ids: &mut DimIds) -> Option<Digit> {
    let (axis, stride) = axis_of_digit(access, index)?;
    Some(Digit { axis, stride: ids.of(&stride), extent: ids.of(&index.extent) })
}

/// The axis along which `index` is a digit of the position, and its stride there.
pub(super) fn axis_of_digit(access: &Access, index: &Index) -> Option<(usize, Dim)> {
    access.index.iter().enumerate().find_map(|(axis, position)| {
        let stride =
            position.stride_along(index).filter(|stride| !stride.is(0) && !stride.has_indices())?;
        let is_digit =
            |own: Dim| *position == own || position.floor_div(&stride).modulo(&index.extent) == own;
        (stride.is_nonnegative() && is_digit(index.into())).then_some((axis, stride))
    })
}

/// The instructions that a step executes, given the values of lengths, and the expressions that it
/// holds.
pub(super) fn effort(step: &Step, value: &impl Fn(&Dim) -> f64) -> (f64, usize) {
    let points: f64 = step.loops.iter().map(|index| value(&index.extent)).product();
    let (instructions, size) = match &step.work {
        Work::Stage(stage) => {
            (f64::from(stage.formula.cost() + 1), stage.formula.exprs().len() + LOOPS_SIZE)
        }
        Work::Product(product) => (value(&product.points()), LOOPS_SIZE),
        Work::Sequence(sequence) => sequence
            .steps
            .iter()
            .map(|step| effort(step, value))
            .fold((0.0, 0), |sum, part| (sum.0 + part.0, sum.1 + part.1)),
    };
    (points * instructions, size)
}

fn scan_width(step: &Step, context: &Context) -> Option<f64> {
    let Work::Sequence(scan) = &step.work else { return None };
    let time_loop = scan.steps.iter().find(|inner| inner.stage().is_none())?;
    let samples: f64 = step.loops.iter().map(|index| context.hint(&index.extent)).product();
    let turns = context.hint(&time_loop.loops[0].extent);
    Some(samples * context.hint(&time_loop.points(context)) / turns)
}
