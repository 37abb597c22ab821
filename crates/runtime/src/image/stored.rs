//! The description of a stored program. It has types of its own, so that a change to the compiler's
//! does not change the format unnoticed. The order of fields and variants is part of the format.

use std::collections::HashMap;
use std::ops::Range;

use bytes::Bytes;
use gradfuse_ir::plan::{self, BufferId, PlannedCheck, Turns};
use gradfuse_ir::{DType, Identity, Result, Signature, Target, Tensor, Type};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::container::{Data, Span};
use super::dims::{DimId, DimReader, DimWriter, StoredDim};
use super::routine::Routine;
use super::{Compiled, Image, MachineCode, damaged};

/// `W` is a launch's work, which is [`Absent`] in version 1. `R` is a plan's repeats, which are
/// absent before version 3.
#[derive(Serialize, Deserialize)]
pub struct Program<W = Option<Work>, R = Vec<Repeat>> {
    dims: Vec<StoredDim>,
    /// They are numbered after those that are kept outside, of which a `.gfx` file has none.
    constants: Vec<Constant>,
    fixed_inputs: Vec<(String, Constant)>,
    blocks: Vec<Block<W, R>>,
    routine: Option<Routine>,
}

#[derive(Serialize, Deserialize)]
struct Block<W = Option<Work>, R = Vec<Repeat>> {
    general: Variant<W, R>,
    classes: Vec<Variant<W, R>>,
}

#[derive(Serialize, Deserialize)]
struct Variant<W = Option<Work>, R = Vec<Repeat>> {
    /// One object file for each kernel, or PTX modules, of which version 1 has one.
    code: Vec<Span>,
    setup: Option<Plan<W>>,
    run: Plan<W>,
    repeats: R,
}

#[derive(Serialize, Deserialize)]
pub struct Repeat {
    launches: Range<usize>,
    counter: String,
    count: DimId,
    strand: DimId,
    lasting: Vec<usize>,
    dims: Vec<(String, DimId)>,
}

/// Versions 2 and 3.
#[derive(Deserialize)]
struct ProgramV2<R> {
    dims: Vec<StoredDim>,
    constants: Vec<Constant>,
    fixed_inputs: Vec<(String, Constant)>,
    block: Block<Option<Work>, R>,
}

#[derive(Deserialize)]
struct ProgramV1 {
    dims: Vec<StoredDim>,
    code: Vec<Span>,
    constants: Vec<Constant>,
    fixed_inputs: Vec<(String, Constant)>,
    setup: Option<Plan<Absent>>,
    run: Plan<Absent>,
}

#[derive(Serialize, Deserialize)]
struct Constant {
    dtype: String,
    shape: Vec<usize>,
    bytes: Span,
}

#[derive(Serialize, Deserialize)]
struct Plan<W> {
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    requirements: Vec<Requirement>,
    buffers: Vec<Buffer>,
    launches: Vec<Launch<W>>,
    checks: Vec<Check>,
    in_place: Vec<(usize, usize)>,
}

/// The two sides, and the reason.
pub type Requirement = (DimId, DimId, String);

#[derive(Serialize, Deserialize)]
pub struct Port {
    name: String,
    dtype: String,
    shape: Vec<DimId>,
}

#[derive(Serialize, Deserialize)]
struct Buffer {
    dtype: String,
    elements: DimId,
    storage: Storage,
}

#[derive(Serialize, Deserialize)]
enum Storage {
    Input(usize),
    Output(usize),
    Constant(usize),
    Kept(usize),
    Workspace { first: usize, last: usize },
    Scratch { launch: usize },
    Failures,
}

#[derive(Serialize, Deserialize)]
struct Launch<W> {
    kernel: usize,
    label: String,
    buffers: Vec<u32>,
    sizes: Vec<DimId>,
    tasks: DimId,
    threads: u32,
    work: W,
}

#[derive(Serialize, Deserialize)]
pub struct Work {
    flops: DimId,
    bytes: DimId,
}

/// It takes no bytes.
#[derive(Deserialize)]
pub struct Absent;

impl From<Absent> for Option<Work> {
    fn from(Absent: Absent) -> Self {
        None
    }
}

impl From<Absent> for Vec<Repeat> {
    fn from(Absent: Absent) -> Self {
        Self::new()
    }
}

#[derive(Serialize, Deserialize)]
struct Check {
    message: String,
    limit: DimId,
    shape: Vec<DimId>,
}

