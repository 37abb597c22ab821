//! Makes the result of training say how it is fed and read.

use gradfuse_compiler::Result;

use crate::inference_yml::{self, InferenceYml};
use crate::media::Medium;
use crate::recognizer::{CHARACTER, Recognizer};
use crate::stored::Stored;

/// A Paddle model always gets its alphabet, since its folder must hold all that it needs. An ONNX model
/// gets one that `is_new`, and then the preprocessing of any `inference.yml` that held the old one.
pub fn label(mut recognizer: Recognizer, is_new: bool) -> Result<Recognizer> {
    let Recognizer { file, network, alphabet, companions, .. } = &mut recognizer;
    let (characters, own) = (alphabet.paddle_characters(), companions.yml.as_ref());
    let yml = match &network.medium {
        Medium::Picture(picture) => Some(InferenceYml::stating(own, &picture.stated())?),
        Medium::Sound(_) => None,
    };
    *file = match (&*file, yml, characters) {
        (Stored::Onnx(_), ..) if !is_new => return Ok(recognizer),
        (Stored::Onnx(file), yml, characters) => {
            let lines = characters.map_or_else(|| alphabet.numbered(), |it| it.join("\n"));
            let file = file.with_metadata(CHARACTER, &lines)?;
            Stored::Onnx(match yml.filter(|_| own.is_some()) {
                Some(yml) => {
                    file.with_metadata(inference_yml::NAME, &yml.with_characters(None)?)?
                }
                None => file,
            })
        }
        (Stored::Paddle(file), Some(yml), Some(characters)) => Stored::Paddle(
            file.with_companion(inference_yml::NAME, yml.with_characters(Some(&characters))?),
        ),
        // PaddleOCR's list cannot tell this alphabet, as with subwords or a blank that is not first.
        (Stored::Paddle(file), yml, _) => {
            let file = file.with_companion("tokens.txt", alphabet.numbered());
            Stored::Paddle(match yml {
                Some(yml) => file.with_companion(inference_yml::NAME, yml.with_characters(None)?),
                None => file,
            })
        }
    };
    Ok(recognizer)
}
