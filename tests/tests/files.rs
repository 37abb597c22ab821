//! Runs every case under files/ on the CPU and on the GPU simulator, against the interpreter. The
//! cases under gpu/shapes/ differ only to a GPU, and run on the simulator alone. Those under
//! control/ have control flow, and so run as whole programs.

use std::process::ExitCode;
use std::slice;

use gradfuse::{Bindings, CpuLevel, Model, Options, Program, Result, Target, Tensors};
use gradfuse_ir::{ensure, text};
use gradfuse_passes::Settings;
use gradfuse_tests::{
    Case, MatrixPart, OnHost, SIMULATOR, check_differences, check_halves, compare, compile,
    plan_on_simulator, plans, vnni_level,
};
use libtest_mimic::{Arguments, Trial};

#[derive(Clone, Copy)]
enum Device {
    Cpu(CpuLevel),
    Simulator,
}

type Runner = Box<dyn FnMut(&Tensors) -> Result<Tensors>>;

impl Device {
    fn target(self) -> Target {
        if let Self::Cpu(level) = self { Target::Cpu(level) } else { SIMULATOR }
    }

    fn compile(self, case: &Case, model: &Model, settings: Settings) -> Result<Runner> {
        Ok(match self {
            Self::Cpu(level) => {
                let mut program = OnHost::new(case.lower(model, settings)?, level)?;
                Box::new(move |inputs| program.run_at_each_thread_count(inputs))
            }
            Self::Simulator => {
                let program = plan_on_simulator(case.lower(model, settings)?)?;
                Box::new(move |inputs| program.run(inputs))
            }
        })
    }
}

fn main() -> ExitCode {
    let (mut trials, part) = (Vec::new(), MatrixPart::chosen());
    let cases = |folder| Case::all_in(folder).into_iter().filter(|it| part.has(it.is_in_sample));
    for case in cases("files") {
        for level in [CpuLevel::Avx2, CpuLevel::Avx512] {
            let is_missing = !CpuLevel::of_host().any(|own| own == level);
            let [usual, all_fixed] = on_device(&case, level.name(), Device::Cpu(level));
            trials.push(usual.with_ignored_flag(is_missing));
            // Compiling for the CPU for each run takes too long to do on every change.
            trials.extend((!is_missing).then_some(all_fixed.with_ignored_flag(true)));
        }
        if case.has_bytes() {
            trials.push(trial(&case, "vnni", |case| usual_runs(case, Device::Cpu(vnni_level()))));
        }
        trials.extend(on_device(&case, "cuda-sim", Device::Simulator));
        if case.derivatives().next().is_some() && case.failure().is_none() {
            let compiled = |half: &Model, inputs: &_| compile(half, CpuLevel::host()?)?.run(inputs);
            trials.push(trial(&case, "halves", |case| check_halves(case, Model::interpret)));
            let on_host = trial(&case, "halves/compiled", move |case| check_halves(case, compiled));
            trials.push(on_host.with_ignored_flag(true));
        }
        if case.suits_differences() {
            trials.push(trial(&case, "differences", check_differences));
        }
    }
    for case in cases("tests/gpu/shapes") {
        trials.push(trial(&case, "cuda-sim", |case| {
            agrees(case, &case.fullest()?, &case.runs(), Device::Simulator)?;
            fixed_runs(case, &case.runs(), Device::Simulator)
        }));
    }
    for case in cases("control") {
        trials.push(trial(&case, "cpu", |case| whole_runs(case, gradfuse::Device::Cpu)));
        trials.push(trial(&case, "cuda-sim", |case| whole_runs(case, gradfuse::Device::CudaSim)));
        if case.derivatives().next().is_some() && case.failure().is_none() {
            trials.push(trial(&case, "halves", |case| check_halves(case, Model::interpret)));
        }
        if case.suits_differences() {
            trials.push(trial(&case, "differences", check_differences));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn on_device(case: &Case, name: &str, device: Device) -> [Trial; 2] {
    let all_fixed = move |case: &Case| fixed_runs(case, &case.runs(), device);
    [
        trial(case, name, move |case| usual_runs(case, device)),
        trial(case, &format!("{name}/all-fixed"), all_fixed),
    ]
}

fn trial(case: &Case, kind: &str, test: impl Fn(&Case) -> Result<()> + Send + 'static) -> Trial {
    let case = case.clone();
    Trial::test(format!("{}/{kind}", case.name), move || Ok(test(&case)?))
}

fn usual_runs(case: &Case, device: Device) -> Result<()> {
    let runs = case.runs();
    agrees(case, &case.forward()?, &runs, device).map_err(|error| error.context("forward"))?;
    if let Some(model) = case.gradient()? {
        agrees(case, &model, &runs, device).map_err(|error| error.context("gradient"))?;
    }
    fixed_runs(case, &runs[runs.len() - 1..], device)
}

/// The model is compiled in memory, and also printed, read again and saved as a program.
fn whole_runs(case: &Case, device: gradfuse::Device) -> Result<()> {
    let (model, folder) = (case.fullest()?, tempfile::tempdir().unwrap());
    let (path, mut options) = (folder.path().join("saved.gfx"), Options::default());
    options.device = device;
    let target = (device != gradfuse::Device::Cpu).then_some(SIMULATOR);
    let printed = Model::from_text(&text::print(model.graph()))?;
    printed.compile_to(&path, target)?;
    for (program, model) in
        [(model.compile(&options)?, model), (Program::load(&path, &options)?, printed)]
    {
        let mut program: Runner = Box::new(move |inputs| program.run(inputs));
        for lengths in case.runs() {
            run(case, &model, &mut program, &lengths)
                .map_err(|error| error.context(format!("{lengths:?}")))?;
        }
    }
    Ok(())
}

/// Known lengths lead to other schedules than open ones.
fn fixed_runs(case: &Case, runs: &[Bindings], device: Device) -> Result<()> {
    let model = case.fullest()?;
    runs.iter().filter(|lengths| !lengths.is_empty()).try_for_each(|lengths| {
        agrees(case, &model.with_dims(lengths)?, slice::from_ref(lengths), device)
            .map_err(|error| error.context("fixed dims"))
    })
}

/// The general plan must serve all the runs, and that of a size class its own.
fn agrees(case: &Case, model: &Model, runs: &[Bindings], device: Device) -> Result<()> {
    for (settings, runs) in plans(model, device.target(), runs, |lengths| lengths)? {
        let class = format!("bounds {:?}", settings.sizes.most);
        let mut program = device.compile(case, model, settings)?;
        for lengths in runs {
            run(case, model, &mut program, lengths)
                .map_err(|error| error.context(format!("{lengths:?}, {class}")))?;
        }
    }
    Ok(())
}

fn run(case: &Case, model: &Model, program: &mut Runner, lengths: &Bindings) -> Result<()> {
    let inputs = case.inputs(model, lengths)?;
    let (wanted, got) = (model.interpret(&inputs), program(&inputs));
    let Some(words) = case.failure() else {
        let wanted = wanted.map_err(|error| error.context("the interpreter"))?;
        return compare(&got?, &wanted, case.is_exact());
    };
    let wanted = wanted.err().filter(|error| error.to_string().contains(words));
    ensure!(wanted.is_some(), "the interpreter did not fail with {words:?}");
    ensure!(got.as_ref().err() == wanted.as_ref(), "expected {wanted:?}, got {got:?}");
    Ok(())
}
