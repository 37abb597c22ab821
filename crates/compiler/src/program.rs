//! Compiles a model for a device, or for a file.

use std::num::NonZeroUsize;
use std::path::Path;

use gradfuse_ir::routine::Routine;
use gradfuse_ir::{CpuLevel, Given, Graph, Guard, Result, Target};
use gradfuse_passes::{Outlined, Settings, SizeClass, outline};
use gradfuse_runtime::image::{Block, Compiled, Image};
use gradfuse_runtime::{Code, Compile, Processor, Source};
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
            let mut source = self.source(processor.target(), options.cache.as_ref(), eagerly)?;
            eagerly.filter(|_| source.first.is_some()).inspect(|report| report(Progress::Loading));
            match source.first {
                Some((guard, Code::Plan(compiled))) if guard.is_trivial() => {
                    let image = Image { fixed_inputs: self.settled_inputs(), ..compiled.into() };
                    return Program::new(image, processor);
                }
                first => source.first = first,
            }
            let inputs =
                self.graph.inputs().map(|(name, it)| (name.into(), self.graph.ty(it).clone()));
            // Only a file that can be read again can take other values for its defaults.
            let fixed_inputs = match self.origin_of_variants() {
                Some(_) => self.fixed_inputs.clone(),
                None => self.settled_inputs(),
            };
            Program::with_variants(inputs.collect(), fixed_inputs, source, processor)
        })
    }

    /// Its first variant is made now if it is the only one, or if that is asked for `eagerly`.
    fn source(
        &self,
        target: Target,
        cache: Option<&Cache>,
        eagerly: Option<Report>,
    ) -> Result<Source> {
        let own_guard =
            self.origin_of_variants().map_or(Ok(Guard::default()), |it| it.guard.clone());
        let mut first = None;
        if let Ok(guard) = own_guard {
            let (of_class, sizes) = self.first_class(target)?;
            let guard = guard.with_facts_of(of_class);
            if guard.is_trivial() || eagerly.is_some() || self.tuning.is_some() {
                let settings = self.tuned(self.settings(target, sizes))?;
                first = Some((guard, self.code(&settings, cache, eagerly)?));
            }
        }
        Ok(Source { first, compile: self.compiler(target, cache.cloned()) })
    }

    fn compiler(&self, target: Target, cache: Option<Cache>) -> Box<Compile> {
        let model = self.clone();
        Box::new(move |run: &Given| {
            on_own_threads(|| {
                let (guard, variant) = model.variant(run)?;
                let (of_class, sizes) = variant.first_class(target)?;
                let code = variant.code(&variant.settings(target, sizes), cache.as_ref(), None)?;
                Ok((guard.with_facts_of(of_class), code))
            })
        })
    }

    fn code(
        &self,
        settings: &Settings,
        cache: Option<&Cache>,
        eagerly: Option<Report>,
    ) -> Result<Code> {
        let Some((routine, blocks)) = self.outlined()? else {
            return self.compiled(settings, cache, eagerly.unwrap_or(&|_| ())).map(Code::Plan);
        };
        // A known run is about to tell which blocks it takes, and at which sizes.
        let source = |block: &Self| match eagerly.filter(|_| self.sizes.of_run.is_none()) {
            None => {
                Ok(Source { first: None, compile: block.compiler(settings.target, cache.cloned()) })
            }
            report => block.source(settings.target, cache, report),
        };
        Ok(Code::Routine(routine, blocks.iter().map(source).try_collect()?))
    }

    /// Its routine and a model for each block, if it has control flow.
    pub(crate) fn outlined(&self) -> Result<Option<(Routine, Vec<Self>)>> {
        if !self.general()?.has_control_flow() {
            return Ok(None);
        }
        let Outlined { routine, blocks } = outline(self.graph())?;
        let block = |graph: Graph| {
            let mut block = Self::from_graph(graph)?.with_tf32(self.tf32);
            block.sizes = self.sizes.of_block(&block.graph);
            Ok(block)
        };
        Ok(Some((routine, blocks.into_iter().map(block).collect::<Result<_>>()?)))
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
        let (routine, blocks) = self.outlined()?.unzip();
        let blocks = blocks.as_deref().unwrap_or(std::slice::from_ref(self));
        let blocks: Vec<_> =
            blocks.iter().map(|it| it.plans_to_save(target, report)).try_collect()?;
        // It names the least that all its plans run on.
        let plans = blocks.iter().flat_map(|it| it.classes.iter().chain([&it.general]));
        let needs = plans.map(|plan| plan.code.target()).find_or_first(|&own| own == target);
        let target = needs.unwrap_or(target);
        Image { target, routine, blocks, fixed_inputs: self.settled_inputs() }.save(path)
    }

    fn plans_to_save(&self, target: Target, report: Report) -> Result<Block> {
        let classes = self.size_classes(target)?.to_save().into_iter();
        let mut all = classes.map(|sizes| self.settings(target, sizes)).collect_vec();
        self.tune_one_of(&mut all)?;
        let classes = all.iter().map(|settings| self.compiled(settings, None, report));
        let mut classes = classes.collect::<Result<Vec<_>>>()?;
        let general = classes.pop().expect("the general class is the last");
        Ok(Block { general, classes })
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
