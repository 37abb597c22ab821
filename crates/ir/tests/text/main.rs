//! The text format, the verifier and the listings, as their users meet them.

mod errors;
mod examples;
mod language;
mod listings;
mod locations;
mod round_trip;

use gradfuse_ir::text::{self, ParseError};
use gradfuse_ir::{Graph, invalid};

fn try_parse(source: &str) -> Result<Graph, ParseError> {
    text::parse(source, &mut |name| Err(invalid!("there is no file {name}")))
}

fn parse(source: &str) -> Graph {
    try_parse(source).unwrap_or_else(|error| panic!("{error} in\n{source}"))
}

/// The graph of these statements under a header.
fn graph(statements: &str) -> Graph {
    parse(&format!("gradfuse 1\n{statements}"))
}
