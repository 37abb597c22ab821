//! What an image's clear pixels become.

use gradfuse_compiler::Result;
use image::{Pixel, Rgb, RgbImage, Rgba, RgbaImage};

const WHITE: u8 = 255;
const BLACK: u8 = 0;

/// A pixel this close to the ground vanishes on it.
const NEAR: u8 = 64;

/// Fewer than one pixel in so many are specks, and not text.
const SPECKS: usize = 32;

pub fn flattened(image: &RgbaImage) -> Result<RgbImage> {
    let ground = i32::from(ground(image)?);
    Ok(RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let Rgba([colours @ .., alpha]) = image[(x, y)];
        Rgb(colours
            .map(|level| (ground + (i32::from(level) - ground) * i32::from(alpha) / 255) as u8))
    }))
}

/// The one of white and black that hides less.
fn ground(image: &RgbaImage) -> Result<u8> {
    let is_light = |pixel: &Rgba<u8>| pixel.to_luma()[0] > WHITE - NEAR;
    let is_dark = |pixel: &Rgba<u8>| pixel.0[..3].iter().all(|&level| level < NEAR);
    // The colours of pixels that are nearly clear are often left over from something else.
    let faint = image.pixels().map(|it| it[3]).max().unwrap_or(0) / 2;
    let opaque = || image.enumerate_pixels().filter(|(.., it)| it[3] > faint);
    let (shown, ink) = (opaque().count(), opaque().filter(|(.., it)| is_dark(it)).count());
    // A label with clear corners brings a ground of its own.
    if 2 * shown > image.pixels().len() && SPECKS * ink > shown {
        return Ok(WHITE);
    }
    // Only the rim of a shape can merge with the ground, so outlined text shows on either.
    let is_clear = |(x, y)| image.get_pixel_checked(x, y).is_some_and(|it| it[3] <= faint);
    let around = |x: u32, y: u32| {
        [(x.wrapping_sub(1), y), (x + 1, y), (x, y.wrapping_sub(1)), (x, y + 1)].into_iter()
    };
    let rim: Vec<_> = opaque().filter(|&(x, y, _)| around(x, y).any(is_clear)).collect();
    let light = rim.iter().filter(|(.., it)| is_light(it)).count();
    let dark = rim.iter().filter(|(.., it)| is_dark(it)).count();
    ensure!(
        SPECKS * light.min(dark) <= rim.len(),
        "it has both light and dark marks on a transparent ground, and white or black would hide \
         one of them; give it a ground"
    );
    Ok(if light > dark { BLACK } else { WHITE })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The same row of clear, white, black and red pixels, and one `speck` in the first column.
    fn ground_of(row: &str, speck: u8) -> Result<u8> {
        ground(&RgbaImage::from_fn(row.len() as u32, 40, |x, y| {
            Rgba(match if (x, y) == (0, 0) { speck } else { row.as_bytes()[x as usize] } {
                b'w' => [255; 4],
                b'b' => [0, 0, 0, 255],
                b'r' => [255, 0, 0, 255],
                _ => [0; 4],
            })
        }))
    }

    #[test]
    fn the_ground_hides_as_little_as_it_can() {
        assert_eq!(ground_of("..w..", b'b'), Ok(BLACK));
        assert_eq!(ground_of("..b..", b'w'), Ok(WHITE));
        assert_eq!(ground_of(".w.r.", b'.'), Ok(BLACK));
        assert_eq!(ground_of("...bwb...", b'.'), Ok(WHITE));
        assert_eq!(ground_of(".wbw.", b'.'), Ok(WHITE));
        assert!(ground_of(".w.b.", b'.').unwrap_err().to_string().contains("transparent"));
    }
}
