//! The files that Hugging Face keeps beside a model, and that say how to feed it and read it.

use std::path::{Path, PathBuf};

use gradfuse_compiler::Result;
use itertools::Itertools;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::text_file;

/// A JSON file of settings. One that is absent has none.
#[derive(Default)]
pub struct Settings {
    pub path: PathBuf,
    pub values: Value,
}

pub struct Companions {
    pub model: Settings,
    pub preprocessor: Settings,
    pub tokenizer: Settings,
    pub added_tokens: Settings,
    /// An alphabet, for a model that is given none.
    pub alphabet: Option<PathBuf>,
}

impl Companions {
    /// Looks beside the model, above its folder if that is `onnx`, and beside a given alphabet.
    pub fn find(model: &Path, alphabet: Option<&Path>) -> Result<Self> {
        let folder = model.with_file_name("");
        let is_nested = folder.join(".").canonicalize().is_ok_and(|it| it.ends_with("onnx"));
        let above = is_nested.then(|| folder.join(".."));
        let of_alphabet = alphabet.map(|it| it.with_file_name(""));
        let for_model = [Some(&folder), above.as_ref(), of_alphabet.as_ref()];
        let for_tokens = [of_alphabet.as_ref(), Some(&folder), above.as_ref()];
        let first = |folders: [Option<&PathBuf>; 3], names: &[&str]| {
            let paths = folders.into_iter().flatten().cartesian_product(names);
            paths.map(|(folder, name)| folder.join(name)).find(|path| path.is_file())
        };
        let read =
            |folders, names| first(folders, names).map_or(Ok(<_>::default()), Settings::read);
        let mut preprocessor =
            read(for_model, &["preprocessor_config.json", "processor_config.json"])?;
        let mut parts = ["feature_extractor", "image_processor"].into_iter();
        if let Some(part) = parts.find(|&it| preprocessor.values[it].is_object()) {
            preprocessor.values = preprocessor.values[part].take();
        }
        Ok(Self {
            // Any program may have a file of this name, in any dialect.
            model: read(for_model, &["config.json"]).unwrap_or_default(),
            preprocessor,
            tokenizer: read(for_tokens, &["tokenizer_config.json"])?,
            added_tokens: read(for_tokens, &["added_tokens.json"])?,
            alphabet: first(for_model, &["vocab.json", "tokens.txt"]),
        })
    }

    /// Those of the files of settings that exist.
    pub fn paths(&self) -> Vec<PathBuf> {
        let all = [&self.model, &self.preprocessor, &self.tokenizer, &self.added_tokens];
        all.into_iter().filter(|it| !it.values.is_null()).map(|it| it.path.clone()).collect()
    }
}

impl Settings {
    fn read(path: PathBuf) -> Result<Self> {
        let values = serde_json::from_str(&text_file::read(&path)?);
        let values = values.map_err(|it| invalid!("{}: expected JSON: {it}", path.display()))?;
        Ok(Self { path, values })
    }

    /// `key` may lead into an object, as `size/height` does. A null counts as absent.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let value = self.values.pointer(&format!("/{key}")).cloned().unwrap_or_default();
        serde_json::from_value(value).map_err(|it| invalid!("{}: {it}", self.place(key)))
    }

    pub fn place(&self, key: &str) -> String {
        format!("`{key}` in {}", self.path.display())
    }
}
