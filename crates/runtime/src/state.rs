//! Tensors that a program carries from one run to the next.

use std::collections::{BTreeMap, HashMap};

use gradfuse_ir::{Result, Tensor, Tensors, ensure, invalid};

use crate::program::Loaded;
use crate::resident::Resident;
use crate::{DeviceTensor, Program};

/// Inputs of a program that each step replaces with some of its outputs, such as weights and an
/// optimizer's moments. They stay on the program's device, and are updated in place where each new
/// element is computed from the old one.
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
    pub fn state(&self, first: &Tensors, prefix: &str) -> Result<State> {
        self.pairs(first.keys(), prefix)?;
        let held = match &self.loaded {
            Loaded::Host(program, _) => Held::Host(each(first, |it| program.copy(it))?),
            Loaded::Gpu(program) => Held::Gpu(each(first, |it| program.upload(it))?),
        };
        Ok(State { prefix: prefix.into(), held })
    }

    /// Runs on the state and the other `inputs`, advances the state, and gives the other outputs.
    ///
    /// If one of the graph's checks fails, the state may hold that run's results.
    pub fn step(&self, state: &mut State, inputs: &Tensors) -> Result<Tensors> {
        self.check_fixed(inputs)?;
        let State { prefix, held } = state;
        match (&self.loaded, held) {
            (Loaded::Host(program, threads), Held::Host(held)) => {
                let reused = self.reused(held, prefix, |it| !it.is_shared())?;
                let mut inputs = inputs.clone();
                inputs.extend(held.iter().map(|(name, it)| (name.clone(), it.tensor())));
                let outputs = program.run_reusing(&inputs, reused, threads)?;
                let names = self.outputs().map(|(name, _)| name.to_owned());
                each(&advance(held, prefix, names.zip(outputs).collect()), |it| Ok(it.tensor()))
            }
            (Loaded::Gpu(program), Held::Gpu(held)) => {
                let is_input = |name: &str| self.inputs().any(|(own, _)| own == name);
                let given = inputs.iter().filter(|(name, _)| is_input(name));
                let mut inputs = each(given, |tensor: &Tensor| program.upload(tensor))?;
                inputs.extend(held.clone());
                let outputs = program.run_reusing(&inputs, self.reused(held, prefix, |_| true)?)?;
                each(&advance(held, prefix, outputs), DeviceTensor::download)
            }
            _ => Err(invalid!("the state is on another device than the program")),
        }
    }

    /// The tensors that their successors can overwrite, by the positions of those outputs.
    fn reused<T: Clone>(
        &self,
        held: &BTreeMap<String, T>,
        prefix: &str,
        is_free: impl Fn(&T) -> bool,
    ) -> Result<BTreeMap<usize, T>> {
        let is_allowed = |pair| self.plan().in_place.binary_search(&pair).is_ok();
        let pairs = self.pairs(held.keys(), prefix)?.into_iter().zip(held.values());
        let reused = pairs.filter(|&(pair, tensor)| is_allowed(pair) && is_free(tensor));
        Ok(reused.map(|((_, output), tensor)| (output, tensor.clone())).collect())
    }

    /// The positions of each input and of the output that succeeds it.
    fn pairs<'n>(
        &self,
        names: impl Iterator<Item = &'n String>,
        prefix: &str,
    ) -> Result<Vec<(usize, usize)>> {
        let placed = |(position, (name, ty))| (name, (position, ty));
        let inputs: HashMap<_, _> = self.inputs().enumerate().map(placed).collect();
        let outputs: HashMap<_, _> = self.outputs().enumerate().map(placed).collect();
        let pair = |name: &String| {
            let next = format!("{prefix}{name}");
            let (Some(&(input, old)), Some(&(output, new))) =
                (inputs.get(&**name), outputs.get(&*next))
            else {
                return Err(invalid!("a state needs an input `{name}` and an output `{next}`"));
            };
            ensure!(old == new, "input `{name}` is {old}, but its successor `{next}` is {new}");
            Ok((input, output))
        };
        names.map(pair).collect()
    }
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
