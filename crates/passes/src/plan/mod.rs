//! Emits the scheduled kernels, lists their launches, and finds each buffer's live range.

mod aliases;
mod work;

use std::collections::HashSet;
use std::fmt;

use gradfuse_ir::kernel::Kernel;
use gradfuse_ir::plan::{Buffer, BufferId, Launch, Plan, Repeat, Storage};
use indexmap::{IndexMap, IndexSet};
use itertools::{Itertools, izip};

pub(crate) use aliases::alias_outputs;
pub(crate) use work::count_work;

use crate::emit::{Emitted, scratch_stride};
use crate::loop_ir::{self, Footprint, LoopKernel, LoopProgram, Role};
use crate::schedule::{Schedule, ScheduledProgram};

/// A program before its kernels become machine code.
#[derive(Clone, Debug)]
pub struct Lowered {
    pub plan: Plan,
    pub kernels: Vec<Kernel>,
}

pub(crate) fn emit(scheduled: ScheduledProgram) -> Lowered {
    let ScheduledProgram { mut program, schedules, setup_schedules } = scheduled;
    let (setup, mut kernels) = (program.setup.take(), IndexSet::new());
    let mut plan = plan_of(program, &schedules, false, &mut kernels);
    // The setup runs once, so flushing subnormals would gain it nothing.
    plan.setup = setup.map(|setup| plan_of(*setup, &setup_schedules, true, &mut kernels).into());
    Lowered { plan, kernels: kernels.into_iter().collect() }
}

/// Launches whose kernels are alike share one of `kernels`.
fn plan_of(
    program: LoopProgram,
    schedules: &[Schedule],
    keeps_subnormals: bool,
    kernels: &mut IndexSet<Kernel>,
) -> Plan {
    let context = &program.context;
    // The first and the last launch of each buffer that has any.
    let mut live_ranges: IndexMap<BufferId, (usize, usize)> = IndexMap::new();
    let (mut launches, mut repeats) = (Vec::new(), Vec::<Repeat>::new());
    let mut lasting = HashSet::new();
    for (source, schedule) in izip!(&program.kernels, schedules) {
        let (label, first) = (source.label(), launches.len());
        for Emitted { mut kernel, buffers, sizes, tasks, work } in schedule.emit(source, context) {
            let now = launches.len();
            kernel.keeps_subnormals |= keeps_subnormals;
            let renumbered = buffers.into_iter().map(|buffer| {
                let entry = live_ranges.entry(buffer);
                let id = BufferId(entry.index() as u32);
                entry.or_insert((now, now)).1 = now;
                id
            });
            launches.push(Launch {
                label: label.clone(),
                buffers: renumbered.collect(),
                sizes,
                tasks,
                threads: kernel.threads,
                work: work.or_else(|| source.work.clone()),
                kernel: kernels.insert_full(kernel).0,
            });
        }
        match (source.turns.as_deref(), repeats.last_mut()) {
            (Some(turns), Some(last)) if last.turns == *turns => last.launches.end = launches.len(),
            (Some(turns), _) => {
                let (launches, turns) = (first..launches.len(), turns.clone());
                repeats.push(Repeat { launches, turns, lasting: Vec::new() });
            }
            (None, _) => continue,
        }
        if let Some(repeat) = repeats.last_mut().filter(|_| is_lasting(source, &program)) {
            repeat.lasting.extend(first..launches.len());
            lasting.extend(source.written());
        }
    }
    let buffers = live_ranges.into_iter().map(|(id, live)| {
        let is_kept = lasting.contains(&id) && context.buffer(id).role == Role::Temporary;
        planned(context.buffer(id), in_all_turns(live, is_kept, &repeats))
    });
    let positions = |&(input, output): &(BufferId, BufferId)| match [input, output]
        .map(|it| &context.buffer(it).role)
    {
        [&Role::Input(input), &Role::Output(output)] => (input, output),
        _ => unreachable!("an output takes the place of an input"),
    };
    let in_place = program.kernels.iter().flat_map(|kernel| &kernel.in_place).map(positions);
    Plan {
        setup: None,
        buffers: buffers.collect(),
        launches,
        repeats,
        in_place: in_place.sorted().collect(),
        signature: program.signature,
        checks: program.context.checks,
    }
}

/// Whether a repeated kernel only packs what no turn changes.
fn is_lasting(kernel: &LoopKernel, LoopProgram { kernels, context, .. }: &LoopProgram) -> bool {
    let Footprint { reads, writes } = Footprint::of(kernel.items());
    let is_packed = |&id: &BufferId| {
        let buffer = context.buffer(id);
        buffer.encoding.is_some() || matches!(buffer.role, Role::Scratch | Role::Forwarded)
    };
    let sources = reads.difference(&writes).map(|&id| context.owner(id)).collect();
    let mut repeated = kernels.iter().filter(|it| it.turns == kernel.turns);
    writes.iter().all(is_packed) && repeated.all(|it| it.written().is_disjoint(&sources))
}

/// A buffer that enters or leaves a repeat must last from one turn to the next, as must one that
/// `is_kept` for later turns.
fn in_all_turns(
    (first, last): (usize, usize),
    is_kept: bool,
    repeats: &[Repeat],
) -> (usize, usize) {
    let crossed = repeats.iter().map(|repeat| &repeat.launches);
    let crossed = crossed.filter(|it| match (it.contains(&first), it.contains(&last)) {
        (true, true) => is_kept,
        (begins, ends) => begins || ends,
    });
    crossed.fold((first, last), |(first, last), it| (first.min(it.start), last.max(it.end - 1)))
}

fn planned(buffer: &loop_ir::Buffer, (first, last): (usize, usize)) -> Buffer {
    let storage = match &buffer.role {
        Role::Input(position) => Storage::Input(*position),
        Role::Output(position) => Storage::Output(*position),
        Role::Constant(tensor) => Storage::Constant(tensor.clone()),
        Role::Kept(position) => Storage::Kept(*position),
        Role::Temporary => Storage::Workspace { launches: first..=last },
        Role::Scratch => Storage::Scratch { launch: first },
        Role::Failures => Storage::Failures,
        Role::Forwarded | Role::Previous(_) => unreachable!("it has no memory of its own"),
    };
    let elements =
        if buffer.role == Role::Scratch { scratch_stride(buffer) } else { buffer.elements() };
    Buffer { dtype: buffer.dtype, elements, storage }
}

impl fmt::Display for Lowered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.plan)?;
        let mut kernels = self.kernels.iter().enumerate();
        kernels.try_for_each(|(number, kernel)| write!(f, "\n{number}: {kernel}"))
    }
}
