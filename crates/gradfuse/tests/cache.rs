//! The disk cache, in folders of the tests' own.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread;

use gradfuse::{Cache, CpuLevel, DType, Device, Model, Options, Progress, Tensor, Tensors};
use itertools::Itertools;
use tempfile::tempdir;

const ROOMY: u64 = 1 << 30;

/// What each small entry counts as.
const ENTRY: u64 = 64 << 10;

/// `first` decides the values of a weight, and `factor` is part of the graph.
fn model(first: i32, factor: i32) -> Model {
    let weights = (first..first + 24).join(", ");
    let source = format!(
        "gradfuse 1
input x: f32[N, 3]
weight w: f32[8, 3] = [{weights}]
output y = strided_slice(x, axes=[0], starts=[1], steps=[2]) * sum(w, axes=[0]) * {factor}
output z = sum(x, axes=[1])"
    );
    Model::from_text(&source).unwrap()
}

fn cached_in(folder: &Path, limit: u64) -> Options {
    let mut options = Options::default();
    options.cache = Some(Cache::new(folder, limit));
    options
}

/// Compiles, compares runs with the interpreter's, and gives what was reported.
fn progress_of(model: &Model, options: &Options) -> Vec<Progress> {
    let reports = Mutex::new(Vec::new());
    let program = model.compile_reporting(options, &|it| reports.lock().unwrap().push(it)).unwrap();
    for rows in [2, 7] {
        let x = Tensor::from_values(DType::F32, &[rows, 3], 0..3 * rows as i64).unwrap();
        let inputs = Tensors::from([("x".into(), x)]);
        assert_eq!(program.run(&inputs), model.interpret(&inputs));
    }
    reports.into_inner().unwrap()
}

