//! Every pass in order, from a model's graph to kernels and the plan that launches them.
//!
//! A debug build verifies the program after each pass, and [`dump_after`] prints it there.

#[cfg(all(test, debug_assertions))]
mod tests;

use gradfuse_ir::{Graph, Result, Signature, invalid, text};
use itertools::{Itertools, chain};

use crate::graph::dims::assume_class;
use crate::graph::quantized::quantize_products;
use crate::graph::rematerialize::rematerialize;
use crate::graph::scan_invariants::hoist_from_scans;
use crate::graph::sink_products::sink_products;
use crate::graph::sink_reductions::sink_reductions;
use crate::graph::{finite_filters, layouts, polyphase, separable, trim_taps};
use crate::loop_ir::{self, LoopProgram};
use crate::plan::{self, Lowered};
use crate::schedule::ScheduledProgram;
use crate::target::{Backend, Gpu, Host, MachineModel};
use crate::{
    GemmTuning, Settings, SizeClass, decompose, fuse, gpu, host, normalize, prune, repeat, rewrite,
    setup, unify_dims, widen,
};

/// What the passes are run for.
struct Job {
    machine: MachineModel,
    sizes: SizeClass,
    tuning: Vec<GemmTuning>,
}

type GraphPass = fn(&Graph, &Job) -> Result<Graph>;

const GRAPH_PASSES: &[(&str, GraphPass)] = &[
    ("decompose", |graph, _| decompose(graph)),
    ("unify_dims", |graph, _| unify_dims(graph)),
    ("assume_class", |graph, job| assume_class(graph, &job.sizes)),
    ("finite_filters", |graph, _| finite_filters::make_filters_finite(graph)),
    ("quantize_products", |graph, job| quantize_products(graph, &job.machine)),
    ("widen", |graph, _| widen(graph)),
    ("prune", |graph, _| prune(graph)),
    ("rewrite", |graph, _| rewrite(graph)),
    ("sink_reductions", |graph, job| sink_reductions(graph, &job.machine)),
    ("hoist_from_scans", |graph, _| hoist_from_scans(graph)),
    ("sink_products", |graph, _| sink_products(graph)),
    ("prune_rewritten", |graph, _| prune(graph)),
    ("polyphase", |graph, _| polyphase::split_into_phases(graph)),
    ("trim_taps", |graph, _| trim_taps::trim_taps(graph)),
    ("separable", |graph, _| separable::separate_windows(graph)),
    ("layouts", |graph, job| layouts::choose_layouts(graph, &job.machine)),
    ("rematerialize", |graph, job| rematerialize(graph, &job.machine)),
];

/// Takes the graph to the loop IR.
const LOWER: &str = "lower";

const LOOP_PASSES: &[(&str, LoopPass)] = &[
    ("tile_regions", Run(repeat::tile_regions)),
    ("split_loops", Run(normalize::split_loops)),
    ("pack_halves", OnGpu(gpu::pack_halves)),
    ("interchange", Run(normalize::interchange)),
    ("collapse_matmuls", Run(normalize::collapse_matmuls)),
    ("lengthen_loops", Run(normalize::lengthen_loops)),
    ("collapse_columns", OnHost(host::collapse_columns)),
    ("pack_operands", OnHost(host::pack_operands)),
    ("winograd_filters", OnHost(host::winograd_filters)),
    ("hoist_invariants", Run(repeat::hoist_invariants)),
    ("split_setup", Run(setup::split_off)),
    ("inline_setup", Setup(setup::inline_maps)),
    ("interchange_setup", Setup(setup::follow_sources)),
    ("partition_setup", Setup(fuse::partition_apart)),
    ("fuse_kernels", Run(fuse::fuse_kernels)),
    ("split_reductions", Both(fuse::split_reductions)),
    ("fuse_combiners", Run(fuse::fuse_combiners)),
    ("partition_combiners", Setup(fuse::partition_combiners_apart)),
    ("sink_kernels", Both(fuse::sink_kernels)),
    ("absorb_kernels", Run(fuse::absorb_kernels)),
    ("assign_tasks", Both(fuse::assign_tasks)),
    ("count_work", Run(plan::count_work)),
    ("hoist_rows", Both(fuse::hoist_rows)),
    ("shrink_buffers", Both(fuse::shrink_buffers)),
    ("pad_carries", OnHost(host::pad_carries)),
    ("flatten", Both(fuse::flatten)),
    ("tile_rows", Both(fuse::tile_rows)),
    ("accumulate", Both(fuse::accumulate_in_memory)),
    ("fuse_loops", Both(fuse::fuse_loops)),
    ("collapse_loops", Both(fuse::collapse_loops)),
    ("forward_stores", Both(fuse::forward_stores)),
    ("tile_transposes", Both(fuse::tile_transposes)),
    ("alias_outputs", Run(plan::alias_outputs)),
    ("order_rows", OnHost(host::order_rows)),
    ("block_rows", OnHost(host::block_rows)),
];

/// Chooses each kernel's schedule. On a GPU that adds the copies to shared memory, which depend on
/// the room that the other choices leave. Emission follows.
const SCHEDULE: &str = "schedule";

/// A pass from loop IR to loop IR, by where it applies.
#[derive(Clone, Copy)]
enum LoopPass {
    /// To the kernels of each run.
    Run(fn(&mut LoopProgram, &MachineModel)),
    /// To those that run once, when the program is loaded.
    Setup(fn(&mut LoopProgram, &MachineModel)),
    Both(fn(&mut LoopProgram, &MachineModel)),
    /// To both, on one kind of target.
    OnHost(fn(&mut LoopProgram, &Host)),
    OnGpu(fn(&mut LoopProgram, &Gpu)),
}
use LoopPass::{Both, OnGpu, OnHost, Run, Setup};

