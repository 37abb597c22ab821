//! Loops that are strided over the threads of a sub-group.

use gradfuse_ir::kernel::{Expression, Register, VectorType};
use gradfuse_ir::{BinaryOp, Comparison};

use crate::emit::Code;
use crate::gpu::schedule::Subgroup;

impl Subgroup {
    /// The bits in which the numbers of its threads differ.
    pub(super) fn mask(self) -> u32 {
        (self.width - 1) * self.stride
    }

    pub(super) fn rank(self, code: &mut Code) -> Register {
        if self.width == 1 {
            return code.index(0);
        }
        let (thread, stride, width) =
            (thread(code), code.index(self.stride), code.index(self.width));
        let strides = code.quotient(thread, stride);
        let subgroups = code.quotient(strides, width);
        code.remainder(strides, subgroups, width)
    }

    /// The number of the sub-group's thread that is at rank 0, given this one's.
    pub(super) fn leader(self, code: &mut Code, thread: Register) -> Register {
        let (rank, stride) = (self.rank(code), code.index(self.stride));
        code.remainder(thread, rank, stride)
    }

    /// Begins a loop over `0..end` that each thread leaves in its own time, and gives the position.
    pub(super) fn open_divergent(self, code: &mut Code, end: Register) -> Register {
        let rank = self.rank(code);
        if self.width == 1 || code.integer(end).is_none_or(|end| end > self.width.into()) {
            return code.open_loop(rank, end, self.width);
        }
        let is_inside = self.is_inside(code, rank, end);
        code.open_if(is_inside);
        rank
    }

    /// Begins a loop over `0..end` that all threads leave together, so it may hold barriers and
    /// exchanges. Gives the position, and whether the thread has work there.
    pub(super) fn open_uniform(
        self,
        code: &mut Code,
        end: Register,
        is_active: Register,
    ) -> (Register, Register) {
        let (zero, rank) = (code.index(0), self.rank(code));
        let first = code.open_loop(zero, end, self.width);
        let position = code.add(first, rank);
        let is_inside = self.is_inside(code, position, end);
        (position, code.binary(BinaryOp::And, is_active, is_inside))
    }

    /// The thread's position at one iteration of a loop over `0..end`, and whether it is before the end.
    pub(super) fn at_iteration(
        self,
        code: &mut Code,
        iteration: u32,
        end: Register,
    ) -> (Register, Register) {
        let (rank, first) = (self.rank(code), code.index(iteration * self.width));
        let position = code.add(first, rank);
        let is_full =
            code.integer(end).is_some_and(|end| end >= ((iteration + 1) * self.width).into());
        (position, if is_full { code.truth() } else { code.compare(Comparison::Lt, position, end) })
    }

    fn is_inside(self, code: &mut Code, position: Register, end: Register) -> Register {
        let fills_subgroup = |end: i64| end > 0 && end % i64::from(self.width) == 0;
        if self.width == 1 || code.integer(end).is_some_and(fills_subgroup) {
            return code.truth();
        }
        code.compare(Comparison::Lt, position, end)
    }
}

pub(super) fn thread(code: &mut Code) -> Register {
    code.pure(Expression::Thread, VectorType::INDEX)
}
