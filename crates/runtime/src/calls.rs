//! Calls the kernels of a plan on the host.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};

use gradfuse_ir::plan::Plan;

use crate::layout::LaunchSizes;
use crate::loader::{Code, Entry};
use crate::threads::{Launches, Team, Threads};

/// Stands for an empty tensor, of which kernels may read one element.
static NOTHING: u64 = 0;

/// Starts the launches of one run.
pub struct Launcher<'a> {
    team: Team<'a, Calls>,
    workers: usize,
}

/// The arguments of the launches. The team publishes those that change along with the tasks.
struct Calls {
    /// For each launch, its kernel and the position of its first pointer.
    entries: Vec<(Entry, usize)>,
    pointers: Vec<*mut u8>,
    /// Those of the current launch.
    sizes: Vec<AtomicI64>,
    /// With fewer tasks than workers, there is scratch memory only for each task.
    has_few_tasks: AtomicBool,
}

impl<'a> Launcher<'a> {
    /// `addresses` are those of the plan's buffers. They and `code` must outlast the launches.
    pub fn new(plan: &Plan, code: &Code, addresses: &[*mut u8], threads: &'a Threads) -> Self {
        let mut pointers = Vec::new();
        let entries = plan.launches.iter().map(|launch| {
            let first = pointers.len();
            pointers.extend(launch.buffers.iter().map(|buffer| addresses[buffer.0 as usize]));
            (code.entry(launch.kernel), first)
        });
        let entries = entries.collect();
        let most_sizes = plan.launches.iter().map(|launch| launch.sizes.len()).max().unwrap_or(0);
        let sizes = (0..most_sizes).map(|_| 0.into()).collect();
        let calls = Calls { entries, pointers, sizes, has_few_tasks: false.into() };
        Self { team: Team::new(threads, calls), workers: threads.count() }
    }

    /// Returns when all its tasks have ended.
    pub fn launch(&mut self, launch: usize, LaunchSizes { sizes, tasks }: &LaunchSizes) {
        let calls = self.team.work();
        calls.sizes.iter().zip(sizes).for_each(|(argument, &size)| argument.store(size, Relaxed));
        calls.has_few_tasks.store(*tasks < self.workers as u64, Relaxed);
        self.team.launch(launch, *tasks);
    }
}

/// The address of a buffer that no kernel writes.
pub fn readable(bytes: &[u8]) -> *mut u8 {
    if bytes.is_empty() { (&raw const NOTHING).cast() } else { bytes.as_ptr() }.cast_mut()
}

#[allow(unsafe_code)]
// SAFETY: only kernels follow the pointers, and the tasks of a launch are independent.
unsafe impl Send for Calls {}

#[allow(unsafe_code)]
// SAFETY: as for `Send`.
unsafe impl Sync for Calls {}

impl Launches for Calls {
    #[allow(unsafe_code)]
    fn run(&self, launch: usize, tasks: Range<u64>, worker: usize) {
        let (entry, first) = self.entries[launch];
        let (pointers, has_few) = (&self.pointers[first..], self.has_few_tasks.load(Relaxed));
        for task in tasks {
            let worker = if has_few { task as usize } else { worker };
            // SAFETY: a team calls this only during a launch, while its maker holds the code and
            // the buffers. Those have the sizes that the plan asks for.
            unsafe {
                entry(pointers.as_ptr(), self.sizes.as_ptr().cast(), task as i64, worker as i64)
            };
        }
    }
}
