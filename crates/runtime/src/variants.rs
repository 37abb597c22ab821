//! The plans of one model, each loaded on the device and picked by its guard.

use std::sync::{Arc, Mutex, PoisonError};

use gradfuse_ir::plan::Plan;
use gradfuse_ir::routine::Routine;
use gradfuse_ir::{Given, Guard, Result, SEED_INPUT, Signature, Tensors};

use crate::image::{Compiled, MachineCode};
use crate::processor::{Processor, ensure_runs};
use crate::routine::LoadedRoutine;
use crate::{DeviceTensor, DeviceTensors, Threads, cuda, host};

/// Each holds prepared weights, so only those used last stay loaded.
const MAX_VARIANTS: usize = 16;

/// Compiles the variant for a run, whose inputs pass the guard that it gives.
pub type Compile = dyn Fn(&Given) -> Result<(Guard, Code)> + Send + Sync;

/// A variant that is not yet on its device.
pub enum Code {
    /// That of a graph with no control flow.
    Plan(Compiled),
    /// With the source of each block.
    Routine(Routine, Vec<Source>),
}

/// Where the variants of a graph come from.
pub struct Source {
    /// One that is at hand already.
    pub first: Option<(Guard, Code)>,
    /// For a run that passes no guard so far.
    pub compile: Box<Compile>,
}

/// One plan, or one routine, on its device.
pub(crate) enum Variant {
    Host(host::Program),
    Gpu(cuda::Program),
    Routine(LoadedRoutine),
}

pub(crate) enum Variants {
    /// Those of a saved program's size classes, in order.
    Saved(Vec<Saved>),
    OnDemand(OnDemand),
}

/// It is loaded when a run first takes it.
pub(crate) struct Saved {
    guard: Guard,
    compiled: Compiled,
    loaded: Mutex<Option<Arc<Variant>>>,
}

/// Their guards exclude each other, so their order does not matter.
pub(crate) struct OnDemand {
    compile: Box<Compile>,
    /// The one used last comes first.
    loaded: Mutex<Vec<(Guard, Arc<Variant>)>>,
    /// Apart from `loaded`, so that runs of known variants need not wait for a compilation.
    compiling: Mutex<()>,
}

impl Variant {
    pub fn load(code: Code, processor: &Processor) -> Result<Arc<Self>> {
        let Compiled { plan, code } = match code {
            Code::Plan(compiled) => compiled,
            Code::Routine(routine, sources) => {
                let blocks =
                    sources.into_iter().map(|it| Ok(Variants::on_demand(it, processor)?.1));
                let blocks = blocks.collect::<Result<_>>()?;
                return Ok(Self::Routine(LoadedRoutine { routine, blocks }).into());
            }
        };
        ensure_runs(code.target(), processor.target())?;
        Ok(Arc::new(match (code, processor) {
            (MachineCode::Objects { level, objects }, Processor::Host(_, threads)) => {
                Self::Host(host::Program::load(plan, &objects, level, threads)?)
            }
            (MachineCode::Ptx { modules, .. }, Processor::Gpu(gpu)) => {
                Self::Gpu(cuda::Program::load_modules(plan, &modules, gpu.clone())?)
            }
            _ => unreachable!("the processor runs the code"),
        }))
    }

    /// A routine has one for each block instead.
    pub fn plan(&self) -> Option<&Plan> {
        match self {
            Self::Host(program) => Some(program.plan()),
            Self::Gpu(program) => Some(program.plan()),
            Self::Routine(_) => None,
        }
    }

    pub fn signature(&self) -> &Signature {
        match self {
            Self::Host(program) => &program.plan().signature,
            Self::Gpu(program) => &program.plan().signature,
            Self::Routine(loaded) => &loaded.routine.signature,
        }
    }

