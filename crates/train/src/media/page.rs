//! Tells a page from a line of text, by the horizontal projection profile of its ink.

use std::iter::once;
use std::ops::Range;

use image::{RgbImage, imageops};
use itertools::Itertools;

/// So many bands of text make a page, however short. A line that is cropped loosely may show parts of
/// its two neighbours, but is far taller than they.
const PAGE_BANDS: usize = 3;
/// Two do only if one is this many times as long as it is high.
const SHORTEST_PAIR: usize = 8;
const SHORTEST_CLOSE_PAIR: usize = 12;
/// Text that takes less of the height than this is too small to read once the image is scaled.
const LEAST_SHARE: usize = 10;
const LEAST_TEXT_HEIGHT: usize = 5;
/// Narrow strips keep the lines of a skewed page, or of two columns, apart.
const STRIPS: usize = 4;
const LEAST_CONTRAST: u8 = 48;

/// Whether it has several lines of text, or text that is tiny beside its height.
pub fn is_page(image: &RgbImage) -> bool {
    let (width, height) = (image.width() as usize, image.height() as usize);
    if height < 2 * LEAST_TEXT_HEIGHT {
        return false;
    }
    let grey = imageops::grayscale(image).into_raw();
    let mut levels = grey.clone();
    let ground = *levels.select_nth_unstable(grey.len() / 2).1;
    let contrast = grey.iter().map(|it| it.abs_diff(ground)).max().unwrap_or(0);
    let ink = grey.iter().map(|it| it.abs_diff(ground) > contrast / 3).collect_vec();
    let strips = (0..STRIPS).map(|at| at * width / STRIPS..(at + 1) * width / STRIPS);
    let strips = strips.chain(once(0..width)).map(|columns| Strip { ink: &ink, width, columns });
    let (mut most_lines, mut tallest, mut has_pair) = (0, 0, false);
    for strip in strips {
        let bands = strip.bands(height);
        let own = bands.iter().map(Range::len).max().unwrap_or(0);
        let texts = bands.into_iter().filter_map(|it| strip.text(it));
        let (full, small): (Vec<_>, Vec<_>) = texts.partition(|it| 3 * it.rows.len() > 2 * own);
        has_pair |= full.iter().tuple_windows().any(|(upper, lower)| are_lines(upper, lower));
        let lines = full.len() + if own < height / 4 { small.len() } else { 0 };
        (most_lines, tallest) = (most_lines.max(lines), tallest.max(own));
    }
    let is_tiny = most_lines > 0 && tallest * LEAST_SHARE < height;
    contrast >= LEAST_CONTRAST && (most_lines >= PAGE_BANDS || has_pair || is_tiny)
}

/// A band of rows that holds letters.
struct Text {
    rows: Range<usize>,
    inked_columns: usize,
    /// From the first of those to the last.
    width: usize,
}

/// One line may make two bands too, close together: Thai has a sparse row of marks, and a few Han
/// characters may all have a gap at half height.
fn are_lines(upper: &Text, lower: &Text) -> bool {
    let height = upper.rows.len().max(lower.rows.len());
    let length = upper.inked_columns.max(lower.inked_columns) / height;
    let are_apart = 3 * (lower.rows.start - upper.rows.end) > height;
    let are_dense = [upper, lower].iter().all(|it| 3 * it.inked_columns > 2 * it.width);
    length >= SHORTEST_PAIR && are_apart || length >= SHORTEST_CLOSE_PAIR && are_dense
}

struct Strip<'i> {
    ink: &'i [bool],
    width: usize,
    columns: Range<usize>,
}

impl Strip<'_> {
    /// The runs of rows that have ink. Specks, and the tails of letters, do not join two.
    fn bands(&self, height: usize) -> Vec<Range<usize>> {
        let inked = |row: usize| {
            self.ink[row * self.width..][self.columns.clone()].iter().filter(|&&it| it).count()
        };
        let rows = (0..height).chunk_by(|&row| inked(row) * 50 > self.columns.len());
        let runs = rows.into_iter().filter(|it| it.0).filter_map(|it| it.1.minmax().into_option());
        runs.map(|(first, last)| first..last + 1).collect()
    }

    /// Many columns of letters cross ink twice, as in an `e`. None do in a row of a dot-matrix display.
    fn text(&self, band: Range<usize>) -> Option<Text> {
        let strokes = |column: usize| {
            let pixels = band.clone().map(|row| self.ink[row * self.width + column]);
            pixels.dedup().filter(|&it| it).count()
        };
        let inked =
            self.columns.clone().map(|it| (it, strokes(it))).filter(|it| it.1 > 0).collect_vec();
        let crossed_twice = inked.iter().filter(|it| it.1 > 1).count();
        let width = inked.last()?.0 - inked[0].0 + 1;
        let is_text = band.len() >= LEAST_TEXT_HEIGHT
            && inked.len() >= 3 * band.len()
            && 5 * crossed_twice > inked.len();
        is_text.then_some(Text { rows: band, inked_columns: inked.len(), width })
    }
}

#[cfg(test)]
mod tests {
    use image::Rgb;

    use super::*;

    /// Rows of shapes 10 pixels high, which are rings or else dots, that begin at these heights.
    fn drawn(height: u32, tops: &[i32], are_rings: bool) -> RgbImage {
        RgbImage::from_fn(300, height, |x, y| {
            let is_ink = |&top: &i32| {
                let (x, y) = (x % 10, y as i32 - top);
                let is_hole = are_rings && (2..5).contains(&x) && (2..8).contains(&y);
                x < 7 && (0..10).contains(&y) && !is_hole
            };
            Rgb([if tops.iter().any(is_ink) { 20 } else { 240 }; 3])
        })
    }

    #[test]
    fn several_lines_or_a_tiny_one_make_a_page() {
        assert!(is_page(&drawn(80, &[5, 25, 45, 65], true)));
        assert!(is_page(&drawn(24, &[0, 14], true)));
        assert!(is_page(&drawn(400, &[50], true)));
    }

    #[test]
    fn a_line_with_parts_of_its_neighbours_or_with_marks_or_of_dots_is_no_page() {
        assert!(!is_page(&drawn(24, &[7], true)));
        assert!(!is_page(&drawn(36, &[-4, 13, 30], true)));
        let mut marked = drawn(24, &[1, 13], true);
        assert!(is_page(&marked));
        let between_marks =
            marked.enumerate_pixels_mut().filter(|(x, y, _)| x % 20 >= 10 && *y < 12);
        between_marks.for_each(|(.., pixel)| *pixel = Rgb([240; 3]));
        assert!(!is_page(&marked));
        assert!(!is_page(&drawn(24, &[4, 18], true)));
        assert!(!is_page(&imageops::crop_imm(&drawn(24, &[0, 14], true), 0, 0, 90, 24).to_image()));
        assert!(!is_page(&drawn(100, &[5, 25, 45, 65, 85], false)));
    }
}
