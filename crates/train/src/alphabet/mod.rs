//! What each class of a model stands for.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use gradfuse_compiler::Result;
use itertools::{Itertools, chain};
use unicode_normalization::UnicodeNormalization;

use crate::text_file;

const BLANK_NAMES: [&str; 4] = ["<blank>", "<blk>", "<pad>", "[pad]"];

#[derive(Debug)]
pub struct Alphabet {
    /// Empty for a class that gives no text.
    symbols: Vec<String>,
    pub blank: usize,
    /// By the composed form of each symbol.
    classes: HashMap<String, usize>,
    longest: usize,
    /// If all letters have one case, labels may have either.
    to_case: fn(&str) -> String,
}

impl Alphabet {
    pub fn read(path: &Path, count: usize, blank: Option<usize>) -> Result<Self> {
        let text = text_file::read(path)?;
        let is_json = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("json"));
        let parse = if is_json { Self::from_vocabulary } else { Self::from_lines };
        parse(&text, count, blank).map_err(|error| error.context(path.display()))
    }

    /// One symbol a line. The blank comes before them, and a space after if a class is left for it.
    pub fn from_lines(text: &str, count: usize, blank: Option<usize>) -> Result<Self> {
        let lines = text.lines().map(|line| if line == " " { line } else { line.trim_ascii() });
        let mut symbols = lines.filter(|line| !line.is_empty()).collect_vec();
        let is_word = |it: &&&str| it.len() > 1 && it.is_ascii() && !is_special(it);
        if let Some(word) = symbols.iter().find(is_word) {
            return Err(invalid!("expected one character a line, got `{word}`"));
        }
        // A line with only a space is a blank line, unless the count needs it.
        if symbols.iter().filter(|&&symbol| symbol != " ").count() + 2 == count {
            symbols.retain(|&symbol| symbol != " ");
        }
        let (given, named) = (symbols.len(), named_blank(&symbols));
        let blank = blank.or(named).unwrap_or(0);
        if named.is_none() {
            symbols.extend((given + 2 == count).then_some(" "));
            symbols.insert(blank.min(symbols.len()), "");
        }
        ensure!(
            symbols.len() == count,
            "the model has {count} classes, so expected {} symbols, or one more if it has no class \
             for a space; got {given}",
            count.saturating_sub(2)
        );
        Self::new(symbols.into_iter().map(String::from).collect(), blank)
    }

    /// A map from tokens to classes, in which `|` and `▁` stand for a space.
    fn from_vocabulary(text: &str, count: usize, blank: Option<usize>) -> Result<Self> {
        let tokens: BTreeMap<String, usize> = serde_json::from_str(text)
            .map_err(|error| invalid!("expected a map from tokens to classes: {error}"))?;
        let mut symbols = vec![String::new(); count];
        for (token, &class) in &tokens {
            ensure!(class < count, "`{token}` is class {class}, but the model has only {count}");
            ensure!(symbols[class].is_empty(), "two tokens are class {class}");
            let is_space = token == "|" && !tokens.contains_key(" ");
            symbols[class] = if is_space { " ".into() } else { token.replace('▁', " ") };
        }
        let named = named_blank(&symbols);
        Self::new(symbols, blank.or(named).unwrap_or(0))
    }

    fn new(mut symbols: Vec<String>, blank: usize) -> Result<Self> {
        let count = symbols.len();
        ensure!(blank < count, "the blank is class {blank}, but the model has only {count}");
        symbols[blank].clear();
        symbols.iter_mut().filter(|symbol| is_special(symbol)).for_each(String::clear);
        // Of symbols that are alike, the last that is already composed wins, as in PaddleOCR.
        let spoken = symbols.iter().enumerate().filter(|(_, symbol)| !symbol.is_empty());
        let composed = spoken.clone().map(|(class, symbol)| (symbol.nfc().collect(), class));
        let exact = spoken.map(|(class, symbol)| (symbol.clone(), class));
        let classes: HashMap<String, _> = chain(composed, exact).collect();
        let longest = classes.keys().map(String::len).max().unwrap_or(0);
        let any = |is: fn(char) -> bool| symbols.iter().any(|symbol| symbol.chars().any(is));
        let to_case = match (any(char::is_lowercase), any(char::is_uppercase)) {
            (true, false) => str::to_lowercase,
            (false, true) => str::to_uppercase,
            _ => str::to_owned,
        };
        Ok(Self { symbols, blank, classes, longest, to_case })
    }

    /// Takes the longest symbol that fits at each place.
    pub fn encode(&self, text: &str) -> Result<Vec<usize>> {
        let text: String = (self.to_case)(text).nfc().collect();
        let (mut rest, mut classes, mut unknown) = (&*text, Vec::new(), Vec::new());
        while let Some(first) = rest.chars().next() {
            let mut ends = (1..=self.longest).rev();
            let found = ends.find_map(|end| Some((end, self.classes.get(rest.get(..end)?)?)));
            match found {
                Some((_, &class)) => classes.push(class),
                None if first.is_whitespace()
                    && first != '\t'
                    && self.classes.contains_key(" ") =>
                {
                    classes.push(self.classes[" "]);
                }
                None => unknown.push(first),
            }
            rest = &rest[found.map_or(first.len_utf8(), |(end, _)| end)..];
        }
        let mut unknown = unknown.into_iter().unique().map(|it| format!("{it:?}"));
        let unknown = unknown.join(", ");
        ensure!(unknown.is_empty(), "the alphabet has no {unknown}");
        Ok(classes)
    }

    pub fn spell(&self, classes: impl Iterator<Item = usize>) -> String {
        classes.map(|class| &*self.symbols[class]).collect::<String>().trim().into()
    }
}

