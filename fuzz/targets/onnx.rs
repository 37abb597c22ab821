//! Any file is refused, or is imported as a valid graph.

#![no_main]

use gradfuse_ir::Tensors;
use gradfuse_onnx::{ModelFile, Onnx};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    std::fs::write(&path, bytes).unwrap();
    let _ = Onnx::open(&path).and_then(|file| file.import(&Tensors::new()));
});
