//! Text files as people save them.

use std::fs;
use std::path::Path;

use gradfuse_compiler::Result;

pub fn read(path: &Path) -> Result<String> {
    let name = path.display();
    let bytes =
        fs::read(path).map_err(|error| invalid!("{name}: cannot read the file: {error}"))?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed && !text.contains('\0'), "{name}: expected text; save it as UTF-8");
    // Files that were joined have a byte order mark at the start of each.
    Ok(text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n"))
}

/// In any letter case.
pub fn has_extension(path: &Path, any: &[&str]) -> bool {
    path.extension().is_some_and(|own| any.iter().any(|it| own.eq_ignore_ascii_case(it)))
}
