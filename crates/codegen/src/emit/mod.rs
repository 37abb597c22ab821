//! The translation of statements and expressions, which all targets share.

mod arithmetic;
mod cast;
mod code;
mod lanes;
mod memory;
mod value;

use gradfuse_ir::kernel::{
    Expression, Kernel, Memory, MemoryId, Predicated, Register, Space, Statement, StoreMode,
    Variable, VectorType,
};
use gradfuse_ir::{DType, ReduceOp, Result, ensure, invalid};
use inkwell::AddressSpace;
use inkwell::context::Context;
use inkwell::types::BasicMetadataTypeEnum;
use inkwell::values::{InstructionOpcode, PointerValue};

pub use code::{Built, Code};
pub use memory::{CACHE_LINE, PartialAccess, Pointer, align};
pub use value::Value;

/// What differs between targets inside a kernel's body.
pub trait Machine<'a> {
    /// Makes room for a [`Space::Local`] memory.
    fn local(&self, bytes: u32) -> PointerValue<'a>;
    fn task(&self) -> Value<'a>;
    fn worker(&self) -> Value<'a>;
    fn thread(&self) -> Value<'a>;
    fn barrier(&self);
    fn vacate(&self) {}
    fn complete(&self, _value: Value<'a>) {}
    fn warp_exchange(&self, value: Value<'a>, mask: u32) -> Result<Value<'a>>;
    fn warp_mul_add(&self, _operands: [Value<'a>; 2], _sums: Value<'a>) -> Result<Value<'a>> {
        Err(invalid!("this target has no tensor cores"))
    }
    fn warp_load(&self, _row: Pointer<'a>, _transposed: bool) -> Result<Value<'a>> {
        Err(invalid!("this target has no tensor cores"))
    }
    fn async_copy(
        &self,
        _to_and_from: [Pointer<'a>; 2],
        _lanes: u32,
        _if: Value<'a>,
    ) -> Result<()> {
        Err(invalid!("this target has no asynchronous copies"))
    }
    fn commit_copies(&self) -> Result<()> {
        Err(invalid!("this target has no asynchronous copies"))
    }
    fn await_copies(&self, _latest: u32) -> Result<()> {
        Err(invalid!("this target has no asynchronous copies"))
    }
    fn warp_extremum(&self, _op: ReduceOp, _value: Value<'a>) -> Result<Value<'a>> {
        Err(invalid!("this target has no warps"))
    }
    /// `count` and `stride` are `i32`.
    fn stepped(&self, start: Pointer<'a>, count: Value<'a>, stride: Value<'a>) -> Pointer<'a> {
        start.at(count.cast(DType::I64) * stride.cast(DType::I64))
    }
    fn predicated_load(&self, _from: Pointer<'a>, _if: Value<'a>) -> Result<Value<'a>> {
        Err(invalid!("this target has no predicates"))
    }
    fn predicated_store(&self, _to: Pointer<'a>, _value: Value<'a>, _if: Value<'a>) -> Result<()> {
        Err(invalid!("this target has no predicates"))
    }
    fn table_permute(&self, _table: &[Value<'a>], _picks: Value<'a>) -> Result<Value<'a>> {
        Err(invalid!("this target cannot index its registers"))
    }
    fn dot_add(
        &self,
        _operands: [Value<'a>; 2],
        _sums: Value<'a>,
        _is_narrow: bool,
    ) -> Result<Value<'a>> {
        Err(invalid!("only the host has dot products of integers"))
    }
    fn prefetch(&self, address: Pointer<'a>);
    fn gather(&self, base: Pointer<'a>, offsets: Value<'a>) -> Value<'a>;
    fn partial_access(&self, dtype: DType) -> PartialAccess;
    /// A whole vector in memory is aligned to its size, up to this many bytes.
    fn vector_boundary(&self) -> u32;
}

/// Writes the statements of `kernel` into a function of its [`parameter_types`].
pub fn body<'a>(code: &'a Code<'a>, machine: &dyn Machine<'a>, kernel: &Kernel) -> Result<()> {
    code.keeps_subnormals.set(kernel.keeps_subnormals);
    let mut parameters = code.function.get_param_iter();
    let mut next_parameter = || parameters.next().expect("the function has these parameters");
    let address = |memory: &Memory| match memory.space {
        Space::Argument { .. } => next_parameter().into_pointer_value(),
        Space::Local { elements } => machine.local(elements * memory.dtype.size() as u32),
    };
    let memories = kernel.memories.iter().map(address).collect();
    let sizes =
        (0..kernel.sizes).map(|_| code.value(VectorType::INDEX, next_parameter())).collect();
    let slot = |&ty| code.stack_slot(code.register_type(ty));
    let variables = kernel.variables.iter().map(slot).collect();
    let registers = vec![None; kernel.registers.len()];
    Emitter { code, machine, kernel, memories, sizes, variables, registers }.block(&kernel.body)
}

/// The kernel's pointers, then its sizes.
pub fn parameter_types<'ctx>(
    context: &'ctx Context,
    kernel: &Kernel,
    space: AddressSpace,
) -> Vec<BasicMetadataTypeEnum<'ctx>> {
    let pointers = written_arguments(kernel).map(|_| context.ptr_type(space).into());
    pointers.chain((0..kernel.sizes).map(|_| context.i64_type().into())).collect()
}

/// For each pointer argument, whether the kernel writes through it.
pub fn written_arguments(kernel: &Kernel) -> impl Iterator<Item = bool> {
    kernel.memories.iter().filter_map(|memory| match memory.space {
        Space::Argument { written } => Some(written),
        Space::Local { .. } => None,
    })
}

/// Whether `test` holds for a statement at any depth.
pub fn any_statement(block: &[Statement], test: fn(&Statement) -> bool) -> bool {
    block.iter().any(|statement| match statement {
        Statement::For { body, .. } | Statement::If { body, .. } => any_statement(body, test),
        _ => test(statement),
    })
}

struct Emitter<'a, 'k> {
    code: &'a Code<'a>,
    machine: &'k dyn Machine<'a>,
    kernel: &'k Kernel,
    memories: Vec<PointerValue<'a>>,
    sizes: Vec<Value<'a>>,
    variables: Vec<PointerValue<'a>>,
    registers: Vec<Option<Value<'a>>>,
}

impl<'a> Emitter<'a, '_> {
    fn block(&mut self, statements: &[Statement]) -> Result<()> {
        statements.iter().try_for_each(|statement| self.statement(statement))
    }

    fn statement(&mut self, statement: &Statement) -> Result<()> {
        let code = self.code;
        match *statement {
            Statement::Let(register, ref expression) => {
                let value = self.expression(expression, self.kernel.type_of(register))?;
                self.define(register, value)?;
            }
            Statement::Assign(variable, value) => {
                let ((slot, ty), value) = (self.variable(variable), self.get(value)?);
                ensure!(value.ty == ty, "{variable:?} is a {ty:?}, but gets a {:?}", value.ty);
                code.builder.build_store(slot, value.raw).built();
            }
            Statement::Store { memory, offset, value, mode } => {
                let (target, value) = (self.element(memory, offset)?, self.get(value)?);
                match mode {
                    StoreMode::Whole => _ = target.store(value, self.machine.vector_boundary()),
                    StoreMode::Streaming => target.store_streaming(value),
                    StoreMode::Leading(count) => {
                        let access = self.machine.partial_access(target.dtype);
                        target.store_leading(value, self.get(count)?, access);
                    }
                }
            }
            Statement::PredicatedStore(to, value) => {
                self.machine.predicated_store(
                    self.stepped(to)?,
                    self.get(value)?,
                    self.get(to.condition)?,
                )?;
            }
            Statement::AtomicMin { memory, offset, value } => {
                self.element(memory, offset)?.atomic_min(self.get(value)?);
            }
            Statement::Prefetch { memory, offset } => {
                self.machine.prefetch(self.element(memory, offset)?);
            }
            Statement::For { counter, start, end, step, ref body } => {
                code.repeat(self.get(start)?, self.get(end)?, step, |value| {
                    self.define(counter, value)?;
                    self.block(body)
                })?;
            }
            Statement::If { condition, ref body } => {
                code.when(self.get(condition)?, || self.block(body))?;
            }
            Statement::AsyncCopy { to, from, lanes, condition } => {
                let ends = [self.element(to.0, to.1)?, self.element(from.0, from.1)?];
                self.machine.async_copy(ends, lanes, self.get(condition)?)?;
            }
            Statement::CommitCopies => self.machine.commit_copies()?,
            Statement::AwaitCopies(latest) => self.machine.await_copies(latest)?,
            Statement::Barrier => self.machine.barrier(),
            Statement::Vacate => self.machine.vacate(),
            Statement::Complete(value) => self.machine.complete(self.get(value)?),
        }
        Ok(())
    }

    fn stepped(&self, access: Predicated) -> Result<Pointer<'a>> {
        let start = self.element(access.memory, access.offset)?;
        let Some([count, stride]) = access.steps else { return Ok(start) };
        Ok(self.machine.stepped(start, self.get(count)?, self.get(stride)?))
    }

    fn expression(&self, expression: &Expression, ty: VectorType) -> Result<Value<'a>> {
        let (code, get) = (self.code, |register| self.get(register));
        Ok(match *expression {
            Expression::Constant(value) => code.constant(ty, value),
            Expression::Lanes(ref values) => code.lanes(ty.dtype, values.iter().copied()),
            Expression::Size(position) => self.sizes[position as usize],
            Expression::Task => self.machine.task(),
            Expression::Worker => self.machine.worker(),
            Expression::Thread => self.machine.thread(),
            Expression::Read(variable) => {
                let (slot, ty) = self.variable(variable);
                code.value(ty, code.builder.build_load(code.register_type(ty), slot, "").built())
            }
            Expression::Unary(op, x) => get(x)?.unary(op),
            Expression::Binary(op, x, y) => get(x)?.binary(op, get(y)?),
            Expression::Quotient(x, y) => get(x)?.instruction(InstructionOpcode::UDiv, get(y)?),
            Expression::UnitLog1p(x) => crate::math::unit_log1p(get(x)?),
            Expression::RoughDiv(x, y) => crate::math::rough_quotient(get(x)?, get(y)?),
            Expression::MulAdd(x, y, z) => get(x)?.mul_add(get(y)?, get(z)?),
            Expression::DotAdd(x, y, sums) | Expression::NarrowDotAdd(x, y, sums) => {
                let is_narrow = matches!(expression, Expression::NarrowDotAdd(..));
                self.machine.dot_add([get(x)?, get(y)?], get(sums)?, is_narrow)?
            }
            Expression::Compare(comparison, x, y) => get(x)?.compare(comparison, get(y)?),
            Expression::Select(condition, x, y) => get(condition)?.select(get(x)?, get(y)?),
            Expression::Cast(x) => get(x)?.cast(ty.dtype),
            Expression::Reinterpret(x) => get(x)?.as_vector(ty),
            Expression::Splat(x) => get(x)?.splat(ty.lanes),
            Expression::Shuffle(ref sources, ref picks) => {
                let sources = sources.iter().copied().map(get).collect::<Result<Vec<_>>>()?;
                Value::shuffle(&sources, picks)
            }
            Expression::TablePermute { ref table, picks } => {
                let table = table.iter().copied().map(get).collect::<Result<Vec<_>>>()?;
                self.machine.table_permute(&table, get(picks)?)?
            }
            Expression::Fold(op, x) => get(x)?.fold(op),
            Expression::WarpExchange(x, mask) => self.machine.warp_exchange(get(x)?, mask)?,
            Expression::WarpMulAdd { left, right, sums } => {
                self.machine.warp_mul_add([get(left)?, get(right)?], get(sums)?)?
            }
            Expression::WarpLoad { memory, offset, transposed } => {
                self.machine.warp_load(self.element(memory, offset)?, transposed)?
            }
            Expression::Load { memory, offset } => {
                self.element(memory, offset)?.load(ty.lanes, self.machine.vector_boundary())
            }
            Expression::PredicatedLoad(from) => {
                self.machine.predicated_load(self.stepped(from)?, get(from.condition)?)?
            }
            Expression::WarpExtremum(op, x) => self.machine.warp_extremum(op, get(x)?)?,
            Expression::LoadWithin { memory, offset, length } => {
                let access = self.machine.partial_access(ty.dtype);
                self.memory(memory).load_within(get(offset)?, get(length)?, ty.lanes, access)
            }
            Expression::Gather { memory, base, offsets } => {
                self.machine.gather(self.element(memory, base)?, get(offsets)?)
            }
        })
    }

    fn define(&mut self, register: Register, value: Value<'a>) -> Result<()> {
        let ty = self.kernel.type_of(register);
        ensure!(value.ty == ty, "{register:?} is a {ty:?}, but gets a {:?}", value.ty);
        self.registers[register.0 as usize] = Some(value);
        Ok(())
    }

    fn get(&self, register: Register) -> Result<Value<'a>> {
        self.registers[register.0 as usize]
            .ok_or_else(|| invalid!("{register:?} is used before it is defined"))
    }

    fn variable(&self, Variable(position): Variable) -> (PointerValue<'a>, VectorType) {
        (self.variables[position as usize], self.kernel.variables[position as usize])
    }

    fn memory(&self, MemoryId(position): MemoryId) -> Pointer<'a> {
        let dtype = self.kernel.memories[position as usize].dtype;
        Pointer { code: self.code, dtype, raw: self.memories[position as usize] }
    }

    fn element(&self, memory: MemoryId, offset: Register) -> Result<Pointer<'a>> {
        Ok(self.memory(memory).at(self.get(offset)?))
    }
}
