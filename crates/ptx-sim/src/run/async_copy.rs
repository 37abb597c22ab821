//! The copies that `cp.async` has started, and their groups.
//!
//! A copy may happen at any time from its start to the `wait_group` that covers it. So it counts as
//! an access of its thread at both ends, and nothing may touch its destination in between.

use std::collections::VecDeque;

use super::access::Memory;
use crate::Fault;
use crate::code::{AsyncCopy, Lanes, Mask, WARP, lanes};
use crate::memory::Space;
use crate::races::Kind;
use crate::region::MAX_ACCESS_BYTES;

type Data = [u8; MAX_ACCESS_BYTES as usize];

/// Those of one warp. An error has the lane at fault.
#[derive(Default)]
pub struct Copies {
    /// For each thread, the oldest first.
    in_flight: [VecDeque<InFlight>; WARP],
    /// How many groups each thread has committed.
    groups: [u64; WARP],
}

struct InFlight {
    /// That of its instruction.
    position: usize,
    group: u64,
    transfer: Transfer,
    data: Data,
}

/// One thread's copy.
#[derive(Clone, Copy)]
struct Transfer {
    thread: u32,
    to: u64,
    from: u64,
    bytes: usize,
    source_bytes: usize,
}

impl Copies {
    pub fn start(
        &mut self,
        (position, copy): (usize, &AsyncCopy),
        registers: &[Lanes],
        memory: &mut Memory,
        active: Mask,
        first_thread: u32,
    ) -> Result<(), (usize, Fault)> {
        let [to, from] = [copy.to, copy.from]
            .map(|(base, offset)| registers[base].map(|base| base.wrapping_add(offset)));
        let (bytes, mut reading) = (copy.bytes, 0);
        for lane in lanes(active) {
            let thread = first_thread + lane as u32;
            let source_bytes = registers[copy.source_bytes][lane] as usize;
            let transfer = Transfer { thread, to: to[lane], from: from[lane], bytes, source_bytes };
            let data = transfer.start(memory).map_err(|fault| (lane, fault))?;
            let group = self.groups[lane];
            self.in_flight[lane].push_back(InFlight { position, group, transfer, data });
            reading |= Mask::from(source_bytes > 0) << lane;
        }
        memory.traffic.count_shared(&to, active, bytes);
        memory.traffic.count(&from, reading, bytes);
        Ok(())
    }

    pub fn commit(&mut self, active: Mask) {
        lanes(active).for_each(|lane| self.groups[lane] += 1);
    }

    /// Ends the copies of all committed groups but the `latest`.
    pub fn wait(
        &mut self,
        latest: u64,
        memory: &mut Memory,
        active: Mask,
    ) -> Result<(), (usize, Fault)> {
        for lane in lanes(active) {
            let (copies, end) =
                (&mut self.in_flight[lane], self.groups[lane].saturating_sub(latest));
            for copy in copies.drain(..copies.partition_point(|copy| copy.group < end)) {
                copy.transfer.end(copy.data, memory).map_err(|fault| (lane, fault))?;
            }
        }
        Ok(())
    }

    /// The position and the thread of a copy that is still in flight.
    pub fn unawaited(&self) -> Option<(usize, u32)> {
        self.in_flight.iter().flatten().next().map(|copy| (copy.position, copy.transfer.thread))
    }
}

impl Transfer {
    fn start(self, memory: &mut Memory) -> Result<Data, Fault> {
        let Self { thread, to, from, bytes, source_bytes } = self;
        if source_bytes > bytes {
            return Err(Fault::AsyncCopy(format!("of {bytes} bytes cannot read {source_bytes}")));
        }
        if from % bytes as u64 != 0 {
            return Err(Fault::Misaligned(format!("{bytes} bytes at {from:#x} of global memory")));
        }
        let data = self.read(memory)?;
        let (mut view, clock) = memory.view(Space::Shared, to, bytes, thread as usize)?;
        view.access(to, bytes, Kind::Write, thread, clock)?;
        view.set_in_flight(to, bytes, true);
        Ok(data)
    }

    fn end(self, data: Data, memory: &mut Memory) -> Result<(), Fault> {
        let Self { thread, to, bytes, .. } = self;
        if self.read(memory)? != data {
            return Err(Fault::AsyncCopy("has a source that changed before this wait".into()));
        }
        let (mut view, clock) = memory.view(Space::Shared, to, bytes, thread as usize)?;
        view.set_in_flight(to, bytes, false);
        view.access(to, bytes, Kind::Write, thread, clock)?.copy_from_slice(&data[..bytes]);
        Ok(())
    }

    /// Bytes that become zeros are not read, so they may lie anywhere.
    fn read(self, memory: &mut Memory) -> Result<Data, Fault> {
        let Self { thread, from, bytes, source_bytes, .. } = self;
        let (mut data, size) = (Data::default(), if source_bytes == bytes { bytes } else { 1 });
        for (number, part) in data[..source_bytes].chunks_mut(size).enumerate() {
            let address = from + (number * size) as u64;
            let (mut view, clock) = memory.view(Space::Global, address, size, thread as usize)?;
            part.copy_from_slice(view.access(address, size, Kind::Read, thread, clock)?);
        }
        Ok(data)
    }
}
