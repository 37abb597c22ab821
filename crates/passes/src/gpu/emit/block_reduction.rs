//! A block reduction: butterfly shuffles within each warp, then shared memory between warps.
//!
//! ```text
//! each thread has v      for mask in 1, 2, 4, 8, 16 { v = v + shuffle_xor(v, mask) }
//!                        if lane == 0 { scratch[warp] = v }
//!                        barrier
//!                        if thread == 0 { result = scratch[0] + scratch[1] + .. }
//! ```
//!
//! That is the case of a whole block. In general the threads that reduce together are those whose
//! numbers differ only in the bits of a mask, and a block runs many such reductions side by side.

use gradfuse_ir::kernel::{Expression, Register, Statement};
use gradfuse_ir::{Comparison, ReduceOp};
use itertools::Itertools;

use super::access::{read, write};
use super::block::{Exchange, ThreadBlock};
use super::subgroup::thread;
use crate::emit::Code;
use crate::gpu::schedule::Subgroup;
use crate::target::gpu::WARP;

/// A reduction over some sub-groups. Every thread of the block takes part in one.
pub(super) struct BlockReduction {
    subgroups: Vec<Subgroup>,
    mask: u32,
}

/// A thread's partial result, and how to combine it.
type Partial = (ReduceOp, Register);

impl BlockReduction {
    pub fn over(subgroups: Vec<Subgroup>) -> Self {
        Self { mask: subgroups.iter().map(|subgroup| subgroup.mask()).sum(), subgroups }
    }

    /// If so, a barrier must follow [`Self::reduce`] before the shared scratch is used again.
    pub fn spans_warps(&self) -> bool {
        self.mask >= WARP
    }

    /// Whether this is the first of the threads that reduce together.
    pub fn is_leader(&self, code: &mut Code) -> Register {
        if self.mask == 0 {
            return code.truth();
        }
        let thread = thread(code);
        let leader = self.subgroups.iter().fold(thread, |thread, it| it.leader(code, thread));
        code.compare(Comparison::Eq, thread, leader)
    }

    /// Combines each partial result, lane by lane, with those of the other threads. Only the leader
    /// is sure to get the results.
    pub fn reduce(&self, block: &mut ThreadBlock, partials: &[Partial]) -> Vec<Register> {
        let code = &mut block.builder.code;
        let mut scalars = Vec::new();
        for &(op, vector) in partials {
            for lane in 0..code.ty(vector).lanes {
                let own = code.lane(vector, lane);
                scalars.push((op, self.within_warp(code, op, own)));
            }
        }
        let results = match self.spans_warps() {
            true => self.between_warps(block, &scalars),
            false => scalars.into_iter().map(|(_, value)| value).collect(),
        };
        let (code, mut results) = (&mut block.builder.code, results.into_iter());
        let rejoin = |&(_, vector): &Partial| {
            code.joined(results.by_ref().take(code.ty(vector).lanes as usize).collect())
        };
        partials.iter().map(rejoin).collect()
    }

    fn within_warp(&self, code: &mut Code, op: ReduceOp, own: Register) -> Register {
        let bits = (0..WARP.ilog2()).map(|bit| 1 << bit).filter(|bit| self.mask & bit != 0);
        bits.fold(own, |value, bit| {
            let other = code.pinned(Expression::WarpExchange(value, bit), code.ty(value));
            code.binary(op.combiner(), value, other)
        })
    }

    /// The scratch has an element for each thread. The `agreeing` threads of a warp now hold the
    /// same value and need only one, so that many partial results fit in it at once.
    ///
    /// Say that 128 threads sum 8 columns, so that the mask is `0b111_1000`. Threads 0, 8, 16 and 24
    /// agree. Each partial result then takes 128 / 4 slots, and a round has room for four. The leader
    /// of column `c` adds the slots `c`, `c + 8`, `c + 16` and `c + 24`, one from each warp.
    fn between_warps(&self, block: &mut ThreadBlock, partials: &[Partial]) -> Vec<Register> {
        let stride = 1 << self.mask.trailing_zeros().min(WARP.ilog2());
        let agreeing = Subgroup { stride, width: 1 << (self.mask % WARP / stride).trailing_ones() };
        let slots_each = block.shape.threads() / agreeing.width;
        // From the leader's slot to that of each warp in the reduction.
        let warps = (0..=self.mask).step_by(WARP as usize).filter(|it| it & !self.mask == 0);
        let distances = warps.map(|threads| threads / agreeing.width).collect_vec();

        let code = &mut block.builder.code;
        let (slot, is_leader) = (slot_of(agreeing, code), self.is_leader(code));
        let is_writer = Self::over(vec![agreeing]).is_leader(code);
        let offset = |code: &mut Code, distance: u32| {
            let distance = code.index(distance);
            code.add(slot, distance)
        };

        let mut results = Vec::new();
        for (round, partials) in partials.chunks(agreeing.width as usize).enumerate() {
            if round > 0 {
                block.barrier();
            }
            // Each with its scratch, and where its slots begin there.
            let placed = partials.iter().zip(0..).map(|(&(op, value), number)| {
                let dtype = block.builder.code.ty(value).dtype;
                (op, value, block.shared_scratch(Exchange::Values(dtype)), number * slots_each)
            });
            let placed = placed.collect_vec();

            let code = &mut block.builder.code;
            code.open_if(is_writer);
            for &(_, value, scratch, start) in &placed {
                let offset = offset(code, start);
                write(code, scratch, offset, value);
            }
            code.close();
            block.barrier();

            let code = &mut block.builder.code;
            let totals = partials.iter().map(|&(_, value)| code.variable(value)).collect_vec();
            code.open_if(is_leader);
            for ((op, value, scratch, start), &total) in placed.into_iter().zip(&totals) {
                let of_warps = distances.iter().map(|distance| {
                    let offset = offset(code, start + distance);
                    read(code, scratch, offset, code.ty(value))
                });
                let of_warps = of_warps.collect_vec().into_iter();
                let combined = of_warps.tree_reduce(|a, b| code.binary(op.combiner(), a, b));
                code.push(Statement::Assign(total, combined.unwrap_or(value)));
            }
            code.close();
            results.extend(totals.into_iter().map(|total| code.read(total)));
        }
        results
    }
}

/// The thread's number without the bits of its rank in `subgroup`.
fn slot_of(subgroup: Subgroup, code: &mut Code) -> Register {
    let (thread, span) = (thread(code), code.index(subgroup.width * subgroup.stride));
    let (above, stride) = (code.quotient(thread, span), code.index(subgroup.stride));
    let high = code.multiply(above, stride);
    let low = Subgroup { stride: 1, width: subgroup.stride }.rank(code);
    code.add(high, low)
}
