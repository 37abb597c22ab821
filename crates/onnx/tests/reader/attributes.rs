//! Builds the attributes that are not integers.

use gradfuse_onnx::proto::*;
use prost::Message;

use crate::models::{attribute, graph};

pub fn float(name: &str, f: f32) -> AttributeProto {
    AttributeProto { f, ..attribute(name, AttributeType::Float) }
}

pub fn text(name: &str, text: &str) -> AttributeProto {
    AttributeProto { s: text.to_owned().into(), ..attribute(name, AttributeType::String) }
}

/// A subgraph that gives the outputs of its last node.
pub fn branch(name: &str, nodes: &[NodeProto], weights: &[TensorProto]) -> AttributeProto {
    let g = GraphProto { input: vec![], ..graph("", nodes, weights) }.encode_to_vec().into();
    AttributeProto { g, ..attribute(name, AttributeType::Graph) }
}
