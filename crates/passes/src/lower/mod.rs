//! From a graph of primitives to the loop IR.
//!
//! `materialize.rs` chooses the values that are stored, and each of those gets a loop nest in a
//! kernel of its own. All other values are inlined into the nests that use them:
//!
//! ```text
//! e = exp(x)                    for i0 < N, i1 < C { s[i0, 0] = reduce_sum(exp(x[i0, i1])) }
//! y = e / reduce_sum(e, [1])    for i0 < N, i1 < C { y[i0, i1] = exp(x[i0, i1]) / s[i0, 0] }
//! ```

mod contractions;
mod inline;
mod lockstep;
mod materialize;
mod matmul;
mod nests;
mod ranges;
mod scan;
mod taps;

use std::collections::{BTreeSet, HashMap};

use gradfuse_ir::{DType, Graph, Op, Signature, Type, Value};

use crate::graph::constants::constant_nodes;
use crate::graph::exact::Exact;
use crate::graph::expansions::expansions;
use crate::graph::subnormals::gradual_values;
use crate::loop_ir::{Context, LoopProgram, Provenance, Role};
use crate::target::{MachineModel, costs};
use inline::{GraphScope, ValueStorage};
use materialize::stored_nodes;
use nests::{Decisions, Lowering};

pub(crate) fn lower(graph: &Graph, signature: Signature, machine: &MachineModel) -> LoopProgram {
    let mut context = Context::new(graph);
    let mut scope = GraphScope {
        graph,
        parent: None,
        batch_shape: Vec::new(),
        sample: Vec::new(),
        storage: HashMap::new(),
        exact: &Exact::of(graph),
        gradual: gradual_values(graph),
        output_names: HashMap::new(),
    };
    let in_lockstep = |&id: &_| lockstep::runs_in_lockstep(graph, id, machine, &context.hints);
    let in_lockstep: BTreeSet<_> = graph.node_ids().filter(in_lockstep).collect();
    let mut buffer_for = |value: Value, role: Role| {
        let Type { dtype, shape } = graph.ty(value).clone();
        context.add_buffer(dtype, shape, role)
    };
    for (position, (_, input)) in graph.inputs().enumerate() {
        let buffer = buffer_for(input, Role::Input(position));
        scope.storage.insert(input, ValueStorage::Buffer { buffer, prefix: Vec::new() });
    }

    // A stored value is written straight to the first output that it is; the others are copied.
    let (matmuls, mut required) =
        contractions::choose_matmuls(graph, &constant_nodes(graph), &machine.matmul);
    required.extend(in_lockstep.iter().flat_map(|&id| lockstep::stored_for_steps(graph, id)));
    for expansion in expansions(graph, machine.repeats.tile_elements as f64) {
        required.extend(expansion.excerpts(graph).chain(expansion.shared_functions(graph)));
    }
    let stored = stored_nodes(graph, costs::ROUND_TRIP, &required);
    let (mut outputs, mut copied) = (HashMap::new(), Vec::new());
    for (position, (name, output)) in graph.outputs().enumerate() {
        let value = before_reshapes(graph, output, &stored);
        let buffer = buffer_for(value, Role::Output(position));
        if stored[value.node.index()] && !outputs.contains_key(&value) {
            outputs.insert(value, buffer);
            scope.output_names.insert(value, name);
        } else {
            let provenance = Provenance::new(name, [graph.node(value.node).location.clone()]);
            copied.push((provenance, value, buffer));
        }
    }

    let mut lowering = Lowering::new(&mut context, machine);
    let decisions = Decisions { stored, outputs, matmuls, in_lockstep };
    lowering.stored_values(&mut scope, &decisions, graph.node_ids());
    for (provenance, value, buffer) in copied {
        lowering.copy(&provenance, &scope, value, &[], buffer, &[]);
    }
    let Lowering { items, repeats, .. } = lowering;
    if !context.checks.is_empty() {
        let words = vec![(2 * context.checks.len()).into()];
        context.failures = Some(context.add_buffer(DType::I64, words, Role::Failures));
    }
    let mut program = LoopProgram::unfused(signature, context, items);
    for (items, turns) in repeats {
        program.kernels[items].iter_mut().for_each(|kernel| kernel.turns = Some(turns.clone()));
    }
    program
}

fn before_reshapes(graph: &Graph, mut value: Value, stored: &[bool]) -> Value {
    while matches!(graph.op(value.node), Op::Reshape(_)) && !stored[value.node.index()] {
        value = graph.operands(value.node)[0];
    }
    value
}
