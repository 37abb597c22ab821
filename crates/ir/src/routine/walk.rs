//! Runs a routine.

use std::collections::BTreeMap;

use itertools::{Itertools, chain};

use super::{Action, Body, Call, Routine, Step};
use crate::control::{SEED_INPUT, checked_size, seed_of_run};
use crate::{Bindings, DType, Readable, Result, Results, Scalar, Tensor, interrupt, invalid};

/// What a routine needs of a device.
pub trait Machine {
    type Tensor: Readable + Clone;

    fn call(
        &mut self,
        block: usize,
        inputs: &BTreeMap<String, Self::Tensor>,
    ) -> Result<BTreeMap<String, Self::Tensor>>;

    fn upload(&self, tensor: Tensor) -> Result<Self::Tensor>;

    fn share_memory(a: &Self::Tensor, b: &Self::Tensor) -> bool;

    /// Fails unless the host has this much memory to spare.
    fn ensure_room(&self, _bytes: usize) -> Result<()> {
        Ok(())
    }
}

struct Walk<'m, M> {
    machine: &'m mut M,
    seed: i64,
}

/// The step outputs of a loop so far, for one of its results.
#[derive(Default)]
struct Stack {
    bytes: Vec<u8>,
    /// The first shape, and the first that differs from it.
    shapes: Vec<Vec<usize>>,
}

impl Routine {
    pub fn is_random(&self) -> bool {
        self.body.any(&|action| matches!(action, Action::Seed))
    }

    /// No output shares its memory with an input or with another output.
    pub fn run<M: Machine>(
        &self,
        inputs: &BTreeMap<String, M::Tensor>,
        machine: &mut M,
    ) -> Result<BTreeMap<String, M::Tensor>> {
        let bindings = self.signature.bind(inputs)?;
        let seed = if self.is_random() { seed_of_run(inputs.get(SEED_INPUT))? } else { 0 };
        let mut seen = self.signature.inputs.iter().map(|it| inputs[&it.0].clone()).collect_vec();
        let results = Walk { machine, seed }.body(&self.body, bindings, seen.clone())?;
        let outputs = self.signature.outputs.iter().zip(results).map(|((name, _), mut result)| {
            if seen.iter().any(|other| M::share_memory(other, &result)) {
                let own = result.read()?;
                let copy = Tensor::from_bytes(own.dtype(), own.shape(), own.bytes().to_vec())?;
                result = machine.upload(copy)?;
            }
            seen.push(result.clone());
            Ok((name.clone(), result))
        });
        outputs.collect()
    }
}

