//! Tensors that a program carries from one run to the next.

use std::collections::{BTreeMap, HashMap, HashSet};

use gradfuse_ir::plan::Plan;
use gradfuse_ir::{Result, SEED_INPUT, Signature, Tensors, Type, ensure, given, invalid};

use crate::resident::Resident;
use crate::variants::Variant;
use crate::{DeviceTensor, Processor, Program};

/// Inputs of a program that each step replaces with some of its outputs, such as weights and an
/// optimizer's moments. They stay on the program's device.
pub struct State {
    prefix: String,
    held: Held,
}

enum Held {
    Host(BTreeMap<String, Resident>),
    Gpu(BTreeMap<String, DeviceTensor>),
}

impl State {
    /// The present values. On the CPU they share the state's memory, and a step that finds one
    /// still alive leaves it as it is and takes other memory.
    pub fn tensors(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Tensors> {
        match &self.held {
            Held::Host(all) => each(all.iter().filter(|it| is_wanted(it.0)), |it| Ok(it.tensor())),
            Held::Gpu(all) => each(all.iter().filter(|it| is_wanted(it.0)), DeviceTensor::download),
        }
    }
}

impl Program {
    /// Copies the first values of some inputs. Each takes its next from the output `<prefix><name>`.
    ///
    /// An input is updated in place if the model declares that output as its alias, and each new
    /// element is computed from the old one. Any other, and all in a model with control flow,
    /// takes new memory at each step.
    pub fn state(&self, first: &Tensors, prefix: &str) -> Result<State> {
        pairs(self.first()?.signature(), first.keys(), prefix)?;
        let held = match &self.processor {
            Processor::Host(..) => Held::Host(each(first, Resident::copy_of)?),
            Processor::Gpu(_) => Held::Gpu(each(first, |it| self.upload(it))?),
        };
        Ok(State { prefix: prefix.into(), held })
    }

    /// Runs on the state and the other `inputs`, advances the state, and gives the other outputs.
    ///
    /// If one of the graph's checks fails, the state may hold that run's results.
    pub fn step(&self, state: &mut State, inputs: &Tensors) -> Result<Tensors> {
        let State { prefix, held } = state;
        let elsewhere = || invalid!("the state is on another device than the program");
        match held {
            Held::Host(held) => {
                // Once they are inputs, all are shared.
                let free = held.iter().filter(|(_, it)| !it.is_shared());
                let free: HashSet<_> = free.map(|(name, _)| name).collect();
                let mut inputs = inputs.clone();
                inputs.extend(held.iter().map(|(name, it)| (name.clone(), it.tensor())));
                let variant = self.select_for(|| given(&inputs))?;
                let threads = self.processor.threads().ok_or_else(elsewhere)?;
                let Variant::Host(program) = &*variant else {
                    pairs(variant.signature(), held.keys(), prefix)?;
                    let outputs = variant.run(&inputs, &self.processor, Some(threads))?;
                    let outputs = advance(held, prefix, each(&outputs, Resident::copy_of)?);
                    return each(&outputs, |it| Ok(it.tensor()));
                };
                let reused = reused(program.plan(), held, prefix, |name| free.contains(name))?;
                let outputs = program.run_reusing(&inputs, reused, threads)?;
                let names = program.plan().signature.outputs.iter().map(|(name, _)| name.clone());
                each(&advance(held, prefix, names.zip(outputs).collect()), |it| Ok(it.tensor()))
            }
            Held::Gpu(held) => {
                let variant =
                    self.select_for(|| given(inputs).into_iter().chain(given(held)).collect())?;
                self.processor.gpu().map_err(|_| elsewhere())?;
                let declared = &variant.signature().inputs;
                let is_read =
                    |name: &str| name == SEED_INPUT || declared.iter().any(|it| it.0 == name);
                let mut inputs =
                    each(inputs.iter().filter(|it| is_read(it.0)), |it| self.upload(it))?;
                inputs.extend(held.clone());
                let outputs = if let Variant::Gpu(program) = &*variant {
                    program.run_reusing(&inputs, reused(program.plan(), held, prefix, |_| true)?)?
                } else {
                    pairs(variant.signature(), held.keys(), prefix)?;
                    variant.run_on_device(&inputs, &self.processor)?
                };
                each(&advance(held, prefix, outputs), DeviceTensor::download)
            }
        }
    }
}

/// The tensors that their successors can overwrite, by the positions of those outputs.
fn reused<T: Clone>(
    plan: &Plan,
    held: &BTreeMap<String, T>,
    prefix: &str,
    is_free: impl Fn(&String) -> bool,
) -> Result<BTreeMap<usize, T>> {
    let is_allowed = |pair| plan.in_place.binary_search(&pair).is_ok();
    let pairs = pairs(&plan.signature, held.keys(), prefix)?.into_iter().zip(held);
    let reused = pairs.filter(|&(pair, (name, _))| is_allowed(pair) && is_free(name));
    Ok(reused.map(|((_, output), (_, tensor))| (output, tensor.clone())).collect())
}

/// The positions of each input and of the output that succeeds it.
fn pairs<'n>(
    signature: &Signature,
    names: impl Iterator<Item = &'n String>,
    prefix: &str,
) -> Result<Vec<(usize, usize)>> {
    fn placed(ports: &[(String, Type)]) -> HashMap<&String, (usize, &Type)> {
        ports.iter().enumerate().map(|(position, (name, ty))| (name, (position, ty))).collect()
    }
    let (inputs, outputs) = (placed(&signature.inputs), placed(&signature.outputs));
    let pair = |name: &String| {
        let next = format!("{prefix}{name}");
        let (Some(&(input, old)), Some(&(output, new))) = (inputs.get(name), outputs.get(&next))
        else {
            return Err(invalid!("a state needs an input `{name}` and an output `{next}`"));
        };
        ensure!(old == new, "input `{name}` is {old}, but its successor `{next}` is {new}");
        Ok((input, output))
    };
    names.map(pair).collect()
}

/// Moves the successors into `held`, and gives the outputs that are left.
fn advance<T>(
    held: &mut BTreeMap<String, T>,
    prefix: &str,
    mut outputs: BTreeMap<String, T>,
) -> BTreeMap<String, T> {
    for (name, tensor) in held {
        *tensor = outputs.remove(&format!("{prefix}{name}")).expect("the pairs were checked");
    }
    outputs
}

fn each<'a, A: 'a, B>(
    tensors: impl IntoIterator<Item = (&'a String, &'a A)>,
    convert: impl Fn(&A) -> Result<B>,
) -> Result<BTreeMap<String, B>> {
    tensors.into_iter().map(|(name, tensor)| Ok((name.clone(), convert(tensor)?))).collect()
}
