//! The surroundings of a kernel's code on any target: its arguments, its indices and its rows.

use std::collections::{BTreeSet, HashMap};

use gradfuse_ir::kernel::{Expression, Memory, MemoryId, Register, Space, Statement, VectorType};
use gradfuse_ir::plan::{ALIGNMENT, BufferId};
use gradfuse_ir::{Atom, BinaryOp, DType, Dim, Index, Term};
use indexmap::IndexSet;

use super::{Code, Emitted, Epoch};
use crate::loop_ir::{Buffer, Context, LoopKernel, Role, Tasks};

pub(crate) struct KernelBuilder<'c> {
    pub code: Code,
    pub context: &'c Context,
    /// Whether to divide in 32 bits where the ranges allow it.
    pub divides_narrowly: bool,
    tasks: Dim,
    memories: Vec<Memory>,
    arguments: Vec<BufferId>,
    places: HashMap<BufferId, (MemoryId, Register)>,
    sizes: IndexSet<Dim>,
    indices: HashMap<u32, Register>,
    written: BTreeSet<BufferId>,
}

impl<'c> KernelBuilder<'c> {
    pub fn for_kernel(kernel: &LoopKernel, context: &'c Context) -> Self {
        let mut builder = Self::new(&kernel.tasks().index, context);
        builder.written.extend(kernel.written());
        builder
    }

    /// Its user must mark what it writes.
    pub fn new(task: &Index, context: &'c Context) -> Self {
        let mut builder = Self {
            code: Code::new(),
            context,
            divides_narrowly: false,
            tasks: task.extent.clone(),
            memories: Vec::new(),
            arguments: Vec::new(),
            places: HashMap::new(),
            sizes: IndexSet::new(),
            indices: HashMap::new(),
            written: context.failures.into_iter().collect(),
        };
        let number = builder.code.pure(Expression::Task, VectorType::INDEX);
        builder.bind(task, number);
        builder
    }

    pub fn finish(self, threads: u32) -> Emitted {
        let kernel = self.code.finish(self.memories, self.sizes.len() as u32, threads);
        let sizes = self.sizes.into_iter().collect();
        Emitted { kernel, buffers: self.arguments, sizes, tasks: self.tasks, work: None }
    }

    /// Gives an index its value, and returns the one that it had.
    pub fn bind(&mut self, index: &Index, value: Register) -> Option<Register> {
        self.indices.insert(index.id, value)
    }

    /// Whether an index has a value for each lane.
    pub fn is_vector(&self, index: &Index) -> bool {
        self.indices.get(&index.id).is_some_and(|&value| self.code.ty(value).lanes > 1)
    }

    /// Begins a loop over all of `index`.
    pub fn open_loop(&mut self, index: &Index) {
        let (start, end) = (self.code.index(0), self.dim(&index.extent));
        let counter = self.code.open_loop(start, end, 1);
        self.bind(index, counter);
    }

    /// The first row of this task, and how many it has.
    pub fn task_rows(&mut self, rows: &[Index], tasks: &Tasks) -> (Register, Register) {
        let (start, length) = tasks.range(rows);
        (self.dim(&start), self.dim(&length))
    }

    /// Begins the loop over the rows of this task.
    pub fn open_rows(&mut self, rows: &[Index], tasks: &Tasks) {
        let (zero, (start, length)) = (self.code.index(0), self.task_rows(rows, tasks));
        let counter = self.code.open_loop(zero, length, 1);
        let row = self.code.add(start, counter);
        self.bind_digits(rows, row);
    }

    /// Gives `indices` the values that they have at a row-major `position` among their points.
    pub fn bind_digits(&mut self, indices: &[Index], mut position: Register) {
        let Some((outermost, inner)) = indices.split_first() else { return };
        for index in inner.iter().rev() {
            let extent = self.dim(&index.extent.greatest(1));
            let rest = self.code.quotient(position, extent);
            let digit = self.code.remainder(position, rest, extent);
            self.bind(index, digit);
            position = rest;
        }
        self.bind(outermost, position);
    }

    /// The value of a dim, as an `i64`. What depends on no index is computed before the launch,
    /// but a constant is added last, so that neighbouring addresses share all the rest.
    pub fn dim(&mut self, dim: &Dim) -> Register {
        if !dim.has_indices() {
            return self.size(dim.clone());
        }
        let (moving, fixed) = dim.partition(|term| term.atoms.iter().any(Atom::has_indices));
        let (constant, open) = fixed.partition(|term| term.atoms.is_empty());
        let (constant, open) = (self.size(constant), self.size(open));
        let terms = moving.terms().iter().map(|term| self.term(term)).collect();
        let sum = self.code.combine(BinaryOp::Add, open, terms);
        self.code.add(sum, constant)
    }

