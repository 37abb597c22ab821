//! Builds small ONNX files.

use std::path::Path;

use gradfuse_onnx::proto::*;
use prost::Message;

/// The names of inputs and outputs are split at each space, so two spaces leave a gap.
pub fn node(op: &str, inputs: &str, outputs: &str, attribute: &[AttributeProto]) -> NodeProto {
    let names = |list: &str| list.split_terminator(' ').map(String::from).collect();
    let (domain, op) = op.split_once("::").unwrap_or(("", op));
    NodeProto {
        input: names(inputs),
        output: names(outputs),
        op_type: op.into(),
        attribute: attribute.to_vec(),
        domain: domain.into(),
        ..Default::default()
    }
}

pub fn attribute(name: &str, kind: AttributeType) -> AttributeProto {
    AttributeProto { name: name.into(), r#type: kind.into(), ..Default::default() }
}

pub fn int(name: &str, i: i64) -> AttributeProto {
    AttributeProto { i, ..attribute(name, AttributeType::Int) }
}

pub fn ints(name: &str, ints: &[i64]) -> AttributeProto {
    AttributeProto { ints: ints.into(), ..attribute(name, AttributeType::Ints) }
}

pub fn empty_tensor(name: &str, data_type: DataType, dims: &[i64]) -> TensorProto {
    let (name, data_type, dims) = (name.into(), data_type.into(), dims.into());
    TensorProto { name, data_type, dims, ..Default::default() }
}

pub fn floats(name: &str, dims: &[i64], values: &[f32]) -> TensorProto {
    let raw_data = values.iter().flat_map(|value| value.to_le_bytes()).collect();
    TensorProto { raw_data, ..empty_tensor(name, DataType::Float, dims) }
}

pub fn list(name: &str, values: &[i64]) -> TensorProto {
    let header = empty_tensor(name, DataType::Int64, &[values.len() as i64]);
    TensorProto { int64_data: values.into(), ..header }
}

/// Each dim is a number, a name, or `_` for neither.
pub fn declared(name: &str, data_type: DataType, dims: &str) -> ValueInfoProto {
    let dim = |text: &str| Dimension {
        dim_value: text.parse().ok(),
        dim_param: (text != "_" && text.parse::<i64>().is_err()).then(|| text.into()),
    };
    let shape = Some(TensorShapeProto { dim: dims.split_whitespace().map(dim).collect() });
    let tensor_type = Some(TensorTypeProto { elem_type: data_type.into(), shape });
    ValueInfoProto { name: name.into(), r#type: Some(TypeProto { tensor_type }) }
}

/// A graph from the f32 input `x` to the last node's outputs, whose declared types are wrong.
pub fn graph(dims: &str, nodes: &[NodeProto], weights: &[TensorProto]) -> GraphProto {
    let outputs = nodes.last().unwrap().output.iter().filter(|name| !name.is_empty());
    GraphProto {
        node: nodes.into(),
        initializer: weights.into(),
        input: vec![declared("x", DataType::Float, dims)],
        output: outputs.map(|name| declared(name, DataType::Float, "99 wrong")).collect(),
        sparse_initializer: vec![],
    }
}

pub fn save(graph: &GraphProto, opset: i64, path: &Path) {
    let import =
        |(domain, version): (&str, _)| OperatorSetIdProto { domain: domain.into(), version };
    let opset_import = [("", opset), ("gradfuse", 1)].map(import).into();
    let model = ModelProto { graph: Some(graph.clone()), opset_import, ..Default::default() };
    std::fs::write(path, model.encode_to_vec()).unwrap();
}
