//! The threads that programs run on.

mod team;

use std::sync::{Arc, Mutex, PoisonError};
use std::{mem, process};

use gradfuse_ir::{Error, Result, ensure};
use rayon::{ThreadPool, ThreadPoolBuilder};

pub(crate) use team::{Launches, Team};

const MAX_THREADS: usize = 1024;

/// That of a main thread, so that a kernel's locals fit wherever it runs.
const STACK_BYTES: usize = 8 << 20;

/// Calls the work once on each of at most so many threads, and waits for them all.
pub type ForkJoin = dyn Fn(usize, &(dyn Fn() + Sync)) + Send + Sync;

/// Any number of runs may share them at once.
pub struct Threads {
    count: usize,
    helpers: Helpers,
}

enum Helpers {
    None,
    Own(Mutex<Started>),
    Borrowed(Box<ForkJoin>),
}

/// A forked child has none of its parent's threads, and starts its own.
struct Started {
    pool: Arc<ThreadPool>,
    process: u32,
}

impl Threads {
    /// `count` includes the thread that calls a program.
    pub fn new(count: usize) -> Result<Self> {
        Self::with(count, || Started::new(count).map(Mutex::new).map(Helpers::Own))
    }

    /// The threads of a host library. They spin for a while after its own work, so that threads of
    /// ours would have to share their cores.
    pub fn borrowed(count: usize, fork_join: Box<ForkJoin>) -> Result<Self> {
        Self::with(count, || Ok(Helpers::Borrowed(fork_join)))
    }

    fn with(count: usize, helpers: impl FnOnce() -> Result<Helpers>) -> Result<Self> {
        ensure!(
            (1..=MAX_THREADS).contains(&count),
            "expected 1 to {MAX_THREADS} threads, got {count}"
        );
        Ok(Self { count, helpers: if count > 1 { helpers()? } else { Helpers::None } })
    }

    /// With the one that calls.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Shares out work that is no kernel.
    pub(crate) fn for_each<I: ExactSizeIterator + Send>(
        &self,
        items: I,
        work: impl Fn(I::Item) + Sync,
    ) {
        let helpers_wanted = items.len().min(self.count).saturating_sub(1);
        let items = Mutex::new(items);
        let next = || items.lock().unwrap_or_else(PoisonError::into_inner).next();
        let drain = || std::iter::from_fn(next).for_each(&work);
        let Some(helpers) = self.pool() else { return drain() };
        helpers.in_place_scope(|scope| {
            (0..helpers_wanted).for_each(|_| scope.spawn(|_| drain()));
            drain();
        });
    }

    /// Without it the caller works alone, which gives the same results.
    fn pool(&self) -> Option<Arc<ThreadPool>> {
        let Helpers::Own(started) = &self.helpers else { return None };
        let mut started = started.lock().unwrap_or_else(PoisonError::into_inner);
        if started.is_inherited() {
            *started = Started::new(self.count).ok()?;
        }
        Some(Arc::clone(&started.pool))
    }
}

impl Started {
    fn new(count: usize) -> Result<Self> {
        let builder = ThreadPoolBuilder::new()
            .num_threads(count - 1)
            .stack_size(STACK_BYTES)
            .thread_name(|number| format!("gradfuse-{number}"));
        let refusal = |error| Error::Limit(format!("cannot start {count} threads: {error}"));
        Ok(Self { pool: Arc::new(builder.build().map_err(refusal)?), process: process::id() })
    }

    fn is_inherited(&self) -> bool {
        self.process != process::id()
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        // Stopping the parent's threads would take locks that they may have held at the fork.
        if self.is_inherited() {
            mem::forget(Arc::clone(&self.pool));
        }
    }
}
