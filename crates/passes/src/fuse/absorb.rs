//! Fusion by recomputation. It saves the launch of a tiny kernel, such as one that combines partial
//! sums, by having every task of its first reader repeat its work in a prologue. Where tasks can be
//! put in groups, each repeats only the rows that its group reads.
//!
//! ```text
//! for c, t { s[c] = reduce_sum(p[c, t]) }        prologue { for t { own[0] = reduce_sum(p[task / 32, t]) } }
//! for n, c, i { y[n, c, i] = .. s[c] }           parallel c, n { for i { y[n, c, i] = .. own[0] } }
//! ```

use std::collections::{BTreeMap, BTreeSet};

use gradfuse_ir::Dim;
use gradfuse_ir::plan::BufferId;
use itertools::{Itertools, izip};

use super::groups::{group_of, grouped_tasks, put_outermost};
use super::tasks::tasks_for;
use crate::loop_ir::{
    Access, Context, Footprint, Item, LoopKernel, LoopProgram, Provenance, Role, Serial, Sink,
    Spread, Stmt, Tasks,
};
use crate::target::{FusionModel, MachineModel};

/// What each task of the reader does in place of the tiny kernel.
struct Share {
    items: Vec<Item>,
    tasks: Tasks,
    /// The axes of the reader's partition that its tasks are grouped by.
    grouped: Vec<usize>,
    /// For each result, the axes along which a task has just one position, and that position.
    pinned: BTreeMap<BufferId, Vec<(usize, Dim)>>,
}

/// An axis of the tiny kernel's rows that is one of the reader's too.
struct CommonAxis {
    in_tiny: usize,
    in_reader: usize,
    /// The axis of each result that it runs along.
    in_results: BTreeMap<BufferId, usize>,
}

pub(crate) fn absorb_kernels(program: &mut LoopProgram, machine: &MachineModel) {
    let (LoopProgram { kernels, context, .. }, model) = (program, &machine.fusion);
    let mut users: BTreeMap<BufferId, BTreeSet<usize>> = BTreeMap::new();
    for (number, kernel) in kernels.iter().enumerate() {
        for buffer in Footprint::of(&kernel.body).buffers() {
            users.entry(buffer).or_default().insert(number);
        }
    }
    for tiny in 0..kernels.len() {
        // A result is published whole, which would overwrite the parts that other turns of a repeat wrote.
        let is_part = |to: &Access| {
            kernels[tiny]
                .turns
                .as_ref()
                .is_some_and(|turns| to.index.iter().any(|it| turns.vary(it)))
        };
        let is_plain = |item: &Item| {
            item.stmt().and_then(|it| it.sink.target()).is_some_and(|to| !is_part(to))
        };
        if kernels[tiny].tasks.is_some() || !kernels[tiny].body.iter().all(is_plain) {
            continue;
        }
        let written = kernels[tiny].written();
        let others = written.iter().flat_map(|buffer| &users[buffer]).filter(|&&it| it != tiny);
        let others: BTreeSet<usize> = others.copied().collect();
        let can_move = others.iter().all(|&other| kernels[other].written().is_disjoint(&written));
        let can_absorb = |&&reader: &&usize| {
            let crosses_no_repeat =
                || kernels[tiny..=reader].iter().map(|it| &it.turns).all_equal();
            can_move && kernels[reader].matmul().is_none() && crosses_no_repeat()
        };
        let Some(&reader) = others.first().filter(can_absorb) else { continue };

        let share = Share::by_group(&kernels[tiny], &kernels[reader], context, model)
            .or_else(|| Share::whole(&kernels[tiny], &kernels[reader], context, model));
        if let Some(share) = share {
            kernels[tiny].body.clear();
            let has_other_users = |it| users[&it].iter().any(|user| ![tiny, reader].contains(user));
            share.repeat_in(&mut kernels[reader], has_other_users, context);
        }
    }
    kernels.retain(|kernel| !kernel.body.is_empty());
}

impl Share {
    fn whole(
        tiny: &LoopKernel,
        reader: &LoopKernel,
        context: &mut Context,
        model: &FusionModel,
    ) -> Option<Self> {
        let tasks = reader.tasks.clone();
        let tasks = tasks.unwrap_or_else(|| tasks_for(reader, &0.into(), context, model));
        let (grouped, pinned) = Default::default();
        model.repeats_cheaply(&tiny.body, &reader.body, &tasks, context).then(|| Self {
            items: tiny.body.clone(),
            tasks,
            grouped,
            pinned,
        })
    }

    fn by_group(
        tiny: &LoopKernel,
        reader: &LoopKernel,
        context: &mut Context,
        model: &FusionModel,
    ) -> Option<Self> {
        model.group_tasks?;
        let mut common = CommonAxis::all(tiny, reader);
        let (grouped, tasks) = match &reader.tasks {
            Some(tasks @ Tasks { spread: Spread::Grouped(groups), .. }) => {
                ((0..groups.shape.len()).collect_vec(), tasks.clone())
            }
            // Its partial results depend on the tasks that it has.
            _ if !reader.prologue.is_empty() => return None,
            _ => {
                let axes = common.iter().map(|axis| axis.in_reader).sorted().collect_vec();
                (axes.clone(), grouped_tasks(reader, &axes, context, model)?)
            }
        };
        let group = group_of(&tasks.index, tasks.groups()?);
        common.retain(|axis| grouped.contains(&axis.in_reader));

        let (mut items, mut pinned) = (tiny.body.clone(), BTreeMap::<_, Vec<_>>::new());
        for axis in &common {
            let position = &group[grouped.iter().position(|&it| it == axis.in_reader)?];
            let loops = &tiny.partition().axes[axis.in_tiny];
            for (item, whole, &at) in izip!(&mut items, &tiny.body, loops) {
                let index = &whole.loops()[at];
                item.update_loops(|loops| loops.retain(|other| other != index));
                item.substitute(&[(index.clone(), position.clone())]);
            }
            for (&result, &along) in &axis.in_results {
                pinned.entry(result).or_default().push((along, position.clone()));
            }
        }
        (!common.is_empty() && model.repeats_cheaply(&items, &reader.body, &tasks, context))
            .then_some(Self { items, tasks, grouped, pinned })
    }

