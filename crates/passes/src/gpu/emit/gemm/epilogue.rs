//! The epilogue of a GEMM. The sums change hands in shared memory, a slab at a time. So the stores
//! coalesce whatever the atom's layout, and the epilogue's code appears once.

use gradfuse_ir::kernel::{Expression, Register, Statement, Variable, VectorType};
use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{BinaryOp, Comparison, DType};

use super::{Fragment, Stage};
use crate::emit::{Code, KernelBuilder, Loader, VectorIteration, evaluate_nest};
use crate::gpu::emit::access::{GpuLoader, read, store, write};
use crate::gpu::schedule::{Epilogue, Gemm};
use crate::loop_ir::Access;

/// Loads, with the sum in a register.
struct WithSum<'n> {
    loader: GpuLoader<'n>,
    sum: (BufferId, Register),
}

impl Gemm {
    pub(super) fn write_back(
        &self,
        builder: &mut KernelBuilder,
        corner: [Register; 2],
        sums: &[Variable],
        stage: Stage,
    ) {
        let (slab_rows, pitch) =
            (self.atom.slab_rows(), i64::from(self.atom.slab_pitch(self.tile)));
        let [zero, rows] = [0, self.tile.m].map(|it| builder.code.index(it));
        let first_row = builder.code.open_loop(zero, rows, slab_rows);
        let each_slab = sums.chunks(sums.len() / (self.tile.m / slab_rows) as usize);
        for (own_row, sums) in (0..).step_by(slab_rows as usize).zip(each_slab) {
            let own_row = builder.code.index(own_row);
            let is_due = builder.code.compare(Comparison::Eq, first_row, own_row);
            builder.code.open_if(is_due);
            for Fragment { row, column, value } in
                self.atom().fragments(self, &mut builder.code, sums)
            {
                let within = (row * pitch + column) * i64::from(self.sum_width());
                let offset = stage.offset(builder, &within);
                let value = reinterpreted(&mut builder.code, value, stage.dtype);
                write(&mut builder.code, stage.memory, offset, value);
            }
            builder.code.close();
        }
        builder.code.push(Statement::Barrier);
        let first_row = builder.code.add(corner[0], first_row);
        self.finish_slab(builder, [first_row, corner[1]], stage);
        if slab_rows < self.tile.m {
            builder.code.push(Statement::Barrier);
        }
        builder.code.close();
    }

    /// Runs the epilogue on the slab that starts at `corner`. A thread keeps to its columns.
    fn finish_slab(&self, builder: &mut KernelBuilder, corner: [Register; 2], stage: Stage) {
        let Epilogue { m, n, lanes, .. } = &self.epilogue;
        let width = (self.tile.n / lanes).min(self.grid.threads);
        let (row, column) = self.grid.thread_at(width);
        let [row, column] = [row, column * i64::from(*lanes)].map(|it| builder.dim(&it));
        let sides = [self.atom.slab_rows(), self.tile.n];
        let steps = [self.grid.threads / width, width * lanes];
        let [column, row] = [(1, column), (0, row)].map(|(side, own)| {
            let [zero, end] = [0, sides[side]].map(|it| builder.code.index(it));
            let first = builder.code.open_loop(zero, end, steps[side]);
            builder.code.add(own, first)
        });
        let [has_row, has_column] = [(0, m, row), (1, n, column)].map(|(side, axis, within)| {
            let position = builder.code.add(corner[side], within);
            axis.enter(builder, position, self.tile.sides()[side])
        });

        let code = &mut builder.code;
        let is_inside = code.binary(BinaryOp::And, has_row, has_column);
        code.open_if(is_inside);
        let [pitch, width] =
            [self.atom.slab_pitch(self.tile), self.sum_width()].map(|n| code.index(n));
        let row_start = code.multiply(row, pitch);
        let element = code.add(row_start, column);
        let offset = code.multiply(element, width);
        let ty = VectorType { dtype: stage.dtype, lanes: lanes * self.sum_width() };
        let sum = read(code, stage.memory, offset, ty);
        let sum = reinterpreted(code, sum, self.dtype);
        self.epilogue.emit(builder, sum);
        (0..3).for_each(|_| builder.code.close());
    }
}

impl Epilogue {
    /// Runs the statements where the digits of the batch, of M and of N are.
    pub(super) fn emit(&self, builder: &mut KernelBuilder, sum: Register) {
        let last = self.n.last();
        let (column, lanes) = (builder.dim(&last.into()), builder.code.index(self.lanes));
        let vectors = builder.code.quotient(column, lanes);
        builder.bind(last, vectors);
        let iteration = VectorIteration::whole(last, self.lanes);
        let loader = WithSum { loader: GpuLoader::new(iteration), sum: (self.sum, sum) };
        for (stmt, values) in
            self.nest.stmts.iter().zip(evaluate_nest(builder, &self.nest, &loader))
        {
            let value = builder.code.splat(values[stmt.value.0], self.lanes);
            store(builder, &stmt.sink, iteration, value);
        }
    }
}

impl Loader for WithSum<'_> {
    fn iteration(&self) -> VectorIteration<'_> {
        self.loader.iteration()
    }

    fn load(&self, builder: &mut KernelBuilder, access: &Access) -> Register {
        let (buffer, sum) = self.sum;
        if access.buffer == buffer { sum } else { self.loader.load(builder, access) }
    }
}

fn reinterpreted(code: &mut Code, value: Register, dtype: DType) -> Register {
    let own = code.ty(value);
    let lanes = own.lanes * own.dtype.size() as u32 / dtype.size() as u32;
    let ty = VectorType { dtype, lanes };
    if own == ty { value } else { code.pure(Expression::Reinterpret(value), ty) }
}
