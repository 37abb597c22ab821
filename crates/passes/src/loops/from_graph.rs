//! Makes the steps that compute each stored value, output and check of a graph.

use std::collections::{BTreeSet, HashMap};

use gradfuse_ir::plan::{BufferId, PlannedCheck};
use gradfuse_ir::{BinaryOp, DType, Dim, Graph, NodeId, Op, ReduceOp, Target, Type, Value};
use itertools::{Itertools, izip};

use super::inline::{Home, Inliner, Scope};
use super::materialize::{StoreCost, stored_nodes};
use super::refine::refine;
use super::short_runs::Repeated;
use super::taps::few_taps;
use super::tiled::{Tiled, Tilings, tilings};
use super::to_product::product;
use super::{Access, Context, ExprId, Role, Sink, Stage, Step, Work, row_major_offset};
use crate::graph::exact::Exact;
use crate::graph::subnormals::gradual_values;
use gradfuse_ir::SizeHints;

/// Lowers a graph of primitives. The steps are in an order in which they can run.
pub(crate) fn from_graph(graph: &Graph, target: Target) -> (Context, Vec<Step>) {
    let mut context = Context::new(SizeHints::of(graph));
    let mut scope = Scope {
        graph,
        parent: None,
        batch_shape: Vec::new(),
        sample: Vec::new(),
        homes: HashMap::new(),
        exact: &Exact::of(graph),
        gradual: gradual_values(graph),
    };
    let mut buffer_for = |value: Value, role: Role| {
        let Type { dtype, shape } = graph.ty(value).clone();
        context.add_buffer(dtype, shape, role)
    };
    for (position, (_, input)) in graph.inputs().enumerate() {
        let buffer = buffer_for(input, Role::Input(position));
        scope.homes.insert(input, Home::Buffer { buffer, prefix: Vec::new() });
    }

    // A stored value is written straight to the first output that it is; the others are copied.
    let (tilings, required) = tilings(graph, target);
    let stored = stored_nodes(graph, StoreCost::Tensor, &required);
    let (mut direct, mut copied) = (HashMap::new(), Vec::new());
    for (position, (name, output)) in graph.outputs().enumerate() {
        let value = before_reshapes(graph, output, &stored);
        let buffer = buffer_for(value, Role::Output(position));
        if stored[value.node.index()] && !direct.contains_key(&value) {
            direct.insert(value, buffer);
        } else {
            copied.push((name, value, buffer));
        }
    }

    let mut lowering =
        Lowering { context: &mut context, steps: Vec::new(), repeated: Some(Repeated::default()) };
    let storing = Storing { stored, outputs: direct, tilings };
    lowering.stored_values(&mut scope, &storing, graph.node_ids());
    for (name, value, buffer) in copied {
        lowering.copy(name, &scope, value, &[], buffer, &[]);
    }
    let steps = lowering.steps;
    if !context.checks.is_empty() {
        let words = vec![(2 * context.checks.len()).into()];
        context.failures = Some(context.add_buffer(DType::I64, words, Role::Failures));
    }
    (context, steps)
}

fn before_reshapes(graph: &Graph, mut value: Value, stored: &[bool]) -> Value {
    while matches!(graph.op(value.node), Op::Reshape(_)) && !stored[value.node.index()] {
        value = graph.operands(value.node)[0];
    }
    value
}

/// What is decided about the nodes of a graph before they are lowered.
#[derive(Default)]
pub(super) struct Storing {
    stored: Vec<bool>,
    /// The values that are written straight to an output.
    outputs: HashMap<Value, BufferId>,
    tilings: Tilings,
}

impl Storing {
    pub fn only(stored: Vec<bool>) -> Self {
        Self { stored, ..Self::default() }
    }
}

/// The nodes without a home that an epilogue reads, at any distance.
fn pending_operands(scope: &Scope, epilogue: &[NodeId]) -> BTreeSet<NodeId> {
    let (mut found, mut frontier) = (BTreeSet::new(), epilogue[1..].to_vec());
    while let Some(node) = frontier.pop() {
        let operands = scope.graph.operands(node).into_iter();
        let homeless = operands.filter(|it| !scope.homes.contains_key(it)).map(|it| it.node);
        frontier
            .extend(homeless.filter(|it| epilogue.binary_search(it).is_err() && found.insert(*it)));
    }
    found
}

pub(super) struct Lowering<'c> {
    pub context: &'c mut Context,
    pub steps: Vec<Step>,
    /// `None` inside a scan, where a copy would have to be made for each sample and step.
    pub repeated: Option<Repeated>,
}

