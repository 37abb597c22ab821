//! Spreads the tasks of a run's launches over threads.
//!
//! The caller works too, and never waits for a helper that has claimed nothing. Helpers stay awake
//! between the launches of a run, since waking a thread takes longer than a small launch.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use rayon::ThreadPool;

use super::{Helpers, Threads};
use crate::float_mode::KernelFloatMode;

/// How long a thread with nothing to do stays awake.
const PATIENCE: Duration = Duration::from_micros(200);

/// A claim takes this fraction of one thread's share of the tasks that are left. So claims are few
/// and contiguous at first, and single tasks even out the end.
const CLAIMS_PER_SHARE: u64 = 4;

/// The launches of one run.
pub(crate) trait Launches: Send + Sync + 'static {
    /// No two calls at the same time have the same `worker`.
    fn run(&self, launch: usize, tasks: Range<u64>, worker: usize);
}

/// The threads of one run. `W` may outlive this, but is called only during [`Self::launch`].
pub(crate) struct Team<'a, W> {
    threads: &'a Threads,
    pool: OnceCell<Option<Arc<ThreadPool>>>,
    board: Arc<Board<W>>,
}

/// The tasks of all launches are numbered in one sequence, so that a late helper can never claim
/// a task of one launch and take it for one of the next.
struct Board<W> {
    work: W,
    caller: Thread,
    /// The current launch and the number of its first task. They stay while a claim is unfinished.
    launch: AtomicUsize,
    first: AtomicU64,
    posted: AtomicU64,
    claimed: AtomicU64,
    finished: AtomicU64,
    /// For each worker but the caller, whether a helper has that number or is on its way.
    is_taken: Vec<AtomicBool>,
    is_over: AtomicBool,
}

impl<'a, W: Launches> Team<'a, W> {
    pub fn new(threads: &'a Threads, work: W) -> Self {
        let board = Board {
            work,
            caller: thread::current(),
            launch: 0.into(),
            first: 0.into(),
            posted: 0.into(),
            claimed: 0.into(),
            finished: 0.into(),
            is_taken: (1..threads.count()).map(|_| false.into()).collect(),
            is_over: false.into(),
        };
        Self { threads, pool: OnceCell::new(), board: Arc::new(board) }
    }

    pub fn work(&self) -> &W {
        &self.board.work
    }

    /// Returns when all `tasks` have ended.
    pub fn launch(&mut self, launch: usize, tasks: u64) {
        let board = &self.board;
        if tasks < 2 || self.threads.count == 1 {
            return board.run(launch, 0..tasks, 0);
        }
        board.launch.store(launch, SeqCst);
        board.first.store(board.posted.load(SeqCst), SeqCst);
        let end = board.posted.fetch_add(tasks, SeqCst) + tasks;
        if let Helpers::Borrowed(fork_join) = &self.threads.helpers {
            let workers = AtomicUsize::new(0);
            let count = self.threads.count;
            fork_join(count, &|| match workers.fetch_add(1, SeqCst) {
                worker if worker < count => board.drain(worker),
                _ => {}
            });
        }
        if let Some(pool) = self.pool.get_or_init(|| self.threads.pool()) {
            for (helper, is_taken) in board.is_taken.iter().enumerate().take(tasks as usize - 1) {
                if !is_taken.swap(true, SeqCst) {
                    let board = Arc::clone(board);
                    pool.spawn(move || board.help(helper));
                }
            }
        }
        board.drain(0);
        while !spin_until(|| board.finished.load(SeqCst) == end) {
            thread::park();
        }
    }
}

impl<W> Drop for Team<'_, W> {
    fn drop(&mut self) {
        self.board.is_over.store(true, SeqCst);
    }
}

impl<W: Launches> Board<W> {
    fn help(&self, helper: usize) {
        let has_tasks = || self.claimed.load(SeqCst) < self.posted.load(SeqCst);
        loop {
            self.drain(helper + 1);
            spin_until(|| has_tasks() || self.is_over.load(SeqCst));
            if !has_tasks() {
                self.is_taken[helper].store(false, SeqCst);
                // The caller may have posted tasks just now, and counted on this helper.
                if !has_tasks() || self.is_taken[helper].swap(true, SeqCst) {
                    return;
                }
            }
        }
    }

