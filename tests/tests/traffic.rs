//! The global memory that GPU kernels touch, by the simulator's counts: 32-byte sectors, summed
//! over warp instructions with no cache. Each figure is for the forward pass with its gradient.
//!
//! `--nocapture` prints the figures that docs/gpu-traffic.md gives.

use gradfuse::{Bindings, Device, Options, Tensor};
use gradfuse_tests::{Case, compare};
use itertools::{Itertools, chain};

const SECTOR_BYTES: usize = 32;

const LAYER_NORM: &str = "layer_norm(x, w, b)";
const RMS_NORM: &str = "rms_norm(x, w)";
const SOFTMAX: &str = "softmax(x)";
const GROUP_NORM: &str = "silu(group_norm(x, w, b, groups=32))";
const INSTANCE_NORM: &str = "instance_norm(x, w, b)";
const BATCH_NORM: &str = "relu(batch_norm(x, w, b, training=true))";
const SLICE: &str = "strided_slice(x, axes=[1, 2], starts=[1, -1], steps=[2, -3])";

struct Figures {
    name: String,
    /// The sectors touched, over the distinct ones that the inputs and outputs require.
    excess: f64,
    /// The bytes asked for, over those of the sectors touched.
    used: f64,
    /// The bytes asked for, over those of `x`.
    passes: f64,
}

fn measure(output: &str, shape: &[&str]) -> Vec<Figures> {
    measure_in("f32 f16 bf16", true, output, shape)
}

/// For each of `dtypes`. The shape is that of `x`, with `N=7` for an open dim that is run at 7.
fn measure_in(dtypes: &str, has_gradient: bool, output: &str, shape: &[&str]) -> Vec<Figures> {
    let dims: Vec<_> = shape.iter().map(|dim| dim.split('=').next().unwrap()).collect();
    let open: Vec<_> = shape.iter().copied().filter(|dim| dim.contains('=')).collect();
    let parameters = ["w", "b"].into_iter().filter(|name| output.contains(&format!(", {name}")));
    let lines = chain!(
        ["gradfuse 1".into(), format!("#! each F: {dtypes}"), format!("#! run {}", open.join(" "))],
        has_gradient.then(|| format!("#! grad y: x {}", parameters.clone().join(" "))),
        [format!("input x: F[{}]", dims.join(", "))],
        parameters.map(|name| format!("input {name}: F[{}]", dims[1])),
        [format!("output y = {output}\n")],
    );
    let source = lines.collect_vec().join("\n");
    let figures = |case: Case| {
        let name = format!("{output} {shape:?} {}", case.name.trim_start_matches("inline/"));
        let lengths = if open.is_empty() { Bindings::new() } else { case.runs().remove(0) };
        // The slice needs every sector of every other row of `x`.
        run(name, &case, &lengths, if output == SLICE { 0.5 } else { 0.0 })
    };
    Case::new(&source).variants().into_iter().map(figures).collect()
}

fn run(name: String, case: &Case, lengths: &Bindings, unneeded_share_of_x: f64) -> Figures {
    let mut options = Options::default();
    options.device = Device::CudaSim;
    let model = case.fullest().unwrap();
    let (program, inputs) =
        (model.compile(&options).unwrap(), case.inputs(&model, lengths).unwrap());
    let launches = program.profile(&inputs).unwrap();
    let counts = launches.iter().map(|launch| launch.traffic.unwrap());
    let (bytes, sectors) =
        counts.fold((0.0, 0.0), |sum, it| (sum.0 + it.bytes as f64, sum.1 + it.sectors as f64));

    let sectors_of = |tensor: &Tensor| tensor.bytes().len().div_ceil(SECTOR_BYTES) as f64;
    let (outputs, x) = (model.interpret(&inputs).unwrap(), &inputs["x"]);
    compare(&program.run(&inputs).unwrap(), &outputs, false).unwrap();
    let all: f64 = inputs.values().chain(outputs.values()).map(sectors_of).sum();
    let excess = sectors / (all - unneeded_share_of_x * sectors_of(x));
    let (used, passes) = (bytes / SECTOR_BYTES as f64 / sectors, bytes / x.bytes().len() as f64);
    println!("{name}: {excess:.3} times the required, {used:.3} used, {passes:.2} passes");
    Figures { name, excess, used, passes }
}

fn assert_moves_little(output: &str, shape: &[&str]) {
    for Figures { name, excess, used, .. } in measure(output, shape) {
        assert!((1.0..=1.15).contains(&excess), "{name} moves {excess} times what it must");
        assert!(used >= 0.9, "{name} uses {used} of its sectors");
    }
}

