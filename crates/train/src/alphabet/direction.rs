//! Right-to-left text. A model reads an image from the left, so it gives such text in visual order.

use itertools::Itertools;

/// Turns visual order into logical order, or back. As in PaddleOCR, a line is reversed but for its
/// runs of Latin letters, digits and their punctuation. A line in another script stays as it is.
pub fn reordered<'s>(classes: Vec<usize>, symbol: impl Fn(usize) -> &'s str) -> Vec<usize> {
    let characters = classes.iter().flat_map(|&class| symbol(class).chars());
    let own = characters.clone().filter(|&it| is_right_to_left(it)).count();
    let is_other = |&it: &char| it.is_alphabetic() && !it.is_ascii() && !is_right_to_left(it);
    if own == 0 || own < characters.filter(is_other).count() {
        return classes;
    }
    let keeps_order = |&class: &usize| {
        symbol(class).chars().all(|it| it.is_ascii_alphanumeric() || " :*./%+-".contains(it))
    };
    let runs = classes.chunk_by(|a, b| keeps_order(a) && keeps_order(b));
    runs.rev().flatten().copied().collect_vec()
}

/// The blocks from Hebrew to Arabic's extensions, and their presentation forms.
fn is_right_to_left(character: char) -> bool {
    matches!(character, '\u{590}'..='\u{8ff}' | '\u{fb1d}'..='\u{fdff}' | '\u{fe70}'..='\u{fefc}')
}
