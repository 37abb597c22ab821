//! Files of images and sound as a model's input.

mod endings;
mod ground;
mod image_file;
mod panics;
mod picture;
mod sound;

use std::fs;
use std::path::Path;

use clap::Args;
use gradfuse_compiler::{Result, Type};

use crate::companions::Companions;
use picture::{Picture, PictureFlags};
use sound::{Sound, SoundFlags};

/// More than the longest clip and the largest image that can be used.
const MOST_BYTES: u64 = 1 << 30;

#[derive(Args)]
pub struct MediaFlags {
    #[command(flatten, next_help_heading = "Images")]
    picture: PictureFlags,
    #[command(flatten, next_help_heading = "Sound")]
    sound: SoundFlags,
}

/// One sample, with its time along the last axis.
pub struct Signal {
    pub values: Vec<f32>,
    pub length: usize,
    /// How much of the length is not padding.
    pub filled: usize,
    /// Whether it is the same all over.
    pub is_blank: bool,
}

#[derive(Debug)]
pub enum Medium {
    Picture(Picture),
    Sound(Sound),
}

impl Medium {
    /// Also gives the input's axes in the order of a batch of signals. A flag wins over the
    /// model's `companions`.
    pub fn of(
        input: &Type,
        flags: &MediaFlags,
        companions: &Companions,
    ) -> Result<(Self, Vec<usize>)> {
        let fixed = |axis: usize| input.shape[axis].as_constant().map(|length| length as usize);
        let holds_colours = |axis| matches!(fixed(axis), Some(1 | 3));
        let order = match input.rank() {
            2 => vec![0, 1],
            3 if fixed(1) == Some(1) => vec![0, 1, 2],
            4 if holds_colours(1) => vec![0, 1, 2, 3],
            4 if holds_colours(3) => vec![0, 3, 1, 2],
            _ => {
                return Err(invalid!(
                    "expected an input of images, [batch, 1 or 3, height, width], or of sound, \
                     [batch, samples]; got {input}"
                ));
            }
        };
        let medium = match order[..] {
            [_, colours, height, width] => {
                let is_grey = fixed(colours) == Some(1);
                Self::Picture(Picture::new(
                    &flags.picture.or(&companions.preprocessor(true))?,
                    is_grey,
                    fixed(height),
                    fixed(width),
                )?)
            }
            _ => {
                let (settings, length) = (companions.preprocessor(false), fixed(input.rank() - 1));
                Self::Sound(Sound::new(&flags.sound, &settings, length)?)
            }
        };
        Ok((medium, order))
    }

    pub fn is_image(&self) -> bool {
        matches!(self, Self::Picture(_))
    }

    /// How long a clip lasts.
    pub fn seconds(&self, signal: &Signal) -> Option<f64> {
        let Self::Sound(sound) = self else { return None };
        Some(signal.filled as f64 / f64::from(sound.rate))
    }

    /// Every number that decides what a file becomes. They are part of the checkpoint format.
    pub fn settings(&self) -> Vec<f32> {
        match self {
            Self::Picture(picture) => picture.settings(),
            Self::Sound(sound) => sound.settings(),
        }
    }

    pub fn load(&self, path: &Path) -> Result<Signal> {
        let unreadable = |error| invalid!("cannot read the file: {error}");
        let load = || {
            // Opening a named pipe would wait for a writer.
            let found = path.metadata().map_err(unreadable)?;
            ensure!(found.is_file(), "not a regular file");
            ensure!(found.len() <= MOST_BYTES, "it is larger than {MOST_BYTES} bytes");
            let file = fs::read(path).map_err(unreadable)?;
            match self {
                Self::Picture(picture) => picture.load(&file),
                Self::Sound(sound) => sound.load(file),
            }
        };
        let loaded = panics::caught(load).unwrap_or_else(|| Err(invalid!("the file is damaged")));
        loaded.map_err(|error| error.context(path.display()))
    }
}
