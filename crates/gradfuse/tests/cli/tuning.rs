//! `--tf32`, and `--schedule` with the file that `--emit tuning` writes.

use std::fs;

use gradfuse::{DType, Tensor};

use crate::{Folder, assert_holds, tensor};

const MODEL: &str =
    "gradfuse 1\ninput x: f32[M, 40]\ninput w: f32[40, 48]\noutput y = matmul(x, w)\n";
const JOB: &str = "product.gf --inputs product.safetensors";
const ON_GPU: &str = "product.gf --inputs product.safetensors --device cuda-sim";

impl Folder {
    /// Adds `product.gf` with inputs of 50 rows, and gives the text of `usual.json` for those.
    fn with_product() -> (Self, String) {
        let folder = Self::new();
        folder.write("product.gf", MODEL);
        let sines = |count: usize| Vec::from_iter((0..count).map(|at| (at as f64).powi(2).sin()));
        let (x, w) = (tensor(&[50, 40], &sines(2000)), tensor(&[40, 48], &sines(1920)));
        folder.save("product.safetensors", [("x", x), ("w", w)]);
        folder.succeeds("compile product.gf --hint M=50 --emit tuning -o usual.json");
        let usual = fs::read_to_string(folder.path("usual.json")).unwrap();
        (folder, usual)
    }

    /// The blocks of the first launch.
    fn blocks(&self, arguments: &str) -> u64 {
        let report = self.succeeds(&format!("bench {arguments} --json"));
        let report: serde_json::Value = serde_json::from_str(&report).unwrap();
        report["launches"][0]["tasks"].as_u64().unwrap()
    }
}

#[test]
fn a_schedule_changes_the_tiles_and_not_the_bits() {
    let (folder, usual) = Folder::with_product();
    let tuned = usual.replace(": 32,", ": 64,");
    folder.write("tuned.json", &tuned);
    folder.write("windows.json", format!("\u{feff}{}", tuned.replace('\n', "\r\n\r\n")));
    // All of these share one cache.
    for (flag, blocks) in [("", 4), ("usual.json", 4), ("tuned.json", 1), ("windows.json", 1)] {
        let flag = if flag.is_empty() { String::new() } else { format!("--schedule {flag}") };
        assert_eq!(folder.blocks(&format!("{ON_GPU} {flag}")), blocks, "{flag}");
        assert_eq!(folder.outputs(&format!("{ON_GPU} {flag}")), folder.outputs(ON_GPU));
    }

    let compile = "compile product.gf --hint M=50 --target sm_80";
    let ptx = |flag: &str| folder.succeeds(&format!("{compile} --emit ptx {flag}"));
    assert_eq!(ptx("--schedule usual.json"), ptx(""));
    assert_eq!(folder.succeeds(&format!("{compile} --emit tuning --schedule tuned.json")), tuned);
    folder.succeeds(&format!("{compile} --schedule tuned.json -o tuned.gfx"));
    assert_eq!(folder.blocks(&ON_GPU.replace("product.gf", "tuned.gfx")), 1);

    folder.write("moved.gf", MODEL.replace("input x", "\n# Moved.\ninput x"));
    let moved = ON_GPU.replace("product.gf", "moved.gf");
    assert_eq!(folder.blocks(&format!("{moved} --schedule tuned.json")), 1);
}

#[test]
fn an_unedited_schedule_changes_no_launch_even_after_training() {
    let model = |bias: &str| {
        format!(
            "gradfuse 1\ninput x: f16[B, 16, H, W]\ninput w: f16[24, 16, 3, 3]
weight b: f16[1] = [{bias}]\noutput y = conv(x, w, pads=[1, 1, 1, 1]) + b\n"
        )
    };
    let folder = Folder::new();
    folder.write("first.gf", model("2"));
    folder.write("trained.gf", model("3"));
    let ones = |shape: &[usize]| {
        Tensor::from_values(DType::F16, shape, vec![1.0; shape.iter().product()]).unwrap()
    };
    folder.save("in.safetensors", [("x", ones(&[2, 16, 4, 4])), ("w", ones(&[24, 16, 3, 3]))]);
    let hints = "--hint B=2 --hint H=4 --hint W=4";
    folder.succeeds(&format!("compile first.gf {hints} --emit tuning -o t.json"));
    folder
        .succeeds(&format!("compile trained.gf {hints} --target sm_80 --schedule t.json -o t.gfx"));
    let blocks = |model: &str| {
        let job = format!("bench {model} --inputs in.safetensors --device cuda-sim --json");
        let report: serde_json::Value = serde_json::from_str(&folder.succeeds(&job)).unwrap();
        Vec::from_iter(report["launches"].as_array().unwrap().iter().map(|it| it["tasks"].clone()))
    };
    assert_eq!(blocks("trained.gf --schedule t.json"), blocks("trained.gf"));
    assert_eq!(blocks("t.gfx"), blocks("trained.gf"));
}

