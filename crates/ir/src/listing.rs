//! Builds the text of a stage for people: indented, with no line too long to read.

use std::collections::HashMap;

use crate::text::spelling::is_numbered;
use crate::{Atom, Dim, Index};

/// A longer line is broken after a comma or a sign, or before a string.
const LINE_WIDTH: usize = 120;

/// A longer quotient, minimum or maximum gets a name, and so does a longer dim.
const ATOM_WIDTH: usize = 20;
const DIM_WIDTH: usize = 32;

/// A long dim that has no indices is called `$0`, and defined before the line that first uses it.
#[derive(Default)]
pub struct Listing {
    text: String,
    depth: usize,
    /// The name of each text that has one.
    names: HashMap<String, String>,
}

impl Listing {
    pub fn line(&mut self, text: &str) {
        let mut line = "  ".repeat(if text.is_empty() { 0 } else { self.depth });
        for piece in pieces(text) {
            let is_full = line.chars().count() + piece.trim_end().chars().count() > LINE_WIDTH;
            if is_full && !line.trim().is_empty() {
                self.text.extend([line.trim_end(), "\n"]);
                line = "  ".repeat(self.depth + 2);
            }
            line += piece;
        }
        self.text.extend([&line, "\n"]);
    }

    /// For a line that people search for, and want to find whole.
    pub fn unbroken(&mut self, text: &str) {
        self.text.extend([&"  ".repeat(self.depth), text, "\n"]);
    }

    /// Begins a block in braces that lasts until [`Self::close`].
    pub fn open(&mut self, head: &str) {
        self.line(&format!("{head} {{"));
        self.depth += 1;
    }

    pub fn close(&mut self) {
        self.depth -= 1;
        self.line("}");
    }

    pub fn dim(&mut self, dim: &Dim) -> String {
        self.dim_with(dim, &|index| format!("i{}", index.id))
    }

    /// Like [`Self::dim`], with the caller's names for indices.
    pub fn dim_with(&mut self, dim: &Dim, index_name: &impl Fn(&Index) -> String) -> String {
        let text = dim.spelled(&mut |atom, text| match atom {
            Atom::Index(index) => Some(index_name(index)),
            // It must not be taken for a buffer, an index or a value.
            Atom::Symbol(it) => {
                is_numbered(&it.name, &['b', 'i', 'v']).then(|| format!("`{}`", it.name))
            }
            _ => (text.len() > ATOM_WIDTH && !atom.has_indices()).then(|| self.name(text)),
        });
        let is_long = text.len() > DIM_WIDTH && dim.as_symbol().is_none() && !dim.has_indices();
        if is_long { self.name(&text) } else { text }
    }

    pub fn finish(self) -> String {
        self.text
    }

    fn name(&mut self, text: &str) -> String {
        if !self.names.contains_key(text) {
            let name = format!("${}", self.names.len());
            self.line(&format!("dim {name} = {text}"));
            self.names.insert(text.into(), name);
        }
        self.names[text].clone()
    }
}

/// The parts of a line between the places where it may be broken, which are never inside quotes.
fn pieces(line: &str) -> Vec<&str> {
    let (mut starts, mut quote, mut is_escaped) = (vec![0], None, false);
    for (at, next) in line.char_indices() {
        let follows_sign = [", ", " + ", " - "].iter().any(|sign| line[..at].ends_with(sign));
        if quote.is_none() && (follows_sign || next == '"') {
            starts.push(at);
        }
        quote = match quote {
            None => Some(next).filter(|it| matches!(it, '"' | '`')),
            Some(open) => Some(open).filter(|_| next != open || is_escaped),
        };
        is_escaped = next == '\\' && !is_escaped;
    }
    starts.push(line.len());
    starts.windows(2).map(|ends| &line[ends[0]..ends[1]]).collect()
}
