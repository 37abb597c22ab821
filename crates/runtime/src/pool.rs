//! Recycles the pages of outputs and workspaces, since faulting in fresh ones costs more than most
//! kernels do.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use gradfuse_ir::{Error, Result};
use memmap2::MmapMut;

use crate::available::available_bytes;

pub const PAGE: usize = 4 << 10;
pub const HUGE_PAGE: usize = 2 << 20;

/// Asking the system how much memory is left takes longer than mapping less than this does.
const WORTH_ASKING: usize = 32 << 20;

/// The idle pages may be this many times what the largest run took, until that proves too few.
const IDLE_RUNS: usize = 2;

/// Idle pages go back once so many runs have had no use for their size. That doubles each time it
/// proves too few, up to the second number.
const PATIENCE: RangeInclusive<u64> = 16..=1024;

#[derive(Default)]
pub struct Pool {
    idle: Mutex<Idle>,
}

#[derive(Default)]
struct Idle {
    /// By capacity, then by the time of their return.
    pages: BTreeMap<(usize, u64), Pages>,
    clock: u64,
    bytes: usize,
    limit: usize,
    /// The bytes that buffers hold.
    in_use: usize,
    has_unmapped: bool,
    runs: u64,
    /// For each capacity, the last run at which such pages came or went.
    last_used: BTreeMap<usize, u64>,
    /// How often a run has had to map pages after some had expired.
    regrets: u32,
    has_expired: bool,
}

/// Page-aligned bytes of any value. They go back to their pool, if it still exists, when dropped.
pub struct PooledBuffer {
    pages: Option<Pages>,
    length: usize,
    pool: Weak<Pool>,
}

struct Pages {
    mapping: MmapMut,
    start: usize,
    capacity: usize,
    /// Whether they last served as a workspace, and not as an output.
    is_workspace: bool,
}

/// The buffers of a run did not fit.
pub struct Shortage {
    /// The position of the largest request.
    pub largest: usize,
    pub error: Error,
}

