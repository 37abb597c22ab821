//! A plan's sizes and its workspace for the dims of one run. Nothing here depends on the device.

use std::cmp::Reverse;
use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, Mutex, PoisonError};

use gradfuse_ir::plan::{ALIGNMENT, Buffer, Launch, Plan, Storage, WORKSPACE_MARGIN};
use gradfuse_ir::{Bindings, Dim, Error, Result, Type, concrete_shape};

/// More than any address space, yet small enough to round up and to add margins to.
const MAX_BYTES: usize = 1 << 60;

pub struct Layout {
    pub bindings: Bindings,
    pub workers: usize,
    pub outputs: Vec<Output>,
    /// For each buffer, its bytes in the workspace. The range is empty for those that lie elsewhere.
    pub places: Vec<Range<usize>>,
    pub workspace_bytes: usize,
    /// Empty if there are no checks.
    pub failure_record: Range<usize>,
    pub launches: Vec<LaunchSizes>,
}

/// Saves working out the sizes when they are those of the last run.
#[derive(Default)]
pub struct LastLayout(Mutex<Option<Arc<Layout>>>);

pub struct Output {
    pub shape: Vec<usize>,
    pub bytes: usize,
}

pub struct LaunchSizes {
    pub sizes: Vec<i64>,
    pub tasks: u64,
}

/// A buffer that needs a place in the workspace, and its live range.
struct LiveBuffer {
    buffer: usize,
    bytes: usize,
    launches: RangeInclusive<usize>,
}

impl Layout {
    /// `workers` is how many tasks may run at once.
    pub fn new(plan: &Plan, bindings: Bindings, workers: usize) -> Result<Self> {
        let outputs = plan.signature.outputs.iter().map(|(name, ty)| {
            output(ty, &bindings).map_err(|error| error.context(format_args!("output `{name}`")))
        });
        let outputs = outputs.collect::<Result<_>>()?;
        let launches = plan.launches.iter().map(|launch| launch_sizes(launch, &bindings));
        let launches: Vec<_> = launches.collect::<Result<_>>()?;
        let copies = |launch: usize| workers.min(launches[launch].tasks as usize);
        let live_buffers = plan.buffers.iter().enumerate().filter_map(|(position, buffer)| {
            live_buffer(position, buffer, &bindings, copies).transpose()
        });
        let (places, workspace_bytes) = live_buffers
            .collect::<Result<_>>()
            .and_then(|live_buffers| first_fit(live_buffers, plan.buffers.len()))
            .map_err(|error| error.context("the workspace"))?;

        let record = plan.buffers.iter().position(|it| matches!(it.storage, Storage::Failures));
        let failure_record = record.map_or(0..0, |position| places[position].clone());
        Ok(Self { bindings, workers, outputs, places, workspace_bytes, failure_record, launches })
    }
}

impl LastLayout {
    pub fn get(&self, plan: &Plan, bindings: Bindings, workers: usize) -> Result<Arc<Layout>> {
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match &*last {
            Some(last) if last.bindings == bindings && last.workers == workers => Ok(last.clone()),
            _ => Ok(last.insert(Arc::new(Layout::new(plan, bindings, workers)?)).clone()),
        }
    }
}

pub fn evaluate(dim: &Dim, bindings: &Bindings) -> Result<i64> {
    let overflow = || Error::Limit(format!("the size {dim} overflows for {bindings:?}"));
    dim.evaluate(bindings).ok_or_else(overflow)
}

fn output(ty: &Type, bindings: &Bindings) -> Result<Output> {
    let shape = concrete_shape(&ty.shape, bindings)?;
    let bytes = shape.iter().fold(ty.dtype.size(), |bytes, &length| bytes.saturating_mul(length));
    Ok(Output { shape, bytes: addressable(bytes)? })
}

