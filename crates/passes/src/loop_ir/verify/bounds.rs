//! Looks for an access outside its buffer. Bounds cannot always be proved, so this tries instead:
//! for one choice of the open dims, it takes every loop to its first, its middle and its last point.

use std::collections::HashMap;

use gradfuse_ir::{Atom, Bindings, Dim, Index};
use itertools::{Itertools, chain, izip};

use super::{Verdict, require};
use crate::loop_ir::{
    Access, Context, ExprDag, Item, LoopKernel, LoopProgram, Printer, Role, Stmt, Tasks, points_of,
};

/// The size hints of the open dims, unless a run would refuse those. Repeats are at their last turn.
pub(super) fn sample_sizes(program: &LoopProgram) -> Option<Bindings> {
    let (signature, hints) = (&program.signature, &program.context.hints);
    let inputs = program.context.buffers.iter().filter(|it| matches!(it.role, Role::Input(_)));
    let mut sizes = hints.of_symbols(inputs.flat_map(|input| &input.shape));
    // The dims that the signature has and the program lacks are those that its class makes 1.
    for name in signature.requirements.iter().flat_map(|it| it.symbols()) {
        sizes.entry(name).or_insert(1);
    }
    for turns in program.kernels.iter().filter_map(|kernel| kernel.turns.as_ref()).dedup() {
        let last = turns.count.evaluate(&sizes).filter(|&count| count > 0)? - 1;
        turns.bind(last, &mut sizes)?;
    }
    let value = |dim: &Dim| dim.evaluate(&sizes);
    let mut lengths = program.context.buffers.iter().flat_map(|buffer| &buffer.shape);
    let is_run = signature
        .requirements
        .iter()
        .all(|it| value(&it.left).zip(value(&it.right)).is_none_or(|(a, b)| a == b))
        && lengths.all(|length| value(length) >= Some(0));
    is_run.then_some(sizes)
}

pub(super) fn check(
    kernel: &LoopKernel,
    context: &Context,
    sizes: Option<&Bindings>,
    names: &Printer,
) -> Verdict {
    let Some(sizes) = sizes else { return Ok(()) };
    for halves in 0..=2 {
        let indices = kernel.implicit.iter().map(|index| (index.id, 0)).collect();
        let mut probe = Probe { context, names, sizes, halves, indices };
        if let Some(Tasks { index, rows_each, .. }) = &kernel.tasks {
            let pending = kernel.partition.as_ref().map(|it| it.row_count(&kernel.body[0]));
            let rows = points_of(&kernel.rows) * pending.unwrap_or(1.into());
            let taken = &index.extent * rows_each;
            // A huge hint overflows, and then says nothing.
            let counts = probe.value(&taken).zip(probe.value(&rows));
            require!(counts.is_none_or(|(taken, rows)| taken >= rows), "some rows have no task");
        }
        if probe.enter(kernel.tasks.iter().map(|tasks| &tasks.index)) {
            probe.items(&kernel.prologue)?;
            probe.items(&kernel.epilogue)?;
            if probe.enter(chain(&kernel.rows, kernel.partition.iter().flat_map(|it| &it.tiles))) {
                probe.items(&kernel.body)?;
            }
        }
    }
    Ok(())
}

struct Probe<'a> {
    context: &'a Context,
    names: &'a Printer<'a>,
    sizes: &'a Bindings,
    /// How far along each loop it is.
    halves: i64,
    indices: HashMap<u32, i64>,
}

impl Probe<'_> {
    fn value(&self, dim: &Dim) -> Option<i64> {
        dim.evaluate_with(&|atom| match atom {
            Atom::Index(index) => self.indices.get(&index.id).copied(),
            _ => self.sizes.get(atom.name()?).copied(),
        })
    }

    /// Tells whether the loops have a point here.
    fn enter<'i>(&mut self, loops: impl IntoIterator<Item = &'i Index>) -> bool {
        loops.into_iter().all(|index| {
            let Some(extent @ 1..) = self.value(&index.extent) else { return false };
            self.indices.insert(index.id, (extent - 1) * self.halves / 2);
            true
        })
    }

    fn items(&mut self, items: &[Item]) -> Verdict {
        for item in items {
            match item {
                Item::Nest(nest) if self.enter(&nest.loops) => self.stmts(&nest.stmts)?,
                Item::Serial(serial) if self.enter(&serial.loops) && self.bind(&serial.header) => {
                    serial.header.loads().try_for_each(|load| self.access(load))?;
                    self.items(&serial.body)?;
                }
                Item::Matmul(matmul) if self.enter(matmul.loops()) => {
                    [&matmul.lhs, &matmul.rhs].into_iter().try_for_each(|it| self.access(it))?;
                    self.stmts(&matmul.epilogue)?;
                }
                Item::Nest(_) | Item::Serial(_) | Item::Matmul(_) => {}
            }
        }
        Ok(())
    }

    fn stmts(&mut self, stmts: &[Stmt]) -> Verdict {
        for stmt in stmts {
            if self.bind(&stmt.exprs) {
                stmt.accesses().try_for_each(|(access, _)| self.access(access))?;
            }
        }
        Ok(())
    }

    fn bind(&mut self, exprs: &ExprDag) -> bool {
        self.enter(exprs.bound_indices())
    }

    fn access(&self, access: &Access) -> Verdict {
        if access.guards.iter().any(|guard| self.value(guard) < Some(0)) {
            return Ok(());
        }
        let (mut offset, mut elements) = (0i128, 1i128);
        for (position, length) in izip!(&access.index, &self.context.buffer(access.buffer).shape) {
            let Some((position, length)) = self.value(position).zip(self.value(length)) else {
                return Ok(());
            };
            offset = offset.saturating_mul(length.into()).saturating_add(position.into());
            elements = elements.saturating_mul(length.into());
        }
        let name = || self.names.buffer(access.buffer);
        let is_inside = (0..elements).contains(&offset);
        require!(is_inside, "{} has {elements} elements, and is used at {offset}", name());
        Ok(())
    }
}