    /// `threads` are needed only on the host.
    pub fn run(
        &self,
        inputs: &Tensors,
        processor: &Processor,
        threads: Option<&Threads>,
    ) -> Result<Tensors> {
        match self {
            Self::Host(program) => program.run(inputs, threads.expect("the host has threads")),
            Self::Gpu(program) => program.run(inputs),
            Self::Routine(_) if let Processor::Gpu(gpu) = processor => {
                self.signature().bind(inputs)?;
                let names = self.signature().inputs.iter().map(|(name, _)| name.as_str());
                let given = names.chain([SEED_INPUT]).filter_map(|name| inputs.get_key_value(name));
                let copies =
                    given.map(|(name, it)| Ok((name.clone(), DeviceTensor::upload(gpu, it)?)));
                let outputs = self.run_on_device(&copies.collect::<Result<_>>()?, processor)?;
                outputs.into_iter().map(|(name, it)| Ok((name, it.download()?))).collect()
            }
            Self::Routine(loaded) => {
                loaded.run(inputs, processor, |block, inputs| block.run(inputs, processor, threads))
            }
        }
    }

    pub fn run_on_device(
        &self,
        inputs: &DeviceTensors,
        processor: &Processor,
    ) -> Result<DeviceTensors> {
        processor.gpu()?;
        match self {
            Self::Host(_) => unreachable!("host code is loaded only on the host"),
            Self::Gpu(program) => program.run_on_device(inputs),
            Self::Routine(loaded) => loaded
                .run(inputs, processor, |block, inputs| block.run_on_device(inputs, processor)),
        }
    }

    /// A caller may have captured its kernels into a CUDA graph.
    fn must_stay(&self) -> bool {
        matches!(self, Self::Gpu(program) if program.has_used_borrowed_stream())
    }
}

impl Variants {
    /// Also gives the first variant, if the source has one.
    pub fn on_demand(
        source: Source,
        processor: &Processor,
    ) -> Result<(Option<Arc<Variant>>, Self)> {
        let (guard, code) = source.first.unzip();
        let first = code.map(|code| Variant::load(code, processor)).transpose()?;
        let loaded = Mutex::new(guard.zip(first.clone()).into_iter().collect());
        let variants = OnDemand { compile: source.compile, loaded, compiling: Mutex::new(()) };
        Ok((first, Self::OnDemand(variants)))
    }

    /// Those of `plans`, whose guards are what they require beyond the `general` plan.
    pub fn saved(plans: impl IntoIterator<Item = Compiled>, general: &Signature) -> Self {
        Self::Saved(plans.into_iter().map(|compiled| Saved::new(compiled, general)).collect())
    }

    /// `None` if the run is for a saved program's general plan.
    pub fn select(&self, run: &Given, processor: &Processor) -> Result<Option<Arc<Variant>>> {
        match self {
            Self::OnDemand(variants) => variants.select(run, processor).map(Some),
            Self::Saved(classes) => {
                for class in classes {
                    if class.guard.holds(run)? {
                        return class.load(processor).map(Some);
                    }
                }
                Ok(None)
            }
        }
    }
}

impl Saved {
    fn new(compiled: Compiled, general: &Signature) -> Self {
        let mut facts = compiled.plan.signature.requirements.clone();
        facts.retain(|fact| !general.requirements.contains(fact));
        let guard = Guard::of_facts(&general.inputs, facts);
        Self { guard, compiled, loaded: Mutex::default() }
    }

    fn load(&self, processor: &Processor) -> Result<Arc<Variant>> {
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        let variant = match loaded.take() {
            Some(variant) => variant,
            None => Variant::load(Code::Plan(self.compiled.clone()), processor)?,
        };
        Ok(loaded.insert(variant).clone())
    }
}

impl OnDemand {
    fn select(&self, run: &Given, processor: &Processor) -> Result<Arc<Variant>> {
        if let Some(variant) = self.find(run)? {
            return Ok(variant);
        }
        let _turn = self.compiling.lock().unwrap_or_else(PoisonError::into_inner);
        // Another thread may have compiled it meanwhile.
        if let Some(variant) = self.find(run)? {
            return Ok(variant);
        }
        let (guard, compiled) = (self.compile)(run)?;
        let variant = Variant::load(compiled, processor)?;
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        loaded.insert(0, (guard, variant.clone()));
        let mut positions = 0..;
        loaded.retain(|(_, it)| positions.next() < Some(MAX_VARIANTS) || it.must_stay());
        Ok(variant)
    }

    fn find(&self, run: &Given) -> Result<Option<Arc<Variant>>> {
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        for position in 0..loaded.len() {
            if loaded[position].0.holds(run)? {
                loaded[..=position].rotate_right(1);
                return Ok(Some(loaded[0].1.clone()));
            }
        }
        Ok(None)
    }
}
