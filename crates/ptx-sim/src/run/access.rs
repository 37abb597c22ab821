//! Loads, stores and atomics.

use crate::code::{Access, Code, Effect, Lanes, Mask, Slot, lanes, ones};
use crate::global::Global;
use crate::memory::{Space, Variable};
use crate::races::{Clock, Kind};
use crate::region::{Region, View};
use crate::{Fault, Traffic};

/// All that a block can address.
pub struct Memory<'a> {
    global: &'a mut Global,
    shared: Vec<Region>,
    /// For each thread.
    local: Vec<Vec<Region>>,
    pub clock: Clock,
    pub traffic: Traffic,
}

impl<'a> Memory<'a> {
    pub fn new(code: &Code, global: &'a mut Global, threads: u32) -> Self {
        let regions = |all: &[Variable]| all.iter().cloned().map(Region::new).collect();
        let local = (0..threads).map(|_| regions(&code.local)).collect();
        let (clock, traffic) = Default::default();
        Self { global, shared: regions(&code.shared), local, clock, traffic }
    }

    pub fn start_block(&mut self) {
        let regions = self.shared.iter_mut().chain(self.local.iter_mut().flatten());
        regions.for_each(Region::forget_contents);
        self.clock.start_block();
    }

    /// What an access of `size` bytes by `thread` falls in, and the time.
    #[inline]
    pub fn view(
        &mut self,
        space: Space,
        address: u64,
        size: usize,
        thread: usize,
    ) -> Result<(View<'_>, &Clock), Fault> {
        let window = space.window(address);
        let view = match space {
            Space::Global => self.global.view(window),
            Space::Shared => self.shared.get_mut(window).map(|it| it.view(None)),
            Space::Local => self.local[thread].get_mut(window).map(|it| it.view(None)),
        };
        Ok((view.ok_or_else(|| space.unmapped(address, size))?, &self.clock))
    }

    /// `active` is not empty. An error has the lane at fault.
    pub fn run(
        &mut self,
        access: &Access,
        registers: &mut [Lanes],
        active: Mask,
        first_thread: u32,
    ) -> Result<(), (usize, Fault)> {
        let bases = &registers[access.base];
        let (first, last) = (active.trailing_zeros() as usize, active.ilog2() as usize);
        let is_broadcast = matches!(access.effect, Effect::Load { .. })
            && access.space.unwrap_or(Space::Local) != Space::Local
            && bases[first] == bases[last]
            && lanes(active).all(|lane| bases[lane] == bases[first]);
        if !is_broadcast {
            return self.run_each(access, registers, active, first_thread);
        }
        // Two readers of an address race with all that more of them would.
        self.run_each(access, registers, 1 << first | 1 << last, first_thread)?;
        for &slot in &access.values {
            let value = registers[slot][first];
            match active {
                Mask::MAX => registers[slot].fill(value),
                _ => lanes(active).for_each(|lane| registers[slot][lane] = value),
            }
        }
        Ok(())
    }

    fn run_each(
        &mut self,
        access: &Access,
        registers: &mut [Lanes],
        active: Mask,
        first_thread: u32,
    ) -> Result<(), (usize, Fault)> {
        let size = access.element_bytes * access.values.len();
        let addresses = registers[access.base].map(|base| base.wrapping_add(access.offset));
        let (mut pending, mut global, mut shared) = (active, 0, 0);
        while let Some(leader) = lanes(pending).next() {
            let space = access.space.unwrap_or_else(|| Space::of(addresses[leader]));
            let (window, thread) =
                (space.window(addresses[leader]), first_thread as usize + leader);
            let (view, clock) =
                self.view(space, addresses[leader], size, thread).map_err(|it| (leader, it))?;
            let mask = match space {
                Space::Local => 1 << leader,
                _ => lanes(pending)
                    .filter(|&lane| space.window(addresses[lane]) == window)
                    .fold(0, |mask, lane| mask | 1 << lane),
            };
            let addresses = &addresses;
            Transfer { access, view, addresses, mask, first_thread, clock }.run(registers)?;
            pending &= !mask;
            global |= if space == Space::Global { mask } else { 0 };
            shared |= if space == Space::Shared { mask } else { 0 };
        }
        if shared != 0 {
            self.traffic.count_shared(&addresses, shared, size);
        }
        if global != 0 {
            self.traffic.count(&addresses, global, size);
        }
        Ok(())
    }
}

/// The part of a warp's access that goes to one region.
struct Transfer<'a> {
    access: &'a Access,
    view: View<'a>,
    addresses: &'a Lanes,
    mask: Mask,
    first_thread: u32,
    clock: &'a Clock,
}

impl Transfer<'_> {
    /// The loop over the lanes is compiled for each element size and kind, for speed.
    fn run(self, registers: &mut [Lanes]) -> Result<(), (usize, Fault)> {
        match self.access.element_bytes {
            1 => self.by_kind::<1>(registers),
            2 => self.by_kind::<2>(registers),
            4 => self.by_kind::<4>(registers),
            _ => self.by_kind::<8>(registers),
        }
    }

    fn by_kind<const BYTES: usize>(self, registers: &mut [Lanes]) -> Result<(), (usize, Fault)> {
        match self.access.effect {
            Effect::Load { is_cached, signed, register_bits } => {
                let (flip, kept) = (u64::from(signed) << (8 * BYTES - 1), ones(register_bits));
                let load = |element: &mut [u8; BYTES],
                            registers: &mut [Lanes],
                            slot: Slot,
                            lane: usize| {
                    registers[slot][lane] = (value(element) ^ flip).wrapping_sub(flip) & kept;
                };
                if is_cached {
                    self.each_element(Kind::CachedRead, registers, load)
                } else {
                    self.each_element(Kind::Read, registers, load)
                }
            }
            Effect::Store => self.each_element::<BYTES>(
                Kind::Write,
                registers,
                |element, registers, slot, lane| {
                    store(element, registers[slot][lane]);
                },
            ),
            Effect::Atomic { old, ref update } => self.each_element::<BYTES>(
                Kind::Atomic,
                registers,
                |element, registers, slot, lane| {
                    let before = value(element);
                    store(element, update(before, registers[slot][lane]));
                    registers[old][lane] = before;
                },
            ),
        }
    }

    #[inline(always)]
    fn each_element<const BYTES: usize>(
        self,
        kind: Kind,
        registers: &mut [Lanes],
        visit: impl Fn(&mut [u8; BYTES], &mut [Lanes], Slot, usize),
    ) -> Result<(), (usize, Fault)> {
        let Self { access, mut view, addresses, mask, first_thread, clock } = self;
        let size = BYTES * access.values.len();
        for lane in lanes(mask) {
            let bytes = view.access(addresses[lane], size, kind, first_thread + lane as u32, clock);
            let elements = bytes.map_err(|fault| (lane, fault))?.as_chunks_mut().0;
            for (element, &slot) in elements.iter_mut().zip(&access.values) {
                visit(element, registers, slot, lane);
            }
        }
        Ok(())
    }
}

fn value<const BYTES: usize>(element: &[u8; BYTES]) -> u64 {
    let mut padded = [0; 8];
    padded[..BYTES].copy_from_slice(element);
    u64::from_le_bytes(padded)
}

fn store<const BYTES: usize>(element: &mut [u8; BYTES], value: u64) {
    element.copy_from_slice(&value.to_le_bytes()[..BYTES]);
}
