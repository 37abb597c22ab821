//! Speech as WAV, FLAC, MP3 or Ogg Vorbis.

use std::io::{Cursor, ErrorKind};
use std::ops::RangeInclusive;
use std::sync::Arc;

use clap::{Args, value_parser};
use gradfuse_compiler::{Error, Result};
use itertools::Itertools;
use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Fft, FixedSync, Resampler};
use symphonia::core::audio::SampleBuffer;
use symphonia::core::codecs::CODEC_TYPE_MP3;
use symphonia::core::errors::Error::IoError;
use symphonia::core::formats::FormatOptions;
use symphonia::core::io::MediaSourceStream;
use symphonia::default::{get_codecs, get_probe};

use super::Signal;
use super::endings::{is_whole_mp3, is_whole_ogg};
use crate::companions::Settings;

const RATES: RangeInclusive<i64> = 1_000..=384_000;
const MOST_SECONDS: u32 = 600;

const DEFAULT_RATE: u32 = 16_000;
const CUT_SHORT: &str = "the file is cut short";

#[derive(Args, Clone, Debug, Default)]
pub struct SoundFlags {
    /// Sound is mixed to one channel, and resampled to it [default: that in
    /// preprocessor_config.json, or 16000]
    #[arg(long, value_name = "HZ", value_parser = value_parser!(u32).range(RATES))]
    sample_rate: Option<u32>,
    /// Gives each clip mean 0 and variance 1 [default, unless preprocessor_config.json says not to]
    #[arg(long)]
    normalize: bool,
    /// Keeps the level of each clip
    #[arg(long, conflicts_with = "normalize")]
    no_normalize: bool,
}

#[derive(Debug)]
pub struct Sound {
    pub rate: u32,
    normalizes: bool,
    /// If the model takes no other.
    length: Option<usize>,
}

impl Sound {
    pub fn new(flags: &SoundFlags, preprocessor: &Settings, length: Option<usize>) -> Result<Self> {
        let rate = flags.sample_rate.or(preprocessor.get("sampling_rate")?).unwrap_or(DEFAULT_RATE);
        let place = preprocessor.place("sampling_rate");
        ensure!(RATES.contains(&rate.into()), "{place}: expected a rate in {RATES:?}, got {rate}");
        let by_default = preprocessor.get("do_normalize")?.unwrap_or(true);
        Ok(Self { rate, normalizes: flags.normalize || by_default && !flags.no_normalize, length })
    }

    pub fn settings(&self) -> Vec<f32> {
        vec![self.rate as f32, (!self.normalizes).into()]
    }

    pub fn load(&self, file: Vec<u8>) -> Result<Signal> {
        let (mut values, rate) = mono(file)?;
        ensure!(!values.is_empty(), "it holds no sound");
        ensure!(values.iter().all(|it| it.is_finite()), "it holds a sample that is not finite");
        let is_blank = values.iter().all_equal();
        if rate != self.rate {
            values = resampled(&values, rate, self.rate)
                .map_err(|error| invalid!("cannot resample it: {error}"))?;
        }
        if self.normalizes {
            normalize(&mut values);
        }
        let (filled, length) = (values.len(), self.length.unwrap_or(values.len()));
        ensure!(filled <= length, "it has {filled} samples, but the model takes only {length}");
        values.resize(length, 0.0);
        Ok(Signal { values, length, filled, is_blank })
    }
}

