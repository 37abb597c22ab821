//! What the two Paddle fuzzers share. A case is a program, a line of `weights`, and the weights' file.

use gradfuse_ir::Tensors;
use gradfuse_paddle::{Files, ModelFile, Paddle};

const PARTING: &[u8] = b"\nweights\n";

pub fn import(name: &str, bytes: &[u8]) {
    let folder = tempfile::tempdir().unwrap();
    let files = Files::find(&folder.path().join(name)).unwrap();
    let parting = bytes.windows(PARTING.len()).position(|it| it == PARTING);
    let (program, weights) = bytes.split_at(parting.unwrap_or(bytes.len()));
    std::fs::write(&files.program, program).unwrap();
    std::fs::write(&files.parameters, weights.strip_prefix(PARTING).unwrap_or_default()).unwrap();
    let _ = Paddle::open(&files).and_then(|model| model.import(&Tensors::new()));
}
