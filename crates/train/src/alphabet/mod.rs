//! What each class of a model stands for: from text to classes, and back.

mod case;
mod change;
mod direction;
mod source;
#[cfg(test)]
mod tests;
mod tokenizer;
mod tokens;

use std::collections::HashMap;
use std::fmt;

use itertools::{Itertools, chain};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use case::Folding;
pub use source::AlphabetSource;
pub use tokenizer::Tokenizer;

#[derive(Debug)]
pub struct Alphabet {
    /// That of its file.
    pub name: String,
    /// Empty for a class that gives no text, and `None` for one that the file leaves out.
    symbols: Vec<Option<String>>,
    pub blank: Blank,
    /// By the composed form of each symbol.
    classes: HashMap<String, usize>,
    longest: usize,
    folding: Folding,
    /// Whether each word's first token has the space before it, as with SentencePiece.
    marks_words: bool,
    is_image: bool,
    /// Its tokens have the numbers of the classes.
    tokenizer: Option<Tokenizer>,
}

#[derive(Clone, Debug)]
pub struct Blank {
    pub class: usize,
    /// The flag or the file that states it. `None` if it is only assumed.
    pub origin: Option<String>,
}

/// Why a text has no classes.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum EncodeError {
    #[error("the alphabet has no {}", .0.iter().unique().map(|it| format!("{it:?}")).join(", "))]
    Unknown(Vec<char>),
    #[error(
        "the other case of '{0}' depends on the language, and the alphabet has both; write the \
         label in the alphabet's case"
    )]
    AmbiguousCase(char),
}

impl Alphabet {
    fn new(name: String, mut symbols: Vec<Option<String>>, blank: Blank, is_image: bool) -> Self {
        symbols[blank.class] = Some(String::new());
        // Of symbols that are alike, the last that is already composed wins, as in PaddleOCR.
        let listed =
            symbols.iter().enumerate().filter_map(|(class, it)| Some((class, it.as_ref()?)));
        let spoken = listed.filter(|(_, symbol)| !symbol.is_empty());
        let composed = spoken.clone().map(|(class, symbol)| (symbol.nfc().collect(), class));
        let exact = spoken.map(|(class, symbol)| (symbol.clone(), class));
        let classes: HashMap<String, _> = chain(composed, exact).collect();
        let longest = classes.keys().map(String::len).max().unwrap_or(0);
        let folding = Folding::of(&classes.keys().flat_map(|it| it.chars()).unique().collect_vec());
        let marks_words = classes.keys().any(|it| it.len() > 1 && it.starts_with(' '));
        Self {
            name,
            symbols,
            blank,
            classes,
            longest,
            folding,
            marks_words,
            is_image,
            tokenizer: None,
        }
    }

    /// Whether it has subwords, which it can only split off by their length.
    pub fn lacks_tokenizer(&self) -> bool {
        self.tokenizer.is_none() && self.classes.keys().any(|it| it.chars().count() > 1)
    }

    pub fn has_tokenizer(&self) -> bool {
        self.tokenizer.is_some()
    }

    /// Lets a tokenizer split and spell text, if it has the same tokens under the same numbers.
    pub fn adopt(&mut self, tokenizer: Tokenizer) -> bool {
        // A file may mark a word's start or its middle in another way, and write bytes in a code.
        let bare = |token: &str| token.trim_start_matches([' ', '▁', 'Ġ', '#']).to_owned();
        let listed = tokenizer
            .tokens
            .iter()
            .filter(|it| it.1 < self.symbols.len() && !self.symbol(it.1).is_empty());
        let (same, others): (Vec<_>, Vec<_>) =
            listed.partition(|(token, class)| bare(token) == bare(self.symbol(*class)));
        let is_word = |token: &str| token.chars().all(|it| it.is_ascii_alphanumeric());
        let agrees =
            2 * same.len() > self.classes.len() && !others.iter().any(|it| is_word(&bare(&it.0)));
        self.tokenizer = agrees.then_some(tokenizer);
        agrees
    }

    /// The text of a class, which is empty for the blank and for such as `<unk>`.
    pub fn symbol(&self, class: usize) -> &str {
        self.symbols[class].as_deref().unwrap_or_default()
    }

    pub fn lists(&self, class: usize) -> bool {
        self.symbols[class].is_some()
    }