/// Per-channel values and partial sums come on top of the eight passes.
fn assert_uses_its_sectors(output: &str, shape: &[&str]) {
    for Figures { name, used, passes, .. } in measure(output, shape) {
        assert!(used >= 0.9, "{name} uses {used} of its sectors");
        assert!(passes < 8.25, "{name} makes {passes} passes");
    }
}

#[test]
fn a_layer_norm_reads_its_rows_once() {
    for shape in [["16", "768"], ["256", "768"], ["N=256", "768"], ["128", "771"]] {
        assert_moves_little(LAYER_NORM, &shape);
    }
    assert_moves_little(RMS_NORM, &["128", "1024"]);
}

/// A second read of `x` and of the seed would make six passes.
fn assert_reads_once(dtypes: &str, output: &str, shape: &[&str]) {
    for Figures { name, used, passes, .. } in measure_in(dtypes, true, output, shape) {
        assert!(passes < 4.75 && used >= 0.9, "{name} makes {passes} passes, and uses {used}");
    }
}

#[test]
fn a_short_row_of_open_length_is_read_once() {
    for length in ["C=31", "C=57", "C=256", "C=768", "C=1023"] {
        assert_reads_once("f32 f16", LAYER_NORM, &["N=128", length]);
    }
    assert_reads_once("bf16", RMS_NORM, &["N=128", "C=771"]);
}

#[test]
fn a_long_row_of_open_length_is_read_once() {
    assert_reads_once("f32 bf16", LAYER_NORM, &["N=256", "C=1025"]);
    assert_reads_once("f16", LAYER_NORM, &["N=256", "C=4096"]);
    assert_reads_once("f16", RMS_NORM, &["N=128", "C=4099"]);
    assert_reads_once("f32 f16", SOFTMAX, &["N=4", "C=8191"]);
}

#[test]
fn the_longest_row_of_open_length_is_read_once() {
    assert_reads_once("f32", LAYER_NORM, &["N=256", "C=8191"]);
}

/// A block with one row also reads the scale and the bias, which are as long.
#[test]
fn a_forward_pass_reads_a_row_of_open_length_once() {
    let lengths = ["C=57", "C=768", "C=1023", "C=4097", "C=8192"];
    let outputs = [("layer_norm(x)", 2.1), (SOFTMAX, 2.1), (RMS_NORM, 3.1), (LAYER_NORM, 4.1)];
    for (length, (output, most)) in lengths.into_iter().cartesian_product(outputs) {
        for Figures { name, passes, .. } in measure_in("f32 f16", false, output, &["N=8", length]) {
            assert!(passes < most, "{name} makes {passes} passes");
        }
    }
}

#[test]
fn odd_rows_and_small_planes_use_their_sectors() {
    let cases: [(&str, &[&str]); 10] = [
        (LAYER_NORM, &["64", "4096"]),
        (LAYER_NORM, &["64", "3249"]),
        (LAYER_NORM, &["N=64", "3249"]),
        (LAYER_NORM, &["256", "57"]),
        (LAYER_NORM, &["N=256", "57"]),
        (LAYER_NORM, &["200", "99"]),
        (GROUP_NORM, &["4", "64", "7", "7"]),
        (GROUP_NORM, &["N=4", "64", "7", "7"]),
        (GROUP_NORM, &["8", "96", "5", "5"]),
        (GROUP_NORM, &["2", "64", "14", "14"]),
    ];
    for (output, shape) in cases {
        for Figures { name, used, .. } in measure_in("f32 f16", true, output, shape) {
            assert!(used >= 0.85, "{name} uses {used} of its sectors");
        }
    }
}

#[test]
fn a_strided_slice_reads_each_sector_once() {
    assert_moves_little(SLICE, &["4", "64", "1024"]);
    assert_moves_little(SLICE, &["B=3", "32", "517"]);
}

#[test]
fn group_and_instance_norms_use_their_sectors() {
    assert_uses_its_sectors(GROUP_NORM, &["1", "64", "64", "64"]);
    assert_uses_its_sectors(GROUP_NORM, &["1", "96", "57", "57"]);
    assert_uses_its_sectors(INSTANCE_NORM, &["2", "16", "57", "57"]);
}

#[test]
fn a_batch_norm_uses_its_sectors() {
    assert_uses_its_sectors(BATCH_NORM, &["4", "16", "56", "56"]);
    assert_uses_its_sectors(BATCH_NORM, &["4", "16", "57", "57"]);
}

#[test]
fn norms_with_open_dims_use_their_sectors() {
    assert_uses_its_sectors(GROUP_NORM, &["N=1", "96", "H=57", "W=57"]);
    assert_uses_its_sectors(BATCH_NORM, &["N=4", "16", "H=57", "W=57"]);
}
