//! The gradient of a scan is one scan in the other direction.
//!
//! One step is differentiated as a graph of its own, which is then cut in two. The forward scan
//! stacks the values on the cut, and each backward step recomputes the rest from those.
//! [`crate::prune`] later takes away what either half never reads.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use gradfuse_ir::{
    Builder, Direction, Graph, Location, Op, Result, Scan, ScanOperands, SizeHints, Tracer, Value,
};
use itertools::{Itertools, chain};

use super::residuals::residuals;
use super::reverse::ReversePass;
use super::rules::has_gradient;
use crate::graph::flow::{Flow, body_values};

/// One step of a scan, with its gradient.
struct DifferentiatedStep {
    /// Its inputs are the body's, then the cotangents of `carried`, `summed` and `seeded`. Its
    /// outputs are the body's, then the cotangents of `carried`, `summed` and `stepped`.
    graph: Graph,
    /// The positions among the body's inputs of the carries that have a gradient.
    carried: Vec<usize>,
    /// The same for the sequences.
    stepped: Vec<usize>,
    /// The same for the captured values, whose cotangents are summed over the steps.
    summed: Vec<usize>,
    /// The positions among the body's outputs of the step outputs that have a cotangent.
    seeded: Vec<usize>,
}

impl DifferentiatedStep {
    fn differentiate(
        scan: &Scan,
        wanted: &[bool],
        given: &[bool],
        hints: &SizeHints,
        location: &Location,
    ) -> Result<Self> {
        let body = &*scan.body;
        let inputs = body.inputs().map(|(_, input)| input).collect_vec();
        let outputs = body.outputs().map(|(_, output)| output).collect_vec();
        let sources = body_values(scan);
        let active = Flow::of_body(scan, has_gradient).between(
            wanted.iter().positions(|&is_wanted| is_wanted).map(|at| inputs[at]),
            given.iter().positions(|&is_given| is_given).map(|at| sources[at]),
        );
        let all = (0..inputs.len()).collect_vec();
        let [carried, stepped, summed] = <[_; 3]>::from(scan.split(&all)).map(|group| {
            group.iter().copied().filter(|&at| active.contains(&inputs[at])).collect_vec()
        });
        let seeded = (scan.carries..given.len()).filter(|&at| given[at]).collect_vec();

        let builder = Builder::new();
        let at_scan = builder.at(location.with_direction(Direction::Gradient));
        let arguments = builder.inputs_of(body);
        let declare = |role: &str, values: &[Value], positions: &[usize]| {
            let name = |at| format!("{role}{at}");
            let input = |&at: &usize| builder.input(&name(at), body.ty(values[at]).clone());
            positions.iter().map(input).collect_vec()
        };
        let later = declare("later", &outputs, &carried);
        let totals = declare("total", &inputs, &summed);
        let seeds = declare("seed", &outputs, &seeded);

        let pass = ReversePass::forward(&builder, body, &arguments, active, hints)?;
        let seeded_outputs = chain!(&carried, &seeded).map(|&at| outputs[at]);
        let cotangents = pass.backward(seeded_outputs.zip(chain!(later, seeds)))?;
        let found = |at: usize| cotangents.get(&inputs[at]).copied();
        let or_zeros =
            |&at: &usize| found(at).unwrap_or_else(|| builder.full(0.0, body.ty(inputs[at])));
        let totals = summed.iter().zip(totals);
        let results = chain!(
            outputs.iter().map(|&output| pass.copy(output)),
            carried.iter().map(or_zeros),
            totals.map(|(&at, total)| found(at).map_or(total, |term| total + term)),
            stepped.iter().map(or_zeros),
        );
        results.enumerate().for_each(|(at, result)| builder.output(&format!("out{at}"), result));
        drop(at_scan);
        Ok(Self { graph: builder.finish()?, carried, stepped, summed, seeded })
    }

    /// Computes the `wanted` values from the `known` ones. Nothing else is copied: with the other
    /// half in each body, nested scans would double at every level.
    ///
    /// An op has the `direction` of the scan that runs it, whichever half it came from.
    fn compute<'b>(
        &self,
        builder: &'b Builder,
        wanted: &[Value],
        mut known: HashMap<Value, Tracer<'b>>,
        direction: Direction,
    ) -> Result<Vec<Tracer<'b>>> {
        let graph = &self.graph;
        for each in graph.requirements() {
            builder.require(&each.left, &each.right, &each.reason)?;
        }
        let (mut needed, mut nodes) = (HashSet::<Value>::from_iter(wanted.to_vec()), Vec::new());
        for id in graph.node_ids().rev() {
            if graph.results(id).any(|y| needed.contains(&y) && !known.contains_key(&y)) {
                needed.extend(graph.operands(id));
                nodes.push(id);
            }
        }
        for id in nodes.into_iter().rev() {
            let operands = graph.operands(id).iter().map(|operand| known[operand]).collect_vec();
            let _at = builder.at(graph.node(id).location.with_direction(direction));
            for (value, copy) in
                graph.results(id).zip(builder.add(graph.op(id).clone(), &operands)?)
            {
                known.entry(value).or_insert(graph.label(value).map_or(copy, |l| copy.labelled(l)));
            }
        }
        Ok(wanted.iter().map(|value| known[value]).collect())
    }

    fn inputs(&self) -> impl Iterator<Item = Value> {
        self.graph.inputs().map(|(_, input)| input)
    }

    fn outputs(&self) -> impl Iterator<Item = Value> {
        self.graph.outputs().map(|(_, output)| output)
    }
}

