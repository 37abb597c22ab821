//! A warp, whose threads run together for as long as they are at the same instruction.

use super::access::Memory;
use super::async_copy::Copies;
use super::{Failure, matrix, shuffle};
use crate::Fault;
use crate::code::{Code, Guard, Lanes, Mask, Op, Slot, WARP, ones};

#[derive(Clone, Copy)]
pub enum Stop {
    Exit,
    /// With the barrier's position.
    Barrier(usize),
}

/// The threads that are about to run one instruction.
#[derive(Clone, Copy)]
struct Group {
    position: usize,
    mask: Mask,
    /// At a barrier, shuffle or matrix instruction, for threads of another group.
    waiting: bool,
}

pub struct Warp<'a> {
    code: &'a Code,
    pub first_thread: u32,
    registers: Vec<Lanes>,
    /// The last warp of a block may have fewer than 32 threads.
    threads: Mask,
    live: Mask,
    /// At distinct positions.
    groups: Vec<Group>,
    copies: Copies,
}

impl<'a> Warp<'a> {
    pub fn new(code: &'a Code, registers: Vec<Lanes>, first_thread: u32, threads: u32) -> Self {
        let threads = ones((threads - first_thread).min(WARP as u32)) as Mask;
        let (groups, copies) = Default::default();
        Self { code, first_thread, registers, threads, live: 0, groups, copies }
    }

    /// `block` is the slot for the block's number, and that number.
    pub fn restart(&mut self, block: Option<(Slot, u64)>) {
        if let Some((slot, number)) = block {
            self.registers[slot].fill(number);
        }
        self.live = self.threads;
        self.join(0, self.threads);
    }

    /// Runs until all threads have exited, or all have come to one barrier.
    pub fn run(&mut self, memory: &mut Memory) -> Result<Stop, Failure> {
        while let Some(index) = self.next_group() {
            let group = self.groups.swap_remove(index);
            if let Some(barrier) = self.run_group(group, memory)? {
                return Ok(Stop::Barrier(barrier));
            }
        }
        if !self.groups.is_empty() {
            return Err(self.deadlock());
        }
        self.copies.unawaited().map_or(Ok(Stop::Exit), |(position, thread)| {
            Err(Failure { position, thread, fault: Fault::AsyncCopy("is never waited for".into()) })
        })
    }

    fn next_group(&self) -> Option<usize> {
        let ready = (0..self.groups.len()).filter(|&index| !self.groups[index].waiting);
        ready.min_by_key(|&index| self.code.ranks[self.groups[index].position])
    }

    fn join(&mut self, position: usize, mask: Mask) {
        match self.groups.iter_mut().find(|group| group.position == position) {
            _ if mask == 0 => {}
            Some(group) => *group = Group { position, mask: group.mask | mask, waiting: false },
            None => self.groups.push(Group { position, mask, waiting: false }),
        }
    }

