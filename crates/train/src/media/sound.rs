//! Speech as a model's input: whole or in overlapping pieces, as samples or as features.

use clap::{Args, value_parser};
use gradfuse_compiler::{Error, Result};
use itertools::Itertools;
use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Fft, FixedSync, Resampler};
use symphonia::core::io::MediaSource;

use super::filterbank::FRAMES_A_SECOND;
use super::front_end::{Features, FrontEnd};
use super::stream::{RATES, Stream};
use super::{Piece, Signal, Surroundings};
use crate::companions::Settings;

/// Of a clip that is loaded whole.
const MOST_SECONDS: usize = 600;
/// Of a piece, unless the model takes only one length.
const PIECE_SECONDS: usize = 30;
/// A piece shares this part of itself with the next, so that each frame that counts has context.
const OVERLAP: usize = 6;

const DEFAULT_RATE: u32 = 16_000;

#[derive(Args, Clone, Debug, Default)]
pub struct SoundFlags {
    /// Sound is mixed to one channel, and resampled to it [default: that in
    /// preprocessor_config.json, or 16000]
    #[arg(long, value_name = "HZ", value_parser = value_parser!(u32).range(RATES))]
    sample_rate: Option<u32>,
    /// Gives each clip mean 0 and variance 1 [default for a model that takes samples, unless
    /// preprocessor_config.json says not to]
    #[arg(long)]
    normalize: bool,
    /// Keeps the level of each clip
    #[arg(long, conflicts_with = "normalize")]
    no_normalize: bool,
    /// For a model that takes features: nemo, kaldi, wenet, or an ONNX model from samples to features
    /// [default: what the model's files show, or nemo]
    #[arg(long, value_name = "NAME|FILE.onnx")]
    pub features: Option<Features>,
}

#[derive(Debug)]
pub struct Sound {
    rate: u32,
    normalizes: bool,
    /// If the model takes no other.
    length: Option<usize>,
    pub front_end: Option<Box<FrontEnd>>,
}

impl Sound {
    pub fn new(flags: &SoundFlags, preprocessor: &Settings, length: Option<usize>) -> Result<Self> {
        let rate = flags.sample_rate.or(preprocessor.get("sampling_rate")?).unwrap_or(DEFAULT_RATE);
        let place = preprocessor.place("sampling_rate");
        ensure!(RATES.contains(&rate.into()), "{place}: expected a rate in {RATES:?}, got {rate}");
        let by_default = preprocessor.get("do_normalize")?.unwrap_or(true);
        Ok(Self {
            rate,
            normalizes: flags.normalize || by_default && !flags.no_normalize,
            length,
            front_end: None,
        })
    }

    /// For a model whose `input` has this name and so many bands.
    pub fn with_front_end(
        self,
        flags: &SoundFlags,
        input: (&str, usize),
        surroundings: &Surroundings,
    ) -> Result<Self> {
        let front_end = FrontEnd::new(flags.features.as_ref(), input, self.rate, surroundings)?;
        Ok(Self { front_end: Some(front_end.into()), normalizes: flags.normalize, ..self })
    }

    pub fn settings(&self) -> Vec<f32> {
        vec![self.rate as f32, (!self.normalizes).into()]
    }

    pub fn load(&self, file: impl MediaSource + 'static) -> Result<Signal> {
        let signal = self.load_up_to(file, |rate| MOST_SECONDS * rate as usize - 1)?;
        signal.ok_or_else(|| Error::Limit(format!("it lasts {MOST_SECONDS} seconds or more")))
    }

    /// `None` if it is longer than one piece.
    pub fn load_if_short(&self, file: impl MediaSource + 'static) -> Result<Option<Signal>> {
        self.load_up_to(file, |rate| self.piece_length(rate))
    }

