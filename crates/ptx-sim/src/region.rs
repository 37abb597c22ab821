//! The bytes of an allocation or variable, and the checks on each access to them.

use std::ops::Range;

use crate::Fault;
use crate::code::ones;
use crate::memory::{Alias, Variable};
use crate::races::{Clock, History, Kind};

pub const MAX_ACCESS_BYTES: u64 = 16;

pub struct Region {
    pub variable: Variable,
    contents: Contents,
}

/// It starts at a multiple of `MAX_ACCESS_BYTES`, so that aligned addresses have aligned offsets.
struct Contents {
    address: u64,
    data: Vec<u8>,
    /// A bit for each byte.
    written: Vec<u64>,
    /// The same for the destinations of copies in flight. It is empty until there is one.
    in_flight: Vec<u64>,
    history: History,
}

/// A region as a kernel addresses it.
pub struct View<'a> {
    variable: &'a Variable,
    /// Where the variable starts in the contents.
    start: usize,
    contents: &'a mut Contents,
}

impl Region {
    pub fn new(variable: Variable) -> Self {
        let padding = variable.address % MAX_ACCESS_BYTES;
        let (address, bytes) = (variable.address - padding, (padding + variable.bytes) as usize);
        let (data, written) = (vec![0; bytes], vec![0; bytes.div_ceil(64)]);
        let (in_flight, history) = Default::default();
        Self { variable, contents: Contents { address, data, written, in_flight, history } }
    }

    pub fn view<'a>(&'a mut self, alias: Option<&'a Alias>) -> View<'a> {
        let own = (&self.variable, self.variable.address);
        let (variable, target) = alias.map_or(own, |alias| (&alias.variable, alias.target));
        let start = target.wrapping_sub(self.contents.address) as usize;
        View { variable, start, contents: &mut self.contents }
    }

    pub fn forget_accesses(&mut self) {
        self.contents.history = History::default();
    }

    pub fn forget_contents(&mut self) {
        self.contents.written.fill(0);
        self.forget_accesses();
    }

    pub fn host_read(&self, address: u64, size: usize) -> Result<&[u8], Fault> {
        let range = self.range(address, size)?;
        for (word, bits) in words(range.clone()) {
            let missing = bits & !self.contents.written[word];
            if missing != 0 {
                let offset = word as u64 * 64 + u64::from(missing.trailing_zeros());
                return Err(Fault::Unwritten(
                    self.variable.describe(self.contents.address + offset, 1),
                ));
            }
        }
        Ok(&self.contents.data[range])
    }

    pub fn host_write(&mut self, address: u64, size: usize) -> Result<&mut [u8], Fault> {
        let range = self.range(address, size)?;
        words(range.clone()).for_each(|(word, bits)| self.contents.written[word] |= bits);
        Ok(&mut self.contents.data[range])
    }

    pub fn host_forget(&mut self, address: u64, size: usize) -> Result<(), Fault> {
        let range = self.range(address, size)?;
        words(range).for_each(|(word, bits)| self.contents.written[word] &= !bits);
        Ok(())
    }

    pub fn range(&self, address: u64, size: usize) -> Result<Range<usize>, Fault> {
        self.variable.offset(address, size)?;
        let start = (address - self.contents.address) as usize;
        Ok(start..start + size)
    }
}

impl View<'_> {
    /// The bytes of a thread's access, once it has passed every check. `size` is a power of two up
    /// to `MAX_ACCESS_BYTES`.
    #[inline(always)]
    pub fn access(
        &mut self,
        address: u64,
        size: usize,
        kind: Kind,
        thread: u32,
        clock: &Clock,
    ) -> Result<&mut [u8], Fault> {
        let Self { variable, start, contents } = self;
        if address & (size as u64 - 1) != 0 {
            return Err(Fault::Misaligned(variable.describe(address, size)));
        }
        let offset = *start + variable.offset(address, size)?;
        let bits = ones(size as u32) << (offset % 64);
        if contents.in_flight.get(offset / 64).is_some_and(|word| word & bits != 0) {
            let place = variable.describe(address, size);
            return Err(Fault::Race(format!("{place}: a cp.async to them is still in flight")));
        }
        if let Err(race) = contents.history.record(offset, size, kind, thread, clock) {
            return Err(Fault::Race(format!("{}: {race}", variable.describe(address, size))));
        }
        let word = &mut contents.written[offset / 64];
        if kind == Kind::Write {
            *word |= bits;
        } else if *word & bits != bits {
            return Err(Fault::Unwritten(variable.describe(address, size)));
        }
        Ok(&mut contents.data[offset..offset + size])
    }

    /// Any access to bytes in flight is a fault. These must have passed the checks of an access.
    pub fn set_in_flight(&mut self, address: u64, size: usize, is_in_flight: bool) {
        let Contents { written, in_flight, .. } = self.contents;
        in_flight.resize(written.len(), 0);
        let offset = self.start + (address - self.variable.address) as usize;
        let (word, bits) = (&mut in_flight[offset / 64], ones(size as u32) << (offset % 64));
        *word = if is_in_flight { *word | bits } else { *word & !bits };
    }
}

/// The words of a bit set that hold `range`, each with its bits in the range.
fn words(range: Range<usize>) -> impl Iterator<Item = (usize, u64)> {
    (range.start / 64..range.end.div_ceil(64)).map(move |word| {
        let below = |bound: usize| ones(bound.saturating_sub(word * 64).min(64) as u32);
        (word, below(range.end) & !below(range.start))
    })
}