impl Pool {
    /// The one of all host programs, for as long as any is loaded.
    pub fn shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<Pool>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        let pool = shared.upgrade().unwrap_or_default();
        *shared = Arc::downgrade(&pool);
        pool
    }

    /// Like [`Self::take`], and then a workspace. That is only borrowed for the run, so the pages of
    /// a larger one serve too. Programs that take turns, as a loss and its gradient do, then share one.
    pub fn take_with_workspace(
        self: &Arc<Self>,
        outputs: &[usize],
        workspace: usize,
    ) -> Result<Vec<PooledBuffer>, Shortage> {
        self.idle().expire();
        let pages = self.idle().take_workspace(workspace);
        let mut buffers = self.take_all(&[outputs, &[workspace]].concat(), pages)?;
        let pages = buffers.last_mut().and_then(|workspace| workspace.pages.as_mut());
        pages.expect("the workspace has pages").is_workspace = true;
        Ok(buffers)
    }

    /// Takes all buffers of a run at once: pages count as used only when they are touched, so buffers
    /// that fit one by one may not fit together.
    pub fn take(self: &Arc<Self>, lengths: &[usize]) -> Result<Vec<PooledBuffer>, Shortage> {
        self.idle().expire();
        self.take_all(lengths, None)
    }

    /// The `last` buffer may have its pages already.
    fn take_all(
        self: &Arc<Self>,
        lengths: &[usize],
        last: Option<Pages>,
    ) -> Result<Vec<PooledBuffer>, Shortage> {
        self.try_take(lengths, last).map_err(|reason| {
            let largest = (0..lengths.len()).max_by_key(|&it| lengths[it]).unwrap_or_default();
            let (bytes, total) = (lengths[largest], sum(lengths.iter().copied()));
            let message = format!("needs {bytes} bytes of memory, and the whole run {total}");
            Shortage { largest, error: Error::Limit(format!("{message}, but {reason}")) }
        })
    }

    pub fn take_one(self: &Arc<Self>, length: usize) -> Result<PooledBuffer> {
        Ok(self.take(&[length]).map_err(|shortage| shortage.error)?.remove(0))
    }

    fn try_take(
        self: &Arc<Self>,
        lengths: &[usize],
        mut last: Option<Pages>,
    ) -> Result<Vec<PooledBuffer>, String> {
        let mut buffers: Vec<_> = {
            let mut idle = self.idle();
            let pool = || Arc::downgrade(self);
            let buffer = |(at, &length)| {
                let pages = last.take_if(|_| at + 1 == lengths.len()).or_else(|| idle.take(length));
                PooledBuffer { pages, length, pool: pool() }
            };
            lengths.iter().enumerate().map(buffer).collect()
        };
        let missing = buffers.iter().filter(|buffer| buffer.pages.is_none());
        let is_short = missing.clone().next().is_some();
        self.make_room(sum(missing.map(|buffer| buffer.length)))?;
        for buffer in buffers.iter_mut().filter(|buffer| buffer.pages.is_none()) {
            let pages = Pages::map(capacity_for(buffer.length));
            buffer.pages = Some(pages.map_err(|error| format!("mapping it failed: {error}"))?);
            self.idle().in_use += capacity_for(buffer.length);
        }
        let taken =
            sum(buffers.iter().flat_map(|buffer| &buffer.pages).map(|pages| pages.capacity));
        let mut idle = self.idle();
        idle.limit = idle.limit.max(taken * IDLE_RUNS);
        // The caller keeps the outputs of many runs again and again, as the layers of a network do.
        if is_short && idle.has_unmapped {
            idle.limit = idle.limit.max(idle.in_use);
        }
        if is_short && std::mem::take(&mut idle.has_expired) {
            idle.regrets = (idle.regrets + 1).min(PATIENCE.end().ilog2());
        }
        idle.runs += 1;
        drop(idle);
        Ok(buffers)
    }

    fn make_room(&self, bytes: usize) -> Result<(), String> {
        if bytes < WORTH_ASKING || bytes <= available_bytes() {
            return Ok(());
        }
        self.idle().shrink_to(0);
        match available_bytes() {
            available if available < bytes => Err(format!("only {available} are available")),
            _ => Ok(()),
        }
    }

    fn idle(&self) -> MutexGuard<'_, Idle> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Idle {
    /// The smallest pages that hold `length` and waste at most half.
    fn take(&mut self, length: usize) -> Option<Pages> {
        let capacity = capacity_for(length);
        let (&key, _) = self.pages.range((capacity, 0)..=(2 * capacity, u64::MAX)).next()?;
        self.last_used.insert(key.0, self.runs);
        self.in_use += key.0;
        self.remove(key).map(|pages| Pages { is_workspace: false, ..pages })
    }

    /// The smallest workspace that holds `length`. If none does, a smaller one makes way for it.
    fn take_workspace(&mut self, length: usize) -> Option<Pages> {
        let mut all =
            self.pages.iter().filter(|(_, pages)| pages.is_workspace).map(|(&key, _)| key);
        let key = all.clone().find(|key| key.0 >= length).or(all.next_back())?;
        let pages = self.remove(key).filter(|pages| pages.capacity >= length)?;
        self.in_use += pages.capacity;
        if pages.capacity <= 2 * capacity_for(length) {
            self.last_used.insert(pages.capacity, self.runs);
        }
        Some(pages)
    }

    fn put(&mut self, pages: Pages) {
        self.clock += 1;
        self.bytes += pages.capacity;
        self.in_use -= pages.capacity;
        let last_used = self.last_used.entry(pages.capacity).or_insert(self.runs);
        if !pages.is_workspace {
            *last_used = self.runs;
        }
        self.pages.insert((pages.capacity, self.clock), pages);
        self.shrink_to(self.limit);
    }

    /// Unmaps the pages of the sizes that runs no longer need.
    fn expire(&mut self) {
        let patience = (PATIENCE.start() << self.regrets).min(*PATIENCE.end());
        let is_stale = |_: &usize, run: &mut u64| *run + patience < self.runs;
        for (capacity, _) in self.last_used.extract_if(.., is_stale) {
            for _ in self.pages.extract_if((capacity, 0)..=(capacity, u64::MAX), |_, _| true) {
                self.bytes -= capacity;
                self.has_expired = true;
            }
        }
    }

    /// Unmaps the pages that have been idle longest.
    fn shrink_to(&mut self, bytes: usize) {
        while self.bytes > bytes
            && let Some(&oldest) = self.pages.keys().min_by_key(|(_, returned)| returned)
        {
            self.remove(oldest);
            self.has_unmapped = true;
        }
    }

    fn remove(&mut self, key: (usize, u64)) -> Option<Pages> {
        self.pages.remove(&key).inspect(|pages| self.bytes -= pages.capacity)
    }
}

