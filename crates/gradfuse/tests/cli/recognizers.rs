//! Tiny recognizers, and samples that they can learn.

use std::f32::consts::TAU;
use std::fs;

use fastrand::Rng;
use gradfuse_onnx::proto::*;
use image::{DynamicImage, GrayImage, Luma};
use prost::Message;

use crate::Folder;
use crate::models::{attribute, declared, floats, graph, ints, list, node};

pub const LETTERS: &str = "abc";

/// A `doc_string`, which the reader does not declare.
const UNKNOWN_FIELD: &[u8] = b"\x32\x04kept";

fn random(name: &str, dims: &[i64], scale: f32) -> TensorProto {
    let mut random = Rng::with_seed(dims.iter().sum::<i64>() as u64);
    let values = (0..dims.iter().product()).map(|_| scale * (random.f32() - 0.5));
    floats(name, dims, &values.collect::<Vec<_>>())
}

fn entry(key: &str, value: impl ToString) -> StringStringEntryProto {
    StringStringEntryProto { key: key.into(), value: value.to_string() }
}

fn texts(count: usize) -> impl Iterator<Item = String> {
    let mut random = Rng::with_seed(count as u64);
    (0..count).map(move |_| {
        (0..random.usize(1..5))
            .map(|_| random.choice(LETTERS.as_bytes()).map(|&it| it as char).unwrap())
            .collect()
    })
}

/// Each letter is a bar of its own height, with a gap after it.
pub fn picture(text: &str) -> GrayImage {
    GrayImage::from_fn(8 * text.len() as u32 + 8, 8, |x, y| {
        let letter = text.as_bytes().get(x as usize / 8).filter(|_| x % 8 < 4);
        Luma([if letter.is_some_and(|it| y / 2 == u32::from(it - b'a')) { 0 } else { 255 }])
    })
}

impl Folder {
    /// Has `ocr.onnx`, which ends in a softmax and has a weight in a Constant node, and listings.
    pub fn for_images(batch: &str) -> Self {
        let folder = Self::new();
        let head = random("", &[8, 5], 0.5);
        let head =
            AttributeProto { t: Some(head.into()), ..attribute("value", AttributeType::Tensor) };
        let nodes = [
            node("Constant", "", "head", &[head]),
            node("Conv", "x filters", "seen", &[ints("strides", &[8, 4])]),
            node("BatchNormalization", "seen scale shift mean variance", "normal", &[]),
            node("Mul", "normal gain", "gained", &[]),
            node("Tanh", "gained", "active", &[]),
            node("Squeeze", "active axes", "line", &[]),
            node("Transpose", "line", "frames", &[ints("perm", &[0, 2, 1])]),
            node("MatMul", "frames head", "logits", &[]),
            node("Softmax", "logits", "y", &[]),
        ];
        let scale = TensorProto {
            raw_data: <_>::default(),
            float_data: vec![1.0; 8],
            ..floats("scale", &[8], &[])
        };
        let weights = [
            random("filters", &[8, 3, 8, 4], 0.1),
            scale,
            floats("shift", &[8], &[0.0; 8]),
            floats("mean", &[8], &[0.1; 8]),
            floats("variance", &[8], &[2.0; 8]),
            floats("gain", &[1], &[0.5]),
            list("axes", &[2]),
        ];
        let graph = graph(&format!("{batch} 3 8 W"), &nodes, &weights);
        folder.save_model("ocr.onnx", graph, vec![entry("character", "a\nb\nc")]);
        folder.list_samples("png", |name, text| {
            let grey = DynamicImage::from(picture(text));
            let image = if text.len() % 2 == 0 { grey.to_rgba8().into() } else { grey };
            image.save(folder.path(name)).unwrap();
        });
        folder
    }

    /// Has `asr.onnx`, with a mask and with weights in two files beside it, `vocab.json` and listings.
    pub fn for_sound() -> Self {
        let folder = Self::new();
        let external = |file: &str, tensor: TensorProto| {
            folder.write(file, [&[7; 64], &tensor.raw_data[..]].concat());
            let external_data = vec![entry("location", file), entry("offset", 64)];
            let data_location = DataLocation::External.into();
            TensorProto { raw_data: <_>::default(), external_data, data_location, ..tensor }
        };
        let nodes = [
            node("CastLike", "mask x", "kept", &[]),
            node("Mul", "x kept", "masked", &[]),
            node("Unsqueeze", "masked axes", "channel", &[]),
            node("Conv", "channel front.filters", "heard", &[ints("strides", &[80])]),
            node("Tanh", "heard", "active", &[]),
            node("Transpose", "active", "frames", &[ints("perm", &[2, 0, 1])]),
            node("MatMul", "frames front.mix", "mixed", &[]),
            node("MatMul", "mixed head", "scores", &[]),
            node("Add", "scores bias", "y", &[]),
        ];
        let weights = [
            external("one.bin", random("front.filters", &[8, 1, 80], 0.3)),
            random("front.mix", &[8, 8], 1.0),
            external("two.bin", random("head", &[8, 5], 0.5)),
            floats("bias", &[5], &[0.0; 5]),
            list("axes", &[1]),
        ];
        let mut graph = graph("N T", &nodes, &weights);
        graph.input.push(declared("mask", DataType::Int64, "N T"));
        folder.save_model("asr.onnx", graph, Vec::new());
        folder.write("vocab.json", r#"{"<pad>": 0, "|": 1, "A": 2, "B": 3, "C": 4}"#);
        folder.list_samples("wav", |name, text| folder.speak(name, text));
        folder
    }

    /// Each letter is a tone of 5 ms with a silence after it, in stereo at 48 kHz.
    fn speak(&self, name: &str, text: &str) {
        let sample_format = hound::SampleFormat::Float;
        let spec =
            hound::WavSpec { channels: 2, sample_rate: 48_000, bits_per_sample: 32, sample_format };
        let mut writer = hound::WavWriter::create(self.path(name), spec).unwrap();
        for letter in text.bytes() {
            for at in (0..480).flat_map(|at| [at; 2]) {
                let turns = f32::from(2 + letter - b'a') * at as f32 / 240.0;
                writer.write_sample(if at < 240 { (TAU * turns).sin() } else { 0.0 }).unwrap();
            }
        }
    }

    fn save_model(
        &self,
        name: &str,
        graph: GraphProto,
        metadata_props: Vec<StringStringEntryProto>,
    ) {
        let opset_import = vec![OperatorSetIdProto { domain: String::new(), version: 17 }];
        let model =
            ModelProto { graph: Some(graph), opset_import, metadata_props, functions: vec![] };
        self.write(name, [UNKNOWN_FIELD, &model.encode_to_vec()].concat());
    }

    fn list_samples(&self, extension: &str, save: impl Fn(&str, &str)) {
        fs::create_dir(self.path("data")).unwrap();
        for (set, count) in [("train", 50), ("valid", 12)] {
            let lines = texts(count).enumerate().map(|(number, text)| {
                let name = format!("data/{set}{number}.{extension}");
                save(&name, &text);
                format!("{name}\t{text}\n")
            });
            self.write(&format!("{set}.tsv"), lines.collect::<String>());
        }
    }
}
