//! The arguments that several commands share.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use clap::Args;
use gradfuse_ir::{SEED_INPUT, ensure, invalid};
use itertools::{Itertools, chain};

use super::progress;
use crate::is_program;
use crate::{
    Bindings, Cache, CpuLevel, DType, Device, Error, Model, Options, Program, Result, Scalar,
    Target, Tensor, Tensors,
};

/// A model that is transformed but not run.
#[derive(Args)]
pub struct ModelArguments {
    /// A .gf or .onnx file, or a Paddle model
    model: PathBuf,
    /// Makes an ONNX or Paddle input a constant, such as one whose value decides a shape
    #[arg(long = "const", value_name = "NAME=FILE.npy|NUMBER", value_parser = assignment::<String>)]
    constants: Vec<(String, String)>,
    /// Fixes the length of an open dim
    #[arg(long = "dim", value_name = "NAME=LENGTH", value_parser = assignment::<i64>)]
    dims: Vec<(String, i64)>,
}

impl ModelArguments {
    pub fn load(&self) -> Result<Model> {
        ensure_distinct("--const", &self.constants)?;
        let dims = lengths("--dim", &self.dims)?;
        let constant =
            |(name, text): &(String, String)| Ok((name.clone(), self.constant(name, text)?));
        let values = self.constants.iter().map(constant).collect::<Result<_>>()?;
        Model::load_fixing(&self.model, &values, &dims)
    }

    /// Refuses an output that would replace a file that is read.
    pub fn ensure_spared_by(&self, output: &Path, also: Option<&Path>) -> Result<()> {
        let constants = self.constants.iter().map(|(_, path)| path.as_ref());
        crate::ensure_spares(output, &self.model, &chain(constants, also).collect_vec())
    }

    pub fn load_to_run(&self) -> Result<Model> {
        self.load().and_then(|model| ensure_has_output(&model, &self.model).map(|()| model))
    }

    /// A number takes the type of its input.
    fn constant(&self, name: &str, text: &str) -> Result<Tensor> {
        let number = text.parse().map(Scalar::Int).or_else(|_| text.parse().map(Scalar::Float));
        let Ok(number) = number else { return crate::read_npy(text) };
        let model = Model::load(&self.model)?;
        let input = model.graph().inputs().find(|it| it.0 == name);
        let ty = input.map(|(_, value)| model.graph().ty(value).clone());
        let ty = ty.or_else(|| model.defaults().get(name).map(Tensor::ty));
        let ty = ty.ok_or_else(|| invalid!("--const: the model has no input `{name}`"))?;
        let is_single = ty.shape.iter().all(|it| it.as_constant().is_none_or(|length| length == 1));
        let fits = ty.dtype.is_float() || number.cast(ty.dtype).as_f64() == number.as_f64();
        ensure!(is_single && fits, "--const: input `{name}` is {ty}, got the number {text}");
        Tensor::from_values(ty.dtype, &vec![1; ty.rank()], [number])
    }
}

#[derive(Args)]
pub struct Schedule {
    /// Takes the tiles of a GPU's matrix products from a file that `compile --emit tuning` wrote
    #[arg(long = "schedule", id = "schedule", value_name = "FILE.json")]
    pub path: Option<PathBuf>,
}

impl Schedule {
    pub fn applied_to(&self, model: Model) -> Result<Model> {
        match &self.path {
            Some(path) => model.with_tuning(path),
            None => Ok(model),
        }
    }
}

/// Where to run.
#[derive(Args)]
pub struct Machine {
    /// cpu, cuda, cuda:N or cuda-sim
    #[arg(long, default_value = "cpu")]
    device: Device,
    /// [default: all]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    /// x86-64-v3 (AVX2) or x86-64-v4 (AVX-512), either with -vnni or not [default: the widest that this CPU has]
    #[arg(long, value_name = "LEVEL", value_parser = cpu_level)]
    cpu_level: Option<CpuLevel>,
    /// Neither reads nor writes the cache of compiled programs
    #[arg(long)]
    no_cache: bool,
    /// Lets a GPU from sm_80 on round the f32 operands of products to TF32
    #[arg(long)]
    tf32: bool,
}

