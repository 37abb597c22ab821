//! Who may read and write each buffer, and in what order.

use std::collections::{HashMap, HashSet};

use gradfuse_ir::plan::BufferId;

use super::{Verdict, require};
use crate::loop_ir::{Access, Footprint, Item, LoopKernel, LoopProgram, Printer, Role, Sink, Stmt};

/// What is known after the kernels so far.
pub(super) struct Dataflow<'p> {
    program: &'p LoopProgram,
    /// The stores that each buffer is still waiting for. A concatenation has several.
    pending: HashMap<BufferId, usize>,
    written: HashSet<BufferId>,
    scratch_owners: HashMap<BufferId, usize>,
    checks: HashSet<usize>,
    /// The inputs whose memory an output may have taken.
    overwritten: HashSet<BufferId>,
}

impl<'p> Dataflow<'p> {
    pub fn new(program: &'p LoopProgram) -> Self {
        let mut pending = HashMap::new();
        for kernel in &program.kernels {
            for buffer in Footprint::of(kernel.items()).writes {
                *pending.entry(buffer).or_default() += 1;
            }
        }
        let (written, scratch_owners, checks, overwritten) = Default::default();
        Self { program, pending, written, scratch_owners, checks, overwritten }
    }

    pub fn check(&mut self, position: usize, kernel: &LoopKernel, names: &Printer) -> Verdict {
        let footprint = Footprint::of(kernel.items());
        for buffer in footprint.buffers() {
            let is_private = matches!(self.role(buffer), Role::Scratch | Role::Forwarded);
            let owner = *self.scratch_owners.entry(buffer).or_insert(position);
            let name = || names.buffer(buffer);
            require!(!is_private || owner == position, "{} belongs to kernel {owner}", name());
        }
        for buffer in &footprint.writes {
            *self.pending.entry(*buffer).or_default() -= 1;
        }
        kernel.items().try_for_each(|item| self.item(item, names))?;
        for &(input, output) in &kernel.in_place {
            let stmts = kernel.nests().into_iter().flat_map(|nest| &nest.stmts);
            let safe_reads = stmts.filter_map(|stmt| {
                let to = stmt.sink.target().filter(|to| to.buffer == output)?;
                Some(
                    stmt.exprs
                        .loads()
                        .filter(|it| it.buffer == input && it.index == to.index)
                        .count(),
                )
            });
            let reads = kernel.accesses().filter(|(access, _)| access.buffer == input).count();
            let name = || names.buffer(input);
            require!(safe_reads.eq([reads]), "{} is read while it is overwritten", name());
            self.overwritten.insert(input);
        }
        Ok(())
    }

    pub fn finish(self, names: &Printer) -> Verdict {
        let context = &self.program.context;
        for (id, buffer) in (0..).map(BufferId).zip(&context.buffers) {
            let is_missing = matches!(buffer.role, Role::Output(_)) && !self.has_value(id);
            require!(!is_missing, "the output {} is never written", names.buffer(id));
        }
        let lost = (0..context.checks.len()).find(|check| !self.checks.contains(check));
        lost.map_or(Ok(()), |check| Err(format!("check {check} has no statement")))
    }

    fn item(&mut self, item: &Item, names: &Printer) -> Verdict {
        match item {
            Item::Nest(nest) => self.stmts(&nest.stmts, Vec::new(), names),
            Item::Serial(serial) => {
                serial.header.loads().try_for_each(|load| self.read(load, names))?;
                serial.body.iter().try_for_each(|item| self.item(item, names))
            }
            Item::Matmul(matmul) => {
                [&matmul.lhs, &matmul.rhs].into_iter().try_for_each(|it| self.read(it, names))?;
                self.stmts(&matmul.epilogue, vec![&matmul.sum], names)
            }
        }
    }

    /// The elements that are `forwarded` are in registers.
    fn stmts<'s>(
        &mut self,
        stmts: &'s [Stmt],
        mut forwarded: Vec<&'s Access>,
        names: &Printer,
    ) -> Verdict {
        for stmt in stmts {
            let mut loads = stmt.exprs.loads().filter(|load| !forwarded.contains(load));
            loads.try_for_each(|load| self.read(load, names))?;
            match &stmt.sink {
                Sink::Store(to) => forwarded.push(to),
                Sink::Reduce { to, accumulates, .. } | Sink::Scatter { to, accumulates, .. } => {
                    let has_memory = *self.role(to.buffer) != Role::Forwarded;
                    require!(has_memory, "{} has no memory to reduce to", names.buffer(to.buffer));
                    let has_start = !accumulates || self.has_value(to.buffer);
                    require!(
                        has_start,
                        "{} is added to, but never cleared",
                        names.buffer(to.buffer)
                    );
                }
                Sink::Check { check, .. } => _ = self.checks.insert(*check),
            }
            if let Some(to) = stmt.sink.target() {
                let name = || names.buffer(to.buffer);
                require!(!self.is_given(to.buffer), "{} is read-only, and is written", name());
                self.written.insert(to.buffer);
            }
        }
        Ok(())
    }

    fn read(&self, load: &Access, names: &Printer) -> Verdict {
        let (buffer, name) = (load.buffer, || names.buffer(load.buffer));
        let has_memory = *self.role(buffer) != Role::Forwarded;
        require!(has_memory, "{} has no memory, and is read where it was not stored", name());
        require!(!self.overwritten.contains(&buffer), "{} is read after it is overwritten", name());
        let is_complete = self.has_value(buffer) && self.pending.get(&buffer) <= Some(&0);
        require!(is_complete, "{} is read before it is written", name());
        Ok(())
    }

    fn has_value(&self, buffer: BufferId) -> bool {
        self.written.contains(&buffer)
            || self.is_given(buffer)
            || self.program.context.buffer(buffer).elements().is(0)
    }

    fn is_given(&self, buffer: BufferId) -> bool {
        match self.role(buffer) {
            Role::Previous(owner) => self.has_value(*owner),
            role => matches!(role, Role::Input(_) | Role::Constant(_) | Role::Kept(_)),
        }
    }

    fn role(&self, buffer: BufferId) -> &Role {
        &self.program.context.buffer(buffer).role
    }
}
