//! Programs that a release has saved must load for ever. Never write these files again.
//!
//! `v1_cpu.gfx` and `v1_gpu.gfx` compute `y = reshape((x @ w)[rows], shape)`, where `w` counts from
//! 0 in 32 rows of 32, and `shape` was fixed at `[-1, 16]`. So they have open dims, weights that are
//! prepared on loading, a check and a fixed input.
//!
//! `v2_cpu.gfx` and `v2_gpu.gfx` subtract from each of two rows its largest element. The length of
//! a row is open, so they hold a plan for each of several size classes.
//!
//! `v3_cpu.gfx` and `v3_gpu.gfx` give each `a[i]` the largest of its products with `b`, in tiles.
//!
//! `v4_cpu.gfx` and `v4_gpu.gfx` halve the positive elements of `x` until all are at most 1. So they have
//! a computed dim, a branch and a loop.

use std::{fs, thread};

use gradfuse_runtime::image::Image;
use gradfuse_runtime::{CpuLevel, DType, Device, LoadOptions, Program, Tensor, Tensors};

const CPU: &str = "tests/saved/v1_cpu.gfx";
const GPU: &str = "tests/saved/v1_gpu.gfx";

fn integers(values: &[i64]) -> Tensor {
    Tensor::from_values(DType::I64, &[values.len()], values.iter().copied()).unwrap()
}

/// `x` has the first rows of the identity, and so picks rows of `w`.
fn inputs(count: usize, rows: &[i64]) -> Tensors {
    let ones = (0..count * 32).map(|at| f64::from(at / 32 == at % 32));
    let x = Tensor::from_values(DType::F32, &[count, 32], ones).unwrap();
    [("x".into(), x), ("rows".into(), integers(rows))].into()
}

fn assert_runs(program: &Program, count: usize) {
    let rows = [count as i64 - 1, 0];
    let picked = rows.iter().flat_map(|row| (32 * row..32 * (row + 1)).map(|it| it as f64));
    let expected = Tensor::from_values(DType::F32, &[4, 16], picked).unwrap();
    assert_eq!(program.run(&inputs(count, &rows)).unwrap()["y"], expected);
}

fn assert_whole(program: &Program) {
    [1, 7, 32].into_iter().for_each(|count| assert_runs(program, count));
    let error = program.run(&inputs(2, &[5])).unwrap_err().to_string();
    assert!(error.contains('5'), "{error}");
    let mut other = inputs(2, &[0]);
    other.insert("shape".into(), integers(&[-1, 8]));
    assert!(program.run(&other).unwrap_err().to_string().contains("`shape` decides a shape"));
}

fn refusal(bytes: &[u8], options: impl Into<LoadOptions>) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    Program::load(&file, options).unwrap_err().to_string()
}

/// The file under another first line, with a checksum that fits.
fn retitled(path: &str, title: &str) -> Vec<u8> {
    let mut bytes = fs::read(path).unwrap();
    bytes.splice(..48, format!("{:\0<48}", format!("gradfuse program {title}\n")).bytes());
    let (contents, checksum) = bytes.split_last_chunk_mut().unwrap();
    *checksum = blake3::hash(contents).into();
    bytes
}

#[test]
fn version_1_runs_on_the_cpu() {
    let program = Program::load(CPU, Device::Cpu).unwrap();
    assert_whole(&program);
    let launches = program.profile(&inputs(2, &[0])).unwrap();
    assert!(!launches.is_empty() && launches.iter().all(|it| it.work.is_none() && it.tasks > 0));
}

#[test]
fn version_1_is_saved_again_in_the_latest() {
    let file = tempfile::NamedTempFile::new().unwrap();
    Image::open(CPU.as_ref()).unwrap().save(file.path()).unwrap();
    assert!(fs::read(&file).unwrap().starts_with(b"gradfuse program 4 "));
    assert_whole(&Program::load(&file, Device::Cpu).unwrap());
}

#[test]
#[cfg(feature = "cuda-sim")]
fn version_1_runs_on_a_gpu_unless_that_is_too_old() {
    assert_whole(&Program::load(GPU, Device::CudaSim).unwrap());
    assert!(refusal(&retitled(GPU, "1 sm_120"), Device::CudaSim).contains("needs an sm_120 GPU"));
}

