//! From the bytes of a file to its one, whole image.

use std::io::Cursor;

use gradfuse_compiler::{Error, Result};
use image::error::UnsupportedErrorKind;
use image::{DynamicImage, ImageDecoder, ImageError, ImageReader, ImageResult};
use tiff::tags::Tag;

use super::endings::{END_OF_JPEG, JpegEnding, jpeg_ending};

const FORMATS: &str = "PNG, JPEG, BMP, TIFF or WebP";

pub fn read(file: &[u8]) -> Result<DynamicImage> {
    ensure!(!has_further_pages(file), "it has several pages; give each a file of its own");
    let cut_short = || invalid!("the file is cut short");
    match jpeg_ending(file) {
        JpegEnding::Whole => upright(file).map_err(explained),
        JpegEnding::Unmarked => unmarked_jpeg(file).ok_or_else(cut_short),
        JpegEnding::Cut => Err(cut_short()),
    }
}

/// A camera notes how it was held, and leaves the pixels as they came.
fn upright(file: &[u8]) -> ImageResult<DynamicImage> {
    let mut decoder = ImageReader::new(Cursor::new(file)).with_guessed_format()?.into_decoder()?;
    image::Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    Ok(image)
}

fn explained(error: ImageError) -> Error {
    match error {
        ImageError::Unsupported(cause) => match cause.kind() {
            UnsupportedErrorKind::Format(_) => invalid!("not a {FORMATS} image"),
            _ => Error::Unsupported(format!(
                "this kind of image cannot be read, so convert it to PNG: {cause}"
            )),
        },
        error => invalid!("not a whole {FORMATS} image: {error}"),
    }
}

/// If only the end marker is missing, no pixel depends on the bytes that are put before a new one.
fn unmarked_jpeg(file: &[u8]) -> Option<DynamicImage> {
    let coded = file.strip_suffix(&END_OF_JPEG[..1]).unwrap_or(file);
    let completed = |filler: &[u8]| upright(&[coded, filler, &END_OF_JPEG].concat()).ok();
    let image = completed(&[])?;
    let is_same = |byte| completed(&[byte; 64]).is_some_and(|it| it.as_bytes() == image.as_bytes());
    [0x00, 0x55, 0xaa].into_iter().all(is_same).then_some(image)
}

/// Whether it is a TIFF with more after its first image than thumbnails.
fn has_further_pages(file: &[u8]) -> bool {
    const REDUCED_COPY: u32 = 1;
    let Ok(mut decoder) = tiff::decoder::Decoder::new(Cursor::new(file)) else { return false };
    while decoder.more_images() {
        let kind = decoder.next_image().and_then(|()| decoder.get_tag_u32(Tag::NewSubfileType));
        if !kind.is_ok_and(|it| it & REDUCED_COPY != 0) {
            return true;
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use image::{ImageFormat, Rgb, RgbImage};
    use tiff::encoder::{TiffEncoder, colortype};

    use super::*;

    #[test]
    fn a_jpeg_may_lack_its_end_marker_but_no_pixels() {
        let mut random = fastrand::Rng::with_seed(0);
        let mut file = Cursor::new(Vec::new());
        let image = RgbImage::from_fn(40, 16, |_, _| Rgb([random.u8(..); 3]));
        image.write_to(&mut file, ImageFormat::Jpeg).unwrap();
        let file = file.into_inner();
        let without = |bytes| read(&file[..file.len() - bytes]);
        assert!(without(0).is_ok() && without(1) == without(0) && without(2) == without(0));
        assert!((8..300).step_by(7).all(|bytes| without(bytes).is_err()));
    }

    #[test]
    fn a_tiff_is_refused_for_its_true_fault() {
        let refusal = |pages, interpretation: u16| {
            let mut file = Cursor::new(Vec::new());
            let mut encoder = TiffEncoder::new(&mut file).unwrap();
            for _ in 0..pages {
                let mut page = encoder.new_image::<colortype::Gray8>(2, 1).unwrap();
                page.encoder().write_tag(Tag::PhotometricInterpretation, interpretation).unwrap();
                page.write_data(&[0, 255]).unwrap();
            }
            read(file.get_ref()).err().map(|it| it.to_string()).unwrap_or_default()
        };
        let (grey, palette) = (1, 3);
        assert_eq!(refusal(1, grey), "");
        assert!(refusal(2, grey).contains("several pages"));
        assert!(refusal(1, palette).contains("this kind of image"), "{}", refusal(1, palette));
    }
}
