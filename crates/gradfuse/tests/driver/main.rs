//! `--device cuda` against a stand-in for libcuda, which tests/libcuda describes. Every run is also
//! checked for misuse of the driver and for leaks.
#![cfg(feature = "cuda")]

mod commands;
mod failures;
mod library;
mod modules;

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use gradfuse::{DType, Model, Tensor, Tensors};
use tempfile::TempDir;

/// Its exact arithmetic needs a constant, a check, a workspace and several launches.
const MODEL: &str = "gradfuse 1
input x: f32[N, 4]
input counts: i32[3]
weight w: f32[4] = [1, 2, 3, 4]
output y = x * w - sum(x)
check(counts >= 0, counts, \"{value} is no count\")
output next = counts + 1
";

const RUN: &str = "run model.gf --inputs in.safetensors -o out.safetensors --device cuda";
const BENCH: &str = "bench model.gf --inputs in.safetensors --json --device cuda";

fn model() -> Model {
    Model::from_text(MODEL).unwrap()
}

fn inputs(length: usize) -> Tensors {
    let x = Tensor::from_values(DType::F32, &[length, 4], (0..4 * length).map(|n| (n % 7) as f64));
    let counts = Tensor::from_values(DType::I32, &[3], [0, length as i64 - 1, 0]);
    [("x".into(), x.unwrap()), ("counts".into(), counts.unwrap())].into()
}

/// A folder with the model, its inputs and the driver.
struct Machine {
    folder: TempDir,
    settings: Vec<(String, String)>,
}

struct Outcome {
    status: Option<i32>,
    output: String,
    errors: String,
    calls: Calls,
}

impl Machine {
    fn new() -> Self {
        let machine = Self { folder: tempfile::tempdir().unwrap(), settings: Vec::new() };
        fs::write(machine.path("model.gf"), MODEL).unwrap();
        gradfuse::write_safetensors(machine.path("in.safetensors"), &inputs(5)).unwrap();
        // Cargo builds it beside this test.
        let stand_in = env::current_exe().unwrap().with_file_name("libcuda_stand_in.so");
        assert!(stand_in.is_file(), "{stand_in:?} is missing");
        symlink(stand_in, machine.path("libcuda.so")).unwrap();
        machine
    }

    fn with(mut self, setting: &str, value: impl ToString) -> Self {
        self.settings.push((format!("STAND_IN_{setting}"), value.to_string()));
        self
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    #[track_caller]
    fn start(&self, mut command: Command) -> Outcome {
        let inherited = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
        let libraries = [self.path("")].into_iter().chain(env::split_paths(&inherited));
        command.env("LD_LIBRARY_PATH", env::join_paths(libraries).unwrap());
        command.env("STAND_IN_LOG", self.path("log")).envs(self.settings.clone());
        let done = command.current_dir(&self.folder).output().unwrap();
        let [output, errors] = [done.stdout, done.stderr].map(|it| String::from_utf8(it).unwrap());
        assert!(!errors.contains(cuda_stand_in::MISUSE), "{:?}: {errors}", self.settings);

        let calls = Calls::in_log(self.path("log"));
        let retain_fails = self.settings.iter().any(|(_, value)| value.contains("CtxRetain"));
        let retains = calls.count("cuDevicePrimaryCtxRetain") - usize::from(retain_fails);
        assert_eq!(calls.count("cuDevicePrimaryCtxRelease"), retains, "{:?}", self.settings);
        Outcome { status: done.status.code(), output, errors, calls }
    }

    #[track_caller]
    fn gradfuse(&self, arguments: &str) -> Outcome {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gradfuse"));
        command.args(arguments.split_whitespace()).env("GRADFUSE_CACHE_DIR", self.path("cache"));
        self.start(command)
    }

    #[track_caller]
    fn succeeds(&self, arguments: &str) -> Outcome {
        let outcome = self.gradfuse(arguments);
        assert_eq!(outcome.status, Some(0), "{:?}: {}", self.settings, outcome.errors);
        outcome
    }

    #[track_caller]
    fn fails(&self, arguments: &str, words: &str) -> Calls {
        let Outcome { status, output, errors, calls } = self.gradfuse(arguments);
        assert_eq!(status, Some(1), "{:?}: {errors}", self.settings);
        assert!(errors.contains(words), "{:?}: {words:?} is not in: {errors}", self.settings);
        assert!(output.is_empty() && !self.path("out.safetensors").exists());
        calls
    }
}

/// The lines of the stand-in's log, each of which starts with a function's name.
struct Calls(Vec<String>);

impl Calls {
    fn in_log(path: impl Into<PathBuf>) -> Self {
        Self(fs::read_to_string(path.into()).unwrap_or_default().lines().map(Into::into).collect())
    }

    fn count(&self, start: &str) -> usize {
        self.0.iter().filter(|line| line.starts_with(start)).count()
    }

    /// From the first call of this function to its last.
    fn spanned_by(&self, function: &str) -> Self {
        let first = self.0.iter().position(|line| line == function).expect(function);
        Self(self.0[first..=self.0.iter().rposition(|line| line == function).unwrap()].to_vec())
    }
}
