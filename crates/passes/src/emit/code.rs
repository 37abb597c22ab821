//! Builds the statements of a kernel, with value numbering and loop-invariant code motion: each
//! expression is computed once, in the outermost block in which its operands exist. So LLVM needs
//! few passes.

use std::collections::HashMap;

use gradfuse_ir::kernel::{Expression, Kernel, Memory, Register, Statement, Variable, VectorType};

use super::dead_code::without_dead_code;

pub(crate) struct Code {
    pub keeps_subnormals: bool,
    definitions: Vec<Definition>,
    variables: Vec<VectorType>,
    /// The open blocks, outermost first.
    blocks: Vec<OpenBlock>,
}

struct Definition {
    ty: VectorType,
    depth: usize,
    expression: Option<Expression>,
}

struct OpenBlock {
    head: Head,
    statements: Vec<Statement>,
    known: HashMap<(Expression, VectorType, Epoch), Register>,
    /// The results of [`Code::once`].
    held: HashMap<(Expression, VectorType, Register), Variable>,
}

enum Head {
    Always,
    Never,
    If(Register),
    For { counter: Register, start: Register, end: Register, step: u32 },
}

/// A span of code in which the elements that are loaded keep their values. The default is the
/// whole kernel.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Epoch {
    depth: usize,
    start: usize,
}

impl Code {
    pub fn new() -> Self {
        let mut code = Self {
            keeps_subnormals: false,
            definitions: Vec::new(),
            variables: Vec::new(),
            blocks: Vec::new(),
        };
        code.open(Head::Always);
        code
    }

    pub fn finish(mut self, memories: Vec<Memory>, sizes: u32, threads: u32) -> Kernel {
        let body = without_dead_code(self.blocks.swap_remove(0).statements);
        let registers = self.definitions.iter().map(|definition| definition.ty).collect();
        let Self { keeps_subnormals, variables, .. } = self;
        Kernel {
            memories,
            sizes,
            threads,
            min_blocks: 1,
            keeps_subnormals,
            registers,
            variables,
            body,
        }
    }

    pub fn ty(&self, register: Register) -> VectorType {
        self.definitions[register.0 as usize].ty
    }

    pub fn depth(&self, register: Register) -> usize {
        self.definitions[register.0 as usize].depth
    }

    pub fn expression(&self, register: Register) -> Option<&Expression> {
        self.definitions[register.0 as usize].expression.as_ref()
    }

    pub fn current_depth(&self) -> usize {
        self.blocks.len() - 1
    }

    /// The epoch that begins here.
    pub fn epoch(&self) -> Epoch {
        Epoch { depth: self.current_depth(), start: self.definitions.len() }
    }

    /// An expression that cannot fault and depends on its operands alone.
    pub fn pure(&mut self, expression: Expression, ty: VectorType) -> Register {
        self.within(Epoch::default(), expression, ty)
    }

    /// An expression that may move anywhere in `epoch`.
    pub fn within(&mut self, epoch: Epoch, expression: Expression, ty: VectorType) -> Register {
        let depths = expression.operands().into_iter().map(|operand| self.depth(operand));
        let depth = depths.fold(epoch.depth, usize::max);
        let key = (expression, ty, epoch);
        if let Some(&known) = self.blocks[depth].known.get(&key) {
            return known;
        }
        let register = self.define(depth, key.0.clone(), ty);
        self.blocks[depth].known.insert(key, register);
        register
    }

    /// An expression that is evaluated right here.
    pub fn pinned(&mut self, expression: Expression, ty: VectorType) -> Register {
        self.define(self.blocks.len() - 1, expression, ty)
    }

    /// An expression that is evaluated right here if `condition` holds, and gives zeros otherwise.
    pub fn only_if(
        &mut self,
        condition: Register,
        expression: Expression,
        ty: VectorType,
    ) -> Register {
        if self.integer(condition) == Some(1) {
            return self.pinned(expression, ty);
        }
        let zero = self.constant(0.into(), ty.dtype);
        let zeros = self.splat(zero, ty.lanes);
        let result = self.variable(zeros);
        self.open_if(condition);
        let value = self.pinned(expression, ty);
        self.push(Statement::Assign(result, value));
        self.close();
        self.read(result)
    }