#[test]
fn version_2_runs_in_each_of_its_classes() {
    let gpu = cfg!(feature = "cuda-sim").then_some(("tests/saved/v2_gpu.gfx", Device::CudaSim));
    for (path, device) in [("tests/saved/v2_cpu.gfx", Device::Cpu)].into_iter().chain(gpu) {
        assert!(!Image::open(path.as_ref()).unwrap().blocks[0].classes.is_empty());
        let program = Program::load(path, device).unwrap();
        for length in [1, 60, 200, 1000, 4000, 8000, 9000] {
            let rows = |first: f64| {
                let values = (0..2 * length).map(|at| first + (at % length) as f64);
                Tensor::from_values(DType::F32, &[2, length], values).unwrap()
            };
            let outputs = program.run(&[("x".into(), rows(0.0))].into()).unwrap();
            assert_eq!(outputs["y"], rows(1.0 - length as f64), "{path} at {length}");
        }
    }
}

#[test]
fn version_3_repeats_its_launches() {
    let gpu = cfg!(feature = "cuda-sim").then_some(("tests/saved/v3_gpu.gfx", Device::CudaSim, 9));
    for (path, device, length) in
        [("tests/saved/v3_cpu.gfx", Device::Cpu, 2000)].into_iter().chain(gpu)
    {
        assert!(!Image::open(path.as_ref()).unwrap().blocks[0].general.plan.repeats.is_empty());
        let rows = |width: usize, scale: usize| {
            let values = (0..length * width).map(|at| (at / width * scale) as f64);
            Tensor::from_values(DType::F32, &[length, width], values).unwrap()
        };
        let inputs = [("a".into(), rows(2, 1)), ("b".into(), rows(2, 1))].into();
        let outputs = Program::load(path, device).unwrap().run(&inputs).unwrap();
        assert_eq!(outputs["y"], rows(1, 2 * (length - 1)), "{path}");
    }
}

#[test]
fn version_4_follows_its_control_flow() {
    let gpu = cfg!(feature = "cuda-sim").then_some(("tests/saved/v4_gpu.gfx", Device::CudaSim));
    let floats = |values: &[f64]| {
        Tensor::from_values(DType::F32, &[values.len()], values.iter().copied()).unwrap()
    };
    for (path, device) in [("tests/saved/v4_cpu.gfx", Device::Cpu)].into_iter().chain(gpu) {
        let program = Program::load(path, device).unwrap();
        let y = |x| program.run(&[("x".into(), floats(x))].into()).unwrap().remove("y").unwrap();
        assert_eq!(y(&[2.0, -3.0, 8.0]), floats(&[0.25, 1.0]), "{path}");
        assert_eq!(y(&[0.5, -3.0]), floats(&[0.5]), "{path}");
    }
}

#[test]
fn many_threads_run_one_program_at_their_own_lengths() {
    let program = &Program::load(CPU, Device::Cpu).unwrap();
    thread::scope(|scope| {
        for first in 1..=8 {
            scope.spawn(move || {
                (first..first + 200).for_each(|it| assert_runs(program, 1 + it % 32))
            });
        }
    });
}

#[test]
fn any_damage_is_found() {
    let whole = fs::read(CPU).unwrap();
    for at in (0..64).chain((64..whole.len()).step_by(61)).chain([whole.len() - 1]) {
        let mut flipped = whole.clone();
        flipped[at] ^= 0x40;
        let error = refusal(&flipped, Device::Cpu);
        assert!(error.contains("damaged") || error.contains("not a compiled program"), "{error}");
        assert!(refusal(&whole[..at], Device::Cpu).contains("truncated"));
    }
}

#[test]
fn a_plan_that_lacks_its_setup_is_damaged() {
    let (mut image, file) =
        (Image::open(CPU.as_ref()).unwrap(), tempfile::NamedTempFile::new().unwrap());
    image.blocks[0].general.plan.setup = None;
    image.save(file.path()).unwrap();
    assert!(Program::load(&file, Device::Cpu).unwrap_err().to_string().contains("damaged"));
}

#[test]
fn a_newer_format_is_named() {
    assert!(
        refusal(&retitled(CPU, "99 x86-64-v3"), Device::Cpu).contains("format 99, which is newer")
    );
}

#[test]
fn a_cpu_without_the_instructions_is_told_what_to_compile_for() {
    let mut options = LoadOptions::default();
    options.cpu_level = Some(CpuLevel::Avx2);
    let error = refusal(&retitled(CPU, "1 x86-64-v4"), options);
    assert!(error.contains("needs an x86-64-v4 CPU") && error.ends_with("target x86-64-v3"));
}

#[test]
fn the_wrong_kind_of_device_is_named() {
    assert!(refusal(&fs::read(GPU).unwrap(), Device::Cpu).contains("give the device cuda"));
    assert!(refusal(&fs::read(CPU).unwrap(), Device::Cuda(0)).contains("give the device cpu"));
}
