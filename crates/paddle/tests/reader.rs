//! The models that make_models.py saved with Paddle 2 and 3, and damaged copies of them.

use std::fs;
use std::path::{Path, PathBuf};

use gradfuse_ir::{DType, Result, Tensor, Tensors, given, interpret};
use gradfuse_paddle::{Files, ModelFile, Paddle};
use gradfuse_runtime::read_safetensors;
use itertools::Itertools;
use tempfile::{TempDir, tempdir};

const VERSIONS: [&str; 2] = ["paddle2", "paddle3"];

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).unwrap().map(|it| it.unwrap().path())
}

fn saved(version: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/models").join(version)
}

fn open(path: &Path) -> Result<Paddle> {
    Paddle::open(&Files::find(path)?)
}

fn copy_of(version: &str, name: &str) -> (TempDir, Files) {
    let folder = tempdir().unwrap();
    for file in entries(&saved(version).join(name)) {
        fs::copy(&file, folder.path().join(file.file_name().unwrap())).unwrap();
    }
    let files = Files::find(folder.path()).unwrap();
    (folder, files)
}

fn replace(path: &Path, old: &str, new: &str) {
    let mut bytes = fs::read(path).unwrap();
    while let Some(at) = bytes.windows(old.len()).position(|it| it == old.as_bytes()) {
        bytes.splice(at..at + old.len(), new.bytes());
    }
    fs::write(path, bytes).unwrap();
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &[&str]) {
    let message = result.err().expect("it was taken").to_string();
    assert!(words.iter().all(|it| message.contains(it)), "{words:?} are not all in: {message}");
}

#[test]
fn every_model_gives_paddles_answers() {
    let folders = VERSIONS.iter().flat_map(|it| entries(&saved(it))).collect_vec();
    assert_eq!(folders.len(), 32);
    for folder in folders {
        let (model, mut answers) =
            (open(&folder).unwrap(), read_safetensors(folder.join("case.safetensors")).unwrap());
        let inputs = Tensors::from([answers.remove_entry("x").unwrap()]);
        let graph = model.import_for(&<_>::default(), &given(&inputs)).unwrap().graph;
        let outputs = interpret(&graph, &inputs).unwrap();
        for (name, (place, wanted)) in model.outputs().into_iter().zip_eq(answers) {
            let mut pairs =
                outputs[name].values().zip(wanted.values()).map(|(a, b)| (a.as_f64(), b.as_f64()));
            assert_eq!(outputs[name].ty(), wanted.ty(), "{folder:?} {place}");
            assert!(
                pairs.all(|(a, b)| (a - b).abs() <= 1e-5 * (1.0 + b.abs())),
                "{folder:?} {place}"
            );
        }
    }
}

#[test]
fn every_unknown_op_is_listed_by_name() {
    for version in VERSIONS {
        let (folder, files) = copy_of(version, "recognizer");
        replace(&files.program, "tanh", "tang");
        replace(&files.program, "softmax", "softmix");
        let model = open(folder.path()).unwrap();
        assert_refused(
            model.import(&Tensors::new()),
            &["unsupported ops: softmix (first at", "tang ("],
        );
        assert_eq!((model.summary().unsupported_ops.len(), model.summary().problems), (2, vec![]));
    }
}

#[test]
fn weights_that_are_damaged_or_another_models_are_refused() {
    for version in VERSIONS {
        let (folder, files) = copy_of(version, "recognizer");
        let own = fs::read(&files.parameters).unwrap();
        let other = fs::read(saved(version).join("norms/inference.pdiparams")).unwrap();
        for (bytes, words) in [
            (&own[..own.len() - 1], "the file ends before it does"),
            (&own.repeat(2), "bytes follow the program's 4 weights"),
            (&other, "the program expects f32[8], got f32[4]"),
            (b"<html>not found</html>", "its header is unknown"),
        ] {
            fs::write(&files.parameters, bytes).unwrap();
            assert_refused(open(folder.path()), &["inference.pdiparams: ", words]);
        }
        fs::remove_file(&files.parameters).unwrap();
        assert_refused(open(&files.program), &["inference.pdiparams: "]);
        fs::write(&files.program, &fs::read(&files.program).unwrap()[..500]).unwrap();
        assert_refused(open(&files.program), &["not a Paddle program"]);
    }
}

#[test]
fn a_folder_must_have_one_model() {
    let (folder, files) = copy_of("paddle3", "recognizer");
    let renamed = |stem: &str| {
        for file in [&files.program, &files.parameters] {
            fs::copy(file, file.with_file_name(stem).with_extension(file.extension().unwrap()))
                .unwrap();
        }
    };
    renamed("one");
    renamed("two");
    assert_eq!(Files::find(folder.path()).unwrap().program, files.program);
    fs::remove_file(&files.program).unwrap();
    assert_refused(Files::find(folder.path()), &["several Paddle models", "one.json"]);
    assert_refused(Files::find(tempdir().unwrap().path()), &["has no Paddle model"]);
}

#[test]
fn a_copy_has_the_same_bytes_but_for_its_new_weights() {
    for version in VERSIONS {
        let files = Files::find(&saved(version).join("recognizer")).unwrap();
        let model = Paddle::open(&files).unwrap();
        let stored = [&files.program, &files.parameters].map(|it| fs::read(it).unwrap());
        assert_eq!(model.contents().map(|it| it.concat()), stored);

        let head = model.parameters().iter().filter(|(_, it)| it.shape().last() == Some(&5));
        let widened = head.map(|(name, old)| {
            let shape = [&old.shape()[..old.shape().len() - 1], &[9]].concat();
            (
                name.clone(),
                Tensor::from_values(old.dtype(), &shape, vec![0.0; old.len() / 5 * 9]).unwrap(),
            )
        });
        let wider = model.with_weights(&widened.collect()).unwrap();
        let (_folder, copy) = copy_of(version, "recognizer");
        for (path, pieces) in [&copy.program, &copy.parameters].into_iter().zip(wider.contents()) {
            fs::write(path, pieces.concat()).unwrap();
        }
        let output = Paddle::open(&copy).unwrap().summary().outputs.remove(0).1.unwrap();
        assert_eq!(output.shape[2], 9.into());
        assert!(!String::from_utf8_lossy(&wider.contents()[0].concat()).contains(",5]"));
    }
}

#[test]
fn a_matrix_that_is_singular_but_for_rounding_has_no_inverse() {
    let model = open(&saved("paddle3").join("algebra")).unwrap();
    // The model inverts the first three columns, which are skew-symmetric and so of rank 2.
    let rows = [0.0, 0.3, 0.7, 1.0, -0.3, 0.0, 1.1, 1.0, -0.7, -1.1, 0.0, 1.0];
    let inputs = Tensors::from([(
        "x".into(),
        Tensor::from_values(DType::F32, &[2, 3, 4], rows.repeat(2)).unwrap(),
    )]);
    let graph = model.import_for(&<_>::default(), &given(&inputs)).unwrap().graph;
    assert_refused(
        interpret(&graph, &inputs),
        &["inverse", "singular, or not finite, at column 2"],
    );
}
