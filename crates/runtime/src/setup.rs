//! The work done when a program is loaded on the host, and the memory that it leaves for runs.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use gradfuse_ir::mapping::release;
use gradfuse_ir::plan::{ALIGNMENT, Buffer, Plan, Storage, WORKSPACE_MARGIN};
use gradfuse_ir::{Bindings, Result, Tensor};

use crate::calls::{Calls, readable};
use crate::layout::Layout;
use crate::loader::Code;
use crate::pool::{HUGE_PAGE, Pool};
use crate::threads::{Team, Threads};

/// Constants up to this size are copied. In their file they would lie across cache lines, and keep
/// the pages around them resident.
const LARGEST_COPY: usize = 1 << 20;

/// Runs the plan's setup, whose results become constants. They and the small constants share one
/// block, so that they can have huge pages.
pub fn set_up(plan: &mut Plan, code: &Code, threads: &Threads) -> Result<()> {
    let setup = plan.setup.take().unwrap_or_default();
    let layout = Arc::new(Layout::new(&setup, Bindings::new(), threads.count())?);
    let mut end = WORKSPACE_MARGIN;
    let mut place = |bytes: usize| {
        let start = end;
        end = start.saturating_add(bytes).min(isize::MAX as usize).next_multiple_of(ALIGNMENT);
        start..start.saturating_add(bytes)
    };
    let kept: Vec<_> = layout.outputs.iter().map(|output| place(output.bytes)).collect();
    let places = plan.buffers.iter().map(|buffer| match &buffer.storage {
        Storage::Kept(position) => Some(kept[*position].clone()),
        Storage::Constant(it) if it.bytes().len() <= LARGEST_COPY => Some(place(it.bytes().len())),
        _ => None,
    });
    let places: Vec<_> = places.collect();
    if places.iter().all(Option::is_none) {
        return Ok(());
    }

    let blocks = Arc::<Pool>::default().take(&[layout.workspace_bytes, end + WORKSPACE_MARGIN]);
    let mut blocks = blocks.map_err(|shortage| shortage.error)?;
    let (mut block, mut workspace) = (blocks.remove(1), blocks.remove(0));
    fault_in(block.as_mut(), threads);
    let addresses = addresses(&setup, &layout, &kept, block.as_mut(), workspace.as_mut());
    let mut team = Team::new(threads, Calls::new(&setup, code, &addresses, &layout));
    for (position, (launch, sized)) in setup.launches.iter().zip(&layout.launches).enumerate() {
        team.launch(position, sized.tasks);
        // Even if a later launch reads it too: mapping it again is cheap, and rare.
        for buffer in &launch.buffers {
            if let Storage::Constant(tensor) = &setup.buffers[buffer.0 as usize].storage {
                release(tensor.bytes());
            }
        }
    }
    drop(team);

    for (buffer, place) in plan.buffers.iter().zip(&places) {
        if let (Storage::Constant(tensor), Some(place)) = (&buffer.storage, place) {
            block.as_mut()[place.clone()].copy_from_slice(tensor.bytes());
            release(tensor.bytes());
        }
    }
    let block = Bytes::from_owner(block);
    for (buffer, place) in plan.buffers.iter_mut().zip(places) {
        if let Some(place) = place {
            let shape = [place.len() / buffer.dtype.size()];
            let tensor = Tensor::from_bytes(buffer.dtype, &shape, block.slice(place))?;
            buffer.storage = Storage::Constant(tensor);
        }
    }
    Ok(())
}

/// Threads that meet on a fresh huge page would each clear one, so they first take one each.
fn fault_in(block: &mut [u8], threads: &Threads) {
    threads.for_each(block.chunks_mut(HUGE_PAGE), |page| page[0] = 0);
}

fn addresses(
    setup: &Plan,
    layout: &Layout,
    kept: &[Range<usize>],
    block: &mut [u8],
    workspace: &mut [u8],
) -> Vec<*mut u8> {
    let (block, workspace) = (block.as_mut_ptr(), workspace.as_mut_ptr());
    let address = |(buffer, place): (&Buffer, &Range<usize>)| match &buffer.storage {
        Storage::Output(position) => block.wrapping_add(kept[*position].start),
        Storage::Constant(tensor) => readable(tensor.bytes()),
        Storage::Workspace { .. } | Storage::Scratch { .. } => workspace.wrapping_add(place.start),
        Storage::Input(_) | Storage::Kept(_) | Storage::Failures => {
            unreachable!("a setup has no inputs, checks or setup")
        }
    };
    setup.buffers.iter().zip(&layout.places).map(address).collect()
}
