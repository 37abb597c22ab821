//! The plans of one model, each loaded on the device and picked by its guard.

use std::sync::{Arc, Mutex, PoisonError};

use gradfuse_ir::plan::Plan;
use gradfuse_ir::{Given, Guard, Result};

use crate::image::{Compiled, MachineCode};
use crate::processor::{Processor, ensure_runs};
use crate::{cuda, host};

/// Each holds prepared weights, so only those used last stay loaded.
const MAX_VARIANTS: usize = 16;

/// Compiles the variant for a run, whose inputs pass the guard that it gives.
pub type Compile = dyn Fn(&Given) -> Result<(Guard, Compiled)> + Send + Sync;

/// One plan on its device.
pub(crate) enum Variant {
    Host(host::Program),
    Gpu(cuda::Program),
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
    pub fn load(Compiled { plan, code }: Compiled, processor: &Processor) -> Result<Arc<Self>> {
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

    pub fn plan(&self) -> &Plan {
        match self {
            Self::Host(program) => program.plan(),
            Self::Gpu(program) => program.plan(),
        }
    }

    /// A caller may have captured its kernels into a CUDA graph.
    fn must_stay(&self) -> bool {
        matches!(self, Self::Gpu(program) if program.has_used_borrowed_stream())
    }
}

impl Variants {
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
    /// Its guard is what it requires beyond the `general` plan.
    pub fn new(compiled: Compiled, general: &Plan) -> Self {
        let mut facts = compiled.plan.signature.requirements.clone();
        facts.retain(|fact| !general.signature.requirements.contains(fact));
        let guard = Guard::of_facts(&general.signature.inputs, facts);
        Self { guard, compiled, loaded: Mutex::default() }
    }

    fn load(&self, processor: &Processor) -> Result<Arc<Variant>> {
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        let variant = match loaded.take() {
            Some(variant) => variant,
            None => Variant::load(self.compiled.clone(), processor)?,
        };
        Ok(loaded.insert(variant).clone())
    }
}

impl OnDemand {
    pub fn new(first: Option<(Guard, Arc<Variant>)>, compile: Box<Compile>) -> Self {
        Self { compile, loaded: Mutex::new(first.into_iter().collect()), compiling: Mutex::new(()) }
    }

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
