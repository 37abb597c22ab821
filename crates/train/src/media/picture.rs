//! Lines of text as PNG, JPEG, BMP, TIFF or WebP.

use clap::{Args, value_parser};
use gradfuse_compiler::{Error, Result};
use image::Rgb;
use image::imageops::{self, FilterType};
use itertools::Itertools;

use super::{Signal, ground, image_file, page};
use crate::companions::Settings;
use crate::inference_yml::{InferenceYml, PictureSettings};

const DEFAULT_HEIGHT: usize = 48;
const DEFAULT_MIN_WIDTH: usize = 16;
const MOST_WIDTH: usize = 1 << 15;

#[derive(Args, Clone, Debug, Default)]
pub struct PictureFlags {
    /// Images are scaled to it, and keep their aspect [default: the model's, or 48]
    #[arg(long, value_name = "PIXELS", value_parser = value_parser!(u16).range(1..=1024))]
    height: Option<u16>,
    /// Narrower images are padded on the right with 0 [default: inference.yml's, or 16]
    #[arg(long, value_name = "PIXELS")]
    min_width: Option<u16>,
    /// The channels are red, green, blue [default: blue, green, red]
    #[arg(long)]
    rgb: bool,
    /// The channels are blue, green, red, whatever preprocessor_config.json implies
    #[arg(long, conflicts_with = "rgb")]
    bgr: bool,
    /// Taken from values between 0 and 1: one number, or one for each channel [default: 0.5]
    #[arg(long, value_name = "X", value_delimiter = ',')]
    mean: Vec<f32>,
    /// What they are then divided by [default: 0.5]
    #[arg(long, value_name = "X", value_delimiter = ',')]
    std: Vec<f32>,
    /// Takes an image for one line, even if it looks like a page
    #[arg(long)]
    no_page_check: bool,
}

#[derive(Debug)]
pub struct Picture {
    pub height: usize,
    /// If the model takes no other.
    width: Option<usize>,
    min_width: usize,
    channels: Vec<Channel>,
    takes_pages: bool,
}

#[derive(Debug)]
struct Channel {
    /// How much it has of red, green and blue.
    mix: [f32; 3],
    mean: f32,
    deviation: f32,
}

impl PictureFlags {
    /// Fills in what is not given from PaddleOCR's settings.
    pub fn or_yml(&self, yml: Option<&InferenceYml>) -> Self {
        let stated = yml.map(|it| it.picture.clone()).unwrap_or_default();
        let either = |given: &[f32], stated| if given.is_empty() { stated } else { given.to_vec() };
        Self {
            height: self.height.or(stated.height),
            min_width: self.min_width.or(stated.min_width),
            rgb: self.rgb || stated.is_rgb && !self.bgr,
            mean: either(&self.mean, stated.mean),
            std: either(&self.std, stated.std),
            ..*self
        }
    }

    /// Fills in what is not given from the model's settings, and then from the defaults.
    pub fn or(&self, preprocessor: &Settings) -> Result<Self> {
        let numbers = |key| match preprocessor.get(key) {
            Ok(Some(one)) => Ok(Some(vec![one])),
            _ => preprocessor.get::<Vec<f32>>(key),
        };
        let (mut mean, mut std) = (numbers("image_mean")?, numbers("image_std")?);
        // Hugging Face's image processors all take red first.
        let rgb = self.rgb || !self.bgr && mean.is_some();
        if preprocessor.get("do_normalize")? == Some(false) {
            (mean, std) = (Some(vec![0.0]), Some(vec![1.0]));
        }
        // Its numbers are for pixels of 0 to 255 times this.
        let factor = match preprocessor.get("do_rescale")? {
            Some(false) => 1.0,
            _ => preprocessor.get("rescale_factor")?.unwrap_or(1.0 / 255.0),
        };
        let choose = |given: &[f32], stated: Option<Vec<f32>>| match (given, stated) {
            ([], Some(all)) => {
                all.iter().map(|&it| (f64::from(it) / (255.0 * factor)) as f32).collect()
            }
            ([], None) => vec![0.5],
            _ => given.to_vec(),
        };
        let stated = preprocessor.get::<u16>("size/height")?;
        let stated = stated.filter(|&it| it > 0 && preprocessor.values["do_resize"] != false);
        let (mean, std) = (choose(&self.mean, mean), choose(&self.std, std));
        Ok(Self { height: self.height.or(stated), rgb, mean, std, ..*self })
    }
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
            ensure!(
                fixed == asked,
                "it takes only the height {fixed}, but --height or its preprocessor gives {asked}"
            );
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
            takes_pages: flags.no_page_check,
            min_width: width.unwrap_or(flags.min_width.map_or(DEFAULT_MIN_WIDTH, usize::from)),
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

    /// As an `inference.yml` would have them.
    pub fn stated(&self) -> PictureSettings {
        let is_usual = self.channels.iter().all(|it| it.mean == 0.5 && it.deviation == 0.5);
        let (mean, std) =
            self.channels.iter().filter(|_| !is_usual).map(|it| (it.mean, it.deviation)).unzip();
        let [channels, height, min_width] =
            [self.channels.len(), self.height, self.min_width].map(|it| it.try_into().ok());
        PictureSettings {
            is_rgb: self.channels[0].mix[0] == 1.0,
            channels,
            height,
            min_width,
            mean,
            std,
        }
    }

