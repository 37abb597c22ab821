//! Writes the file tests and the workloads, expanded, for `gpu_check.py`.
//!
//! Each becomes a folder with `model.gf`, `samples.safetensors` and `case.json`. A workload also has
//! the forward and backward graphs that training would run, under `fixed` and `open`.

use std::path::{Path, PathBuf};
use std::{env, fs};

use gradfuse::{Bindings, Model, Result, Tensor, Tensors, write_safetensors};
use gradfuse_tests::Case;
use itertools::{Itertools, chain};
use serde_json::{Map, json};

/// An input is stored up to this many elements, and the script repeats them to fill its shape. A
/// prime keeps neighbouring rows different.
const PERIOD: usize = 8191;

fn main() -> Result<()> {
    let root = PathBuf::from(env::args_os().nth(1).expect("the folder to write"));
    let workloads = Case::all_in("workloads");
    for case in &workloads {
        let (small, full) = case.runs().into_iter().collect_tuple().expect("two runs");
        for (size, lengths) in [("small", small), ("full", full)] {
            let folder = root.join("workloads").join(size).join(&case.name);
            export(case, &case.fullest()?.with_dims(&lengths)?, &lengths, &folder)?;
            let open = case.forward()?;
            export_passes(case, &open.with_dims(&lengths)?, &folder.join("fixed"))?;
            export_passes(case, &open, &folder.join("open"))?;
        }
    }
    // Each run costs a compilation, so most cases bring only their largest.
    let largest = Case::all_in("files").into_iter().map(|case| (case, 1));
    let all = Case::all_in("tests/gpu/shapes").into_iter().map(|case| (case, usize::MAX));
    for (case, count) in chain(largest, all) {
        let open = case.fullest()?;
        for lengths in case.runs().iter().rev().take(count) {
            let run = lengths.iter().map(|(dim, length)| format!("{dim}={length}")).join(",");
            let folder = root.join("cases").join(&case.name).join(run);
            export(&case, &open.with_dims(lengths)?, lengths, &folder.join("fixed"))?;
            if !lengths.is_empty() {
                export(&case, &open, lengths, &folder.join("open"))?;
            }
        }
    }
    Ok(())
}

fn export_passes(case: &Case, model: &Model, folder: &Path) -> Result<()> {
    let (of, wrt) = case.derivatives().next().expect("a workload has a gradient");
    let (forward, backward) = model.split(&[of], &wrt)?;
    fs::create_dir_all(folder).unwrap();
    forward.save(folder.join("forward.gf"))?;
    backward.save(folder.join("backward.gf"))
}

fn export(case: &Case, model: &Model, lengths: &Bindings, folder: &Path) -> Result<()> {
    let inputs = case.inputs(model, lengths)?;
    let shapes: Map<_, _> =
        inputs.iter().map(|(name, input)| (name.clone(), json!(input.shape()))).collect();
    let facts = json!({ "shapes": shapes, "exact": case.is_exact(), "fails": case.failure() });
    let sample = |(name, input): (String, Tensor)| {
        let length = input.len().min(PERIOD);
        Ok((name, Tensor::from_values(input.dtype(), &[length], input.values().take(length))?))
    };
    let samples = inputs.into_iter().map(sample).collect::<Result<Tensors>>()?;

    fs::create_dir_all(folder).unwrap();
    fs::write(folder.join("case.json"), facts.to_string()).unwrap();
    write_safetensors(folder.join("samples.safetensors"), &samples)?;
    model.save(folder.join("model.gf"))
}
