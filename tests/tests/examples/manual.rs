//! The manual and the file tests keep up with the ops.

use gradfuse::Model;
use gradfuse_ir::{BinaryOp, Comparison, ReduceOp, UnaryOp, composite};
use gradfuse_tests::Case;
use itertools::{Itertools, chain};
use strum::IntoEnumIterator;

const IR: &str = include_str!("../../../docs/ir.md");
const ARCHITECTURE: &str = include_str!("../../../docs/architecture.md");
const CONTROL_FLOW: &str = include_str!("../../../docs/control-flow.md");
const QUANTISED: &str = include_str!("../../../docs/quantised.md");
const TESTING: &str = include_str!("../../../docs/testing.md");

#[test]
fn every_listed_op_has_a_file_test_and_a_place_in_the_manual() {
    let cases = Case::all_in("files");
    let names = chain!(
        composite::definitions().map(|definition| definition.name.to_owned()),
        UnaryOp::iter().map(|op| op.to_string()),
        BinaryOp::iter().map(|op| op.to_string()),
        Comparison::iter().map(|op| op.to_string()),
        ReduceOp::iter().map(|op| format!("reduce_{op}")),
    );
    for name in names {
        assert!(cases.iter().any(|case| case.mentions(&name)), "no file test calls `{name}`");
        let is_described = [format!("`{name}`"), format!("`{name}(")].map(|x| IR.contains(&x));
        assert!(is_described.contains(&true), "docs/ir.md lacks `{name}`");
    }
}

#[test]
fn the_graphs_in_the_manual_parse() {
    for page in [IR, CONTROL_FLOW, QUANTISED, TESTING] {
        let blocks = page.split("```").filter_map(|block| block.strip_prefix("gf\n")).collect_vec();
        assert!(!blocks.is_empty());
        for case in blocks.into_iter().map(Case::new).flat_map(Case::variants) {
            assert_eq!(case.fullest().err(), None);
        }
    }
}

/// Each such block begins with the flags of `gradfuse compile` that print it.
#[test]
fn the_stages_in_the_manual_are_what_the_compiler_prints() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/centre.gf");
    assert!(ARCHITECTURE.contains(&std::fs::read_to_string(path).unwrap()));
    let model = Model::load(path).unwrap();
    let blocks =
        ARCHITECTURE.split("```").filter_map(|it| it.strip_prefix("text --")).collect_vec();
    assert!(!blocks.is_empty());
    for (flags, excerpt) in blocks.into_iter().filter_map(|block| block.split_once('\n')) {
        let words = flags.split(' ').collect_vec();
        let target = words.get(3).map(|name| name.parse().unwrap());
        let printed = match words[0] {
            "emit" => model.emit(words[1].parse().unwrap(), target),
            _ => model.emit_after(words[1], target),
        };
        assert!(printed.as_ref().unwrap().contains(excerpt), "--{flags}:\n{}", printed.unwrap());
    }
}