impl Program {
    pub fn of<'i>(image: &'i Image, outside: &[&Tensor], data: &mut Data<'i>) -> Self {
        let Image { target: _, routine, blocks, fixed_inputs } = image;
        let numbers = outside.iter().enumerate().map(|(at, it)| (it.identity(), at)).collect();
        let mut writer =
            Writer { dims: DimWriter::default(), numbers, outside: outside.len(), own: Vec::new() };
        let blocks = blocks.iter().map(|super::Block { general, classes }| Block {
            general: writer.variant(general, data),
            classes: classes.iter().map(|it| writer.variant(it, data)).collect(),
        });
        let (blocks, routine) = (blocks.collect(), routine.as_ref().map(|it| writer.routine(it)));
        let constants = writer.own.into_iter().map(|it| Constant::of(it, data)).collect();
        let fixed = fixed_inputs.iter().map(|(name, it)| (name.clone(), Constant::of(it, data)));
        Self { dims: writer.dims.list, constants, fixed_inputs: fixed.collect(), blocks, routine }
    }
}

pub fn parse<T: DeserializeOwned>(description: &[u8]) -> Result<T> {
    postcard::from_bytes(description).map_err(|_| damaged())
}

impl<R: DeserializeOwned> Program<Option<Work>, R> {
    pub fn parse_v2(description: &[u8]) -> Result<Self> {
        let ProgramV2 { dims, constants, fixed_inputs, block } = parse(description)?;
        Ok(Self { dims, constants, fixed_inputs, blocks: vec![block], routine: None })
    }
}

impl Program<Absent, Absent> {
    pub fn parse_v1(description: &[u8]) -> Result<Self> {
        let ProgramV1 { dims, code, constants, fixed_inputs, setup, run } = parse(description)?;
        let general = Variant { code, setup, run, repeats: Absent };
        let blocks = vec![Block { general, classes: Vec::new() }];
        Ok(Self { dims, constants, fixed_inputs, blocks, routine: None })
    }
}

impl<W: Into<Option<Work>>, R: Into<Vec<Repeat>>> Program<W, R> {
    pub fn restore(self, target: Target, outside: &[&Tensor], data: &Bytes) -> Result<Image> {
        let own = each(self.constants, |it| it.restore(data))?;
        let constants = outside.iter().map(|&it| it.clone()).chain(own).collect();
        let reader = Reader { dims: DimReader::new(self.dims)?, constants };
        let fixed_inputs = each(self.fixed_inputs, |(name, it)| Ok((name, it.restore(data)?)))?;
        let blocks = each(self.blocks, |Block { general, classes }| {
            let classes = each(classes, |it| reader.variant(it, target, data))?;
            Ok(super::Block { general: reader.variant(general, target, data)?, classes })
        })?;
        let routine = self.routine.map(|it| reader.routine(it)).transpose()?;
        if routine.is_none() && blocks.len() != 1 {
            return Err(damaged());
        }
        Ok(Image { target, routine, blocks, fixed_inputs: fixed_inputs.into_iter().collect() })
    }
}

impl Constant {
    fn of<'i>(tensor: &'i Tensor, data: &mut Data<'i>) -> Self {
        let (dtype, shape) = (tensor.dtype().to_string(), tensor.shape().into());
        Self { dtype, shape, bytes: data.add(tensor.bytes()) }
    }

    fn restore(self, data: &Bytes) -> Result<Tensor> {
        Tensor::from_bytes(named(&self.dtype)?, &self.shape, self.bytes.within(data)?)
    }
}

pub struct Writer<'i> {
    dims: DimWriter,
    /// Tied weights are stored once.
    numbers: HashMap<Identity, usize>,
    outside: usize,
    own: Vec<&'i Tensor>,
}

impl<'i> Writer<'i> {
    fn variant(&mut self, compiled: &'i Compiled, data: &mut Data<'i>) -> Variant {
        let code = match &compiled.code {
            MachineCode::Objects { objects, .. } => objects.iter().map(|it| data.add(it)).collect(),
            MachineCode::Ptx { modules, .. } => {
                modules.iter().map(|it| data.add(it.as_bytes())).collect()
            }
        };
        let setup = compiled.plan.setup.as_ref().map(|it| self.plan(it));
        let repeats = compiled.plan.repeats.iter().map(|it| self.repeat(it)).collect();
        Variant { code, setup, run: self.plan(&compiled.plan), repeats }
    }

    fn repeat(&mut self, plan::Repeat { launches, turns, lasting }: &plan::Repeat) -> Repeat {
        let Turns { counter, count, strand, dims } = turns;
        Repeat {
            launches: launches.clone(),
            counter: counter.to_string(),
            count: self.dims.id(count),
            strand: self.dims.id(strand),
            lasting: lasting.clone(),
            dims: dims.iter().map(|(name, it)| (name.to_string(), self.dims.id(it))).collect(),
        }
    }

