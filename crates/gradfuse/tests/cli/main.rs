//! Tests that drive the binary as a user would, each in a folder of its own.

mod aliases;
mod alphabets;
#[allow(dead_code, reason = "the reader's own tests use the rest")]
#[path = "../../../onnx/tests/reader/attributes.rs"]
mod attributes;
mod bench;
mod cache;
mod commands;
mod control;
mod decoding;
mod failures;
mod files;
mod limits;
mod locations;
#[allow(dead_code, reason = "the reader's own tests use the rest")]
#[path = "../../../onnx/tests/reader/models.rs"]
mod models;
mod overwriting;
mod reading;
mod recognizers;
mod rescue;
mod tones;
mod train;
mod tuning;
mod variants;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use gradfuse::{DType, Tensor, Tensors};
use models::{floats, graph, node};
use tempfile::{TempDir, tempdir};

/// Holds `model.onnx`, which is `y = x * w + b` with `w = [2, 3]`, and `in.safetensors` for it.
struct Folder {
    files: TempDir,
    cache: TempDir,
}

impl Folder {
    fn new() -> Self {
        let folder = Self { files: tempdir().unwrap(), cache: tempdir().unwrap() };
        let nodes = [node("Mul", "x fc.w", "scaled", &[]), node("Add", "scaled fc.b", "y", &[])];
        let weights = [floats("fc.w", &[2], &[2.0, 3.0]), floats("fc.b", &[2], &[0.5, 0.5])];
        models::save(&graph("N 2", &nodes, &weights), 17, &folder.path("model.onnx"));
        let (x, seed) = (tensor(&[2, 2], &[1.0, 2.0, 3.0, 4.0]), tensor(&[2, 2], &[1.0; 4]));
        folder.save("in.safetensors", [("x", x), ("seed_y", seed)]);
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.files.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    fn save<const N: usize>(&self, name: &str, tensors: [(&str, Tensor); N]) {
        let tensors = tensors.map(|(name, tensor)| (name.to_owned(), tensor));
        gradfuse::write_safetensors(self.path(name), &tensors.into()).unwrap();
    }

    fn write_npy(&self, name: &str, descr: &str, fortran: bool, shape: &str, data: &[u8]) {
        let order = if fortran { "True" } else { "False" };
        let header =
            format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({shape})}}\n");
        let length = (header.len() as u16).to_le_bytes();
        self.write(name, [b"\x93NUMPY\x01\x00", &length[..], header.as_bytes(), data].concat());
    }

    fn contents(&self) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
        let paths = fs::read_dir(self.files.path()).unwrap().map(|entry| entry.unwrap().path());
        paths.map(|path| (path.clone(), fs::read(path).ok())).collect()
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_gradfuse"));
        command.current_dir(self.files.path()).args(arguments.split_whitespace());
        command.env("GRADFUSE_CACHE_DIR", self.cache.path()).env_remove("GRADFUSE_CACHE_MIB");
        command
    }

    /// Gives standard output.
    #[track_caller]
    fn succeeds(&self, arguments: &str) -> String {
        let done = self.command(arguments).output().unwrap();
        assert!(done.status.success(), "{arguments}: {}", String::from_utf8_lossy(&done.stderr));
        String::from_utf8(done.stdout).unwrap()
    }

    #[track_caller]
    fn outputs(&self, arguments: &str) -> Tensors {
        self.succeeds(&format!("run {arguments} -o out.safetensors"));
        gradfuse::read_safetensors(self.path("out.safetensors")).unwrap()
    }

    /// Also asserts that no file was made or changed.
    #[track_caller]
    fn fails(&self, arguments: &str, status: i32, words: &[&str]) {
        let before = self.contents();
        let done = self.command(arguments).output().unwrap();
        let message = String::from_utf8(done.stderr).unwrap();
        assert_eq!(done.status.code(), Some(status), "{arguments}: {message}");
        assert_holds(&message, words);
        assert!(done.stdout.is_empty() && self.contents() == before, "{arguments} left output");
    }
}

fn tensor(shape: &[usize], values: &[f64]) -> Tensor {
    Tensor::from_values(DType::F32, shape, values.iter().copied()).unwrap()
}

#[track_caller]
fn assert_holds(text: &str, words: &[&str]) {
    assert!(words.iter().all(|word| text.contains(word)), "{words:?} are not all in: {text}");
}
