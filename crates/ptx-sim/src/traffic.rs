//! Counts of global memory traffic, of conflicts between the banks of shared memory, and of barriers.

use crate::code::{Lanes, Mask, WARP, lanes, ones};

const SECTOR_BYTES: u64 = 32;

const BANKS: usize = 32;
const BANK_BYTES: usize = 4;

/// Loads, stores and atomics, summed over warp instructions as if there were no cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// The distinct bytes of global memory that each instruction asks for.
    pub bytes: u64,
    /// The distinct 32-byte sectors that each instruction touches.
    pub sectors: u64,
    /// The replays that shared memory takes because threads want different words of a bank.
    pub bank_conflicts: u64,
    /// Not a sum: the most barriers that any one block passes.
    pub barriers: u64,
}

impl Traffic {
    /// Each address is a multiple of `size`, so two accesses are the same or disjoint, and each
    /// lies in one sector.
    pub(crate) fn count(&mut self, all: &Lanes, active: Mask, size: usize) {
        let addresses = &mut [0; WARP][..active.count_ones() as usize];
        addresses.iter_mut().zip(lanes(active)).for_each(|(address, lane)| *address = all[lane]);
        addresses.sort_unstable();
        let distinct = |unit| addresses.chunk_by(|a, b| a / unit == b / unit).count() as u64;
        self.bytes += distinct(1) * size as u64;
        self.sectors += distinct(SECTOR_BYTES);
    }

    /// Accesses of 8 bytes are served by half warps, and those of 16 by quarters.
    pub(crate) fn count_shared(&mut self, all: &Lanes, active: Mask, size: usize) {
        let unit = size.max(BANK_BYTES);
        let together = BANKS * BANK_BYTES / unit;
        for first in (0..WARP).step_by(together) {
            let members = active & (ones(together as u32) << first) as Mask;
            let cells = lanes(members).map(|lane| all[lane] as usize >> unit.ilog2());
            self.bank_conflicts += replays(cells, together);
        }
    }
}

/// `banks` is a power of two.
fn replays(cells: impl Iterator<Item = usize>, banks: usize) -> u64 {
    let (mut first, mut others) = ([None; BANKS], Vec::new());
    for cell in cells {
        let bank = cell & (banks - 1);
        if *first[bank].get_or_insert(cell) != cell {
            others.push((bank, cell));
        }
    }
    others.sort_unstable();
    others.dedup();
    others.chunk_by(|a, b| a.0 == b.0).map(|bank| bank.len() as u64).max().unwrap_or(0)
}
