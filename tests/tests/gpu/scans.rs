//! What a scan's time step costs, with every dim open.

use gradfuse::{Bindings, DType, Model, Stage, Target, Tensor};
use gradfuse_tests::{Case, compile_for_simulator};

/// Over the labels with blanks between them, as a user might write it.
const INTERLEAVED_CTC: &str = "gradfuse 1
input x: f32[B, T, C]
input labels: i32[B, L]
input frames: i32[B]
fn shifted(x, n, fill) {
  return strided_slice(pad(x, fill, starts=[n], lengths=[length(x, 0) + n]), ends=[length(x, 0)])
}
S = 2 * L + 1
states = pad(labels, 0, starts=[0, 1], lengths=[B, S], steps=[1, 2])
emitted = gather(log_softmax(x), reshape(states, [B, 1, S]), axis=2)
start = broadcast(select(iota(S, i32) == 0, f32(0), -inf), [B, S])
last = scan(carry a = start, each e = emitted, with s = states, counts=frames) {
  return logaddexp(logaddexp(a, shifted(a, 1, -inf)), select(s != shifted(s, 2, 0), shifted(a, 2, -inf), -inf)) + e
}
output loss = -sum(logsumexp(last, axes=[1]))
#! grad loss: x
#! fill labels: 1..C
#! fill frames: T..=T
";

fn ctc() -> Case {
    let fills = "#! fill labels: 1..C\n#! fill logit_lengths: T..=T\n#! fill label_lengths: 0..=3";
    Case::new(&format!(
        "{}#! grad loss: logits\n{fills}\n",
        include_str!("../../../examples/ctc.gf")
    ))
}

fn crf() -> Case {
    let fills = "#! fill tags: 0..K\n#! fill lengths: T..=T";
    let source = include_str!("../../../examples/crf.gf");
    Case::new(&format!("{source}#! grad loss: emissions transitions\n{fills}\n"))
}

fn sizes(lengths: &[(&str, i64)]) -> Bindings {
    lengths.iter().map(|&(name, length)| (name.into(), length)).collect()
}

/// The most that one more frame adds to a launch.
fn barriers_of_a_frame(case: &Case, lengths: &[(&str, i64)]) -> f64 {
    let model = case.fullest().unwrap();
    let program = compile_for_simulator(&model).unwrap();
    let [few, many] = [30, 40].map(|frames| {
        let inputs = case.inputs(&model, &sizes(&[lengths, &[("B", 1), ("T", frames)]].concat()));
        let launches = program.profile(&inputs.unwrap()).unwrap();
        launches.iter().map(|it| it.traffic.unwrap().barriers as f64).collect::<Vec<_>>()
    });
    many.iter().zip(few).map(|(many, few)| (many - few) / 10.0).fold(0.0, f64::max)
}

fn steps_in_registers(model: &Model, hint: (&str, i64)) -> usize {
    let hinted = model.with_hints(&sizes(&[hint])).unwrap();
    let schedule = hinted.emit(Stage::Schedule, Some(Target::Cuda { sm: 90 })).unwrap();
    schedule.matches("scan step in registers").count()
}

#[test]
fn a_frame_of_ctc_takes_one_barrier_each_way() {
    for case in [ctc(), Case::new(INTERLEAVED_CTC)] {
        for labels in [5, 50, 255] {
            assert_eq!(barriers_of_a_frame(&case, &[("C", 9), ("L", labels)]), 2.0, "{labels}");
            assert_eq!(steps_in_registers(&case.fullest().unwrap(), ("L", labels)), 2, "{labels}");
        }
    }
}

#[test]
fn both_steps_of_a_crf_stay_in_registers() {
    for tags in [5, 32, 64] {
        assert_eq!(steps_in_registers(&crf().fullest().unwrap(), ("K", tags)), 2, "{tags}");
        assert_eq!(barriers_of_a_frame(&crf(), &[("K", tags)]), 2.0, "{tags}");
    }
}

#[test]
fn the_halves_that_pytorch_runs_keep_their_steps_in_registers() {
    let (forward, backward) = ctc().forward().unwrap().split(&["loss"], &["logits"]).unwrap();
    for half in [forward, backward] {
        assert_eq!(steps_in_registers(&half, ("L", 255)), 1);
    }
}

#[test]
fn all_threads_of_a_step_get_the_same_zero_for_a_maximum() {
    let source = "gradfuse 1\ninput start: f64[64]\ninput x: f64[3, 64]
output y = scan(carry a = start, each e = x) { return a + 1 / amax(e) }";
    let zeros = |shape: &[usize]| {
        let values = [0.0, -0.0].into_iter().cycle().take(shape.iter().product());
        Tensor::from_values(DType::F64, shape, values).unwrap()
    };
    let inputs = [("start".into(), zeros(&[64])), ("x".into(), zeros(&[3, 64]))].into();
    let program = compile_for_simulator(&Model::from_text(source).unwrap()).unwrap();
    let y = program.run(&inputs).unwrap()["y"].values().map(|it| it.as_f64()).collect::<Vec<_>>();
    assert!(y[0].is_infinite() && y == [y[0]; 64], "{y:?}");
}

#[test]
fn a_reduction_stays_in_the_loop_where_its_operand_would_outgrow_the_sequences() {
    let case = Case::new(
        "gradfuse 1\ninput start: f32[S]\ninput x: f32[T, C]
last, y = scan(carry a = start, each e = x) { return a * 0.5 + sum(e), sum(a * a) }\noutput y",
    );
    let model = case.forward().unwrap();
    let inputs = case.inputs(&model, &sizes(&[("S", 4000), ("T", 400), ("C", 1)])).unwrap();
    assert!(compile_for_simulator(&model).unwrap().workspace_bytes(&inputs).unwrap() < 100_000);
}
