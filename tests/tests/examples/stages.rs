//! Snapshots of each stage of compilation. `make snapshots` writes them again.

use gradfuse::{CpuLevel, Dim, Model, Stage, Target, pass_names};
use gradfuse_tests::Case;

use crate::{AVX2, GPU, core_op};

const AVX512: Target = Target::Cpu(CpuLevel::Avx512);

fn directions(case: &Case) -> [(String, Model); 2] {
    let models = [("forward", case.forward()), ("gradient", case.fullest())];
    models.map(|(direction, model)| (format!("{}-{direction}", case.name), model.unwrap()))
}

fn assert_snapshot(name: String, text: &str) {
    insta::with_settings!({
        snapshot_path => "../../snapshots",
        prepend_module_to_snapshot => false,
        omit_expression => true,
    }, {
        insta::assert_snapshot!(name, text);
    });
}

/// Open dims would bury a plan or a kernel under their expressions.
fn with_fixed_dims(model: &Model) -> Model {
    let graph = model.graph();
    let axes = graph.inputs().flat_map(|(_, input)| &graph.ty(input).shape);
    let length = |name: &str| if matches!(name, "B" | "N") { 8 } else { 64 };
    let lengths = axes.filter_map(Dim::as_symbol).map(|name| (name.clone(), length(name)));
    model.with_dims(&lengths.collect()).unwrap()
}

#[test]
fn graphs_and_kernels() {
    let norms = ["batch_norm", "group_norm", "instance_norm", "layer_norm", "rms_norm"];
    for op in norms.into_iter().chain(["ctc", "strided_slice"]) {
        for (name, model) in directions(&core_op(op, &[])) {
            let mut before = String::new();
            for stage in [Stage::Graph, Stage::Primitives, Stage::Optimized] {
                let text = model.emit(stage, None).unwrap();
                let shown = if text == before { "as the stage before" } else { &text };
                assert_snapshot(format!("{name}-{stage}"), shown);
                before = text;
            }
            let kernels = with_fixed_dims(&model).emit(Stage::Kernels, Some(AVX512)).unwrap();
            assert_snapshot(format!("{name}-kernels"), &kernels);
        }
    }
}

/// The later stages are too long to read for any but the smallest op.
#[test]
fn llvm_and_ptx() {
    let model = with_fixed_dims(&core_op("rms_norm", &[]).forward().unwrap());
    for (stage, target) in [(Stage::Llvm, AVX512), (Stage::Ptx, Target::Cuda { sm: 80 })] {
        assert_snapshot(
            format!("rms_norm-forward-{stage}"),
            &model.emit(stage, Some(target)).unwrap(),
        );
    }
}

/// Graphs that are small enough to read at every stage, for a CPU and for a GPU.
#[test]
fn loops_and_schedules() {
    for case in Case::all_in("tests/examples/small") {
        let (name, model) = (&case.name, case.fullest().unwrap());
        assert_snapshot(
            format!("{name}-optimized"),
            &model.emit(Stage::Optimized, Some(AVX2)).unwrap(),
        );
        for target in [AVX2, GPU] {
            for stage in [Stage::Loops, Stage::Schedule, Stage::Kernels] {
                let text = model.emit(stage, Some(target)).unwrap();
                assert_snapshot(format!("{name}-{target}-{stage}"), &text);
            }
        }
    }
}

#[test]
fn what_each_pass_changes() {
    let model = Case::example("centre", &[]).forward().unwrap();
    let (mut all, mut before) = (String::new(), String::new());
    for pass in pass_names() {
        let text = model.emit_after(pass, Some(AVX2)).unwrap();
        if text != before {
            all += &format!("==== {pass}\n{text}\n");
        }
        before = text;
    }
    assert_snapshot("centre-passes".into(), &all);
    assert_eq!(model.emit_after("block_rows", Some(AVX2)), model.emit(Stage::Loops, Some(AVX2)));
    let error = model.emit_after("fuse", Some(AVX2)).unwrap_err().to_string();
    assert!(error.starts_with("there is no pass `fuse`; there are decompose, "), "{error}");
}