impl Machine {
    pub fn options(&self) -> Result<Options> {
        let mut options = Options::default();
        options.device = self.device;
        options.threads = self.threads;
        options.cpu_level = self.cpu_level;
        options.cache = if self.no_cache { None } else { Cache::from_environment()? };
        options.tf32 = self.tf32;
        Ok(options)
    }
}

/// A model with its inputs and the place to run it.
#[derive(Args)]
pub struct Job {
    /// A .gf or .onnx file, or a Paddle model; for run and bench also a compiled .gfx program
    model: PathBuf,
    /// The inputs by name; other tensors in the file are ignored
    #[arg(long, value_name = "IN.safetensors")]
    inputs: Option<PathBuf>,
    /// One input, which wins over the same name in --inputs
    #[arg(long = "input", value_name = "NAME=FILE.npy", value_parser = assignment::<PathBuf>)]
    arrays: Vec<(String, PathBuf)>,
    /// What random ops draw from; the same as the input `random_seed` [default: a fresh one]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    seed: Option<i64>,
    #[command(flatten)]
    machine: Machine,
    #[command(flatten)]
    schedule: Schedule,
}

impl Job {
    pub fn options(&self) -> Result<Options> {
        self.machine.options()
    }

    /// Refuses an output that would replace a file that is read.
    pub fn ensure_spared_by(&self, output: &Path) -> Result<()> {
        let inputs =
            chain!(&self.inputs, self.arrays.iter().map(|(_, path)| path), &self.schedule.path);
        crate::ensure_spares(output, &self.model, &inputs.map(PathBuf::as_path).collect_vec())
    }

    pub fn read_inputs(&self) -> Result<Inputs> {
        let file = self.inputs.as_ref().map(crate::read_each_safetensor).transpose()?;
        let mut inputs = Inputs::default();
        for (name, tensor) in file.unwrap_or_default() {
            match tensor {
                Ok(tensor) => _ = inputs.tensors.insert(name, tensor),
                Err(error) => _ = inputs.unreadable.insert(name, error),
            }
        }
        inputs.tensors.extend(read_arrays("--input", &self.arrays)?);
        self.seed.into_iter().for_each(|seed| inputs.set_seed(seed));
        Ok(inputs)
    }

    pub fn load(&self, inputs: &Inputs) -> Result<Model> {
        let model = Model::load(&self.model)?;
        ensure_has_output(&model, &self.model)?;
        let seed = model.graph().is_random().then_some(SEED_INPUT);
        let open = chain!(model.graph().inputs().map(|(name, _)| name), model.fixed_inputs(), seed);
        self.check_names(
            chain(open, model.defaults().keys().map(String::as_str)).collect(),
            inputs,
        )?;
        self.schedule.applied_to(model.for_inputs(&inputs.tensors)?)
    }

    /// Loads a saved program, or compiles a model.
    pub fn program(&self, options: &Options, inputs: &Inputs) -> Result<Program> {
        if !is_program(&self.model) {
            return progress::compile(&self.load(inputs)?, options);
        }
        let path = self.model.display();
        for (flag, is_given) in
            [("--tf32", options.tf32), ("--schedule", self.schedule.path.is_some())]
        {
            ensure!(!is_given, "{path}: it is compiled already; give {flag} to `compile`");
        }
        let program = Program::load(&self.model, options)?;
        let open = program.inputs().map(|(name, _)| name);
        self.check_names(
            chain!(open, program.fixed_inputs(), program.is_random().then_some(SEED_INPUT))
                .collect(),
            inputs,
        )?;
        Ok(program)
    }

    fn check_names(&self, known: Vec<&str>, inputs: &Inputs) -> Result<()> {
        let mut missing = known.iter().filter(|&&name| !inputs.tensors.contains_key(name));
        if let Some(error) = missing.find_map(|&name| inputs.unreadable.get(name)) {
            return Err(error.clone());
        }
        for (name, _) in &self.arrays {
            ensure!(
                known.contains(&name.as_str()),
                "--input: the model has no input `{name}`; it has [{}]",
                known.iter().map(|name| format!("`{name}`")).join(", ")
            );
        }
        Ok(())
    }
}

