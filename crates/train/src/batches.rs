//! Which samples each step takes. That depends on the seed and the epoch alone.

use std::ops::Range;

use fastrand::Rng;
use itertools::Itertools;

/// Samples are sorted by length within this many batches: enough to leave little padding, and few
/// enough that they meet others in each epoch.
const BATCHES_IN_POOL: usize = 32;

/// The positions of the samples in each batch of an epoch.
pub fn of_epoch(lengths: &[usize], size: usize, seed: u64, epoch: usize) -> Vec<Vec<usize>> {
    let mut random = Rng::with_seed(Rng::with_seed(seed).u64(..) ^ epoch as u64);
    let mut order = (0..lengths.len()).collect_vec();
    random.shuffle(&mut order);
    for pool in order.chunks_mut(size.saturating_mul(BATCHES_IN_POOL)) {
        pool.sort_by_key(|&sample| lengths[sample]);
    }
    let mut batches = order.chunks(size).map(<[_]>::to_vec).collect_vec();
    random.shuffle(&mut batches);
    batches
}

/// The batches of these epochs that may need the most memory: the fullest with the longest sample,
/// and the one with the most padded elements.
pub fn largest(lengths: &[usize], size: usize, seed: u64, epochs: Range<usize>) -> Vec<Vec<usize>> {
    /// Later ones hardly hold a larger batch.
    const MOST_EPOCHS: usize = 16;
    let all =
        epochs.take(MOST_EPOCHS).flat_map(|it| of_epoch(lengths, size, seed, it)).collect_vec();
    let longest = |batch: &[usize]| batch.iter().map(|&it| lengths[it]).max().unwrap_or(0);
    let by_length = all.iter().max_by_key(|it| (longest(it), it.len()));
    let by_area = all.iter().max_by_key(|it| (longest(it) * it.len(), longest(it)));
    by_length.into_iter().chain(by_area).dedup().cloned().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_epoch_has_each_sample_once_beside_others_of_its_length() {
        let lengths = (0..1001).map(|it| it * 7 % 1001).collect_vec();
        let batches = of_epoch(&lengths, 8, 0, 0);
        assert!(batches.iter().flatten().copied().sorted().eq(0..1001));
        let longest = |batch: &Vec<usize>| batch.iter().map(|&it| lengths[it]).max().unwrap();
        let padded: usize = batches.iter().map(|batch| longest(batch) * batch.len()).sum();
        assert!(padded < lengths.iter().sum::<usize>() * 21 / 20);
    }

    #[test]
    fn the_longest_sample_need_not_be_in_the_widest_batch() {
        assert_eq!(largest(&[1, 9, 7, 2, 8], 2, 0, 0..3), [vec![1], vec![2, 4]]);
        assert!(largest(&[1, 9], 2, 0, 3..3).is_empty());
    }

    #[test]
    fn each_seed_and_epoch_has_an_order_of_its_own() {
        let orders = [(0, 0), (0, 0), (0, 1), (1, 0)].map(|(s, e)| of_epoch(&[5; 50], 4, s, e));
        assert_eq!((orders[0] == orders[1], orders.iter().unique().count()), (true, 3));
    }
}