impl Pages {
    fn map(capacity: usize) -> std::io::Result<Self> {
        if capacity < HUGE_PAGE {
            return Ok(Self {
                mapping: MmapMut::map_anon(capacity)?,
                start: 0,
                capacity,
                is_workspace: false,
            });
        }
        let mapping = MmapMut::map_anon(capacity + HUGE_PAGE)?;
        let start = mapping.as_ptr().align_offset(HUGE_PAGE);
        // A system without huge pages refuses the hint, and loses only speed.
        #[cfg(target_os = "linux")]
        let _ = mapping.advise_range(memmap2::Advice::HugePage, start, capacity);
        Ok(Self { mapping, start, capacity, is_workspace: false })
    }
}

impl AsRef<[u8]> for PooledBuffer {
    fn as_ref(&self) -> &[u8] {
        let pages = self.pages.as_ref().expect("a buffer has pages until it is dropped");
        &pages.mapping[pages.start..][..self.length]
    }
}

impl AsMut<[u8]> for PooledBuffer {
    fn as_mut(&mut self) -> &mut [u8] {
        let pages = self.pages.as_mut().expect("a buffer has pages until it is dropped");
        &mut pages.mapping[pages.start..][..self.length]
    }
}

impl Drop for PooledBuffer {
    fn drop(&mut self) {
        if let (Some(pages), Some(pool)) = (self.pages.take(), self.pool.upgrade()) {
            pool.idle().put(pages);
        }
    }
}

/// Even an empty buffer gets a page, since kernels may read one element of it.
fn capacity_for(length: usize) -> usize {
    length.max(1).next_multiple_of(if length < HUGE_PAGE { PAGE } else { HUGE_PAGE })
}

fn sum(sizes: impl Iterator<Item = usize>) -> usize {
    sizes.fold(0, usize::saturating_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take(pool: &Arc<Pool>, length: usize) -> PooledBuffer {
        pool.take_one(length).unwrap()
    }

    /// Fresh pages hold zeros, so a mark tells those that were recycled.
    fn is_recycled(first: usize, second: usize) -> bool {
        let pool = Arc::default();
        take(&pool, first).as_mut()[0] = 1;
        take(&pool, second).as_ref()[0] == 1
    }

    #[test]
    fn pages_serve_again_if_they_hold_the_length_and_waste_at_most_half() {
        let recycled = [9, 8, 4, 3].map(|pages| is_recycled(8 * PAGE, pages * PAGE));
        assert_eq!(recycled, [false, true, true, false]);
    }

    #[test]
    fn idle_pages_are_bounded_by_the_largest_run() {
        let pool = Arc::default();
        let held: Vec<_> = (0..10).map(|_| take(&pool, 3 * PAGE)).collect();
        drop(held);
        assert_eq!(pool.idle().bytes, IDLE_RUNS * 3 * PAGE);
    }

    #[test]
    fn pages_that_were_missed_are_kept_the_next_time() {
        let pool = Arc::default();
        for _ in 0..3 {
            drop((0..10).map(|_| take(&pool, 3 * PAGE)).collect::<Vec<_>>());
        }
        assert_eq!(pool.idle().bytes, 10 * 3 * PAGE);
    }

    #[test]
    fn pages_go_back_once_runs_stop_needing_them() {
        let pool = Arc::default();
        let after_large_and = |small_runs| {
            drop(take(&pool, 100 * PAGE));
            (0..small_runs).for_each(|_| drop(take(&pool, PAGE)));
            pool.idle().bytes / PAGE
        };
        // The last time they were missed, and so are kept longer.
        assert_eq!([10, 20, 20].map(after_large_and), [101, 1, 101]);
    }

    #[test]
    fn runs_share_the_largest_workspace_for_as_long_as_one_needs_it() {
        let pool = Arc::<Pool>::default();
        let idle_after = |workspaces: &[usize]| {
            let run = |&pages: &usize| drop(pool.take_with_workspace(&[], pages * PAGE).ok());
            workspaces.iter().for_each(run);
            pool.idle().bytes / PAGE
        };
        assert_eq!(idle_after(&[10, 100].repeat(30)), 100);
        assert_eq!(idle_after(&[10; 30]), 10);
    }

    #[test]
    fn a_large_block_starts_on_a_huge_page() {
        let buffer = take(&Arc::default(), HUGE_PAGE + 1);
        let bytes = buffer.as_ref();
        assert_eq!((bytes.as_ptr().addr() % HUGE_PAGE, bytes.len()), (0, HUGE_PAGE + 1));
    }
}
