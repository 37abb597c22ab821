//! Gives each temporary its bytes in the workspace, which it shares with those of other launches.

use std::cmp::Reverse;
use std::ops::{Range, RangeInclusive};

use gradfuse_ir::plan::{ALIGNMENT, Plan, Storage, WORKSPACE_MARGIN};
use gradfuse_ir::{Bindings, Result};

use crate::layout::addressable;
use crate::repeats::{RepeatSizes, Strands, greatest};

pub struct Workspace {
    pub places: Vec<Range<usize>>,
    pub bytes: usize,
    pub strands: Vec<Strands>,
}

/// A buffer that needs a place in the workspace, and its live range.
#[derive(Clone)]
struct LiveBuffer {
    buffer: usize,
    bytes: usize,
    launches: RangeInclusive<usize>,
}

impl Workspace {
    /// `workers` is how many tasks may run at once.
    pub fn of(
        plan: &Plan,
        repeats: &[RepeatSizes],
        bindings: &Bindings,
        workers: usize,
    ) -> Result<Self> {
        let (count, mut shared) = (plan.buffers.len(), live_buffers(plan, bindings, workers)?);
        // What a worker has to itself is laid out first, and the copies of that are one more buffer.
        let (mut blocks, mut all_strands) = (Vec::new(), Vec::new());
        let alone =
            if plan.repeats.is_empty() { Vec::new() } else { live_buffers(plan, bindings, 1)? };
        for repeat in repeats {
            let is_private = |live: &&LiveBuffer| {
                [live.launches.start(), live.launches.end()]
                    .iter()
                    .all(|it| repeat.launches.contains(it))
            };
            let private: Vec<_> = alone.iter().filter(is_private).cloned().collect();
            let buffers = private.iter().map(|live| live.buffer).collect();
            let (places, bytes) = first_fit(private, count)?;
            let stride = bytes.next_multiple_of(ALIGNMENT);
            if let Some(strands) = Strands::of(repeat, workers, buffers, stride)? {
                shared.retain(|live| !is_private(&live));
                shared.push(LiveBuffer {
                    buffer: count + blocks.len(),
                    bytes: stride * strands.workers,
                    launches: repeat.launches.start..=repeat.launches.end - 1,
                });
                blocks.push(places);
                all_strands.push(strands);
            }
        }
        let (mut places, bytes) = first_fit(shared, count + blocks.len())?;
        let starts = places.split_off(count).into_iter().map(|block| block.start);
        for ((strands, within), start) in all_strands.iter().zip(blocks).zip(starts) {
            for &buffer in &strands.private {
                places[buffer] = start + within[buffer].start..start + within[buffer].end;
            }
        }
        Ok(Self { places, bytes, strands: all_strands })
    }
}

fn live_buffers(plan: &Plan, bindings: &Bindings, workers: usize) -> Result<Vec<LiveBuffer>> {
    let mut all = Vec::new();
    for (position, buffer) in plan.buffers.iter().enumerate() {
        let (launches, copies) = match buffer.storage {
            Storage::Input(_) | Storage::Output(_) | Storage::Constant(_) | Storage::Kept(_) => {
                continue;
            }
            Storage::Workspace { ref launches } => (launches.clone(), 1),
            Storage::Scratch { launch } => {
                let tasks = greatest(plan, launch, &plan.launches[launch].tasks, bindings)?;
                (launch..=launch, workers.min(tasks as usize))
            }
            Storage::Failures => (0..=usize::MAX, 1),
        };
        let elements = greatest(plan, *launches.start(), &buffer.elements, bindings)? as usize;
        let bytes = elements.saturating_mul(buffer.dtype.size()).saturating_mul(copies);
        all.push(LiveBuffer { buffer: position, bytes: addressable(bytes)?, launches });
    }
    Ok(all)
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