    pub fn pieces<F: MediaSource + 'static>(
        &self,
        file: F,
    ) -> Result<impl Iterator<Item = Result<Piece>> + use<'_, F>> {
        let (mut stream, mut values, mut first) = (Stream::open(file)?, Vec::new(), Some(0));
        let length = self.piece_length(stream.rate).max(OVERLAP);
        let mut piece = move |start: usize| {
            stream.fill(&mut values, length)?;
            let signal = self.signal(values[..length.min(values.len())].to_vec(), stream.rate)?;
            let hop =
                (values.len() > length).then(|| values.drain(..length - length / OVERLAP).len());
            Ok((
                Piece { signal, start: start as f64 / f64::from(stream.rate) },
                hop.map(|it| start + it),
            ))
        };
        Ok(std::iter::from_fn(move || {
            Some(piece(first.take()?).map(|(piece, next)| {
                first = next;
                piece
            }))
        }))
    }

    /// In samples at a file's `rate`.
    fn piece_length(&self, rate: u32) -> usize {
        let own_rate = if self.front_end.is_some() { FRAMES_A_SECOND } else { self.rate };
        // Some front ends give one frame more than they have hops.
        let fixed = self.length.map(|it| it.saturating_sub(self.front_end.is_some().into()));
        fixed.map_or(PIECE_SECONDS * rate as usize, |it| it * rate as usize / own_rate as usize)
    }

    fn load_up_to(
        &self,
        file: impl MediaSource + 'static,
        most: impl Fn(u32) -> usize,
    ) -> Result<Option<Signal>> {
        let (mut stream, mut values) = (Stream::open(file)?, Vec::new());
        let most = most(stream.rate);
        stream.fill(&mut values, most)?;
        (values.len() <= most).then(|| self.signal(values, stream.rate)).transpose()
    }

    fn signal(&self, mut values: Vec<f32>, rate: u32) -> Result<Signal> {
        ensure!(!values.is_empty(), "it holds no sound");
        ensure!(values.iter().all(|it| it.is_finite()), "it holds a sample that is not finite");
        let (is_blank, extent) = (values.iter().all_equal(), values.len() as f64 / f64::from(rate));
        if rate != self.rate {
            values = resampled(&values, rate, self.rate)
                .map_err(|error| invalid!("cannot resample it: {error}"))?;
        }
        if self.normalizes {
            normalize(&mut values);
        }
        let (mut rows, unit) = match &self.front_end {
            Some(front_end) => (front_end.apply(&values)?, "frames of features"),
            None => (vec![values], "samples"),
        };
        let (filled, length) = (rows[0].len(), self.length.unwrap_or(rows[0].len()));
        ensure!(filled <= length, "it has {filled} {unit}, but the model takes only {length}");
        rows.iter_mut().for_each(|row| row.resize(length, 0.0));
        Ok(Signal { values: rows.concat(), length, filled, is_blank, extent })
    }
}

fn resampled(values: &[f32], from: u32, to: u32) -> Result<Vec<f32>, Box<dyn std::error::Error>> {
    const CHUNK: usize = 1024;
    let mut resampler = Fft::new(from as usize, to as usize, CHUNK, 1, FixedSync::Input)?;
    let input = InterleavedSlice::new(values, 1, values.len())?;
    Ok(resampler.process_all(&input, values.len(), None)?.take_data())
}

fn normalize(values: &mut [f32]) {
    /// That of wav2vec2's own preprocessing.
    const EPSILON: f64 = 1e-7;
    let (wide, count) = (values.iter().map(|&it| f64::from(it)), values.len() as f64);
    let mean = wide.clone().sum::<f64>() / count;
    let deviation = (wide.map(|it| (it - mean).powi(2)).sum::<f64>() / count + EPSILON).sqrt();
    values.iter_mut().for_each(|it| *it = ((f64::from(*it) - mean) / deviation) as f32);
}

#[cfg(test)]
mod tests {
    use std::f32::consts::{SQRT_2, TAU};
    use std::io::Cursor;

    use hound::{SampleFormat, WavSpec, WavWriter};

    use super::*;
    use crate::media::stream::CUT_SHORT;

