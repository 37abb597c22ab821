//! Files in memory, whose pages can be given back once they have been read.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use bytes::Bytes;
use memmap2::{Mmap, UncheckedAdvice};

use crate::{Error, Result, ensure, invalid};

/// A fault maps the neighbouring pages too, as far as one page table reaches.
const FAULT_REACH: usize = 2 << 20;

/// By first address. Only pages of these may be dropped: others would come back as zeros.
static MAPPINGS: Mutex<BTreeMap<usize, Weak<Mmap>>> = Mutex::new(BTreeMap::new());

struct Mapping(Arc<Mmap>);

/// The contents of a file, which are read only where they are used. Errors leave it to the caller
/// to name the file.
pub fn map_file(path: &Path) -> Result<Bytes> {
    // This comes first, since opening a named pipe would wait for a writer.
    ensure!(path.metadata().map_err(unreadable)?.is_file(), "not a regular file");
    File::open(path).and_then(|file| map(&file)).map_err(unreadable)
}

pub fn unreadable(error: io::Error) -> Error {
    invalid!("cannot read the file: {error}")
}

fn map(file: &File) -> io::Result<Bytes> {
    // SAFETY: the map is read-only, and gradfuse replaces files by renaming, never in place. That
    // no other process rewrites a file in use is a documented condition, as for a shared library.
    #[allow(unsafe_code)]
    let pages = Arc::new(unsafe { Mmap::map(file) }?);
    mappings().insert(pages.as_ptr().addr(), Arc::downgrade(&pages));
    Ok(Bytes::from_owner(Mapping(pages)))
}

/// Takes `bytes` and their surroundings out of the resident set, if they are part of a mapped file.
/// They can still be read.
pub fn release(bytes: &[u8]) {
    let wanted = bytes.as_ptr_range();
    let below = mappings().range(..=wanted.start.addr()).next_back().map(|(_, it)| it.clone());
    let Some(pages) = below.and_then(|pages| pages.upgrade()) else { return };
    let whole = pages.as_ptr_range();
    if !whole.contains(&wanted.start) {
        return;
    }
    let start = (wanted.start.addr() / FAULT_REACH * FAULT_REACH).max(whole.start.addr());
    let end = wanted.end.addr().next_multiple_of(FAULT_REACH).min(whole.end.addr());
    // SAFETY: the range is inside a read-only map of a file, so the same bytes come back when read.
    #[allow(unsafe_code)]
    let advised = unsafe {
        let offset = start - whole.start.addr();
        pages.unchecked_advise_range(UncheckedAdvice::DontNeed, offset, end - start)
    };
    // A refusal costs only memory.
    drop(advised);
}

fn mappings() -> MutexGuard<'static, BTreeMap<usize, Weak<Mmap>>> {
    MAPPINGS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl AsRef<[u8]> for Mapping {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        mappings().remove(&self.0.as_ptr().addr());
    }
}
