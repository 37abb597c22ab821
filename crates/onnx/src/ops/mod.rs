//! The table of ops. To add one, add a line to a table here; to follow a change in a later opset,
//! add another line with the same name.

mod activations;
mod attention;
mod control;
mod elementwise;
mod fused;
mod fused_attention;
mod fused_quantization;
mod generators;
mod indexing;
mod layers;
mod losses;
mod products;
mod quantization;
mod random;
mod recurrent;
mod reduction;
mod sampling;
mod selection;
mod sequences;
mod shapes;
mod signal;
mod slices;
mod trigonometry;
mod windows;

use std::collections::HashMap;
use std::sync::LazyLock;

use gradfuse_import::SourceNode;
use gradfuse_import::ops::{along, composite, distinct_axes, flattened, positions};
use gradfuse_ir::{Result, Tracer};
use itertools::Itertools;

use crate::node::Node;
use crate::proto::OperatorSetIdProto;
use crate::scope::Output;

const TABLES: &[&[Entry]] = &[
    activations::OPS,
    attention::OPS,
    control::OPS,
    elementwise::OPS,
    fused::OPS,
    fused_attention::OPS,
    fused_quantization::OPS,
    generators::OPS,
    indexing::OPS,
    layers::OPS,
    losses::OPS,
    products::OPS,
    quantization::OPS,
    random::OPS,
    recurrent::OPS,
    reduction::OPS,
    sampling::OPS,
    selection::OPS,
    sequences::OPS,
    shapes::OPS,
    signal::OPS,
    slices::OPS,
    trigonometry::OPS,
    windows::OPS,
];

type Results<'b> = Result<Vec<Tracer<'b>>>;

type Outputs<'b> = Result<Vec<Output<'b>>>;

pub(crate) enum Reader {
    Tensors(for<'a, 'b> fn(&Node<'a, 'b>) -> Results<'b>),
    /// For an op that may give sequences.
    Outputs(for<'a, 'b> fn(&Node<'a, 'b>) -> Outputs<'b>),
}

/// One op, from the opset `since` until that of its next entry.
pub(crate) struct Entry {
    domain: &'static str,
    name: &'static str,
    since: i64,
    pub read: Reader,
}

const fn op(
    name: &'static str,
    since: i64,
    read: for<'b> fn(&Node<'_, 'b>) -> Results<'b>,
) -> Entry {
    Entry { domain: "", name, since, read: Reader::Tensors(read) }
}

/// An op of ONNX Runtime's own domain.
const fn contrib(name: &'static str, read: for<'b> fn(&Node<'_, 'b>) -> Results<'b>) -> Entry {
    Entry { domain: "com.microsoft", ..op(name, 1, read) }
}

const fn sequence_op(
    name: &'static str,
    since: i64,
    read: for<'b> fn(&Node<'_, 'b>) -> Outputs<'b>,
) -> Entry {
    Entry { domain: "", name, since, read: Reader::Outputs(read) }
}

/// The standard domain has two names.
pub(crate) fn canonical(domain: &str) -> &str {
    if domain == "ai.onnx" { "" } else { domain }
}

/// The highest version of `domain` among those that a model or a function imports.
pub(crate) fn opset(domain: &str, opsets: &[OperatorSetIdProto]) -> Option<i64> {
    let imports = opsets.iter().filter(|opset| canonical(&opset.domain) == canonical(domain));
    imports.map(|opset| opset.version).max()
}

pub(crate) fn find(domain: &str, name: &str, opset: i64) -> Option<&'static Entry> {
    static BY_NAME: LazyLock<HashMap<&str, Vec<&Entry>>> =
        LazyLock::new(|| TABLES.iter().copied().flatten().into_group_map_by(|entry| entry.name));
    let applies = |entry: &&&Entry| entry.domain == canonical(domain) && entry.since <= opset;
    BY_NAME.get(name)?.iter().filter(applies).max_by_key(|entry| entry.since).copied()
}

fn unary<'b>(node: &Node<'_, 'b>, apply: impl Fn(Tracer<'b>) -> Tracer<'b>) -> Results<'b> {
    Ok(vec![apply(node.input(0)?)])
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    #[test]
    fn the_manual_lists_exactly_the_ops_of_the_table() {
        let manual = include_str!("../../../../docs/onnx.md");
        let section = manual.split("\n## ").find(|section| section.starts_with("Ops\n")).unwrap();
        let (standard, contributed) = section.split_once("`com.microsoft`").unwrap();
        let tables = [(standard, ""), (contributed, "com.microsoft::")].map(|(table, domain)| {
            let cells = table.lines().filter_map(|row| row.split('|').nth(2)).skip(2);
            cells.flat_map(|cell| cell.trim().split(", ")).map(move |op| format!("{domain}{op}"))
        });
        let listed: BTreeSet<_> = tables.into_iter().flatten().collect();
        let names = super::TABLES.iter().copied().flatten().map(|entry| match entry.domain {
            "" => entry.name.to_owned(),
            domain => format!("{domain}::{}", entry.name),
        });
        assert_eq!(listed, names.chain(["Constant".to_owned()]).collect());
    }
}
