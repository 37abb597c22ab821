//! What the original model emits, before any step.

use gradfuse_compiler::{Result, Tensors};
use itertools::Itertools;

use crate::dataset::Sample;
use crate::emissions::Emissions;
use crate::reader::Reader;
use crate::recognizer::Recognizer;

/// How many samples show what the model emits before it is trained.
const PROBED_SAMPLES: usize = 16;

/// Runs the original model on a few samples. That checks the alphabet, and shows whether the model
/// delimits its first and last words, which it would unlearn if the labels did not.
pub fn fit_labels(
    recognizer: &Recognizer,
    reader: &Reader,
    weights: &Tensors,
    samples: &mut [Sample],
) -> Result<()> {
    // The longest are left out, since they may not fit in memory.
    let shorter =
        samples.iter().sorted_by_key(|it| it.length).take((samples.len() * 3).div_ceil(4));
    let stride = shorter.len().div_ceil(PROBED_SAMPLES);
    let files = shorter.step_by(stride).map(|it| (&*it.path, it.length)).collect_vec();
    // A sample that fails here is reported with its line when its batch comes.
    let readings = reader.read(&files, weights);
    let (emissions, alphabet) = (Emissions::of(readings.iter().flatten()), &recognizer.alphabet);
    if emissions.is_trained() {
        emissions.check_blank(alphabet)?;
        emissions.check_listed(alphabet, None)?;
    }
    let delimiter = alphabet.word_delimiter();
    let [before, after] = emissions.outer_delimiters(alphabet).map(|it| delimiter.filter(|_| it));
    samples.iter_mut().for_each(|sample| sample.enclose(before, after));
    Ok(())
}
