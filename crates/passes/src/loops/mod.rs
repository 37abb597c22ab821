//! The loop form of a graph: one step for each value that is stored, with every other value
//! inlined into the steps that use it. Views have become arithmetic on indices.

mod context;
mod formula;
mod from_graph;
mod indices;
mod inline;
mod materialize;
mod product;
mod refine;
mod scan;
mod short_runs;
mod taps;
mod tiled;
mod to_product;

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{DType, Dim, Index, ReduceOp, Scalar};

pub(crate) use context::{Buffer, Context, Role};
pub(crate) use formula::{Expr, ExprId, Formula};
pub(crate) use from_graph::from_graph;
use indices::reshaped;
pub(crate) use indices::{joins, longest, points_of, position_in, row_major_offset, substituted};
pub(crate) use product::{Form, Product};

/// One element of a buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Access {
    pub buffer: BufferId,
    pub index: Vec<Dim>,
    /// Unless all of these are at least 0, the index may be out of range and the element is unused.
    pub guards: Vec<Dim>,
}

/// Work that is done at every point of `loops`, which are listed outermost first.
#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub label: String,
    pub loops: Vec<Index>,
    pub work: Work,
}

#[derive(Clone, Debug)]
pub(crate) enum Work {
    Stage(Stage),
    Sequence(Sequence),
    /// It has its own loops, and the step has none.
    Product(Box<Product>),
}

/// Computes one element, and puts it somewhere.
#[derive(Clone, Debug)]
pub(crate) struct Stage {
    pub formula: Formula,
    pub value: ExprId,
    pub sink: Sink,
}

#[derive(Clone, Debug)]
pub(crate) enum Sink {
    Store(Access),
    /// Combines the values along the loops that `to` does not depend on. With `accumulates`, the
    /// result is also combined with what the element holds.
    Reduce {
        op: ReduceOp,
        to: Access,
        accumulates: bool,
    },
    /// Combines the value with an element that the data chooses. The elements start as the
    /// identity of `op` unless it `accumulates`.
    Scatter {
        op: ReduceOp,
        to: Access,
        accumulates: bool,
    },
    /// Records `reported` as the failure of this check, where the value is false.
    Check {
        check: usize,
        offset: Dim,
        reported: ExprId,
    },
}

/// Steps that run in order, at one point of the enclosing loops after another.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sequence {
    /// Evaluated first, for the indices that it binds.
    pub header: Formula,
    pub steps: Vec<Step>,
    /// Buffers of which the steps read one half and write the other.
    pub carries: Vec<BufferId>,
}

impl Access {
    pub fn new(buffer: BufferId, index: Vec<Dim>) -> Self {
        Self { buffer, index, guards: Vec::new() }
    }

    pub fn map_dims(&mut self, map: &impl Fn(&Dim) -> Dim) {
        self.index.iter_mut().chain(&mut self.guards).for_each(|dim| *dim = map(dim));
    }
}

impl Sink {
    pub fn target(&self) -> Option<&Access> {
        match self {
            Self::Store(to) | Self::Reduce { to, .. } | Self::Scatter { to, .. } => Some(to),
            Self::Check { .. } => None,
        }
    }

    pub fn target_mut(&mut self) -> Option<&mut Access> {
        match self {
            Self::Store(to) | Self::Reduce { to, .. } | Self::Scatter { to, .. } => Some(to),
            Self::Check { .. } => None,
        }
    }

    /// How a result is combined with what its element already holds.
    pub fn accumulation(&self) -> Option<ReduceOp> {
        self.combiner().filter(|_| !matches!(self, Self::Reduce { accumulates: false, .. }))
    }

    /// How several values that meet in one element are combined.
    pub fn combiner(&self) -> Option<ReduceOp> {
        match self {
            Self::Reduce { op, .. } | Self::Scatter { op, .. } => Some(*op),
            Self::Store(_) | Self::Check { .. } => None,
        }
    }
}

impl Stage {
    /// Takes one constant or load to `sink`.
    pub fn single(value: Expr, dtype: DType, sink: Sink) -> Self {
        let mut formula = Formula::default();
        let value = formula.push(value, dtype);
        Self { formula, value, sink }
    }

    pub fn moving(from: Access, dtype: DType, sink: Sink) -> Self {
        Self::single(Expr::Load(from), dtype, sink)
    }

