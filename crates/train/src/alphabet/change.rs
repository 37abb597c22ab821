//! A model's next alphabet: how it relates to the last, and how it is written down.

use itertools::Itertools;
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use super::Alphabet;

impl Alphabet {
    /// The symbols of `old` for the characters of `text` that this alphabet lacks, or has only in
    /// another letter case.
    pub fn lacked_from(&self, old: &Self, text: &str) -> Vec<String> {
        let characters = text.nfc().unique().sorted().map(String::from);
        let lacked = characters.filter(|it| {
            self.tokenizer.is_none() && (self.encode(it).is_err() || old.classes.contains_key(it))
        });
        let classes = lacked.flat_map(|it| old.encode(&it).unwrap_or_default());
        let symbols = classes.map(|class| old.symbol(class).to_owned());
        symbols.filter(|it| !self.classes.contains_key(it)).unique().collect()
    }

    /// Its symbols of several letters, unless it is one of subwords. They may be lines that lack a break.
    pub fn joined_letters(&self) -> impl Iterator<Item = &str> {
        let letters = |symbol: &str| symbol.chars().filter(|&it| !is_combining_mark(it)).count();
        self.symbols
            .iter()
            .flatten()
            .map(String::as_str)
            .filter(move |it| !self.marks_words && letters(it) > 1)
    }

    /// With further symbols after the others, but before a last space, which PaddleOCR's lists imply.
    pub fn with_symbols(self, more: &[String]) -> Self {
        if more.is_empty() {
            return self;
        }
        let (mut symbols, more) = (self.symbols, more.iter().cloned().map(Some));
        let at = symbols.len() - usize::from(symbols.last() == Some(&Some(" ".into())));
        symbols.splice(at..at, more);
        Self::new(self.name, symbols, self.blank, self.is_image)
    }

    /// For each class, the one of `old` that means the same.
    pub fn origins_in(&self, old: &Self) -> Vec<Option<usize>> {
        let origin = |class| match self.symbol(class) {
            _ if class == self.blank.class => Some(old.blank.class),
            // PaddleOCR's lists have a few symbols twice, and each keeps its own weights.
            symbol
                if !symbol.is_empty()
                    && class < old.symbols.len()
                    && old.symbol(class) == symbol =>
            {
                Some(class)
            }
            symbol => old.classes.get(symbol).copied(),
        };
        (0..self.symbols.len()).map(origin).collect()
    }

    /// The list as PaddleOCR keeps it, if that can tell this alphabet: no blank, and no last space.
    pub fn paddle_characters(&self) -> Option<Vec<String>> {
        let mut characters =
            (1..self.symbols.len()).map(|it| self.symbol(it).to_owned()).collect_vec();
        characters.pop_if(|last| last == " ");
        let is_plain =
            characters.iter().all(|it| !it.is_empty() && (it.len() == 1 || !it.is_ascii()));
        (self.is_image && self.blank.class == 0 && !self.marks_words && is_plain)
            .then_some(characters)
    }

    /// As a `tokens.txt`.
    pub fn numbered(&self) -> String {
        let token = |class| match self.symbol(class) {
            _ if class == self.blank.class => "<blank>".into(),
            symbol if symbol.is_empty() || symbol.contains(char::is_control) => {
                format!("<unused{class}>")
            }
            symbol => symbol.replace(' ', "▁"),
        };
        (0..self.symbols.len()).map(|class| format!("{} {class}\n", token(class))).collect()
    }
}