/// What the forward scan leaves for the backward one.
pub(super) struct Recording<'g, 'b> {
    scan: &'g Scan,
    step: DifferentiatedStep,
    operands: Vec<Tracer<'b>>,
    /// Values of the step, and the sequence that each took.
    stacks: Vec<(Value, Tracer<'b>)>,
}

impl<'g, 'b> Recording<'g, 'b> {
    /// Adds the forward scan, and gives the results that `scan` has. `wanted` tells which operands
    /// need a cotangent, and `given` which results will have one.
    pub fn run(
        scan: &'g Scan,
        operands: &[Tracer<'b>],
        wanted: &[bool],
        given: &[bool],
        hints: &SizeHints,
    ) -> Result<(Vec<Tracer<'b>>, Self)> {
        let location = operands[0].builder().location();
        let step = DifferentiatedStep::differentiate(scan, &wanted[1..], given, hints, &location)?;
        let mut outputs = step.outputs().take(given.len()).collect_vec();
        let mut stacked: HashMap<_, _> =
            outputs.iter().copied().zip(0..).skip(scan.carries).collect();
        let mut stack_of = |value: Value| {
            *stacked.entry(value).or_insert_with(|| {
                outputs.push(value);
                outputs.len() - 1
            })
        };
        let saved = residuals(&step.graph, scan, hints);
        let positions = saved.iter().map(|&value| stack_of(value)).collect_vec();

        let forward = Builder::new();
        let known = step.inputs().zip(forward.inputs_of(&scan.body)).collect();
        let computed = step.compute(&forward, &outputs, known, location.direction)?;
        for (position, output) in computed.into_iter().enumerate() {
            forward.output(&format!("out{position}"), output);
        }
        let recording = Scan { body: Arc::new(forward.finish()?), ..scan.clone() };
        let mut results = operands[0].builder().add(Op::Scan(recording), operands)?;

        let stacks = saved.into_iter().zip(positions.iter().map(|&at| results[at])).collect();
        results.truncate(given.len());
        Ok((results, Self { scan, step, operands: operands.to_vec(), stacks }))
    }

    /// Adds the backward scan, and gives the cotangents of the operands from those of the results.
    pub fn reverse(&self, given: &[Option<Tracer<'b>>]) -> Result<Vec<Option<Tracer<'b>>>> {
        let (scan, counts, operands) = (self.scan, self.operands[0], &self.operands[1..]);
        let DifferentiatedStep { carried, stepped, summed, seeded, .. } = &self.step;
        let zeros = |at: usize| counts.builder().full(0.0, &operands[at].ty());
        let last = carried.iter().map(|&at| given[at].unwrap_or_else(|| zeros(at)));
        let carries = chain!(last, summed.iter().map(|&at| zeros(at))).collect_vec();
        let (_, elements, captured) = scan.split(operands);
        let sequences = chain!(
            seeded.iter().map(|&at| given[at].expect("an active result has a cotangent")),
            self.stacks.iter().map(|&(_, stack)| stack),
            elements.iter().copied()
        );
        let backward = ScanOperands {
            counts,
            steps: scan.steps.clone(),
            reverse: !scan.reverse,
            carries: &carries,
            sequences: &sequences.collect_vec(),
            captured,
        };
        let results = counts.builder().scan(backward, |body, arguments| {
            let values = chain!(
                self.step.inputs().skip(operands.len()),
                self.stacks.iter().map(|&(value, _)| value),
                self.step.inputs().take(operands.len()).skip(scan.carries)
            );
            let known = values.zip_eq(arguments.iter().copied()).collect();
            let wanted = self.step.outputs().skip(given.len()).collect_vec();
            self.step.compute(body, &wanted, known, Direction::Gradient)
        })?;

        let mut cotangents = vec![None; self.operands.len()];
        for (at, result) in chain!(carried, summed, stepped).zip_eq(results) {
            cotangents[1 + at] = Some(result);
        }
        Ok(cotangents)
    }
}
