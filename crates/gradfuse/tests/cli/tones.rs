//! A speech model that is already trained: it gives class `c` for a tone of `c + 1` turns a frame.

use std::f32::consts::TAU;

use gradfuse_onnx::proto::*;
use itertools::iproduct;

use crate::Folder;
use crate::models::{declared, floats, graph, ints, list, node, save};

const FRAME: usize = 16;
const CLASSES: usize = 6;

/// The blank is class 0.
pub const VOCABULARY: &str = r#"{"<pad>": 0, "<s>": 1, "|": 2, "a": 3, "b": 4, "c": 5}"#;

fn wave(class: usize, phase: f32) -> impl Iterator<Item = f32> {
    (0..FRAME).map(move |at| (TAU * ((class + 1) * at) as f32 / FRAME as f32 + phase).sin())
}

/// From `signal` to `logits`, as `[batch, frames, classes]`, and then through `last`.
pub fn model(dims: &str, signal: &str, last: &[NodeProto]) -> GraphProto {
    let filters = iproduct!(0..CLASSES, [0.0, TAU / 4.0]).flat_map(|(it, phase)| wave(it, phase));
    let head = iproduct!(0..2 * CLASSES, 0..CLASSES).map(|(a, b)| f32::from(a / 2 == b) / 16.0);
    let weights = [
        floats("filters", &[2 * CLASSES as i64, 1, FRAME as i64], &filters.collect::<Vec<_>>()),
        floats("head", &[2 * CLASSES as i64, CLASSES as i64], &head.collect::<Vec<_>>()),
        list("axes", &[1]),
    ];
    let nodes = [
        node("Unsqueeze", &format!("{signal} axes"), "channel", &[]),
        node("Conv", "channel filters", "heard", &[ints("strides", &[FRAME as i64])]),
        node("Mul", "heard heard", "energy", &[]),
        node("Transpose", "energy", "frames", &[ints("perm", &[0, 2, 1])]),
        node("MatMul", "frames head", "logits", &[]),
    ];
    graph(dims, &[&nodes, last].concat(), &weights)
}

/// It takes 12 frames, and fills what its mask hides with the tone of `c`.
pub fn with_mask() -> GraphProto {
    let mut graph = model(&format!("N {}", 12 * FRAME), "filled", &[]);
    let filler: Vec<_> = (0..12).flat_map(|_| wave(5, 0.0)).collect();
    graph.initializer.push(floats("filler", &[filler.len() as i64], &filler));
    graph.input.push(declared("mask", DataType::Bool, &format!("N {}", 12 * FRAME)));
    // A mask that hides nothing flips the classes, so that a wrong one shows in any frame.
    let first = [
        node("Where", "mask x filler", "masked", &[]),
        node("CastLike", "mask x", "kept", &[]),
        node("ReduceMin", "kept", "is_full", &[ints("axes", &[1])]),
        node("Mul", "is_full filler", "noise", &[]),
        node("Sum", "masked noise noise", "filled", &[]),
    ];
    graph.node.splice(..0, first);
    graph
}

impl Folder {
    /// Has `tones.onnx` and `vocab.json`.
    pub fn for_tones(graph: &GraphProto) -> Self {
        let folder = Self::new();
        save(graph, 17, &folder.path("tones.onnx"));
        folder.write("vocab.json", VOCABULARY);
        folder
    }

    /// Each digit of `classes` is a frame.
    pub fn play(&self, name: &str, classes: &str, sample_rate: u32) {
        let sample_format = hound::SampleFormat::Float;
        let spec = hound::WavSpec { channels: 1, sample_rate, bits_per_sample: 32, sample_format };
        let mut writer = hound::WavWriter::create(self.path(name), spec).unwrap();
        let samples = classes.bytes().flat_map(|digit| wave(usize::from(digit - b'0'), 0.0));
        samples.for_each(|sample| writer.write_sample(sample).unwrap());
    }
}
