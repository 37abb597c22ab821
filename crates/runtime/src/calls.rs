//! Calls the kernels of a plan on the host.

use std::ops::Range;
use std::sync::Arc;

use gradfuse_ir::plan::Plan;

use crate::layout::Layout;
use crate::loader::{Code, Entry};
use crate::threads::Launches;

/// Stands for an empty tensor, of which kernels may read one element.
static NOTHING: u64 = 0;

/// The arguments of every launch of a run.
pub struct Calls {
    /// For each launch, its kernel and the position of its first pointer.
    entries: Vec<(Entry, usize)>,
    pointers: Vec<*mut u8>,
    layout: Arc<Layout>,
}

impl Calls {
    /// `addresses` are those of the plan's buffers. They and `code` must outlast the launches.
    pub fn new(plan: &Plan, code: &Code, addresses: &[*mut u8], layout: &Arc<Layout>) -> Self {
        let mut pointers = Vec::new();
        let entries = plan.launches.iter().map(|launch| {
            let first = pointers.len();
            pointers.extend(launch.buffers.iter().map(|buffer| addresses[buffer.0 as usize]));
            (code.entry(launch.kernel), first)
        });
        Self { entries: entries.collect(), pointers, layout: layout.clone() }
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
        let (pointers, sizes) = (&self.pointers[first..], &self.layout.launches[launch].sizes);
        // With few tasks, there is scratch memory only for each of those.
        let has_few = self.layout.launches[launch].tasks < self.layout.workers as u64;
        for task in tasks {
            let worker = if has_few { task as usize } else { worker };
            // SAFETY: a team calls this only during a launch, while its maker holds the code and
            // the buffers. Those have the sizes that the plan asks for.
            unsafe { entry(pointers.as_ptr(), sizes.as_ptr(), task as i64, worker as i64) };
        }
    }
}