    /// Asks for the cache line of an element, which may lie anywhere.
    pub fn prefetch(&mut self, buffer: BufferId, offset: Register) {
        let (memory, offset) = self.address(buffer, offset);
        self.code.push(Statement::Prefetch { memory, offset });
    }

    /// The memory that holds a buffer, and where the buffer begins in it.
    pub fn place(&mut self, id: BufferId) -> (MemoryId, Register) {
        let id = self.context.owner(id);
        if let Some(&place) = self.places.get(&id) {
            return place;
        }
        let buffer = self.context.buffer(id);
        let space = Space::Argument { written: self.written.contains(&id) };
        let memory = self.add_memory(buffer.dtype, space);
        self.arguments.push(id);
        let origin = if buffer.role == Role::Scratch {
            let worker = self.code.pure(Expression::Worker, VectorType::INDEX);
            let stride = self.size(scratch_stride(buffer));
            self.code.multiply(worker, stride)
        } else {
            self.code.index(0)
        };
        self.put(id, memory, origin);
        (memory, origin)
    }

    /// Decides what [`Self::place`] gives for a buffer.
    pub fn put(&mut self, buffer: BufferId, memory: MemoryId, origin: Register) {
        self.places.insert(buffer, (memory, origin));
    }

    /// New memory that only this task sees.
    pub fn local(&mut self, dtype: DType, elements: u32) -> MemoryId {
        self.add_memory(dtype, Space::Local { elements })
    }

    /// The memory that holds a buffer, and the position in it of the buffer's element `offset`.
    pub fn address(&mut self, buffer: BufferId, offset: Register) -> (MemoryId, Register) {
        let (memory, origin) = self.place(buffer);
        (memory, self.code.add(origin, offset))
    }

    pub fn is_read_only(&self, buffer: BufferId) -> bool {
        !self.written.contains(&self.context.owner(buffer))
    }

    /// Declares a buffer that code outside the kernel's own items writes.
    pub fn mark_written(&mut self, buffer: BufferId) {
        self.written.insert(buffer);
    }

    /// How far a load from `buffer` can move, if the nest that holds it began in `nest`.
    pub fn epoch_of(&self, buffer: BufferId, nest: Epoch) -> Epoch {
        if self.is_read_only(buffer) { Epoch::default() } else { nest }
    }

    fn add_memory(&mut self, dtype: DType, space: Space) -> MemoryId {
        self.memories.push(Memory { dtype, space });
        MemoryId(self.memories.len() as u32 - 1)
    }

    fn size(&mut self, dim: Dim) -> Register {
        match dim.as_constant() {
            Some(constant) => self.code.index(constant),
            None => {
                let position = self.sizes.insert_full(dim).0;
                self.code.pure(Expression::Size(position as u32), VectorType::INDEX)
            }
        }
    }

    fn term(&mut self, term: &Term) -> Register {
        let (moving, atoms): (Vec<_>, _) = term.atoms.iter().cloned().partition(Atom::has_indices);
        let fixed = self.size(Term { atoms, ..*term }.into());
        let factors = moving.iter().map(|atom| self.atom(atom)).collect();
        self.code.combine(BinaryOp::Mul, fixed, factors)
    }

    fn atom(&mut self, atom: &Atom) -> Register {
        match atom {
            Atom::Symbol(_) => self.size(atom.clone().into()),
            Atom::Index(index) => self.indices[&index.id],
            Atom::Div(a, b) => {
                let (dividend, divisor) = (self.dim(a), self.dim(&b.greatest(1)));
                let is_narrow = |dim: &Dim| dim.range().1 <= i32::MAX.into();
                if self.divides_narrowly && is_narrow(a) && is_narrow(b) && a.is_nonnegative() {
                    let [a, b] = [dividend, divisor].map(|it| self.code.cast(it, DType::I32));
                    let quotient = self.code.quotient(a, b);
                    return self.code.cast(quotient, DType::I64);
                }
                let divide = if a.is_nonnegative() { Code::quotient } else { Code::floor_div };
                divide(&mut self.code, dividend, divisor)
            }
            Atom::Min(a, b) | Atom::Max(a, b) => {
                let op = if matches!(atom, Atom::Min(..)) { BinaryOp::Min } else { BinaryOp::Max };
                let (a, b) = (self.dim(a), self.dim(b));
                self.code.binary(op, a, b)
            }
        }
    }
}

/// The elements from one worker's scratch to the next. A spare cache line lies between them, since
/// processors fetch lines in pairs.
pub(crate) fn scratch_stride(buffer: &Buffer) -> Dim {
    let line = (ALIGNMENT / buffer.dtype.size()) as i64;
    (buffer.elements().ceil_div(line) + 1) * line
}