fn hits(model: &Model, options: &Options) -> bool {
    progress_of(model, options) == [Progress::Loading]
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn a_compilation_reports_each_kernel_in_order() {
    let reports = progress_of(&model(0, 2), &Options::default());
    let total = reports.len() - 3;
    let kernels = (0..=total).map(|done| Progress::Translating { done, total }).collect();
    assert!(total > 1);
    assert_eq!(reports, [vec![Progress::Planning], kernels, vec![Progress::Loading]].concat());
}

#[test]
fn a_filter_that_is_not_finite_has_an_entry_of_its_own() {
    let folder = tempdir().unwrap();
    let filtered = |first: &str| {
        let source = format!(
            "gradfuse 1
input x: f32[N, 3]
weight w: f32[1, 1, 20] = [{first}{}]
y = conv_transpose(reshape(x, [N, 1, 3]), w)
output is_number = y == y",
            ", 1".repeat(19)
        );
        Model::from_text(&source).unwrap()
    };
    let found = ["1", "2", "nan"].map(|it| hits(&filtered(it), &cached_in(folder.path(), ROOMY)));
    assert_eq!(found, [false, true, false]);
}

#[test]
fn an_entry_serves_other_weights_but_no_other_graph_or_target() {
    let folder = tempdir().unwrap();
    for device in [Device::Cpu, Device::CudaSim] {
        let mut options = cached_in(&folder.path().join("made/when/needed"), ROOMY);
        (options.device, options.cpu_level) = (device, Some(CpuLevel::Avx2));
        let models = [model(0, 2), model(0, 2), model(5, 2), model(0, 3)];
        assert_eq!(models.map(|it| hits(&it, &options)), [false, true, true, false], "{device}");
    }
}

#[test]
fn a_cached_program_refuses_what_a_fresh_one_does() {
    let folder = tempdir().unwrap();
    let model = Model::from_text(include_str!("../../../examples/ctc.gf")).unwrap();
    let inputs = |label: i64, batch: usize| {
        let full = |dtype, shape: &[usize], value| {
            Tensor::from_values(dtype, shape, vec![value; shape.iter().product()]).unwrap()
        };
        Tensors::from([
            ("logits".into(), full(DType::F32, &[1, 4, 3], 0)),
            ("labels".into(), full(DType::I32, &[batch, 1], label)),
            ("logit_lengths".into(), full(DType::I32, &[1], 4)),
            ("label_lengths".into(), full(DType::I32, &[1], 1)),
        ])
    };
    let [fresh, cached] = [(); 2].map(|()| {
        let program = model.compile(&cached_in(folder.path(), ROOMY)).unwrap();
        [inputs(1, 1), inputs(9, 1), inputs(1, 2)].map(|inputs| program.run(&inputs))
    });
    assert_eq!(fresh.each_ref().map(Result::is_ok), [true, false, false]);
    // One entry is for the likeliest class of size, and one for that of these runs.
    assert_eq!((fresh, files_in(folder.path()).len()), (cached, 2));
}

#[test]
fn a_damaged_entry_is_replaced() {
    let (folder, elsewhere) = (tempdir().unwrap(), tempdir().unwrap());
    let options = cached_in(folder.path(), ROOMY);
    assert!(
        !hits(&model(0, 2), &options) && !hits(&model(0, 3), &cached_in(elsewhere.path(), ROOMY))
    );
    let entry = files_in(folder.path()).remove(0);
    let whole = fs::read(&entry).unwrap();
    let flipped = [0, 33, 41, 50, whole.len() / 2, whole.len() - 1].map(|position| {
        let mut bytes = whole.clone();
        bytes[position] ^= 1;
        bytes
    });
    let truncated = [0, 42, whole.len() - 1].map(|length| whole[..length].to_vec());
    let of_another_graph = fs::read(files_in(elsewhere.path()).remove(0)).unwrap();
    for damaged in flipped.into_iter().chain(truncated).chain([of_another_graph]) {
        fs::write(&entry, damaged).unwrap();
        assert_eq!([(); 2].map(|()| hits(&model(0, 2), &options)), [false, true]);
    }
}

#[test]
fn an_entry_that_others_can_write_is_not_run() {
    let folder = tempdir().unwrap();
    let options = cached_in(folder.path(), ROOMY);
    assert!(!hits(&model(0, 2), &options));
    fs::set_permissions(&files_in(folder.path())[0], Permissions::from_mode(0o666)).unwrap();
    assert_eq!([(); 2].map(|()| hits(&model(0, 2), &options)), [false, true]);
}

#[test]
fn the_entry_unused_longest_goes_first_and_other_files_stay() {
    let folder = tempdir().unwrap();
    let notes = folder.path().join("notes.txt");
    fs::write(&notes, vec![0; 3 * ENTRY as usize]).unwrap();
    let options = cached_in(folder.path(), 2 * ENTRY);
    let found = [2, 3, 2, 4, 2, 3].map(|factor| hits(&model(0, factor), &options));
    assert_eq!(found, [false, false, true, false, true, false]);
    assert_eq!(files_in(folder.path()).len(), 3);
    assert!(!hits(&model(0, 2), &cached_in(folder.path(), 0)));
    assert_eq!(files_in(folder.path()), [notes]);
}

#[test]
fn a_folder_that_cannot_be_written_only_costs_time() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("file"), "").unwrap();
    let options = cached_in(&folder.path().join("file/cache"), ROOMY);
    assert_eq!([(); 2].map(|()| hits(&model(0, 2), &options)), [false; 2]);
}

#[test]
fn writers_may_race_while_entries_are_evicted() {
    let folder = tempdir().unwrap();
    let options = &cached_in(folder.path(), 2 * ENTRY);
    thread::scope(|scope| {
        for first in 0..6 {
            scope.spawn(move || [2, 3, 4, 2].map(|factor| hits(&model(first, factor), options)));
        }
    });
    assert!(files_in(folder.path()).len() <= 2);
    assert_eq!([(); 2].map(|()| hits(&model(0, 5), options)), [false, true]);
}
