//! The kernel IR: loops, vectors, barriers and shuffles, ready for translation to LLVM.
//!
//! A launch runs a kernel once for each of its tasks. On the host a task is one call; on a GPU it
//! is one block of threads. Offsets count elements, not bytes, and are `i64` scalars.

mod display;

use crate::{BinaryOp, Comparison, DType, ReduceOp, Scalar, UnaryOp};

/// On a GPU every pointer argument is a multiple of this many bytes. The address of a `Load` or a
/// whole `Store` is a multiple of the vector's size, or of this.
pub const GPU_VECTOR_BYTES: u32 = 16;

/// The shared memory that every GPU gives a block.
pub const GPU_SHARED_BYTES: usize = 48 << 10;

/// The first GPUs with [`Expression::WarpMulAdd`] and [`Expression::WarpLoad`].
pub const FIRST_MATRIX_SM: u32 = 80;

/// The first GPUs with [`Expression::WarpExtremum`].
pub const FIRST_WARP_EXTREMUM_SM: u32 = 80;

/// The first GPUs with [`Statement::AsyncCopy`], and the bytes that one can move.
pub const FIRST_ASYNC_COPY_SM: u32 = 80;
pub const ASYNC_COPY_BYTES: [u32; 3] = [4, 8, 16];

/// A value that one `Let` or `For` defines. It is visible in the rest of that block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Register(pub u32);

/// A value that can be assigned again, such as an accumulator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Variable(pub u32);

/// A position in [`Kernel::memories`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MemoryId(pub u32);

/// A scalar if `lanes` is 1, and otherwise a vector, of any length.
///
/// f16 and bf16 values are only moved, selected and cast, and keep their bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct VectorType {
    pub dtype: DType,
    pub lanes: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    /// No memory that the kernel writes overlaps another.
    pub memories: Vec<Memory>,
    /// How many `i64` arguments follow the pointers.
    pub sizes: u32,
    /// Threads in a GPU block; 1 on the host.
    pub threads: u32,
    /// How many blocks an SM must have the registers for, even if that takes spills; 1 on the host.
    pub min_blocks: u32,
    /// Whether underflow is gradual. Otherwise subnormal operands and results may count as 0.
    pub keeps_subnormals: bool,
    pub registers: Vec<VectorType>,
    pub variables: Vec<VectorType>,
    pub body: Vec<Statement>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Memory {
    pub dtype: DType,
    pub space: Space,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    /// The next pointer argument, aligned to its dtype unless the host only reads it.
    Argument { written: bool },
    /// Private to a task, and undefined at its start: the stack on the host, and shared memory on
    /// a GPU. It is aligned to 64 bytes.
    Local { elements: u32 },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Statement {
    Let(Register, Expression),
    Assign(Variable, Register),
    /// Writes the lanes of `value` to consecutive elements.
    Store {
        memory: MemoryId,
        offset: Register,
        value: Register,
        mode: StoreMode,
    },
    /// Writes a scalar.
    PredicatedStore(Predicated, Register),
    /// Lowers an `i64` element to `value` if that is less, comparing both as unsigned.
    AtomicMin {
        memory: MemoryId,
        offset: Register,
        value: Register,
    },
    /// Asks for a cache line. The offset may be anywhere.
    Prefetch {
        memory: MemoryId,
        offset: Register,
    },
    /// Starts to copy consecutive elements from an argument to local memory, both aligned to the
    /// copy's size. Unless `condition` holds it writes zeros, and the source may lie anywhere.
    AsyncCopy {
        to: (MemoryId, Register),
        from: (MemoryId, Register),
        lanes: u32,
        condition: Register,
    },
    /// Makes a group, which may be empty, of the copies that the thread has started since its last.
    CommitCopies,
    /// Waits for the thread's groups of copies, but for this many of the latest. Other threads see
    /// the elements after a later barrier.
    AwaitCopies(u32),
    /// Runs `body` for `counter = start, start + step, ..` while it is below `end`.
    For {
        counter: Register,
        start: Register,
        end: Register,
        step: u32,
        body: Vec<Statement>,
    },
    If {
        condition: Register,
        body: Vec<Statement>,
    },
    /// Waits for the other threads of the block, and makes their stores visible.
    Barrier,
    /// Empties the host's vector registers. Between two of these, a loop has them all to itself.
    Vacate,
    /// On the host, this vector is computed before any later load, which then needs no register yet.
    Complete(Register),
}

/// An element that a GPU touches only if `condition` holds, with no branch. Such accesses keep their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Predicated {
    pub memory: MemoryId,
    pub offset: Register,
    /// Two `i32`, whose product is added to the offset. The second also fits as a count of bytes.
    pub steps: Option<[Register; 2]>,
    pub condition: Register,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StoreMode {
    Whole,
    /// Only as many leading lanes as this `i64` says.
    Leading(Register),
    /// Past the caches. The address is a multiple of the vector's size, or of 64 bytes.
    Streaming,
}

/// Unless a variant says otherwise, its operands have the lanes of its result. The arithmetic is
/// that of the graph's ops.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expression {
    /// The same value in every lane.
    Constant(Scalar),
    /// One integer, or bool, for each lane.
    Lanes(Vec<i64>),
    /// An `i64` argument.
    Size(u32),
    /// Which of the launch's tasks this is.
    Task,
    /// A number that no other running task has: below the thread count on the host, and the task's
    /// own number on a GPU.
    Worker,
    /// The thread's position in its GPU block.
    Thread,
    Read(Variable),
    Unary(UnaryOp, Register),
    Binary(BinaryOp, Register, Register),
    /// The quotient of integers that are known to be at least 0 and at least 1.
    Quotient(Register, Register),
    /// The quotient of floats. Where a correctly rounded one takes a branch, it is within 2 ulp.
    RoughDiv(Register, Register),
    /// `log(1 + x)` for an f32 that is known to lie from 0 to 1, or to be NaN.
    UnitLog1p(Register),
    /// `a * b + c`, rounded once where the target can. Nothing else is ever contracted.
    MulAdd(Register, Register, Register),
    /// `a * b + c` on the host, where `a` and `b` are short integers with several lanes for each i32 of
    /// `c`. The products of those are added exactly, and wrap only with the sum.
    DotAdd(Register, Register, Register),
    /// The same for u8 and i8, where the sum of two neighbouring products is known to fit 16 bits.
    NarrowDotAdd(Register, Register, Register),
    Compare(Comparison, Register, Register),
    /// The condition may be a scalar.
    Select(Register, Register, Register),
    Cast(Register),
    /// The same bytes, as a vector of another dtype. Neither is bool.
    Reinterpret(Register),
    /// A scalar in every lane.
    Splat(Register),
    /// Picks lanes by number from the concatenation of vectors of one type.
    Shuffle(Vec<Register>, Vec<u32>),
    /// A shuffle of 32-bit elements, for the host, whose `i32` picks are known only when it runs.
    /// The vectors of `table` have 16 lanes. A pick past their end gives an unspecified element.
    TablePermute {
        table: Vec<Register>,
        picks: Register,
    },
    /// Combines the lanes into a scalar, halves first. Their count is a power of two.
    Fold(ReduceOp, Register),
    /// The scalar of the GPU thread whose position in the warp differs by this XOR mask.
    /// The whole warp takes part.
    WarpExchange(Register, u32),
    /// The largest or the least f32 of a whole warp, or NaN if it has one.
    WarpExtremum(ReduceOp, Register),
    /// `left * transpose(right) + sums` on tensor cores, for matrices that a whole warp holds.
    ///
    /// Each is made of 8 by 8 blocks, listed column by column. Two lanes hold a block: in thread
    /// `t` of the warp, columns `t % 4 * 2` and the next, of row `t / 4`. An operand of f32 is
    /// rounded to TF32, and has half the columns: its block is one lane, with column `t % 4`.
    WarpMulAdd {
        /// 16 by 16, so 8 lanes, of f16 or bf16; or 16 by 8, of f32.
        left: Register,
        /// 8 rows of the same length and dtype.
        right: Register,
        /// 16 by 8, of f32.
        sums: Register,
    },
    /// Reads four blocks for [`Self::WarpMulAdd`] from local memory, and may transpose each if it
    /// is not of f32. Thread `t` of the warp gives the aligned offset of row `t % 8` of block `t / 8`.
    WarpLoad {
        memory: MemoryId,
        offset: Register,
        transposed: bool,
    },
    /// Reads consecutive elements.
    Load {
        memory: MemoryId,
        offset: Register,
    },
    /// Reads a scalar, or gives any value. A bool is read as an `i32`.
    PredicatedLoad(Predicated),
    /// Reads consecutive elements, some of which may lie outside `0..length`. Those are not
    /// touched, and their lanes hold any value. All lie inside on nearly every execution.
    LoadWithin {
        memory: MemoryId,
        offset: Register,
        length: Register,
    },
    /// Reads element `base + offsets[lane]` for each lane. `offsets` is `i32` or `i64`.
    Gather {
        memory: MemoryId,
        base: Register,
        offsets: Register,
    },
}

