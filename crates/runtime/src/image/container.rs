//! The sections of a `.gfx` file, as docs/programs.md lays them out.

use std::collections::HashMap;
use std::io::{self, Write};

use blake3::{Hasher, OUT_LEN};
use bytes::Bytes;
use gradfuse_ir::mapping::release;
use gradfuse_ir::{Error, Result, Target, ensure, invalid};
use serde::{Deserialize, Serialize};

use super::{VERSION, damaged};

/// Every version starts with this, its number and a space.
const MAGIC: &str = "gradfuse program ";

/// The first line, and the zeros after it.
const TITLE_BYTES: usize = 48;
const HEADER_BYTES: usize = TITLE_BYTES + 2 * size_of::<u64>();

/// Of each piece of data, from the start of the file.
const DATA_ALIGNMENT: usize = 64;

/// No more than this of a mapped file is resident for being summed or copied.
const CHUNK_BYTES: usize = 8 << 20;

/// Where a piece lies in the data section.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Span {
    offset: usize,
    length: usize,
}

/// A data section, whose pieces stay where they are until it is written.
#[derive(Default)]
pub struct Data<'p> {
    pieces: Vec<&'p [u8]>,
    length: usize,
    /// By address and length. A weight that is also a fixed input is stored once.
    known: HashMap<(usize, usize), Span>,
}

pub struct Sections {
    pub version: u32,
    pub target: Target,
    pub description: Bytes,
    pub data: Bytes,
}

impl Span {
    pub fn within(self, data: &Bytes) -> Result<Bytes> {
        let piece = data.get(self.offset..).and_then(|rest| rest.get(..self.length));
        piece.map(|piece| data.slice_ref(piece)).ok_or_else(damaged)
    }
}

impl<'p> Data<'p> {
    pub fn add(&mut self, piece: &'p [u8]) -> Span {
        *self.known.entry((piece.as_ptr().addr(), piece.len())).or_insert_with(|| {
            let span = Span { offset: self.length, length: piece.len() };
            self.pieces.push(piece);
            self.length += padded(piece.len());
            span
        })
    }
}

pub fn write(
    target: Target,
    description: &[u8],
    data: &Data,
    file: &mut dyn Write,
) -> io::Result<()> {
    let mut header = format!("{MAGIC}{VERSION} {target}\n").into_bytes();
    header.resize(TITLE_BYTES, 0);
    header.extend([description.len(), data.length].map(|it| (it as u64).to_le_bytes()).concat());

    let mut checksum = Hasher::new();
    for piece in [&header, description].iter().chain(&data.pieces) {
        let padding = &[0; DATA_ALIGNMENT][..padded(piece.len()) - piece.len()];
        for chunk in piece.chunks(CHUNK_BYTES).chain([padding]) {
            checksum.update(chunk);
            file.write_all(chunk)?;
            release(chunk);
        }
    }
    file.write_all(checksum.finalize().as_bytes())
}

pub fn read(file: &Bytes) -> Result<Sections> {
    let (version, target) = title(file)?;
    let length_at = |offset: usize| {
        let word = file[offset..].first_chunk().expect("the header is whole");
        // More than any file, and safe to add up.
        u64::from_le_bytes(*word).min(1 << 60) as usize
    };
    let (description_bytes, data_bytes) = (length_at(TITLE_BYTES), length_at(TITLE_BYTES + 8));
    let data_start = HEADER_BYTES + padded(description_bytes);
    let data_end = data_start + data_bytes;
    let (wanted, got) = (data_end + OUT_LEN, file.len());
    let fault = if got < wanted { "truncated or damaged" } else { "damaged" };
    ensure!(got == wanted, "the compiled program is {fault}: expected {wanted} bytes, got {got}");

    let mut checksum = Hasher::new();
    for chunk in file[..data_end].chunks(CHUNK_BYTES) {
        checksum.update(chunk);
        release(chunk);
    }
    ensure!(checksum.finalize() == file[data_end..], "{}: its checksum differs", damaged());

    let unknown = || Error::Unsupported(format!("the program is for the unknown target {target}"));
    Ok(Sections {
        version,
        target: target.parse().map_err(|_| unknown())?,
        description: file.slice(HEADER_BYTES..HEADER_BYTES + description_bytes),
        data: file.slice(data_start..data_end),
    })
}

/// The version and the target. Also checks that the header is whole, and the version known.
fn title(file: &[u8]) -> Result<(u32, String)> {
    let is_program = file.iter().zip(MAGIC.as_bytes()).all(|(got, wanted)| got == wanted);
    ensure!(is_program, "not a compiled program: expected it to start with `{}`", MAGIC.trim());
    let truncated = || invalid!("the compiled program is truncated: it has {} bytes", file.len());
    let header = file.get(..HEADER_BYTES).ok_or_else(truncated)?;
    let title = String::from_utf8_lossy(&header[MAGIC.len()..TITLE_BYTES]);
    let (version, rest) = title.split_once(' ').ok_or_else(damaged)?;
    match version.parse() {
        Ok(known @ 1..=VERSION) => Ok((known, rest.lines().next().unwrap_or_default().to_owned())),
        Ok(newer) if newer > VERSION => Err(Error::Unsupported(format!(
            "the program has format {newer}, which is newer than this release's {VERSION}; \
             update gradfuse, or compile the model again"
        ))),
        _ => Err(damaged()),
    }
}

fn padded(length: usize) -> usize {
    length.next_multiple_of(DATA_ALIGNMENT)
}
