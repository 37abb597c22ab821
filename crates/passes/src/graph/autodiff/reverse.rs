//! The reverse pass of autodiff, for a whole model or for one run of a body: the graph is copied
//! forward, and cotangents then flow back through it.

use std::collections::{HashMap, HashSet};

use gradfuse_ir::{Builder, Graph, NodeId, Op, Result, SizeHints, Tracer, Value};
use itertools::Itertools;

use super::at_gradient_of;
use super::rules::{self, Application};
use super::{control, scan};

/// A value that has no entry has the cotangent zero, which is never built.
pub(super) type Cotangents<'b> = HashMap<Value, Tracer<'b>>;

pub(super) struct ReversePass<'g, 'b> {
    graph: &'g Graph,
    /// The values that both depend on a variable and reach what is differentiated.
    active: HashSet<Value>,
    copies: HashMap<Value, Tracer<'b>>,
    recordings: HashMap<NodeId, Recording<'g, 'b>>,
}

enum Recording<'g, 'b> {
    Scan(Box<scan::Recording<'g, 'b>>),
    Control(control::Recording<'g, 'b>),
}

impl<'g, 'b> ReversePass<'g, 'b> {
    /// Copies `graph` into `builder`, with scans that record what their gradients need.
    pub fn forward(
        builder: &'b Builder,
        graph: &'g Graph,
        arguments: &[Tracer<'b>],
        active: HashSet<Value>,
        hints: &SizeHints,
    ) -> Result<Self> {
        let mut recordings = HashMap::new();
        let copies = builder.replay(graph, arguments, |id, operands| match graph.op(id) {
            Op::Scan(scan) if graph.results(id).any(|result| active.contains(&result)) => {
                let wanted = graph.operands(id).iter().map(|x| active.contains(x)).collect_vec();
                let given = graph.results(id).map(|y| active.contains(&y)).collect_vec();
                let (results, recording) =
                    scan::Recording::run(scan, operands, &wanted, &given, hints)?;
                recordings.insert(id, Recording::Scan(recording.into()));
                Ok(results)
            }
            Op::Control(control) if graph.results(id).any(|result| active.contains(&result)) => {
                let wanted = graph.operands(id).iter().map(|x| active.contains(x)).collect_vec();
                let (results, recording) =
                    control::Recording::run(control, operands, &wanted, hints)?;
                recordings.insert(id, Recording::Control(recording));
                Ok(results)
            }
            op => builder.add(op.clone(), operands),
        })?;
        Ok(Self { graph, active, copies, recordings })
    }

    pub fn copy(&self, value: Value) -> Tracer<'b> {
        self.copies[&value]
    }

    /// The cotangent of every active value, given those of some outputs.
    pub fn backward(
        &self,
        seeds: impl IntoIterator<Item = (Value, Tracer<'b>)>,
    ) -> Result<Cotangents<'b>> {
        let mut cotangents = Cotangents::new();
        for (value, seed) in seeds {
            let _at = at_gradient_of(seed.builder(), self.graph, value.node);
            self.accumulate(
                &mut cotangents,
                [(value, seed.builder().apply(Op::Cotangent, &[seed]))],
            );
        }
        for id in self.graph.node_ids().rev() {
            let given = self.graph.results(id).map(|result| cotangents.get(&result).copied());
            let given = given.collect_vec();
            let Some(&cotangent) = given.iter().flatten().next() else { continue };
            let _at = at_gradient_of(cotangent.builder(), self.graph, id);
            let terms = self
                .pull_back(id, &given, cotangent)
                .and_then(|terms| cotangent.builder().status().map(|()| terms));
            let place = || format!("the gradient of {}", self.graph.describe(id));
            let terms = terms.map_err(|error| error.context(place()))?;
            let terms = self.graph.operands(id).into_iter().zip(terms);
            self.accumulate(&mut cotangents, terms.filter_map(|(to, term)| Some((to, term?))));
        }
        Ok(cotangents)
    }

    /// What a node adds to the cotangent of each operand. `first` is the first of those `given`.
    fn pull_back(
        &self,
        id: NodeId,
        given: &[Option<Tracer<'b>>],
        first: Tracer<'b>,
    ) -> Result<Vec<Option<Tracer<'b>>>> {
        match self.recordings.get(&id) {
            Some(Recording::Scan(recording)) => return recording.reverse(given),
            Some(Recording::Control(recording)) => return recording.reverse(given),
            None => {}
        }
        let operands = self.graph.operands(id);
        let application = Application::new(
            self.graph.op(id),
            operands.iter().map(|&operand| self.copy(operand)).collect(),
            self.copy(Value { node: id, result: 0 }),
        );
        let term = |position: usize| {
            let flows = self.active.contains(&operands[position])
                && rules::has_gradient(self.graph, id, &operands, position);
            flows.then(|| application.cotangent(position, first)).flatten()
        };
        Ok((0..operands.len()).map(term).collect())
    }

    fn accumulate(
        &self,
        cotangents: &mut Cotangents<'b>,
        terms: impl IntoIterator<Item = (Value, Tracer<'b>)>,
    ) {
        for (value, term) in terms.into_iter().filter(|(value, _)| self.active.contains(value)) {
            cotangents.entry(value).and_modify(|total| *total = *total + term).or_insert(term);
        }
    }
}
