//! The loops of one nest, as the threads of a row run them.
//!
//! Each group of loops is strided over its sub-group. A reduction accumulates in each thread's
//! registers, and ends in a block reduction where its loops do.

use gradfuse_ir::kernel::{Register, Statement, VectorType};
use gradfuse_ir::{BinaryOp, Comparison, Dim, Index};
use itertools::Itertools;

use super::access::{GpuLoader, store, store_anywhere};
use super::block::ThreadBlock;
use super::block_reduction::BlockReduction;
use super::hoist::HoistScope;
use super::peel::PeelBounds;
use super::scatter;
use crate::emit::{
    Accumulator, Loader, TERMS_PER_BLOCK, VectorIteration, evaluate_nest, record_failure,
};
use crate::gpu::schedule::{LoopGroup, Peel, Subgroup, ThreadMapping};
use crate::loop_ir::{Access, Nest, Sink};

pub(super) fn emit(
    block: &mut ThreadBlock,
    nest: &Nest,
    mapping: &ThreadMapping,
    mut is_active: Register,
) {
    let mut scope = block.scope.clone();
    if mapping.threads() < block.shape.threads_per_row {
        let row = Subgroup { stride: 1, width: block.shape.threads_per_row };
        let code = &mut block.builder.code;
        let (member, needed) = (row.rank(code), code.index(mapping.threads()));
        let is_needed = code.compare(Comparison::Lt, member, needed);
        is_active = code.binary(BinaryOp::And, is_active, is_needed);
        scope = scope.map(|scope| scope.inside(code, &[], is_needed));
    }
    let accumulators = vec![None; nest.stmts.len()];
    NestEmitter { block, nest, mapping, accumulators, scope }.groups(
        0,
        VectorIteration::POINT,
        is_active,
    );
}

struct NestEmitter<'a, 'c> {
    block: &'a mut ThreadBlock<'c>,
    nest: &'a Nest,
    mapping: &'a ThreadMapping,
    /// For each statement that reduces the groups that are open.
    accumulators: Vec<Option<Accumulator>>,
    scope: Option<HoistScope>,
}

/// One loop over the last group, or over part of it.
#[derive(Clone, Copy)]
struct Segment<'a> {
    part: Part<'a>,
    end: Register,
    /// A number that `end` cannot pass.
    most: i128,
    /// A thread's iterations, unless it stays a loop.
    unrolled: Option<u32>,
}

#[derive(Clone, Copy)]
enum Part<'a> {
    /// With the vector iteration that holds outside.
    Whole(VectorIteration<'a>),
    Middle(&'a Peel),
    Ends(&'a Peel, PeelBounds),
}

/// What a thread does at one position of a segment.
struct ThreadIteration<'a> {
    nest: &'a Nest,
    vector: VectorIteration<'a>,
    peel: Option<&'a Peel>,
    /// Its position among the thread's iterations, if they are unrolled.
    number: Option<usize>,
    scope: Option<HoistScope>,
    has_work: Register,
}

impl ThreadIteration<'_> {
    fn loader(&self) -> GpuLoader<'_> {
        GpuLoader::in_scope(self.vector, self.scope.as_ref(), self.peel)
    }
}

