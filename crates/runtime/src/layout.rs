//! A plan's sizes and its workspace for the dims of one run. Nothing here depends on the device.

use std::cmp::Reverse;
use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, Mutex, PoisonError};

use gradfuse_ir::plan::{ALIGNMENT, Buffer, Launch, Plan, Storage, Turns, WORKSPACE_MARGIN};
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
    /// Those of a repeated launch hold for its first turn.
    launches: Vec<LaunchSizes>,
}

/// Saves working out the sizes when they are those of the last run.
#[derive(Default)]
pub struct LastLayout(Mutex<Option<Arc<Layout>>>);

pub struct Output {
    pub shape: Vec<usize>,
    pub bytes: usize,
}

#[derive(Clone)]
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
        let launches = plan.launches.iter().enumerate().map(|(position, launch)| {
            let Some(repeat) = plan.repeat_of(position) else {
                return launch_sizes(launch, &bindings);
            };
            let mut first = bindings.clone();
            bind_turn(&repeat.turns, 0, &mut first)?;
            launch_sizes(launch, &first)
        });
        let launches = launches.collect::<Result<_>>()?;
        let live_buffers = plan.buffers.iter().enumerate().filter_map(|(position, buffer)| {
            live_buffer(plan, position, buffer, &bindings, workers).transpose()
        });
        let (places, workspace_bytes) = live_buffers
            .collect::<Result<_>>()
            .and_then(|live_buffers| first_fit(live_buffers, plan.buffers.len()))
            .map_err(|error| error.context("the workspace"))?;

        let record = plan.buffers.iter().position(|it| matches!(it.storage, Storage::Failures));
        let failure_record = record.map_or(0..0, |position| places[position].clone());
        Ok(Self { bindings, workers, outputs, places, workspace_bytes, failure_record, launches })
    }

    /// Visits each launch of a run in order, by its position in the plan.
    pub fn walk(
        &self,
        plan: &Plan,
        mut visit: impl FnMut(usize, &LaunchSizes) -> Result<()>,
    ) -> Result<()> {
        let mut next = 0;
        for repeat in &plan.repeats {
            (next..repeat.launches.start).try_for_each(|it| visit(it, &self.launches[it]))?;
            next = repeat.launches.end;
            // A step of a scan is brief, so only the sizes that change are worked out again.
            let varying = |dim| repeat.turns.vary(dim).then_some(dim);
            let body = repeat.launches.clone().map(|position| {
                let Launch { sizes, tasks, .. } = &plan.launches[position];
                let sizes: Vec<_> = sizes.iter().map(varying).collect();
                (position, sizes, varying(tasks), self.launches[position].clone())
            });
            let mut body: Vec<_> = body.collect();
            for_each_turn(&repeat.turns, &self.bindings, |bindings| {
                body.iter_mut().try_for_each(|(position, sizes, tasks, sized)| {
                    for (size, dim) in sized.sizes.iter_mut().zip(sizes) {
                        *size = dim.map_or(Ok(*size), |dim| evaluate(dim, bindings))?;
                    }
                    sized.tasks = tasks.map_or(Ok(sized.tasks), |dim| count(dim, bindings))?;
                    visit(*position, sized)
                })
            })?;
        }
        (next..plan.launches.len()).try_for_each(|it| visit(it, &self.launches[it]))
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

pub fn for_each_turn(
    turns: &Turns,
    bindings: &Bindings,
    mut visit: impl FnMut(&Bindings) -> Result<()>,
) -> Result<()> {
    let mut own = bindings.clone();
    (0..evaluate(&turns.count, bindings)?).try_for_each(|turn| {
        bind_turn(turns, turn, &mut own)?;
        visit(&own)
    })
}

fn bind_turn(turns: &Turns, turn: i64, bindings: &mut Bindings) -> Result<()> {
    let bound = turns.bind(turn, bindings);
    bound.ok_or_else(|| Error::Limit(format!("a tile's size overflows for {bindings:?}")))
}

/// The greatest value that `dim` has in any turn of a launch.
pub fn greatest(plan: &Plan, launch: usize, dim: &Dim, bindings: &Bindings) -> Result<u64> {
    let Some(repeat) = plan.repeat_of(launch).filter(|it| it.turns.vary(dim)) else {
        return count(dim, bindings);
    };
    let mut most = 0;
    for_each_turn(&repeat.turns, bindings, |it| count(dim, it).map(|own| most = most.max(own)))?;
    Ok(most)
}

pub fn count(dim: &Dim, bindings: &Bindings) -> Result<u64> {
    Ok(evaluate(dim, bindings)?.max(0) as u64)
}

fn output(ty: &Type, bindings: &Bindings) -> Result<Output> {
    let shape = concrete_shape(&ty.shape, bindings)?;
    let bytes = shape.iter().fold(ty.dtype.size(), |bytes, &length| bytes.saturating_mul(length));
    Ok(Output { shape, bytes: addressable(bytes)? })
}

fn live_buffer(
    plan: &Plan,
    position: usize,
    buffer: &Buffer,
    bindings: &Bindings,
    workers: usize,
) -> Result<Option<LiveBuffer>> {
    let (launches, copies) = match buffer.storage {
        Storage::Input(_) | Storage::Output(_) | Storage::Constant(_) | Storage::Kept(_) => {
            return Ok(None);
        }
        Storage::Workspace { ref launches } => (launches.clone(), 1),
        Storage::Scratch { launch } => {
            let tasks = greatest(plan, launch, &plan.launches[launch].tasks, bindings)?;
            (launch..=launch, workers.min(tasks as usize))
        }
        Storage::Failures => (0..=usize::MAX, 1),
    };
    let elements = greatest(plan, *launches.start(), &buffer.elements, bindings)? as usize;
    let bytes = addressable(elements.saturating_mul(buffer.dtype.size()).saturating_mul(copies))?;
    Ok(Some(LiveBuffer { buffer: position, bytes, launches }))
}

fn launch_sizes(launch: &Launch, bindings: &Bindings) -> Result<LaunchSizes> {
    let sizes = launch.sizes.iter().map(|size| evaluate(size, bindings)).collect::<Result<_>>()?;
    Ok(LaunchSizes { sizes, tasks: count(&launch.tasks, bindings)? })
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
