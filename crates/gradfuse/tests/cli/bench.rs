//! What `bench` reports.

use gradfuse::Dim;
use gradfuse_ir::plan::Work;
use gradfuse_runtime::image::Image;
use serde_json::Value;

use crate::{Folder, assert_holds};

fn report(folder: &Folder, arguments: &str) -> Value {
    let report = folder.succeeds(&format!("bench {arguments} --inputs in.safetensors --json"));
    serde_json::from_str(&report).unwrap()
}

fn keys(object: &Value) -> Vec<&str> {
    object.as_object().unwrap().keys().map(String::as_str).collect()
}

/// Saves `model.gfx`, whose one launch has this work.
fn folder_with(work: Option<Work>) -> Folder {
    let folder = Folder::new();
    folder.succeeds("compile model.onnx -o model.gfx");
    let mut image = Image::open(&folder.path("model.gfx")).unwrap();
    image.blocks[0].general.plan.launches[0].work = work;
    image.save(&folder.path("model.gfx")).unwrap();
    folder
}

#[test]
fn bench_reports_its_four_figures_and_each_launch() {
    let figures = report(&folder_with(None), "model.gfx");
    assert_eq!(
        keys(&figures),
        ["compile_ms", "kernels", "launches", "median_ms", "workspace_bytes"]
    );
    assert!(
        ["compile_ms", "median_ms", "workspace_bytes"].iter().all(|it| figures[it].is_number())
    );
    let launch = &figures["launches"][0];
    assert_eq!(keys(launch), ["label", "ms", "tasks"]);
    assert_eq!([&figures["kernels"], &launch["tasks"]], [1, 1]);
}

#[test]
fn rates_follow_from_a_saved_launchs_work_at_the_runs_sizes() {
    let folder = folder_with(Some(Work { flops: Dim::from("N") * 3000, bytes: 500.into() }));
    let launch = &report(&folder, "model.gfx")["launches"][0];
    let figure = |key: &str| launch[key].as_f64().unwrap();
    let counts =
        ["gflop_per_s", "gb_per_s"].map(|rate| (figure(rate) * figure("ms") * 1e6).round());
    assert_eq!(counts, [6000.0, 500.0]);
    let text = folder.succeeds("bench model.gfx --inputs in.safetensors");
    assert_holds(text.lines().last().unwrap(), &[" ms ", " GFLOP/s ", " GB/s "]);
}

#[test]
fn a_saved_program_keeps_its_labels_and_its_rates() {
    let folder = Folder::new();
    folder.succeeds("compile model.onnx -o model.gfx");
    for file in ["model.onnx", "model.gfx"] {
        let launch = &report(&folder, file)["launches"][0];
        assert_eq!(keys(launch), ["gb_per_s", "gflop_per_s", "label", "ms", "tasks"]);
        assert_eq!(launch["label"], "y (forward Add y, Mul scaled)");
    }
}

#[test]
#[cfg(feature = "cuda-sim")]
fn the_simulator_gives_counts_in_place_of_times() {
    let figures = report(&Folder::new(), "model.onnx --device cuda-sim");
    assert!(figures["median_ms"].is_null());
    assert_eq!(keys(&figures["launches"][0]), ["barriers", "bytes", "label", "sectors", "tasks"]);
}