impl LoopPass {
    /// Tells whether it applies.
    fn run(self, program: &mut LoopProgram, is_setup: bool, machine: &MachineModel) -> bool {
        match (self, is_setup, &machine.backend) {
            (Run(run), false, _) | (Setup(run), true, _) | (Both(run), ..) => run(program, machine),
            (OnHost(run), _, Backend::Host(host)) => run(program, host),
            (OnGpu(run), _, Backend::Gpu(gpu)) => run(program, gpu),
            (Run(_) | Setup(_) | OnHost(_) | OnGpu(_), ..) => return false,
        }
        true
    }
}

impl Job {
    fn of(settings: impl Into<Settings>) -> Result<Self> {
        let Settings { target, sizes, tf32, tuning } = settings.into();
        Ok(Self { machine: MachineModel::of(target)?.allowing_tf32(tf32), sizes, tuning })
    }
}

pub fn lower(graph: &Graph, settings: impl Into<Settings>) -> Result<Lowered> {
    Ok(plan::emit(scheduled(graph, &Job::of(settings)?)?))
}

/// Gives small tensors many tasks, tiles and partial results, so that tests reach those quickly.
pub fn lower_in_miniature(graph: &Graph, settings: impl Into<Settings>) -> Result<Lowered> {
    let job = Job::of(settings)?;
    Ok(plan::emit(scheduled(graph, &Job { machine: job.machine.in_miniature(), ..job })?))
}

/// The graph that is lowered: primitives alone, simplified.
pub fn optimize(graph: &Graph, settings: impl Into<Settings>) -> Result<Graph> {
    run_graph_passes(graph, GRAPH_PASSES, &Job::of(settings)?)
}

pub fn pass_names() -> impl Iterator<Item = &'static str> {
    chain!(names(GRAPH_PASSES), [LOWER], names(LOOP_PASSES), [SCHEDULE])
}

/// The program as text after one of [`pass_names`].
pub fn dump_after(graph: &Graph, settings: impl Into<Settings>, pass: &str) -> Result<String> {
    let job = &Job::of(settings)?;
    let is_wanted = |name: &str| name.eq_ignore_ascii_case(pass);
    if let Some(last) = names(GRAPH_PASSES).position(is_wanted) {
        Ok(text::print(&run_graph_passes(graph, &GRAPH_PASSES[..=last], job)?))
    } else if let Some(count) = chain([LOWER], names(LOOP_PASSES)).position(is_wanted) {
        Ok(run_loop_passes(graph, &LOOP_PASSES[..count], job)?.to_string())
    } else if is_wanted(SCHEDULE) {
        Ok(scheduled(graph, job)?.program.to_string())
    } else {
        Err(invalid!("there is no pass `{pass}`; there are {}", pass_names().join(", ")))
    }
}

/// The loop IR that schedules are chosen for.
pub fn dump_loops(graph: &Graph, settings: impl Into<Settings>) -> Result<String> {
    Ok(run_loop_passes(graph, LOOP_PASSES, &Job::of(settings)?)?.to_string())
}

pub fn dump_schedule(graph: &Graph, settings: impl Into<Settings>) -> Result<String> {
    Ok(scheduled(graph, &Job::of(settings)?)?.to_string())
}

/// What is chosen for each GEMM of a run, of all that [`Settings::tuning`] can override.
pub fn gemm_tunings(graph: &Graph, settings: impl Into<Settings>) -> Result<Vec<GemmTuning>> {
    Ok(scheduled(graph, &Job::of(settings)?)?.gemm_tunings())
}

fn run_graph_passes(graph: &Graph, passes: &[(&str, GraphPass)], job: &Job) -> Result<Graph> {
    assert!(!graph.has_control_flow(), "control flow is outlined before the passes");
    passes.iter().try_fold(graph.clone(), |graph, (name, pass)| {
        let graph = pass(&graph, job)?;
        verify_after(name, || gradfuse_ir::verify(&graph));
        Ok(graph)
    })
}

fn run_loop_passes(graph: &Graph, passes: &[(&str, LoopPass)], job: &Job) -> Result<LoopProgram> {
    let (machine, mut signature) = (&job.machine, Signature::of(graph)?);
    signature.requirements.extend(job.sizes.requirements.iter().cloned());
    let optimized = run_graph_passes(graph, GRAPH_PASSES, job)?;
    let mut program = crate::lower::lower(&optimized, signature, machine);
    program.aliases = graph.aliases().to_vec();
    verify_after(LOWER, || loop_ir::verify(&program));
    for &(name, pass) in passes {
        let on_setup = program.setup.as_mut().is_some_and(|setup| pass.run(setup, true, machine));
        if pass.run(&mut program, false, machine) || on_setup {
            verify_after(name, || loop_ir::verify(&program));
        }
    }
    Ok(program)
}

fn scheduled(graph: &Graph, job: &Job) -> Result<ScheduledProgram> {
    let program = run_loop_passes(graph, LOOP_PASSES, job)?;
    let scheduled = ScheduledProgram::choose(program, &job.machine, &job.tuning)?;
    verify_after(SCHEDULE, || loop_ir::verify(&scheduled.program));
    Ok(scheduled)
}

/// To go on from a broken program would be to miscompile it.
fn verify_after<E: std::fmt::Display>(pass: &str, verify: impl FnOnce() -> Result<(), E>) {
    if cfg!(debug_assertions)
        && let Err(error) = verify()
    {
        panic!("the pass `{pass}` broke the program: {error}");
    }
}

fn names<P>(passes: &'static [(&str, P)]) -> impl Iterator<Item = &'static str> {
    passes.iter().map(|(name, _)| *name)
}
