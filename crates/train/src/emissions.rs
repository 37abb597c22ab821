//! Holds the alphabet to what the model really emits.

use gradfuse_compiler::Result;
use itertools::Itertools;

use crate::alphabet::Alphabet;
use crate::search::{FrameRun, Reading};

/// An untrained model may switch between a few classes, as if one of them were a blank.
const FEWEST_SYMBOLS: usize = 3;

/// The best paths through some files.
pub struct Emissions<'r>(Vec<&'r Reading>);

impl<'r> Emissions<'r> {
    pub fn of(readings: impl IntoIterator<Item = &'r Reading>) -> Self {
        Self(readings.into_iter().collect())
    }

    /// The class that the model uses as its blank, if it is trained. Such a model is sure of that
    /// class and of some symbols, and the class has the most frames and lies between symbols.
    fn learned_blank(&self) -> Option<usize> {
        let frames = self.runs().map(|it| (it.token.class, it.frames)).into_grouping_map().sum();
        let (blank, _) = frames.into_iter().max_by_key(|&(class, frames)| (frames, class))?;
        let (blanks, symbols): (Vec<_>, Vec<_>) =
            self.runs().partition(|it| it.token.class == blank);
        let sure = |all: &[&FrameRun]| all.iter().filter(|it| it.is_sure).count();
        // On the kind of data that it needs tuning for, it doubts most symbols, but not its blank.
        let is_sure = 2 * sure(&blanks) > blanks.len() && 8 * sure(&symbols) > symbols.len();
        let kinds =
            symbols.iter().filter(|it| it.is_sure).map(|it| it.token.class).unique().count();
        // In fast speech, most letters follow each other with no blank between them.
        let gaps = self.gaps(blank);
        let separates = gaps >= 2 && 4 * gaps >= symbols.len();
        (is_sure && kinds >= FEWEST_SYMBOLS && separates).then_some(blank)
    }

    pub fn is_trained(&self) -> bool {
        self.learned_blank().is_some()
    }

    /// The class that a trained model uses as its blank, if it makes little use of the alphabet's.
    pub fn rival_blank(&self, alphabet: &Alphabet) -> Option<usize> {
        let own = alphabet.blank.class;
        self.learned_blank().filter(|&class| {
            3 * self.frames(own) < self.frames(class) && 2 * self.gaps(own) <= self.gaps(class)
        })
    }

    pub fn check_blank(&self, alphabet: &Alphabet) -> Result<()> {
        let Some(class) = self.rival_blank(alphabet) else { return Ok(()) };
        let all: usize = self.runs().map(|it| it.frames).sum();
        let percent = |class| 100 * self.frames(class) / all;
        Err(invalid!(
            "{}, but the model emits it in {}% of its frames, and class {class} in {}%, between its \
             symbols; give --blank {class}, or check that {} is this model's alphabet",
            alphabet.blank,
            percent(alphabet.blank.class),
            percent(class),
            alphabet.name
        ))
    }

    /// A class that has no token would vanish from the text, which is right only for a blank.
    pub fn check_listed(&self, alphabet: &Alphabet, rival_blank: Option<usize>) -> Result<()> {
        let mut classes = self.runs().map(|it| it.token.class);
        match classes.find(|&class| !alphabet.lists(class) && Some(class) != rival_blank) {
            Some(class) => {
                Err(invalid!("the model emits class {class}, which {} lacks", alphabet.name))
            }
            None => Ok(()),
        }
    }

    /// Whether a trained model has the word delimiter before most first words, and after most last.
    pub fn outer_delimiters(&self, alphabet: &Alphabet) -> [bool; 2] {
        let (mut readings, mut counts) = (0, [0; 2]);
        let is_delimiter = |class| Some(class) == alphabet.delimiter();
        for reading in &self.0 {
            let spoken = reading.classes().filter(|&it| !alphabet.symbol(it).is_empty());
            let spoken: Vec<_> = spoken.collect();
            if spoken.iter().any(|&it| !is_delimiter(it)) {
                readings += 1;
                counts[0] += usize::from(is_delimiter(spoken[0]));
                counts[1] += usize::from(is_delimiter(spoken[spoken.len() - 1]));
            }
        }
        counts.map(|count| 2 * count > readings && self.is_trained())
    }

    fn runs(&self) -> impl Iterator<Item = &FrameRun> {
        self.0.iter().flat_map(|reading| &reading.runs)
    }

    fn frames(&self, class: usize) -> usize {
        self.runs().filter(|it| it.token.class == class).map(|it| it.frames).sum()
    }

    /// How often the class lies between two others within one file.
    fn gaps(&self, class: usize) -> usize {
        let triples = self.0.iter().flat_map(|reading| reading.runs.windows(3));
        triples.filter(|three| three[1].token.class == class).count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::search::Token;

    /// Each letter is a run, and a capital is a sure one.
    fn is_trained(files: &[&str]) -> bool {
        let run = |letter: u8| FrameRun {
            token: Token { class: letter.to_ascii_lowercase().into(), ..Token::default() },
            frames: 1,
            is_sure: letter.is_ascii_uppercase(),
        };
        let reading =
            |file: &&str| Reading { runs: file.bytes().map(run).collect(), searched: None };
        Emissions::of(&files.iter().map(reading).collect_vec()).is_trained()
    }

    #[test]
    fn a_trained_model_is_sure_of_its_blank_and_of_several_symbols() {
        assert!(is_trained(&["XAXBXCX"]));
        assert!(is_trained(&["XAXdXeX", "XdXBXeX", "XfXCXdX"]));
        assert!(!is_trained(&["xAxBxCx"]));
        assert!(!is_trained(&["XaXbXcX"]));
        assert!(!is_trained(&["XAXBXAX"]));
    }

    #[test]
    fn the_ends_of_files_are_no_gaps() {
        assert!(!is_trained(&["X"; 8]));
        assert!(!is_trained(&["XAX", "XBX", "XCX"]));
    }
}
