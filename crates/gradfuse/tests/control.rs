//! Branches, loops and computed dims from Rust.

use std::cell::Cell;

use gradfuse::{
    Builder, DType, Error, Model, Options, Tensor, Tensors, Tracer, Type, interruptible,
};

fn floats(values: &[f64]) -> Tensor {
    Tensor::from_values(DType::F32, &[values.len()], values.iter().copied()).unwrap()
}

fn model(body: &str) -> Model {
    Model::from_text(&format!("gradfuse 1\ninput x: f32[N]\n{body}")).unwrap()
}

fn x(values: &[f64]) -> Tensors {
    [("x".into(), floats(values))].into()
}

fn is_small(x: Tracer) -> Tracer {
    x.sum(&[0]).reshape(&[]).lt(10.0)
}

#[test]
fn a_built_loop_may_lengthen_its_carry() {
    let builder = Builder::new();
    let first = builder.input("x", Type::new(DType::F32, ["N"]));
    let results = builder.while_loop(is_small(first), &[first], |carries| {
        let twice = builder.concat(&[carries[0], carries[0]], 0)?;
        Ok(vec![is_small(twice), twice])
    });
    builder.output("y", results.unwrap()[0]);
    let program =
        Model::from_graph(builder.finish().unwrap()).unwrap().compile(&Options::default());
    let y = |values| program.as_ref().unwrap().run(&x(values)).unwrap().remove("y").unwrap();
    assert_eq!(y(&[3.0]), floats(&[3.0; 4]));
    assert_eq!(y(&[11.0, 1.0]), floats(&[11.0, 1.0]));
}

#[test]
fn a_loop_that_never_ends_is_interrupted() {
    let endless = model("output y = while(true, carry v = x) { return true, v + 1 }");
    let (program, iterations) = (endless.compile(&Options::default()).unwrap(), Cell::new(0));
    let has_had_enough = move || iterations.replace(iterations.get() + 1) == 100;
    let outcome = interruptible(has_had_enough, || program.run(&x(&[1.0])));
    assert_eq!(outcome, Err(Error::Interrupted));
}

#[test]
fn a_carry_that_changes_shape_has_no_gradient() {
    let body =
        "y = while(true, carry v: f32[K] = x) { return dim(K, i64) < 4, concat(v, v, axis=0) }
                output loss = sum(y)";
    let program = model(body).grad("loss", &["x"], "d").unwrap().compile(&Options::default());
    let error = program.unwrap().run(&x(&[1.0])).unwrap_err().to_string();
    assert!(error.contains("only if its carries keep their shapes"), "{error}");
}

#[test]
fn a_state_passes_through_a_branch() {
    let halving = model("output next_x = if(amax(x) > 1) { return x / 2 } else { return x }");
    let program = halving.compile(&Options::default()).unwrap();
    let mut state = program.state(&x(&[8.0, 2.0]), "next_").unwrap();
    (0..5).for_each(|_| _ = program.step(&mut state, &Tensors::new()).unwrap());
    assert_eq!(state.tensors(|_| true).unwrap(), x(&[1.0, 0.25]));
}
