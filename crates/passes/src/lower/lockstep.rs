//! Lowers a scan whose samples share large weights, as a recurrent layer's do, to a repeat. Each turn
//! takes one step of all the samples, which are then the rows of a matmul.
//!
//! ```text
//! scan(carry h, each x) { return tanh(x + h @ w) }      repeat turn < steps {
//!                                                         h[b, n] = tanh(x[b, turn, n] + matmul(previous h, w))
//!                                                       }
//! ```

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use gradfuse_ir::plan::{BufferId, Turns};
use gradfuse_ir::{
    Builder, DType, Dim, Graph, NodeId, Op, Result, Scan, SizeHints, Tracer, Type, Value, Window,
};
use itertools::{Itertools, chain, izip};

use super::contractions::{choose_matmuls, source};
use super::inline::{GraphScope, ValueStorage};
use super::materialize::stored_nodes;
use super::nests::{Decisions, Lowering};
use crate::graph::batch::{takes_leading_axes, with_leading_axes};
use crate::graph::constants::{constant_nodes, constant_nodes_given, viewed};
use crate::loop_ir::{Access, Provenance, Sink};
use crate::target::{MachineModel, costs};

/// Whether a node is a scan that is lowered here.
pub(super) fn runs_in_lockstep(
    graph: &Graph,
    id: NodeId,
    machine: &MachineModel,
    hints: &SizeHints,
) -> bool {
    let Op::Scan(scan) = graph.op(id) else { return false };
    let (body, batch) = (&*scan.body, &graph.ty(graph.operands(id)[0]).shape);
    // For each node of the body, whether it is the same in all steps, and for some samples.
    let mut is_shared = vec![true; body.node_count()];
    for (position, ((_, input), source)) in
        izip!(body.inputs(), &sources(graph, id)[1..]).enumerate()
    {
        let lengths = &graph.ty(*source).shape[..batch.len()];
        is_shared[input.node.index()] = position >= scan.carries + scan.sequences
            && (batch.is_empty() || lengths.iter().any(|length| length.is(1)));
    }
    let mut work = 0.0;
    for id in body.node_ids() {
        let operands = body.operands(id);
        let shared = operands.iter().filter(|it| is_shared[it.node.index()]).collect_vec();
        if let (Op::Contract(_), [weights]) = (body.op(id), &shared[..]) {
            work += hints.elements(body.ty(**weights)) as f64;
        }
        is_shared[id.index()] &= shared.len() == operands.len();
    }
    // Every turn runs, so `steps` must not be a mere cap on counts that may be far lower.
    let counts = viewed(graph, graph.operands(id)[0]);
    let is_capped =
        scan.sequences == 0 && !matches!(graph.op(counts.node), Op::Dim(..) | Op::Scalar(..));
    !is_capped
        && work >= machine.repeats.step_work
        && !scan.steps.is(0)
        && body.node_ids().all(|id| takes_leading_axes(body, id, batch.len() + 1))
}

/// What must be in memory for a step's matmuls to read it.
pub(super) fn stored_for_steps(graph: &Graph, id: NodeId) -> Vec<NodeId> {
    let Op::Scan(scan) = graph.op(id) else { unreachable!("it is a scan") };
    let read = sources(graph, id).split_off(1 + scan.carries).into_iter();
    let read =
        read.filter(|&it| graph.ty(it).dtype.is_float()).map(|it| source(graph, it, true).node);
    read.filter(|&it| !matches!(graph.op(it), Op::Input { .. } | Op::Constant { .. })).collect()
}

/// A scan's operands, but each captured value as it was before it was repeated for the samples.
pub(super) fn sources(graph: &Graph, id: NodeId) -> Vec<Value> {
    let Op::Scan(scan) = graph.op(id) else { unreachable!("it is a scan") };
    let mut operands = graph.operands(id);
    let batch_rank = graph.ty(operands[0]).rank();
    for captured in &mut operands[1 + scan.carries + scan.sequences..] {
        while let (Op::Broadcast(shape), [source]) =
            (graph.op(captured.node), &graph.operands(captured.node)[..])
            && graph.ty(*source).shape.get(batch_rank..) == Some(&shape[batch_rank..])
        {
            *captured = *source;
        }
    }
    operands
}

