//! Tells how an epoch is going, in lines that suit a terminal and a log alike.

use std::time::{Duration, Instant};

const BETWEEN_LINES: Duration = Duration::from_secs(5);

pub type Say<'a> = &'a dyn Fn(&str);

pub struct Progress<'a> {
    say: Say<'a>,
    epochs: u32,
    steps_in_epoch: usize,
    /// Those since the last line, and its time.
    losses: Vec<f64>,
    since: Instant,
}

impl<'a> Progress<'a> {
    pub fn new(say: Say<'a>, epochs: u32, steps_in_epoch: usize) -> Self {
        Self { say, epochs, steps_in_epoch, losses: Vec::new(), since: Instant::now() }
    }

    /// `step` counts from 1 through all epochs.
    pub fn note(&mut self, step: usize, loss: f64) {
        self.losses.push(loss);
        let (elapsed, count) = (self.since.elapsed(), self.losses.len() as f64);
        if elapsed < BETWEEN_LINES && step > 1 && !step.is_multiple_of(self.steps_in_epoch) {
            return;
        }
        let (epoch, epochs) = (step.div_ceil(self.steps_in_epoch), self.epochs);
        let total = epochs as usize * self.steps_in_epoch;
        let loss = self.losses.drain(..).sum::<f64>() / count;
        let ms = 1e3 * elapsed.as_secs_f64() / count;
        (self.say)(&format!(
            "epoch {epoch}/{epochs}, step {step}/{total}: loss {loss:.4}, {ms:.0} ms a step"
        ));
        self.since = Instant::now();
    }
}