/// A text that was cut short may well parse.
fn ensure_has_output(model: &Model, path: &Path) -> Result<()> {
    ensure!(!model.output_names().is_empty(), "{}: the model has no output", path.display());
    Ok(())
}

#[derive(Args)]
pub struct Repeat {
    /// Runs this many times, and fails unless every run has the bits of the first
    #[arg(long, value_name = "N", default_value = "1")]
    repeat: NonZeroUsize,
}

impl Repeat {
    pub fn run(&self, program: &Program, device: Device, inputs: &Tensors) -> Result<Tensors> {
        let first = program.run(inputs)?;
        for run in 2..=self.repeat.get() {
            if device != Device::Cpu {
                scramble(program, inputs.values().chain(first.values()))?;
            }
            for (name, output) in program.run(inputs)? {
                let is_same = output.bytes() == first[&name].bytes();
                ensure!(is_same, "output `{name}` has other bits in run {run} than in the first");
            }
        }
        Ok(first)
    }
}

/// Leaves junk in the GPU's idle memory of these sizes. It would otherwise still hold the right
/// outputs, and hide a run that does nothing.
fn scramble<'t>(program: &Program, tensors: impl Iterator<Item = &'t Tensor>) -> Result<()> {
    let junk = |like: &Tensor| {
        let bytes = vec![1; like.bytes().len()];
        program.upload(&Tensor::from_bytes(like.dtype(), like.shape(), bytes)?)
    };
    tensors.map(junk).collect::<Result<Vec<_>>>().map(drop)
}

#[derive(Default)]
pub struct Inputs {
    pub tensors: Tensors,
    /// These are errors only if the model asks for them.
    unreadable: BTreeMap<String, Error>,
}

impl Inputs {
    /// Lets the runs of one command draw the same numbers, if they draw any.
    pub fn into_seeded(mut self, is_random: bool) -> Tensors {
        if is_random && !self.tensors.contains_key(SEED_INPUT) {
            self.set_seed(fastrand::i64(..));
        }
        self.tensors
    }

    fn set_seed(&mut self, seed: i64) {
        let seed = Tensor::from_values(DType::I64, &[], [seed]).expect("one value fills a scalar");
        self.tensors.insert(SEED_INPUT.into(), seed);
    }
}

fn cpu_level(name: &str) -> Result<CpuLevel> {
    match name.parse() {
        Ok(Target::Cpu(level)) => Ok(level),
        _ => Err(invalid!("expected x86-64-v3 or x86-64-v4, either with -vnni or not")),
    }
}

/// Parses `NAME=VALUE`.
pub fn assignment<T: FromStr<Err: Display>>(given: &str) -> Result<(String, T)> {
    let parts = given.split_once('=').filter(|(name, value)| !name.is_empty() && !value.is_empty());
    let (name, value) = parts.ok_or_else(|| invalid!("expected a name, `=` and a value"))?;
    Ok((name.into(), value.parse().map_err(|error| invalid!("{error}"))?))
}

pub fn ensure_distinct<T>(flag: &str, assignments: &[(String, T)]) -> Result<()> {
    let repeated = assignments.iter().map(|(name, _)| name).duplicates().next();
    repeated.map_or(Ok(()), |name| Err(invalid!("{flag}: `{name}` is given twice")))
}

pub fn lengths(flag: &str, assignments: &[(String, i64)]) -> Result<Bindings> {
    ensure_distinct(flag, assignments)?;
    Ok(assignments.iter().map(|(name, length)| (name.as_str().into(), *length)).collect())
}

fn read_arrays(flag: &str, files: &[(String, PathBuf)]) -> Result<Tensors> {
    ensure_distinct(flag, files)?;
    files.iter().map(|(name, path)| Ok((name.clone(), crate::read_npy(path)?))).collect()
}
