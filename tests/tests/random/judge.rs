//! Compares each stage of the compiler with the interpreter, on one graph. One with control flow is
//! outlined first, and each of its blocks is then judged on the inputs that it got.

use std::cell::OnceCell;
use std::{iter, slice};

use fastrand::Rng;
use gradfuse::{Bindings, CpuLevel, Graph, Model, Result, Target, Tensors};
use gradfuse_ir::{Signature, ensure, interpret};
use gradfuse_passes::{Outlined, Settings, optimize, outline};
use gradfuse_tests::{Case, Line, OnHost, SIMULATOR, plan_on_simulator, plans, vnni_level};
use itertools::{Itertools, izip};
use serde::{Deserialize, Serialize};
use strum::{EnumIter, IntoEnumIterator};

use crate::blocks::Recorder;
use crate::exceptions::alternatives;
use crate::planted::Plant;
use crate::rounding::agree_but_for_rounding;
use crate::steps::Steps;

/// The shortest difference, in steps.
const FINEST: f64 = 1e-5;

#[derive(Clone, Copy, Debug, PartialEq, EnumIter, Serialize, Deserialize)]
pub enum Stage {
    Rewrites,
    Avx2,
    Avx512,
    Vnni,
    Simulator,
    Differences,
}

impl Stage {
    /// Those that this machine can run.
    pub fn all() -> impl Iterator<Item = Self> {
        Self::iter()
            .filter(|&it| it != Self::Avx512 || CpuLevel::of_host().contains(&CpuLevel::Avx512))
    }
}

#[derive(Serialize, Deserialize)]
pub struct Fault {
    pub stage: Stage,
    pub message: String,
}

pub struct Judge {
    source: String,
    case: Case,
    plant: Option<Plant>,
    subjects: OnceCell<Result<Subjects>>,
}

struct Subjects {
    whole: Subject,
    /// Only with control flow.
    blocks: Option<Vec<Subject>>,
}

struct Subject {
    model: Model,
    /// With control flow, the graph as it is written.
    optimized: Graph,
    runs: Vec<Run>,
}

struct Run {
    lengths: Bindings,
    inputs: Tensors,
    /// What the interpreter gives for the optimized graph, or for the routine.
    outputs: Result<Tensors>,
}

impl Judge {
    pub fn new(source: &str, plant: Option<Plant>) -> Self {
        Self { source: source.into(), case: Case::new(source), plant, subjects: OnceCell::new() }
    }

    pub fn fault_in(&self, stage: Stage) -> Option<Fault> {
        let verdict = match self.subjects.get_or_init(|| self.prepare()) {
            Ok(subjects) => self.check(subjects, stage),
            Err(error) if stage == Stage::Rewrites => Err(error.clone()),
            Err(_) => Ok(()),
        };
        verdict.err().map(|error| Fault { stage, message: error.to_string() })
    }

    fn prepare(&self) -> Result<Subjects> {
        let model = self.case.fullest()?;
        let inputs = self.case.runs().into_iter().map(|run| self.case.inputs(&model, &run));
        let inputs = inputs.try_collect()?;
        if !model.graph().has_control_flow() {
            return Ok(Subjects { whole: self.straight(model, inputs)?, blocks: None });
        }
        let Outlined { routine, blocks } = outline(model.graph())?;
        let mut recorder = Recorder::new(&blocks);
        let runs = Run::all(model.graph(), inputs, |inputs| routine.run(inputs, &mut recorder))?;
        let blocks = izip!(&blocks, recorder.calls)
            .map(|(block, calls)| self.straight(Model::from_graph(block.clone())?, calls));
        let whole = Subject { optimized: model.graph().clone(), model, runs };
        Ok(Subjects { whole, blocks: Some(blocks.try_collect()?) })
    }

    fn straight(&self, model: Model, inputs: Vec<Tensors>) -> Result<Subject> {
        let mut optimized = optimize(model.graph(), Target::Cpu(CpuLevel::Avx2))?;
        if let Some(plant) = self.plant {
            optimized = plant.in_graph(optimized)?;
        }
        let runs = Run::all(model.graph(), inputs, |inputs| interpret(&optimized, inputs))?;
        Ok(Subject { runs, model, optimized })
    }

    fn check(&self, Subjects { whole, blocks }: &Subjects, stage: Stage) -> Result<()> {
        let mut straight = blocks.as_deref().unwrap_or(slice::from_ref(whole)).iter();
        let mut on_host = |level| straight.try_for_each(|it| self.check_host(it, level));
        match stage {
            Stage::Rewrites => {
                let is_excused = |run: &Run| blocks.is_some() && self.fails_some_check(run);
                whole.each_run(|run| {
                    whole.check_rewrites(run).or_else(|it| is_excused(run).then_some(()).ok_or(it))
                })?;
                blocks.iter().flatten().try_for_each(|it| it.each_run(|run| it.check_rewrites(run)))
            }
            Stage::Avx2 => on_host(CpuLevel::Avx2),
            Stage::Avx512 => on_host(CpuLevel::Avx512),
            Stage::Vnni if self.case.has_bytes() => on_host(vnni_level()),
            Stage::Simulator => straight.try_for_each(|it| self.check_simulator(it)),
            Stage::Differences if self.case.suits_differences() => {
                whole.each_run(|run| self.check_slopes(&whole.model, run))
            }
            Stage::Vnni | Stage::Differences => Ok(()),
        }
    }

