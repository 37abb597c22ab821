//! The source locations that text gives, and the annotations that keep them.

use gradfuse_ir::text::{parse_file, print, print_annotated};
use gradfuse_ir::{Graph, Op};

use crate::{graph, try_parse};

/// Each op that does work with its location, and after a scan the ops of its body.
fn locations(graph: &Graph) -> Vec<String> {
    let mut lines = Vec::new();
    for node in graph.node_ids().map(|id| graph.node(id)) {
        assert_eq!(node.location.source.is_none(), node.op.is_data());
        if let Some(source) = &node.location.source {
            lines.push(format!("{} {} {source}", node.op.name(), node.location.direction));
        }
        if let Op::Scan(scan) = &node.op {
            lines.extend(locations(&scan.body));
        }
    }
    lines
}

fn file(name: &str, source: &str) -> Graph {
    parse_file(name, source, &mut |_| unreachable!("no file is named")).unwrap()
}

#[test]
fn statements_have_their_own_lines_in_functions_and_scans() {
    let source = "gradfuse 1
input x: f32[T]
fn f(a) {
  b = exp(a)
  return b + 1
}
y = log(f(x))
z = scan(carry s = f32(0), each e = y) {
  t = s * e
  return tanh(t)
}
output o = sin(z)";
    let lines = [
        ("exp", 4),
        ("add", 5),
        ("log", 7),
        ("dim", 8),
        ("scan", 8),
        ("mul", 9),
        ("tanh", 10),
        ("sin", 12),
    ];
    let expected = lines.map(|(op, line)| format!("{op} forward m.gf:{line}"));
    for line_break in ["\n", "\r\n", "\r"] {
        assert_eq!(locations(&file("m.gf", &source.replace('\n', line_break))), expected);
    }
}

#[test]
fn annotations_read_back_and_change_nothing_else() {
    let graph = file("g.gf", include_str!("../../../../tests/files/primitives/annotations.gf"));
    let expected = [
        "tanh forward model.gf:4",
        "mul forward /encoder/Mul \"2\"",
        "broadcast gradient Scan c",
        "dim gradient Scan c",
        "scan gradient Scan c",
        "mul gradient model.gf:7",
        "add gradient model.gf:7",
        "exp gradient g.gf:14",
    ];
    assert_eq!(locations(&graph), expected);
    let [annotated, plain] = [print_annotated, print].map(|print| file("again.gf", &print(&graph)));
    assert_eq!(locations(&annotated), expected);
    assert!(annotated == plain && !print(&annotated).contains(" at "));
}

#[test]
fn without_annotations_a_cotangent_marks_gradient_work() {
    let graph = graph(
        "input x: f32[4]
        y = exp(x)
        g = cotangent(x) * y
        output z = scan(carry s = g, steps=2) { return -s }",
    );
    let expected = [
        "exp forward <text>:3",
        "cotangent gradient <text>:4",
        "mul gradient <text>:4",
        "scan gradient <text>:5",
        "neg gradient <text>:5",
    ];
    assert_eq!(locations(&graph), expected);
}

#[test]
fn the_words_of_an_annotation_are_still_names() {
    let graph = graph("input gradient: f32[]\nat = -gradient\nat = exp(at) at \"n\"");
    assert_eq!(locations(&graph), ["neg forward <text>:3", "exp forward n"]);
}

#[test]
fn a_bad_annotation_is_refused() {
    let cases = [
        ("at", "expected a string in double quotes"),
        ("at m.gf:3", "expected a string in double quotes"),
        ("at \"m.gf\":0", "expected the number of a line, got `0`"),
        ("at \"m.gf\":99999999999", "expected the number of a line"),
    ];
    for (annotation, message) in cases {
        let error = try_parse(&format!("gradfuse 1\ninput x: f32[]\ny = -x {annotation}"));
        assert!(error.unwrap_err().to_string().contains(message), "{annotation}");
    }
}
