//! Compiles a model for a device, or for a file.

use std::num::NonZeroUsize;
use std::path::Path;

use gradfuse_ir::{CpuLevel, Given, Guard, Result, Target};
use gradfuse_passes::{Settings, SizeClass};
use gradfuse_runtime::Processor;
use gradfuse_runtime::image::{Compiled, Image};
use itertools::Itertools;

use crate::compile::{Report, compile, on_own_threads};
use crate::{Cache, Device, LoadOptions, Model, Program, Progress, files};

/// How to compile and run. The default uses all that the machine's CPU has.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The CPU by default.
    pub device: Device,
    /// The CPU's threads, with the one that calls. By default all.
    pub threads: Option<NonZeroUsize>,
    /// By default the widest that the CPU has.
    pub cpu_level: Option<CpuLevel>,
    /// By default nothing is kept on disk. See [`Cache::from_environment`].
    pub cache: Option<Cache>,
    /// Compiles as after [`Model::with_tf32`]. Off by default. A saved program stays as it is.
    pub tf32: bool,
}

impl From<&Options> for LoadOptions {
    fn from(options: &Options) -> Self {
        let mut loading = Self::from(options.device);
        (loading.threads, loading.cpu_level) = (options.threads, options.cpu_level);
        loading
    }
}

impl Model {
    /// Makes a program that serves every length of the open dims. It is compiled for the likeliest
    /// class of size now, and for another when a run first needs that.
    ///
    /// ```
    /// use gradfuse::{DType, Model, Options, Tensor, Tensors};
    ///
    /// let model = Model::from_text("gradfuse 1\ninput x: f32[N]\noutput y = x * 2")?;
    /// let program = model.compile(&Options::default())?;
    /// for length in [1, 100] {
    ///     let x = Tensor::from_values(DType::F32, &[length], vec![1.5; length])?;
    ///     let outputs = program.run(&Tensors::from([("x".into(), x)]))?;
    ///     assert!(outputs["y"].values().map(|y| y.as_f64()).eq(vec![3.0; length]));
    /// }
    /// # Ok::<(), gradfuse::Error>(())
    /// ```
    pub fn compile(&self, options: &Options) -> Result<Program> {
        self.compile_reporting(options, &|_| ())
    }

    /// Like [`Self::compile`], and tells `report` how it is going: in order, but from any thread.
    pub fn compile_reporting(
        &self,
        options: &Options,
        report: &(dyn Fn(Progress) + Sync),
    ) -> Result<Program> {
        self.program(options, Some(report))
    }

    /// Like [`Self::compile`], but a model with variants leaves even the first to a run.
    #[doc(hidden)]
    pub fn compile_lazily(&self, options: &Options) -> Result<Program> {
        self.program(options, None)
    }

    fn program(&self, options: &Options, eagerly: Option<Report>) -> Result<Program> {
        if options.tf32 && !self.tf32 {
            return self.with_tf32(true).program(options, eagerly);
        }
        options.device.naming(|| {
            let processor = Processor::open(options.into())?;
            let (target, cache) = (processor.target(), options.cache.clone());
            let own_guard =
                self.origin_of_variants().map_or(Ok(Guard::default()), |it| it.guard.clone());
            let mut first = None;
            if let Ok(guard) = own_guard {
                let (of_class, sizes) = self.first_class(target)?;
                let (guard, report) = (guard.with_facts_of(of_class), eagerly.unwrap_or(&|_| ()));
                if guard.is_trivial() || eagerly.is_some() || self.tuning.is_some() {
                    let settings = self.tuned(self.settings(target, sizes))?;
                    let compiled = self.compiled(&settings, cache.as_ref(), report)?;
                    report(Progress::Loading);
                    if guard.is_trivial() {
                        let image =
                            Image { fixed_inputs: self.settled_inputs(), ..compiled.into() };
                        return Program::new(image, processor);
                    }
                    first = Some((guard, compiled));
                }
            }
            let model = self.clone();
            let compile = Box::new(move |run: &Given| {
                on_own_threads(|| {
                    let (guard, variant) = model.variant(run)?;
                    let (of_class, sizes) = variant.first_class(target)?;
                    let settings = variant.settings(target, sizes);
                    let compiled = variant.compiled(&settings, cache.as_ref(), &|_| ())?;
                    Ok((guard.with_facts_of(of_class), compiled))
                })
            });
            let inputs =
                self.graph.inputs().map(|(name, it)| (name.into(), self.graph.ty(it).clone()));
            // Only a file that can be read again can take other values for its defaults.
            let fixed_inputs = match self.origin_of_variants() {
                Some(_) => self.fixed_inputs.clone(),
                None => self.settled_inputs(),
            };
            Program::with_variants(inputs.collect(), fixed_inputs, first, compile, processor)
        })
    }

    /// Saves a compiled program with its weights, in a file whose name ends in `.gfx`. The default
    /// target is this machine's CPU; any other needs no such hardware here. A failure leaves an
    /// existing file as it was. The file holds the model's own meaning alone, in a plan for any
    /// size and in those of a few classes of size. See [`Self::with_hints`].
    ///
    /// ```
    /// use gradfuse::{Model, Options, Program};
    ///
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("double.gfx");
    /// let model = Model::from_text("gradfuse 1\ninput x: f32[N]\noutput y = x * 2")?;
    /// model.compile_to(&path, Some("x86-64-v3".parse()?))?;
    ///
    /// let program = Program::load(&path, &Options::default())?;
    /// let (name, ty) = program.outputs().next().unwrap();
    /// assert_eq!(format!("{name}: {ty}"), "y: f32[N]");
    /// # Ok::<(), gradfuse::Error>(())
    /// ```
    pub fn compile_to(&self, path: impl AsRef<Path>, target: Option<Target>) -> Result<()> {
        self.compile_to_reporting(path.as_ref(), target, &|_| ())
    }

    #[doc(hidden)]
    pub fn compile_to_reporting(
        &self,
        path: &Path,
        target: Option<Target>,
        report: Report,
    ) -> Result<()> {
        files::ensure_fit_for_program(path)?;
        let target = target.map_or_else(|| CpuLevel::host().map(Target::Cpu), Ok)?;
        let classes = self.size_classes(target)?.to_save().into_iter();
        let mut all = classes.map(|sizes| self.settings(target, sizes)).collect_vec();
        self.tune_one_of(&mut all)?;
        let classes = all.iter().map(|settings| self.compiled(settings, None, report));
        let mut classes = classes.collect::<Result<Vec<_>>>()?;
        let general = classes.pop().expect("the general class is the last");
        Image { general, classes, fixed_inputs: self.settled_inputs() }.save(path)
    }

    /// With no tuning.
    pub(crate) fn settings(&self, target: Target, sizes: SizeClass) -> Settings {
        Settings { sizes, tf32: self.tf32, ..target.into() }
    }

    fn compiled(
        &self,
        settings: &Settings,
        cache: Option<&Cache>,
        report: Report,
    ) -> Result<Compiled> {
        let graph = self.general()?;
        let afresh = || compile(graph, settings, report);
        match cache {
            Some(cache) => cache.get_or_compile(graph, settings, afresh),
            None => afresh(),
        }
    }
}
