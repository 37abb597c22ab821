//! A parallel map on threads of its own. Rayon's global pool has none in a forked child.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

/// The driver's assembler runs on these, and is made for a main thread's stack.
const STACK_BYTES: usize = 8 << 20;

/// Keeps the order. The caller works too, so one item starts no thread, and a thread that cannot
/// start is not missed.
pub(super) fn map_in_threads<T: Sync, U: Send>(
    items: &[T],
    map: impl Fn(&T) -> U + Sync,
) -> Vec<U> {
    let next = AtomicUsize::new(0);
    let work = || {
        let positions = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        positions.map_while(|at| Some((at, map(items.get(at)?)))).collect::<Vec<_>>()
    };
    let threads = thread::available_parallelism().map_or(1, usize::from).min(items.len());
    let mut results = thread::scope(|scope| {
        let start =
            |_| thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).ok();
        let helpers: Vec<_> = (1..threads).map_while(start).collect();
        let mut results = work();
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|panic| resume_unwind(panic)));
        }
        results
    });
    results.sort_unstable_by_key(|&(at, _)| at);
    results.into_iter().map(|(_, result)| result).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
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
