//! The gradients of branches and loops. Each computes its body again, and reverses that.
//!
//! That of an `if` is an `if` on the same condition. A `while` stacks the carries that each iteration
//! begins with, and its gradient is a scan back over them.

use std::sync::Arc;

use gradfuse_ir::{
    Builder, Control, DType, Dim, Graph, Op, Result, ScanOperands, SizeHints, Tracer, Type, Value,
};
use itertools::{Itertools, chain, izip};

use super::reverse::ReversePass;
use super::rules::has_gradient;
use crate::graph::flow::Flow;

const STEADY: &str = "a loop has a gradient only if its carries keep their shapes";

/// What the forward op leaves for the backward one.
pub(super) struct Recording<'g, 'b> {
    control: &'g Control,
    operands: Vec<Tracer<'b>>,
    /// Which of the operands after the condition need a cotangent.
    wanted: Vec<bool>,
    /// For each carry of a loop, its value at the start of each iteration.
    stacks: Vec<Tracer<'b>>,
    hints: SizeHints,
}

impl<'g, 'b> Recording<'g, 'b> {
    /// Adds the forward op, and gives its results.
    pub fn run(
        control: &'g Control,
        operands: &[Tracer<'b>],
        wanted: &[bool],
        hints: &SizeHints,
    ) -> Result<(Vec<Tracer<'b>>, Self)> {
        let builder = operands[0].builder();
        let (mut recording, mut stacked) = (control.clone(), 0);
        if let Control::While { body, carries, results } = &mut recording {
            let first_stack = results.types.get(*carries).map(|ty| ty.shape[0].clone());
            let mut own_dim = |name| {
                let name = builder.fresh_dim(name);
                results.binds.push(name.clone());
                Dim::symbol(&name)
            };
            let iterations = first_stack.unwrap_or_else(|| own_dim("iterations"));
            let is_own =
                |length: &Dim| length.as_symbol().is_some_and(|it| control.binds().contains(it));
            let mut stack = |ty: &Type| {
                let lengths =
                    ty.shape.iter().map(|it| if is_own(it) { own_dim("n") } else { it.clone() });
                Type::new(ty.dtype, chain([iterations.clone()], lengths))
            };
            let stacks = results.types[..*carries].iter().map(&mut stack).collect_vec();
            results.types.extend(stacks);
            (*body, stacked) = (Arc::new(giving_its_carries(body, *carries)?), *carries);
        }
        let mut results = builder.add(Op::Control(recording), operands)?;
        let stacks = results.split_off(results.len() - stacked);
        let (operands, wanted, hints) = (operands.to_vec(), wanted[1..].to_vec(), hints.clone());
        Ok((results, Self { control, operands, wanted, stacks, hints }))
    }

    /// Adds the backward op, and gives the cotangents of the operands from those of the results.
    pub fn reverse(&self, given: &[Option<Tracer<'b>>]) -> Result<Vec<Option<Tracer<'b>>>> {
        let (condition, arguments) = (self.operands[0], &self.operands[1..]);
        let (positions, found) = match self.control {
            Control::If { branches, .. } => {
                let wanted = self.wanted.iter().positions(|&it| it).collect_vec();
                let of = |branch| self.pull_back(branch, arguments, given, &wanted);
                let found = condition.builder().if_else(
                    condition,
                    || of(&branches[0]),
                    || of(&branches[1]),
                )?;
                (wanted, found)
            }
            Control::While { body, results, .. } => {
                self.reverse_loop(body, &results.types, given)?
            }
            Control::Size(_) | Control::Seed => unreachable!("they give no floats"),
        };
        let mut cotangents = vec![None; self.operands.len()];
        izip!(positions, found).for_each(|(at, cotangent)| cotangents[1 + at] = Some(cotangent));
        Ok(cotangents)
    }

    /// Gives the positions of the arguments that have a cotangent, and those cotangents.
    fn reverse_loop(
        &self,
        body: &Graph,
        types: &[Type],
        given: &[Option<Tracer<'b>>],
    ) -> Result<(Vec<usize>, Vec<Tracer<'b>>)> {
        let (builder, carries) = (self.operands[0].builder(), self.stacks.len());
        let arguments = &self.operands[1..];
        let has_cotangent = |&at: &usize| match at < carries {
            true => types[at].dtype.is_float(),
            false => self.wanted[at],
        };
        let wanted = (0..arguments.len()).filter(has_cotangent).collect_vec();
        let first = wanted.iter().map(|&at| match types[..carries].get(at) {
            Some(ty) => given[at].unwrap_or_else(|| builder.full(0.0, ty)),
            None => builder.full(0.0, &arguments[at].ty()),
        });
        let seeded = (carries..given.len()).filter(|&at| given[at].is_some()).collect_vec();
        let iterations =
            chain(&self.stacks, given[carries..].iter().flatten()).map(|it| it.count(&[0]));
        let iterations =
            iterations.into_iter().next().expect("a loop's results are carries or stacks");
        let mut sequences = Vec::new();
        for (stack, ty) in izip!(&self.stacks, types) {
            // With no iterations, a stack's lengths say nothing.
            for (own, last) in izip!(&stack.shape()[1..], &ty.shape) {
                builder.require(
                    &(own * iterations.least(1)),
                    &(last * iterations.least(1)),
                    STEADY,
                )?;
            }
            sequences.push(stack.reshape(&chain([&iterations], &ty.shape).cloned().collect_vec()));
        }
        sequences.extend(seeded.iter().filter_map(|&at| given[at]));

        let backward = ScanOperands {
            counts: builder.dim(&iterations, DType::I64),
            steps: iterations.clone(),
            reverse: true,
            carries: &first.collect_vec(),
            sequences: &sequences,
            captured: &arguments[carries..],
        };
        let totals = builder.counted_loop(&backward, |own| {
            let (later, own) = own.split_at(wanted.len());
            let (seeds, captured) = own[carries..].split_at(seeded.len());
            // The body's first output is its condition.
            let mut given = vec![None; 1 + types.len()];
            let carried = izip!(&wanted, later).filter(|(at, _)| **at < carries);
            chain(carried, izip!(&seeded, seeds))
                .for_each(|(at, seed)| given[1 + at] = Some(*seed));
            let found =
                self.pull_back(body, &[&own[..carries], captured].concat(), &given, &wanted)?;
            let next = izip!(&wanted, later, found);
            Ok(next.map(|(&at, &sum, term)| if at < carries { term } else { sum + term }).collect())
        })?;
        let fitted =
            izip!(&wanted, totals).map(|(&at, it)| it.conform(&arguments[at].shape(), STEADY));
        let fitted = fitted.try_collect()?;
        Ok((wanted, fitted))
    }

    /// The cotangents of the `wanted` arguments of `body`, from those of its outputs.
    fn pull_back(
        &self,
        body: &Graph,
        arguments: &[Tracer<'b>],
        given: &[Option<Tracer<'b>>],
        wanted: &[usize],
    ) -> Result<Vec<Tracer<'b>>> {
        let builder = self.operands[0].builder();
        let inputs = body.inputs().map(|(_, input)| input).collect_vec();
        let seeds =
            body.outputs().zip(given).filter_map(|((_, output), seed)| Some((output, (*seed)?)));
        let seeds: Vec<(Value, _)> = seeds.collect();
        let active = Flow::of(body, has_gradient)
            .between(wanted.iter().map(|&at| inputs[at]), seeds.iter().map(|it| it.0));
        let pass = ReversePass::forward(builder, body, arguments, active, &self.hints)?;
        let fitted = seeds.into_iter().map(|(output, seed)| {
            let reason = "a result must have the shape that it had on the way forward";
            Ok((output, seed.conform(&body.ty(output).shape, reason)?))
        });
        let cotangents = pass.backward(fitted.collect::<Result<Vec<_>>>()?)?;
        let or_zeros = |&at: &usize| {
            let zeros = || builder.full(0.0, body.ty(inputs[at]));
            cotangents.get(&inputs[at]).copied().unwrap_or_else(zeros)
        };
        Ok(wanted.iter().map(or_zeros).collect())
    }
}

/// The same body, with its first inputs as further outputs.
fn giving_its_carries(body: &Graph, carries: usize) -> Result<Graph> {
    let builder = Builder::new();
    let inputs = builder.inputs_of(body);
    let results = builder.inline(body, &inputs)?;
    for (carry, next) in izip!(&inputs[..carries], &results[1..]) {
        izip!(carry.shape(), next.shape())
            .try_for_each(|(a, b)| builder.require(&a, &b, STEADY))?;
    }
    let results = chain(results, inputs[..carries].to_vec());
    results.enumerate().for_each(|(at, result)| builder.output(&format!("out{at}"), result));
    builder.finish()
}
