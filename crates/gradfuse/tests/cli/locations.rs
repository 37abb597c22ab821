//! A model's lines and nodes are still known in the file that `grad` saves.

use gradfuse::Model;
use gradfuse_onnx::proto::NodeProto;
use gradfuse_passes::optimize;
use itertools::Itertools;

use crate::Folder;
use crate::models::{floats, graph, node, save};

/// The distinct locations of the optimized graph's ops, of which none may lack a source.
fn locations(folder: &Folder, file: &str, is_wanted: fn(&str) -> bool) -> Vec<String> {
    let graph = optimize(
        Model::load(folder.path(file)).unwrap().graph(),
        "x86-64-v3".parse::<gradfuse::Target>().unwrap(),
    )
    .unwrap();
    let nodes = graph.node_ids().map(|id| graph.node(id));
    let nodes = nodes.filter(|node| !node.op.is_data() && is_wanted(&node.op.name()));
    let locations = nodes.map(|node| node.location.clone()).sorted().dedup();
    locations.map(|it| format!("{} {}", it.direction, it.source.unwrap())).collect()
}

#[test]
fn a_saved_gradient_names_the_lines_of_its_model() {
    let folder = Folder::new();
    folder.write("m.gf", "gradfuse 1\ninput x: f32[N]\na = exp(x)\noutput y = sin(a)");
    folder.succeeds("grad m.gf --wrt x -o g.gf");
    let expected = ["forward m.gf:3", "forward m.gf:4", "gradient m.gf:3", "gradient m.gf:4"];
    assert_eq!(locations(&folder, "g.gf", |_| true), expected);
    assert!(!folder.succeeds("compile g.gf --emit graph").contains("m.gf"));
}

#[test]
fn a_saved_gradient_names_the_nodes_of_an_onnx_file() {
    let folder = Folder::new();
    let named = NodeProto { name: "/fc/\"Mat\nMul\"".into(), ..node("MatMul", "x w", "h", &[]) };
    let model =
        graph("N 2", &[named, node("Tanh", "h", "y", &[])], &[floats("w", &[2, 2], &[1.0; 4])]);
    save(&model, 17, &folder.path("model.onnx"));
    folder.succeeds("grad model.onnx --wrt w -o g.gf");
    let sources = ["/fc/\"Mat\nMul\"", "Tanh y"];
    let expected = ["forward", "gradient"].map(|way| sources.map(|it| format!("{way} {it}")));
    assert_eq!(locations(&folder, "g.gf", |_| true), expected.concat());
}

#[test]
fn every_op_of_a_recognizer_and_of_its_gradient_has_a_node() {
    let folder = Folder::for_images("N");
    folder.succeeds("grad ocr.onnx --wrt * -o g.gf");
    assert_eq!(locations(&folder, "ocr.onnx", |op| op == "tanh"), ["forward Tanh active"]);
    let products = locations(&folder, "g.gf", |op| op == "contract");
    let expected = ["forward", "gradient"]
        .map(|way| ["Conv seen", "MatMul logits"].map(|node| format!("{way} {node}")));
    assert_eq!(products, expected.concat());
    let is_own_line = |location: &String| location.contains("g.gf");
    assert!(!locations(&folder, "g.gf", |_| true).iter().any(is_own_line));
}
