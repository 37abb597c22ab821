//! A model's own tokenizer, which splits text into subwords as the model learned them.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, fs};

use gradfuse_compiler::Result;
use itertools::{Itertools, chain};
use kitoken::{Kitoken, SpecialTokenKind};

use crate::text_file::{self, has_extension};

#[derive(Clone)]
pub struct Tokenizer {
    inner: Arc<Kitoken>,
    /// Each with its class. A space is written `▁`.
    pub tokens: Vec<(String, usize)>,
    unknown: Vec<usize>,
}

impl Tokenizer {
    /// Whether this is a SentencePiece `.model`, or Hugging Face's `tokenizer.json` under any name.
    pub fn is_at(path: &Path) -> bool {
        let has_model = |text: String| {
            serde_json::from_str::<serde_json::Value>(&text)
                .is_ok_and(|it| !it["model"]["vocab"].is_null())
        };
        has_extension(path, &["model"])
            || has_extension(path, &["json"]) && text_file::read(path).is_ok_and(has_model)
    }

    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display();
        let inner = if has_extension(path, &["json"]) {
            Kitoken::from_tokenizers_slice(text_file::read(path)?.as_bytes())
        } else {
            let bytes =
                fs::read(path).map_err(|it| invalid!("{name}: cannot read the file: {it}"))?;
            Kitoken::from_sentencepiece_slice(&bytes)
        };
        let inner = inner.map_err(|it| invalid!("{name}: expected a tokenizer: {it}"))?;
        let definition = inner.to_definition();
        // A token may be a part of a character, which only the tokenizer can spell.
        let text = |bytes: &[u8]| match str::from_utf8(bytes) {
            Ok(text) => text.replace(' ', "▁"),
            Err(_) => format!("<0x{:02X}>", bytes.iter().format("")),
        };
        let plain = definition.model.vocab().iter().map(|it| (text(&it.bytes), it.id as usize));
        let special = definition.specials.iter().map(|it| (text(&it.bytes), it.id as usize));
        let own = chain(special, plain).collect_vec();
        // The crate leaves out a byte that is also a token of its own.
        let count = own.iter().map(|it| it.1 + 1).max().unwrap_or(0).min(own.len() + 256);
        let unused = (0..count).map(|class| (format!("<unused{class}>"), class));
        let tokens = chain(own, unused).unique_by(|it| it.1).collect();
        let unknown = definition.specials.iter().filter(|it| it.kind == SpecialTokenKind::Unknown);
        Ok(Self {
            inner: inner.into(),
            tokens,
            unknown: unknown.map(|it| it.id as usize).collect(),
        })
    }

    /// `None` if it has no tokens for some of the text.
    pub fn encode(&self, text: &str) -> Option<Vec<usize>> {
        let classes = self.inner.encode(text, false).ok()?.into_iter().map(|it| it as usize);
        Some(classes.collect_vec()).filter(|all| !all.iter().any(|it| self.unknown.contains(it)))
    }

    pub fn spell(&self, classes: impl Iterator<Item = usize>) -> Option<String> {
        let bytes = self.inner.decode(classes.map(|it| it as u32).collect_vec(), false).ok()?;
        Some(String::from_utf8_lossy(&bytes).replace('▁', " "))
    }
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a tokenizer of {} tokens", self.tokens.len())
    }
}
