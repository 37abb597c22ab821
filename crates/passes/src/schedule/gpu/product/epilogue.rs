//! The stages that follow a product's sum. Neighbouring threads take neighbouring columns.

use gradfuse_ir::kernel::Register;
use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Dim, Index};
use itertools::{Itertools, chain};

use super::axis::Axis;
use super::panel::vector_lanes;
use crate::fuse::Nest;
use crate::loops::{Access, Context, Product, Stage, substituted};
use crate::schedule::evaluate::{Points, evaluate_nest};
use crate::schedule::frame::Frame;
use crate::schedule::gpu::access::{Reader, store};
use crate::schedule::gpu::width::{proved_lanes, widest_lanes};
use crate::schedule::strip::Strip;

pub(super) struct Epilogue {
    pub rows: Axis,
    pub columns: Axis,
    /// The columns that a thread takes at once.
    pub lanes: u32,
    nest: Nest,
    total: BufferId,
}

/// Loads, with the sum in a register.
struct WithTotal<'n> {
    reader: Reader<'n>,
    total: (BufferId, Register),
}

impl Epilogue {
    pub fn new(product: &Product, mut stages: Vec<Stage>, context: &mut Context) -> Self {
        let dims = stages.iter().flat_map(|stage| dims_of(stage, context)).collect_vec();
        let [rows, columns] =
            [&product.rows, &product.columns].map(|loops| Axis::new(loops, &dims, context));
        let values = [&rows.values[..], &columns.values].concat();
        stages.iter_mut().for_each(|stage| stage.map_dims(&|dim| substituted(dim, &values)));
        let nest = Nest { loops: vec![columns.last().clone()], stages };
        let widest = widest_lanes(&nest, context, |_| false).min(vector_lanes(product.dtype));
        let lanes = proved_lanes(&nest, widest);
        Self { rows, columns, lanes, nest, total: product.total.buffer }
    }

    pub fn targets(&self) -> impl Iterator<Item = BufferId> {
        self.nest.stages.iter().filter_map(|stage| Some(stage.sink.target()?.buffer))
    }

    /// Runs the stages where the digits of the batch, the rows and the columns are.
    pub fn run(&self, frame: &mut Frame, total: Register) {
        let last: &Index = self.columns.last();
        let (column, lanes) = (frame.dim(&last.into()), frame.code.index(self.lanes));
        let vectors = frame.code.quotient(column, lanes);
        frame.bind(last, vectors);
        let strip = Strip::whole(last, self.lanes);
        let points = WithTotal { reader: Reader::new(strip), total: (self.total, total) };
        let evaluated = evaluate_nest(frame, &self.nest, &points);
        for (stage, values) in self.nest.stages.iter().zip(evaluated) {
            let value = frame.code.splat(values[stage.value.0], self.lanes);
            store(frame, &stage.sink, strip, value);
        }
    }
}

impl Points for WithTotal<'_> {
    fn strip(&self) -> Strip<'_> {
        self.reader.strip()
    }

    fn load(&self, frame: &mut Frame, access: &Access) -> Register {
        let (buffer, total) = self.total;
        if access.buffer == buffer { total } else { self.reader.load(frame, access) }
    }
}

fn dims_of(stage: &Stage, context: &Context) -> Vec<Dim> {
    let accesses = stage.formula.loads().chain(stage.sink.target());
    let dims = accesses.flat_map(|access| chain([context.offset(access)], access.guards.clone()));
    dims.chain(stage.formula.positions().cloned()).collect()
}
