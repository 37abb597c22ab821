//! Whether a file has its end, for the formats whose decoders make do with a part.

pub const END_OF_JPEG: [u8; 2] = [0xff, 0xd9];

pub enum JpegEnding {
    /// Also for what is no JPEG.
    Whole,
    /// It has no end marker, but only one run of coded pixels, so decoding tells if that is whole.
    Unmarked,
    Cut,
}

pub fn jpeg_ending(file: &[u8]) -> JpegEnding {
    const START_OF_SCAN: u8 = 0xda;
    const PROGRESSIVE_FRAME: u8 = 0xc2;
    const RESTART_INTERVAL: u8 = 0xdd;
    let Some(mut rest) = file.strip_prefix(&[0xff, 0xd8]) else { return JpegEnding::Whole };
    let mut has_parts = false;
    // The segments before the scan are skipped, since a thumbnail in one has an end of its own.
    loop {
        rest = match *rest {
            [0xff, START_OF_SCAN, ..] => break,
            [0xff, marker @ 0x01..=0xfe, high, low, ..] => {
                has_parts |= [PROGRESSIVE_FRAME, RESTART_INTERVAL].contains(&marker);
                rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default()
            }
            [_, ..] => &rest[1..],
            [] => return JpegEnding::Cut,
        };
    }
    match (rest.windows(2).any(|it| it == END_OF_JPEG), has_parts) {
        (true, _) => JpegEnding::Whole,
        (false, false) => JpegEnding::Unmarked,
        (false, true) => JpegEnding::Cut,
    }
}

/// Also true for what is no Ogg stream. The last page of one is marked.
pub fn is_whole_ogg(file: &[u8]) -> bool {
    const HEADER: usize = 27;
    const END_OF_STREAM: u8 = 4;
    let (mut rest, mut has_ended) = (file, true);
    while rest.starts_with(b"OggS") {
        let next = rest.get(HEADER - 1).and_then(|&segments| {
            let lengths = rest.get(HEADER..HEADER + usize::from(segments))?;
            let body: usize = lengths.iter().map(|&it| usize::from(it)).sum();
            rest.get(HEADER + lengths.len() + body..)
        });
        let Some(next) = next else { return false };
        (has_ended, rest) = (rest[5] & END_OF_STREAM != 0, next);
    }
    has_ended
}

/// Only tags may follow the last frame that could be read, and not the start of another.
pub fn is_whole_mp3(file: &[u8], last_frame: &[u8]) -> bool {
    let end = (0..=file.len()).rev().find(|&end| file[..end].ends_with(last_frame));
    !matches!(file[end.unwrap_or(file.len())..], [0xff] | [0xff, 0xe0..=0xff, ..])
}