    fn tone(sample: u32, rate: u32) -> f32 {
        (TAU * 100.0 * sample as f32 / rate as f32).sin()
    }

    #[test]
    fn any_rate_depth_and_number_of_channels_gives_the_same_tone() {
        let sound = Sound::new(&<_>::default(), &<_>::default(), None).unwrap();
        for (sample_rate, channels, bits_per_sample) in
            [(16_000, 1, 8), (44_100, 2, 16), (8_000, 1, 24)]
        {
            let spec = WavSpec {
                channels,
                sample_rate,
                bits_per_sample,
                sample_format: SampleFormat::Int,
            };
            let mut file = Cursor::new(Vec::new());
            let mut writer = WavWriter::new(&mut file, spec).unwrap();
            for at in 0..sample_rate * u32::from(channels) {
                let level = tone(at / u32::from(channels), sample_rate)
                    * ((1 << (bits_per_sample - 1)) - 1) as f32;
                writer.write_sample(level.round() as i32).unwrap();
            }
            writer.finalize().unwrap();
            let signal = sound.load(Cursor::new(file.into_inner())).unwrap();
            let error = |at| (signal.values[at as usize] - SQRT_2 * tone(at, 16_000)).abs();
            assert_eq!(signal.length, 16_000);
            assert!((100..15_900).all(|at| error(at) < 0.05), "{spec:?}");
        }
    }

    /// Each file has one second of the tone at 16 kHz, in 16 bits or encoded from them.
    #[test]
    fn each_format_is_read_whole_or_not_at_all() {
        let sound = Sound::new(&<_>::default(), &<_>::default(), None).unwrap();
        for (name, file) in [
            ("flac", &include_bytes!("tones/tone.flac")[..]),
            ("mp3", include_bytes!("tones/tone.mp3")),
            ("ogg", include_bytes!("tones/tone.ogg")),
        ] {
            let signal = sound.load(Cursor::new(file)).unwrap();
            let error = |at| (signal.values[at as usize] - SQRT_2 * tone(at, 16_000)).abs();
            // Vorbis may fill up its last block.
            let most = if name == "ogg" { 16_256 } else { 16_000 };
            assert!((16_000..=most).contains(&signal.length), "{name}");
            assert!((500..15_500).all(|at| error(at) < 0.1), "{name}");
            for tenths in [5, 9] {
                assert!(
                    sound.load(Cursor::new(&file[..file.len() * tenths / 10])).is_err(),
                    "{name}"
                );
            }
        }
    }

    #[test]
    fn an_mp3_loses_no_sound_if_its_tag_is_wrong_or_absent() {
        let file = &include_bytes!("tones/tone.mp3")[..];
        let sound = Sound::new(&<_>::default(), &<_>::default(), None).unwrap();
        let length = |file: &[u8]| sound.load(Cursor::new(file.to_vec())).map(|it| it.length);
        assert!(length(&file.repeat(2)).unwrap() >= 32_000);
        let tag = file.windows(4).position(|it| it == b"Info" || it == b"Xing").unwrap();
        let untagged = [&file[..tag], &[0; 4], &file[tag + 4..]].concat();
        assert!(length(&untagged).unwrap() >= 16_000);
        assert_eq!(length(&[&untagged[..], b"TAG", &[0; 125]].concat()), length(&untagged));
        assert_eq!(length(&untagged[..untagged.len() - 9]), Err(invalid!("{CUT_SHORT}")));
    }

    #[test]
    fn a_flag_wins_over_the_models_settings() {
        let values = serde_json::json!({"sampling_rate": 8000, "do_normalize": false});
        let settings = Settings { values, ..<_>::default() };
        let flags = SoundFlags { sample_rate: Some(22_050), normalize: true, ..<_>::default() };
        let chosen = [<_>::default(), flags].map(|it| Sound::new(&it, &settings, None).unwrap());
        assert_eq!(chosen.map(|it| (it.rate, it.normalizes)), [(8000, false), (22_050, true)]);
    }
}
