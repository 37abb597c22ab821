//! The loops and the transforms of Winograd's F(2x2, 3x3), which `choose/winograd.rs` shows.
//!
//! The transforms only add, subtract and scale by a power of two, and no result sees an element
//! outside its own window.

use std::array::from_fn;

use gradfuse_ir::kernel::{Expression, Register, Statement, StoreMode, VectorType};
use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{BinaryOp, Comparison, Dim};
use itertools::{Itertools, chain, iproduct};

use super::micro_kernel::{Prefetcher, Sums};
use super::tiles::task_for_each;
use crate::emit::{Code, KernelBuilder};
use crate::host::schedule::{MicroKernel, Planes, Winograd};
use crate::loop_ir::{Context, points_of, position_in};

const PATCH: i64 = Winograd::PATCH;
const RESULTS: i64 = Winograd::RESULTS;

/// The transforms add up to four inputs and nine sums, which would overflow where the results do
/// not. So the inputs are divided by this, and the results multiplied.
const HEADROOM: f64 = 16.0;

impl Winograd {
    pub(super) fn emit<'c>(&self, context: &'c Context) -> KernelBuilder<'c> {
        let digits = chain(&self.batch, [&self.patch_blocks.index, &self.panels.index])
            .cloned()
            .collect_vec();
        task_for_each(&self.task, &digits, context, |builder| self.emit_task(builder))
    }

    fn emit_task(&self, builder: &mut KernelBuilder) {
        [self.inputs, self.sums].iter().for_each(|it| builder.mark_written(it.buffer));
        let results = self.epilogue.allocate(builder, RESULTS);
        builder.open_loop(&self.channel_blocks);
        self.emit_inputs(builder);
        self.emit_products(builder);
        builder.code.close();

        let (patch, lanes) = (self.open_patches(builder), self.micro_kernel.tile.lanes);
        let [zero, width] = [0, self.sums.row].map(|it| builder.code.index(it));
        let column = builder.code.open_loop(zero, width, lanes as u32);
        let sums = from_fn(|a| {
            from_fn(|b| {
                let offset = self.sums.offset(builder, [a, b], patch, column);
                self.load(builder, self.sums.buffer, offset)
            })
        });
        for (number, value) in (0..).zip(both_ways(&mut builder.code, sums, results_of).concat()) {
            let value = scaled(&mut builder.code, value, HEADROOM);
            let start = builder.code.index(number * self.sums.row);
            let offset = builder.code.add(column, start);
            builder.code.push(Statement::Store {
                memory: results,
                offset,
                value,
                mode: StoreMode::Whole,
            });
        }
        builder.code.close();
        let (line, y) = self.pairs[0].open(builder);
        builder.bind(&self.pixel[0], y);
        let size = builder.code.index(RESULTS * self.sums.row);
        let origin = builder.code.multiply(line, size);
        self.epilogue.emit(builder, results, origin);
        (0..2).for_each(|_| builder.code.close());
    }

    fn open_patches(&self, builder: &mut KernelBuilder) -> Register {
        let (patch, position) = self.patch_blocks.open(builder);
        builder.bind_digits(&self.patches, position);
        patch
    }

    /// A patch that overhangs an odd side repeats the last pixel, for results that are not stored.
    fn emit_inputs(&self, builder: &mut KernelBuilder) {
        let patch = self.open_patches(builder);
        let [lines, pixels] = [0, 1].map(|axis| -> [Register; PATCH as usize] {
            let [start, last] =
                [self.pairs[axis].start(), &self.pixel[axis].extent + 1].map(|it| builder.dim(&it));
            from_fn(|number| {
                let step = builder.code.index(number as i64);
                let position = builder.code.add(start, step);
                let may_overhang = number as i64 == PATCH - 1;
                if may_overhang {
                    builder.code.binary(BinaryOp::Min, position, last)
                } else {
                    position
                }
            })
        });
        let [zero, block] = [0, self.inputs.row].map(|it| builder.code.index(it));
        let channel = builder.code.open_loop(zero, block, self.micro_kernel.tile.lanes as u32);
        builder.bind(&self.micro_kernel.k, channel);
        let elements = lines.map(|y| {
            pixels.map(|x| {
                self.pixel
                    .iter()
                    .zip([y, x])
                    .for_each(|(index, value)| _ = builder.bind(index, value));
                let offset = builder.dim(self.image.flat());
                let element = self.load(builder, self.image.buffer, offset);
                scaled(&mut builder.code, element, HEADROOM.recip())
            })
        });
        let transformed = both_ways(&mut builder.code, elements, inputs_of);
        for (a, b) in iproduct!(0..PATCH as usize, 0..PATCH as usize) {
            let offset = self.inputs.offset(builder, [a, b], patch, channel);
            let (memory, offset) = builder.address(self.inputs.buffer, offset);
            let value = transformed[a][b];
            builder.code.push(Statement::Store { memory, offset, value, mode: StoreMode::Whole });
        }
        (0..2).for_each(|_| builder.code.close());
    }

    fn emit_products(&self, builder: &mut KernelBuilder) {
        let MicroKernel { tile, rhs, tiles, k, .. } = &self.micro_kernel;
        let [zero, block, places] =
            [0.into(), Dim::from(&self.channel_blocks), points_of(&self.place)]
                .map(|it| builder.dim(&it));
        let is_first = builder.code.compare(Comparison::Eq, block, zero);
        builder.code.push(Statement::Vacate);
        let place = builder.code.open_loop(zero, places, 1);
        builder.bind_digits(&self.place, place);
        let next = rhs.flat().with_index(k, &k.extent);
        let pace = Dim::from(tile.nr()).ceil_div(tiles.count().greatest(1));
        let next = builder.dim(&next);
        let prefetchers = [Some(Prefetcher::new(builder, rhs.buffer, next, &pace)), None];
        builder.open_loop(&tiles.index);
        let offset = builder
            .dim(&(position_in(&self.place) * self.sums.plane + tiles.start() * self.sums.row));
        let (memory, origin) = builder.address(self.sums.buffer, offset);
        self.micro_kernel.emit(builder, Sums { memory, origin, is_first, prefetchers });
        (0..2).for_each(|_| builder.code.close());
        builder.code.push(Statement::Vacate);
    }

    fn load(&self, builder: &mut KernelBuilder, buffer: BufferId, offset: Register) -> Register {
        let ty = VectorType {
            dtype: self.micro_kernel.dtype,
            lanes: self.micro_kernel.tile.lanes as u32,
        };
        let (memory, offset) = builder.address(buffer, offset);
        builder.code.pinned(Expression::Load { memory, offset }, ty)
    }
}

