//! Shares out a block's shared memory. A row's temporaries come first, the smallest first.

use gradfuse_ir::DType;
use gradfuse_ir::kernel::{GPU_SHARED_BYTES, GPU_VECTOR_BYTES};
use gradfuse_ir::plan::{ALIGNMENT, BufferId};
use itertools::Itertools;

use super::footprint::Footprint;
use super::teams::{LARGEST_BLOCK, Teams};
use crate::fuse::{Fused, all_nests};
use crate::loops::{Buffer, Context, Role, Sink};
use crate::schedule::frame::Frame;

/// Who has a copy of a buffer to itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Owner {
    Block,
    Team,
}

pub(super) struct Room {
    budget: usize,
    /// The bytes of one copy of all that has a place.
    claims: Vec<(usize, Owner)>,
    residents: Vec<(BufferId, Owner)>,
    /// Global memory has one copy for each block, so this rules out several teams.
    has_refused_team: bool,
}

impl Room {
    pub fn of(fused: &Fused, context: &Context) -> Self {
        let budget = GPU_SHARED_BYTES - mailbox_bytes(fused);
        let mut room =
            Self { budget, claims: Vec::new(), residents: Vec::new(), has_refused_team: false };
        let early = Footprint::of(&fused.prologue).buffers().collect_vec();
        let all = Footprint::of(&fused.body).buffers().chain(early.clone()).unique().collect_vec();
        let scratch = all.into_iter().filter(|&id| context.buffer(id).role == Role::Scratch);
        for id in scratch.sorted_by_key(|&id| bytes(context.buffer(id))) {
            let owner = if early.contains(&id) { Owner::Block } else { Owner::Team };
            if room.require(context.buffer(id), owner) {
                room.admit(id, owner);
            }
        }
        room
    }

    /// Sets room aside for such a buffer, if a block of one team has enough left.
    pub fn claim(&mut self, buffer: &Buffer, owner: Owner) -> bool {
        self.claims.push((bytes(buffer), owner));
        let fits = self.used_by(1) <= self.budget;
        self.claims.truncate(self.claims.len() - usize::from(!fits));
        fits
    }

    /// Like [`Self::claim`], for a buffer that is in global memory otherwise.
    pub fn require(&mut self, buffer: &Buffer, owner: Owner) -> bool {
        let fits = self.claim(buffer, owner);
        self.has_refused_team |= !fits && owner == Owner::Team;
        fits
    }

    /// Puts a buffer in room that was claimed for it.
    pub fn admit(&mut self, buffer: BufferId, owner: Owner) {
        self.residents.push((buffer, owner));
    }

    pub fn suits_teams(&self, count: u32) -> bool {
        !self.has_refused_team && self.used_by(count) <= self.budget
    }

    pub fn allocate(&self, frame: &mut Frame, teams: Teams) {
        for &(id, owner) in &self.residents {
            let buffer = frame.context.buffer(id);
            let (copies, stride) = (owner.copies(teams.count), stride(buffer) as u32);
            let memory = frame.local(buffer.dtype, stride * copies);
            let team = Teams { count: copies, ..teams }.crew().place(&mut frame.code);
            let stride = frame.code.index(stride);
            let origin = frame.code.multiply(team, stride);
            frame.put(id, memory, origin);
        }
    }

    fn used_by(&self, teams: u32) -> usize {
        let all_copies = |&(bytes, owner): &(usize, Owner)| bytes * owner.copies(teams) as usize;
        self.claims.iter().map(|claim| all_copies(claim).next_multiple_of(ALIGNMENT)).sum()
    }
}

impl Owner {
    fn copies(self, teams: u32) -> u32 {
        if self == Self::Team { teams } else { 1 }
    }
}

/// The elements from one copy to the next, so that each is aligned for the vectors that it can
/// hold. An open size counts as too large.
pub(super) fn stride(buffer: &Buffer) -> usize {
    let too_many = GPU_SHARED_BYTES as i64 + 1;
    let elements = buffer.elements().as_constant().unwrap_or(too_many).clamp(1, too_many) as usize;
    let vector = GPU_VECTOR_BYTES as usize / buffer.dtype.size();
    elements.next_multiple_of(vector.min(elements.next_power_of_two()))
}

fn bytes(buffer: &Buffer) -> usize {
    stride(buffer) * buffer.dtype.size()
}

/// The most that the kernel's reductions and scatters can need.
fn mailbox_bytes(fused: &Fused) -> usize {
    let nests = [&fused.prologue, &fused.body].into_iter().flat_map(|items| all_nests(items));
    let stages = nests.flat_map(|nest| &nest.stages).filter(|it| it.sink.combiner().is_some());
    let scatters = stages.clone().any(|stage| matches!(stage.sink, Sink::Scatter { .. }));
    let dtypes = stages.map(|stage| stage.dtype()).unique().chain(scatters.then_some(DType::I64));
    dtypes.map(|dtype| dtype.size() * LARGEST_BLOCK as usize).sum()
}
