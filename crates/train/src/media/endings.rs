//! Whether a file has its end, for the formats whose decoders make do with a part.

/// Also true for what is no JPEG.
pub fn is_whole_jpeg(file: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xda;
    const END_OF_IMAGE: [u8; 2] = [0xff, 0xd9];
    let Some(mut rest) = file.strip_prefix(&[0xff, 0xd8]) else { return true };
    // The segments before the scan are skipped, since a thumbnail in one has an end of its own.
    loop {
        rest = match *rest {
            [0xff, START_OF_SCAN, ..] => return rest.windows(2).any(|it| it == END_OF_IMAGE),
            [0xff, 0x01..=0xfe, high, low, ..] => {
                rest.get(2 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default()
            }
            [_, ..] => &rest[1..],
            [] => return false,
        };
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
