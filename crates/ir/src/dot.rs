//! A graph in Graphviz's DOT language.

use itertools::{Itertools, chain};

use crate::text::{attributes, spelling};
use crate::{Graph, NodeId, Op};

/// Draws a box for each node, and a cluster for each body.
pub fn dot(graph: &Graph) -> String {
    let mut lines = vec!["digraph {".to_owned(), "  node [shape=box];".to_owned()];
    draw(graph, "n", "  ", &mut lines);
    lines.join("\n") + "\n}\n"
}

/// Identifiers are made of `prefix` and numbers, so users' names appear only in labels.
fn draw(graph: &Graph, prefix: &str, indent: &str, lines: &mut Vec<String>) {
    let identifier = |id: NodeId| format!("{prefix}{}", id.index());
    for id in graph.node_ids() {
        let own = identifier(id);
        let shape = if matches!(graph.op(id), Op::Input { .. }) { ", shape=ellipse" } else { "" };
        lines.push(format!("{indent}{own} [label={}{shape}];", label(caption(graph, id))));
        let operands = graph.operands(id);
        for (position, operand) in operands.iter().enumerate() {
            let head = (operands.len() > 1).then(|| format!("headlabel={position}"));
            let has_siblings = graph.node(operand.node).types.len() > 1;
            let tail = has_siblings.then(|| format!("taillabel={}", operand.result));
            let ends = chain!(tail, head).join(", ");
            lines.push(format!("{indent}{} -> {own} [{ends}];", identifier(operand.node)));
        }
        for (position, body) in graph.op(id).bodies().iter().enumerate() {
            let inner = format!("{own}{}", ["", "_else"][position]);
            lines.push(format!("{indent}subgraph cluster_{inner} {{"));
            lines.push(format!("{indent}  label={};", label([graph.describe(id)])));
            draw(body, &format!("{inner}_"), &format!("{indent}  "), lines);
            lines.push(format!("{indent}}}"));
            for (_, input) in body.inputs() {
                let input = input.node.index();
                lines.push(format!("{indent}{own} -> {inner}_{input} [style=dashed];"));
            }
        }
    }
    for (position, (name, value)) in graph.outputs().enumerate() {
        let (own, text) = (format!("{prefix}out{position}"), label([format!("output {name}")]));
        lines.push(format!("{indent}{own} [label={text}, shape=ellipse];"));
        lines.push(format!("{indent}{} -> {own};", identifier(value.node)));
    }
}

/// The op, then a line for each result.
fn caption(graph: &Graph, id: NodeId) -> impl Iterator<Item = String> {
    let title = match graph.op(id) {
        Op::Scalar(value, dtype) => spelling::number(*value, *dtype),
        op => chain!([op.name()], attributes(op)).join(" "),
    };
    let results = graph.results(id).map(|value| match graph.label(value) {
        Some(label) => format!("{label}: {}", graph.ty(value)),
        None => graph.ty(value).to_string(),
    });
    chain!([title], results)
}

/// Graphviz gives a meaning to backslashes and to HTML entities, even between quotes.
fn label(lines: impl IntoIterator<Item = String>) -> String {
    let escape = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        '&' => "&amp;".into(),
        _ if c.is_control() => format!("\\{}", c.escape_default()),
        _ => c.into(),
    };
    let mut lines = lines.into_iter().map(|line| line.chars().map(escape).collect::<String>());
    format!("\"{}\"", lines.join("\\n"))
}
