//! What turns sound into a model's features: a built-in filterbank, or the user's own ONNX model.

use std::fmt;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Mutex;

use gradfuse_compiler::{DType, Error, Model, Program, Result, Tensor, Tensors, on_own_threads};
use itertools::Itertools;

use super::Surroundings;
use super::filterbank::Recipe;
use crate::checkpoint::digest;
use crate::stored::is_onnx;

#[derive(Clone, Debug)]
pub enum Features {
    BuiltIn(Recipe),
    File(PathBuf),
}

pub struct FrontEnd {
    /// Its runs take turns, since each may compile.
    program: Mutex<Program>,
    /// Each with its dtype and rank: the samples, and perhaps their count.
    inputs: Vec<(String, DType, usize)>,
    /// The features, and perhaps how many of their frames count.
    outputs: Vec<String>,
    bands: usize,
    /// Tells it from any other, in a checkpoint.
    pub identity: String,
    /// A message, if nothing says which features the model takes.
    pub doubt: Option<String>,
}

impl FromStr for Features {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let file = is_onnx(text.as_ref()).then(|| Self::File(text.into()));
        let found = Recipe::named(text).map(Self::BuiltIn).or(file);
        found.ok_or_else(|| invalid!("expected nemo, kaldi, wenet or an .onnx file"))
    }
}

impl FrontEnd {
    /// `input` is the name of the recognizer's input of features.
    pub fn new(
        asked: Option<&Features>,
        (input, bands): (&str, usize),
        rate: u32,
        surroundings: &Surroundings,
    ) -> Result<Self> {
        let known = match asked {
            Some(asked) => Some(asked.clone()),
            None => stated_recipe(input, surroundings)?.map(Features::BuiltIn),
        };
        let doubt = known.is_none().then(|| {
            format!(
                "nothing says which {bands} features the model takes, so it gets NeMo's log-mel; give \
                 --features nemo, kaldi, wenet or FILE.onnx"
            )
        });
        let (model, identity) = match known.unwrap_or(Features::BuiltIn(Recipe::Nemo)) {
            Features::BuiltIn(recipe) => (recipe.graph(rate, bands)?, format!("{recipe:?}")),
            Features::File(path) => load(&path)?,
        };
        let graph = model.graph();
        let inputs =
            graph.inputs().map(|(name, it)| (name.into(), graph.ty(it).dtype, graph.ty(it).rank()));
        let outputs = model.output_names().into_iter().map(String::from).collect();
        // It runs beside a step of training, which has the threads.
        let mut options = surroundings.options.clone();
        options.threads = Some(NonZeroUsize::MIN);
        let program = model.compile_lazily(&options)?.into();
        Ok(Self { program, inputs: inputs.collect(), outputs, bands, identity, doubt })
    }

    /// Gives a row for each band.
    pub fn apply(&self, samples: &[f32]) -> Result<Vec<Vec<f32>>> {
        let input = |(name, dtype, rank): &(String, DType, usize)| {
            let mut shape = vec![1; *rank];
            let tensor = match shape.last_mut().filter(|_| dtype.is_float()) {
                Some(last) => {
                    *last = samples.len();
                    Tensor::from_values(*dtype, &shape, samples.iter().map(|&it| f64::from(it)))
                }
                None => Tensor::from_values(*dtype, &shape, [samples.len() as i64]),
            };
            Ok((name.clone(), tensor?))
        };
        let inputs: Tensors = self.inputs.iter().map(input).collect::<Result<_>>()?;
        // A worker of the caller's pool must not take up another clip while it holds the lock.
        let run = || on_own_threads(|| self.program.lock().expect("no run panics").run(&inputs));
        let outputs = std::thread::scope(|scope| scope.spawn(run).join()).expect("no run panics");
        let outputs = outputs.map_err(|error| error.context("its features"))?;
        let outputs = self.outputs.iter().map(|name| &outputs[name]).collect_vec();
        let features = outputs.iter().find(|it| it.dtype().is_float());
        let features = features.ok_or_else(|| invalid!("--features: no output holds floats"))?;
        let (frames, [band_stride, frame_stride]) = match *features.shape() {
            [1, bands, frames] | [bands, frames] if bands == self.bands => (frames, [frames, 1]),
            [1, frames, bands] | [frames, bands] if bands == self.bands => (frames, [1, bands]),
            _ => {
                return Err(invalid!(
                    "--features: expected {} bands, got {}",
                    self.bands,
                    features.ty()
                ));
            }
        };
        let counted =
            outputs.iter().find(|it| it.dtype().is_integer()).and_then(|it| it.values().next());
        let frames = counted.map_or(frames, |it| (it.as_i64().max(0) as usize).min(frames));
        let values = features.values().map(|it| it.as_f64() as f32).collect_vec();
        ensure!(frames > 0, "it is too short to give any frames");
        let row =
            |band| (0..frames).map(|it| values[band * band_stride + it * frame_stride]).collect();
        Ok((0..self.bands).map(row).collect())
    }
}

fn load(path: &Path) -> Result<(Model, String)> {
    let (model, name) = (Model::load(path)?, path.display());
    let graph = model.graph();
    let floats = graph.inputs().filter(|&(_, it)| graph.ty(it).dtype.is_float()).count();
    ensure!(floats == 1, "{name}: expected one input of samples, and perhaps their count");
    let identity = digest(graph.weights().sorted_by_key(|it| it.0).map(|it| it.1.bytes()));
    Ok((model, identity))
}

/// The recipe that the model's settings, its metadata or the name of its input show.
fn stated_recipe(
    input: &str,
    Surroundings { file, companions, .. }: &Surroundings,
) -> Result<Option<Recipe>> {
    const EXTRACTOR: &str = "feature_extractor_type";
    let preprocessor = companions.preprocessor(false);
    if let Some(kind) = preprocessor.get::<String>(EXTRACTOR)? {
        let place = preprocessor.place(EXTRACTOR);
        ensure!(
            kind.starts_with("Parakeet"),
            "{place} is {kind}, which is not built in; give --features FILE.onnx"
        );
        return Ok(Some(Recipe::Nemo));
    }
    let kinds = [file.metadata("model_type"), companions.model.values["model_type"].as_str()];
    let kind = kinds.into_iter().flatten().join(" ").to_lowercase();
    let is = |names: &[&str]| names.iter().any(|name| kind.contains(name));
    Ok(match file.metadata("normalize_type") {
        // NeMo's recipe without its last step is not built in.
        Some(other) if other != "per_feature" => None,
        _ if is(&["nemo", "encdec", "parakeet"]) || input == "audio_signal" => Some(Recipe::Nemo),
        _ if is(&["zipformer"]) => Some(Recipe::Kaldi),
        _ if is(&["wenet"]) => Some(Recipe::Wenet),
        _ => None,
    })
}

impl fmt::Debug for FrontEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.identity)
    }
}
