//! Letter case: if all of an alphabet's letters have one, labels may have either.

use super::EncodeError;

/// An alphabet with more letters than this serves several languages.
const MOST_IN_ONE_LANGUAGE: usize = 64;

#[derive(Debug)]
pub struct Folding {
    convert: fn(&str) -> String,
    /// In Turkish and its kin the pairs are `I`, `ı` and `İ`, `i`. If the alphabet has their letter,
    /// this says what to replace first.
    turkic: &'static [(char, &'static str)],
    is_multilingual: bool,
}

impl Folding {
    pub fn of(characters: &[char]) -> Self {
        let count = |is: fn(char) -> bool| characters.iter().filter(|&&it| is(it)).count();
        let (lower, upper) = (count(char::is_lowercase), count(char::is_uppercase));
        let (convert, turkic): (fn(&str) -> String, &[_]) = match (lower, upper) {
            (1.., 0) if characters.contains(&'ı') => {
                (str::to_lowercase, &[('I', "ı"), ('İ', "i")])
            }
            (0, 1..) if characters.contains(&'İ') => (str::to_uppercase, &[('i', "İ")]),
            (1.., 0) => (str::to_lowercase, &[]),
            (0, 1..) => (str::to_uppercase, &[]),
            _ => (str::to_owned, &[]),
        };
        Self { convert, turkic, is_multilingual: lower + upper > MOST_IN_ONE_LANGUAGE }
    }

    /// `text` is in composed form.
    pub fn apply(&self, text: &str) -> Result<String, EncodeError> {
        if let &[(letter, _), ..] = self.turkic
            && self.is_multilingual
            && text.contains(letter)
        {
            return Err(EncodeError::AmbiguousCase(letter));
        }
        let replace = |text: String, &(letter, other): &(char, &str)| text.replace(letter, other);
        Ok((self.convert)(&self.turkic.iter().fold(text.into(), replace)))
    }
}