impl Expression {
    pub fn operands(&self) -> Vec<Register> {
        use Expression::*;
        match self {
            Constant(_) | Lanes(_) | Size(_) | Task | Worker | Thread | Read(_) => Vec::new(),
            Unary(_, a)
            | UnitLog1p(a)
            | Cast(a)
            | Splat(a)
            | Fold(_, a)
            | WarpExchange(a, _)
            | WarpExtremum(_, a) => vec![*a],
            Reinterpret(a) | Load { offset: a, .. } | WarpLoad { offset: a, .. } => vec![*a],
            WarpMulAdd { left, right, sums } => vec![*left, *right, *sums],
            Binary(_, a, b) | Quotient(a, b) | RoughDiv(a, b) | Compare(_, a, b) => vec![*a, *b],
            LoadWithin { offset: a, length: b, .. } | Gather { base: a, offsets: b, .. } => {
                vec![*a, *b]
            }
            PredicatedLoad(from) => from.operands(),
            MulAdd(a, b, c) | DotAdd(a, b, c) | NarrowDotAdd(a, b, c) | Select(a, b, c) => {
                vec![*a, *b, *c]
            }
            Shuffle(parts, _) => parts.clone(),
            TablePermute { table, picks } => [&table[..], &[*picks]].concat(),
        }
    }
}

impl Predicated {
    pub fn operands(self) -> Vec<Register> {
        [self.offset, self.condition].into_iter().chain(self.steps.into_iter().flatten()).collect()
    }
}

impl VectorType {
    pub const INDEX: Self = Self::scalar(DType::I64);

    pub const fn scalar(dtype: DType) -> Self {
        Self { dtype, lanes: 1 }
    }

    pub fn with_dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }
}

impl Kernel {
    pub fn type_of(&self, register: Register) -> VectorType {
        self.registers[register.0 as usize]
    }
}