impl Lowering<'_> {
    /// Gives a home to those of `nodes` that need one and have none yet.
    pub fn stored_values(
        &mut self,
        scope: &mut Scope,
        storing: &Storing,
        nodes: impl Iterator<Item = NodeId>,
    ) {
        let graph = scope.graph;
        for node in nodes {
            if scope.homes.contains_key(&Value { node, result: 0 }) {
                continue;
            } else if let Op::Constant { tensor, .. } = graph.op(node) {
                let (Type { dtype, shape }, role) = (tensor.ty(), Role::Constant(tensor.clone()));
                let buffer = self.context.add_buffer(dtype, shape, role);
                scope
                    .homes
                    .insert(Value { node, result: 0 }, Home::Buffer { buffer, prefix: Vec::new() });
            } else if let Some(tiled) = storing.tilings.get(&node) {
                self.product(scope, storing, tiled);
            } else if storing.stored[node.index()] {
                let buffers = graph.results(node).map(|it| self.buffer_for(scope, storing, it));
                let buffers = buffers.collect_vec();
                self.node(scope, node, &buffers);
                for (value, buffer) in graph.results(node).zip(buffers) {
                    scope
                        .homes
                        .insert(value, Home::Buffer { buffer, prefix: scope.sample.clone() });
                }
            }
        }
    }

    fn product(&mut self, scope: &mut Scope, storing: &Storing, tiled: &Tiled) {
        let (graph, node) = (scope.graph, tiled.epilogue[0]);
        let Op::Contract(contraction) = graph.op(node) else { unreachable!("it is tiled") };
        let pending = pending_operands(scope, &tiled.epilogue);
        self.stored_values(scope, storing, pending.into_iter());

        let values = tiled.epilogue.iter().map(|&node| Value { node, result: 0 });
        let label = values.clone().find_map(|it| graph.label(it));
        let label = label.map_or_else(|| graph.op(node).name(), Into::into);
        let is_stored = |it: &Value| {
            it.node == tiled.outlet || (it.node != node && storing.stored[it.node.index()])
        };
        let stores = values.filter(is_stored).map(|it| (it, self.buffer_for(scope, storing, it)));
        let stores = stores.collect_vec();
        let product = product(scope, contraction, tiled, &stores, self.context);
        self.steps.push(Step { label, loops: Vec::new(), work: Work::Product(product.into()) });
    }

    fn buffer_for(&mut self, scope: &Scope, storing: &Storing, value: Value) -> BufferId {
        let output = storing.outputs.get(&value).copied();
        output.unwrap_or_else(|| self.temporary(scope, &[], scope.graph.ty(value)))
    }

    pub fn temporary(&mut self, scope: &Scope, leading: &[Dim], ty: &Type) -> BufferId {
        let shape = [&scope.batch_shape, leading, &ty.shape].concat();
        self.context.add_buffer(ty.dtype, shape, Role::Temporary)
    }

    fn node(&mut self, scope: &Scope, node: NodeId, buffers: &[BufferId]) {
        let graph = scope.graph;
        let (op, operands) = (graph.op(node), graph.operands(node));
        let result = Value { node, result: 0 };
        let label = graph
            .results(node)
            .find_map(|value| graph.label(value))
            .map_or_else(|| op.name(), Into::into);
        let target = |index: &[Dim]| Access::new(buffers[0], [&scope.sample, index].concat());
        let shape = |value: Value| &graph.ty(value).shape;
        match op {
            Op::Reduce { op, axes }
                if let Some(taps) = few_taps(
                    graph,
                    operands[0],
                    &axes.iter().map(|&it| shape(operands[0])[it].clone()).collect_vec(),
                ) =>
            {
                self.stage(&label, shape(result), |inliner, at| {
                    let terms = taps.iter().map(|tap| {
                        let mut at = at.to_vec();
                        izip!(axes, tap).for_each(|(&axis, tap)| at[axis] = tap.clone());
                        inliner.element(scope, operands[0], &at)
                    });
                    let terms = terms.collect();
                    (inliner.combined(op.combiner(), terms), Sink::Store(target(at)))
                });
            }
            Op::Reduce { op, axes } => self.stage(&label, shape(operands[0]), |inliner, at| {
                let mut kept = at.to_vec();
                axes.iter().for_each(|&axis| kept[axis] = 0.into());
                let sink = Sink::Reduce { op: *op, to: target(&kept), accumulates: false };
                (inliner.element(scope, operands[0], at), sink)
            }),
            Op::Scatter { op, axis, length } => {
                let mut swept = shape(operands[0]).clone();
                swept[*axis] = &swept[*axis] * length.least(1);
                self.stage(&label, &swept, |inliner, at| {
                    let [update, wanted] = [0, 1].map(|k| inliner.element(scope, operands[k], at));
                    let (index, clamped) = inliner.bind_clamped(wanted, length);
                    let mut to = at.to_vec();
                    to[*axis] = Dim::from(&index);
                    (
                        inliner.identity_unless_equal(*op, update, wanted, clamped),
                        Sink::Scatter { op: *op, to: target(&to), accumulates: false },
                    )
                });
            }
            Op::Contract(contraction) => {
                let summed = contraction.summed().collect_vec();
                let terms = contraction.lengths(&summed, [0, 1].map(|k| &shape(operands[k])[..]));
                let letters = [&contraction.result[..], &summed].concat();
                let term = |inliner: &mut Inliner, at: &[Dim]| {
                    let position: HashMap<_, _> = izip!(&letters, at).collect();
                    let [left, right] = [0, 1].map(|k| {
                        let own = contraction.operands()[k].iter().map(|it| position[it].clone());
                        inliner.element(scope, operands[k], &own.collect_vec())
                    });
                    inliner.combined(BinaryOp::Mul, vec![left, right])
                };
                match operands.iter().find_map(|&operand| few_taps(graph, operand, &terms)) {
                    Some(taps) => self.stage(&label, shape(result), |inliner, at| {
                        let terms =
                            taps.iter().map(|tap| term(inliner, &[at, tap].concat())).collect();
                        (inliner.combined(BinaryOp::Add, terms), Sink::Store(target(at)))
                    }),
                    None => self.sum(&label, shape(result), &terms, target, term),
                }
            }
            Op::OverlapAdd(slides) => {
                let taps = slides.iter().map(|slide| slide.size.clone()).collect_vec();
                self.sum(&label, shape(result), &taps, target, |inliner, at| {
                    inliner.tap(scope, operands[0], slides, at)
                });
            }
            Op::Concat { axis } => {
                let mut start = Dim::from(0);
                for &part in &operands {
                    self.stage(&label, shape(part), |inliner, at| {
                        let mut to = at.to_vec();
                        to[*axis] = &at[*axis] + &start;
                        (inliner.element(scope, part, at), Sink::Store(target(&to)))
                    });
                    start = start + &shape(part)[*axis];
                }
            }
            Op::Check(check) => {
                let (shape, number) = (shape(operands[0]), self.context.checks.len());
                self.context
                    .checks
                    .push(PlannedCheck { check: check.clone(), shape: shape.clone() });
                self.stage(&label, shape, |inliner, at| {
                    let [holds, reported] = [0, 1].map(|k| inliner.element(scope, operands[k], at));
                    (
                        holds,
                        Sink::Check {
                            check: number,
                            offset: row_major_offset(at, shape),
                            reported,
                        },
                    )
                });
            }
            Op::Scan(scan) => self.scan(&label, scope, node, scan, buffers),
            _ => self.copy(&label, scope, result, &[], buffers[0], &scope.sample),
        }
    }

    /// Sums `term` over the axes `terms`, which follow those of `shape` in its position. They run
    /// just outside the result's last axis, which can then take the vectors.
    fn sum(
        &mut self,
        label: &str,
        shape: &[Dim],
        terms: &[Dim],
        target: impl Fn(&[Dim]) -> Access,
        term: impl FnOnce(&mut Inliner, &[Dim]) -> ExprId,
    ) {
        let (outer, inner) = shape.split_at(shape.iter().rposition(|n| !n.is(1)).unwrap_or(0));
        self.stage(label, &[outer, terms, inner].concat(), |inliner, at| {
            let mut at = at.to_vec();
            at[outer.len()..].rotate_left(terms.len());
            let to = target(&at[..shape.len()]);
            (term(inliner, &at), Sink::Reduce { op: ReduceOp::Sum, to, accumulates: false })
        });
    }

    /// Stores the part of `value` at `from` in the part of `buffer` at `to`.
    pub fn copy(
        &mut self,
        label: &str,
        scope: &Scope,
        value: Value,
        from: &[Dim],
        buffer: BufferId,
        to: &[Dim],
    ) {
        self.stage(label, &scope.graph.ty(value).shape[from.len()..], |inliner, at| {
            let sink = Sink::Store(Access::new(buffer, [to, at].concat()));
            (inliner.element(scope, value, &[from, at].concat()), sink)
        });
    }

    pub fn stage(
        &mut self,
        label: &str,
        shape: &[Dim],
        build: impl FnOnce(&mut Inliner, &[Dim]) -> (ExprId, Sink),
    ) {
        let (loops, position) = self.context.loops_over(shape);
        let mut inliner = Inliner::new(self.context);
        let (value, sink) = build(&mut inliner, &position);
        let formula = inliner.formula;
        let is_empty = |to: &Access| self.context.buffer(to.buffer).elements().is(0);
        if !sink.target().is_some_and(is_empty) {
            let work = Work::Stage(Stage { formula, value, sink });
            let step = refine(Step { label: label.into(), loops, work }, self.context);
            match &mut self.repeated {
                Some(repeated) => self.steps.extend(repeated.lengthen(step, self.context)),
                None => self.steps.push(step),
            }
        }
    }
}
