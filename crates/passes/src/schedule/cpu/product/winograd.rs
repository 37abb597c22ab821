//! A 3x3 convolution by Winograd's F(2x2, 3x3): 16 products for four results, instead of 36.
//!
//! A task takes a block of 4x4 patches and one panel of filters. It transforms the patches, runs one
//! small matrix product for each of their 16 places, and transforms the sums back, all in cache.
//! The transforms only add, subtract and scale by a power of two, and no result sees an element
//! outside its own window.

use std::array::from_fn;

use gradfuse_ir::kernel::{Expression, Register, Statement, StoreMode, VectorType};
use gradfuse_ir::plan::{ALIGNMENT, BufferId};
use gradfuse_ir::{BinaryOp, Comparison, CpuLevel, Dim, Index};
use itertools::{Itertools, chain, iproduct};

use super::blocks::Blocks;
use super::epilogue::Epilogue;
use super::multiply::{Lookahead, Multiply, Sums};
use super::task_for_each;
use super::tile::Tile;
use crate::fuse::Fused;
use crate::loops::{Access, Context, Product, Role, points_of, position_in, substituted};
use crate::schedule::Scheduled;
use crate::schedule::code::Code;
use crate::schedule::frame::Frame;

/// The sides of a patch and of its results.
pub(super) const PATCH: i64 = 4;
pub(super) const RESULTS: i64 = 2;

/// About as many patches in a block as leave its two buffers in the second-level cache.
const MOST_PATCHES: i64 = 54;

/// The transforms add up to four inputs and nine sums, which would overflow where the results do
/// not. So the inputs are divided by this, and the results multiplied.
const HEADROOM: f64 = 16.0;

/// The channels that are transformed and multiplied in one go, if some number suits them.
pub(super) fn chunk_of(channel: &Index) -> Option<i64> {
    [64, 96, 80, 48, 32].into_iter().find(|&chunk| channel.extent.modulo(chunk).is(0))
}

struct Winograd {
    batch: Vec<Index>,
    /// The padded image, in terms of `pixel` and the channel.
    image: Access,
    pixel: [Index; 2],
    /// The results along each axis that one patch gives, and the loops that count all patches.
    pairs: [Blocks; 2],
    patches: Vec<Index>,
    block: Blocks,
    panels: Blocks,
    chunks: Index,
    place: [Index; 2],
    multiply: Multiply,
    inputs: Planes,
    sums: Planes,
    epilogue: Epilogue,
}

/// Scratch memory with a plane for each place in a patch, and in that a row for each patch.
#[derive(Clone, Copy)]
struct Planes {
    buffer: BufferId,
    plane: i64,
    row: i64,
}

pub(super) fn schedule(
    fused: &mut Fused,
    product: Product,
    context: &mut Context,
    level: CpuLevel,
) -> Scheduled {
    let own = Winograd::new(product, context, level);
    let digits = chain(&own.batch, [&own.block.index, &own.panels.index]).cloned().collect();
    task_for_each(digits, fused, context, |frame| own.emit_task(frame))
}

impl Winograd {
    fn new(mut product: Product, context: &mut Context, level: CpuLevel) -> Self {
        let (tile, dtype) = (Tile::of(&product, level), product.dtype);
        let [x, y, column] = [product.rows.pop(), product.rows.pop(), product.columns.pop()]
            .map(|index| index.expect("a convolution has these loops"));
        let [a, b, term] = product.terms.clone().try_into().expect("a convolution has these terms");
        let chunk = chunk_of(&term).expect("the filters are in chunks");
        let pairs = [&y, &x].map(|it| Blocks::of_size(&it.extent, RESULTS, context));
        let patches = chain(&product.rows, pairs.iter().map(|it| &it.index)).cloned().collect_vec();
        let (count, most) = (points_of(&patches), MOST_PATCHES / tile.rows);
        let tiles = Blocks::even(&count.ceil_div(tile.rows), most, context).size;
        let block = Blocks::of_size(&count, tiles.greatest(1) * tile.rows, context);
        let panels = Blocks::of_size(&column.extent, tile.width(), context);
        let epilogue = Epilogue::new(&mut product, [(&x, &pairs[1]), (&column, &panels)], context);

        // A spare cache line keeps the planes in different sets.
        let [inputs, sums] = [chunk, tile.width()].map(|row| {
            let plane = most * tile.rows * row + (ALIGNMENT / dtype.size()) as i64;
            let buffer =
                context.add_buffer(dtype, vec![(PATCH * PATCH * plane).into()], Role::Scratch);
            Planes { buffer, plane, row }
        });
        let Product { left: mut image, mut right, batch, columns, .. } = product;
        image.map_dims(&|dim| substituted(dim, &[(a.clone(), 0.into()), (b.clone(), 0.into())]));
        let turns = [(&1.into(), 1), (&term.extent, chunk)]
            .map(|(all, size)| Blocks::of_size(all, size, context));
        let (row, within, place) =
            (context.index(block.length()), context.index(chunk.into()), [a, b]);
        let values = [(column, panels.start()), (term.clone(), turns[1].start() + &within)];
        right.map_dims(&|dim| substituted(dim, &values));
        image.map_dims(&|dim| substituted(dim, &values));
        let left = Access::new(
            inputs.buffer,
            vec![position_in(&place) * inputs.plane + Dim::from(&row) * chunk + &within],
        );

        let [line, chunks] = turns;
        let turns = [line, Blocks::of_size(&within.extent, chunk, context)];
        let tiles = Blocks::of_size(&row.extent, tile.rows, context);
        let multiply = Multiply {
            dtype,
            tile,
            left,
            right,
            row,
            tiles,
            lines: Vec::new(),
            term: within,
            turns,
        };
        let (batch, pixel) = ([batch, columns].concat(), [y, x]);
        Self {
            batch,
            image,
            pixel,
            pairs,
            patches,
            block,
            panels,
            chunks: chunks.index,
            place,
            multiply,
            inputs,
            sums,
            epilogue,
        }
    }

