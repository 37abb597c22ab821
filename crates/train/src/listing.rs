//! The lines of a listing: `path<TAB>text`.

use std::path::{Path, PathBuf};

use gradfuse_compiler::Result;

use crate::text_file;

#[derive(Debug, PartialEq)]
pub struct Entry {
    pub path: PathBuf,
    pub text: String,
}

/// Each line that is not blank, with its number. Paths start at the listing's folder.
pub fn read(path: &Path) -> Result<Vec<(usize, Result<Entry>)>> {
    let (text, folder) = (text_file::read(path)?, path.parent().unwrap_or(path));
    let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
    Ok(lines.map(|(number, line)| (number, parse(line, folder))).collect())
}

fn parse(line: &str, folder: &Path) -> Result<Entry> {
    let (name, text) =
        line.split_once('\t').ok_or_else(|| invalid!("expected a path, a tab and the text"))?;
    let (name, text) = (name.trim(), text.trim());
    // A label may well be in quotes. A spreadsheet's are told by its other habits.
    let is_from_sheet = unquoted(name).is_some() || text.contains("\"\"");
    let text = unquoted(text).filter(|_| is_from_sheet).unwrap_or_else(|| text.into());
    let name = unquoted(name).unwrap_or_else(|| name.into());
    let path = Some(folder.join(&name)).filter(|path| path.exists());
    Ok(Entry { path: path.unwrap_or_else(|| folder.join(name.replace('\\', "/"))), text })
}

fn unquoted(field: &str) -> Option<String> {
    let inner = field.strip_prefix('"')?.strip_suffix('"')?;
    (!inner.replace("\"\"", "").contains('"')).then(|| inner.replace("\"\"", "\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_gives_its_path_and_text_however_it_was_saved() {
        for (line, text) in [
            ("a/b.png\tone two", "one two"),
            (" a\\b.png \t one two\t\t", "one two"),
            ("a/b.png\t", ""),
            ("a/b.png\t\"one\"", "\"one\""),
            ("\"a/b.png\"\t\"one\"", "one"),
            ("a/b.png\t\"say \"\"one\"\"\"", "say \"one\""),
        ] {
            let expected = Entry { path: "set/a/b.png".into(), text: text.into() };
            assert_eq!(parse(line, "set".as_ref()), Ok(expected), "{line}");
        }
    }
}
