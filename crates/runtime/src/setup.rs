//! The work done when a program is loaded on the host, and the memory that it leaves for runs.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use gradfuse_ir::mapping::release;
use gradfuse_ir::plan::{ALIGNMENT, Buffer, Plan, Storage, WORKSPACE_MARGIN};
use gradfuse_ir::{Bindings, Result, Tensor};

use crate::calls::{Launcher, readable};
use crate::layout::Layout;
use crate::loader::Code;
use crate::pool::{HUGE_PAGE, Pool};
use crate::threads::Threads;

/// Constants up to this size are copied. In their file they would lie across cache lines, and keep
/// the pages around them resident.
const LARGEST_COPY: usize = 1 << 20;

/// Releasing pages interrupts every other core, so it waits until this many bytes are spent.
const RELEASED_AT_ONCE: usize = 8 << 20;

/// Constants that have been read, and may still be resident.
#[derive(Default)]
struct Spent<'t> {
    constants: Vec<&'t [u8]>,
    bytes: usize,
}

impl<'t> Spent<'t> {
    fn add(&mut self, constant: &'t [u8]) {
        self.constants.push(constant);
        self.bytes += constant.len();
        if self.bytes >= RELEASED_AT_ONCE {
            self.release();
        }
    }

    fn release(&mut self) {
        std::mem::take(self).constants.into_iter().for_each(release);
    }
}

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
    let mut launcher = Launcher::new((&setup, &layout), code, &addresses, threads, false);
    let mut spent = Spent::default();
    for (position, launch) in setup.launches.iter().enumerate() {
        launcher.launch_all(position..position + 1)?;
        // Even if a later launch reads one too: mapping it again is cheap, and rare.
        let buffers = launch.buffers.iter().map(|buffer| &setup.buffers[buffer.0 as usize]);
        buffers.filter_map(constant_bytes).for_each(|bytes| spent.add(bytes));
    }
    drop(launcher);

    for (buffer, place) in plan.buffers.iter().zip(&places) {
        if let Some((bytes, place)) = constant_bytes(buffer).zip(place.clone()) {
            block.as_mut()[place].copy_from_slice(bytes);
            spent.add(bytes);
        }
    }
    spent.release();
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

fn constant_bytes(buffer: &Buffer) -> Option<&[u8]> {
    if let Storage::Constant(tensor) = &buffer.storage { Some(tensor.bytes()) } else { None }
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
