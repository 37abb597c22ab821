//! Every op, on operands and attributes drawn at random, is read or refused but never panics.

use fastrand::Rng;
use gradfuse_onnx::proto::{AttributeProto, TensorProto};

use crate::attributes::{float, text};
use crate::import;
use crate::models::*;

const TRIES: usize = 30;

const INTEGERS: [i64; 12] = [0, 0, 1, 1, 1, 2, 3, -1, -1, -7, i64::MAX, i64::MIN];

fn integers(rng: &mut Rng) -> Vec<i64> {
    (0..rng.usize(..5)).map(|_| rng.choice(INTEGERS).unwrap()).collect()
}

fn operand(rng: &mut Rng, name: &str) -> TensorProto {
    let shape: Vec<_> = (0..rng.usize(..5)).map(|_| rng.choice([0, 1, 1, 2, 2]).unwrap()).collect();
    let count = shape.iter().product::<i64>() as usize;
    let integer = |rng: &mut Rng| rng.choice(INTEGERS).unwrap();
    match rng.u8(..3) {
        0 => list(name, &integers(rng)),
        1 => TensorProto { dims: shape, ..list(name, &vec![integer(rng); count]) },
        _ => floats(
            name,
            &shape,
            &vec![rng.choice([0.0, 2.0, -1.5, 1e30, f32::NAN]).unwrap(); count],
        ),
    }
}

fn attributes(rng: &mut Rng) -> Vec<AttributeProto> {
    let mut all = vec![
        text(
            "equation",
            rng.choice(["...", "ab,b", "a...->...a", ",->", "é,..", "a,a,b->bb"]).unwrap(),
        ),
        text("mode", rng.choice(["reflect", "wrap", "linear", "CRD"]).unwrap()),
        float("alpha", 0.0),
    ];
    let numbers = "axis batch_dims blocksize end group hidden_size num_groups num_outputs start to";
    all.extend(numbers.split(' ').map(|name| int(name, rng.choice(INTEGERS).unwrap())));
    let lists = "axes dilations kernel_shape output_shape pads perm split strides";
    all.extend(lists.split(' ').map(|name| ints(name, &integers(rng))));
    all.retain(|_| rng.u8(..3) == 0);
    all
}

#[test]
fn no_node_makes_the_reader_panic() {
    let manual = include_str!("../../../../docs/onnx.md");
    let rows =
        manual.split("\n## ").nth(1).unwrap().lines().filter_map(|row| row.split('|').nth(2));
    let (mut rng, mut read) = (Rng::with_seed(4), 0);
    for op in rows.skip(2).flat_map(|cell| cell.trim().split(", ")) {
        for _ in 0..TRIES {
            let weights = ["a", "b", "c"].map(|name| operand(&mut rng, name));
            let names = ["x", "x", "a", "b", "c", "shape", ""];
            let inputs: Vec<_> = (0..rng.usize(..5)).map(|_| rng.choice(names).unwrap()).collect();
            let outputs = rng.choice(["y", "y", "y z", ""]).unwrap();
            let attributes = if rng.bool() { attributes(&mut rng) } else { vec![] };
            let nodes = [
                node("Shape", "x", "shape", &[]),
                node(op, &inputs.join(" "), outputs, &attributes),
            ];
            let dims = rng.choice(["", "T", "2 2", "B 2 T", "1 2 H 2", "0 1"]).unwrap();
            let (model, opset) = (graph(dims, &nodes, &weights), rng.choice([9, 12, 29]).unwrap());
            let outcome = std::panic::catch_unwind(|| import(&model, opset).is_ok());
            read += usize::from(outcome.unwrap_or_else(|_| panic!("opset {opset}: {model:?}")));
        }
    }
    assert!(read > TRIES, "only {read} were valid");
}
