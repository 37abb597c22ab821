//! All that the files and the flags say about a model's classes, before their number is known.

use std::collections::BTreeMap;
use std::path::Path;

use gradfuse_compiler::Result;
use serde::Deserialize;

use super::tokens::{Table, Tokens};
use super::{Alphabet, Blank, Tokenizer, is_special, is_text};
use crate::companions::Companions;
use crate::inference_yml::InferenceYml;
use crate::text_file::{self, has_extension};

pub struct AlphabetSource {
    name: String,
    tokens: Tokens,
    tokenizer: Option<Tokenizer>,
    /// Whether the tokens are a Hugging Face tokenizer's, to which the following three belong.
    pub is_vocabulary: bool,
    added: Vec<(String, usize)>,
    delimiter: Option<String>,
    padding: Option<(String, String)>,
    /// The blank that the model was trained with, and the number of its classes if that is told.
    configured: Option<(Blank, Option<usize>)>,
}

/// A tokenizer's settings give a token in either form.
#[derive(Deserialize)]
#[serde(untagged)]
enum Token {
    Plain(String),
    Described { content: String },
}

impl AlphabetSource {
    pub fn read(path: &Path, companions: &Companions) -> Result<Self> {
        let name = path.display().to_string();
        if Tokenizer::is_at(path) {
            let tokenizer = Tokenizer::read(path)?;
            let listed = Self::new(name, Tokens::Numbered(tokenizer.tokens.clone()), companions)?;
            return Ok(Self { tokenizer: Some(tokenizer), ..listed });
        }
        if has_extension(path, &["yml", "yaml"]) {
            let tokens = InferenceYml::read(path)?.characters;
            let tokens = tokens.ok_or_else(|| invalid!("{name}: it has no `character_dict`"))?;
            return Self::new(name, Tokens::Listed { tokens, gap: None }, companions);
        }
        let text = text_file::read(path)?;
        if !has_extension(path, &["json"]) {
            return Self::from_lines(name, &text, companions);
        }
        let Companions { tokenizer, added_tokens, .. } = companions;
        let language: Option<String> = tokenizer.get("target_lang")?;
        let tokens = Tokens::from_json(&text, language.as_deref()).map_err(|it| it.context(&name));
        let added = Option::<BTreeMap<String, usize>>::deserialize(&added_tokens.values);
        let added = added.map_err(|it| invalid!("{}: {it}", added_tokens.path.display()))?;
        let by_class: Option<BTreeMap<usize, Token>> = tokenizer.get("added_tokens_decoder")?;
        let by_class = by_class.into_iter().flatten().map(|(class, it)| (it.text(), class));
        let token = |key| tokenizer.get(key).map(|it| it.map(Token::text));
        Ok(Self {
            is_vocabulary: true,
            added: added.into_iter().flatten().chain(by_class).collect(),
            delimiter: token("word_delimiter_token")?,
            padding: token("pad_token")?.map(|it| (it, tokenizer.place("pad_token"))),
            ..Self::new(name, tokens?, companions)?
        })
    }

    pub fn from_lines(name: String, text: &str, companions: &Companions) -> Result<Self> {
        Self::new(name, Tokens::from_lines(text), companions)
    }

    fn new(name: String, tokens: Tokens, Companions { model, .. }: &Companions) -> Result<Self> {
        let count: Option<usize> = model.get("vocab_size")?;
        let stated = |key: &str| {
            let class = model.values[key].as_u64()? as usize;
            Some((Blank { class, origin: Some(model.place(key)) }, count))
        };
        // Any model's config.json may have a padding token, and a bare list cannot vouch for it.
        let trusts_padding = count.is_some() || !tokens.is_bare_list();
        let padding = || stated("pad_token_id").filter(|_| trusts_padding);
        let configured = stated("blank_token_id").or_else(|| stated("blank_id")).or_else(padding);
        let (tokenizer, added, delimiter, padding) = Default::default();
        Ok(Self {
            name,
            tokens,
            tokenizer,
            is_vocabulary: false,
            added,
            delimiter,
            padding,
            configured,
        })
    }

    /// For a model of `count` classes. `asked` is the blank of the command line.
    pub fn alphabet(&self, count: usize, asked: Option<usize>, is_image: bool) -> Result<Alphabet> {
        let build = || {
            let stated = asked.map(|class| Blank { class, origin: Some("--blank".into()) });
            let stated = stated.or_else(|| self.configured_blank(count));
            let table =
                self.tokens.table(count, stated.as_ref().map(|it| it.class), &self.added)?;
            let blank = stated.unwrap_or_else(|| self.own_blank(&table));
            let token = table.tokens.get(blank.class);
            let token = token.ok_or_else(|| invalid!("{blank}, but the model has only {count}"))?;
            if let Some(text) = token.as_deref().filter(|it| is_text(it) && asked.is_none()) {
                return Err(invalid!("{blank}, but that class is `{text}`; give --blank"));
            }
            let symbols = self.symbols(table, is_image);
            let alphabet = Alphabet::new(self.name.clone(), symbols, blank, is_image);
            Ok(Alphabet { tokenizer: self.tokenizer.clone(), ..alphabet })
        };
        build().map_err(|error| error.context(&self.name))
    }

    /// With as many classes as it needs: its own, a blank, and a space if the `old` one has that.
    pub fn into_new_alphabet(mut self, old: &Alphabet) -> Result<Alphabet> {
        let count = self.tokens.settle_as_new(old.delimiter().is_some(), !old.is_image);
        let count = count
            .ok_or_else(|| invalid!("{}: it lists no classes, or skips some numbers", self.name))?;
        self.alphabet(count, None, old.is_image)
    }

    /// Settings for another number of classes are those of another model in the folder.
    pub fn configured_blank(&self, count: usize) -> Option<Blank> {
        let (blank, classes) = self.configured.clone()?;
        classes.is_none_or(|it| it == count).then_some(blank)
    }

    fn own_blank(&self, table: &Table) -> Blank {
        let padding = self.padding.as_ref().and_then(|(token, place)| {
            Some((table.tokens.iter().position(|it| it.as_ref() == Some(token))?, place.clone()))
        });
        let (class, origin) = padding.or(table.blank.map(|it| (it, self.name.clone()))).unzip();
        Blank { class: class.unwrap_or(0), origin }
    }

    /// The text of each token.
    fn symbols(&self, Table { tokens, .. }: Table, is_image: bool) -> Vec<Option<String>> {
        let has_space = tokens.iter().flatten().any(|it| it == " " || it.contains('▁'));
        // In an image, a bar is a character like any other.
        let bar = (!has_space && (self.is_vocabulary || !is_image)).then_some("|");
        let delimiter = self.delimiter.as_deref().or(bar);
        // `▁` stands for a space only if no token is a plain space.
        let is_marked = !tokens.iter().flatten().any(|it| it == " ");
        let symbol = |token: String| match &*token {
            token if Some(token) == delimiter || token == "<space>" => " ".into(),
            token if is_special(token) => String::new(),
            token if is_marked => token.replace('▁', " "),
            _ => token,
        };
        tokens.into_iter().map(|token| token.map(symbol)).collect()
    }
}

impl Token {
    fn text(self) -> String {
        let (Self::Plain(content) | Self::Described { content }) = self;
        content
    }
}
