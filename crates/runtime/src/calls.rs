//! Calls the kernels of a plan on the host.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::time::{Duration, Instant};

use gradfuse_ir::Result;
use gradfuse_ir::plan::Plan;

use crate::layout::{LaunchSizes, Layout};
use crate::loader::{Code, Entry};
use crate::repeats::Strands;
use crate::threads::{Launches, Team, Threads};

/// Stands for an empty tensor, of which kernels may read one element.
static NOTHING: u64 = 0;

/// Starts the launches of one run.
pub struct Launcher<'a> {
    team: Team<'a, Calls>,
    workers: usize,
}

/// The arguments of the launches. The team publishes those that change along with the tasks. To
/// the team, the layout's strands are further launches, numbered after those of the plan.
struct Calls {
    /// For each launch, its kernel and the positions of its pointers.
    entries: Vec<(Entry, Range<usize>)>,
    pointers: Vec<*mut u8>,
    /// For each pointer, the bytes from one worker's copy to the next if strands have copies.
    strides: Vec<usize>,
    layout: Arc<Layout>,
    /// Those of the current launch.
    sizes: Vec<AtomicI64>,
    /// With fewer tasks than workers, there is private memory only for each task.
    has_few_tasks: AtomicBool,
    /// For each launch, if they are timed.
    nanoseconds: Vec<AtomicU64>,
}

impl<'a> Launcher<'a> {
    /// `addresses` are those of the plan's buffers. They and `code` must outlast the launches.
    pub fn new(
        (plan, layout): (&Plan, &Arc<Layout>),
        code: &Code,
        addresses: &[*mut u8],
        threads: &'a Threads,
        is_timed: bool,
    ) -> Self {
        let mut stride_of = vec![0; addresses.len()];
        for Strands { private, stride, .. } in &layout.strands {
            private.iter().for_each(|&buffer| stride_of[buffer] = *stride);
        }
        let (mut pointers, mut strides) = (Vec::new(), Vec::new());
        let entries = plan.launches.iter().map(|launch| {
            let (first, buffers) = (pointers.len(), launch.buffers.iter().map(|it| it.0 as usize));
            pointers.extend(buffers.clone().map(|buffer| addresses[buffer]));
            strides.extend(buffers.map(|buffer| stride_of[buffer]));
            (code.entry(launch.kernel), first..pointers.len())
        });
        let most_sizes = plan.launches.iter().map(|launch| launch.sizes.len()).max().unwrap_or(0);
        let calls = Calls {
            entries: entries.collect(),
            pointers,
            strides,
            layout: layout.clone(),
            sizes: (0..most_sizes).map(|_| 0.into()).collect(),
            has_few_tasks: false.into(),
            nanoseconds: plan.launches.iter().filter(|_| is_timed).map(|_| 0.into()).collect(),
        };
        Self { team: Team::new(threads, calls), workers: threads.count() }
    }

    /// Gives the time of each launch in all its turns, if they are timed.
    pub fn run(mut self) -> Result<Vec<Duration>> {
        let (layout, count, mut next) =
            (self.team.work().layout.clone(), self.team.work().entries.len(), 0);
        for (number, strands) in layout.strands.iter().enumerate() {
            self.launch_all(next..strands.launches.start)?;
            self.post(count + number, strands.count);
            next = strands.launches.end;
        }
        self.launch_all(next..count)?;
        Ok(self
            .team
            .work()
            .nanoseconds
            .iter()
            .map(|it| Duration::from_nanos(it.load(Relaxed)))
            .collect())
    }

    /// All workers share each of these launches.
    pub fn launch_all(&mut self, launches: Range<usize>) -> Result<()> {
        let layout = self.team.work().layout.clone();
        layout.walk(launches, |position, LaunchSizes { sizes, tasks }| {
            let calls = self.team.work();
            calls.sizes.iter().zip(sizes).for_each(|(argument, &it)| argument.store(it, Relaxed));
            let started = calls.start_timer();
            self.post(position, *tasks);
            self.team.work().stop_timer(started, position, 1);
            Ok(())
        })
    }

    fn post(&mut self, launch: usize, tasks: u64) {
        self.team.work().has_few_tasks.store(tasks < self.workers as u64, Relaxed);
        self.team.launch(launch, tasks);
    }
}

impl Calls {
    fn start_timer(&self) -> Option<Instant> {
        (!self.nanoseconds.is_empty()).then(Instant::now)
    }

    /// The time is divided among the `workers` that run their strands at once.
    fn stop_timer(&self, started: Option<Instant>, launch: usize, workers: usize) {
        if let Some(started) = started {
            let share = started.elapsed().as_nanos() as u64 / workers as u64;
            self.nanoseconds[launch].fetch_add(share, Relaxed);
        }
    }

    fn run_strands(&self, strands: &Strands, taken: Range<u64>, worker: usize) {
        let mut pointers = Vec::new();
        for (position, LaunchSizes { sizes, tasks }) in strands.launches_of(taken) {
            let ((entry, own), started) = (&self.entries[position], self.start_timer());
            pointers.clear();
            pointers.extend(
                own.clone().map(|at| self.pointers[at].wrapping_add(worker * self.strides[at])),
            );
            (0..*tasks).for_each(|task| call(*entry, &pointers, sizes.as_ptr(), task, 0));
            self.stop_timer(started, position, strands.workers);
        }
    }
}

#[allow(unsafe_code)]
fn call(entry: Entry, pointers: &[*mut u8], sizes: *const i64, task: u64, worker: usize) {
    // SAFETY: a team calls kernels only during a launch, while its maker holds the code and the
    // buffers. Those have the sizes that the plan asks for.
    unsafe { entry(pointers.as_ptr(), sizes, task as i64, worker as i64) };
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
    fn run(&self, launch: usize, tasks: Range<u64>, worker: usize) {
        let has_few = self.has_few_tasks.load(Relaxed);
        let Some((entry, own)) = self.entries.get(launch) else {
            let strands = &self.layout.strands[launch - self.entries.len()];
            return match has_few {
                true => tasks.for_each(|it| self.run_strands(strands, it..it + 1, it as usize)),
                false => self.run_strands(strands, tasks, worker),
            };
        };
        for task in tasks {
            let worker = if has_few { task as usize } else { worker };
            call(*entry, &self.pointers[own.clone()], self.sizes.as_ptr().cast(), task, worker);
        }
    }
}