    fn plan(&mut self, plan: &'i plan::Plan) -> Plan<Option<Work>> {
        let plan::Plan { setup: _, repeats: _, signature, buffers, launches, checks, in_place } =
            plan;
        let (inputs, outputs, requirements) = self.signature(signature);
        Plan {
            requirements,
            inputs,
            outputs,
            buffers: buffers.iter().map(|it| self.buffer(it)).collect(),
            launches: launches.iter().map(|it| self.launch(it)).collect(),
            checks: checks.iter().map(|it| self.check(it)).collect(),
            in_place: in_place.clone(),
        }
    }

    pub fn signature(&mut self, signature: &Signature) -> (Vec<Port>, Vec<Port>, Vec<Requirement>) {
        let requirements = signature.requirements.iter().map(|it| self.requirement(it)).collect();
        let [inputs, outputs] = [&signature.inputs, &signature.outputs]
            .map(|ports| ports.iter().map(|it| self.port(it)).collect());
        (inputs, outputs, requirements)
    }

    pub fn requirement(&mut self, requirement: &gradfuse_ir::Requirement) -> Requirement {
        let gradfuse_ir::Requirement { left, right, reason } = requirement;
        (self.dims.id(left), self.dims.id(right), reason.clone())
    }

    pub fn port(&mut self, (name, Type { dtype, shape }): &(String, Type)) -> Port {
        Port { name: name.clone(), dtype: dtype.to_string(), shape: self.dims.ids(shape) }
    }

    fn buffer(&mut self, plan::Buffer { dtype, elements, storage }: &'i plan::Buffer) -> Buffer {
        let storage = match *storage {
            plan::Storage::Input(position) => Storage::Input(position),
            plan::Storage::Output(position) => Storage::Output(position),
            plan::Storage::Constant(ref tensor) => Storage::Constant(self.constant(tensor)),
            plan::Storage::Kept(position) => Storage::Kept(position),
            plan::Storage::Workspace { ref launches } => {
                Storage::Workspace { first: *launches.start(), last: *launches.end() }
            }
            plan::Storage::Scratch { launch } => Storage::Scratch { launch },
            plan::Storage::Failures => Storage::Failures,
        };
        Buffer { dtype: dtype.to_string(), elements: self.dims.id(elements), storage }
    }

    fn constant(&mut self, tensor: &'i Tensor) -> usize {
        *self.numbers.entry(tensor.identity()).or_insert_with(|| {
            self.own.push(tensor);
            self.outside + self.own.len() - 1
        })
    }

    fn launch(&mut self, launch: &plan::Launch) -> Launch<Option<Work>> {
        let plan::Launch { kernel, label, buffers, sizes, tasks, threads, work } = launch;
        Launch {
            kernel: *kernel,
            label: label.clone(),
            buffers: buffers.iter().map(|buffer| buffer.0).collect(),
            sizes: self.dims.ids(sizes),
            tasks: self.dims.id(tasks),
            threads: *threads,
            work: work.as_ref().map(|plan::Work { flops, bytes }| Work {
                flops: self.dims.id(flops),
                bytes: self.dims.id(bytes),
            }),
        }
    }

    fn check(&mut self, PlannedCheck { check, shape }: &PlannedCheck) -> Check {
        let gradfuse_ir::Check { message, limit } = check;
        Check { message: message.clone(), limit: self.dims.id(limit), shape: self.dims.ids(shape) }
    }
}

pub struct Reader {
    dims: DimReader,
    constants: Vec<Tensor>,
}

impl Reader {
    #[deny(clippy::wildcard_enum_match_arm)]
    fn variant(
        &self,
        variant: Variant<impl Into<Option<Work>>, impl Into<Vec<Repeat>>>,
        target: Target,
        data: &Bytes,
    ) -> Result<Compiled> {
        let pieces = each(variant.code, |span| span.within(data).map(Vec::from))?;
        let code = match target {
            Target::Cpu(level) => MachineCode::Objects { level, objects: pieces },
            Target::Cuda { sm } => {
                let modules = each(pieces, |it| String::from_utf8(it).map_err(|_| damaged()))?;
                MachineCode::Ptx { sm, modules }
            }
            _ => unreachable!("no code is stored for {target}"),
        };
        let setup = variant.setup.map(|setup| self.plan(setup)).transpose()?.map(Box::new);
        let repeats = each(variant.repeats.into(), |it| self.repeat(it))?;
        let kept = setup.as_ref().map_or(0, |setup| setup.signature.outputs.len());
        let plan = plan::Plan { setup, repeats, ..self.plan(variant.run)? };
        if plan.buffers.iter().any(|it| matches!(it.storage, plan::Storage::Kept(at) if at >= kept))
        {
            return Err(damaged());
        }
        Ok(Compiled { plan, code })
    }

