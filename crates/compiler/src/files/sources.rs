//! Which files a model is read from, so that no output replaces one.

use std::path::{Path, PathBuf};

use gradfuse_ir::Result;
use gradfuse_onnx::Onnx;
use gradfuse_paddle::Files;
use gradfuse_runtime::files::ensure_apart;

use super::{Format, naming, parse_graph};

/// Refuses an output that is the model, a file of its weights, or one of `others`.
pub fn ensure_spares(output: &Path, model: &Path, others: &[&Path]) -> Result<()> {
    if !output.is_file() {
        return Ok(());
    }
    ensure_apart(output, others.iter().chain([&model]))?;
    ensure_apart(output, weights_files(model)?)
}

fn weights_files(model: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    match Format::of_model(model) {
        Ok(Format::Text) => drop(parse_graph(model, |file| files.push(file.into()))?),
        Ok(Format::Onnx) => files = naming(model, || Onnx::open(model))?.data_files(),
        Ok(Format::Paddle) => {
            let Files { program, parameters, .. } = Files::find(model)?;
            files = vec![program, parameters];
        }
        // A compiled program holds its weights.
        Err(_) => {}
    }
    Ok(files)
}
