//! Decodes WAV, FLAC, MP3 or Ogg Vorbis a little at a time, into the mean of its channels.

use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::RangeInclusive;

use gradfuse_compiler::{Error, Result};
use symphonia::core::audio::SampleBuffer;
use symphonia::core::codecs::{CODEC_TYPE_MP3, CodecParameters, Decoder};
use symphonia::core::errors::Error as Malformed;
use symphonia::core::formats::{FormatOptions, FormatReader};
use symphonia::core::io::{MediaSource, MediaSourceStream};
use symphonia::default::{get_codecs, get_probe};

use super::endings::{is_whole_mp3, is_whole_ogg};
use super::unreadable;

pub const RATES: RangeInclusive<i64> = 1_000..=384_000;
pub const CUT_SHORT: &str = "the file is cut short";

/// More than the last page of an Ogg stream, or the last frame of an MP3 with its tags.
const TAIL_BYTES: u64 = 1 << 18;
/// A writer to a pipe cannot know its length, and declares one of about 2 or 4 GB.
const UNKNOWN_BYTES: u64 = 0x7fff_0000;

pub struct Stream {
    reader: Box<dyn FormatReader>,
    decoder: Box<dyn Decoder>,
    track: u32,
    format: CodecParameters,
    pub rate: u32,
    tail: Vec<u8>,
    last_frame: Box<[u8]>,
    decoded: usize,
    has_ended: bool,
}

impl Stream {
    pub fn open(mut file: impl MediaSource + 'static) -> Result<Self> {
        let (head, tail) = ends(&mut file).map_err(unreadable)?;
        let page = tail.windows(4).position(|it| it == b"OggS").filter(|_| head == b"OggS");
        ensure!(page.is_none_or(|at| is_whole_ogg(&tail[at..])), "{CUT_SHORT}");
        let source = MediaSourceStream::new(Box::new(file), <_>::default());
        // Without the silence that an encoder adds.
        let options = FormatOptions { enable_gapless: true, ..<_>::default() };
        let probed = get_probe().format(&<_>::default(), source, &options, &<_>::default());
        let reader = probed.map_err(malformed)?.format;
        let track = reader.default_track().ok_or_else(|| invalid!("it holds no sound"))?;
        let (track, format) = (track.id, track.codec_params.clone());
        let rate = format.sample_rate.unwrap_or(0);
        ensure!(RATES.contains(&rate.into()), "expected a sample rate in {RATES:?}, got {rate}");
        let decoder = get_codecs().make(&format, &<_>::default()).map_err(malformed)?;
        let (last_frame, decoded, has_ended) = Default::default();
        Ok(Self { reader, decoder, track, format, rate, tail, last_frame, decoded, has_ended })
    }

    /// Appends samples until `values` has more than `count`, or the file ends.
    pub fn fill(&mut self, values: &mut Vec<f32>, count: usize) -> Result<()> {
        let is_mp3 = self.format.codec == CODEC_TYPE_MP3;
        // An MP3's padding is known only at its end, and must still be in `values` then.
        let padding = self.format.padding.unwrap_or(0) as usize;
        while !self.has_ended && values.len() <= count + padding {
            let mut packet = match self.reader.next_packet() {
                Err(Malformed::IoError(it)) if it.kind() == ErrorKind::UnexpectedEof => {
                    return self.finish(values, is_mp3, padding);
                }
                Ok(packet) if packet.track_id() != self.track => continue,
                packet => packet.map_err(malformed)?,
            };
            // The reader would drop all past the declared length, such as a second MP3 joined to this.
            if is_mp3 {
                packet.trim_end = 0;
            }
            let decoded = self.decoder.decode(&packet).map_err(malformed)?;
            let channels = decoded.spec().channels.count();
            let mut samples = SampleBuffer::<f32>::new(decoded.capacity() as u64, *decoded.spec());
            samples.copy_interleaved_ref(decoded);
            let mix = |frame: &[f32]| frame.iter().sum::<f32>() / channels as f32;
            values.extend(samples.samples().chunks(channels).map(mix));
            self.decoded += samples.len() / channels;
            self.last_frame = packet.data;
        }
        Ok(())
    }

    fn finish(&mut self, values: &mut Vec<f32>, is_mp3: bool, padding: usize) -> Result<()> {
        self.has_ended = true;
        let CodecParameters { n_frames, delay, bits_per_sample, channels, .. } = self.format;
        let frame_bytes = u64::from(bits_per_sample.unwrap_or(8) / 8)
            * channels.map_or(1, |it| it.count() as u64);
        // The length of an MP3 is a guess unless its encoder has left a tag.
        let is_known = |&frames: &u64| {
            (!is_mp3 || delay.is_some()) && frames.saturating_mul(frame_bytes) < UNKNOWN_BYTES
        };
        let declared = n_frames.filter(is_known).map(|it| it as usize);
        ensure!(declared.is_none_or(|it| it <= self.decoded), "{CUT_SHORT}");
        if is_mp3 {
            ensure!(is_whole_mp3(&self.tail, &self.last_frame), "{CUT_SHORT}");
            let extra = declared.map(|it| self.decoded - it).filter(|&it| it <= padding);
            values.truncate(values.len().saturating_sub(extra.unwrap_or(0)));
        }
        Ok(())
    }
}

fn ends(file: &mut (impl Read + Seek)) -> io::Result<(Vec<u8>, Vec<u8>)> {
    let (mut head, mut tail) = Default::default();
    file.take(4).read_to_end(&mut head)?;
    let length = file.seek(SeekFrom::End(0))?;
    file.seek(SeekFrom::Start(length.saturating_sub(TAIL_BYTES)))?;
    file.read_to_end(&mut tail)?;
    file.rewind().map(|()| (head, tail))
}

fn malformed(error: Malformed) -> Error {
    invalid!("not a whole WAV, FLAC, MP3 or Ogg Vorbis file: {error}")
}
