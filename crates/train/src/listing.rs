//! The lines of a listing: `path<TAB>text`, or the JSON objects of a manifest.

use std::path::{Path, PathBuf};

use gradfuse_compiler::Result;
use itertools::Itertools;
use serde_json::Value;

use crate::text_file::{self, has_extension};

/// Those of NeMo, of Hugging Face's data sets and of Common Voice.
const PATH_KEYS: [&str; 7] =
    ["audio_filepath", "file_name", "path", "audio", "image", "file", "wav"];
const TEXT_KEYS: [&str; 5] = ["text", "sentence", "transcription", "transcript", "label"];

#[derive(Debug, PartialEq)]
pub struct Entry {
    pub path: PathBuf,
    pub text: String,
    /// If the text is that of the clip's first seconds, how many.
    pub seconds: Option<f64>,
}

/// Each entry with the number of its line. Paths start at the listing's folder.
pub fn read(path: &Path) -> Result<Vec<(usize, Result<Entry>)>> {
    entries(path, true)
}

/// Whether the name is that of a listing, and not of an image or a clip.
pub fn is_at(path: &Path) -> bool {
    has_extension(path, &["tsv", "txt", "jsonl", "json", "lst", "list"])
}

/// The files of a listing, whose lines need no text. Each error says where it is.
pub fn paths(path: &Path) -> Vec<Result<PathBuf>> {
    let name = path.display();
    let placed = |(line, entry): (usize, Result<Entry>)| {
        entry.map(|it| it.path).map_err(|error| error.context(format!("{name}:{line}")))
    };
    match entries(path, false) {
        Ok(all) if all.is_empty() => vec![Err(invalid!("{name}: it lists no files"))],
        Ok(all) => all.into_iter().map(placed).collect(),
        Err(error) => vec![Err(error)],
    }
}

fn entries(path: &Path, needs_text: bool) -> Result<Vec<(usize, Result<Entry>)>> {
    let (text, folder) = (text_file::read(path)?, path.parent().unwrap_or(path));
    let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim().is_empty());
    let entries = |(number, line)| {
        [parse(line, folder, needs_text)].into_iter().flatten_ok().map(move |it| (number, it))
    };
    Ok(lines.flat_map(entries).collect())
}

fn parse(line: &str, folder: &Path, needs_text: bool) -> Result<Vec<Entry>> {
    let entry = |name: &str, text: &str, seconds| {
        let path = Some(folder.join(name)).filter(|path| path.exists());
        let path = path.unwrap_or_else(|| folder.join(name.replace('\\', "/")));
        Entry { path, text: text.into(), seconds }
    };
    // A file's name may begin with a brace too, but no quote follows it.
    if line.trim_start().strip_prefix('{').is_some_and(|it| it.trim_start().starts_with('"')) {
        let object = serde_json::from_str(line).map_err(|it| invalid!("expected JSON: {it}"))?;
        let (name, text) = (
            field(&object, &PATH_KEYS)?,
            if needs_text { field(&object, &TEXT_KEYS)? } else { "" },
        );
        return Ok(vec![entry(name, text.trim(), seconds(&object)?)]);
    }
    let (name, text) = line
        .split_once('\t')
        .or((!needs_text).then_some((line, "")))
        .ok_or_else(|| invalid!("expected a path, a tab and the text"))?;
    let (name, text) = (name.trim(), text.trim());
    // A label may well be in quotes. A spreadsheet's are told by its other habits.
    let is_from_sheet = unquoted(name).is_some() || text.contains("\"\"");
    let text = unquoted(text).filter(|_| is_from_sheet).unwrap_or_else(|| text.into());
    let name = unquoted(name).unwrap_or_else(|| name.into());
    // PaddleOCR gives one label to a JSON list of images.
    let names = serde_json::from_str(&name).unwrap_or_else(|_| vec![name]);
    ensure!(!names.is_empty(), "its list of files is empty");
    Ok(names.iter().map(|name| entry(name, &text, None)).collect())
}

fn field<'v>(object: &'v Value, keys: &[&str]) -> Result<&'v str> {
    let text = |&key: &&str| object[key].as_str().or_else(|| object[key]["path"].as_str());
    keys.iter().find_map(text).ok_or_else(|| invalid!("expected a string in one of {keys:?}"))
}

/// With an `offset`, a manifest's line means a part of its clip.
fn seconds(object: &Value) -> Result<Option<f64>> {
    let Some(offset) = object["offset"].as_f64() else { return Ok(None) };
    ensure!(offset == 0.0, "it has the `offset` {offset}; give each segment a file of its own");
    Ok(object["duration"].as_f64())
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
            (r#"{"audio_filepath": "a/b.png", "duration": 1, "text": "\u00e9 "}"#, "é"),
            (r#"{"audio": {"path": "a/b.png"}, "sentence": "one"}"#, "one"),
        ] {
            let expected = Entry { path: "set/a/b.png".into(), text: text.into(), seconds: None };
            assert_eq!(parse(line, "set".as_ref(), true), Ok(vec![expected]), "{line}");
        }
    }

    #[test]
    fn several_images_may_share_a_label() {
        let entries = parse("[\"a.png\", \"b.png\"]\tone", "".as_ref(), true).unwrap();
        let shown = entries.iter().map(|it| format!("{} {}", it.path.display(), it.text));
        assert_eq!(shown.collect_vec(), ["a.png one", "b.png one"]);
    }

    #[test]
    fn a_manifest_that_cannot_be_followed_is_refused() {
        for (line, words) in [
            (r#"{"audio_filepath": "a.wav", "text": "one", "offset": 2.5}"#, "`offset` 2.5"),
            (r#"{"audio_filepath": "a.wav", "words": "one"}"#, "\"text\""),
            (r#"{"audio_filepath": "a.w"#, "expected JSON"),
        ] {
            assert!(
                parse(line, "".as_ref(), true).unwrap_err().to_string().contains(words),
                "{line}"
            );
        }
    }
}
