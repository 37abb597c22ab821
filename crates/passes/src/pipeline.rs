//! The passes in order, from a model's graph to kernels and the plan that launches them.

use std::fmt;

use gradfuse_ir::kernel::Kernel;
use gradfuse_ir::plan::Plan;
use gradfuse_ir::{Graph, Result, Signature, Target, verify};

use crate::fuse::{Machine, fuse, keep_apart};
use crate::graph::finite_filters::make_filters_finite;
use crate::graph::layouts::choose_layouts;
use crate::graph::polyphase::split_into_phases;
use crate::loops::from_graph;
use crate::planner::Planner;
use crate::schedule::pack_factors;
use crate::setup::{Setup, split_off_setup};
use crate::{decompose, prune, rewrite, unify_dims, widen};

/// A program before its kernels become machine code.
#[derive(Clone, Debug)]
pub struct Lowered {
    pub plan: Plan,
    pub kernels: Vec<Kernel>,
}

/// The graph that is fused: primitives alone, simplified.
pub fn optimize(graph: &Graph) -> Result<Graph> {
    let mut graph = graph.clone();
    let simplifying = [decompose, unify_dims, make_filters_finite, widen, prune, rewrite, prune];
    for pass in simplifying.into_iter().chain([split_into_phases, choose_layouts]) {
        graph = pass(&graph)?;
        if cfg!(debug_assertions) {
            verify(&graph)?;
        }
    }
    Ok(graph)
}

pub fn lower(graph: &Graph, target: Target) -> Result<Lowered> {
    lower_for(graph, target, &Machine::of(target))
}

/// Gives small tensors many tasks, tiles and partial results, so that tests reach those quickly.
pub fn lower_in_miniature(graph: &Graph, target: Target) -> Result<Lowered> {
    lower_for(graph, target, &Machine::miniature(target))
}

fn lower_for(graph: &Graph, target: Target, machine: &Machine) -> Result<Lowered> {
    let signature = Signature::of(graph)?;
    let (mut context, mut steps) = from_graph(&optimize(graph)?, target);
    if let Target::Cpu(level) = target {
        steps = pack_factors(steps, &mut context, level);
    }
    let setup = split_off_setup(&mut context, &mut steps);
    let mut planner = Planner::new(target);
    let fused = fuse(&mut context, steps, machine);
    let mut plan = planner.plan(fused, context, signature);
    // The setup runs once, so flushing would gain it nothing.
    planner.keep_subnormals();
    plan.setup = setup.map(|Setup { mut context, steps, signature }| {
        let apart = keep_apart(&mut context, steps, machine);
        Box::new(planner.plan(apart, context, signature))
    });
    Ok(Lowered { plan, kernels: planner.into_kernels() })
}

impl fmt::Display for Lowered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.plan)?;
        self.kernels
            .iter()
            .enumerate()
            .try_for_each(|(number, kernel)| write!(f, "\n{number}: {kernel}"))
    }
}
