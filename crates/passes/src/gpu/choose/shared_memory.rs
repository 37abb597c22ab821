//! The allocator of a block's shared memory. A scratch buffer that it has room for moves there, with
//! a copy for each row of the block. One that does not fit stays in global memory.

use gradfuse_ir::DType;
use gradfuse_ir::kernel::GPU_SHARED_BYTES;
use gradfuse_ir::plan::{ALIGNMENT, BufferId};
use itertools::Itertools;

use super::scan_step::{in_registers, shared_bytes};
use crate::gpu::schedule::step::StepSchedule;
use crate::gpu::schedule::{Owner, SharedBuffer};
use crate::loop_ir::{Buffer, Context, Footprint, LoopKernel, Role, Sink};
use crate::target::Gpu;
use crate::target::gpu::VECTOR_BYTES;

pub(super) struct SharedAllocator {
    budget: usize,
    /// The bytes of one copy of all that has a place.
    reserved: Vec<(usize, Owner)>,
    placed: Vec<(BufferId, Owner)>,
    /// Global memory has one copy for each block, so this rules out several rows at once.
    has_one_row: bool,
}

impl SharedAllocator {
    /// Makes room for `steps`, less any that do not fit. Then places the scratch, the smallest first.
    pub fn with_scratch_of(
        kernel: &LoopKernel,
        steps: &mut Vec<StepSchedule>,
        context: &Context,
        gpu: &Gpu,
    ) -> Self {
        let mut allocator = Self {
            budget: gpu.shared_bytes - exchange_bytes(kernel, gpu),
            reserved: Vec::new(),
            placed: Vec::new(),
            has_one_row: false,
        };
        steps.retain(|step| {
            let aligned = |bytes: usize| bytes.next_multiple_of(ALIGNMENT);
            let left =
                allocator.budget.checked_sub(shared_bytes(step).into_iter().map(aligned).sum());
            left.inspect(|&left| allocator.budget = left).is_some()
        });
        let unused = steps.iter().flat_map(in_registers).collect_vec();
        let early = Footprint::of(&kernel.prologue).buffers().collect_vec();
        let all = Footprint::of(&kernel.body).buffers().chain(early.clone()).unique().collect_vec();
        let scratch = all
            .into_iter()
            .filter(|&id| context.buffer(id).role == Role::Scratch && !unused.contains(&id));
        for id in scratch.sorted_by_key(|&id| bytes(context.buffer(id))) {
            let owner = if early.contains(&id) { Owner::Block } else { Owner::Row };
            if allocator.reserve_or_spill(context.buffer(id), owner) {
                allocator.place(id, owner);
            }
        }
        allocator
    }

    /// Sets room aside for such a buffer, if a block of one row has enough left.
    pub fn reserve(&mut self, buffer: &Buffer, owner: Owner) -> bool {
        self.reserved.push((bytes(buffer), owner));
        let fits = self.used_by(1) <= self.budget;
        self.reserved.truncate(self.reserved.len() - usize::from(!fits));
        fits
    }

    /// Like [`Self::reserve`], for a buffer that is in global memory otherwise.
    pub fn reserve_or_spill(&mut self, buffer: &Buffer, owner: Owner) -> bool {
        let fits = self.reserve(buffer, owner);
        self.has_one_row |= !fits && owner == Owner::Row;
        fits
    }

    /// For a row's scratch that lies elsewhere, and of which a block has just one copy.
    pub fn keep_to_one_row(&mut self) {
        self.has_one_row = true;
    }

    /// Puts a buffer in room that was reserved for it.
    pub fn place(&mut self, buffer: BufferId, owner: Owner) {
        self.placed.push((buffer, owner));
    }

    pub fn has_room_for(&self, rows: u32) -> bool {
        !self.has_one_row && self.used_by(rows) <= self.budget
    }

    pub fn finish(self, context: &Context) -> Vec<SharedBuffer> {
        let shared = |(buffer, owner)| SharedBuffer {
            buffer,
            owner,
            stride: stride(context.buffer(buffer)) as u32,
        };
        self.placed.into_iter().map(shared).collect()
    }

    fn used_by(&self, rows: u32) -> usize {
        let all_copies = |&(bytes, owner): &(usize, Owner)| bytes * owner.copies(rows) as usize;
        self.reserved.iter().map(|each| all_copies(each).next_multiple_of(ALIGNMENT)).sum()
    }
}

/// The elements from one copy to the next, so that each is aligned for the vectors that it can
/// hold. An open size takes the room of its bound.
pub(super) fn stride(buffer: &Buffer) -> usize {
    let elements = buffer.elements().range().1.clamp(1, GPU_SHARED_BYTES as i128 + 1) as usize;
    let vector = VECTOR_BYTES as usize / buffer.dtype.size();
    elements.next_multiple_of(vector.min(elements.next_power_of_two()))
}

fn bytes(buffer: &Buffer) -> usize {
    stride(buffer) * buffer.dtype.size()
}

/// The most that the kernel's block reductions and scatters can need to pass values between threads.
fn exchange_bytes(kernel: &LoopKernel, gpu: &Gpu) -> usize {
    let stmts = kernel.nests().into_iter().flat_map(|nest| &nest.stmts);
    let stmts = stmts.filter(|stmt| stmt.sink.combiner().is_some());
    let scatters = stmts.clone().any(|stmt| matches!(stmt.sink, Sink::Scatter { .. }));
    let dtypes = stmts.map(|stmt| stmt.dtype()).unique().chain(scatters.then_some(DType::I64));
    dtypes.map(|dtype| dtype.size() * gpu.max_threads as usize).sum()
}
