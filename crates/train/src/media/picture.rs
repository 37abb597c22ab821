//! PNG and JPEG lines of text.

use std::io::{BufRead, Seek};

use clap::{Args, value_parser};
use gradfuse_compiler::{Error, Result};
use image::imageops::{self, FilterType};
use image::{DynamicImage, ImageDecoder, ImageReader, ImageResult, Rgb, RgbImage, Rgba};

use super::Signal;

const DEFAULT_HEIGHT: usize = 48;
const MOST_WIDTH: usize = 1 << 15;

#[derive(Args, Clone, Debug)]
pub struct PictureFlags {
    /// Images are scaled to it, and keep their aspect [default: the model's, or 48]
    #[arg(long, value_name = "PIXELS", value_parser = value_parser!(u16).range(1..=1024))]
    height: Option<u16>,
    /// Narrower images are padded on the right with 0
    #[arg(long, value_name = "PIXELS", default_value = "16")]
    min_width: u16,
    /// The channels are red, green, blue [default: blue, green, red]
    #[arg(long)]
    rgb: bool,
    /// Taken from values between 0 and 1: one number, or one for each channel
    #[arg(long, value_name = "X", value_delimiter = ',', default_value = "0.5")]
    mean: Vec<f32>,
    /// What they are then divided by
    #[arg(long, value_name = "X", value_delimiter = ',', default_value = "0.5")]
    std: Vec<f32>,
}

#[derive(Debug)]
pub struct Picture {
    pub height: usize,
    /// If the model takes no other.
    width: Option<usize>,
    min_width: usize,
    channels: Vec<Channel>,
}

#[derive(Debug)]
struct Channel {
    /// How much it has of red, green and blue.
    mix: [f32; 3],
    mean: f32,
    deviation: f32,
}

impl Picture {
    /// `height` and `width` are those that the model fixes.
    pub fn new(
        flags: &PictureFlags,
        is_grey: bool,
        height: Option<usize>,
        width: Option<usize>,
    ) -> Result<Self> {
        let asked = flags.height.map(usize::from);
        if let (Some(fixed), Some(asked)) = (height, asked) {
            ensure!(fixed == asked, "--height: the model takes only {fixed}, got {asked}");
        }
        let (red, green, blue) = ([1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]);
        let mixes = match (is_grey, flags.rgb) {
            (true, _) => vec![[0.299, 0.587, 0.114]],
            (_, true) => vec![red, green, blue],
            (_, false) => vec![blue, green, red],
        };
        for (flag, given) in [("--mean", &flags.mean), ("--std", &flags.std)] {
            let fits = [1, mixes.len()].contains(&given.len());
            ensure!(fits, "{flag}: expected one number, or one for each of {}", mixes.len());
            ensure!(given.iter().all(|it| it.is_finite()), "{flag}: expected finite numbers");
        }
        ensure!(flags.std.iter().all(|&it| it > 0.0), "--std: expected positive numbers");
        let scales = flags.mean.iter().cycle().zip(flags.std.iter().cycle());
        let channels = mixes.into_iter().zip(scales);
        Ok(Self {
            height: height.or(asked).unwrap_or(DEFAULT_HEIGHT),
            width,
            min_width: width.unwrap_or(flags.min_width.into()),
            channels: channels
                .map(|(mix, (&mean, &deviation))| Channel { mix, mean, deviation })
                .collect(),
        })
    }

    pub fn settings(&self) -> Vec<f32> {
        let channels =
            self.channels.iter().flat_map(|it| it.mix.into_iter().chain([it.mean, it.deviation]));
        channels.chain([self.height as f32, self.min_width as f32]).collect()
    }

    /// Gives `[channels, height, width]`.
    pub fn load(&self, file: impl BufRead + Seek) -> Result<Signal> {
        let image = upright(file).map_err(|error| invalid!("not a PNG or JPEG image: {error}"))?;
        let natural =
            (image.width() as usize * self.height).div_ceil(image.height().max(1) as usize);
        let width = natural.min(self.width.unwrap_or(usize::MAX));
        if width > MOST_WIDTH {
            return Err(Error::Limit(format!("it scales to {width} pixels, past {MOST_WIDTH}")));
        }
        let (new_width, new_height) = (width as u32, self.height as u32);
        let scaled =
            imageops::resize(&on_white(image), new_width, new_height, FilterType::Triangle);
        let length = width.max(self.min_width);
        let mut values = Vec::with_capacity(self.channels.len() * self.height * length);
        for channel in &self.channels {
            for row in scaled.rows() {
                values.extend(row.map(|pixel| channel.of(pixel)));
                values.resize(values.len() + length - width, 0.0);
            }
        }
        Ok(Signal { values, length })
    }
}

impl Channel {
    fn of(&self, Rgb(pixel): &Rgb<u8>) -> f32 {
        let level: f32 = pixel.iter().zip(self.mix).map(|(&it, share)| f32::from(it) * share).sum();
        (level / 255.0 - self.mean) / self.deviation
    }
}

/// A camera notes how it was held, and leaves the pixels as they came.
fn upright(file: impl BufRead + Seek) -> ImageResult<DynamicImage> {
    let mut decoder = ImageReader::new(file).with_guessed_format()?.into_decoder()?;
    image::Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    Ok(image)
}

/// Dropping the alpha would turn dark text on a clear ground into a black box.
fn on_white(image: DynamicImage) -> RgbImage {
    let image = image.into_rgba8();
    RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let Rgba([colours @ .., alpha]) = image[(x, y)];
        Rgb(colours.map(|level| 255 - (u16::from(255 - level) * u16::from(alpha) / 255) as u8))
    })
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use image::{GrayImage, ImageFormat, Luma, RgbaImage};

    use super::*;

    fn loaded(image: impl Into<DynamicImage>, format: ImageFormat) -> Signal {
        let (mean, std) = (vec![0.5], vec![0.5]);
        let flags = PictureFlags { height: Some(1), min_width: 3, rgb: false, mean, std };
        let mut file = Cursor::new(Vec::new());
        image.into().write_to(&mut file, format).unwrap();
        file.rewind().unwrap();
        Picture::new(&flags, false, None, None).unwrap().load(file).unwrap()
    }

    #[test]
    fn a_line_is_scaled_padded_and_blue_first() {
        let red = loaded(RgbImage::from_pixel(8, 4, Rgb([255, 0, 0])), ImageFormat::Png);
        assert_eq!(red.values, [-1.0, -1.0, 0.0, -1.0, -1.0, 0.0, 1.0, 1.0, 0.0]);
    }

    #[test]
    fn grey_and_clear_images_are_like_coloured_ones() {
        let white = loaded(GrayImage::from_pixel(9, 2, Luma([255])), ImageFormat::Jpeg);
        let clear = loaded(RgbaImage::new(9, 2), ImageFormat::Png);
        assert_eq!((white.length, white.values, clear.values), (5, vec![1.0; 15], vec![1.0; 15]));
    }
}
