//! PaddleOCR's `inference.yml`, which holds a recognizer's alphabet and its preprocessing.

use std::path::{Path, PathBuf};

use gradfuse_compiler::{Error, Result};
use serde::Deserialize;
use serde_json::json;
use serde_norway::{Mapping, Value};

use crate::text_file;

pub const NAME: &str = "inference.yml";

const DECODER: &str = "CTCLabelDecode";

#[derive(Clone)]
pub struct InferenceYml {
    pub path: PathBuf,
    text: String,
    document: Value,
    pub characters: Option<Vec<String>>,
    pub picture: PictureSettings,
}

#[derive(Clone, Default, PartialEq)]
pub struct PictureSettings {
    pub is_rgb: bool,
    pub channels: Option<u16>,
    pub height: Option<u16>,
    pub min_width: Option<u16>,
    /// For values between 0 and 1. Empty for PaddleOCR's usual 0.5.
    pub mean: Vec<f32>,
    pub std: Vec<f32>,
}

/// A list's entries are taken as they are written, so that `- 1` and `- ~` are characters.
#[derive(Deserialize)]
struct Literal {
    #[serde(rename = "PostProcess", default)]
    post_process: PostProcess,
}

#[derive(Default, Deserialize)]
struct PostProcess {
    name: Option<String>,
    character_dict: Option<Vec<String>>,
}

impl InferenceYml {
    pub fn read(path: &Path) -> Result<Self> {
        let text = text_file::read(path)?;
        Self::parse(path, text).map_err(|error| error.context(path.display()))
    }

    /// A model's `own` file if it states these settings, or else one that does.
    pub fn stating(own: Option<&Self>, picture: &PictureSettings) -> Result<Self> {
        if let Some(own) = own.filter(|it| it.picture == *picture) {
            return Ok(own.clone());
        }
        let PictureSettings { is_rgb, channels, height, min_width, mean, std } = picture;
        let mut steps = vec![
            json!({"DecodeImage": {"channel_first": false, "img_mode": if *is_rgb { "RGB" } else { "BGR" }}}),
            json!({"RecResizeImg": {"image_shape": [channels, height, min_width]}}),
        ];
        steps.extend(
            (!mean.is_empty()).then(|| json!({"NormalizeImage": {"mean": mean, "std": std}})),
        );
        let mut document = own.map_or(Value::Null, |it| it.document.clone());
        document["PreProcess"]["transform_ops"] =
            serde_norway::to_value(steps).map_err(unwritable)?;
        document["PostProcess"]["name"] = DECODER.into();
        Self::parse(NAME.as_ref(), serde_norway::to_string(&document).map_err(unwritable)?)
    }

    pub fn parse(path: &Path, text: String) -> Result<Self> {
        let malformed = |error| invalid!("expected PaddleOCR's settings in YAML: {error}");
        let document: Value = serde_norway::from_str(&text).map_err(malformed)?;
        let Literal { post_process } = serde_norway::from_str(&text).map_err(malformed)?;
        if let Some(name) = post_process.name.filter(|it| !it.eq_ignore_ascii_case(DECODER)) {
            return Err(invalid!("its PostProcess is {name}, so the model is no CTC recognizer"));
        }
        let characters = post_process.character_dict;
        if let Some(at) = characters.iter().flatten().position(String::is_empty) {
            return Err(invalid!(
                "entry {} of `character_dict` is empty; put it in quotes",
                at + 1
            ));
        }
        let steps = Option::<Vec<Mapping>>::deserialize(&document["PreProcess"]["transform_ops"]);
        let mut picture = PictureSettings::default();
        for (name, step) in steps.map_err(malformed)?.iter().flatten().flatten() {
            let name = name.as_str().unwrap_or_default();
            picture.follow(name, step).map_err(|error| error.context(format!("`{name}`")))?;
        }
        Ok(Self { path: path.into(), text, document, characters, picture })
    }

