//! Privatization of a task's partial results. Each row of the block adds onto a copy of its own in
//! shared memory, and the block combines and stores those after its last row.
//!
//! ```text
//! parallel r { for c { p[task, c] <- .. } }      parallel r { for c { shared[slot, c] <- .. } }
//!                                                for s, c { p[task, c] = reduce(shared[s, c]) }
//! ```

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Dim, Index};
use itertools::Itertools;

use super::shared_memory::{SharedAllocator, stride};
use crate::gpu::schedule::Owner;
use crate::loop_ir::{
    Access, Buffer, Context, Footprint, Item, LoopKernel, Role, Sink, Stmt, for_each_nest, nests_of,
};

pub(super) struct Partial {
    pub buffer: BufferId,
    /// One of those that add to it.
    pub stmt: Stmt,
    /// What one task has of it.
    share: Buffer,
}

/// Those that a task's rows add onto.
pub(super) fn partials(kernel: &LoopKernel, context: &Context) -> Vec<Partial> {
    let cleared = Footprint::of(&kernel.prologue).writes;
    let stmts = nests_of(&kernel.body).into_iter().flat_map(|nest| &nest.stmts);
    let partials = stmts.filter_map(|stmt| {
        let to = stmt.sink.accumulation().and(stmt.sink.target())?;
        let whole = context.buffer(to.buffer);
        (cleared.contains(&to.buffer) && whole.role == Role::Temporary).then(|| {
            let length = to.flat().stride_along(&kernel.tasks().index);
            let shape = vec![length.expect("tasks have equal shares")];
            Partial {
                buffer: to.buffer,
                stmt: stmt.clone(),
                share: Buffer { shape, ..whole.clone() },
            }
        })
    });
    partials.unique_by(|it| it.buffer).collect()
}

impl Partial {
    /// Tells whether there is room for it.
    pub fn reserve(&self, allocator: &mut SharedAllocator) -> bool {
        allocator.reserve_or_spill(&self.share, Owner::Row)
    }

    pub fn remove_clearing(&self, kernel: &mut LoopKernel) {
        for_each_nest(&mut kernel.prologue, &mut |nest| {
            nest.stmts.retain(|it| it.sink.target().is_none_or(|to| to.buffer != self.buffer));
        });
        kernel.prologue.retain(|item| item.nest().is_none_or(|nest| !nest.stmts.is_empty()));
    }

    /// Redirects the kernel to the copy of the row at `slot`.
    pub fn privatize(
        &self,
        kernel: &mut LoopKernel,
        slot: &Index,
        context: &mut Context,
        allocator: &mut SharedAllocator,
    ) {
        let (task, stride) = (kernel.tasks().index.clone(), stride(&self.share) as i64);
        let copies =
            context.add_buffer(self.share.dtype, vec![&slot.extent * stride], Role::Scratch);
        allocator.place(copies, Owner::Block);
        for_each_nest(&mut kernel.body, &mut |nest| {
            let targets = nest.stmts.iter_mut().filter_map(|stmt| stmt.sink.target_mut());
            for to in targets.filter(|to| to.buffer == self.buffer) {
                let offset = to.flat().with_index(&task, &0.into()) + Dim::from(slot) * stride;
                *to = Access::new(copies, vec![offset]);
            }
        });

        self.remove_clearing(kernel);
        let every = context.index(&slot.extent * stride);
        let clearing = self.stmt.initializer(Access::new(copies, vec![Dim::from(&every)]));
        kernel.prologue.push(Item::single(vec![every], clearing));

        let length = self.share.elements();
        let (copy, element) = (context.index(slot.extent.clone()), context.index(length.clone()));
        let from = Access::new(copies, vec![Dim::from(&copy) * stride + &element]);
        let to = Access::new(self.buffer, vec![length * &task + &element]);
        let op = self.stmt.sink.combiner().expect("it accumulates");
        let sink = Sink::Reduce { op, to, accumulates: false };
        let combining = Stmt::copy(from, sink, &self.stmt.provenance.own(), context);
        kernel.epilogue.push(Item::single(vec![copy, element], combining));
    }
}
