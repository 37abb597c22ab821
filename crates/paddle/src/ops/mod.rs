//! The table of ops. A line begins with the op's names and its signature in a ProgramDesc:
//!
//! | Line | Means |
//! |---|---|
//! | `relu` | Both formats call it that, with the operand `X` and the result `Out` |
//! | `reshape = reshape2(X, Shape\|shape)` | PIR's name, and then the older. The second operand is the slot `Shape`, or else the attribute `shape` |
//! | `stack(X) -> Y` | The result has another name |
//! | `shape64 =`, `= mul(X, Y)` | Only one format has it |

mod activations;
mod elementwise;
mod generators;
mod indexing;
mod norms;
mod products;
mod recurrent;
mod reduction;
mod resize;
mod shapes;
mod slices;
mod windows;

use std::collections::HashMap;
use std::sync::LazyLock;

use gradfuse_import::SourceNode;
use gradfuse_ir::{Attribute, Error, Result, Tracer, ensure};
use itertools::{Itertools, chain};

use crate::node::Node;
use crate::program::{Attributes, Operand};

const TABLES: &[&[Line]] = &[
    activations::OPS,
    elementwise::OPS,
    generators::OPS,
    indexing::OPS,
    norms::OPS,
    products::OPS,
    recurrent::OPS,
    reduction::OPS,
    resize::OPS,
    shapes::OPS,
    slices::OPS,
    windows::OPS,
];

type One<'b> = Result<Tracer<'b>>;
type Many<'b> = Result<Vec<Tracer<'b>>>;

#[derive(Clone, Copy)]
enum Reader {
    One(for<'b> fn(&Node<'_, 'b>) -> One<'b>),
    Many(for<'b> fn(&Node<'_, 'b>) -> Many<'b>),
}

struct Line(&'static str, Reader);

/// Results after those that `read` gives, such as a norm's statistics, serve only Paddle's gradients.
const fn op(signature: &'static str, read: for<'b> fn(&Node<'_, 'b>) -> One<'b>) -> Line {
    Line(signature, Reader::One(read))
}

const fn many(signature: &'static str, read: for<'b> fn(&Node<'_, 'b>) -> Many<'b>) -> Line {
    Line(signature, Reader::Many(read))
}

pub struct Entry {
    pir_name: &'static str,
    older_name: &'static str,
    /// For each operand, the slots and attributes that may hold it.
    pub slots: Vec<Vec<&'static str>>,
    pub results: Vec<&'static str>,
    reader: Reader,
}

impl Entry {
    fn of(&Line(signature, reader): &Line) -> Self {
        let (call, results) = signature.split_once("->").unwrap_or((signature, "Out"));
        let (names, slots) = call.split_once('(').unwrap_or((call, "X"));
        let (pir_name, older_name) = names.split_once('=').unwrap_or((names, names));
        let listed = |text: &'static str| text.split([',', ' ', ')']).filter(|it| !it.is_empty());
        Self {
            pir_name: pir_name.trim(),
            older_name: older_name.trim(),
            slots: listed(slots).map(|slot| slot.split('|').collect()).collect(),
            results: listed(results).collect(),
            reader,
        }
    }

    pub(crate) fn read<'b>(&self, node: &Node<'_, 'b>) -> Many<'b> {
        match self.reader {
            Reader::One(read) => Ok(vec![read(node)?]),
            Reader::Many(read) => read(node),
        }
    }
}

type ByName = HashMap<&'static str, Entry>;

fn by_name(name: fn(&Entry) -> &'static str) -> ByName {
    let entries = TABLES.iter().copied().flatten().map(Entry::of);
    entries.map(|it| (name(&it), it)).filter(|it| !it.0.is_empty()).collect()
}

pub fn in_pir(name: &str) -> Option<&'static Entry> {
    static ENTRIES: LazyLock<ByName> = LazyLock::new(|| by_name(|it| it.pir_name));
    ENTRIES.get(name)
}

