//! The optimizer's settings, and the learning rate of each step.

pub mod adamw;

use std::f64::consts::PI;

use clap::{Args, ValueEnum};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::checkpoint::Position;
use crate::flags::magnitude;

/// The default rate times the numbers that a model has to learn. It suits PP-OCR and wav2vec2 alike.
const RATE_TIMES_SIZE: f64 = 800.0;
const LEAST_RATE: f64 = 2e-5;
const MOST_RATE: f64 = 1e-3;
/// New classes need new features too, so they raise the rate this many times, up to a limit.
const RAISE: f64 = 2.5;
const MOST_RAISED: f64 = 5e-4;

/// A cycle is as many whole epochs as have this many steps.
const SHORTEST_CYCLE: usize = 8;
/// The rate rises during this share of a cycle, and falls to this share of its peak.
const RISE: f64 = 0.1;
const FLOOR: f64 = 0.02;
const SHORTEST_RISE: f64 = 5.0;
const LONGEST_RISE: f64 = 200.0;

/// A resumed run takes those that are not given from its checkpoint.
#[derive(Args)]
pub struct OptimizerFlags {
    /// The highest learning rate [default: from 1e-3 for a tiny model to 2e-5 for a large one]
    #[arg(long, value_name = "X", value_parser = magnitude)]
    lr: Option<f64>,
    /// How the rate changes [default: cycles]
    #[arg(long, ignore_case = true)]
    schedule: Option<Schedule>,
    /// The rate also rises from 0 over the run's first steps [default: 0]
    #[arg(long, value_name = "STEPS")]
    warmup: Option<usize>,
    /// The weights of new classes learn this many times as fast [default: 20]
    #[arg(long, value_name = "X", value_parser = magnitude)]
    new_class_boost: Option<f64>,
    /// For matrices and filters; biases and scales have none [default: 0.01]
    #[arg(long, value_name = "X", value_parser = magnitude)]
    weight_decay: Option<f64>,
    /// The largest norm of all gradients together; 0 for no limit [default: 1]
    #[arg(long, value_name = "X", value_parser = magnitude)]
    clip: Option<f64>,
    /// Which epoch's weights are the result, if there is --valid [default: best]
    #[arg(long, value_name = "EPOCH", ignore_case = true)]
    keep: Option<Keep>,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Schedule {
    /// It warms up and decays within each epoch, and each peak is lower than the last
    Cycles,
    Constant,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Keep {
    Best,
    Last,
}

/// They are part of the checkpoint format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Optimizer {
    pub lr: f64,
    schedule: Schedule,
    warmup: usize,
    new_class_boost: f64,
    weight_decay: f64,
    clip: f64,
    pub keep: Keep,
}

impl OptimizerFlags {
    pub fn or(&self, other: Optimizer) -> Optimizer {
        Optimizer {
            lr: self.lr.unwrap_or(other.lr),
            schedule: self.schedule.unwrap_or(other.schedule),
            warmup: self.warmup.unwrap_or(other.warmup),
            new_class_boost: self.new_class_boost.unwrap_or(other.new_class_boost),
            weight_decay: self.weight_decay.unwrap_or(other.weight_decay),
            clip: self.clip.unwrap_or(other.clip),
            keep: self.keep.unwrap_or(other.keep),
        }
    }
}

impl Optimizer {
    /// The defaults for a model that has so many numbers to learn.
    pub fn usual(numbers: usize, has_new_classes: bool) -> Self {
        let rate = (RATE_TIMES_SIZE / numbers as f64).clamp(LEAST_RATE, MOST_RATE);
        Self {
            lr: if has_new_classes { (RAISE * rate).min(MOST_RAISED).max(rate) } else { rate },
            schedule: Schedule::Cycles,
            warmup: 0,
            new_class_boost: 20.0,
            weight_decay: 0.01,
            clip: 1.0,
            keep: Keep::Best,
        }
    }

    /// Checkpoints up to version 2 note four numbers, and are of runs with no schedule.
    pub fn of_old_checkpoint(noted: &str) -> Option<Self> {
        let (lr, warmup, weight_decay, clip) = noted.split(' ').collect_tuple()?;
        Some(Self {
            lr: lr.parse().ok()?,
            schedule: Schedule::Constant,
            warmup: warmup.parse().ok()?,
            new_class_boost: 1.0,
            weight_decay: weight_decay.parse().ok()?,
            clip: clip.parse().ok()?,
            keep: Keep::Last,
        })
    }

    /// That of the update with the number `step`, from 1, which follows `position`.
    ///
    /// The cycles are cosine annealing with warm restarts. They do not depend on the number of epochs,
    /// so a run that is extended has the bits of one that was longer from the start.
    fn rate(&self, step: usize, Position { batches, in_epoch }: Position) -> f64 {
        let warm = self.lr * (step as f64 / self.warmup.max(1) as f64).min(1.0);
        if self.schedule == Schedule::Constant {
            return warm;
        }
        let length = SHORTEST_CYCLE.next_multiple_of(in_epoch);
        let (cycle, done, length) = (batches / length, (batches % length) as f64, length as f64);
        let rise = ((done + 1.0) / (RISE * length).clamp(SHORTEST_RISE, LONGEST_RISE)).min(1.0);
        let fall = FLOOR + (1.0 - FLOOR) * (0.5 * PI * done / length).cos();
        warm * rise * fall / (1.0 + 0.5 * cycle as f64).sqrt()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rates(optimizer: Optimizer, in_epoch: usize, count: usize) -> Vec<f64> {
        let rate = |batches| optimizer.rate(batches + 1, Position { batches, in_epoch });
        (0..count).map(|it| rate(it) / optimizer.lr).collect()
    }

    #[test]
    fn the_rate_rises_and_falls_in_each_epoch_to_a_lower_peak() {
        let rates = rates(Optimizer::usual(1, false), 100, 200);
        let peak = |epoch: &[f64]| epoch.iter().copied().fold(0.0, f64::max);
        assert!(rates[..10].is_sorted() && rates[10..100].iter().rev().is_sorted());
        assert!(rates[0] < 0.11 && rates[99] < 0.05 && rates[199] < 0.05);
        assert!(peak(&rates[..100]) > 0.98 && (0.75..0.85).contains(&peak(&rates[100..])));
    }

    #[test]
    fn an_old_checkpoint_keeps_its_constant_rate() {
        let old = Optimizer::of_old_checkpoint("0.03 2 0.01 1").unwrap();
        assert_eq!((old.lr, rates(old, 2, 4)), (0.03, vec![0.5, 1.0, 1.0, 1.0]));
    }

    #[test]
    fn a_large_model_learns_more_slowly() {
        let rates = [1_000, 8_000_000, 1 << 40].map(|it| Optimizer::usual(it, false).lr);
        assert_eq!(rates, [MOST_RATE, 1e-4, LEAST_RATE]);
    }
}
