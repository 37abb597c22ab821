//! Outlining: splits a graph with control flow into a routine and its straight-line blocks.
//!
//! ```text
//! n = size(max(lengths))                %1 = block 0(lengths)       // max(lengths)
//! y = select(iota(n) < 3, x[:n], 0)     n = size(%1)
//!                                       %2 = block 1(x)             // all the rest, fused
//! ```

mod block;
mod constants;
mod rounds;

use std::collections::{BTreeSet, HashMap};

use gradfuse_ir::routine::{Action, Body, Call, Routine, Step};
use gradfuse_ir::{Builder, Control, Graph, NodeId, Op, Result, Signature, Value};
use itertools::Itertools;

use crate::{decompose, widen};
use block::Block;
use rounds::{Round, operands_of};

pub struct Outlined {
    pub routine: Routine,
    /// None has control flow.
    pub blocks: Vec<Graph>,
}

pub fn outline(graph: &Graph) -> Result<Outlined> {
    let (signature, mut blocks) = (Signature::of(graph)?, Vec::new());
    // A value that passes from block to block keeps the precision of its arithmetic.
    let body = body_of(&widen(&decompose(&stating_requirements(graph)?)?)?, &mut blocks)?;
    let steps = body.steps.into_iter().filter(
        |step| !matches!(&step.action, Action::Require(it) if signature.requirements.contains(it)),
    );
    let body = Body { steps: steps.collect(), ..body };
    Ok(Outlined { routine: Routine { signature, body }, blocks })
}

/// So that what a composite requires still names it, once that is decomposed.
fn stating_requirements(graph: &Graph) -> Result<Graph> {
    let builder = Builder::new();
    let copies =
        builder.replay(graph, &builder.inputs_of(graph), |id, operands| match graph.op(id) {
            Op::Control(control) => {
                builder.add(Op::Control(control.map(stating_requirements, Clone::clone)?), operands)
            }
            op => builder.add(op.clone(), operands),
        })?;
    for each in graph.all_requirements()? {
        builder.require(&each.left, &each.right, &each.reason)?;
    }
    graph.outputs().for_each(|(name, value)| builder.output(name, copies[&value]));
    builder.finish()
}

fn body_of(graph: &Graph, blocks: &mut Vec<Graph>) -> Result<Body> {
    let graph = &constants::sink_constants(graph)?;
    let requirements = graph.all_requirements()?;
    let (mut pending, mut unbound) = (requirements.clone(), graph.computed_dims());
    let mut steps = Steps::of(graph);
    let mut require = |steps: &mut Steps, bound: &[_]| {
        bound.iter().for_each(|name| _ = unbound.remove(name));
        for each in pending.extract_if(.., |it| it.symbols().is_disjoint(&unbound)) {
            steps.push(Action::Require(each), &[], [], String::new());
        }
    };
    require(&mut steps, &[]);
    for Round { work, controls } in rounds::of(graph) {
        if !work.nodes.is_empty() {
            let Block { graph: block, inputs, witnesses, outputs } =
                Block::of(graph, &work, &requirements)?;
            let call = Call { block: blocks.len(), inputs, witnesses, outputs };
            blocks.push(block);
            steps.push(Action::Call(call), &work.imports, work.exports, String::new());
        }
        for id in controls {
            let action = action_of(graph, id, blocks)?;
            steps.push(action, &operands_of(graph, id), graph.results(id), graph.describe(id));
            require(&mut steps, graph.op(id).binds());
        }
    }
    Ok(steps.finish(graph.outputs().map(|(_, output)| output)))
}

fn action_of(graph: &Graph, id: NodeId, blocks: &mut Vec<Graph>) -> Result<Action> {
    let Op::Control(control) = graph.op(id) else { unreachable!("a round lists control flow") };
    Ok(match control.clone() {
        Control::Size(name) => Action::Size(name),
        Control::Seed => Action::Seed,
        Control::If { branches: [then, otherwise], results } => Action::If {
            branches: [body_of(&then, blocks)?, body_of(&otherwise, blocks)?],
            results,
        },
        Control::While { body, carries, results } => {
            Action::While { body: body_of(&body, blocks)?, carries, results }
        }
    })
}

/// A body under construction.
struct Steps {
    steps: Vec<Step>,
    slots: HashMap<Value, usize>,
    count: usize,
}

impl Steps {
    fn of(graph: &Graph) -> Self {
        let slots: HashMap<_, _> = graph.inputs().map(|(_, input)| input).zip(0..).collect();
        Self { steps: Vec::new(), count: slots.len(), slots }
    }

    fn push(
        &mut self,
        action: Action,
        operands: &[Value],
        results: impl IntoIterator<Item = Value>,
        label: String,
    ) {
        let operands = operands.iter().map(|operand| self.slots[operand]).collect();
        self.slots.extend(results.into_iter().zip(self.count..));
        self.count += action.result_count();
        self.steps.push(Step { action, operands, spent: Vec::new(), label });
    }

    fn finish(mut self, results: impl Iterator<Item = Value>) -> Body {
        let results = results.map(|result| self.slots[&result]).collect_vec();
        let mut read_later: BTreeSet<_> = results.iter().copied().collect();
        for step in self.steps.iter_mut().rev() {
            step.spent =
                step.operands.iter().copied().filter(|&it| read_later.insert(it)).collect();
        }
        Body { steps: self.steps, results }
    }
}