    /// The file's text with this alphabet, or with none.
    pub fn with_characters(&self, characters: Option<&[String]>) -> Result<String> {
        const PLACE: &str = "gradfuse/characters";
        if self.characters.as_deref() == characters {
            return Ok(self.text.clone());
        }
        let mut document = self.document.clone();
        document["PostProcess"]["character_dict"] =
            characters.map_or(Value::Null, |_| PLACE.into());
        let text = serde_norway::to_string(&document).map_err(unwritable)?;
        let characters = characters.unwrap_or_default();
        // PaddleOCR reads YAML 1.1, in which a bare `=` or `y` is no text. So all are quoted.
        let quoted = |it: &String| format!("\n  - '{}'", it.replace('\'', "''"));
        Ok(text.replace(&format!(" {PLACE}"), &characters.iter().map(quoted).collect::<String>()))
    }
}

fn unwritable(error: serde_norway::Error) -> Error {
    invalid!("{NAME}: {error}")
}

impl PictureSettings {
    fn follow(&mut self, name: &str, step: &Value) -> Result<()> {
        let malformed = |error| invalid!("{error}");
        match name {
            "DecodeImage" => {
                self.is_rgb =
                    step["img_mode"].as_str().is_some_and(|it| it.eq_ignore_ascii_case("RGB"));
            }
            "RecResizeImg" if step["padding"] != false => {
                let [channels, height, width] =
                    <[u16; 3]>::deserialize(&step["image_shape"]).map_err(malformed)?;
                ensure!((1..=1024).contains(&height), "expected a height up to 1024, got {height}");
                (self.channels, self.height, self.min_width) =
                    (Some(channels), Some(height), Some(width));
            }
            "NormalizeImage" => {
                let scale = &step["scale"];
                let is_usual = scale.is_null()
                    || scale.as_f64().is_some_and(|it| (255.0 * it - 1.0).abs() < 1e-4)
                    || scale
                        .as_str()
                        .is_some_and(|it| ["1./255.", "1.0/255.0", "1/255"].contains(&it));
                ensure!(is_usual, "only the scale 1./255. is supported");
                self.mean = Vec::deserialize(&step["mean"]).map_err(malformed)?;
                self.std = Vec::deserialize(&step["std"]).map_err(malformed)?;
            }
            "KeepKeys" | "ToCHWImage" => {}
            _ if name.ends_with("LabelEncode") => {}
            _ => {
                return Err(invalid!(
                    "this step is not supported; remove it, and give --height and such flags"
                ));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TEXT: &str = "Global:\n  model_name: rec\nPreProcess:\n  transform_ops:\n  - DecodeImage:\n      \
        img_mode: RGB\n  - MultiLabelEncode: null\n  - RecResizeImg:\n      image_shape: [3, 32, 100]\n\
        PostProcess:\n  name: CTCLabelDecode\n  character_dict:\n  - 1\n  - ''''\n  - ~\n  - \u{3000}\n";

    fn parsed(text: &str) -> Result<InferenceYml> {
        InferenceYml::parse(NAME.as_ref(), text.into())
    }

    #[test]
    fn entries_are_characters_whatever_yaml_would_make_of_them() {
        let InferenceYml { characters, picture, .. } = parsed(TEXT).unwrap();
        assert_eq!(characters.unwrap(), ["1", "'", "~", "\u{3000}"]);
        assert_eq!(
            (picture.is_rgb, picture.height, picture.min_width),
            (true, Some(32), Some(100))
        );
    }

    #[test]
    fn a_new_alphabet_is_quoted_and_the_rest_stays() {
        let characters = ["=", "'", "\\", "#", "ա"].map(String::from);
        let text = parsed(TEXT).unwrap().with_characters(Some(&characters)).unwrap();
        assert!(text.contains("  - '='\n") && text.contains("model_name: rec"), "{text}");
        assert_eq!(parsed(&text).unwrap().characters.unwrap(), characters);
    }

    #[test]
    fn what_cannot_be_followed_is_refused() {
        for (old, new, words) in [
            ("CTCLabelDecode", "DBPostProcess", "no CTC recognizer"),
            ("RecResizeImg", "SVTRRecResizeImg", "`SVTRRecResizeImg`: this step"),
            ("- ~", "- #", "entry 3 of `character_dict` is empty"),
        ] {
            let message = parsed(&TEXT.replace(old, new)).err().unwrap().to_string();
            assert!(message.contains(words), "{message}");
        }
    }
}