impl Lowering<'_> {
    /// Each carry has two halves, which trade places at every turn.
    pub(super) fn lockstep_scan(
        &mut self,
        provenance: &Provenance,
        scope: &GraphScope,
        (node, scan): (NodeId, &Scan),
        results: &[BufferId],
    ) {
        let (graph, sources) = (scope.graph, sources(scope.graph, node));
        let (counter, turn) = self.context.symbol("turn", &scan.steps);
        let (name, time) = self.context.symbol("time", &scan.steps);
        let value = if scan.reverse { &scan.steps - &turn - 1 } else { turn.clone() };
        let (count, strand) = (scan.steps.clone(), scan.steps.clone());
        let turns = Turns { counter, count, strand, dims: vec![(name, value)] };
        let step = Step::of(graph, node, scan, &time).expect("each op of the body can be batched");
        let inputs = step.graph.inputs().map(|(_, input)| input).collect_vec();

        let is_gradual = graph.results(node).any(|it| scope.gradual.contains(&it));
        let values = step.graph.node_ids().flat_map(|id| step.graph.results(id));
        let mut body = GraphScope {
            graph: &step.graph,
            parent: Some(scope),
            batch_shape: Vec::new(),
            sample: Vec::new(),
            storage: HashMap::new(),
            exact: &scope.exact.in_body(node).of_copy(&step.graph, &step.copies),
            gradual: values.filter(|_| is_gradual).collect(),
            output_names: HashMap::new(),
        };
        for (&input, &value) in izip!(&inputs, &sources) {
            body.storage.insert(input, ValueStorage::Outer { value, prefix: Vec::new() });
        }
        let mut carries = Vec::new();
        for (&input, &initial) in izip!(&inputs, &sources).skip(1).take(scan.carries) {
            let carry = self.temporary(scope, &[2.into()], graph.ty(initial));
            self.copy(provenance, scope, initial, &[], carry, &[0.into()]);
            let (buffer, prefix) = (self.context.previous(carry), vec![turn.modulo(2)]);
            body.storage.insert(input, ValueStorage::Buffer { buffer, prefix });
            carries.push(carry);
        }

        let first = self.items.len();
        let is_constant = constant_nodes(graph);
        let fixed = izip!(&inputs, &sources).skip(1 + scan.carries + scan.sequences);
        let fixed: HashSet<_> =
            fixed.filter(|it| is_constant[it.1.node.index()]).map(|it| it.0.node).collect();
        let is_constant = constant_nodes_given(&step.graph, &fixed);
        let (matmuls, required) = choose_matmuls(&step.graph, &is_constant, &self.machine.matmul);
        let stored = stored_nodes(&step.graph, costs::SPILL, &required);
        let decisions = Decisions { stored, matmuls, ..Decisions::default() };
        self.stored_values(&mut body, &decisions, step.graph.node_ids());
        let batch_rank = graph.ty(sources[0]).rank();
        for (position, (_, output)) in step.graph.outputs().enumerate() {
            let (buffer, axis, slot) = match carries.get(position) {
                Some(&carry) => (carry, 0, Dim::from(1) - turn.modulo(2)),
                None => (results[position], batch_rank, time.clone()),
            };
            self.nest(provenance, &step.graph.ty(output).shape, |inliner, at| {
                let to = [&at[..axis], &[slot], &at[axis..]].concat();
                (inliner.element(&body, output, at), Sink::Store(Access::new(buffer, to)))
            });
        }
        self.repeats.push((first..self.items.len(), Arc::new(turns)));

        for (&buffer, &input, &result) in izip!(&carries, &inputs[1..], results) {
            let prefix = vec![scan.steps.modulo(2)];
            body.storage.insert(input, ValueStorage::Buffer { buffer, prefix });
            self.copy(provenance, &body, input, &[], result, &[]);
        }
    }
}

/// One step of all the samples.
struct Step {
    /// From the scan's [`sources`], with the current carries, to the body's outputs.
    graph: Graph,
    /// The value here of each one of the body.
    copies: HashMap<Value, Value>,
}

impl Step {
    fn of(outer: &Graph, node: NodeId, scan: &Scan, time: &Dim) -> Result<Self> {
        let (builder, body, sources) = (Builder::new(), &*scan.body, sources(outer, node));
        let at_scan = builder.at(outer.location(node).clone());
        let declare = |(at, &it)| builder.input(&format!("v{at}"), outer.ty(it).clone());
        let inputs = sources.iter().enumerate().map(declare).collect_vec();
        let (counts, batch) = (inputs[0], inputs[0].shape());
        let (carries, sequences, captured) = scan.split(&inputs[1..]);
        let elements = sequences.iter().map(|sequence| {
            sequence.slice_axis(batch.len(), Window::contiguous(time, 1)).squeeze(&[batch.len()])
        });
        let arguments =
            chain!(carries.iter().copied(), elements, captured.iter().copied()).collect_vec();
        let copies = builder.replay(body, &arguments, |id, operands| {
            with_leading_axes(&builder, (body, id), operands, batch.len())
        })?;

        // A sample that has no such step keeps its carries, and gives zeros.
        let has_step = builder.dim(time, DType::I64).lt(counts.cast(DType::I64));
        for (position, (name, output)) in body.outputs().enumerate() {
            let Type { dtype, shape } = body.ty(output);
            let idle: Tracer = carries.get(position).copied().unwrap_or(builder.scalar(0, *dtype));
            let has_step = has_step.unsqueeze(&(batch.len()..).take(shape.len()).collect_vec());
            let taken = copies[&output].broadcast(&[&batch[..], shape].concat());
            builder.output(name, taken.where_true(has_step, idle));
        }
        let copies = copies.into_iter().map(|(value, copy)| (value, copy.value())).collect();
        drop(at_scan);
        Ok(Self { graph: builder.finish()?, copies })
    }
}
