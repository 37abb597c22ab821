//! Inputs that a program carries from step to step.
#![cfg(feature = "cuda-sim")]

use gradfuse::{DType, Device, Model, Options, Program, Tensor, Tensors};

fn compile(body: &str, device: Device) -> Program {
    let model = Model::from_text(&format!("gradfuse 1\ninput a: f32[N]\ninput b: f32[N]\n{body}"));
    let (model, mut options) = (model.unwrap(), Options::default());
    options.device = device;
    model.compile(&options).unwrap()
}

fn first(length: usize) -> Tensors {
    let values = |period| (0..length).map(move |at| (at % period) as f64);
    let tensor = |period| Tensor::from_values(DType::F32, &[length], values(period)).unwrap();
    [("a".into(), tensor(7)), ("b".into(), tensor(5))].into()
}

#[test]
fn steps_give_what_runs_do_wherever_the_old_values_are_read() {
    let bodies = [
        "output next_a = a + b\noutput next_b = b * 2",
        "output next_a = b + 1\noutput next_b = a + b",
        "output next_a = a + strided_slice(a, steps=[-1], axes=[0])\noutput next_b = b",
        "c = a + 1\noutput next_a = c\noutput next_b = b + a * reduce_max(c, axes=[0])",
    ];
    let places = [(Device::Cpu, 37), (Device::Cpu, (2 << 20) + 3), (Device::CudaSim, 1000)];
    for (body, (device, length)) in itertools::iproduct!(bodies, places) {
        let program = compile(&format!("{body}\nalias a with next_a, b with next_b"), device);
        let mut expected = first(length);
        let mut state = program.state(&expected, "next_").unwrap();
        for _ in 0..3 {
            assert!(program.step(&mut state, &Tensors::new()).unwrap().is_empty());
            let outputs = program.run(&expected).unwrap().into_iter();
            expected = outputs.map(|(name, it)| (name.replace("next_", ""), it)).collect();
        }
        assert!(state.tensors(|_| true).unwrap() == expected, "{body} on {device}");
    }
}

#[test]
fn an_update_is_in_place_unless_its_old_value_is_still_held() {
    let body = "output next_a = a + b\noutput total = sum(b, axes=[0])\nalias a with next_a";
    let program = compile(body, Device::Cpu);
    let (mut inputs, given) = (first(3), first(3));
    inputs.remove("b");
    let mut state = program.state(&inputs, "next_").unwrap();
    let mut step = || {
        assert!(program.step(&mut state, &given).unwrap().keys().eq(["total"]));
        state.tensors(|_| true).unwrap().remove("a").unwrap()
    };
    let address = step().bytes().as_ptr();
    let held = step();
    assert_eq!(held.bytes().as_ptr(), address);
    let values = |tensor: &Tensor| tensor.values().map(|it| it.as_f64()).collect::<Vec<_>>();
    assert_eq!((values(&step()), values(&held)), (vec![0.0, 4.0, 8.0], vec![0.0, 3.0, 6.0]));
}

#[test]
fn a_state_with_no_alias_still_advances() {
    let program = compile("output next_a = a + b\noutput next_b = b", Device::Cpu);
    let mut state = program.state(&first(3), "next_").unwrap();
    (0..2).for_each(|_| drop(program.step(&mut state, &Tensors::new()).unwrap()));
    let expected = Tensor::from_values(DType::F32, &[3], [0.0, 3.0, 6.0]).unwrap();
    assert_eq!(state.tensors(|_| true).unwrap()["a"], expected);
}

#[test]
fn a_state_needs_a_successor_of_its_type() {
    let program = compile("output next_a = cast(a, f64)", Device::Cpu);
    let error = program.state(&first(3), "next_").err().unwrap().to_string();
    assert_eq!(error, "input `a` is f32[N], but its successor `next_a` is f64[N]");
}
