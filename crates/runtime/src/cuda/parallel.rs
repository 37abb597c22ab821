//! A parallel map in a pool of its own. Rayon's global pool has no threads in a forked child.

use std::thread;

use rayon::prelude::*;
use rayon::{ThreadBuilder, ThreadPoolBuilder};

/// The driver's assembler runs on these, and is made for a main thread's stack.
const STACK_BYTES: usize = 8 << 20;

/// Keeps the order. The caller does the work if there is one item, or if threads cannot start.
pub(super) fn map_in_threads<T: Sync, U: Send>(
    items: &[T],
    map: impl Fn(&T) -> U + Sync,
) -> Vec<U> {
    let threads = thread::available_parallelism().map_or(1, usize::from).min(items.len());
    let in_pool = || {
        let builder = ThreadPoolBuilder::new().num_threads(threads).stack_size(STACK_BYTES);
        let all = || items.par_iter().with_max_len(1).map(&map).collect();
        builder.build_scoped(ThreadBuilder::run, |pool| pool.install(all)).ok()
    };
    (threads > 1).then(in_pool).flatten().unwrap_or_else(|| items.iter().map(&map).collect())
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::time::{Duration, Instant};

    use super::*;

    #[test]
    fn items_overlap_and_keep_their_order() {
        let threads = thread::available_parallelism().map_or(1, usize::from).min(2);
        let (started, until) = (AtomicUsize::new(0), Instant::now() + Duration::from_secs(10));
        let results = map_in_threads(&[0, 1, 2, 3, 4], |&item| {
            started.fetch_add(1, Ordering::Relaxed);
            while started.load(Ordering::Relaxed) < threads && Instant::now() < until {
                thread::yield_now();
            }
            (item, thread::current().id())
        });
        let (items, ids): (Vec<_>, HashSet<_>) = results.into_iter().unzip();
        assert_eq!(items, [0, 1, 2, 3, 4]);
        assert!(ids.len() >= threads);
    }
}
