//! Makes the loop nest of each stored value and check of a graph.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::sync::Arc;

use gradfuse_ir::plan::{BufferId, PlannedCheck, Turns};
use gradfuse_ir::{BinaryOp, Dim, NodeId, Op, ReduceOp, Type, Value};
use itertools::{Itertools, izip};

use super::contractions::{MatmulChoice, MatmulChoices};
use super::inline::{GraphScope, Inliner, ValueStorage, terms_along};
use super::matmul::matmul;
use super::taps::few_taps;
use crate::loop_ir::{Access, Context, ExprId, Item, Provenance, Role, Sink, row_major_offset};
use crate::target::MachineModel;

/// What is decided about the nodes of a graph before they are lowered.
#[derive(Default)]
pub(super) struct Decisions {
    pub stored: Vec<bool>,
    /// The values that are written straight to an output.
    pub outputs: HashMap<Value, BufferId>,
    pub matmuls: MatmulChoices,
    /// The scans that become repeats.
    pub in_lockstep: BTreeSet<NodeId>,
}

/// The nodes without storage that an epilogue reads, at any distance.
fn pending_operands(scope: &GraphScope, epilogue: &[NodeId]) -> BTreeSet<NodeId> {
    let (mut found, mut frontier) = (BTreeSet::new(), epilogue[1..].to_vec());
    while let Some(node) = frontier.pop() {
        let operands = scope.graph.operands(node).into_iter();
        let pending = operands.filter(|it| !scope.storage.contains_key(it)).map(|it| it.node);
        frontier
            .extend(pending.filter(|it| epilogue.binary_search(it).is_err() && found.insert(*it)));
    }
    found
}

pub(super) struct Lowering<'c> {
    pub context: &'c mut Context,
    pub machine: &'c MachineModel,
    /// In an order in which they can run.
    pub items: Vec<Item>,
    /// The positions of the items that are repeated.
    pub repeats: Vec<(Range<usize>, Arc<Turns>)>,
}

impl<'c> Lowering<'c> {
    pub fn new(context: &'c mut Context, machine: &'c MachineModel) -> Self {
        Self { context, machine, items: Vec::new(), repeats: Vec::new() }
    }

    /// Gives storage to those of `nodes` that need it and have none yet.
    pub fn stored_values(
        &mut self,
        scope: &mut GraphScope,
        decisions: &Decisions,
        nodes: impl Iterator<Item = NodeId>,
    ) {
        let graph = scope.graph;
        for node in nodes {
            if scope.storage.contains_key(&Value { node, result: 0 }) {
                continue;
            } else if let Op::Constant { tensor, .. } = graph.op(node) {
                let (Type { dtype, shape }, role) = (tensor.ty(), Role::Constant(tensor.clone()));
                let buffer = self.context.add_buffer(dtype, shape, role);
                scope.storage.insert(
                    Value { node, result: 0 },
                    ValueStorage::Buffer { buffer, prefix: Vec::new() },
                );
            } else if let Some(choice) = decisions.matmuls.get(&node) {
                self.matmul(scope, decisions, choice);
            } else if decisions.stored[node.index()] {
                let buffers = graph.results(node).map(|it| self.buffer_for(scope, decisions, it));
                let buffers = buffers.collect_vec();
                self.node(scope, decisions, node, &buffers);
                for (value, buffer) in graph.results(node).zip(buffers) {
                    scope.storage.insert(
                        value,
                        ValueStorage::Buffer { buffer, prefix: scope.sample.clone() },
                    );
                }
            }
        }
    }

    fn matmul(&mut self, scope: &mut GraphScope, decisions: &Decisions, choice: &MatmulChoice) {
        let (graph, node) = (scope.graph, choice.epilogue[0]);
        let Op::Contract(contraction) = graph.op(node) else { unreachable!("it is a matmul") };
        let pending = pending_operands(scope, &choice.epilogue);
        self.stored_values(scope, decisions, pending.into_iter());

        let values = choice.epilogue.iter().map(|&node| Value { node, result: 0 });
        let is_stored = |it: &Value| {
            it.node == choice.outlet || (it.node != node && decisions.stored[it.node.index()])
        };
        let stores = values.filter(is_stored).map(|it| (it, self.buffer_for(scope, decisions, it)));
        let stores = stores.collect_vec();
        self.items
            .push(Item::Matmul(matmul(scope, contraction, choice, &stores, self.context).into()));
    }

    fn buffer_for(&mut self, scope: &GraphScope, decisions: &Decisions, value: Value) -> BufferId {
        let output = decisions.outputs.get(&value).copied();
        output.unwrap_or_else(|| self.temporary(scope, &[], scope.graph.ty(value)))
    }

    pub fn temporary(&mut self, scope: &GraphScope, leading: &[Dim], ty: &Type) -> BufferId {
        let shape = [&scope.batch_shape, leading, &ty.shape].concat();
        self.context.add_buffer(ty.dtype, shape, Role::Temporary)
    }

