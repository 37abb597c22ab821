//! The stored form of a routine. Its bodies are a flat list, so that reading one cannot recurse far.

use gradfuse_ir::Result;
use gradfuse_ir::limits::MAX_NESTING;
use gradfuse_ir::routine::{self, Call};
use serde::{Deserialize, Serialize};

use super::damaged;
use super::stored::{Port, Reader, Requirement, Writer, each};

#[derive(Serialize, Deserialize)]
pub struct Routine {
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    requirements: Vec<Requirement>,
    /// Each is followed by those within it, in order.
    bodies: Vec<Body>,
}

#[derive(Default, Serialize, Deserialize)]
struct Body {
    steps: Vec<Step>,
    results: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
struct Step {
    action: Action,
    operands: Vec<usize>,
    spent: Vec<usize>,
    label: String,
}

#[derive(Serialize, Deserialize)]
enum Action {
    Call {
        block: usize,
        inputs: Vec<String>,
        witnesses: Vec<(String, String)>,
        outputs: Vec<String>,
    },
    Require(Requirement),
    Size(String),
    Seed,
    If(Results),
    While(usize, Results),
}

#[derive(Serialize, Deserialize)]
struct Results {
    types: Vec<Port>,
    binds: Vec<String>,
}

impl Writer<'_> {
    pub(super) fn routine(
        &mut self,
        routine::Routine { signature, body }: &routine::Routine,
    ) -> Routine {
        let (mut bodies, (inputs, outputs, requirements)) = (Vec::new(), self.signature(signature));
        self.body(body, &mut bodies);
        Routine { inputs, outputs, requirements, bodies }
    }

    fn body(&mut self, body: &routine::Body, bodies: &mut Vec<Body>) {
        let position = bodies.len();
        bodies.push(Body::default());
        let steps = body.steps.iter().map(|routine::Step { action, operands, spent, label }| {
            action.bodies().iter().for_each(|inner| self.body(inner, bodies));
            let (operands, spent, label) = (operands.clone(), spent.clone(), label.clone());
            Step { action: self.action(action), operands, spent, label }
        });
        bodies[position] = Body { steps: steps.collect(), results: body.results.clone() };
    }

    fn action(&mut self, action: &routine::Action) -> Action {
        match action {
            routine::Action::Call(call) => {
                let Call { block, inputs, witnesses, outputs } = call.clone();
                let witnesses = witnesses.into_iter().map(|(name, dim)| (name, dim.to_string()));
                Action::Call { block, inputs, witnesses: witnesses.collect(), outputs }
            }
            routine::Action::Require(requirement) => Action::Require(self.requirement(requirement)),
            routine::Action::Size(name) => Action::Size(name.to_string()),
            routine::Action::Seed => Action::Seed,
            routine::Action::If { results, .. } => Action::If(self.results(results)),
            routine::Action::While { carries, results, .. } => {
                Action::While(*carries, self.results(results))
            }
        }
    }

    fn results(&mut self, gradfuse_ir::Results { types, binds }: &gradfuse_ir::Results) -> Results {
        Results {
            types: types.iter().map(|ty| self.port(&(String::new(), ty.clone()))).collect(),
            binds: binds.iter().map(ToString::to_string).collect(),
        }
    }
}

type Bodies = std::vec::IntoIter<Body>;

impl Reader {
    pub(super) fn routine(&self, routine: Routine) -> Result<routine::Routine> {
        let Routine { inputs, outputs, requirements, bodies } = routine;
        let signature = self.signature(inputs, outputs, requirements)?;
        Ok(routine::Routine { signature, body: self.body(&mut bodies.into_iter(), 0)? })
    }

    fn body(&self, bodies: &mut Bodies, depth: usize) -> Result<routine::Body> {
        let Body { steps, results } =
            bodies.next().filter(|_| depth <= MAX_NESTING).ok_or_else(damaged)?;
        let steps = steps.into_iter().map(|Step { action, operands, spent, label }| {
            let action = self.action(action, || self.body(bodies, depth + 1))?;
            Ok(routine::Step { action, operands, spent, label })
        });
        Ok(routine::Body { steps: steps.collect::<Result<_>>()?, results })
    }

    fn action(
        &self,
        action: Action,
        mut body: impl FnMut() -> Result<routine::Body>,
    ) -> Result<routine::Action> {
        Ok(match action {
            Action::Call { block, inputs, witnesses, outputs } => {
                let witnesses =
                    witnesses.into_iter().map(|(name, dim)| (name, dim.into())).collect();
                routine::Action::Call(Call { block, inputs, witnesses, outputs })
            }
            Action::Require(requirement) => {
                routine::Action::Require(self.requirement(requirement)?)
            }
            Action::Size(name) => routine::Action::Size(name.into()),
            Action::Seed => routine::Action::Seed,
            Action::If(results) => routine::Action::If {
                branches: [body()?, body()?],
                results: self.results(results)?,
            },
            Action::While(carries, results) => {
                routine::Action::While { body: body()?, carries, results: self.results(results)? }
            }
        })
    }

    fn results(&self, Results { types, binds }: Results) -> Result<gradfuse_ir::Results> {
        let types = each(types, |port| Ok(self.port(port)?.1))?;
        Ok(gradfuse_ir::Results { types, binds: binds.into_iter().map(Into::into).collect() })
    }
}