impl<'a> NestEmitter<'a, '_> {
    fn groups(&mut self, depth: usize, vector: VectorIteration<'a>, is_active: Register) {
        let Some(group) = self.mapping.groups.get(depth) else {
            let scope = self.scope.clone();
            let iteration = ThreadIteration {
                nest: self.nest,
                vector,
                peel: None,
                number: None,
                scope,
                has_work: is_active,
            };
            return self.points(&iteration);
        };
        let started = self.start_accumulators(depth);
        let (end, is_last) =
            (self.block.builder.dim(&group.iterations()), depth + 1 == self.mapping.groups.len());
        if self.exchanges_inside(depth) {
            let code = &mut self.block.builder.code;
            let (position, is_active) = group.subgroup.open_uniform(code, end, is_active);
            if is_last {
                self.enter(group, position, vector);
                let round = scatter::Round { subgroup: group.subgroup, position, end, is_active };
                scatter::emit(self.block, self.nest, round);
            } else {
                self.descend(depth, position, vector, is_active, is_active);
            }
        } else if is_last {
            self.block.builder.code.open_if(is_active);
            self.last_group(group, end, vector);
        } else {
            let code = &mut self.block.builder.code;
            code.open_if(is_active);
            let (position, always) = (group.subgroup.open_divergent(code, end), code.truth());
            let (first, is_first_inside) = group.subgroup.at_iteration(code, 0, end);
            let is_inside = if position == first { is_first_inside } else { always };
            self.descend(depth, position, vector, is_inside, always);
            self.block.builder.code.close();
        }
        self.block.builder.code.close();
        self.finish_accumulators(&started, depth, vector, is_active);
    }

    /// Whether threads pass values to each other inside the loop of this group.
    fn exchanges_inside(&self, depth: usize) -> bool {
        self.nest.stmts.iter().enumerate().any(|(number, stmt)| {
            let from = self.mapping.reduced_from(number);
            let is_inside = from > depth || matches!(stmt.sink, Sink::Scatter { .. });
            is_inside && !self.mapping.subgroups_from(from).is_empty()
        })
    }

    /// Runs the groups inside the one at `depth`.
    fn descend(
        &mut self,
        depth: usize,
        position: Register,
        outside: VectorIteration<'a>,
        is_inside: Register,
        is_active: Register,
    ) {
        let group = &self.mapping.groups[depth];
        let (vector, inner) =
            (self.enter(group, position, outside), self.inside(&group.loops, is_inside));
        let outer = std::mem::replace(&mut self.scope, inner);
        self.groups(depth + 1, vector, is_active);
        self.scope = outer;
    }

    fn inside(&mut self, indices: &[Index], holds: Register) -> Option<HoistScope> {
        Some(self.scope.as_ref()?.inside(&mut self.block.builder.code, indices, holds))
    }

    fn last_group(&mut self, group: &'a LoopGroup, end: Register, outside: VectorIteration<'a>) {
        let (most, unrolled) = (group.iterations().range().1, self.mapping.unrolled);
        let segments = match &self.mapping.peel {
            None => vec![Segment { part: Part::Whole(outside), end, most, unrolled }],
            Some(peel) => {
                let bounds = PeelBounds::new(peel, &mut self.block.builder);
                vec![
                    Segment { part: Part::Middle(peel), end: bounds.vectors, most, unrolled },
                    Segment {
                        part: Part::Ends(peel, bounds),
                        end: bounds.in_ends,
                        most: peel.most_in_ends(),
                        unrolled: self.mapping.unrolled_ends,
                    },
                ]
            }
        };
        // All loads go first, so that they are in flight together.
        for &segment in &segments {
            for number in 0..segment.unrolled.unwrap_or(0) {
                let iteration = self.unrolled_iteration(group, segment, number);
                self.fetch(&iteration);
            }
        }
        let mut numbers = 0..;
        for segment in segments {
            let Some(count) = segment.unrolled else {
                self.run_loop(group, segment);
                continue;
            };
            for number in 0..count {
                let iteration = self.unrolled_iteration(group, segment, number);
                self.points(&ThreadIteration { number: numbers.next(), ..iteration });
            }
            self.end_block();
        }
    }

    fn run_loop(&mut self, group: &'a LoopGroup, segment: Segment<'a>) {
        let span = TERMS_PER_BLOCK * group.subgroup.width;
        let has_blocks = segment.most > span.into()
            && self.accumulators.iter().flatten().any(Accumulator::has_blocks);

        let code = &mut self.block.builder.code;
        let (mut start, mut stop) = (group.subgroup.rank(code), segment.end);
        if has_blocks {
            let length = code.index(span);
            start = code.open_loop(start, stop, span);
            let next = code.add(start, length);
            stop = code.binary(BinaryOp::Min, next, stop);
        }
        let (position, always) = (code.open_loop(start, stop, group.subgroup.width), code.truth());
        // A loop that turns out to be empty has no counter to keep loads inside it.
        let is_inside =
            if position == start { code.compare(Comparison::Lt, start, stop) } else { always };
        let iteration = self.iteration(group, segment, position, is_inside);
        self.points(&iteration);
        self.block.builder.code.close();
        self.end_block();
        if has_blocks {
            self.block.builder.code.close();
        }
    }

    fn end_block(&mut self) {
        self.accumulators
            .iter()
            .flatten()
            .for_each(|it| it.end_block(&mut self.block.builder.code));
    }

    fn unrolled_iteration(
        &mut self,
        group: &'a LoopGroup,
        segment: Segment<'a>,
        number: u32,
    ) -> ThreadIteration<'a> {
        let code = &mut self.block.builder.code;
        let (position, is_inside) = group.subgroup.at_iteration(code, number, segment.end);
        let is_vectors = self.mapping.lanes > 1 && !matches!(segment.part, Part::Ends(..));
        if !(is_vectors && group.has_innermost && group.loops.len() == 1) {
            return self.iteration(group, segment, position, is_inside);
        }
        // All iterations then have the addresses of the first, plus constants that take no registers.
        let rank = group.subgroup.rank(code);
        let first = self.iteration(group, segment, rank, is_inside);
        ThreadIteration { vector: first.vector.after(number * group.subgroup.width), ..first }
    }

    /// Binds the group's indices.
    fn iteration(
        &mut self,
        group: &'a LoopGroup,
        segment: Segment<'a>,
        position: Register,
        mut has_work: Register,
    ) -> ThreadIteration<'a> {
        let (nest, vector, peel) = match segment.part {
            Part::Whole(outside) => (self.nest, self.enter(group, position, outside), None),
            Part::Middle(peel) => {
                (&peel.middle, self.enter(group, position, VectorIteration::POINT), Some(peel))
            }
            Part::Ends(peel, bounds) => {
                let builder = &mut self.block.builder;
                let (point, exists) = bounds.point_in_ends(&mut builder.code, position);
                builder.bind(&peel.index, point);
                has_work = builder.code.binary(BinaryOp::And, has_work, exists);
                (self.nest, VectorIteration::POINT, None)
            }
        };
        ThreadIteration {
            nest,
            vector,
            peel,
            number: None,
            scope: self.inside(&group.loops, has_work),
            has_work,
        }
    }

    /// Makes the loads of an iteration that can leave it.
    fn fetch(&mut self, iteration: &ThreadIteration) {
        let (Some(scope), builder) = (&iteration.scope, &mut self.block.builder) else { return };
        let loader = iteration.loader();
        for access in iteration.nest.stmts.iter().flat_map(|stmt| stmt.exprs.loads()) {
            if scope.destination(builder, access).is_some() {
                loader.load(builder, access);
            }
        }
    }

    /// Binds the group's indices, and gives the vector iteration that holds inside it.
    fn enter(
        &mut self,
        group: &LoopGroup,
        position: Register,
        outside: VectorIteration<'a>,
    ) -> VectorIteration<'a> {
        self.block.builder.bind_digits(&group.loops, position);
        match self.nest.loops.last() {
            Some(index) if group.has_innermost => VectorIteration::whole(index, self.mapping.lanes),
            _ => outside,
        }
    }

    fn points(&mut self, iteration: &ThreadIteration) {
        let (builder, vector, loader) =
            (&mut self.block.builder, iteration.vector, iteration.loader());
        let held = |access: &Access| Some(self.block.held.get(&access.buffer)?[iteration.number?]);
        builder.code.open_if(iteration.has_work);
        for load in iteration.nest.loads() {
            held(load).inspect(|&it| loader.provide(load, builder.code.read(it)));
        }
        let evaluated = evaluate_nest(builder, iteration.nest, &loader);
        for (number, (stmt, values)) in iteration.nest.stmts.iter().zip(evaluated).enumerate() {
            let value = builder.code.splat(values[stmt.value.0], vector.lanes);
            if let Sink::Check { check, offset, reported } = &stmt.sink {
                record_failure(builder, *check, value, offset, values[reported.0]);
            } else if let Some(accumulator) = self.accumulators[number] {
                accumulator.take_leading(&mut builder.code, value);
            } else if let Some(variable) = stmt.sink.target().and_then(held) {
                let (code, op) = (&mut builder.code, stmt.sink.accumulation());
                let earlier = code.read(variable);
                let value = op.map_or(value, |op| code.binary(op.combiner(), earlier, value));
                code.push(Statement::Assign(variable, value));
            } else {
                store_anywhere(builder, &stmt.sink, &loader, value);
            }
        }
        builder.code.close();
    }

    /// Gives the statements that reduce just the groups from `depth` inwards.
    fn start_accumulators(&mut self, depth: usize) -> Vec<(&'a Sink, Accumulator)> {
        let own_iterations =
            |group: &LoopGroup| group.iterations().ceil_div(i64::from(group.subgroup.width));
        let lanes = self.mapping.lanes;
        let points = self.mapping.groups[depth..].iter().map(own_iterations).product::<Dim>();
        let points = points * i64::from(lanes);
        let mut started = Vec::new();
        for (number, stmt) in self.nest.stmts.iter().enumerate() {
            if let Sink::Reduce { op, .. } = stmt.sink
                && self.mapping.reduced_from(number) == depth
            {
                let ty = VectorType { dtype: stmt.dtype(), lanes };
                let accumulator = Accumulator::start(&mut self.block.builder.code, op, ty, &points);
                self.accumulators[number] = Some(accumulator);
                started.push((&stmt.sink, accumulator));
            }
        }
        started
    }

    fn finish_accumulators(
        &mut self,
        started: &[(&Sink, Accumulator)],
        depth: usize,
        vector: VectorIteration,
        is_active: Register,
    ) {
        if started.is_empty() {
            return;
        }
        let code = &mut self.block.builder.code;
        let finish = if vector.lanes > 1 { Accumulator::each_lane } else { Accumulator::finish };
        let parts = started.iter().map(|(_, it)| (it.op, finish(it, code))).collect_vec();
        let reduction = BlockReduction::over(self.mapping.subgroups_from(depth));
        let results = reduction.reduce(self.block, &parts);

        let builder = &mut self.block.builder;
        let is_leader = reduction.is_leader(&mut builder.code);
        let stores = builder.code.binary(BinaryOp::And, is_active, is_leader);
        builder.code.open_if(stores);
        for ((sink, _), result) in started.iter().zip(results) {
            store(builder, sink, vector, result);
        }
        builder.code.close();
        match (reduction.spans_warps(), depth) {
            (false, _) => {}
            // At the end of the nest, one barrier frees the shared scratch and publishes the results.
            (true, 0) => self.block.synchronize(),
            (true, _) => self.block.barrier(),
        }
    }
}
