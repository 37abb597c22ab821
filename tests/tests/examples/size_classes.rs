//! A model with open dims meets few variants, and each shape always meets the same.

use std::fs;

use gradfuse::{
    Bindings, Cache, DType, Device, Model, Options, Program, Target, Tensor, Tensors, inspect,
};
use gradfuse_tests::{Case, SIMULATOR, compare};
use tempfile::tempdir;

/// Each has one open dim, `N`, which is a state's length, a row's, a count of rows, or all that and the
/// last axis of 16-bit operands.
const SCAN: &str = "input start: f32[N]\ninput x: f32[4, N]
output y = scan(carry h = start, each e = x) { return tanh(h - mean(h)) + e }";
const ROWS: &str = "input x: f32[2, N]\noutput y = softmax(x)";
const PRODUCT: &str = "input x: f32[N, 4]\ninput w: f32[4, 2048]\noutput y = matmul(x, w)";
const ATTENTION: &str = "input q: f16[N, 8]\ninput k: f16[8, N]\ninput v: f16[N, 8]
output y = matmul(softmax(matmul(q, k)), v)";

struct Subject(Case, Model);

impl Subject {
    fn new(body: &str) -> Self {
        let case = Case::new(&format!("gradfuse 1\n{body}\n"));
        let model = case.forward().unwrap();
        Self(case, model)
    }

    fn inputs(&self, length: i64) -> Tensors {
        self.0.inputs(&self.1, &of_length(length)).unwrap()
    }

    fn run(&self, program: &Program, length: i64) -> Tensors {
        program.run(&self.inputs(length)).unwrap()
    }
}

fn of_length(length: i64) -> Bindings {
    [("N".into(), length)].into()
}

fn on(device: Device) -> Options {
    let mut options = Options::default();
    options.device = device;
    options
}

#[test]
fn two_hundred_lengths_compile_at_most_six_variants() {
    for (body, device) in [SCAN, ROWS, PRODUCT, ATTENTION]
        .map(|it| (it, Device::CudaSim))
        .into_iter()
        .chain([(ROWS, Device::Cpu)])
    {
        let (subject, folder, mut options) = (Subject::new(body), tempdir().unwrap(), on(device));
        options.cache = Some(Cache::new(folder.path(), u64::MAX));
        let program = subject.1.compile(&options).unwrap();
        // From 1 to 10,000, and it picks the variant as a run would.
        for length in (1..=200).map(|n| n + n * n * n / 816) {
            program.workspace_bytes(&subject.inputs(length)).unwrap();
        }
        let variants = fs::read_dir(&folder).unwrap().count();
        assert!((2..=6).contains(&variants), "{variants} on {device} for {body}");
    }
}

#[test]
fn a_shape_has_the_same_bits_whatever_ran_before_and_when_saved() {
    let host = "x86-64-v3".parse::<Target>().unwrap();
    for (body, device, target) in [
        (SCAN, Device::CudaSim, SIMULATOR),
        (ROWS, Device::CudaSim, SIMULATOR),
        (ROWS, Device::Cpu, host),
    ] {
        let (subject, folder, mut options) = (Subject::new(body), tempdir().unwrap(), on(device));
        options.cpu_level = if let Target::Cpu(level) = target { Some(level) } else { None };
        let path = folder.path().join("model.gfx");
        subject.1.compile_to(&path, Some(target)).unwrap();
        let saved = Program::load(&path, &options).unwrap();
        let [rising, falling] = [(); 2].map(|()| subject.1.compile(&options).unwrap());

        let lengths = [0, 1, 32, 33, 48, 49, 256, 257, 1024, 1025, 9000];
        let results = lengths.map(|length| subject.run(&rising, length));
        for (length, result) in lengths.into_iter().zip(results).rev() {
            assert_eq!(subject.run(&falling, length), result, "{length}");
            assert_eq!(subject.run(&saved, length), result, "{length}, saved");
            compare(&result, &subject.1.interpret(&subject.inputs(length)).unwrap(), false)
                .unwrap();
        }
    }
}

