//! A value with its layout: the order of its axes in memory, which need not be the written one.

use gradfuse_ir::{Op, Slide, Tracer};
use itertools::Itertools;

use crate::graph::axes::rearranged;

#[derive(Clone)]
pub(super) struct WithLayout<'b> {
    pub stored: Tracer<'b>,
    /// For each axis of `stored`, the written axis that it is.
    pub order: Vec<usize>,
}

impl<'b> WithLayout<'b> {
    pub fn of(value: Tracer<'b>) -> Self {
        match value.op() {
            Op::Transpose(order) => Self { stored: value.operands()[0], order: inverse(&order) },
            _ => Self { stored: value, order: (0..value.rank()).collect() },
        }
    }

    pub fn as_written(&self) -> Tracer<'b> {
        self.stored.transpose(&inverse(&self.order))
    }

    /// The value with its written axes in this order. A scalar has every order.
    pub fn in_order(&self, order: &[usize]) -> Tracer<'b> {
        if self.order.is_empty() {
            return self.stored;
        }
        rearranged(self.stored, &order.iter().map(|&axis| self.place_of(axis)).collect_vec())
    }

    /// The same value, with this written axis moved to the end.
    pub fn with_last(&self, axis: Option<usize>) -> Self {
        let order = self.order.iter().copied().sorted_by_key(|&it| Some(it) == axis).collect_vec();
        Self { stored: self.in_order(&order), order }
    }

    pub fn transposed(&self, order: &[usize]) -> Self {
        Self { stored: self.stored, order: self.permuted(&inverse(order)) }
    }

    /// The stored axis that a written one is.
    pub fn place_of(&self, axis: usize) -> usize {
        self.order.iter().position(|&own| own == axis).expect("an order has every axis")
    }

    /// Puts one item for each written axis in the stored order.
    pub fn permuted<T: Clone>(&self, items: &[T]) -> Vec<T> {
        self.order.iter().map(|&axis| items[axis].clone()).collect()
    }

    pub fn placed(&self, slides: &[Slide]) -> Vec<Slide> {
        slides.iter().map(|it| Slide { axis: self.place_of(it.axis), ..it.clone() }).collect()
    }

    /// The written axes that are longer than 1, in the stored order.
    pub fn long_axes(&self) -> Vec<usize> {
        let axes = self.order.iter().zip(self.stored.shape());
        axes.filter(|(_, length)| !length.is(1)).map(|(&axis, _)| axis).collect()
    }

    pub fn innermost(&self) -> Option<usize> {
        self.long_axes().pop()
    }

    /// The operand with the most of this gives its order to an op. That is the one with the most
    /// data, then one whose order was chosen, then the latest, in whose epilogue the op may run.
    pub fn influence(&self) -> impl Ord + use<> {
        let data = match self.stored.op() {
            Op::Broadcast(_) => self.stored.operands()[0],
            _ => self.stored,
        };
        let long_axes = data.shape().iter().filter(|length| !length.is(1)).count();
        (long_axes, !self.long_axes().is_sorted(), self.stored.value())
    }
}

fn inverse(order: &[usize]) -> Vec<usize> {
    (0..order.len()).sorted_by_key(|&axis| order[axis]).collect()
}
