//! The plans of one model, each loaded on the device and picked by its guard.

use std::sync::{Arc, Mutex, PoisonError};

use gradfuse_ir::plan::Plan;
use gradfuse_ir::{Given, Guard, Result};

use crate::image::{Image, MachineCode};
use crate::processor::{Processor, ensure_runs};
use crate::{cuda, host};

/// Each holds prepared weights, so only those used last stay loaded.
const MAX_VARIANTS: usize = 16;

/// Compiles the variant for a run, whose inputs pass the guard that it gives.
pub type Compile = dyn Fn(&Given) -> Result<(Guard, Image)> + Send + Sync;

/// One plan on its device.
pub(crate) enum Variant {
    Host(host::Program),
    Gpu(cuda::Program),
}

pub(crate) struct Variants {
    compile: Box<Compile>,
    /// The one used last comes first.
    loaded: Mutex<Vec<(Guard, Arc<Variant>)>>,
    /// Apart from `loaded`, so that runs of known variants need not wait for a compilation.
    compiling: Mutex<()>,
}

impl Variant {
    pub fn load(Image { plan, code, .. }: Image, processor: &Processor) -> Result<Arc<Self>> {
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
}

impl Variants {
    pub fn new(first: Option<(Guard, Arc<Variant>)>, compile: Box<Compile>) -> Self {
        Self { compile, loaded: Mutex::new(first.into_iter().collect()), compiling: Mutex::new(()) }
    }

    pub fn select(&self, run: &Given, processor: &Processor) -> Result<Arc<Variant>> {
        if let Some(variant) = self.find(run)? {
            return Ok(variant);
        }
        let _turn = self.compiling.lock().unwrap_or_else(PoisonError::into_inner);
        // Another thread may have compiled it meanwhile.
        if let Some(variant) = self.find(run)? {
            return Ok(variant);
        }
        let (guard, image) = (self.compile)(run)?;
        let variant = Variant::load(image, processor)?;
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        loaded.insert(0, (guard, variant.clone()));
        loaded.truncate(MAX_VARIANTS);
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
