//! Lowers a scan to a loop over its samples, around a loop over their time steps.

use std::collections::{BTreeSet, HashMap, HashSet};

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Dim, Index, NodeId, Scan};
use itertools::{Itertools, izip};

use super::inline::{GraphScope, Inliner, ValueStorage};
use super::materialize::stored_nodes;
use super::nests::{Decisions, Lowering};
use crate::loop_ir::{Access, ExprDag, Item, Provenance, Serial, Sink};
use crate::target::costs;

impl Lowering<'_> {
    fn serial(
        &mut self,
        loops: Vec<Index>,
        header: ExprDag,
        double_buffers: Vec<BufferId>,
        fill: impl FnOnce(&mut Lowering),
    ) {
        let mut inner = Lowering::new(self.context, self.machine);
        fill(&mut inner);
        self.items.push(Item::Serial(Serial { loops, header, body: inner.items, double_buffers }));
    }

    /// Each carry has two halves, which trade places at every step.
    pub(super) fn scan(
        &mut self,
        provenance: &Provenance,
        scope: &GraphScope,
        node: NodeId,
        scan: &Scan,
        results: &[BufferId],
    ) {
        let operands = scope.graph.operands(node);
        let batch_shape = &scope.graph.ty(operands[0]).shape;
        let (batch_loops, own_sample) = self.context.loops_over(batch_shape);
        let mut header = Inliner::new(self.context);
        let count = header.element(scope, operands[0], &own_sample);
        let count = Dim::from(&header.bind_clamped(count, &(&scan.steps + 1)).0);
        let mut header = header.exprs;
        header.keeps_subnormals |= scope.graph.results(node).any(|it| scope.gradual.contains(&it));
        let iteration = self.context.index(count.clone());
        let time = if scan.reverse { &count - &iteration - 1 } else { Dim::from(&iteration) };

        let mut body = GraphScope {
            graph: &scan.body,
            parent: Some(scope),
            batch_shape: [&scope.batch_shape[..], batch_shape].concat(),
            sample: [&scope.sample[..], &own_sample].concat(),
            storage: HashMap::new(),
            exact: scope.exact.in_body(node),
            gradual: HashSet::new(),
            output_names: HashMap::new(),
        };
        let sample = body.sample.clone();
        let then = |position: Dim| [&sample[..], &[position]].concat();
        let inputs = scan.body.inputs().map(|(_, input)| input).collect_vec();
        let outputs = scan.body.outputs().map(|(_, output)| output).collect_vec();
        let mut carries = Vec::new();
        for (position, (&input, &value)) in izip!(&inputs, &operands[1..]).enumerate() {
            let storage = if position < scan.carries {
                carries.push(self.temporary(&body, &[2.into()], scan.body.ty(input)));
                ValueStorage::Buffer {
                    buffer: carries[position],
                    prefix: then(Dim::from(&iteration).modulo(2)),
                }
            } else if position < scan.carries + scan.sequences {
                ValueStorage::Outer {
                    value,
                    prefix: [&own_sample[..], std::slice::from_ref(&time)].concat(),
                }
            } else {
                ValueStorage::Outer { value, prefix: own_sample.clone() }
            };
            body.storage.insert(input, storage);
        }

        self.serial(batch_loops, header, Vec::new(), |lowering| {
            for (&carry, &initial) in izip!(&carries, &operands[1..]) {
                lowering.copy(provenance, scope, initial, &own_sample, carry, &then(0.into()));
            }
            lowering.serial(
                vec![iteration.clone()],
                ExprDag::default(),
                carries.clone(),
                |lowering| {
                    let stored = stored_nodes(&scan.body, costs::SPILL, &BTreeSet::new());
                    let decisions = Decisions { stored, ..Decisions::default() };
                    lowering.stored_values(&mut body, &decisions, scan.body.node_ids());
                    for (position, &output) in outputs.iter().enumerate() {
                        let (buffer, slot) = match carries.get(position) {
                            Some(&carry) => (carry, Dim::from(1) - Dim::from(&iteration).modulo(2)),
                            None => (results[position], time.clone()),
                        };
                        lowering.copy(provenance, &body, output, &[], buffer, &then(slot));
                    }
                },
            );
            for (&carry, &input, &result) in izip!(&carries, &inputs, results) {
                body.storage.insert(
                    input,
                    ValueStorage::Buffer { buffer: carry, prefix: then(count.modulo(2)) },
                );
                lowering.copy(provenance, &body, input, &[], result, &sample);
            }
            for (&output, &result) in izip!(&outputs, results).skip(scan.carries) {
                let ty = scan.body.ty(output);
                let unused = [&[&scan.steps - &count], &ty.shape[..]].concat();
                lowering.nest(provenance, &unused, |inliner, at| {
                    let to = [&then(&count + &at[0]), &at[1..]].concat();
                    (inliner.constant(0.into(), ty.dtype), Sink::Store(Access::new(result, to)))
                });
            }
        });
    }
}