    /// Moves an element as `dtype`, or a zero where one of its guards fails.
    pub fn zero_padded(from: Access, dtype: DType, sink: Sink, context: &Context) -> Self {
        let (guards, stored) = (from.guards.clone(), context.buffer(from.buffer).dtype);
        let mut stage = Self::moving(from, stored, sink);
        stage.cast(dtype);
        let zero = stage.formula.push(Expr::Constant(Scalar::Int(0).cast(dtype)), dtype);
        for guard in guards {
            let holds = stage.formula.push(Expr::Holds(guard), DType::Bool);
            stage.value = stage.formula.push(Expr::Select(holds, stage.value, zero), dtype);
        }
        stage
    }

    /// Casts the value on its way to the sink.
    pub fn cast(&mut self, dtype: DType) {
        self.value = self.formula.push(Expr::Cast(self.value), dtype);
    }

    /// What a reduction in registers takes: the value, unless that is only widened for memory.
    pub fn term(&self) -> ExprId {
        match self.formula.exprs()[self.value.0].0 {
            Expr::Widen(term) => term,
            _ => self.value,
        }
    }

    pub fn dtype(&self) -> DType {
        self.formula.dtype(self.value)
    }

    /// Each with whether it writes.
    pub fn accesses(&self) -> impl Iterator<Item = (&Access, bool)> {
        let reads = self.formula.loads().map(|access| (access, false));
        reads.chain(self.sink.target().map(|to| (to, true)))
    }

    /// Whether `inner` and the loop around it can run as one, because every position is the same
    /// linear function of the joined counter.
    pub fn can_join(&self, outer: &Index, inner: &Index, context: &Context) -> bool {
        let accesses = self.formula.loads().chain(self.sink.target());
        let mut dims: Vec<Dim> = self.formula.positions().cloned().collect();
        for access in accesses {
            dims.push(context.offset(access));
            dims.extend(access.guards.iter().cloned());
        }
        if let Sink::Check { offset, .. } = &self.sink {
            dims.push(offset.clone());
        }
        dims.iter().all(|dim| joins(dim, outer, inner))
    }

    pub fn map_dims(&mut self, map: &impl Fn(&Dim) -> Dim) {
        self.formula.map_dims(map);
        if let Some(target) = self.sink.target_mut() {
            target.map_dims(map);
        }
        if let Sink::Check { offset, .. } = &mut self.sink {
            *offset = map(offset);
        }
    }
}

impl Step {
    pub fn moving(label: &str, loops: Vec<Index>, from: Access, dtype: DType, sink: Sink) -> Self {
        Self { label: label.into(), loops, work: Work::Stage(Stage::moving(from, dtype, sink)) }
    }

    pub fn stage(&self) -> Option<&Stage> {
        match &self.work {
            Work::Stage(stage) => Some(stage),
            Work::Sequence(_) | Work::Product(_) => None,
        }
    }

    pub fn is_product(&self) -> bool {
        matches!(self.work, Work::Product(_))
    }

    /// Every access at any depth, with whether it writes.
    pub fn accesses(&self) -> Vec<(&Access, bool)> {
        match &self.work {
            Work::Stage(stage) => stage.accesses().collect(),
            Work::Sequence(Sequence { header, steps, .. }) => {
                let reads = header.loads().map(|access| (access, false));
                reads.chain(steps.iter().flat_map(Self::accesses)).collect()
            }
            Work::Product(product) => product.accesses().collect(),
        }
    }

    pub fn update_accesses(&mut self, update: &mut impl FnMut(&mut Access)) {
        match &mut self.work {
            Work::Stage(stage) => {
                stage.formula.loads_mut().chain(stage.sink.target_mut()).for_each(update);
            }
            Work::Sequence(sequence) => {
                sequence.header.loads_mut().for_each(&mut *update);
                sequence.steps.iter_mut().for_each(|step| step.update_accesses(update));
            }
            Work::Product(product) => product.update_accesses(update),
        }
    }

    /// Puts a dim in the place of each of these indices, leaving `loops` as it is.
    pub fn substitute(&mut self, values: &[(Index, Dim)]) {
        match &mut self.work {
            Work::Stage(stage) => stage.map_dims(&|dim| substituted(dim, values)),
            Work::Sequence(sequence) => {
                sequence.header.map_dims(&|dim| substituted(dim, values));
                sequence.steps.iter_mut().for_each(|step| step.substitute(values));
            }
            Work::Product(product) => product.substitute(values),
        }
    }

    /// The points of the largest stage, if every scan runs to its end.
    pub fn points(&self, context: &Context) -> Dim {
        let own: Dim = self.loops.iter().map(|index| index.extent.at_last_indices()).product();
        match &self.work {
            Work::Stage(_) => own,
            Work::Product(product) => product.points(),
            Work::Sequence(sequence) => {
                own * context.longest(sequence.steps.iter().map(|step| step.points(context)))
            }
        }
    }
}