/// Gives the mean of the channels, and its rate.
fn mono(file: Vec<u8>) -> Result<(Vec<f32>, u32)> {
    ensure!(is_whole_ogg(&file), "{CUT_SHORT}");
    let file = Arc::<[u8]>::from(file);
    let malformed = |error| invalid!("not a whole WAV, FLAC, MP3 or Ogg Vorbis file: {error}");
    let source = MediaSourceStream::new(Box::new(Cursor::new(file.clone())), <_>::default());
    // Without the silence that an encoder adds.
    let options = FormatOptions { enable_gapless: true, ..<_>::default() };
    let probed = get_probe().format(&<_>::default(), source, &options, &<_>::default());
    let mut reader = probed.map_err(malformed)?.format;
    let track = reader.default_track().ok_or_else(|| invalid!("it holds no sound"))?;
    let (id, format) = (track.id, track.codec_params.clone());
    let rate = format.sample_rate.unwrap_or(0);
    ensure!(RATES.contains(&rate.into()), "expected a sample rate in {RATES:?}, got {rate}");
    let mut decoder = get_codecs().make(&format, &<_>::default()).map_err(malformed)?;
    let (mut values, most) = (Vec::new(), MOST_SECONDS as usize * rate as usize);
    // The length of an MP3 is a guess unless its encoder has left a tag. A writer to a pipe declares
    // a huge one, since it cannot know the real one.
    let is_mp3 = format.codec == CODEC_TYPE_MP3;
    let is_known = !is_mp3 || format.delay.is_some();
    let declared = format.n_frames.map(|it| it as usize).filter(|&it| is_known && it < most);
    let mut last_frame = Box::default();
    loop {
        let mut packet = match reader.next_packet() {
            Err(IoError(error)) if error.kind() == ErrorKind::UnexpectedEof => break,
            Ok(packet) if packet.track_id() != id => continue,
            packet => packet.map_err(malformed)?,
        };
        // The reader would drop all past the declared length, such as a second MP3 joined to this.
        if is_mp3 {
            packet.trim_end = 0;
        }
        let decoded = decoder.decode(&packet).map_err(malformed)?;
        let channels = decoded.spec().channels.count();
        let mut samples = SampleBuffer::<f32>::new(decoded.capacity() as u64, *decoded.spec());
        samples.copy_interleaved_ref(decoded);
        let mix = |frame: &[f32]| frame.iter().sum::<f32>() / channels as f32;
        values.extend(samples.samples().chunks(channels).map(mix));
        if values.len() >= most {
            return Err(Error::Limit(format!("it lasts {MOST_SECONDS} seconds or more")));
        }
        last_frame = packet.data;
    }
    ensure!(declared.is_none_or(|it| it <= values.len()), "{CUT_SHORT}");
    if is_mp3 {
        ensure!(is_whole_mp3(&file, &last_frame), "{CUT_SHORT}");
        let padding = format.padding.unwrap_or(0) as usize;
        let unpadded = declared.filter(|it| values.len() <= it + padding);
        values.truncate(unpadded.unwrap_or(values.len()));
    }
    Ok((values, rate))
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

    use hound::{SampleFormat, WavSpec, WavWriter};

    use super::*;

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
            let signal = sound.load(file.into_inner()).unwrap();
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
            let signal = sound.load(file.to_vec()).unwrap();
            let error = |at| (signal.values[at as usize] - SQRT_2 * tone(at, 16_000)).abs();
            // Vorbis may fill up its last block.
            let most = if name == "ogg" { 16_256 } else { 16_000 };
            assert!((16_000..=most).contains(&signal.length), "{name}");
            assert!((500..15_500).all(|at| error(at) < 0.1), "{name}");
            for tenths in [5, 9] {
                assert!(sound.load(file[..file.len() * tenths / 10].to_vec()).is_err(), "{name}");
            }
        }
    }

    #[test]
    fn an_mp3_loses_no_sound_if_its_tag_is_wrong_or_absent() {
        let file = &include_bytes!("tones/tone.mp3")[..];
        let length = |file: &[u8]| mono(file.to_vec()).map(|(values, _)| values.len());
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
        let flags = SoundFlags { sample_rate: Some(22_050), normalize: true, no_normalize: false };
        let chosen = [<_>::default(), flags].map(|it| Sound::new(&it, &settings, None).unwrap());
        assert_eq!(chosen.map(|it| (it.rate, it.normalizes)), [(8000, false), (22_050, true)]);
    }
}
