//! The scores of a clip, a piece of one, or an image.

use gradfuse_compiler::Result;
use itertools::Itertools;
use rayon::prelude::*;

use super::Token;

/// A frame is sure if its best logit leads by this much. An untrained model has few such frames.
const SURE_MARGIN: f32 = 2.0;

pub struct Frames {
    logits: Vec<f32>,
    classes: usize,
    summaries: Vec<Summary>,
    /// Where the first frame begins, how long each is, and where the signal ends: in seconds or pixels.
    start: f64,
    step: f64,
    end: f64,
}

struct Summary {
    best: usize,
    is_sure: bool,
    /// The logarithm of the softmax's denominator.
    log_total: f64,
}

impl Frames {
    pub fn new(logits: Vec<f32>, classes: usize, [start, step, end]: [f64; 3]) -> Result<Self> {
        let summaries: Option<_> = logits.par_chunks(classes).map(summary).collect();
        let summaries = summaries.ok_or_else(|| invalid!("the model's scores are not finite"))?;
        Ok(Self { logits, classes, summaries, start, step, end })
    }

    pub fn count(&self) -> usize {
        self.summaries.len()
    }

    pub fn best_class(&self, frame: usize) -> usize {
        self.summaries[frame].best
    }

    pub fn is_sure(&self, frame: usize) -> bool {
        self.summaries[frame].is_sure
    }

    pub fn log_probability(&self, frame: usize, class: usize) -> f64 {
        f64::from(self.logits[frame * self.classes + class]) - self.summaries[frame].log_total
    }

    pub fn likeliest(&self, frame: usize, count: usize) -> Vec<usize> {
        let logits = &self.logits[frame * self.classes..][..self.classes];
        (0..self.classes).k_smallest_by(count, |&a, &b| logits[b].total_cmp(&logits[a])).collect()
    }

    pub fn token(&self, frame: usize, class: usize) -> Token {
        let span = [frame, frame + 1].map(|it| (self.start + it as f64 * self.step).min(self.end));
        Token { class, confidence: self.log_probability(frame, class).exp(), span }
    }

    /// Where to change to a `later` piece that overlaps this one: the frame of each. That is near the
    /// middle of the overlap, where both are surest of a blank, so that no token is lost or doubled.
    pub fn seam(&self, later: &Self, blank: usize) -> [usize; 2] {
        let quarter = (self.end - later.start) / 4.0;
        let (first, last) =
            (self.frame_at(later.start + quarter), self.frame_at(self.end - quarter));
        let pair = |own: usize| [own, later.frame_at(self.start + own as f64 * self.step)];
        let silence =
            |&[own, other]: &[usize; 2]| self.silence(own, blank) + later.silence(other, blank);
        let seam = (first..=last).map(pair).max_by(|a, b| silence(a).total_cmp(&silence(b)));
        seam.unwrap_or([self.count(), 0])
    }

    fn frame_at(&self, time: f64) -> usize {
        (((time - self.start) / self.step).round() as usize).min(self.count())
    }

    /// The log-probability of blanks on both sides of a frame's start.
    fn silence(&self, frame: usize, blank: usize) -> f64 {
        const REACH: usize = 2;
        let around = frame.saturating_sub(REACH)..(frame + REACH).min(self.count());
        around.map(|it| self.log_probability(it, blank)).sum()
    }
}

/// Of equal logits the first is the best. `None` if they choose nothing.
fn summary(logits: &[f32]) -> Option<Summary> {
    let (mut best, mut highest, mut second) = (0, f32::NEG_INFINITY, f32::NEG_INFINITY);
    for (class, &logit) in logits.iter().enumerate() {
        if logit > highest {
            (best, highest, second) = (class, logit, highest);
        } else if logit > second {
            second = logit;
        }
    }
    let total: f64 = logits.iter().map(|it| f64::from((it - highest).exp())).sum();
    let log_total = total.ln() + f64::from(highest);
    log_total.is_finite().then_some(Summary {
        best,
        is_sure: highest - second >= SURE_MARGIN,
        log_total,
    })
}
