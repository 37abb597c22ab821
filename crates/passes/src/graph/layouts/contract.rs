//! Orders the axes of a contraction's result. The last one will lie in the lanes of vectors.

use std::cmp::Reverse;

use gradfuse_ir::limits::MAX_RANK;
use gradfuse_ir::{Contraction, Dim, Op, Tracer};
use itertools::{Itertools, chain, izip};

use super::with_layout::WithLayout;
use crate::graph::axes::{aligned, unshuffled};
use gradfuse_ir::SizeHints;

/// A part of a sum has at least this many terms, and for each at most so many results.
const LONG_SUM: f64 = 2048.0;
const RESULTS_PER_TERM: f64 = 16.0;

pub(super) struct ContractOperand<'b> {
    stored: Tracer<'b>,
    /// In the stored order.
    letters: Vec<u8>,
    is_constant: bool,
}

impl<'b> ContractOperand<'b> {
    pub fn new(value: WithLayout<'b>, letters: &[u8], is_constant: bool) -> Self {
        Self { stored: value.stored, letters: value.permuted(letters), is_constant }
    }

    /// The axes that are longer than 1.
    fn long_axes(&self) -> impl DoubleEndedIterator<Item = (u8, Dim)> + use<> {
        izip!(self.letters.clone(), self.stored.shape()).filter(|(_, length)| !length.is(1))
    }

    fn innermost(&self) -> Option<u8> {
        self.long_axes().next_back().map(|(letter, _)| letter)
    }

    /// The long axes that `other` lacks.
    fn own_axes(&self, other: &Self) -> Vec<(u8, Dim)> {
        self.long_axes().filter(|(letter, _)| !other.letters.contains(letter)).collect()
    }

    /// The last axis, if vectors can be read along it with no copy.
    fn ready_axis(&self, other: &Self) -> Option<u8> {
        self.innermost().filter(|letter| !self.is_constant && !other.letters.contains(letter))
    }

    /// Beside an operand with open dims, such a one holds weights, though they may be in training.
    fn is_fixed(&self) -> bool {
        self.stored.ty().elements().as_constant().is_some()
    }

    /// Packing such an operand would copy every window.
    fn is_unfolded(&self) -> bool {
        matches!(unshuffled(self.stored).op(), Op::Unfold(_))
    }
}

pub(super) fn contract<'b>(
    operands: [ContractOperand<'b>; 2],
    written: &[u8],
    hints: &SizeHints,
) -> WithLayout<'b> {
    let (leader, last) = lane_axis(&operands, written, hints);
    let letters = chain(&operands[leader].letters, &operands[1 - leader].letters).copied().unique();
    let letters = letters.filter(|letter| written.contains(letter));
    let result = letters.sorted_by_key(|&letter| Some(letter) == last).collect_vec();
    let order = result.iter().filter_map(|it| written.iter().position(|own| own == it)).collect();

    let split = long_sum(&operands, &result, hints);
    let [left, right] = operands;
    let stored = if left.long_axes().all(|(letter, _)| written.contains(&letter)) {
        aligned(left.stored, &left.letters, &result)
            * aligned(right.stored, &right.letters, &result)
    } else {
        let result = chain(split, result).collect();
        let contraction = Contraction { left: left.letters, right: right.letters, result };
        let parts = left.stored.contract(right.stored, contraction);
        if split.is_some() { parts.sum(&[0]).squeeze(&[0]) } else { parts }
    };
    WithLayout { stored, order }
}

/// The outermost summed axis, if the sum is so long for its few results, as a filter's gradient is,
/// that each point of that axis should have a sum of its own.
fn long_sum(operands: &[ContractOperand; 2], result: &[u8], hints: &SizeHints) -> Option<u8> {
    let axes =
        operands.iter().flat_map(ContractOperand::long_axes).unique_by(|&(letter, _)| letter);
    let (kept, summed): (Vec<_>, Vec<_>) = axes.partition(|(letter, _)| result.contains(letter));
    let ((outermost, _), inner) = summed.split_first()?;
    let [results, terms] =
        [&kept[..], inner].map(|axes| hints.length(&axes.iter().map(|(_, it)| it).product()));
    let is_long = terms >= LONG_SUM && results <= RESULTS_PER_TERM * terms;
    let has_weights = operands.iter().any(|operand| operand.is_constant);
    (is_long && !has_weights && result.len() < MAX_RANK).then_some(*outermost)
}

/// The operand whose order the result follows, and the axis that then goes last.
fn lane_axis(
    operands: &[ContractOperand; 2],
    written: &[u8],
    hints: &SizeHints,
) -> (usize, Option<u8>) {
    let size =
        |k: usize| (!operands[k].is_constant, hints.length(&operands[k].stored.ty().elements()));
    let larger = usize::from(size(1) > size(0));
    let is_batch =
        |letter: &u8| written.contains(letter) && operands[1 - larger].letters.contains(letter);
    if let Some(channel) = operands[larger].innermost().filter(is_batch) {
        return (larger, Some(channel));
    }

    let own = [0, 1].map(|k| operands[k].own_axes(&operands[1 - k]));
    let ready = [0, 1].map(|k| operands[k].ready_axis(&operands[1 - k]));
    // Weights have fewer axes of their own than the data that they are applied to.
    let fitness = |&k: &usize| {
        let written_place =
            own[k].iter().map(|(it, _)| written.iter().position(|own| own == it)).max();
        let operand = &operands[k];
        (
            !operand.is_unfolded(),
            operand.is_constant,
            operand.is_fixed(),
            ready[k].is_some(),
            Reverse(own[k].len()),
            written_place,
        )
    };
    let Some(right) = (0..2).filter(|&k| !own[k].is_empty()).max_by_key(fitness) else {
        return (larger, None);
    };
    let longest = own[right].iter().max_by_key(|(_, length)| hints.length(length) as i64);
    (1 - right, ready[right].or(longest.map(|&(letter, _)| letter)))
}