fn live_buffer(
    position: usize,
    buffer: &Buffer,
    bindings: &Bindings,
    scratch_copies: impl Fn(usize) -> usize,
) -> Result<Option<LiveBuffer>> {
    let (launches, copies) = match buffer.storage {
        Storage::Input(_) | Storage::Output(_) | Storage::Constant(_) | Storage::Kept(_) => {
            return Ok(None);
        }
        Storage::Workspace { ref launches } => (launches.clone(), 1),
        Storage::Scratch { launch } => (launch..=launch, scratch_copies(launch)),
        Storage::Failures => (0..=usize::MAX, 1),
    };
    let elements = evaluate(&buffer.elements, bindings)?.max(0) as usize;
    let bytes = addressable(elements.saturating_mul(buffer.dtype.size()).saturating_mul(copies))?;
    Ok(Some(LiveBuffer { buffer: position, bytes, launches }))
}

fn launch_sizes(launch: &Launch, bindings: &Bindings) -> Result<LaunchSizes> {
    let sizes = launch.sizes.iter().map(|size| evaluate(size, bindings)).collect::<Result<_>>()?;
    Ok(LaunchSizes { sizes, tasks: evaluate(&launch.tasks, bindings)?.max(0) as u64 })
}

/// In the order of their first launches, gives each buffer the lowest gap that holds it. Returns
/// the place of each of the plan's `count` buffers, and the size of the whole.
fn first_fit(
    mut live_buffers: Vec<LiveBuffer>,
    count: usize,
) -> Result<(Vec<Range<usize>>, usize)> {
    live_buffers.sort_by_key(|live| (*live.launches.start(), Reverse(live.bytes)));
    let mut places = vec![0..0; count];
    let mut total = 0;
    // Sorted by place.
    let mut present: Vec<&LiveBuffer> = Vec::new();
    for live in &live_buffers {
        present.retain(|other| other.launches.end() >= live.launches.start());
        let (mut start, mut neighbours_below) = (WORKSPACE_MARGIN, 0);
        for other in present.iter().map(|other| &places[other.buffer]) {
            if start + live.bytes <= other.start {
                break;
            }
            start = other.end.next_multiple_of(ALIGNMENT);
            neighbours_below += 1;
        }
        let end = addressable(start + live.bytes)?;
        places[live.buffer] = start..end;
        present.insert(neighbours_below, live);
        total = total.max(end + WORKSPACE_MARGIN);
    }
    Ok((places, total))
}

fn addressable(bytes: usize) -> Result<usize> {
    match bytes {
        ..=MAX_BYTES => Ok(bytes),
        _ => Err(Error::Limit("it takes more memory than a machine can address".into())),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn live_buffers(requests: &[(usize, usize, usize)]) -> Vec<LiveBuffer> {
        let live = |(buffer, &(bytes, first, more))| LiveBuffer {
            buffer,
            bytes,
            launches: first..=first + more,
        };
        requests.iter().enumerate().map(live).collect()
    }

    #[test]
    fn a_gap_is_filled_before_the_workspace_grows() {
        let requests = [(640, 0, 0), (64, 0, 2), (100, 1, 1), (500, 2, 0), (1, 2, 0)];
        let (places, total) = first_fit(live_buffers(&requests), requests.len()).unwrap();
        let starts: Vec<_> = places.iter().map(|place| place.start - WORKSPACE_MARGIN).collect();
        assert_eq!(starts, [0, 640, 0, 128, 704]);
        assert_eq!(total, 705 + 2 * WORKSPACE_MARGIN);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn buffers_are_aligned_and_apart_while_both_are_in_use(
            requests in prop::collection::vec((0..300usize, 0..8usize, 0..4usize), 0..24)
        ) {
            let (places, total) = first_fit(live_buffers(&requests), requests.len()).unwrap();
            let live_buffers = live_buffers(&requests);
            for (live, place) in live_buffers.iter().zip(&places) {
                prop_assert_eq!((place.len(), place.start % ALIGNMENT), (live.bytes, 0));
                prop_assert!(WORKSPACE_MARGIN <= place.start);
                prop_assert!(place.end + WORKSPACE_MARGIN <= total);
                for (other, theirs) in live_buffers.iter().zip(&places).take(live.buffer) {
                    let meet = live.launches.clone().any(|it| other.launches.contains(&it));
                    let overlap = place.start.max(theirs.start) < place.end.min(theirs.end);
                    prop_assert!(!(meet && overlap), "{place:?} and {theirs:?}");
                }
            }
        }
    }
}