    /// Like [`Self::only_if`], but evaluated once, as far out as `depth`. What is computed from the
    /// result stays here, so that it takes no registers meanwhile.
    pub fn once(
        &mut self,
        depth: usize,
        condition: Register,
        expression: Expression,
        ty: VectorType,
    ) -> Register {
        let evaluate = |code: &mut Self, condition| code.only_if(condition, expression.clone(), ty);
        self.once_by(depth, condition, expression.clone(), ty, evaluate)
    }

    /// Like [`Self::once`], where `evaluate` stands for [`Self::only_if`]. It must need nothing that
    /// lies deeper than the expression's operands.
    pub fn once_by(
        &mut self,
        depth: usize,
        condition: Register,
        expression: Expression,
        ty: VectorType,
        evaluate: impl FnOnce(&mut Self, Register) -> Register,
    ) -> Register {
        let needed = expression.operands().into_iter().chain([condition]);
        let depth = needed.map(|operand| self.depth(operand)).fold(depth, usize::max);
        let key = (expression, ty, condition);
        let known = self.blocks[depth].held.get(&key).copied();
        let variable = known.unwrap_or_else(|| {
            let inner = self.blocks.split_off(depth + 1);
            let value = evaluate(self, condition);
            let variable = self.variable(value);
            self.blocks[depth].held.insert(key, variable);
            self.blocks.extend(inner);
            variable
        });
        self.read(variable)
    }

    pub fn variable(&mut self, initial: Register) -> Variable {
        self.variables.push(self.ty(initial));
        let variable = Variable(self.variables.len() as u32 - 1);
        self.push(Statement::Assign(variable, initial));
        variable
    }

    pub fn read(&mut self, variable: Variable) -> Register {
        self.pinned(Expression::Read(variable), self.variables[variable.0 as usize])
    }

    pub fn push(&mut self, statement: Statement) {
        self.innermost().push(statement);
    }

    /// Begins a loop that lasts until [`Self::close`], and gives its counter.
    pub fn open_loop(&mut self, start: Register, end: Register, step: u32) -> Register {
        match self.integer(start).zip(self.integer(end)).map(|(start, end)| end - start) {
            Some(..=0) => self.open(Head::Never),
            Some(length) if length <= step.into() => self.open(Head::Always),
            _ => {
                let counter = self.register(self.blocks.len(), None, VectorType::INDEX);
                self.open(Head::For { counter, start, end, step });
                return counter;
            }
        }
        start
    }

    /// Begins a branch that lasts until [`Self::close`].
    pub fn open_if(&mut self, condition: Register) {
        self.open(match self.integer(condition) {
            Some(0) => Head::Never,
            Some(_) => Head::Always,
            None => Head::If(condition),
        });
    }

    pub fn close(&mut self) {
        let OpenBlock { head, statements: body, .. } = self.blocks.pop().expect("a block is open");
        match head {
            Head::Always => self.innermost().extend(body),
            Head::Never => {}
            Head::If(condition) => self.push(Statement::If { condition, body }),
            Head::For { counter, start, end, step } => {
                self.push(Statement::For { counter, start, end, step, body });
            }
        }
    }

    fn open(&mut self, head: Head) {
        let (known, held) = Default::default();
        self.blocks.push(OpenBlock { head, statements: Vec::new(), known, held });
    }

    fn innermost(&mut self) -> &mut Vec<Statement> {
        &mut self.blocks.last_mut().expect("the kernel's own block stays open").statements
    }

    fn define(&mut self, depth: usize, expression: Expression, ty: VectorType) -> Register {
        let register = self.register(depth, Some(expression.clone()), ty);
        self.blocks[depth].statements.push(Statement::Let(register, expression));
        register
    }

    fn register(
        &mut self,
        depth: usize,
        expression: Option<Expression>,
        ty: VectorType,
    ) -> Register {
        self.definitions.push(Definition { ty, depth, expression });
        Register(self.definitions.len() as u32 - 1)
    }
}