    /// Runs until the group splits, waits or catches up with another. Returns the position of a
    /// barrier if the whole warp has come to it.
    fn run_group(&mut self, group: Group, memory: &mut Memory) -> Result<Option<usize>, Failure> {
        let Group { mut position, mask, .. } = group;
        let (code, first_thread) = (self.code, self.first_thread);
        let others = self.groups.iter().map(|other| code.ranks[other.position]);
        let yield_rank = others.min().unwrap_or(u32::MAX);
        loop {
            let instruction = &code.instructions[position];
            let active = instruction.guard.map_or(mask, |guard| mask & self.passing(guard));
            let fail = move |(lane, fault): (usize, Fault)| Failure {
                position,
                thread: first_thread + lane as u32,
                fault,
            };
            let first_active = active.trailing_zeros() as usize;
            let mut next = position + 1;
            match &instruction.op {
                _ if active == 0 => {}
                Op::Compute(compute) => compute(&mut self.registers, active),
                Op::Access(access) => {
                    memory.run(access, &mut self.registers, active, first_thread).map_err(fail)?;
                }
                Op::AsyncCopy(copy) => self
                    .copies
                    .start((position, copy), &self.registers, memory, active, first_thread)
                    .map_err(fail)?,
                Op::CommitCopies => self.copies.commit(active),
                Op::AwaitCopies(latest) => {
                    self.copies.wait(*latest, memory, active).map_err(fail)?;
                }
                Op::Shuffle(shuffle) => {
                    let awaited = shuffle::members(shuffle, &self.registers, active) & self.live;
                    if awaited & !active != 0 {
                        self.groups.push(Group { position, mask, waiting: true });
                        return Ok(None);
                    }
                    shuffle::run(shuffle, &mut self.registers, active).map_err(fail)?;
                }
                Op::Branch { target, .. } if active == mask => next = *target,
                Op::Branch { uniform: true, .. } => {
                    return Err(fail((first_active, Fault::DivergentBranch)));
                }
                Op::Branch { target, uniform: false } => {
                    self.join(*target, active);
                    self.join(next, mask & !active);
                    return Ok(None);
                }
                Op::Barrier if active == self.threads => {
                    self.join(next, mask);
                    return Ok(Some(position));
                }
                Op::Matrix(matrix) if active == Mask::MAX => {
                    matrix::run(matrix, &mut self.registers, memory, first_thread).map_err(fail)?;
                }
                Op::Barrier | Op::Matrix(_) => {
                    self.groups.push(Group { position, mask, waiting: true });
                    return Ok(None);
                }
                Op::Exit => {
                    // A shuffle does not wait for threads that have exited.
                    self.live &= !active;
                    self.groups.iter_mut().for_each(|other| other.waiting = false);
                    self.join(next, mask & !active);
                    return Ok(None);
                }
                Op::Trap => return Err(fail((first_active, Fault::Trap))),
            }
            position = next;
            if code.ranks[position] >= yield_rank {
                self.join(position, mask);
                return Ok(None);
            }
        }
    }

    fn passing(&self, Guard { predicate, negated }: Guard) -> Mask {
        let eight =
            |values: &[u64; 8]| (0..8).fold(0, |set, lane| set | (values[lane] & 1) << lane) as u8;
        let eights = self.registers[predicate].as_chunks().0;
        let set = Mask::from_le_bytes(std::array::from_fn(|part| eight(&eights[part])));
        if negated { !set } else { set }
    }

    /// Every group waits for threads that will not come.
    #[cold]
    fn deadlock(&self) -> Failure {
        let Group { position, mask, .. } = self.groups[0];
        let instruction = &self.code.instructions[position];
        let active = instruction.guard.map_or(mask, |guard| mask & self.passing(guard));
        let awaited = match &instruction.op {
            Op::Shuffle(shuffle) => shuffle::members(shuffle, &self.registers, active) & self.live,
            Op::Matrix(_) => Mask::MAX,
            _ => self.threads,
        };
        let absent_lane = (awaited & !active).trailing_zeros();
        let [thread, absent] =
            [active.trailing_zeros(), absent_lane].map(|it| self.first_thread + it);
        let elsewhere = self.groups.iter().find(|group| group.mask >> absent_lane & 1 == 1);
        let whereabouts = match elsewhere {
            None if self.threads >> absent_lane & 1 == 0 => format!("there is no thread {absent}"),
            None => format!("thread {absent} has exited"),
            Some(group) if group.position == position => format!("thread {absent} skips it"),
            Some(group) => {
                let line = self.code.instructions[group.position].line;
                format!("thread {absent} waits at line {line}")
            }
        };
        let fault = match instruction.op {
            Op::Shuffle(_) => Fault::DivergentShuffle(whereabouts),
            Op::Matrix(_) => Fault::DivergentMatrix(whereabouts),
            _ => Fault::DivergentBarrier(whereabouts),
        };
        Failure { position, thread, fault }
    }
}
