//! A decoded kernel.

use crate::format::Format;
use crate::memory::{Space, Variable};

pub const WARP: usize = 32;

/// One register in each thread of a warp. The bits above the register's width are zero.
pub type Lanes = [u64; WARP];

/// A set of a warp's threads.
pub type Mask = u32;

/// An index of the register file, which also holds the constants and the parameters.
pub type Slot = usize;

pub type Compute = Box<dyn Fn(&mut [Lanes], Mask) + Send + Sync>;

pub struct Code {
    pub name: String,
    pub parameters: usize,
    pub max_threads: Option<u64>,
    pub required_threads: Option<u64>,
    pub shared: Vec<Variable>,
    pub local: Vec<Variable>,
    /// What each slot holds when a thread starts.
    pub slots: Vec<Initial>,
    /// The last one exits.
    pub instructions: Vec<Instruction>,
    /// Among diverged threads, those at the instruction of lowest rank run first.
    pub ranks: Vec<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Initial {
    Undefined,
    Constant(u64),
    Parameter(usize),
    Thread,
    Lane,
    Threads,
    Block,
    Blocks,
}

pub struct Instruction {
    pub line: u32,
    pub guard: Option<Guard>,
    pub op: Op,
}

#[derive(Clone, Copy)]
pub struct Guard {
    pub predicate: Slot,
    pub negated: bool,
}

pub enum Op {
    Compute(Compute),
    Access(Box<Access>),
    Shuffle(Box<Shuffle>),
    Matrix(Box<Matrix>),
    AsyncCopy(Box<AsyncCopy>),
    /// `cp.async.commit_group`.
    CommitCopies,
    /// `cp.async.wait_group`, with how many of the latest groups may stay in flight.
    AwaitCopies(u64),
    Branch {
        target: usize,
        uniform: bool,
    },
    Barrier,
    Exit,
    Trap,
}

pub struct Access {
    /// `None` for a generic address.
    pub space: Option<Space>,
    pub base: Slot,
    pub offset: u64,
    pub element_bytes: usize,
    /// A register for each element.
    pub values: Vec<Slot>,
    pub effect: Effect,
}

pub enum Effect {
    /// A signed element is extended to `register_bits`.
    Load {
        is_cached: bool,
        signed: bool,
        register_bits: u32,
    },
    Store,
    /// `update` takes the old value and the operand, and `old` receives the old value.
    Atomic {
        old: Slot,
        update: Box<dyn Fn(u64, u64) -> u64 + Send + Sync>,
    },
}

/// `cp.async`. Each address is a base and an offset.
pub struct AsyncCopy {
    pub to: (Slot, u64),
    pub from: (Slot, u64),
    pub bytes: usize,
    /// How many of them are read. The others become zeros.
    pub source_bytes: Slot,
}

pub struct Shuffle {
    pub mode: ShuffleMode,
    pub result: Slot,
    pub in_range: Option<Slot>,
    pub value: Slot,
    pub selector: Slot,
    pub bounds: Slot,
    pub members: Slot,
}

#[derive(Clone, Copy)]
pub enum ShuffleMode {
    Up,
    Down,
    Butterfly,
    Index,
    /// `redux`, which combines the values of all the members. It has no selector or bounds.
    Reduce(fn(u32, u32) -> u32),
}

/// An instruction on matrices that a whole warp holds.
pub enum Matrix {
    /// `ldmatrix.x4`. In `rows`, each thread reads the row whose address it gives.
    Load { rows: Access, transposed: bool },
    /// `mma`: `d = a * b + c`, where `a` and `b` have this format. That of f32 stands for tf32.
    MulAdd { format: Format, d: [Slot; 4], a: [Slot; 4], b: [Slot; 2], c: [Slot; 4] },
}

pub fn lanes(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then(|| mask.trailing_zeros() as usize % WARP);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// The low `bits` bits, for up to 64 of them.
pub fn ones(bits: u32) -> u64 {
    u64::MAX.unbounded_shr(64 - bits)
}

pub fn sign_extend(value: u64, bits: u32) -> i64 {
    (value << (64 - bits)) as i64 >> (64 - bits)
}
