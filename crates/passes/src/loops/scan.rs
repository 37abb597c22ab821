//! Lowers a scan to a loop over its samples, around a loop over their time steps.

use std::collections::{BTreeSet, HashMap, HashSet};

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Dim, Index, NodeId, Scan};
use itertools::{Itertools, izip};

use super::from_graph::{Lowering, Storing};
use super::inline::{Home, Inliner, Scope};
use super::materialize::{StoreCost, stored_nodes};
use super::{Access, Formula, Sequence, Sink, Step, Work};

impl Lowering<'_> {
    fn sequence(
        &mut self,
        label: &str,
        loops: Vec<Index>,
        header: Formula,
        carries: Vec<BufferId>,
        fill: impl FnOnce(&mut Lowering),
    ) {
        let mut inner = Lowering { context: self.context, steps: Vec::new(), repeated: None };
        fill(&mut inner);
        let work = Work::Sequence(Sequence { header, steps: inner.steps, carries });
        self.steps.push(Step { label: label.into(), loops, work });
    }

    /// Each carry has two halves, which trade places at every step.
    pub(super) fn scan(
        &mut self,
        label: &str,
        scope: &Scope,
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
        let mut header = header.formula;
        header.keeps_subnormals |= scope.graph.results(node).any(|it| scope.gradual.contains(&it));
        let turn = self.context.index(count.clone());
        let time = if scan.reverse { &count - &turn - 1 } else { Dim::from(&turn) };

        let mut body = Scope {
            graph: &scan.body,
            parent: Some(scope),
            batch_shape: [&scope.batch_shape[..], batch_shape].concat(),
            sample: [&scope.sample[..], &own_sample].concat(),
            homes: HashMap::new(),
            exact: scope.exact.in_body(node),
            gradual: HashSet::new(),
        };
        let sample = body.sample.clone();
        let then = |position: Dim| [&sample[..], &[position]].concat();
        let inputs = scan.body.inputs().map(|(_, input)| input).collect_vec();
        let outputs = scan.body.outputs().map(|(_, output)| output).collect_vec();
        let mut carries = Vec::new();
        for (position, (&input, &value)) in izip!(&inputs, &operands[1..]).enumerate() {
            let home = if position < scan.carries {
                carries.push(self.temporary(&body, &[2.into()], scan.body.ty(input)));
                Home::Buffer { buffer: carries[position], prefix: then(Dim::from(&turn).modulo(2)) }
            } else if position < scan.carries + scan.sequences {
                Home::Outer {
                    value,
                    prefix: [&own_sample[..], std::slice::from_ref(&time)].concat(),
                }
            } else {
                Home::Outer { value, prefix: own_sample.clone() }
            };
            body.homes.insert(input, home);
        }

        self.sequence(label, batch_loops, header, Vec::new(), |lowering| {
            for (&carry, &initial) in izip!(&carries, &operands[1..]) {
                lowering.copy(label, scope, initial, &own_sample, carry, &then(0.into()));
            }
            lowering.sequence(
                label,
                vec![turn.clone()],
                Formula::default(),
                carries.clone(),
                |lowering| {
                    let stored = stored_nodes(&scan.body, StoreCost::State, &BTreeSet::new());
                    let storing = Storing::only(stored);
                    lowering.stored_values(&mut body, &storing, scan.body.node_ids());
                    for (position, &output) in outputs.iter().enumerate() {
                        let (buffer, slot) = match carries.get(position) {
                            Some(&carry) => (carry, Dim::from(1) - Dim::from(&turn).modulo(2)),
                            None => (results[position], time.clone()),
                        };
                        lowering.copy(label, &body, output, &[], buffer, &then(slot));
                    }
                },
            );
            for (&carry, &input, &result) in izip!(&carries, &inputs, results) {
                body.homes
                    .insert(input, Home::Buffer { buffer: carry, prefix: then(count.modulo(2)) });
                lowering.copy(label, &body, input, &[], result, &sample);
            }
            for (&output, &result) in izip!(&outputs, results).skip(scan.carries) {
                let ty = scan.body.ty(output);
                let unused = [&[&scan.steps - &count], &ty.shape[..]].concat();
                lowering.stage(label, &unused, |inliner, at| {
                    let to = [&then(&count + &at[0]), &at[1..]].concat();
                    (inliner.constant(0.into(), ty.dtype), Sink::Store(Access::new(result, to)))
                });
            }
        });
    }
}
