//! NVIDIA's assembler accepts the PTX of every test, and keeps that of the workloads in registers.

use std::process::{Command, ExitCode};
use std::{env, fs};

use gradfuse::{Model, Result, Stage, Target};
use gradfuse_ir::{ensure, invalid};
use gradfuse_tests::{Case, MatrixPart};
use itertools::{Itertools, chain, iproduct};
use libtest_mimic::{Arguments, Trial};

/// The oldest ptxas that we support, and a recent one, each with the SMs that it assembles for.
const ASSEMBLERS: [Assembler; 5] = [
    Assembler { variable: "PTXAS_OLD", sm: 70 },
    Assembler { variable: "PTXAS_OLD", sm: 80 },
    Assembler { variable: "PTXAS_NEW", sm: 90 },
    Assembler { variable: "PTXAS_NEW", sm: 100 },
    Assembler { variable: "PTXAS_NEW", sm: 120 },
];

#[derive(Clone, Copy)]
struct Assembler {
    /// The environment variable that holds its path.
    variable: &'static str,
    sm: u32,
}

impl Assembler {
    /// What ptxas says about the model's PTX for this SM.
    fn assemble(self, model: &Model, flags: &[&str]) -> Result<String> {
        let Self { variable, sm } = self;
        let ptxas = env::var_os(variable);
        let ptxas = ptxas.ok_or_else(|| invalid!("set {variable}, as `make test` does"))?;
        let ptx = model.emit(Stage::Ptx, Some(Target::Cuda { sm }))?;
        ensure!(ptx.contains(&format!(".target sm_{sm}")), "the PTX is for another SM");
        ensure!(!ptx.contains(".extern .func"), "the PTX calls an outside function");

        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("kernels.ptx"), ptx).unwrap();
        let mut command = Command::new(&ptxas);
        command.current_dir(&folder).arg(format!("-arch=sm_{sm}")).args(flags).arg("kernels.ptx");
        let done = command.output().map_err(|error| invalid!("{ptxas:?}: {error}"))?;
        let said = String::from_utf8_lossy(&done.stderr).into_owned();
        ensure!(done.status.success(), "{ptxas:?}: {said}");
        Ok(said)
    }
}

fn main() -> ExitCode {
    let tests = chain(Case::all_in("files"), Case::all_in("tests/gpu/shapes")).collect_vec();
    let (mut trials, part) = (Vec::new(), MatrixPart::chosen());
    for ((number, case), (turn, assembler)) in
        iproduct!(tests.iter().enumerate(), ASSEMBLERS.into_iter().enumerate())
    {
        if !part.has(case.is_in_sample) {
            continue;
        }
        // Every SM on every change would take too long, so they take turns.
        let waits = |shift: usize| (number + shift) % ASSEMBLERS.len() != turn;
        trials.push(trial("assembles", case, assembler, waits(0), assembles));
        if case.runs().iter().any(|lengths| !lengths.is_empty()) {
            trials.push(trial("assembles_fixed", case, assembler, waits(2), assembles_fixed));
        }
    }
    for (case, assembler) in iproduct!(Case::all_in("workloads"), ASSEMBLERS) {
        if part.has(case.is_in_sample && assembler.sm == 90) {
            trials.push(trial("stays_in_registers", &case, assembler, false, stays_in_registers));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn trial(
    kind: &str,
    case: &Case,
    assembler: Assembler,
    is_ignored: bool,
    test: fn(&Case, Assembler) -> Result<()>,
) -> Trial {
    let (name, case) = (format!("{kind}/{}/sm_{}", case.name, assembler.sm), case.clone());
    let is_missing = env::var_os(assembler.variable).is_none();
    Trial::test(name, move || Ok(test(&case, assembler)?))
        .with_ignored_flag(is_ignored || is_missing)
}

/// The model with the lengths of the case's last run, which is its largest.
fn fixed(case: &Case) -> Result<Model> {
    case.fullest()?.with_dims(&case.runs().pop().unwrap_or_default())
}

fn assembles(case: &Case, assembler: Assembler) -> Result<()> {
    assembler.assemble(&case.fullest()?, &["-O0"]).map(drop)
}

/// Known lengths lead to other schedules than open ones.
fn assembles_fixed(case: &Case, assembler: Assembler) -> Result<()> {
    assembler.assemble(&fixed(case)?, &["-O0"]).map(drop)
}

fn stays_in_registers(case: &Case, assembler: Assembler) -> Result<()> {
    const CLEAN: &str = "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads";
    let said = assembler.assemble(&fixed(case)?, &["-v"])?;
    let kernels = said.matches("Compiling entry function").count();
    let frames = said.lines().filter(|line| line.contains("stack frame")).collect_vec();
    ensure!(kernels > 0 && frames.len() == kernels, "expected a report on each kernel:\n{said}");
    let is_clean = frames.iter().all(|frame| frame.trim() == CLEAN) && !said.contains("lmem");
    ensure!(is_clean, "a kernel spills or uses local memory:\n{said}");
    Ok(())
}
