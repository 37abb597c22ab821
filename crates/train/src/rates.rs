//! Character and word error rates.

use std::fmt;

use itertools::Itertools;

#[derive(Debug, Default, PartialEq)]
pub struct Rates {
    characters: Tally,
    words: Tally,
}

#[derive(Debug, Default, PartialEq)]
struct Tally {
    edits: usize,
    expected: usize,
}

impl Rates {
    /// Fewer is better, on one set.
    pub fn edits(&self) -> [usize; 2] {
        [self.characters.edits, self.words.edits]
    }

    pub fn add(&mut self, expected: &str, read: &str) {
        self.characters.add(expected.chars(), read.chars());
        self.words.add(expected.split_whitespace(), read.split_whitespace());
    }
}

impl Tally {
    fn add<I: Iterator<Item: PartialEq>>(&mut self, expected: I, read: I) {
        let (expected, read) = (expected.collect_vec(), read.collect_vec());
        self.edits += strsim::generic_levenshtein(&expected, &read);
        self.expected += expected.len();
    }

    fn percent(&self) -> f64 {
        100.0 * self.edits as f64 / self.expected.max(1) as f64
    }
}

impl fmt::Display for Rates {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CER {:.2}%, WER {:.2}%", self.characters.percent(), self.words.percent())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn edits_are_counted_over_the_whole_set() {
        let mut rates = Rates::default();
        rates.add("one two", "on two");
        rates.add("né", "ne x");
        assert_eq!(rates.to_string(), "CER 44.44%, WER 100.00%");
    }
}
