//! Holds the alphabet to what the model really emits.

use std::collections::BTreeMap;

use gradfuse_compiler::{Error, Result};

use crate::alphabet::Alphabet;
use crate::dataset::Sample;
use crate::rates::Rates;
use crate::reader::Reading;
use crate::recognizer::Recognizer;

/// A model that reads its labels with no more errors than this has been trained on their like.
const TRAINED_PERCENT: f64 = 50.0;
/// One that is not sure of its frames needs fewer, since a tiny alphabet is guessed by chance.
const UNSURE_TRAINED_PERCENT: f64 = 20.0;

/// How often each class is on the best paths through some files.
#[derive(Default)]
pub struct Emissions {
    by_class: BTreeMap<usize, Count>,
    all: Count,
    sure_frames: usize,
}

#[derive(Clone, Copy, Default)]
struct Count {
    frames: usize,
    runs: usize,
}

impl Emissions {
    pub fn of<'r>(readings: impl IntoIterator<Item = &'r Reading>) -> Self {
        let mut found = Self::default();
        for reading in readings {
            found.sure_frames += reading.sure_frames;
            for &(frames, class) in &reading.runs {
                for count in [found.by_class.entry(class).or_default(), &mut found.all] {
                    *count = Count { frames: count.frames + frames, runs: count.runs + 1 };
                }
            }
        }
        found
    }

    /// For a reader, to whom it makes no difference which of the silent classes is the blank.
    pub fn check_for_decoding(&self, alphabet: &Alphabet) -> Result<()> {
        let rival = self
            .rival_blank(alphabet)
            .filter(|&it| self.is_sure() && !alphabet.symbol(it).is_empty());
        rival.map_or(Ok(()), |class| Err(self.wrong_blank(alphabet, class)))
    }

    /// `self` is what the model emits for `samples`. An untrained model may favour any class, so a
    /// refusal needs a sign that this one is trained.
    pub fn check_for_training(
        &self,
        recognizer: &Recognizer,
        samples: &[(&Sample, Reading)],
    ) -> Result<()> {
        let alphabet = &recognizer.alphabet;
        let reads_well = |with: &Alphabet| self.reads_well(alphabet, with, samples);
        if let Some(class) = self.rival_blank(alphabet) {
            let is_last = class + 1 == recognizer.network.classes;
            let is_usual =
                alphabet.symbol(class).is_empty() || is_last && alphabet.blank.origin.is_none();
            if self.is_sure() && is_usual
                || recognizer.alphabet_with_blank(class).is_ok_and(|it| reads_well(&it))
            {
                return Err(self.wrong_blank(alphabet, class));
            }
        }
        if reads_well(alphabet) { self.check_listed(alphabet) } else { Ok(()) }
    }

    /// A class that has no token would vanish from the text.
    pub fn check_listed(&self, alphabet: &Alphabet) -> Result<()> {
        let rival = self.rival_blank(alphabet);
        let is_lost = |&&class: &&usize| !alphabet.lists(class) && Some(class) != rival;
        match self.by_class.keys().find(is_lost).filter(|_| self.is_sure()) {
            Some(class) => {
                Err(invalid!("the model emits class {class}, which {} lacks", alphabet.name))
            }
            None => Ok(()),
        }
    }

    /// Whether a trained model has the word delimiter before most first words, and after most last.
    pub fn outer_delimiters(
        &self,
        alphabet: &Alphabet,
        samples: &[(&Sample, Reading)],
    ) -> [bool; 2] {
        let has_blank = self.commonest().is_some_and(|(class, _)| class == alphabet.blank.class);
        let is_trained =
            self.is_sure() && has_blank || self.reads_well(alphabet, alphabet, samples);
        let (mut readings, mut counts) = (0, [0; 2]);
        let is_delimiter = |class| Some(class) == alphabet.delimiter();
        for (_, reading) in samples {
            let spoken = reading.classes().filter(|&it| !alphabet.symbol(it).is_empty());
            let spoken: Vec<_> = spoken.collect();
            if spoken.iter().any(|&it| !is_delimiter(it)) {
                readings += 1;
                counts[0] += usize::from(is_delimiter(spoken[0]));
                counts[1] += usize::from(is_delimiter(spoken[spoken.len() - 1]));
            }
        }
        counts.map(|count| is_trained && 2 * count > readings)
    }

    /// Whether the readings, spelled `with` an alphabet, are close to the labels in their `own`.
    fn reads_well(&self, own: &Alphabet, with: &Alphabet, samples: &[(&Sample, Reading)]) -> bool {
        let mut rates = Rates::default();
        for (sample, reading) in samples {
            rates.add(&own.spell(sample.label.clone()), &with.spell(reading.classes()));
        }
        let most = if self.is_sure() { TRAINED_PERCENT } else { UNSURE_TRAINED_PERCENT };
        rates.character_percent() <= most
    }

    fn commonest(&self) -> Option<(usize, Count)> {
        self.by_class.iter().map(|(&class, &count)| (class, count)).max_by_key(|it| it.1.frames)
    }

    fn is_sure(&self) -> bool {
        2 * self.sure_frames > self.all.frames
    }

    /// The class that acts as the blank, if the alphabet's does not. A trained model's blank has more
    /// frames than any other class, and comes between most symbols.
    fn rival_blank(&self, alphabet: &Alphabet) -> Option<usize> {
        let (class, most) = self.commonest()?;
        let own = self.by_class.get(&alphabet.blank.class).copied().unwrap_or_default();
        // Two runs could be those of a letter, unless they fill most frames.
        let recurs = most.runs > 2 || most.runs == 2 && 4 * most.frames >= 3 * self.all.frames;
        let separates = recurs && 3 * most.runs >= self.all.runs;
        let is_rival = 3 * own.frames < most.frames && 2 * own.runs <= most.runs;
        (separates && is_rival).then_some(class)
    }

    fn wrong_blank(&self, alphabet: &Alphabet, class: usize) -> Error {
        let percent = |class| {
            100 * self.by_class.get(&class).map_or(0, |it: &Count| it.frames) / self.all.frames
        };
        invalid!(
            "{}, but the model emits it in {}% of its frames, and class {class} in {}%, between its \
             symbols; give --blank {class}, or check that {} is this model's alphabet",
            alphabet.blank,
            percent(alphabet.blank.class),
            percent(class),
            alphabet.name
        )
    }
}