    fn drain(&self, worker: usize) {
        while let Some(Range { start, end }) = self.claim() {
            let (launch, first) = (self.launch.load(SeqCst), self.first.load(SeqCst));
            self.run(launch, start - first..end - first, worker);
            let finished = self.finished.fetch_add(end - start, SeqCst) + (end - start);
            if worker != 0 && finished == self.posted.load(SeqCst) {
                self.caller.unpark();
            }
        }
    }

    fn claim(&self) -> Option<Range<u64>> {
        let posted = self.posted.load(SeqCst);
        let claims = CLAIMS_PER_SHARE * (self.is_taken.len() as u64 + 1);
        let end_from = |start| start + u64::div_ceil(posted - start, claims);
        let advance = |start| (start < posted).then(|| end_from(start));
        let start = self.claimed.fetch_update(SeqCst, SeqCst, advance).ok()?;
        Some(start..end_from(start))
    }

    fn run(&self, launch: usize, tasks: Range<u64>, worker: usize) {
        let _mode = KernelFloatMode::enter();
        self.work.run(launch, tasks, worker);
    }
}

/// Whether `is_done` came true within [`PATIENCE`].
fn spin_until(is_done: impl Fn() -> bool) -> bool {
    const SPINS_BETWEEN_YIELDS: usize = 64;
    let mut started = None;
    loop {
        for _ in 0..SPINS_BETWEEN_YIELDS {
            if is_done() {
                return true;
            }
            std::hint::spin_loop();
        }
        if started.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
            return false;
        }
        // With more threads than cores, the one that we wait for may need this core.
        thread::yield_now();
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;
    use std::sync::Barrier;

    use super::*;

    fn flushes_subnormals() -> bool {
        (black_box(f32::MIN_POSITIVE) * 0.5).to_bits() == 0
    }

    /// No task ends until all have begun, so each has a thread of its own.
    struct Rendezvous {
        barrier: Barrier,
        flushing: AtomicUsize,
    }

    impl Launches for Rendezvous {
        fn run(&self, _: usize, _: Range<u64>, _: usize) {
            self.flushing.fetch_add(flushes_subnormals().into(), SeqCst);
            self.barrier.wait();
        }
    }

    #[test]
    fn every_thread_flushes_subnormals_in_a_task_and_only_there() {
        const COUNT: usize = 7;
        let threads = Threads::new(COUNT).unwrap();
        let rendezvous = Rendezvous { barrier: Barrier::new(COUNT), flushing: 0.into() };
        let mut team = Team::new(&threads, rendezvous);
        team.launch(0, COUNT as u64);
        // The helpers have gone to sleep by the second launch.
        thread::sleep(10 * PATIENCE);
        team.launch(1, COUNT as u64);
        assert_eq!(team.board.work.flushing.load(SeqCst), 2 * COUNT);
        drop(team);

        let helpers = threads.pool().unwrap().broadcast(|_| flushes_subnormals());
        assert_eq!((flushes_subnormals(), helpers), (false, vec![false; COUNT - 1]));
    }

    #[test]
    fn borrowed_threads_share_a_launch() {
        const COUNT: usize = 3;
        let fork_join = |count, work: &(dyn Fn() + Sync)| {
            thread::scope(|scope| (0..count).for_each(|_| drop(scope.spawn(work))));
        };
        let threads = Threads::borrowed(COUNT, Box::new(fork_join)).unwrap();
        let rendezvous = Rendezvous { barrier: Barrier::new(COUNT), flushing: 0.into() };
        let mut team = Team::new(&threads, rendezvous);
        team.launch(0, COUNT as u64);
        assert_eq!(team.board.work.flushing.load(SeqCst), COUNT);
    }
}
