//! The loops of a depthwise convolution, which `choose/depthwise.rs` shows. Neighbouring pixels of a
//! tile share the loads where their windows overlap, and padding is skipped, not stored.

use gradfuse_ir::kernel::{Register, Statement, StoreMode, Variable};
use gradfuse_ir::{BinaryOp, Comparison, Dim, Index, UnaryOp};
use indexmap::IndexMap;
use itertools::{Itertools, iproduct, izip};

use super::load::HostLoader;
use crate::emit::{KernelBuilder, Loader, VectorIteration};
use crate::host::schedule::Depthwise;
use crate::loop_ir::{Access, Context};

/// One element of the image, and the pixels and taps that use it.
struct SharedLoad {
    access: Access,
    /// All are at least 0 where the element is needed.
    conditions: Vec<Dim>,
    uses: Vec<(usize, usize)>,
}

impl Depthwise {
    pub(super) fn emit<'c>(&self, context: &'c Context) -> KernelBuilder<'c> {
        let mut builder = KernelBuilder::new(&self.tasks.index, context);
        builder.open_rows(&self.rows, &self.tasks);
        self.emit_tile(&mut builder);
        builder.code.close();
        builder
    }

    fn emit_tile(&self, builder: &mut KernelBuilder) {
        let memory = self.epilogue.allocate(builder, 1);
        let lanes = self.tile.lanes as u32;
        let [zero, start, length, width, whole] = [
            0.into(),
            self.channel_blocks.start(),
            self.channel_blocks.length(),
            self.channel_blocks.size.clone(),
            self.tile.lanes.into(),
        ]
        .map(|dim| builder.dim(&dim));
        builder.code.push(Statement::Vacate);
        let within = builder.code.open_loop(zero, length, lanes);
        let (first, left) =
            (builder.code.add(start, within), builder.code.subtract(length, within));
        let mut iteration =
            VectorIteration::at(builder, &self.channel, first, lanes, self.tile.lanes);
        if !self.channel.extent.modulo(self.tile.lanes).is(0) {
            iteration.count = Some(builder.code.binary(BinaryOp::Min, left, whole));
        }

        self.epilogue.prefetch(builder, within);
        for offset in &self.prefetched {
            let offset = iteration.first(builder, offset);
            builder.prefetch(self.matmul.lhs.buffer, offset);
        }
        let mut offset = within;
        for accumulator in self.emit_sums(builder, iteration, &self.matmul.k) {
            let value = builder.code.read(accumulator);
            builder.code.push(Statement::Store { memory, offset, value, mode: StoreMode::Whole });
            offset = builder.code.add(offset, width);
        }
        builder.code.close();
        builder.code.push(Statement::Vacate);
        self.epilogue.emit(builder, memory, zero);
    }

    /// Long lines are summed apart, so that rounding errors do not grow with the whole sum.
    fn emit_sums(
        &self,
        builder: &mut KernelBuilder,
        iteration: VectorIteration,
        outer_k: &[Index],
    ) -> Vec<Variable> {
        let sums = self.zeros(builder);
        outer_k.iter().for_each(|index| builder.open_loop(index));
        match self.unrolled_taps {
            Some(taps) => {
                self.emit_taps(builder, iteration, &(0..taps).map(Dim::from).collect_vec(), &sums)
            }
            None => {
                let line = self.zeros(builder);
                builder.open_loop(&self.tap);
                self.emit_taps(builder, iteration, &[(&self.tap).into()], &line);
                builder.code.close();
                for (&accumulator, part) in izip!(&sums, line) {
                    let [held, part] = [accumulator, part].map(|it| builder.code.read(it));
                    let sum = builder.code.add(held, part);
                    builder.code.push(Statement::Assign(accumulator, sum));
                }
            }
        }
        outer_k.iter().for_each(|_| builder.code.close());
        sums
    }

    fn zeros(&self, builder: &mut KernelBuilder) -> Vec<Variable> {
        let zero = builder.code.constant(0.into(), self.matmul.dtype);
        let zeros = builder.code.splat(zero, self.tile.lanes as u32);
        (0..self.tile.mr).map(|_| builder.code.variable(zeros)).collect()
    }

    /// Tiles away from the edges take a path with no tests.
    fn emit_taps(
        &self,
        builder: &mut KernelBuilder,
        iteration: VectorIteration,
        taps: &[Dim],
        sums: &[Variable],
    ) {
        let mut shared = self.shared_loads(taps);
        let mut common = shared[0].conditions.clone();
        common.retain(|it| shared.iter().all(|each| each.conditions.contains(it)));
        shared.iter_mut().for_each(|each| each.conditions.retain(|it| !common.contains(it)));
        let is_used = all_hold(builder, &common);
        builder.code.open_if(is_used);
        let weights = taps.iter().map(|tap| {
            let mut access = self.matmul.rhs.clone();
            access.map_dims(&|dim| dim.with_index(&self.tap, tap));
            self.load(builder, iteration, &access)
        });
        let weights = weights.collect_vec();

        let is_inside = all_hold(builder, shared.iter().flat_map(|each| &each.conditions));
        let is_at_edge = builder.code.unary(UnaryOp::Not, is_inside);
        for (is_taken, has_tests) in [(is_inside, false), (is_at_edge, true)] {
            builder.code.open_if(is_taken);
            for SharedLoad { access, conditions, uses } in &shared {
                let is_needed = all_hold(builder, conditions.iter().filter(|_| has_tests));
                builder.code.open_if(is_needed);
                let element = self.load(builder, iteration, access);
                for &(pixel, tap) in uses {
                    let held = builder.code.read(sums[pixel]);
                    let sum = builder.code.mul_add(element, weights[tap], held);
                    builder.code.push(Statement::Assign(sums[pixel], sum));
                }
                builder.code.close();
            }
            builder.code.close();
        }
        builder.code.close();
    }

    /// In an order that gives every pixel its taps in turn, wherever it lies in a tile.
    fn shared_loads(&self, taps: &[Dim]) -> Vec<SharedLoad> {
        let mut shared = IndexMap::new();
        for (pixel, tap) in iproduct!(0..self.tile.mr as usize, 0..taps.len()) {
            let position = self.pixel_tiles.start() + pixel;
            let values =
                [(self.pixel.clone(), position.clone()), (self.tap.clone(), taps[tap].clone())];
            let mut access = self.matmul.lhs.clone();
            access.substitute(&values);
            let entry = shared.entry((access.index.clone(), access.guards.clone()));
            let create = || {
                let guards = access.guards.extract_if(.., |it| !it.depends_on(&self.channel));
                let conditions = guards.chain([&self.pixel.extent - position - 1]);
                let conditions = conditions.filter(|it| !it.is_nonnegative()).collect();
                SharedLoad { access, conditions, uses: Vec::new() }
            };
            entry.or_insert_with(create).uses.push((pixel, tap));
        }
        shared.into_values().collect()
    }

    fn load(
        &self,
        builder: &mut KernelBuilder,
        iteration: VectorIteration,
        access: &Access,
    ) -> Register {
        let loaded = HostLoader::here(builder, iteration).load(builder, access);
        let value = builder.code.cast(loaded, self.matmul.dtype);
        let zero = builder.code.constant(0.into(), self.matmul.dtype);
        access.guards.iter().fold(value, |value, guard| {
            let holds = iteration.holds(builder, guard);
            builder.code.select(holds, value, zero)
        })
    }
}

/// Of the dims that differ by a constant, only the least is tested.
fn all_hold<'d>(
    builder: &mut KernelBuilder,
    conditions: impl IntoIterator<Item = &'d Dim>,
) -> Register {
    let mut least: IndexMap<Dim, i64> = IndexMap::new();
    for condition in conditions {
        let (constant, rest) = condition.partition(|term| term.atoms.is_empty());
        let constant = constant.as_constant().expect("it has no atoms");
        least.entry(rest).and_modify(|it| *it = constant.min(*it)).or_insert(constant);
    }
    let tests = least.into_iter().map(|(rest, constant)| {
        let (value, bound) = (builder.dim(&rest), builder.code.index(-constant));
        builder.code.compare(Comparison::Ge, value, bound)
    });
    let (tests, always) = (tests.collect(), builder.code.truth());
    builder.code.combine(BinaryOp::And, always, tests)
}
