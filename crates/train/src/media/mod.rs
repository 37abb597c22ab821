//! Files of images and sound as a model's input.

mod endings;
mod filterbank;
mod front_end;
mod ground;
mod image_file;
mod page;
mod panics;
mod picture;
mod sound;
mod stream;

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use clap::Args;
use gradfuse_compiler::{Error, Options, Result, Type};
use itertools::{Itertools, chain};

use crate::companions::Companions;
use crate::stored::Stored;
use front_end::Features;
use picture::{Picture, PictureFlags};
use sound::{Sound, SoundFlags};

/// More than the largest image that can be used.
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
    /// What the filled part stands for: seconds, or the width of the file's image.
    pub extent: f64,
}

/// A part of a long clip.
pub struct Piece {
    pub signal: Signal,
    /// In seconds.
    pub start: f64,
}

/// What may say how a model is fed, beside the flags.
pub struct Surroundings<'a> {
    pub file: &'a Stored,
    pub companions: &'a Companions,
    /// For a front end.
    pub options: &'a Options,
}

impl MediaFlags {
    pub fn front_end_file(&self) -> Option<PathBuf> {
        if let Some(Features::File(path)) = &self.sound.features {
            Some(path.clone())
        } else {
            None
        }
    }
}

#[derive(Debug)]
pub enum Medium {
    Picture(Picture),
    Sound(Sound),
}

impl Medium {
    /// Also gives the input's axes in the order of a batch of signals. A flag wins over the
    /// model's files.
    pub fn of(
        (name, input): (&str, &Type),
        flags: &MediaFlags,
        surroundings: &Surroundings,
    ) -> Result<(Self, Vec<usize>)> {
        let companions = surroundings.companions;
        let fixed = |axis: usize| input.shape[axis].as_constant().map(|length| length as usize);
        let holds_colours = |axis| matches!(fixed(axis), Some(1 | 3));
        let order = match input.rank() {
            2 => vec![0, 1],
            3 if fixed(1) == Some(1) => vec![0, 1, 2],
            // If the frames are fixed too, they are more than the bands.
            3 if let Some(bands) = [1, 2]
                .into_iter()
                .filter(|&it| fixed(it) > Some(1))
                .min_by_key(|&it| fixed(it)) =>
            {
                vec![0, bands, 3 - bands]
            }
            4 if holds_colours(1) => vec![0, 1, 2, 3],
            4 if holds_colours(3) => vec![0, 3, 1, 2],
            _ => {
                return Err(invalid!(
                    "expected an input of images, [batch, 1 or 3, height, width], of sound, \
                     [batch, samples], or of a fixed number of features for each frame; got {input}"
                ));
            }
        };
        let medium = match order[..] {
            [_, colours, height, width] => {
                let is_grey = fixed(colours) == Some(1);
                Self::Picture(Picture::new(
                    &flags
                        .picture
                        .or_yml(companions.yml.as_ref())
                        .or(&companions.preprocessor(true))?,
                    is_grey,
                    fixed(height),
                    fixed(width),
                )?)
            }
            _ => {
                let (settings, length) =
                    (companions.preprocessor(false), fixed(order[order.len() - 1]));
                let sound = Sound::new(&flags.sound, &settings, length)?;
                Self::Sound(match fixed(order[1]).filter(|&it| it > 1 && order.len() == 3) {
                    Some(bands) => {
                        sound.with_front_end(&flags.sound, (name, bands), surroundings)?
                    }
                    None if flags.sound.features.is_none() => sound,
                    None => return Err(invalid!("--features: the model takes the sound itself")),
                })
            }
        };
        Ok((medium, order))
    }

    pub fn is_image(&self) -> bool {
        matches!(self, Self::Picture(_))
    }

    /// How long a clip lasts.
    pub fn seconds(&self, signal: &Signal) -> Option<f64> {
        (!self.is_image()).then_some(signal.extent)
    }

    /// A message, if how the model is fed is only a guess.
    pub fn doubt(&self) -> Option<String> {
        if let Self::Sound(sound) = self { sound.front_end.as_ref()?.doubt.clone() } else { None }
    }

    /// The message for a file that is the same all over.
    pub fn blankness(&self) -> &str {
        match self {
            Self::Picture(_) => "it comes out blank: it has one colour",
            Self::Sound(_) => "it comes out blank: mixed to one channel, it is silent",
        }
    }

    /// All that decides what a file becomes. This is part of the checkpoint format.
    pub fn settings(&self) -> String {
        match self {
            Self::Picture(picture) => picture.settings().iter().join(" "),
            Self::Sound(sound) => {
                let features = sound.front_end.as_ref().map(|it| it.identity.clone());
                chain(sound.settings().iter().map(f32::to_string), features).join(" ")
            }
        }
    }

    pub fn load(&self, path: &Path) -> Result<Signal> {
        let loaded = guarded(|| match self {
            Self::Picture(picture) => {
                let length = open(path)?.metadata().map_err(unreadable)?.len();
                ensure!(length <= MOST_BYTES, "it is larger than {MOST_BYTES} bytes");
                picture.load(&fs::read(path).map_err(unreadable)?)
            }
            Self::Sound(sound) => sound.load(open(path)?),
        });
        loaded.map_err(|error| error.context(path.display()))
    }

    /// For a file that loads. This is too slow to do at each load.
    pub fn refuse_page(&self, path: &Path) -> Result<()> {
        let Self::Picture(picture) = self else { return Ok(()) };
        let verdict = fs::read(path).map_err(unreadable).and_then(|it| picture.refuse_page(&it));
        verdict.map_err(|error| error.context(path.display()))
    }

    /// `None` for sound that must be read in [`Self::pieces`].
    pub fn load_if_short(&self, path: &Path) -> Result<Option<Signal>> {
        let Self::Sound(sound) = self else { return self.load(path).map(Some) };
        guarded(|| sound.load_if_short(open(path)?)).map_err(|error| error.context(path.display()))
    }

    /// Errors leave it to the caller to name the file.
    pub fn pieces(&self, path: &Path) -> Result<impl Iterator<Item = Result<Piece>>> {
        let Self::Sound(sound) = self else { unreachable!("an image is never long") };
        let mut pieces = guarded(|| sound.pieces(open(path)?))?;
        Ok(std::iter::from_fn(move || guarded(|| pieces.next().transpose()).transpose()))
    }
}

fn open(path: &Path) -> Result<File> {
    // Opening a named pipe would wait for a writer.
    ensure!(path.metadata().map_err(unreadable)?.is_file(), "not a regular file");
    File::open(path).map_err(unreadable)
}

fn guarded<T>(decode: impl FnOnce() -> Result<T>) -> Result<T> {
    panics::caught(decode).unwrap_or_else(|| Err(invalid!("the file is damaged")))
}

fn unreadable(error: io::Error) -> Error {
    invalid!("cannot read the file: {error}")
}
