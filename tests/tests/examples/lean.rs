//! Forward plus gradient takes few launches and little memory, at sizes that keep threads busy.

use gradfuse::{CpuLevel, Target, Tensors};
use gradfuse_tests::{Case, compare, compile};
use itertools::iproduct;

use crate::core_op;

/// Holds for each CPU level, with open dims and with fixed ones.
fn assert_lean(case: &Case, most_launches: usize, most_bytes: impl Fn(&Tensors) -> usize) {
    let open = case.fullest().unwrap();
    let levels = CpuLevel::of_host().filter(|level| !level.has_vnni()).collect::<Vec<_>>();
    for lengths in case.runs() {
        let inputs = case.inputs(&open, &lengths).unwrap();
        let wanted = open.interpret(&inputs).unwrap();
        let models = [("open", open.clone()), ("fixed", open.with_dims(&lengths).unwrap())];
        for (level, (dims, model)) in iproduct!(levels.clone(), &models) {
            let place = format!("{}, {dims} dims {lengths:?}", level.name());
            let mut program = compile(model, level).unwrap();
            let plain = &program.program;
            let (launches, bytes) = (plain.launches().len(), plain.workspace_bytes(&inputs));
            assert!(launches <= most_launches, "{place}: {launches} launches");
            let (bytes, most_bytes) = (bytes.unwrap(), most_bytes(&inputs));
            assert!(bytes <= most_bytes, "{place}: {bytes} bytes, past {most_bytes}");
            let got = program.run_at_each_thread_count(&inputs).unwrap();
            compare(&got, &wanted, false).expect(&place);
        }
    }
}

/// Far below one intermediate of the input's size.
fn a_fraction_of_x(inputs: &Tensors) -> usize {
    inputs["x"].bytes().len() / 4
}

#[test]
fn layer_norm() {
    assert_lean(&core_op("layer_norm", &["run B=3 T=131"]), 3, a_fraction_of_x);
}

#[test]
fn rms_norm() {
    assert_lean(&core_op("rms_norm", &["run B=3 T=131"]), 3, a_fraction_of_x);
}

#[test]
fn group_norm() {
    assert_lean(&core_op("group_norm", &["run N=3 H=27 W=27"]), 3, a_fraction_of_x);
}

#[test]
fn instance_norm() {
    assert_lean(&core_op("instance_norm", &["run N=5 H=27 W=27"]), 3, a_fraction_of_x);
}

#[test]
fn batch_norm() {
    assert_lean(&core_op("batch_norm", &["run N=5 H=27 W=27"]), 6, a_fraction_of_x);
}

#[test]
fn strided_slice() {
    let case = Case::new(
        "gradfuse 1
#! grad y: x
#! run B=5 T=201 C=301
input x: f16[B, T, C]
output y = strided_slice(x, axes=[1, 2], starts=[1, -1], steps=[2, -3])",
    );
    assert_lean(&case, 2, |_| 4096);
}

#[test]
fn ctc_stores_states_and_not_classes() {
    let case = core_op("ctc", &["run B=4 T=50 C=2000 L=15", "run B=2 T=600 C=29 L=100"]);
    assert_lean(&case, 4, |inputs| {
        const FLOATS_A_LABEL: usize = 8;
        let (logits, labels) = (inputs["logits"].shape(), inputs["labels"].shape());
        logits[0] * logits[1] * (labels[1] + 1) * FLOATS_A_LABEL * size_of::<f32>()
    });
}

#[test]
fn norms_of_few_long_rows() {
    let call = |call: &str| {
        Case::new(&format!(
            "gradfuse 1
#! grad y: x w
#! run N=1 T=6001
input x: f32[N, T, 64]
input w: f32[64]
output y = {call}"
        ))
    };
    let batch_norm = "relu(batch_norm(x, w, training=true, channels_last=true))";
    assert_lean(&call(batch_norm), 6, a_fraction_of_x);
    assert_lean(&call("group_norm(x, w, groups=8, channels_last=true)"), 3, a_fraction_of_x);
    assert_lean(&call("layer_norm(x, w, axis=1)"), 3, a_fraction_of_x);
}

#[test]
fn tasks_do_not_each_repeat_work_of_unknown_size() {
    let source = "gradfuse 1
input x: f32[1024, 1024]
input w: f32[M]
output y = x * sum(exp(w), axes=[0])";
    let open = Case::new(source).forward().unwrap();
    let launches = |model| compile(model, CpuLevel::Avx2).unwrap().program.launches().len();
    assert!(launches(&open) > 1);
    assert_eq!(launches(&open.with_dims(&[("M".into(), 64)].into()).unwrap()), 1);
}

#[test]
fn a_transposed_operand_of_a_narrow_product_is_packed_only_if_its_rows_surely_collide() {
    let launches = |stride: &str, columns: usize| {
        let source = format!(
            "gradfuse 1\ninput x: f32[4000, {stride}]\ninput y: f32[4000, {columns}]
output z = contract(x, y, axes=\"tk,tn->kn\")"
        );
        let model = Case::new(&source).forward().unwrap();
        compile(&model, CpuLevel::Avx2).unwrap().program.launches().len()
    };
    assert_eq!(launches("384", 96), launches("384", 64) + 1);
    assert_eq!(launches("385", 96), launches("385", 64));
    assert_eq!(launches("M", 96), launches("M", 64));
}

#[test]
fn a_transpose_of_open_dims_has_no_empty_tiles() {
    let source = "gradfuse 1\ninput x: f32[B, R, C]\noutput y = transpose(x, [0, 2, 1])";
    let model = Case::new(source).forward().unwrap();
    let lowered = gradfuse_passes::lower(model.graph(), Target::Cuda { sm: 80 }).unwrap();
    let lengths = [("B", 5), ("R", 40), ("C", 16)].map(|(name, length)| (name.into(), length));
    assert_eq!(lowered.plan.launches[0].tasks.evaluate(&lengths.into()), Some(10));
}
