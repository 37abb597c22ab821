//! The geometry of the windows that convolutions and pools slide over `[N, C, spatial axes..]`.

use itertools::{Itertools, izip};
use strum::{Display, EnumIter};

use super::Call;
use crate::limits::MAX_ELEMENTS;
use crate::{Dim, Operand, Result, Slide, Tracer, Window, ensure};

/// The batch and the channels come before the spatial axes.
pub(super) const LEADING: usize = 2;

#[derive(Clone, Copy, Default, PartialEq, Eq, Display, EnumIter)]
#[strum(serialize_all = "SCREAMING_SNAKE_CASE")]
pub(super) enum AutoPad {
    #[default]
    Notset,
    Valid,
    SameUpper,
    SameLower,
}

/// The windows along one spatial axis.
#[derive(Clone)]
pub(super) struct Track {
    /// Of the axis, without padding.
    pub length: Dim,
    pub size: Dim,
    pub stride: i64,
    pub dilation: i64,
    pub before: Dim,
    pub after: Dim,
}

impl Track {
    /// From the first tap of a window to its last, both included.
    pub fn span(&self) -> Dim {
        (&self.size - 1) * self.dilation + 1
    }

    pub fn padded(&self) -> Dim {
        &self.length + &self.before + &self.after
    }

    pub fn slide(&self, axis: usize) -> Slide {
        let (size, step, dilation) = (self.size.clone(), self.stride, self.dilation);
        Slide { axis, length: self.padded(), size, step, dilation }
    }

    /// Pads so that there is one window for each stride that begins within the axis.
    fn pad_to_same(&mut self, auto_pad: AutoPad) {
        let reached = (self.length.ceil_div(self.stride) - 1) * self.stride + self.span();
        let total = (reached - &self.length).greatest(0);
        self.before =
            if auto_pad == AutoPad::SameUpper { total.floor_div(2) } else { total.ceil_div(2) };
        // The most padding that gives as many windows keeps their count a plain quotient.
        let total = if total.as_constant().is_some() { total } else { self.span() - 1 };
        self.after = total - &self.before;
    }

    /// With room for a last window that overhangs the end, unless it would begin in the padding.
    pub fn rounded_up(&self) -> Self {
        let after = (&self.after + (self.stride - 1)).least(self.span() - 1);
        let unused = (&self.length + &self.before + &after - self.span()).modulo(self.stride);
        let trimmed = unused.as_constant().map(|unused| (&after - unused).greatest(&self.after));
        Self { after: trimmed.map_or(after.clone(), |it| it.least(&after)), ..self.clone() }
    }
}

#[derive(Clone)]
pub(super) struct Sliding {
    pub tracks: Vec<Track>,
}

impl Sliding {
    /// The number of spatial axes of `x`.
    pub fn rank_of(x: Tracer) -> Result<usize> {
        ensure!(x.rank() > LEADING, "expected a batch, channels and spatial axes, got {}", x.ty());
        Ok(x.rank() - LEADING)
    }

    /// The windows as the call states them, before `auto_pad` has its say.
    pub fn stated(call: &Call, x: Tracer, sizes: &[Dim]) -> Result<Self> {
        let rank = sizes.len();
        let strides = integers(call, "strides", rank, 1)?;
        let dilations = integers(call, "dilations", rank, 1)?;
        let pads = integers(call, "pads", 2 * rank, 0)?;
        let auto_pad: AutoPad = call.word("auto_pad")?;
        ensure!(
            auto_pad == AutoPad::Notset || pads.iter().all(|&pad| pad == 0),
            "`pads` cannot be given beside the `auto_pad` {auto_pad}"
        );
        for size in sizes {
            let reason = format!("a window of {sizes:?} must have at least 1 tap along each axis");
            x.builder().require(&size.least(1), &1.into(), reason)?;
        }
        let lengths = x.shape().split_off(LEADING);
        let axes = izip!(lengths, sizes, strides, dilations, &pads[..rank], &pads[rank..]);
        let tracks = axes.map(|(length, size, stride, dilation, &before, &after)| {
            let (size, before, after) = (size.clone(), before.into(), after.into());
            Track { length, size, stride, dilation, before, after }
        });
        Ok(Self { tracks: tracks.collect() })
    }

    /// Windows of `sizes` over the spatial axes of `x`.
    pub fn over(call: &Call, x: Tracer, sizes: &[Dim]) -> Result<Self> {
        let mut sliding = Self::stated(call, x, sizes)?;
        if let same @ (AutoPad::SameUpper | AutoPad::SameLower) = call.word("auto_pad")? {
            sliding.tracks.iter_mut().for_each(|track| track.pad_to_same(same));
        }
        Ok(sliding)
    }

    pub fn map(&self, map: impl Fn(&Track) -> Track) -> Self {
        Self { tracks: self.tracks.iter().map(map).collect() }
    }

    /// Requires a window along each axis of `x`. An empty axis may have none.
    pub fn require_room(&self, x: Tracer) -> Result<()> {
        self.tracks.iter().zip(LEADING..).try_for_each(|(track, axis)| {
            let (count, span) = (track.slide(axis).count(), track.span());
            let needed = track.length.least(1);
            let reason = format!(
                "axis {axis} of {} with its padding must have room for a window that spans {span}",
                x.ty()
            );
            x.builder().require(&count.least(&needed), &needed, reason)
        })
    }

    /// Pads the last axes of `x`.
    pub fn pad<'b>(&self, x: Tracer<'b>, fill: impl Operand<'b>) -> Tracer<'b> {
        let padded = |track: &Track| Window::contiguous(&track.before, track.padded());
        x.pad(with_last_windows(x, self.tracks.iter().map(padded).collect()), fill)
    }

    /// The slides for spatial axes that begin at `first`.
    pub fn slides(&self, first: usize) -> Vec<Slide> {
        self.tracks.iter().zip(first..).map(|(track, axis)| track.slide(axis)).collect()
    }

    /// `[N, C, positions.., taps..]`.
    pub fn windows<'b>(&self, x: Tracer<'b>, fill: impl Operand<'b>) -> Tracer<'b> {
        self.pad(x, fill).unfold(self.slides(LEADING))
    }

    /// The tap axes of [`Self::windows`].
    pub fn taps(&self) -> Vec<usize> {
        (LEADING + self.tracks.len()..).take(self.tracks.len()).collect()
    }
}

/// Whole windows for the axes of `x`, but for the `last` ones.
pub(super) fn with_last_windows(x: Tracer, last: Vec<Window>) -> Vec<Window> {
    let leading = x.shape().into_iter().dropping_back(last.len());
    leading.map(|length| Window::contiguous(0, length)).chain(last).collect()
}

/// A list of `count` integers, none below `least`, which is also their default.
pub(super) fn integers(call: &Call, name: &str, count: usize, least: i64) -> Result<Vec<i64>> {
    let items = call.list(name, count)?.unwrap_or_else(|| vec![least; count]);
    let in_range = items.iter().all(|item| (least..=MAX_ELEMENTS).contains(item));
    ensure!(in_range, "`{name}` must lie between {least} and 2^48, got {items:?}");
    Ok(items)
}