    fn emit_task(&self, frame: &mut Frame) {
        [self.inputs, self.sums].iter().for_each(|it| frame.mark_written(it.buffer));
        let results = self.epilogue.prepare(frame, RESULTS);
        frame.open_loop(&self.chunks);
        self.emit_inputs(frame);
        self.emit_products(frame);
        frame.code.close();

        let (patch, Tile { lanes, .. }) = (self.open_patches(frame), self.multiply.tile);
        let [zero, width] = [0, self.sums.row].map(|it| frame.code.index(it));
        let column = frame.code.open_loop(zero, width, lanes as u32);
        let sums = from_fn(|a| {
            from_fn(|b| {
                let offset = self.sums.offset(frame, [a, b], patch, column);
                self.load(frame, self.sums.buffer, offset)
            })
        });
        for (number, value) in (0..).zip(both_ways(&mut frame.code, sums, results_of).concat()) {
            let value = scaled(&mut frame.code, value, HEADROOM);
            let start = frame.code.index(number * self.sums.row);
            let offset = frame.code.add(column, start);
            frame.code.push(Statement::Store {
                memory: results,
                offset,
                value,
                mode: StoreMode::Whole,
            });
        }
        frame.code.close();
        let (line, y) = self.pairs[0].open_block(frame);
        frame.bind(&self.pixel[0], y);
        let size = frame.code.index(RESULTS * self.sums.row);
        let origin = frame.code.multiply(line, size);
        self.epilogue.emit(frame, results, origin);
        (0..2).for_each(|_| frame.code.close());
    }

    fn open_patches(&self, frame: &mut Frame) -> Register {
        let (patch, position) = self.block.open_block(frame);
        frame.bind_digits(&self.patches, position);
        patch
    }

    /// A patch that overhangs an odd side repeats the last pixel, for results that are not stored.
    fn emit_inputs(&self, frame: &mut Frame) {
        let patch = self.open_patches(frame);
        let [lines, pixels] = [0, 1].map(|axis| -> [Register; PATCH as usize] {
            let [start, last] =
                [self.pairs[axis].start(), &self.pixel[axis].extent + 1].map(|it| frame.dim(&it));
            from_fn(|number| {
                let step = frame.code.index(number as i64);
                let position = frame.code.add(start, step);
                let may_overhang = number as i64 == PATCH - 1;
                if may_overhang {
                    frame.code.binary(BinaryOp::Min, position, last)
                } else {
                    position
                }
            })
        });
        let [zero, chunk] = [0, self.inputs.row].map(|it| frame.code.index(it));
        let channel = frame.code.open_loop(zero, chunk, self.multiply.tile.lanes as u32);
        frame.bind(&self.multiply.term, channel);
        let elements = lines.map(|y| {
            pixels.map(|x| {
                self.pixel
                    .iter()
                    .zip([y, x])
                    .for_each(|(index, value)| _ = frame.bind(index, value));
                let offset = frame.dim(&self.image.index[0]);
                let element = self.load(frame, self.image.buffer, offset);
                scaled(&mut frame.code, element, HEADROOM.recip())
            })
        });
        let transformed = both_ways(&mut frame.code, elements, inputs_of);
        for (a, b) in iproduct!(0..PATCH as usize, 0..PATCH as usize) {
            let offset = self.inputs.offset(frame, [a, b], patch, channel);
            let (memory, offset) = frame.address(self.inputs.buffer, offset);
            let value = transformed[a][b];
            frame.code.push(Statement::Store { memory, offset, value, mode: StoreMode::Whole });
        }
        (0..2).for_each(|_| frame.code.close());
    }

    fn emit_products(&self, frame: &mut Frame) {
        let Multiply { tile, right, tiles, term, .. } = &self.multiply;
        let [zero, chunk, places] =
            [0.into(), Dim::from(&self.chunks), points_of(&self.place)].map(|it| frame.dim(&it));
        let is_first = frame.code.compare(Comparison::Eq, chunk, zero);
        frame.code.push(Statement::Vacate);
        let place = frame.code.open_loop(zero, places, 1);
        frame.bind_digits(&self.place, place);
        let next = right.index[0].with_index(term, &term.extent);
        let pace = Dim::from(tile.width()).ceil_div(tiles.count().greatest(1));
        let next = frame.dim(&next);
        let ahead = [Some(Lookahead::new(frame, right.buffer, next, &pace)), None];
        frame.open_loop(&tiles.index);
        let offset = frame
            .dim(&(position_in(&self.place) * self.sums.plane + tiles.start() * self.sums.row));
        let (memory, origin) = frame.address(self.sums.buffer, offset);
        self.multiply.emit(frame, Sums { memory, origin, is_first, ahead });
        (0..2).for_each(|_| frame.code.close());
        frame.code.push(Statement::Vacate);
    }

    fn load(&self, frame: &mut Frame, buffer: BufferId, offset: Register) -> Register {
        let ty = VectorType { dtype: self.multiply.dtype, lanes: self.multiply.tile.lanes as u32 };
        let (memory, offset) = frame.address(buffer, offset);
        frame.code.pinned(Expression::Load { memory, offset }, ty)
    }
}

impl Planes {
    fn offset(
        self,
        frame: &mut Frame,
        [a, b]: [usize; 2],
        patch: Register,
        column: Register,
    ) -> Register {
        let code = &mut frame.code;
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