impl Planes {
    fn offset(
        self,
        builder: &mut KernelBuilder,
        [a, b]: [usize; 2],
        patch: Register,
        column: Register,
    ) -> Register {
        let code = &mut builder.code;
        let [plane, row] =
            [(a as i64 * PATCH + b as i64) * self.plane, self.row].map(|it| code.index(it));
        let start = code.multiply(patch, row);
        let within = code.add(start, column);
        code.add(within, plane)
    }
}

/// Applies a transform along the lines of a patch, and then down its columns.
fn both_ways<const N: usize>(
    code: &mut Code,
    patch: [[Register; PATCH as usize]; PATCH as usize],
    transform: fn(&mut Code, [Register; PATCH as usize]) -> [Register; N],
) -> [[Register; N]; N] {
    let lines = patch.map(|line| transform(code, line));
    let columns: [_; N] = from_fn(|column| transform(code, lines.map(|line| line[column])));
    from_fn(|line| columns.map(|column| column[line]))
}

fn scaled(code: &mut Code, value: Register, factor: f64) -> Register {
    let factor = code.constant(factor.into(), code.ty(value).dtype);
    code.binary(BinaryOp::Mul, value, factor)
}

fn inputs_of(code: &mut Code, [d0, d1, d2, d3]: [Register; 4]) -> [Register; 4] {
    [code.subtract(d0, d2), code.add(d1, d2), code.subtract(d2, d1), code.subtract(d1, d3)]
}

fn results_of(code: &mut Code, [m0, m1, m2, m3]: [Register; 4]) -> [Register; 2] {
    let (sum, difference) = (code.add(m1, m2), code.subtract(m1, m2));
    [code.add(m0, sum), code.subtract(difference, m3)]
}