    /// Each task computes its results into scratch memory of its own.
    fn repeat_in(
        self,
        kernel: &mut LoopKernel,
        has_other_users: impl Fn(BufferId) -> bool,
        context: &mut Context,
    ) {
        let pinned = |buffer: &BufferId| self.pinned.get(buffer).into_iter().flatten();
        let stmts = self.items.iter().filter_map(Item::stmt);
        let written: BTreeMap<_, _> =
            stmts.filter_map(|it| Some((it.sink.target()?.buffer, &it.provenance))).collect();
        let (mut copies, mut published) = (BTreeMap::new(), Vec::new());
        for (buffer, provenance) in written {
            let mut own = context.buffer(buffer).clone();
            pinned(&buffer).for_each(|(axis, _)| own.shape[*axis] = 1.into());
            let copy = context.add_buffer(own.dtype, own.shape, Role::Scratch);
            copies.insert(buffer, copy);
            if own.role != Role::Temporary || has_other_users(buffer) {
                published.push(self.publish(copy, buffer, provenance, context));
            }
        }
        let redirect = &mut |access: &mut Access| {
            pinned(&access.buffer).for_each(|(axis, _)| access.index[*axis] = 0.into());
            access.buffer = *copies.get(&access.buffer).unwrap_or(&access.buffer);
        };
        let groups = self.tasks.groups().filter(|_| !self.pinned.is_empty());
        let has_group = groups.map_or(1.into(), |it| it.shape.iter().product::<Dim>().least(1));
        let mut items = self.items.clone();
        items.iter_mut().for_each(|item| item.update_accesses(redirect));
        kernel.update_accesses(redirect);
        if has_group.is(1) {
            kernel.prologue.splice(0..0, items);
            kernel.prologue.extend(published);
        } else {
            kernel.prologue.insert(0, only_if(has_group, [items, published].concat(), context));
        }
        put_outermost(kernel, &self.grouped);
        kernel.tasks = Some(self.tasks);
    }

    /// The item in which the first task that has a result copies it to where others expect it.
    fn publish(
        &self,
        copy: BufferId,
        result: BufferId,
        provenance: &Provenance,
        context: &mut Context,
    ) -> Item {
        let (loops, position) = context.loops_over(&context.buffer(copy).shape.clone());
        let (mut to, mut rank) = (position.clone(), Dim::from(&self.tasks.index));
        if let Some((pinned, groups)) = self.pinned.get(&result).zip(self.tasks.groups()) {
            pinned.iter().for_each(|(axis, position)| to[*axis] = position.clone());
            let free = group_of(&self.tasks.index, groups).into_iter();
            let free = free.filter(|digit| pinned.iter().all(|(_, position)| position != digit));
            rank = rank.modulo(&groups.tasks) + free.sum::<Dim>();
        }
        let sink = Sink::Store(Access::new(result, to));
        let stmt = Stmt::copy(Access::new(copy, position), sink, provenance, context);
        only_if(Dim::from(1) - rank.least(1), vec![Item::single(loops, stmt)], context)
    }
}

/// `flag` is 0 or 1.
fn only_if(flag: Dim, body: Vec<Item>, context: &mut Context) -> Item {
    Item::Serial(Serial { loops: vec![context.index(flag)], body, ..Serial::default() })
}

impl CommonAxis {
    fn all(tiny: &LoopKernel, reader: &LoopKernel) -> Vec<Self> {
        let results = tiny.written();
        if !Footprint::of(&reader.prologue).reads.is_disjoint(&results) {
            return Vec::new();
        }
        let [own, theirs] = [tiny, reader].map(|kernel| {
            let axes = kernel.partition().axes.iter();
            let extent = |axis: &[usize]| &kernel.body[0].loops()[axis[0]].extent;
            axes.map(|axis| (extent(axis), along(kernel, axis, &results))).collect_vec()
        });
        let common = own.into_iter().enumerate().filter_map(|(in_tiny, (extent, in_results))| {
            let in_results = in_results?;
            let in_reader = theirs.iter().position(|(other, read)| {
                let agrees = |(result, axis)| in_results.get(result) == Some(axis);
                *other == extent && read.as_ref().is_some_and(|read| read.iter().all(agrees))
            })?;
            Some(Self { in_tiny, in_reader, in_results })
        });
        common.collect()
    }
}

/// The axis of each of these `buffers` whose position is a kernel's `row`, if each that the kernel
/// touches has one.
fn along(
    kernel: &LoopKernel,
    row: &[usize],
    buffers: &BTreeSet<BufferId>,
) -> Option<BTreeMap<BufferId, usize>> {
    let mut axes = BTreeMap::new();
    for (item, &at) in izip!(&kernel.body, row) {
        let own = Dim::from(&item.loops()[at]);
        for (access, _) in item.accesses().iter().filter(|(it, _)| buffers.contains(&it.buffer)) {
            let axis = access.index.iter().position(|position| *position == own)?;
            if *axes.entry(access.buffer).or_insert(axis) != axis {
                return None;
            }
        }
    }
    Some(axes)
}
