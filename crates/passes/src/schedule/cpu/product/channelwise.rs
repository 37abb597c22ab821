//! A depthwise convolution, or its gradient: both factors are vectors of channels. Neighbouring
//! rows of a tile share the loads where their windows overlap, and padding is skipped, not stored.

use gradfuse_ir::kernel::{Register, Statement, StoreMode, Variable};
use gradfuse_ir::{BinaryOp, Comparison, CpuLevel, Dim, Index, UnaryOp};
use indexmap::IndexMap;
use itertools::{Itertools, chain, iproduct, izip};

use super::blocks::Blocks;
use super::epilogue::Epilogue;
use super::tile::Tile;
use crate::fuse::{Fused, Machine};
use crate::loops::{Access, Context, Product, points_of, substituted};
use crate::schedule::Scheduled;
use crate::schedule::cpu::load::Reader;
use crate::schedule::evaluate::Points;
use crate::schedule::frame::Frame;
use crate::schedule::strip::Strip;

/// The most taps along a line that are unrolled.
const MOST_TAPS: i64 = 9;

/// The channels whose sums wait for one pass of the epilogue.
const MOST_CHANNELS: i64 = 256;

/// Past this many terms, as in a weight's gradient, one vector of channels is worth a task.
const MANY_TERMS: f64 = 256.0;

struct Channelwise {
    product: Product,
    tile: Tile,
    row: Index,
    channel: Index,
    term: Index,
    tiles: Blocks,
    bands: Blocks,
    epilogue: Epilogue,
}

/// One element of the left factor, and the rows and taps that use it.
struct Shared {
    access: Access,
    /// All are at least 0 where the element is needed.
    conditions: Vec<Dim>,
    uses: Vec<(usize, usize)>,
}

pub(super) fn schedule(
    fused: &mut Fused,
    product: Product,
    context: &mut Context,
    level: CpuLevel,
) -> Scheduled {
    let points = product.points();
    let own = Channelwise::new(product, context, level);
    let (product, blocks) = (&own.product, [&own.tiles.index, &own.bands.index]);
    fused.rows = chain!(&product.batch, &product.rows, &product.columns, blocks).cloned().collect();
    let machine = Machine::of(gradfuse_ir::Target::Cpu(level));
    fused.divide_rows(&points.floor_div(own.tile.lanes), context, &machine);

    let mut frame = Frame::new(fused, context);
    frame.open_rows(fused);
    own.emit_band(&mut frame);
    frame.code.close();
    frame.finish(1)
}

impl Channelwise {
    fn new(mut product: Product, context: &mut Context, level: CpuLevel) -> Self {
        let tile = Tile::of(&product, level);
        let has_many_terms = context.hint(&points_of(&product.terms)) > MANY_TERMS;
        let [row, channel, term] = [&mut product.rows, &mut product.batch, &mut product.terms]
            .map(|loops| loops.pop().expect("a channelwise product has each of these loops"));
        let tile = tile.within(&row);
        let tiles = Blocks::of_size(&row.extent, tile.rows, context);
        let most = if has_many_terms { tile.lanes } else { MOST_CHANNELS };
        let all = channel.extent.ceil_div(tile.lanes) * tile.lanes;
        let width = all.as_constant().map_or(most, |all| all.min(most));
        let bands = Blocks::of_size(&channel.extent, width, context);
        let epilogue = Epilogue::new(&mut product, [(&row, &tiles), (&channel, &bands)], context);
        Self { product, tile, row, channel, term, tiles, bands, epilogue }
    }

    fn emit_band(&self, frame: &mut Frame) {
        let memory = self.epilogue.prepare(frame, 1);
        let lanes = self.tile.lanes as u32;
        let [zero, start, length, width, whole] = [
            0.into(),
            self.bands.start(),
            self.bands.length(),
            self.bands.size.clone(),
            self.tile.lanes.into(),
        ]
        .map(|dim| frame.dim(&dim));
        frame.code.push(Statement::Vacate);
        let within = frame.code.open_loop(zero, length, lanes);
        let (first, left) = (frame.code.add(start, within), frame.code.subtract(length, within));
        let mut strip = Strip::at(frame, &self.channel, first, lanes, self.tile.lanes);
        if !self.channel.extent.modulo(self.tile.lanes).is(0) {
            strip.count = Some(frame.code.binary(BinaryOp::Min, left, whole));
        }

        self.epilogue.prefetch(frame, within);
        self.prefetch_next_tile(frame, strip);
        let mut offset = within;
        for cell in self.emit_sums(frame, strip, &self.product.terms) {
            let value = frame.code.read(cell);
            frame.code.push(Statement::Store { memory, offset, value, mode: StoreMode::Whole });
            offset = frame.code.add(offset, width);
        }
        frame.code.close();
        frame.code.push(Statement::Vacate);
        self.epilogue.emit(frame, memory, zero);
    }

    /// The windows of the next tile begin where these end, and only their last line is new.
    fn prefetch_next_tile(&self, frame: &mut Frame, strip: Strip) {
        let left = &self.product.left;
        let strides =
            [&self.row, &self.term].map(|it| left.index[0].stride_along(it)?.as_constant());
        let ([Some(step), Some(tap @ 1..)], Some(taps)) = (strides, self.term.extent.as_constant())
        else {
            return;
        };
        let last_line = self.product.terms.iter().map(|it| (it.clone(), &it.extent - 1));
        let last = [
            (self.row.clone(), self.tiles.start() + (self.tile.rows - 1)),
            (self.term.clone(), (taps - 1).into()),
        ];
        let end = substituted(&left.index[0], &chain(last_line, last).collect_vec());
        for number in 1..=self.tile.rows * (step / tap).min(taps).min(MOST_TAPS) {
            let offset = strip.first(frame, &(&end + number * tap));
            frame.prefetch(left.buffer, offset);
        }
    }