    /// The class that parts words, if it does nothing else.
    pub fn delimiter(&self) -> Option<usize> {
        self.classes.get(" ").copied().filter(|_| !self.marks_words)
    }

    /// That of speech. In many scripts, words that are written have none.
    pub fn word_delimiter(&self) -> Option<usize> {
        self.delimiter().filter(|_| !self.is_image)
    }

    /// With no tokenizer, it takes the longest symbol that fits at each place.
    pub fn encode(&self, text: &str) -> Result<Vec<usize>, EncodeError> {
        let folded = self.folding.apply(&text.nfc().collect::<String>())?;
        if let Some(tokenizer) = &self.tokenizer {
            let is_class = |&it: &usize| it < self.symbols.len() && it != self.blank.class;
            let encode = |text: &str| tokenizer.encode(text).filter(|all| all.iter().all(is_class));
            let unknown = || folded.chars().filter(|it| encode(&it.to_string()).is_none());
            let classes = encode(&folded).map(|it| self.reordered(it));
            return classes.ok_or_else(|| EncodeError::Unknown(unknown().collect()));
        }
        let lead = (self.marks_words && !text.is_empty()).then_some(' ');
        let text: String = chain(lead, folded.nfc()).collect();
        let (mut rest, mut classes, mut unknown) = (&*text, Vec::new(), Vec::new());
        while let Some(first) = rest.chars().next() {
            let mut ends = (1..=self.longest).rev();
            let found = ends.find_map(|end| Some((end, self.classes.get(rest.get(..end)?)?)));
            match found.map(|(_, &class)| vec![class]).or_else(|| self.stand_in(first)) {
                Some(some) => classes.extend(some),
                None => unknown.push(first),
            }
            rest = &rest[found.map_or(first.len_utf8(), |(end, _)| end)..];
        }
        if unknown.is_empty() {
            Ok(self.reordered(classes))
        } else {
            Err(EncodeError::Unknown(unknown))
        }
    }

    /// A plain space for any other, or a letter's parts: as much of it as exists, and then its marks.
    fn stand_in(&self, character: char) -> Option<Vec<usize>> {
        if character.is_whitespace() && character != '\t' {
            return Some(vec![*self.classes.get(" ")?]);
        }
        let parts = character.nfd().collect_vec();
        (1..parts.len()).rev().find_map(|kept| {
            let base: String = parts[..kept].iter().copied().nfc().collect();
            let marks = parts[kept..].iter().map(char::to_string);
            chain([base], marks).map(|part| self.classes.get(&part).copied()).collect()
        })
    }

    pub fn spell(&self, classes: impl IntoIterator<Item = usize>) -> String {
        let classes = classes.into_iter().filter(|&it| it != self.blank.class).collect_vec();
        let spelt = self
            .tokenizer
            .as_ref()
            .and_then(|it| it.spell(self.reordered(classes.clone()).into_iter()));
        let text = spelt.unwrap_or_else(|| {
            let spoken = classes.into_iter().filter(|&it| !self.symbol(it).is_empty()).collect();
            self.reordered(spoken).into_iter().map(|it| self.symbol(it)).collect()
        });
        // Composing would also replace such as the ohm sign, so it is left to text that needs it.
        match text.contains(is_combining_mark) {
            true => text.trim().nfc().collect(),
            false => text.trim().into(),
        }
    }

    fn reordered(&self, classes: Vec<usize>) -> Vec<usize> {
        match self.is_image {
            true => direction::reordered(classes, |class| self.symbol(class)),
            false => classes,
        }
    }
}

impl fmt::Display for Blank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.origin {
            Some(origin) => write!(f, "{origin} makes class {} the blank", self.class),
            None => write!(f, "the blank is taken to be class {}", self.class),
        }
    }
}

/// Such as `<unk>` or `[PAD]`.
fn is_special(symbol: &str) -> bool {
    let is_within = |open, close| symbol.starts_with(open) && symbol.ends_with(close);
    symbol.len() > 2 && (is_within('<', '>') || is_within('[', ']'))
}

/// Whether a token has a letter or a digit to write, unlike a placeholder for the blank.
fn is_text(token: &str) -> bool {
    !is_special(token) && token.contains(char::is_alphanumeric)
}