impl<M: Machine> Walk<'_, M> {
    fn body(
        &mut self,
        body: &Body,
        mut bindings: Bindings,
        arguments: Vec<M::Tensor>,
    ) -> Result<Vec<M::Tensor>> {
        let mut slots = arguments.into_iter().map(Some).collect_vec();
        let read = |slots: &[Option<M::Tensor>], wanted: &[usize]| {
            let tensors = wanted.iter().map(|&slot| slots.get(slot).cloned().flatten());
            tensors.collect::<Option<Vec<_>>>().ok_or_else(damaged)
        };
        for step in &body.steps {
            let results = self.step(step, read(&slots, &step.operands)?, &mut bindings)?;
            slots.extend(results.into_iter().map(Some));
            for &slot in &step.spent {
                slots.get_mut(slot).ok_or_else(damaged)?.take();
            }
        }
        read(&slots, &body.results)
    }

    fn step(
        &mut self,
        Step { action, label, .. }: &Step,
        mut operands: Vec<M::Tensor>,
        bindings: &mut Bindings,
    ) -> Result<Vec<M::Tensor>> {
        let (values, results) = match action {
            Action::Call(call) => return self.call(call, operands, bindings),
            Action::Require(requirement) => {
                return requirement.check(bindings).map(|()| Vec::new());
            }
            Action::Size(name) => {
                let count = checked_size(name, take_first(&mut operands)?.as_i64())?;
                bindings.insert(name.clone(), count);
                return Ok(Vec::new());
            }
            Action::Seed => {
                let seed = Tensor::from_values(DType::I64, &[], [self.seed])?;
                return Ok(vec![self.machine.upload(seed)?]);
            }
            Action::If { branches, results } => {
                let branch = &branches[usize::from(!take_first(&mut operands)?.is_true())];
                (self.body(branch, bindings.clone(), operands)?, results)
            }
            Action::While { body, carries, results } => {
                (self.repeat((body, label), *carries, results, operands, bindings)?, results)
            }
        };
        results.bind(shapes(&values), bindings).map_err(|error| error.context(label))?;
        Ok(values)
    }

    fn call(
        &mut self,
        Call { block, inputs, witnesses, outputs }: &Call,
        operands: Vec<M::Tensor>,
        bindings: &Bindings,
    ) -> Result<Vec<M::Tensor>> {
        let mut inputs: BTreeMap<_, _> = inputs.iter().cloned().zip(operands).collect();
        for (name, dim) in witnesses {
            let shape = [0, *bindings.get(dim).ok_or_else(damaged)? as usize];
            let witness = Tensor::from_bytes(DType::Bool, &shape, Vec::new())?;
            inputs.insert(name.clone(), self.machine.upload(witness)?);
        }
        let mut results = self.machine.call(*block, &inputs)?;
        outputs.iter().map(|name| results.remove(name).ok_or_else(damaged)).collect()
    }

    fn repeat(
        &mut self,
        (body, label): (&Body, &str),
        carries: usize,
        results: &Results,
        mut current: Vec<M::Tensor>,
        bindings: &Bindings,
    ) -> Result<Vec<M::Tensor>> {
        let mut goes_on = take_first(&mut current)?.is_true();
        let captured = current.split_off(carries.min(current.len()));
        let mut stacks = (carries..results.types.len()).map(|_| Stack::default()).collect_vec();
        let mut iterations = 0;
        while goes_on {
            interrupt::poll()?;
            let mut own = bindings.clone();
            results.bind(shapes(&current), &mut own).map_err(|error| error.context(label))?;
            current = self.body(body, own, chain(current, captured.clone()).collect())?;
            (goes_on, iterations) = (take_first(&mut current)?.is_true(), iterations + 1);
            for (stack, step) in
                stacks.iter_mut().zip(current.split_off(carries.min(current.len())))
            {
                stack.push(&step.read()?, self.machine).map_err(|error| error.context(label))?;
            }
        }
        for (position, Stack { bytes, shapes }) in (carries..).zip(stacks) {
            let shape = results.stacked(position, shapes.iter().map(Vec::as_slice), bindings);
            let mut shape = shape.map_err(|error| error.context(label))?;
            shape[0] = iterations;
            let stacked = Tensor::from_bytes(results.types[position].dtype, &shape, bytes)?;
            current.push(self.machine.upload(stacked)?);
        }
        Ok(current)
    }
}

impl Stack {
    fn push(&mut self, step: &Tensor, machine: &impl Machine) -> Result<()> {
        if self.shapes.len() < 2 && self.shapes.first().is_none_or(|first| first != step.shape()) {
            self.shapes.push(step.shape().into());
        }
        let wanted = self.bytes.len() + step.bytes().len();
        if wanted > self.bytes.capacity() {
            machine.ensure_room(2 * wanted)?;
            self.bytes.reserve_exact(2 * wanted - self.bytes.len());
        }
        self.bytes.extend_from_slice(step.bytes());
        Ok(())
    }
}

fn shapes<T: Readable>(tensors: &[T]) -> impl Iterator<Item = &[usize]> {
    tensors.iter().map(|tensor| tensor.dtype_and_shape().1)
}

/// Removes a condition or a count, and gives its value.
fn take_first(tensors: &mut Vec<impl Readable>) -> Result<Scalar> {
    let first = tensors.drain(..tensors.len().min(1)).next().ok_or_else(damaged)?.read()?;
    first.values().next().ok_or_else(damaged)
}

fn damaged() -> crate::Error {
    invalid!("the program's control flow is damaged")
}
