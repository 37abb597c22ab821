//! Every pass in order, from a model's graph to kernels and the plan that launches them.
//!
//! A debug build verifies the program after each pass, and [`dump_after`] prints it there.

#[cfg(all(test, debug_assertions))]
mod tests;

use gradfuse_ir::{Graph, Result, Signature, Target, invalid, text};
use itertools::{Itertools, chain};

use crate::graph::{finite_filters, layouts, polyphase};
use crate::loop_ir::{self, LoopProgram};
use crate::plan::{self, Lowered};
use crate::schedule::ScheduledProgram;
use crate::target::{Backend, Gpu, Host, Machine};
use crate::{decompose, fuse, gpu, host, normalize, prune, rewrite, setup, unify_dims, widen};

type GraphPass = fn(&Graph, &Machine) -> Result<Graph>;

const GRAPH_PASSES: &[(&str, GraphPass)] = &[
    ("decompose", |graph, _| decompose(graph)),
    ("unify_dims", |graph, _| unify_dims(graph)),
    ("finite_filters", |graph, _| finite_filters::make_filters_finite(graph)),
    ("widen", |graph, _| widen(graph)),
    ("prune", |graph, _| prune(graph)),
    ("rewrite", |graph, _| rewrite(graph)),
    ("prune_rewritten", |graph, _| prune(graph)),
    ("polyphase", |graph, _| polyphase::split_into_phases(graph)),
    ("layouts", layouts::choose_layouts),
];

/// Takes the graph to the loop IR.
const LOWER: &str = "lower";

const LOOP_PASSES: &[(&str, LoopPass)] = &[
    ("split_loops", Run(normalize::split_loops)),
    ("interchange", Run(normalize::interchange)),
    ("collapse_matmuls", Run(normalize::collapse_matmuls)),
    ("lengthen_loops", Run(normalize::lengthen_loops)),
    ("pack_operands", OnHost(host::pack_operands)),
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
    ("flatten", Both(fuse::flatten)),
    ("tile_rows", Both(fuse::tile_rows)),
    ("accumulate", Both(fuse::accumulate_in_memory)),
    ("fuse_loops", Both(fuse::fuse_loops)),
    ("collapse_loops", Both(fuse::collapse_loops)),
    ("forward_stores", Both(fuse::forward_stores)),
    ("tile_transposes", Both(fuse::tile_transposes)),
    ("pipeline_scans", OnGpu(gpu::pipeline_scans)),
    ("alias_outputs", Run(plan::alias_outputs)),
];

/// Chooses each kernel's schedule, which may add loops and buffers to it. Emission follows.
const SCHEDULE: &str = "schedule";

/// A pass from loop IR to loop IR, by where it applies.
#[derive(Clone, Copy)]
enum LoopPass {
    /// To the kernels of each run.
    Run(fn(&mut LoopProgram, &Machine)),
    /// To those that run once, when the program is loaded.
    Setup(fn(&mut LoopProgram, &Machine)),
    Both(fn(&mut LoopProgram, &Machine)),
    /// To the kernels of each run, on one kind of target.
    OnHost(fn(&mut LoopProgram, &Host)),
    OnGpu(fn(&mut LoopProgram, &Gpu)),
}
use LoopPass::{Both, OnGpu, OnHost, Run, Setup};

pub fn lower(graph: &Graph, target: Target) -> Result<Lowered> {
    Ok(plan::emit(scheduled(graph, &Machine::of(target)?)?))
}

/// Gives small tensors many tasks, tiles and partial results, so that tests reach those quickly.
pub fn lower_in_miniature(graph: &Graph, target: Target) -> Result<Lowered> {
    Ok(plan::emit(scheduled(graph, &Machine::of(target)?.in_miniature())?))
}

/// The graph that is lowered: primitives alone, simplified.
pub fn optimize(graph: &Graph, target: Target) -> Result<Graph> {
    run_graph_passes(graph, GRAPH_PASSES, &Machine::of(target)?)
}

pub fn pass_names() -> impl Iterator<Item = &'static str> {
    chain!(names(GRAPH_PASSES), [LOWER], names(LOOP_PASSES), [SCHEDULE])
}

/// The program as text after one of [`pass_names`].
pub fn dump_after(graph: &Graph, target: Target, pass: &str) -> Result<String> {
    let machine = &Machine::of(target)?;
    let is_wanted = |name: &str| name.eq_ignore_ascii_case(pass);
    if let Some(last) = names(GRAPH_PASSES).position(is_wanted) {
        Ok(text::print(&run_graph_passes(graph, &GRAPH_PASSES[..=last], machine)?))
    } else if let Some(count) = chain([LOWER], names(LOOP_PASSES)).position(is_wanted) {
        Ok(run_loop_passes(graph, &LOOP_PASSES[..count], machine)?.to_string())
    } else if is_wanted(SCHEDULE) {
        Ok(scheduled(graph, machine)?.program.to_string())
    } else {
        Err(invalid!("there is no pass `{pass}`; there are {}", pass_names().join(", ")))
    }
}

/// The loop IR that schedules are chosen for.
pub fn dump_loops(graph: &Graph, target: Target) -> Result<String> {
    Ok(run_loop_passes(graph, LOOP_PASSES, &Machine::of(target)?)?.to_string())
}

pub fn dump_schedule(graph: &Graph, target: Target) -> Result<String> {
    Ok(scheduled(graph, &Machine::of(target)?)?.to_string())
}

fn run_graph_passes(
    graph: &Graph,
    passes: &[(&str, GraphPass)],
    machine: &Machine,
) -> Result<Graph> {
    passes.iter().try_fold(graph.clone(), |graph, (name, pass)| {
        let graph = pass(&graph, machine)?;
        verify_after(name, || gradfuse_ir::verify(&graph));
        Ok(graph)
    })
}

fn run_loop_passes(
    graph: &Graph,
    passes: &[(&str, LoopPass)],
    machine: &Machine,
) -> Result<LoopProgram> {
    let signature = Signature::of(graph)?;
    let optimized = run_graph_passes(graph, GRAPH_PASSES, machine)?;
    let mut program = crate::lower::lower(&optimized, signature, machine);
    program.aliases = graph.aliases().to_vec();
    verify_after(LOWER, || loop_ir::verify(&program));
    for &(name, pass) in passes {
        if let (Setup(run) | Both(run), Some(setup)) = (pass, &mut program.setup) {
            run(setup, machine);
        }
        match (pass, &machine.backend) {
            (Run(run) | Both(run), _) => run(&mut program, machine),
            (OnHost(run), Backend::Host(host)) => run(&mut program, host),
            (OnGpu(run), Backend::Gpu(gpu)) => run(&mut program, gpu),
            (Setup(_), _) if program.setup.is_some() => {}
            (Setup(_) | OnHost(_) | OnGpu(_), _) => continue,
        }
        verify_after(name, || loop_ir::verify(&program));
    }
    Ok(program)
}

fn scheduled(graph: &Graph, machine: &Machine) -> Result<ScheduledProgram> {
    let scheduled =
        ScheduledProgram::choose(run_loop_passes(graph, LOOP_PASSES, machine)?, machine);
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
