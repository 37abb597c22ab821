//! A step's reductions along the inner axis. All its threads get the result, with the same bits.
//!
//! ```text
//! within a warp:     result = butterfly(v)
//! across warps:      partials[warp] = butterfly(v); barrier; result = partials[0] + partials[1] + ..
//! ```

use gradfuse_ir::kernel::{Expression, Predicated, Register, Statement, VectorType};
use gradfuse_ir::{BinaryOp, DType, Dim, ReduceOp};
use itertools::{Itertools, izip};

use super::threads::{Slot, is_first};
use super::{Held, StepEmitter};
use crate::emit::Code;
use crate::gpu::schedule::Subgroup;
use crate::gpu::schedule::step::{INNER, OUTER, StepSchedule, StepStmt};
use crate::target::gpu::WARP;

impl StepEmitter<'_, '_> {
    /// The results, or for a reduction across warps what each thread adds to them.
    pub(super) fn reduce(&mut self, own: &StepStmt, terms: Vec<Register>) -> Vec<Register> {
        let (op, dtype, threads) = (op_of(own), own.stmt.dtype(), self.state.threads);
        let along = [None, own.axes[INNER].clone()];
        let slots = threads.grid.slots(&along).into_iter();
        let has_points = slots.map(|slot| threads.enter(self.builder, &along, slot)).collect_vec();
        let width = if own.spans_warps { 1 } else { threads.grid.0[INNER] };

        let code = &mut self.builder.code;
        let identity = code.constant(op.identity(dtype), dtype);
        // The maximum of maxima may take their operands in any order, which a fold does faster.
        let refolded = terms.into_iter().map(|term| match code.expression(term) {
            Some(&Expression::Binary(inner, a, b)) if inner == op.combiner() => {
                combined(code, op, vec![a, b])
            }
            _ => term,
        });
        let terms = refolded.collect_vec();
        let reduced = terms.chunks(has_points.len()).map(|terms| {
            let terms =
                izip!(&has_points, terms).map(|(&has, &term)| code.select(has, term, identity));
            let terms = terms.collect();
            let partial = combined(code, op, terms);
            butterfly(code, self.state.step, op, partial, width)
        });
        reduced.collect()
    }

    pub(super) fn publish_partials(&mut self, number: usize) {
        let (step, grid) = (self.state.step, self.state.threads.grid);
        let (own, held) = (&step.stmts[number], Held::Partial(number));
        let memory =
            self.builder.local(own.stmt.dtype(), 2 * own.partials(grid).expect("it spans warps"));
        self.state.shared.insert(held, memory);
        let copies = own.kept()[OUTER].is_none().then(|| grid.subgroup(OUTER));
        for slot in grid.slots(&own.kept()) {
            let ((has_point, start), code) = (self.partials_of(own, slot), &mut self.builder.code);
            let partial = butterfly(code, step, op_of(own), self.state.held[&(held, slot)], WARP);
            let agreeing = copies.into_iter().chain([Subgroup { stride: 1, width: WARP }]);
            let are_first = agreeing.map(|it| is_first(it, code)).collect();
            let condition = code.combine(BinaryOp::And, has_point, are_first);
            let warp = Subgroup { stride: WARP, width: grid.inner_warps() }.rank(code);
            let to = Predicated { memory, offset: code.add(start, warp), steps: None, condition };
            code.push(Statement::PredicatedStore(to, partial));
        }
    }

    pub(super) fn combine_partials(&mut self, number: usize) -> Vec<Register> {
        let (own, grid) = (&self.state.step.stmts[number], self.state.threads.grid);
        let (memory, lanes) = (self.state.shared[&Held::Partial(number)], grid.inner_warps());
        let combine = |slot| {
            let ((has_point, offset), code) = (self.partials_of(own, slot), &mut self.builder.code);
            let ty = VectorType { dtype: own.stmt.dtype(), lanes };
            let vector = code.only_if(has_point, Expression::Load { memory, offset }, ty);
            let partials = (0..lanes).map(|lane| code.lane(vector, lane)).collect();
            combined(code, op_of(own), partials)
        };
        grid.slots(&own.kept()).into_iter().map(combine).collect()
    }

    /// Whether the thread has a result at this slot, and where its partial results begin.
    fn partials_of(&mut self, own: &StepStmt, slot: Slot) -> (Register, Register) {
        let (threads, kept) = (self.state.threads, own.kept());
        let has_point = threads.enter(self.builder, &kept, slot);
        let position = kept[OUTER].as_ref().map_or(0.into(), Dim::from)
            * i64::from(threads.grid.inner_warps());
        let (position, all) = (self.builder.dim(&position), own.partials(threads.grid));
        (has_point, self.state.in_half(self.builder, all.expect("it spans warps"), position))
    }
}

fn op_of(own: &StepStmt) -> ReduceOp {
    own.stmt.sink.combiner().expect("it is a reduction")
}

fn combined(code: &mut Code, op: ReduceOp, terms: Vec<Register>) -> Register {
    let fold = |a, b| {
        let pair = code.joined(vec![a, b]);
        code.pure(Expression::Fold(op, pair), code.ty(a))
    };
    terms.into_iter().tree_reduce(fold).expect("there is a slot")
}

/// Combines the values of each `width` neighbouring threads of a warp.
fn butterfly(
    code: &mut Code,
    step: &StepSchedule,
    op: ReduceOp,
    own: Register,
    width: u32,
) -> Register {
    let (is_extremum, dtype) = (matches!(op, ReduceOp::Max | ReduceOp::Min), code.ty(own).dtype);
    let is_direct = is_extremum && dtype == DType::F32 && step.has_warp_extremum;
    if is_direct && width == WARP {
        return code.pinned(Expression::WarpExtremum(op, own), code.ty(own));
    }
    (0..width.ilog2()).fold(own, |value, bit| {
        let other = code.pinned(Expression::WarpExchange(value, 1 << bit), code.ty(value));
        let mut pair = vec![value, other];
        if is_extremum && dtype.is_float() && !is_direct {
            // Which of two zeros wins depends on their order, so both threads take the same.
            let is_lower = is_first(Subgroup { stride: 1 << bit, width: 2 }, code);
            pair = vec![code.select(is_lower, value, other), code.select(is_lower, other, value)];
        }
        combined(code, op, pair)
    })
}
