//! WAV speech.

use std::io::ErrorKind;
use std::ops::RangeInclusive;

use clap::{Args, value_parser};
use gradfuse_compiler::{Error, Result};
use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Fft, FixedSync, Resampler};
use symphonia::core::audio::SampleBuffer;
use symphonia::core::codecs::Decoder;
use symphonia::core::errors::Error::IoError;
use symphonia::core::formats::FormatReader;
use symphonia::core::io::{MediaSource, MediaSourceStream};
use symphonia::default::codecs::PcmDecoder;
use symphonia::default::formats::WavReader;

use super::Signal;

const RATES: RangeInclusive<i64> = 1_000..=384_000;
const MOST_SECONDS: u32 = 600;

#[derive(Args, Clone, Debug)]
pub struct SoundFlags {
    /// Sound is mixed to one channel, and resampled to it
    #[arg(long, value_name = "HZ", default_value = "16000", value_parser = value_parser!(u32).range(RATES))]
    sample_rate: u32,
    /// Keeps the level of each clip [default: gives it mean 0 and variance 1]
    #[arg(long)]
    no_normalize: bool,
}

#[derive(Debug)]
pub struct Sound {
    flags: SoundFlags,
    /// If the model takes no other.
    length: Option<usize>,
}

impl Sound {
    pub fn new(flags: &SoundFlags, length: Option<usize>) -> Self {
        Self { flags: flags.clone(), length }
    }

    pub fn settings(&self) -> Vec<f32> {
        vec![self.flags.sample_rate as f32, self.flags.no_normalize.into()]
    }

    pub fn load(&self, file: impl MediaSource + 'static) -> Result<Signal> {
        let (mut values, rate) = mono(file)?;
        ensure!(!values.is_empty(), "it holds no sound");
        ensure!(values.iter().all(|it| it.is_finite()), "it holds a sample that is not finite");
        if rate != self.flags.sample_rate {
            values = resampled(&values, rate, self.flags.sample_rate)
                .map_err(|error| invalid!("cannot resample it: {error}"))?;
        }
        if !self.flags.no_normalize {
            normalize(&mut values);
        }
        let (own, length) = (values.len(), self.length.unwrap_or(values.len()));
        ensure!(own <= length, "it has {own} samples, but the model takes only {length}");
        values.resize(length, 0.0);
        Ok(Signal { values, length })
    }
}

/// Gives the mean of the channels, and its rate.
fn mono(file: impl MediaSource + 'static) -> Result<(Vec<f32>, u32)> {
    let malformed = |error| invalid!("not a whole WAV file: {error}");
    let source = MediaSourceStream::new(Box::new(file), <_>::default());
    let mut reader = WavReader::try_new(source, &<_>::default()).map_err(malformed)?;
    let format = reader.tracks()[0].codec_params.clone();
    let rate = format.sample_rate.unwrap_or(0);
    ensure!(RATES.contains(&rate.into()), "expected a sample rate in {RATES:?}, got {rate}");
    let mut decoder = PcmDecoder::try_new(&format, &<_>::default()).map_err(malformed)?;
    let (mut values, most) = (Vec::new(), MOST_SECONDS as usize * rate as usize);
    while values.len() < most {
        let packet = match reader.next_packet() {
            Err(IoError(error)) if error.kind() == ErrorKind::UnexpectedEof => {
                // A writer to a pipe declares a huge length, since it cannot know the real one.
                let declared = format.n_frames.map_or(most, |it| it as usize);
                ensure!(declared <= values.len() || declared >= most, "the file is truncated");
                return Ok((values, rate));
            }
            packet => packet.map_err(malformed)?,
        };
        let decoded = decoder.decode(&packet).map_err(malformed)?;
        let channels = decoded.spec().channels.count();
        let mut samples = SampleBuffer::<f32>::new(decoded.capacity() as u64, *decoded.spec());
        samples.copy_interleaved_ref(decoded);
        let mix = |frame: &[f32]| frame.iter().sum::<f32>() / channels as f32;
        values.extend(samples.samples().chunks(channels).map(mix));
    }
    Err(Error::Limit(format!("it lasts {MOST_SECONDS} seconds or more")))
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

    fn tone(sample: u32, rate: u32) -> f32 {
        (TAU * 100.0 * sample as f32 / rate as f32).sin()
    }

    #[test]
    fn any_rate_depth_and_number_of_channels_gives_the_same_tone() {
        let sound = Sound::new(&SoundFlags { sample_rate: 16_000, no_normalize: false }, None);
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
}