/// Such as `<unk>` or `[PAD]`.
fn is_special(symbol: &str) -> bool {
    let is_within = |open, close| symbol.starts_with(open) && symbol.ends_with(close);
    symbol.len() > 2 && (is_within('<', '>') || is_within('[', ']'))
}

fn named_blank(symbols: &[impl AsRef<str>]) -> Option<usize> {
    let position = |name| symbols.iter().position(|it| it.as_ref().eq_ignore_ascii_case(name));
    BLANK_NAMES.into_iter().find_map(position)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(lines: &str, count: usize, text: &str) -> Result<Vec<usize>> {
        Alphabet::from_lines(lines, count, None)?.encode(text)
    }

    #[test]
    fn the_count_of_classes_tells_whether_there_is_a_space() {
        assert_eq!(encoded("a\nb\n", 4, "b a"), Ok(vec![2, 3, 1]));
        assert_eq!(encoded("\na \n \nb\n\n", 4, "b a"), Ok(vec![2, 3, 1]));
        assert_eq!(encoded("a\n \nb", 5, "b a"), Ok(vec![3, 4, 1]));
        assert_eq!(encoded("a\nb\n<blk>", 3, "ba"), Ok(vec![1, 0]));
        assert_eq!(encoded("a\nb\n", 3, "b a?"), Err(invalid!("the alphabet has no ' ', '?'")));
        assert!(encoded("a\nb\n", 5, "").unwrap_err().to_string().contains("expected 3 symbols"));
    }

    #[test]
    fn a_title_is_not_taken_for_a_symbol() {
        let error = invalid!("expected one character a line, got `letters`");
        assert_eq!(encoded("letters\na\nb", 4, ""), Err(error));
    }

    #[test]
    fn case_is_folded_only_if_the_alphabet_has_one() {
        assert_eq!(encoded("É\nB", 3, "e\u{301}b"), Ok(vec![1, 2]));
        assert_eq!(encoded("a\nB", 3, "b"), Err(invalid!("the alphabet has no 'b'")));
    }

    #[test]
    fn a_vocabulary_names_its_blank_and_its_space() {
        let text = r#"{"|": 0, "A": 1, "AB": 2, "[UNK]": 3, "[PAD]": 4}"#;
        let alphabet = Alphabet::from_vocabulary(text, 6, None).unwrap();
        assert_eq!((alphabet.blank, alphabet.encode("a ab")), (4, Ok(vec![1, 0, 2])));
        assert_eq!(alphabet.spell(0..6), "AAB");
    }
}
