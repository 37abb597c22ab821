//! `gradfuse train` and `gradfuse decode`. They use only the public API, and the compiler knows
//! nothing of images, sound or text.

/// Bad input, with a formatted message.
macro_rules! invalid {
    ($($message:tt)*) => { gradfuse_compiler::Error::Invalid(format!($($message)*)) };
}

macro_rules! ensure {
    ($holds:expr, $($message:tt)*) => {
        if !$holds {
            return Err(invalid!($($message)*));
        }
    };
}

mod adamw;
mod alphabet;
mod batches;
mod checkpoint;
mod companions;
mod dataset;
mod decode;
mod emissions;
mod listing;
mod media;
mod network;
mod objective;
mod progress;
mod rates;
mod reader;
mod recognizer;
mod text_file;
mod trainer;
mod training;
mod weights;

pub use decode::{Decode, Decoded};
pub use training::Train;