    /// Long lines are summed apart, so that rounding errors do not grow with the whole sum.
    fn emit_sums(&self, frame: &mut Frame, strip: Strip, terms: &[Index]) -> Vec<Variable> {
        let cells = self.zeros(frame);
        terms.iter().for_each(|index| frame.open_loop(index));
        match self.term.extent.as_constant().filter(|&taps| taps <= MOST_TAPS) {
            Some(taps) => {
                self.emit_taps(frame, strip, &(0..taps).map(Dim::from).collect_vec(), &cells)
            }
            None => {
                let line = self.zeros(frame);
                frame.open_loop(&self.term);
                self.emit_taps(frame, strip, &[(&self.term).into()], &line);
                frame.code.close();
                for (&cell, part) in izip!(&cells, line) {
                    let [held, part] = [cell, part].map(|it| frame.code.read(it));
                    let sum = frame.code.add(held, part);
                    frame.code.push(Statement::Assign(cell, sum));
                }
            }
        }
        terms.iter().for_each(|_| frame.code.close());
        cells
    }

    fn zeros(&self, frame: &mut Frame) -> Vec<Variable> {
        let zero = frame.code.constant(0.into(), self.product.dtype);
        let zeros = frame.code.splat(zero, self.tile.lanes as u32);
        (0..self.tile.rows).map(|_| frame.code.variable(zeros)).collect()
    }

    /// Tiles away from the edges take a path with no tests.
    fn emit_taps(&self, frame: &mut Frame, strip: Strip, taps: &[Dim], cells: &[Variable]) {
        let mut shared = self.shared_elements(taps);
        let mut common = shared[0].conditions.clone();
        common.retain(|it| shared.iter().all(|each| each.conditions.contains(it)));
        shared.iter_mut().for_each(|each| each.conditions.retain(|it| !common.contains(it)));
        let is_used = all_hold(frame, &common);
        frame.code.open_if(is_used);
        let weights = taps.iter().map(|tap| {
            let mut access = self.product.right.clone();
            access.map_dims(&|dim| dim.with_index(&self.term, tap));
            self.load(frame, strip, &access)
        });
        let weights = weights.collect_vec();

        let is_inside = all_hold(frame, shared.iter().flat_map(|each| &each.conditions));
        let is_at_edge = frame.code.unary(UnaryOp::Not, is_inside);
        for (is_taken, has_tests) in [(is_inside, false), (is_at_edge, true)] {
            frame.code.open_if(is_taken);
            for Shared { access, conditions, uses } in &shared {
                let is_needed = all_hold(frame, conditions.iter().filter(|_| has_tests));
                frame.code.open_if(is_needed);
                let element = self.load(frame, strip, access);
                for &(row, tap) in uses {
                    let held = frame.code.read(cells[row]);
                    let sum = frame.code.mul_add(element, weights[tap], held);
                    frame.code.push(Statement::Assign(cells[row], sum));
                }
                frame.code.close();
            }
            frame.code.close();
        }
        frame.code.close();
    }

    /// In an order that gives every row its taps in turn, wherever it lies in a tile.
    fn shared_elements(&self, taps: &[Dim]) -> Vec<Shared> {
        let mut shared = IndexMap::new();
        for (row, tap) in iproduct!(0..self.tile.rows as usize, 0..taps.len()) {
            let position = self.tiles.start() + row;
            let values =
                [(self.row.clone(), position.clone()), (self.term.clone(), taps[tap].clone())];
            let mut access = self.product.left.clone();
            access.map_dims(&|dim| substituted(dim, &values));
            let entry = shared.entry((access.index.clone(), access.guards.clone()));
            let create = || {
                let guards = access.guards.extract_if(.., |it| !it.depends_on(&self.channel));
                let conditions = guards.chain([&self.row.extent - position - 1]);
                let conditions = conditions.filter(|it| !it.is_nonnegative()).collect();
                Shared { access, conditions, uses: Vec::new() }
            };
            entry.or_insert_with(create).uses.push((row, tap));
        }
        shared.into_values().collect()
    }

    fn load(&self, frame: &mut Frame, strip: Strip, access: &Access) -> Register {
        let epoch = frame.code.epoch();
        let loaded = Reader { strip, nest: epoch, here: epoch }.load(frame, access);
        let value = frame.code.cast(loaded, self.product.dtype);
        let zero = frame.code.constant(0.into(), self.product.dtype);
        access.guards.iter().fold(value, |value, guard| {
            let holds = strip.holds(frame, guard);
            frame.code.select(holds, value, zero)
        })
    }
}

/// Of the dims that differ by a constant, only the least is tested.
fn all_hold<'d>(frame: &mut Frame, conditions: impl IntoIterator<Item = &'d Dim>) -> Register {
    let mut least: IndexMap<Dim, i64> = IndexMap::new();
    for condition in conditions {
        let (constant, rest) = condition.partition(|term| term.atoms.is_empty());
        let constant = constant.as_constant().expect("it has no atoms");
        least.entry(rest).and_modify(|it| *it = constant.min(*it)).or_insert(constant);
    }
    let tests = least.into_iter().map(|(rest, constant)| {
        let (value, bound) = (frame.dim(&rest), frame.code.index(-constant));
        frame.code.compare(Comparison::Ge, value, bound)
    });
    let (tests, always) = (tests.collect(), frame.code.truth());
    frame.code.combine(BinaryOp::And, always, tests)
}