    fn repeat(&self, repeat: Repeat) -> Result<plan::Repeat> {
        let Repeat { launches, counter, count, strand, lasting, dims } = repeat;
        let (count, strand) = (self.dims.dim(count)?, self.dims.dim(strand)?);
        let dims = each(dims, |(name, value)| Ok((name.into(), self.dims.dim(value)?)))?;
        let turns = Turns { counter: counter.into(), count, strand, dims };
        Ok(plan::Repeat { launches, turns, lasting })
    }

    fn plan(&self, plan: Plan<impl Into<Option<Work>>>) -> Result<plan::Plan> {
        Ok(plan::Plan {
            setup: None,
            repeats: Vec::new(),
            signature: self.signature(plan.inputs, plan.outputs, plan.requirements)?,
            buffers: each(plan.buffers, |it| self.buffer(it))?,
            launches: each(plan.launches, |it| self.launch(it))?,
            checks: each(plan.checks, |it| self.check(it))?,
            in_place: plan.in_place,
        })
    }

    pub fn signature(
        &self,
        inputs: Vec<Port>,
        outputs: Vec<Port>,
        requirements: Vec<Requirement>,
    ) -> Result<Signature> {
        Ok(Signature {
            inputs: each(inputs, |it| self.port(it))?,
            outputs: each(outputs, |it| self.port(it))?,
            requirements: each(requirements, |it| self.requirement(it))?,
        })
    }

    pub fn requirement(
        &self,
        (left, right, reason): Requirement,
    ) -> Result<gradfuse_ir::Requirement> {
        Ok(gradfuse_ir::Requirement {
            left: self.dims.dim(left)?,
            right: self.dims.dim(right)?,
            reason,
        })
    }

    pub fn port(&self, Port { name, dtype, shape }: Port) -> Result<(String, Type)> {
        Ok((name, Type { dtype: named(&dtype)?, shape: self.dims.dims(&shape)? }))
    }

    fn buffer(&self, Buffer { dtype, elements, storage }: Buffer) -> Result<plan::Buffer> {
        let (dtype, elements) = (named(&dtype)?, self.dims.dim(elements)?);
        let storage = match storage {
            Storage::Input(position) => plan::Storage::Input(position),
            Storage::Output(position) => plan::Storage::Output(position),
            Storage::Constant(number) => {
                let fits = |it: &&Tensor| it.dtype() == dtype && elements == it.len().into();
                let tensor = self.constants.get(number).filter(fits).ok_or_else(damaged)?;
                plan::Storage::Constant(tensor.clone())
            }
            Storage::Kept(position) => plan::Storage::Kept(position),
            Storage::Workspace { first, last } => {
                plan::Storage::Workspace { launches: first..=last }
            }
            Storage::Scratch { launch } => plan::Storage::Scratch { launch },
            Storage::Failures => plan::Storage::Failures,
        };
        Ok(plan::Buffer { dtype, elements, storage })
    }

    fn launch(&self, launch: Launch<impl Into<Option<Work>>>) -> Result<plan::Launch> {
        let Launch { kernel, label, buffers, sizes, tasks, threads, work } = launch;
        let buffers = buffers.into_iter().map(BufferId).collect();
        let (sizes, tasks) = (self.dims.dims(&sizes)?, self.dims.dim(tasks)?);
        let work = work.into().map(|work| self.work(work)).transpose()?;
        Ok(plan::Launch { kernel, label, buffers, sizes, tasks, threads, work })
    }

    fn work(&self, Work { flops, bytes }: Work) -> Result<plan::Work> {
        Ok(plan::Work { flops: self.dims.dim(flops)?, bytes: self.dims.dim(bytes)? })
    }

    fn check(&self, Check { message, limit, shape }: Check) -> Result<PlannedCheck> {
        let check = gradfuse_ir::Check { message, limit: self.dims.dim(limit)? };
        Ok(PlannedCheck { check, shape: self.dims.dims(&shape)? })
    }
}

fn named(dtype: &str) -> Result<DType> {
    dtype.parse().map_err(|_| damaged())
}

pub fn each<T, U>(items: Vec<T>, restore: impl Fn(T) -> Result<U>) -> Result<Vec<U>> {
    items.into_iter().map(restore).collect()
}
