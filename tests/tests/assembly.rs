//! NVIDIA's assembler accepts the PTX of every test, and keeps that of the workloads in registers,
//! with room for two blocks of a GEMM on an SM.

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

const CLEAN: &str = "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads";

/// What an SM of sm_90 has.
const SM_REGISTERS: u32 = 1 << 16;
const SM_SHARED_BYTES: u32 = 228 << 10;

#[derive(Clone, Copy)]
struct Assembler {
    /// The environment variable that holds its path.
    variable: &'static str,
    sm: u32,
}

struct Assembled {
    ptx: String,
    said: String,
}

impl Assembler {
    /// The model's PTX for this SM, and what ptxas says about it.
    fn assemble(self, model: &Model, flags: &[&str]) -> Result<Assembled> {
        let Self { variable, sm } = self;
        let ptxas = env::var_os(variable);
        let ptxas = ptxas.ok_or_else(|| invalid!("set {variable}, as `make test` does"))?;
        let ptx = model.emit(Stage::Ptx, Some(Target::Cuda { sm }))?;
        ensure!(ptx.contains(&format!(".target sm_{sm}")), "the PTX is for another SM");
        ensure!(!ptx.contains(".extern .func"), "the PTX calls an outside function");

        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("kernels.ptx"), &ptx).unwrap();
        let mut command = Command::new(&ptxas);
        command.current_dir(&folder).arg(format!("-arch=sm_{sm}")).args(flags).arg("kernels.ptx");
        let done = command.output().map_err(|error| invalid!("{ptxas:?}: {error}"))?;
        let said = String::from_utf8_lossy(&done.stderr).into_owned();
        ensure!(done.status.success(), "{ptxas:?}: {said}");
        Ok(Assembled { ptx, said })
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
            if has_gemm(&case) && assembler.sm == 90 {
                trials.push(trial("fits_two_blocks", &case, assembler, false, fits_two_blocks));
            }
            if has_gemm(&case) && assembler.sm >= 80 && case.mentions("f32") {
                trials.push(trial("fits_in_tf32", &case, assembler, false, fits_in_tf32));
            }
        }
    }
    for case in tests.iter().filter(|case| case.must_not_spill() && part.has(true)) {
        trials.push(trial("fits_with_open_dims", case, ASSEMBLERS[2], false, fits_when_open));
    }
    for case in tests.iter().filter(|it| it.name.starts_with("held_partials") && part.has(true)) {
        trials.push(trial("stays_in_registers", case, ASSEMBLERS[2], false, stays_in_registers));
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
    has_no_spills(&fixed(case)?, assembler)
}

fn fits_in_tf32(case: &Case, assembler: Assembler) -> Result<()> {
    has_no_spills(&fixed(case)?.with_tf32(true), assembler)
}

fn fits_when_open(case: &Case, assembler: Assembler) -> Result<()> {
    has_no_spills(&case.fullest()?, assembler)
}

fn has_no_spills(model: &Model, assembler: Assembler) -> Result<()> {
    let said = assembler.assemble(model, &["-v"])?.said;
    let kernels = said.matches("Compiling entry function").count();
    let frames = said.lines().filter(|line| line.contains("stack frame")).collect_vec();
    ensure!(kernels > 0 && frames.len() == kernels, "expected a report on each kernel:\n{said}");
    let is_clean = frames.iter().all(|frame| frame.trim() == CLEAN) && !said.contains("lmem");
    ensure!(is_clean, "a kernel spills or uses local memory:\n{said}");
    Ok(())
}

fn has_gemm(case: &Case) -> bool {
    case.mentions("matmul") || case.mentions("conv")
}

/// Each kernel on tensor cores does, with no spill: with all dims open, whether likely to be
/// whole vectors or odd; with the weights' dims fixed; and with all fixed.
fn fits_two_blocks(case: &Case, assembler: Assembler) -> Result<()> {
    let lengths = case.runs().pop().unwrap_or_default();
    let odd = lengths.iter().map(|(name, length)| (name.clone(), length | 1)).collect();
    let (open, mut of_weights) = (case.fullest()?.with_tf32(true), lengths.clone());
    let graph = open.graph();
    let (_, weight) = graph.inputs().find(|(name, _)| *name == "w").expect("it has a weight");
    let weight_dims = graph.ty(weight).shape.iter().map(ToString::to_string).collect_vec();
    of_weights.retain(|name, _| weight_dims.contains(&name.to_string()));

    let hinted = [open.with_hints(&lengths)?, open.with_hints(&odd)?];
    for model in chain(&hinted, &[open.with_dims(&of_weights)?, open.with_dims(&lengths)?]) {
        let Assembled { ptx, said } = assembler.assemble(model, &["-v"])?;
        let gemms = ptx.split(".entry ").filter(|it| it.contains("mma.sync")).collect_vec();
        ensure!(gemms.len() >= 3, "expected a product and its two gradients on tensor cores");
        for gemm in gemms {
            let name = format!("'{}'", gemm.split('(').next().unwrap());
            let report = said.split("Compiling entry").find(|it| it.contains(&name)).unwrap();
            let threads = number_after(gemm, ".maxntid ");
            let registers = number_after(report, "Used ").next_multiple_of(8);
            // The driver takes 1 KiB for each block.
            let shared = number_after(report, "barriers, ") + 1024;
            let blocks = (SM_REGISTERS / (threads * registers)).min(SM_SHARED_BYTES / shared);
            ensure!(blocks >= 2 && report.contains(CLEAN), "{blocks} blocks on an SM:{report}");
        }
    }
    Ok(())
}

fn number_after(text: &str, label: &str) -> u32 {
    let (_, rest) = text.split_once(label).unwrap_or_else(|| panic!("no `{label}` in {text}"));
    rest.split(|it: char| !it.is_ascii_digit()).next().unwrap().parse().unwrap()
}