#[test]
fn hints_pick_the_classes_that_a_saved_program_adds() {
    let source = include_str!("../../../examples/ctc.gf");
    let (model, folder) = (Model::from_text(source).unwrap(), tempdir().unwrap());
    let listing = |model: &Model| {
        let path = folder.path().join("ctc.gfx");
        model.compile_to(&path, Some(SIMULATOR)).unwrap();
        inspect(&path).unwrap()
    };
    let plain = listing(&model);
    assert!(plain.contains("L <= 255\n") && !plain.contains("C <="), "{plain}");
    let hinted = listing(&model.with_hints(&[("C".into(), 30)].into()).unwrap());
    let [narrow, wide] = ["L <= 255, C <= 64\n", "L <= 255\n"].map(|it| hinted.find(it));
    assert!(narrow.is_some() && narrow < wide, "{hinted}");
}

#[test]
fn a_wrong_hint_changes_no_result_and_an_unknown_one_is_refused() {
    let subject = Subject::new(ROWS);
    for hint in [0, 5, 1 << 48] {
        let program =
            subject.1.with_hints(&of_length(hint)).unwrap().compile(&on(Device::CudaSim)).unwrap();
        for length in [3, 700] {
            let wanted = subject.1.interpret(&subject.inputs(length)).unwrap();
            compare(&subject.run(&program, length), &wanted, false).unwrap();
        }
    }
    let error = subject.1.with_hints(&[("M".into(), 5)].into()).unwrap_err().to_string();
    assert!(error.contains("no open dim `M`"), "{error}");
}

#[test]
fn a_class_that_the_graph_rules_out_is_left_out() {
    let subject = Subject::new(&format!("{ROWS}\nrequire N >= 5000, \"rows are long\""));
    let (folder, options) = (tempdir().unwrap(), on(Device::CudaSim));
    let path = folder.path().join("model.gfx");
    subject.1.compile_to(&path, Some(SIMULATOR)).unwrap();
    for program in [Program::load(&path, &options).unwrap(), subject.1.compile(&options).unwrap()] {
        let wanted = subject.1.interpret(&subject.inputs(6000)).unwrap();
        compare(&subject.run(&program, 6000), &wanted, false).unwrap();
        let error = program.run(&subject.inputs(10)).unwrap_err().to_string();
        assert!(error.contains("rows are long"), "{error}");
    }
}

#[test]
fn a_few_rows_pack_nothing_on_the_host() {
    let subject = Subject::new(
        "input x: f32[N, 40]\ninput w: f32[50, 40]\noutput y = x @ transpose(w, [1, 0])",
    );
    let (folder, options) = (tempdir().unwrap(), on(Device::Cpu));
    let path = folder.path().join("model.gfx");
    subject.1.with_hints(&of_length(1)).unwrap().compile_to(&path, None).unwrap();
    for program in [subject.1.compile(&options).unwrap(), Program::load(&path, &options).unwrap()] {
        for length in [0, 1, 2, 4, 5] {
            let inputs = subject.inputs(length);
            let labels = program.launches_for(&inputs).unwrap();
            assert_eq!(labels.iter().any(|it| it.starts_with("pack")), length > 4, "{labels:?}");
            let wanted = subject.1.interpret(&inputs).unwrap();
            compare(&program.run(&inputs).unwrap(), &wanted, false).unwrap();
        }
    }
}

#[test]
fn a_length_of_1_does_not_broadcast_or_hide_a_requirement() {
    let run = |body: &str| {
        let model = Model::from_text(&format!("gradfuse 1\ninput a: f32[2, N]\n{body}")).unwrap();
        let ones = |n| Tensor::from_values(DType::F32, &[2, n], vec![1.0; 2 * n]).unwrap();
        let inputs = [("a".into(), ones(1)), ("b".into(), ones(3))].into();
        model.compile(&on(Device::Cpu)).unwrap().run(&inputs).unwrap_err().to_string()
    };
    for body in
        ["input b: f32[2, M]\noutput y = a + b", "input b: f32[2, M]\noutput y = b + a[:, ::2]"]
    {
        assert!(run(body).contains("3"), "{}", run(body));
    }
    assert!(run("require N >= 2, \"two at least\"\noutput y = a").contains("two at least"));
}
