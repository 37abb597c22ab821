//! Tests on the graphs under examples/ and in the manual.

mod alignments;
mod crf;
mod launches;
mod lean;
mod locations;
mod manual;
mod quantized;
mod repeats;
mod setup;
mod size_classes;
mod stages;

use gradfuse::{CpuLevel, Target};
use gradfuse_tests::Case;

/// Never the host's, so that every machine gives the same text.
const AVX2: Target = Target::Cpu(CpuLevel::Avx2);
const GPU: Target = Target::Cuda { sm: 90 };

/// A core op's example, with the gradient that training needs and then the lines of `header`.
fn core_op(name: &str, header: &[&str]) -> Case {
    let usual: &[&str] = match name {
        "ctc" => &[
            "grad loss: logits",
            "fill labels: 1..C",
            "fill logit_lengths: L..=T",
            "fill label_lengths: 0..=L",
        ],
        "strided_slice" => &["grad odd_frames: x"],
        "rms_norm" => &["grad y: x scale"],
        _ => &["grad y: x scale bias"],
    };
    Case::example(name, &[usual, header].concat())
}