    pub fn refuse_page(&self, file: &[u8]) -> Result<()> {
        ensure!(
            self.takes_pages
                || !page::is_page(&ground::flattened(&image_file::read(file)?.into_rgba8())?),
            "it looks like a page, but the model reads one line of text at a time; cut out the lines \
             first, as a text detector does, or give --no-page-check"
        );
        Ok(())
    }

    /// Gives `[channels, height, width]`.
    pub fn load(&self, file: &[u8]) -> Result<Signal> {
        let image = image_file::read(file)?;
        let natural =
            (image.width() as usize * self.height).div_ceil(image.height().max(1) as usize);
        let width = natural.min(self.width.unwrap_or(usize::MAX));
        if width > MOST_WIDTH {
            return Err(Error::Limit(format!("it scales to {width} pixels, past {MOST_WIDTH}")));
        }
        let (new_width, new_height) = (width as u32, self.height as u32);
        let flat = ground::flattened(&image.into_rgba8())?;
        let scaled = imageops::resize(&flat, new_width, new_height, FilterType::Triangle);
        let length = width.max(self.min_width);
        let mut values = Vec::with_capacity(self.channels.len() * self.height * length);
        for channel in &self.channels {
            for row in scaled.rows() {
                values.extend(row.map(|pixel| channel.of(pixel)));
                values.resize(values.len() + length - width, 0.0);
            }
        }
        let is_blank = scaled.pixels().all_equal();
        Ok(Signal { values, length, filled: width, is_blank, extent: flat.width().into() })
    }
}

impl Channel {
    fn of(&self, Rgb(pixel): &Rgb<u8>) -> f32 {
        let level: f32 = pixel.iter().zip(self.mix).map(|(&it, share)| f32::from(it) * share).sum();
        (level / 255.0 - self.mean) / self.deviation
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use image::{DynamicImage, GrayImage, ImageFormat, Luma, RgbImage, Rgba, RgbaImage};
    use serde_json::{Value, json};

    use super::*;

    fn saved(image: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
        let mut file = Cursor::new(Vec::new());
        image.into().write_to(&mut file, format).unwrap();
        file.into_inner()
    }

    fn load(file: &[u8], values: Value) -> Result<Signal> {
        let flags = PictureFlags { height: Some(1), min_width: Some(3), ..<_>::default() };
        Picture::new(&flags.or(&Settings { values, ..<_>::default() })?, false, None, None)?
            .load(file)
    }

    fn loaded(image: impl Into<DynamicImage>, format: ImageFormat) -> Signal {
        load(&saved(image, format), Value::Null).unwrap()
    }

    #[test]
    fn a_line_is_scaled_padded_and_blue_first() {
        let red = loaded(RgbImage::from_pixel(8, 4, Rgb([255, 0, 0])), ImageFormat::Png);
        assert_eq!(red.values, [-1.0, -1.0, 0.0, -1.0, -1.0, 0.0, 1.0, 1.0, 0.0]);
    }

    #[test]
    fn the_models_settings_give_the_scale_and_put_red_first() {
        let red = saved(RgbImage::from_pixel(3, 1, Rgb([255, 0, 0])), ImageFormat::Png);
        let first =
            |settings| load(&red, settings).unwrap().values.into_iter().step_by(3).collect_vec();
        assert_eq!(
            first(json!({"image_mean": [0, 0.25, 0.5], "image_std": 0.25})),
            [4.0, -1.0, -2.0]
        );
        assert_eq!(first(json!({"image_mean": 0.5, "do_normalize": false})), [1.0, 0.0, 0.0]);
    }

    #[test]
    fn grey_and_clear_images_are_like_coloured_ones() {
        let white = loaded(GrayImage::from_pixel(9, 2, Luma([255])), ImageFormat::Jpeg);
        let clear = loaded(RgbaImage::new(9, 2), ImageFormat::Png);
        assert!(white.is_blank && clear.is_blank);
        assert_eq!((white.length, white.values, clear.values), (5, vec![1.0; 15], vec![1.0; 15]));
    }

    #[test]
    fn text_of_either_shade_shows_on_a_clear_ground() {
        for (ink, expected) in [(0, [1.0, -1.0, 1.0]), (255, [-1.0, 1.0, -1.0])] {
            let image =
                RgbaImage::from_fn(3, 1, |x, _| Rgba([ink, ink, ink, [0, 255, 0][x as usize]]));
            assert_eq!(loaded(image, ImageFormat::Png).values[..3], expected);
        }
    }

    #[test]
    fn each_format_is_read_whole_or_not_at_all() {
        use ImageFormat::*;
        let mut random = fastrand::Rng::with_seed(0);
        let image = RgbImage::from_fn(90, 30, |x, _| Rgb([random.u8(..16) + x as u8 * 2; 3]));
        let expected = loaded(image.clone(), Png).values;
        for format in [Png, Jpeg, Bmp, Tiff, WebP] {
            let file = saved(image.clone(), format);
            let whole = load(&file, Value::Null).unwrap().values;
            assert!(
                whole.iter().zip_eq(&expected).all(|(a, b)| (a - b).abs() < 0.02),
                "{format:?}"
            );
            assert!(load(&file[..file.len() * 9 / 10], Value::Null).is_err(), "{format:?}");
        }
    }
}