#[test]
fn a_schedule_for_another_plan_is_refused() {
    let (folder, _) = Folder::with_product();
    folder.write("other.gf", MODEL.replace("matmul(x, w)", "relu(matmul(x, w))"));
    folder.succeeds("compile product.gf --hint M=50000 --emit tuning -o large.json");
    folder.succeeds("compile product.gf --target sm_80 -o product.gfx");
    for (arguments, words) in [
        (format!("run {JOB}"), "usual.json: it is for the target sm_80, and this is x86"),
        (format!("run {ON_GPU} --tf32"), "usual.json: it was written without --tf32"),
        (format!("run {}", ON_GPU.replace("product.gf", "other.gf")), "for another graph"),
        (format!("run {}", ON_GPU.replace(".gf", ".gfx")), "give --schedule to `compile`"),
        ("compile product.gf --dim M=50 --emit ptx".into(), "other fixed dims"),
        ("compile product.gf --emit ptx".into(), "another class of size, that of M=50"),
    ] {
        folder.fails(&format!("{arguments} --schedule usual.json"), 1, &[words]);
    }
    folder.fails(&format!("bench {ON_GPU} --schedule large.json"), 1, &["that of M=50000"]);
    folder.fails(&format!("run {ON_GPU} --schedule none.json"), 1, &["none.json: cannot read"]);
    folder.fails("compile product.gf --emit tuning --target cpu", 1, &["tuning needs a GPU"]);
}

#[test]
fn a_faulty_schedule_is_refused_with_its_cause() {
    let (folder, usual) = Folder::with_product();
    let entry = &usual[usual.find("    {").unwrap()..usual.rfind("    }").unwrap() + 5];
    for (old, new, words) in [
        ("\"stages\"", "\"parts\": 2, \"stages\"", "unknown field `parts`"),
        ("\"tile_n\": 32,", "", "missing field `tile_n`"),
        ("\"tile_m\": 32", "\"tile_m\": -32", "line 13"),
        ("\"tile_m\": 32", "\"tile_m\": 48", "kernel 0: `tile_m` must be one of 32, 64, 128"),
        ("\"stages\": 2", "\"stages\": 1", "`stages` must be at least 2"),
        ("\"stages\": 2", "\"stages\": 3", "at most 2, got 3: an operand passes through"),
        ("\"blocks_per_sm\": 1", "\"blocks_per_sm\": 0", "`blocks_per_sm` must be at least 1"),
        ("\"blocks_per_sm\": 1", "\"blocks_per_sm\": 99", "got 99: an SM's registers"),
        ("\"kernel\": 0", "\"kernel\": 1", "kernel 1: that is no GEMM"),
        ("K 40", "K 41", "and the kernel is `f32: batch 1, M M, N 48, K 40`"),
        ("\"M\": 50", "\"T\": 50", "there is no open dim `T`"),
        (entry, &format!("{entry},{entry}"), "kernel 0 is listed twice"),
    ] {
        assert_holds(&usual, &[old]);
        folder.write("faulty.json", usual.replace(old, new));
        folder.fails(&format!("run {ON_GPU} --schedule faulty.json"), 1, &[words]);
    }
}

#[test]
fn no_output_replaces_a_schedule() {
    let (folder, _) = Folder::with_product();
    for command in ["compile product.gf --hint M=50 --emit tuning".into(), format!("run {ON_GPU}")]
    {
        let arguments = format!("{command} --schedule usual.json -o usual.json");
        folder.fails(&arguments, 1, &["would replace the original"]);
    }
}

#[test]
fn tf32_takes_effect_only_on_request_and_only_on_a_gpu() {
    let (folder, _) = Folder::with_product();
    // All of these share one cache.
    let (full, rounded) = (folder.outputs(ON_GPU), folder.outputs(&format!("{ON_GPU} --tf32")));
    assert_ne!(full, rounded);
    assert_eq!(folder.outputs(ON_GPU), full);
    assert_eq!(folder.outputs(&format!("{JOB} --tf32")), folder.outputs(JOB));
    for (arguments, allowed) in [
        (ON_GPU.into(), "1e-4"),
        (format!("{ON_GPU} --tf32"), "2e-3"),
        (format!("{JOB} --tf32"), "1e-4"),
    ] {
        assert_holds(&folder.succeeds(&format!("check {arguments}")), &["agrees", allowed]);
    }

    folder.succeeds("compile product.gf --target sm_80 --tf32 -o product.gfx");
    let saved = ON_GPU.replace(".gf", ".gfx");
    assert_eq!(folder.outputs(&saved), rounded);
    folder.fails(&format!("run {saved} --tf32"), 1, &["give --tf32 to `compile`"]);
}
