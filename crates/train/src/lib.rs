//! `gradfuse train` and `gradfuse decode`. They use the public API, and read a model's ops only in
//! `learning.rs` and `last_layer.rs`. The compiler knows nothing of images, sound, text or what should be trained.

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

mod alphabet;
mod batches;
mod checkpoint;
mod companions;
mod dataset;
mod decode;
mod emissions;
mod flags;
mod inference_yml;
mod labelling;
mod last_layer;
mod learning;
mod listing;
mod media;
mod network;
mod new_alphabet;
mod objective;
mod optimizer;
mod pieces;
mod progress;
mod rates;
mod reader;
mod recognizer;
mod search;
mod stored;
mod text_file;
mod trainer;
mod training;
mod weights;

pub use decode::{Decode, Decoded};
pub use learning::Learning;
pub use training::Train;
