//! Products of bytes take the integer instructions of each level.

use gradfuse::{CpuLevel, Model, Stage, Target};

const LAYER: &str = "gradfuse 1
input x: u8[M, 256]
input zero: u8[]
input scale: f32[]
input w: i8[256, 128]
output y = relu((f32(i32(x) - i32(zero)) * scale) @ (f32(w) * 0.01))";

#[test]
fn only_a_weight_of_seven_bits_takes_the_instruction_that_saturates() {
    for (greatest, takes_it) in [(64, true), (65, false)] {
        let values: Vec<_> = (0..256 * 128).map(|at| greatest - at % 100).collect();
        let layer =
            LAYER.replace("input w: i8[256, 128]", &format!("weight w: i8[256, 128] = {values:?}"));
        for level in [CpuLevel::Avx2, CpuLevel::Avx512] {
            let assembly =
                Model::from_text(&layer).unwrap().emit(Stage::Asm, Some(Target::Cpu(level)));
            assert_eq!(assembly.unwrap().contains("vpmaddubsw"), takes_it);
        }
    }
}

#[test]
fn each_level_has_its_instruction_and_none_that_saturates() {
    let model = Model::from_text(LAYER).unwrap();
    for (level, instruction, register) in [
        (CpuLevel::Avx2, "vpmaddwd", "ymm"),
        (CpuLevel::Avx2Vnni, "{vex}\tvpdpbusd", "ymm"),
        (CpuLevel::Avx512, "vpmaddwd", "zmm"),
        (CpuLevel::Avx512Vnni, "vpdpbusd", "zmm"),
    ] {
        let assembly = model.emit(Stage::Asm, Some(Target::Cpu(level))).unwrap();
        let is_product = |line: &str| line.contains(instruction) && line.contains(register);
        assert!(assembly.lines().any(is_product), "{} lacks {instruction}", level.name());
        assert!(!assembly.contains("vpmaddubsw") && !assembly.contains("vfmadd"));
    }
}
