//! Builds kernels.

use gradfuse_ir::kernel::{
    Expression, Kernel, Memory, MemoryId, Register, Space, Statement, StoreMode, Variable,
    VectorType,
};
use gradfuse_ir::{BinaryOp, DType, Scalar};

pub const INDEX: VectorType = VectorType::INDEX;

pub fn vector(dtype: DType, lanes: u32) -> VectorType {
    VectorType { dtype, lanes }
}

pub struct Sketch {
    pub kernel: Kernel,
}

impl Sketch {
    pub fn new() -> Self {
        let (memories, registers, variables, body) = Default::default();
        Self {
            kernel: Kernel {
                memories,
                sizes: 0,
                threads: 1,
                min_blocks: 1,
                keeps_subnormals: false,
                registers,
                variables,
                body,
            },
        }
    }

    pub fn memory(&mut self, dtype: DType, space: Space) -> MemoryId {
        self.kernel.memories.push(Memory { dtype, space });
        MemoryId(self.kernel.memories.len() as u32 - 1)
    }

    pub fn input(&mut self, dtype: DType) -> MemoryId {
        self.memory(dtype, Space::Argument { written: false })
    }

    pub fn output(&mut self, dtype: DType) -> MemoryId {
        self.memory(dtype, Space::Argument { written: true })
    }

    pub fn size(&mut self) -> Register {
        self.kernel.sizes += 1;
        self.define(INDEX, Expression::Size(self.kernel.sizes - 1))
    }

    pub fn variable(&mut self, initial: Register) -> Variable {
        let variable = Variable(self.kernel.variables.len() as u32);
        self.kernel.variables.push(self.ty(initial));
        self.push(Statement::Assign(variable, initial));
        variable
    }

    pub fn read(&mut self, variable: Variable) -> Register {
        self.define(self.kernel.variables[variable.0 as usize], Expression::Read(variable))
    }

    pub fn ty(&self, register: Register) -> VectorType {
        self.kernel.type_of(register)
    }

    pub fn push(&mut self, statement: Statement) {
        self.kernel.body.push(statement);
    }

    pub fn define(&mut self, ty: VectorType, expression: Expression) -> Register {
        let register = self.register(ty);
        self.push(Statement::Let(register, expression));
        register
    }

    pub fn constant(&mut self, ty: VectorType, value: impl Into<Scalar>) -> Register {
        self.define(ty, Expression::Constant(value.into()))
    }

    pub fn index(&mut self, value: impl Into<i64>) -> Register {
        self.constant(INDEX, value.into())
    }

    pub fn task(&mut self) -> Register {
        self.define(INDEX, Expression::Task)
    }

    pub fn binary(&mut self, op: BinaryOp, x: Register, y: Register) -> Register {
        self.define(self.ty(x), Expression::Binary(op, x, y))
    }

    /// Applies `op` to a register and a constant.
    pub fn with(&mut self, op: BinaryOp, x: Register, y: impl Into<Scalar>) -> Register {
        let y = self.constant(self.ty(x), y);
        self.binary(op, x, y)
    }

    /// The offset of this task's row, if each has `width` elements.
    pub fn row(&mut self, width: u32) -> Register {
        let task = self.task();
        self.with(BinaryOp::Mul, task, i64::from(width))
    }

    pub fn load(&mut self, memory: MemoryId, offset: Register, lanes: u32) -> Register {
        let dtype = self.kernel.memories[memory.0 as usize].dtype;
        self.define(vector(dtype, lanes), Expression::Load { memory, offset })
    }

    pub fn store(&mut self, memory: MemoryId, offset: Register, value: Register) {
        self.push(Statement::Store { memory, offset, value, mode: StoreMode::Whole });
    }

    /// This task's row of a new input.
    pub fn take(&mut self, ty: VectorType) -> Register {
        let (memory, offset) = (self.input(ty.dtype), self.row(ty.lanes));
        self.load(memory, offset, ty.lanes)
    }

    /// Stores `value` as this task's row of a new output.
    pub fn give(&mut self, value: Register) {
        let VectorType { dtype, lanes } = self.ty(value);
        let (memory, offset) = (self.output(dtype), self.row(lanes));
        self.store(memory, offset, value);
    }

    pub fn repeat(
        &mut self,
        [start, end]: [Register; 2],
        step: u32,
        body: impl FnOnce(&mut Self, Register),
    ) {
        let counter = self.register(INDEX);
        let body = self.block(|sketch| body(sketch, counter));
        self.push(Statement::For { counter, start, end, step, body });
    }

    pub fn when(&mut self, condition: Register, body: impl FnOnce(&mut Self)) {
        let body = self.block(body);
        self.push(Statement::If { condition, body });
    }

    fn block(&mut self, body: impl FnOnce(&mut Self)) -> Vec<Statement> {
        let outer = std::mem::take(&mut self.kernel.body);
        body(self);
        std::mem::replace(&mut self.kernel.body, outer)
    }

    fn register(&mut self, ty: VectorType) -> Register {
        self.kernel.registers.push(ty);
        Register(self.kernel.registers.len() as u32 - 1)
    }
}