    fn node(
        &mut self,
        scope: &GraphScope,
        decisions: &Decisions,
        node: NodeId,
        buffers: &[BufferId],
    ) {
        let graph = scope.graph;
        let (op, operands) = (graph.op(node), graph.operands(node));
        let result = Value { node, result: 0 };
        let name = graph.results(node).find_map(|value| scope.name(value));
        let name = name.map_or_else(|| op.name(), Into::into);
        let provenance = Provenance::new(&name, [graph.node(node).location.clone()]);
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
                self.nest(&provenance, shape(result), |inliner, at| {
                    let terms = taps.iter().map(|tap| {
                        let mut at = at.to_vec();
                        izip!(axes, tap).for_each(|(&axis, tap)| at[axis] = tap.clone());
                        inliner.element(scope, operands[0], &at)
                    });
                    let terms = terms.collect();
                    (inliner.combined(op.combiner(), terms), Sink::Store(target(at)))
                });
            }
            Op::Reduce { op, axes } => self.nest(&provenance, shape(operands[0]), |inliner, at| {
                let mut kept = at.to_vec();
                axes.iter().for_each(|&axis| kept[axis] = 0.into());
                let sink = Sink::Reduce { op: *op, to: target(&kept), accumulates: false };
                (inliner.element(scope, operands[0], at), sink)
            }),
            Op::Scatter { op, axis, length } => {
                let mut domain = shape(operands[0]).clone();
                domain[*axis] = &domain[*axis] * length.least(1);
                self.nest(&provenance, &domain, |inliner, at| {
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
                    Some(taps) => self.nest(&provenance, shape(result), |inliner, at| {
                        let terms =
                            taps.iter().map(|tap| term(inliner, &[at, tap].concat())).collect();
                        (inliner.combined(BinaryOp::Add, terms), Sink::Store(target(at)))
                    }),
                    None => self.sum(&provenance, shape(result), &terms, target, term),
                }
            }
            Op::OverlapAdd(slides) => {
                let taps = slides.iter().map(terms_along).collect_vec();
                self.sum(&provenance, shape(result), &taps, target, |inliner, at| {
                    inliner.tap(scope, operands[0], slides, at)
                });
            }
            Op::Concat { axis } => {
                let mut start = Dim::from(0);
                for &part in &operands {
                    self.nest(&provenance, shape(part), |inliner, at| {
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
                self.nest(&provenance, shape, |inliner, at| {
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
            Op::Scan(scan) if decisions.in_lockstep.contains(&node) => {
                self.lockstep_scan(&provenance, scope, (node, scan), buffers);
            }
            Op::Scan(scan) => self.scan(&provenance, scope, node, scan, buffers),
            Op::Scalar(..)
            | Op::Dim(..)
            | Op::Iota(..)
            | Op::Unary(_)
            | Op::Binary(_)
            | Op::Compare(_)
            | Op::Select
            | Op::Cast(_)
            | Op::Reshape(_)
            | Op::Transpose(_)
            | Op::Broadcast(_)
            | Op::Slice(_)
            | Op::Unfold(_)
            | Op::Pad(_)
            | Op::Gather { .. }
            | Op::ScaleGradient
            | Op::Cotangent => {
                self.copy(&provenance, scope, result, &[], buffers[0], &scope.sample)
            }
            Op::Input { .. } | Op::Constant { .. } | Op::Composite(_) | Op::Control(_) => {
                unreachable!("{} has storage, or is decomposed or outlined", op.name())
            }
        }
    }

    /// Sums `term` over the axes `terms`, which follow those of `shape` in its position. They run
    /// just outside the result's last axis, which can then take the vectors.
    fn sum(
        &mut self,
        provenance: &Provenance,
        shape: &[Dim],
        terms: &[Dim],
        target: impl Fn(&[Dim]) -> Access,
        term: impl FnOnce(&mut Inliner, &[Dim]) -> ExprId,
    ) {
        let (outer, inner) = shape.split_at(shape.iter().rposition(|n| !n.is(1)).unwrap_or(0));
        self.nest(provenance, &[outer, terms, inner].concat(), |inliner, at| {
            let mut at = at.to_vec();
            at[outer.len()..].rotate_left(terms.len());
            let to = target(&at[..shape.len()]);
            (term(inliner, &at), Sink::Reduce { op: ReduceOp::Sum, to, accumulates: false })
        });
    }

    /// Stores the part of `value` at `from` in the part of `buffer` at `to`.
    pub fn copy(
        &mut self,
        provenance: &Provenance,
        scope: &GraphScope,
        value: Value,
        from: &[Dim],
        buffer: BufferId,
        to: &[Dim],
    ) {
        self.nest(provenance, &scope.graph.ty(value).shape[from.len()..], |inliner, at| {
            let sink = Sink::Store(Access::new(buffer, [to, at].concat()));
            (inliner.element(scope, value, &[from, at].concat()), sink)
        });
    }

    pub fn nest(
        &mut self,
        provenance: &Provenance,
        shape: &[Dim],
        build: impl FnOnce(&mut Inliner, &[Dim]) -> (ExprId, Sink),
    ) {
        let (loops, position) = self.context.loops_over(shape);
        let mut inliner = Inliner::new(self.context);
        let (value, sink) = build(&mut inliner, &position);
        let stmt = inliner.into_stmt(value, sink, provenance);
        let is_empty = |to: &Access| self.context.buffer(to.buffer).elements().is(0);
        if !stmt.sink.target().is_some_and(is_empty) {
            self.items.push(Item::single(loops, stmt));
        }
    }
}