    /// Of several checks that fail, a routine may report any. So each is tried with no other.
    fn fails_some_check(&self, run: &Run) -> bool {
        let is_check = |line: &str| line.trim_start().starts_with("check(");
        let with_only = |kept: usize| {
            let lines = self.source.lines().enumerate();
            lines.map(|(at, line)| if at != kept && is_check(line) { "" } else { line }).join("\n")
        };
        self.source.lines().positions(is_check).any(|kept| {
            let model = Case::new(&with_only(kept)).fullest();
            run.outputs.is_err() && model.and_then(|it| it.interpret(&run.inputs)) == run.outputs
        })
    }

    fn check_simulator(&self, subject: &Subject) -> Result<()> {
        subject.each_plan(SIMULATOR, |settings, runs| {
            let program = plan_on_simulator(self.case.lower(&subject.model, settings)?)?;
            // Only the host sums dequantised bytes exactly, which leaves no rounding to try.
            let is_written = self.case.has_bytes();
            let graph = if is_written { subject.model.graph() } else { &subject.optimized };
            check_program(graph, runs, |inputs| program.run(inputs))
        })
    }

    fn check_host(&self, subject: &Subject, level: CpuLevel) -> Result<()> {
        subject.each_plan(Target::Cpu(level), |settings, runs| {
            let mut lowered = self.case.lower(&subject.model, settings)?;
            if let Some(plant) = self.plant {
                lowered.kernels.iter_mut().for_each(|kernel| plant.in_kernel(kernel));
            }
            let mut program = OnHost::new(lowered, level)?;
            check_program(&subject.optimized, runs, |inputs| {
                program.run_at_each_thread_count(inputs)
            })
        })
    }

    /// At a kink or a jump the differences disagree among themselves, and then prove little.
    fn check_slopes(&self, model: &Model, run: &Run) -> Result<()> {
        let Ok(outputs) = &run.outputs else { return Ok(()) };
        for line in Line::each_of(&self.case, model, &run.inputs, &mut Rng::with_seed(0)) {
            let (derived, numeric) = (line.derived(outputs), line.slope(-1.0, 1.0)?);
            if line.compare(derived, numeric, 0.0).is_ok() {
                continue;
            }
            let others =
                [line.slope(0.0, 1.0)?, line.slope(-30.0, 30.0)?, line.slope(-1e-3, 1e-3)?];
            let size: f64 = outputs[line.of].values().map(|y| y.as_f64().abs()).sum();
            let spread: f64 = others.iter().map(|other| (other - numeric).abs()).sum();
            let rounding = 4.0 * size * f64::EPSILON / Line::STEP;
            let doubt = 4.0 * spread + rounding;
            // The chain rule gives NaN for `0 * inf`, as at the root of a value that is always 0.
            if !(doubt.is_finite() && derived.is_finite()) {
                continue;
            }
            // Jumps that lie closer than all those steps, as a nested `fmod` has, look like a slope.
            let (finest, its_doubt) = (line.slope(-FINEST, FINEST)?, rounding / FINEST);
            let has_jumps = (finest - numeric).abs() > doubt + its_doubt;
            line.compare(derived, numeric, doubt).or_else(|error| {
                if has_jumps { line.compare(derived, finest, its_doubt) } else { Err(error) }
            })?;
        }
        Ok(())
    }
}

impl Run {
    fn all(
        graph: &Graph,
        inputs: Vec<Tensors>,
        mut run: impl FnMut(&Tensors) -> Result<Tensors>,
    ) -> Result<Vec<Self>> {
        // A run that fails a requirement is judged too.
        let signature = Signature { requirements: Vec::new(), ..Signature::of(graph)? };
        let each = |inputs: Tensors| {
            Ok(Self { lengths: signature.bind(&inputs)?, outputs: run(&inputs), inputs })
        };
        inputs.into_iter().map(each).collect()
    }

    fn naming(&self, verdict: Result<()>) -> Result<()> {
        verdict.map_err(|error| error.context(format!("{:?}", self.lengths)))
    }
}

impl Subject {
    fn each_run(&self, mut check: impl FnMut(&Run) -> Result<()>) -> Result<()> {
        self.runs.iter().try_for_each(|run| run.naming(check(run)))
    }

    fn each_plan(
        &self,
        target: Target,
        check: impl Fn(Settings, &[&Run]) -> Result<()>,
    ) -> Result<()> {
        let plans = plans(&self.model, target, &self.runs, |run| &run.lengths)?;
        plans.into_iter().try_for_each(|(settings, runs)| check(settings, &runs))
    }

    fn check_rewrites(&self, run: &Run) -> Result<()> {
        let written = self.model.graph();
        let wanted = interpret(written, &run.inputs);
        let steps = || Steps::of(written, &run.inputs);
        agree(
            &run.outputs,
            &wanted,
            written,
            &run.inputs,
            steps,
            alternatives(written, &run.inputs),
        )
    }
}

fn check_program(
    graph: &Graph,
    runs: &[&Run],
    mut program: impl FnMut(&Tensors) -> Result<Tensors>,
) -> Result<()> {
    runs.iter().try_for_each(|run| {
        // A kernel sums in its own order, and so may miss a step that the interpreter hits.
        let (got, steps) = (program(&run.inputs), || Ok(Steps::default()));
        run.naming(agree(&got, &run.outputs, graph, &run.inputs, steps, iter::empty()))
    })
}

fn agree(
    got: &Result<Tensors>,
    wanted: &Result<Tensors>,
    graph: &Graph,
    inputs: &Tensors,
    steps: impl FnOnce() -> Result<Steps>,
    alternatives: impl Iterator<Item = Tensors>,
) -> Result<()> {
    if let (Ok(got), Ok(wanted)) = (got, wanted) {
        return agree_but_for_rounding(got, wanted, graph, inputs, steps, alternatives);
    }
    ensure!(got == wanted, "expected {wanted:?}, got {got:?}");
    Ok(())
}
