//! The `.gf` text format, which docs/ir.md describes.
//!
//! Reading goes from tokens (`lexer`) to a tree (`parser`, `syntax`) to a graph (`evaluate`).

mod error;
mod evaluate;
mod lexer;
mod parser;
mod printer;
#[doc(hidden)]
pub mod spelling;
mod syntax;

pub use error::ParseError;
use error::{At, Span};
use evaluate::Lines;
use printer::Annotations;
pub(crate) use printer::attributes;

use crate::{Graph, Result, Tensors, verify};

/// The newest version of the format, and the one that is written.
const VERSION: i64 = 1;

/// What locations call a text that is in no file.
const UNNAMED: &str = "<text>";

/// Reads and verifies a graph. `load` opens the weights file, if the text names one.
pub fn parse(
    source: &str,
    load: &mut dyn FnMut(&str) -> Result<Tensors>,
) -> Result<Graph, ParseError> {
    parse_file(UNNAMED, source, load)
}

/// Like [`parse`], with the name that the graph's locations give the file.
pub fn parse_file(
    name: &str,
    source: &str,
    load: &mut dyn FnMut(&str) -> Result<Tensors>,
) -> Result<Graph, ParseError> {
    let graph = parser::file(source)
        .and_then(|file| evaluate::graph(&file, Lines::new(name, source), load))
        .and_then(|graph| verify(&graph).at(Span::default()).map(|()| graph));
    graph.map_err(|failure| ParseError::new(source, *failure))
}

/// The canonical text of a graph, with every tensor inline.
pub fn print(graph: &Graph) -> String {
    printer::file(graph, None, Annotations::Omitted).0
}

/// Like [`print()`], with each op's location.
pub fn print_annotated(graph: &Graph) -> String {
    printer::file(graph, None, Annotations::Written).0
}

/// The annotated text of a graph, and the large tensors that it expects to find in `file_name`.
/// If there are none, the text names no file.
pub fn print_with_weights(graph: &Graph, file_name: &str) -> (String, Tensors) {
    printer::file(graph, Some(file_name), Annotations::Written)
}