pub fn in_program_desc(name: &str) -> Option<&'static Entry> {
    static ENTRIES: LazyLock<ByName> = LazyLock::new(|| by_name(|it| it.older_name));
    ENTRIES.get(name)
}

/// The first of these attributes that an op has.
pub fn literal(names: &[&'static str], attributes: &Attributes) -> Operand {
    let found = names.iter().find_map(|&name| Some((name, attributes.get(name)?.clone())));
    found.map_or(Operand::Absent, |(name, value)| Operand::Literal(name, value))
}

fn unary<'b>(node: &Node<'_, 'b>, apply: impl Fn(Tracer<'b>) -> Tracer<'b>) -> One<'b> {
    node.input(0).map(apply)
}

/// The first result of a composite op of `x`.
fn apply<'b>(name: &str, x: Tracer<'b>, settings: &[(&str, Attribute)]) -> One<'b> {
    Ok(x.builder().composite(name, &[Some(x)], settings)?[0])
}

/// Lets `work` see the first operand as `[N, C, spatial axes...]`, whatever the node's layout.
fn channels_first<'b>(node: &Node<'_, 'b>, work: impl FnOnce(Tracer<'b>) -> One<'b>) -> One<'b> {
    let x = node.input(0)?;
    ensure!(x.rank() > 2, "expected a batch, channels and more axes, got {}", x.ty());
    if !node.has_channels_last()? {
        return work(x);
    }
    let last = x.rank() - 1;
    let y = work(x.transpose(&chain!([0, last], 1..last).collect_vec()))?;
    Ok(y.transpose(&chain!([0], 2..=last, [1]).collect_vec()))
}

fn unsupported(what: impl std::fmt::Display) -> Error {
    Error::Unsupported(format!("{what} is not supported"))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::fs;
    use std::path::Path;

    use itertools::izip;

    use super::*;
    use crate::{Files, Paddle};

    /// tests/reader.rs holds these models to Paddle's answers.
    #[test]
    fn every_op_is_in_a_saved_model() {
        let models = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/models");
        let names: [fn(&Entry) -> &'static str; 2] = [|it| it.older_name, |it| it.pir_name];
        // Paddle cannot run these on a CPU, or has no way to save them.
        let excused = [&["pad2d", "sync_batch_norm"][..], &["lrn", "rms_norm", "sync_batch_norm"]];
        for (version, name, excused) in izip!(["paddle2", "paddle3"], names, excused) {
            let mut unused = by_name(name);
            for folder in fs::read_dir(models.join(version)).unwrap() {
                let model = Paddle::open(&Files::find(&folder.unwrap().path()).unwrap()).unwrap();
                for operation in &model.program.operations {
                    unused.remove(name(operation.entry.unwrap()));
                }
            }
            assert_eq!(unused.into_keys().sorted().collect_vec(), excused, "{version}");
        }
    }

    #[test]
    fn no_name_has_two_lines() {
        let entries = TABLES.iter().copied().flatten().map(Entry::of);
        let names = entries.flat_map(|it| [(true, it.pir_name), (false, it.older_name)]);
        assert_eq!(names.filter(|it| !it.1.is_empty()).duplicates().collect_vec(), []);
    }

    #[test]
    fn the_manual_lists_exactly_the_ops_of_the_table() {
        let manual = include_str!("../../../../docs/paddle.md");
        let section = manual.split("\n## ").find(|section| section.starts_with("Ops\n")).unwrap();
        let cells = section.lines().filter_map(|row| row.split('|').nth(2)).skip(2);
        let listed: BTreeSet<_> = cells.flat_map(|cell| cell.trim().split(", ")).collect();
        let entries = TABLES.iter().copied().flatten().map(Entry::of);
        let names =
            entries.map(|it| if it.pir_name.is_empty() { it.older_name } else { it.pir_name });
        assert_eq!(listed, names.collect());
    }
}
