//! Input past each stated limit is refused by a process that may map only 2 GB.

use std::process::Command;

use gradfuse_onnx::proto::{AttributeProto, AttributeType, NodeProto};
use prost::Message;

use crate::models::{attribute, graph, node, save};
use crate::{Folder, assert_holds, tensor};

const MOST_KIB: u32 = 2_000_000;
const PAST_THE_NODES: usize = 1_000_001;
const PAST_THE_NESTING: usize = 65;

#[track_caller]
fn is_refused(folder: &Folder, model: &str, words: &[&str]) {
    folder.save("x.safetensors", [("x", tensor(&[1], &[1.0]))]);
    let run = format!("exec \"$0\" run {model} --inputs x.safetensors --no-cache --threads 2");
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("ulimit -v {MOST_KIB}; {run}"), env!("CARGO_BIN_EXE_gradfuse")]);
    let done = shell.current_dir(folder.files.path()).output().unwrap();
    let message = String::from_utf8(done.stderr).unwrap();
    assert_eq!(done.status.code(), Some(1), "{message}");
    assert_holds(&message, words);
}

#[test]
fn text() {
    let nested = |open: &str, close: &str| {
        format!("{}x{}", open.repeat(PAST_THE_NESTING), close.repeat(PAST_THE_NESTING))
    };
    let doubled = |level| format!("fn g{}(x) {{ return g{level}(g{level}(x)) }}\n", level + 1);
    let doublings: String = (0..40).map(doubled).collect();
    let (scan, end) = ("x = scan(carry x = x, steps=2) {\n", "return x\n}\n");
    let terms = (0..13).map(|k| format!("(N / {} + 1)", k + 2)).collect::<Vec<_>>().join(" * ");
    for (lines, words) in [
        (format!("x = reshape(x, [{}])", "1, ".repeat(17)), ["rank 17", "16"]),
        ("x = -x\n".repeat(PAST_THE_NODES), ["limit", "1000000"]),
        (format!("fn g0(x) {{ return -x }}\n{doublings}x = g40(x)"), ["limit", "1000000"]),
        (format!("x = {}", nested("exp(", ")")), ["nest", "64"]),
        (
            format!("{}{}", scan.repeat(PAST_THE_NESTING), end.repeat(PAST_THE_NESTING)),
            ["nest", "64"],
        ),
        ("x = broadcast(x, [1000000000, 1000000000])".into(), ["limit", "2^48"]),
        (format!("x = broadcast(x, [{terms}, N])"), ["dim", "4096"]),
        ("x = broadcast(x, [1000000, 1000000, N])".into(), ["4000000000000 bytes", "memory"]),
        ("x = broadcast(x, [750000000, N])".into(), ["3000000000 bytes", "memory"]),
    ] {
        let folder = Folder::new();
        folder.write("big.gf", format!("gradfuse 1\ninput x: f32[N]\n{lines}\noutput y = x"));
        is_refused(&folder, "big.gf", &words);
    }
}

#[test]
fn onnx() {
    let negation = node("Neg", "x", "y", &[]);
    let branch = |inner: NodeProto, _| {
        let g = graph("N", &[inner], &[]).encode_to_vec().into();
        node(
            "If",
            "x",
            "y",
            &[AttributeProto { g, ..attribute("then_branch", AttributeType::Graph) }],
        )
    };
    let nested = (0..PAST_THE_NESTING).fold(negation.clone(), branch);
    for (dims, nodes, words) in [
        (&"1 ".repeat(17)[..], vec![negation.clone()], ["rank 17", "16"]),
        ("1000000000 1000000000", vec![negation.clone()], ["limit", "2^48"]),
        ("N", vec![negation.clone(); PAST_THE_NODES], ["limit", "1000000"]),
        ("N", vec![nested], ["nest", "64"]),
    ] {
        let folder = Folder::new();
        save(&graph(dims, &nodes, &[]), 17, &folder.path("big.onnx"));
        is_refused(&folder, "big.onnx", &words);
    }
}
