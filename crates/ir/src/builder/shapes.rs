//! Ops that move or combine elements. One that would change nothing adds no node.

use itertools::{Itertools, repeat_n};

use super::{Builder, Operand, Tracer};
use crate::{Contraction, Dim, Op, ReduceOp, Result, Slide, Window, ensure, invalid};

impl Builder {
    pub fn concat<'b>(&'b self, parts: &[Tracer<'b>], axis: usize) -> Result<Tracer<'b>> {
        let first = parts.first().ok_or_else(|| invalid!("concat: expected an operand"))?;
        let parts: Vec<_> = parts
            .iter()
            .map(|part| {
                let reason = format!("concat: {} and {} must match", first.ty(), part.ty());
                let mut shape = first.shape();
                if let Some((length, own)) = shape.get_mut(axis).zip(part.shape().get(axis)) {
                    *length = own.clone();
                }
                part.conform(&shape, &reason)
            })
            .try_collect()?;
        Ok(self.add(Op::Concat { axis }, &parts)?[0])
    }
}

impl<'b> Tracer<'b> {
    pub fn reshape(self, shape: &[Dim]) -> Self {
        if self.shape() == shape { self } else { self.then(Op::Reshape(shape.to_vec())) }
    }

    /// Requires this value to have `shape`, and gives it those names for its lengths.
    pub fn conform(self, shape: &[Dim], reason: &str) -> Result<Self> {
        ensure!(
            self.rank() == shape.len(),
            "{reason}: got rank {} and {}",
            self.rank(),
            shape.len()
        );
        for (own, wanted) in self.shape().iter().zip(shape) {
            self.builder.require(own, wanted, reason)?;
        }
        Ok(self.reshape(shape))
    }

    /// Adds leading axes of length 1, up to `rank`.
    pub fn with_rank(self, rank: usize) -> Self {
        let ones = repeat_n(Dim::from(1), rank.saturating_sub(self.rank()));
        self.reshape(&ones.chain(self.shape()).collect_vec())
    }

    /// Adds axes of length 1, which get these positions in the result.
    pub fn unsqueeze(self, axes: &[usize]) -> Self {
        let mut shape = self.shape();
        for &axis in axes.iter().sorted() {
            shape.insert(axis.min(shape.len()), 1.into());
        }
        self.reshape(&shape)
    }

    /// Removes axes of length 1.
    pub fn squeeze(self, axes: &[usize]) -> Self {
        let kept = self.shape().into_iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
        self.reshape(&kept.map(|(_, length)| length).collect_vec())
    }

    pub fn transpose(self, order: &[usize]) -> Self {
        let is_identity = order.iter().copied().eq(0..self.rank());
        if is_identity { self } else { self.then(Op::Transpose(order.to_vec())) }
    }

    /// Broadcasts to `shape`, adding leading axes as NumPy does.
    pub fn broadcast(self, shape: &[Dim]) -> Self {
        let x = if self.rank() == 0 { self } else { self.with_rank(shape.len()) };
        if x.shape() == shape { x } else { x.then(Op::Broadcast(shape.to_vec())) }
    }

    pub fn slice(self, windows: Vec<Window>) -> Self {
        if windows == self.whole_windows() { self } else { self.then(Op::Slice(windows)) }
    }

    pub fn slice_axis(self, axis: usize, window: Window) -> Self {
        self.slice(self.windows_with(axis, window))
    }

    /// Consecutive parts along `axis`, which they must fill.
    pub fn split(self, axis: usize, lengths: &[Dim]) -> Result<Vec<Self>> {
        let reason = format!("parts of {lengths:?} must fill axis {axis} of {}", self.ty());
        self.builder.require(&lengths.iter().sum(), &self.count(&[axis]), reason)?;
        let parts = lengths.iter().scan(Dim::from(0), |start, length| {
            let window = Window::contiguous(&*start, length);
            *start = &*start + length;
            Some(self.slice_axis(axis, window))
        });
        Ok(parts.collect())
    }

    pub fn pad(self, windows: Vec<Window>, fill: impl Operand<'b>) -> Self {
        if windows == self.whole_windows() {
            return self;
        }
        self.builder.apply(Op::Pad(windows), &[self, fill.beside(self)])
    }

    pub fn pad_axis(self, axis: usize, window: Window, fill: impl Operand<'b>) -> Self {
        self.pad(self.windows_with(axis, window), fill)
    }

    /// Reduces `axes` to length 1.
    pub fn reduce(self, op: ReduceOp, axes: &[usize]) -> Self {
        let shape = self.shape();
        let axes = axes.iter().copied().filter(|&axis| shape.get(axis).is_none_or(|n| !n.is(1)));
        let axes = axes.sorted().collect_vec();
        if axes.is_empty() { self } else { self.then(Op::Reduce { op, axes }) }
    }

    pub fn sum(self, axes: &[usize]) -> Self {
        self.reduce(ReduceOp::Sum, axes)
    }

    /// How many elements a reduction over `axes` combines.
    pub fn count(self, axes: &[usize]) -> Dim {
        let shape = self.shape();
        axes.iter().filter_map(|&axis| shape.get(axis)).product()
    }

    /// Picks along `axis`. The other axes of this value and of `indices` broadcast to each other.
    pub fn gather(self, indices: Self, axis: usize) -> Self {
        let operands = [self.broadcast_like(indices, axis), indices.broadcast_like(self, axis)];
        self.builder.apply(Op::Gather { axis }, &operands)
    }

    /// Broadcasts each axis of length 1, other than `axis`, to the length that `other` has there.
    pub(crate) fn broadcast_like(self, other: Self, axis: usize) -> Self {
        let mut shape = self.shape();
        for (at, (length, other)) in shape.iter_mut().zip(other.shape()).enumerate() {
            if at != axis && length.is(1) {
                *length = other;
            }
        }
        self.broadcast(&shape)
    }

    pub fn scatter_add(self, indices: Self, axis: usize, length: impl Into<Dim>) -> Self {
        self.scatter(ReduceOp::Sum, indices, axis, length)
    }

    /// Reduces the elements that `indices` send to each of `length` places along `axis`.
    pub fn scatter(self, op: ReduceOp, indices: Self, axis: usize, length: impl Into<Dim>) -> Self {
        let op = Op::Scatter { op, axis, length: length.into() };
        self.builder.apply(op, &[self, indices.broadcast(&self.shape())])
    }

    pub fn contract(self, right: Self, contraction: Contraction) -> Self {
        self.builder.apply(Op::Contract(contraction), &[self, right])
    }

    pub fn unfold(self, slides: Vec<Slide>) -> Self {
        if slides.is_empty() { self } else { self.then(Op::Unfold(slides)) }
    }

    pub fn overlap_add(self, slides: Vec<Slide>) -> Self {
        if slides.is_empty() { self } else { self.then(Op::OverlapAdd(slides)) }
    }

    fn whole_windows(self) -> Vec<Window> {
        self.shape().iter().map(|length| Window::contiguous(0, length)).collect()
    }

    /// An axis out of range gives one window too many, which the op refuses.
    fn windows_with(self, axis: usize, window: Window) -> Vec<Window> {
        let mut windows = self.whole_windows();
        match windows.get_mut(axis) {
            Some(slot) => *slot = window,
            None => windows.push(window),
        }
        windows
    }
}
