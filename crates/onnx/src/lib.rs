//! Reads ONNX files into gradfuse graphs.

mod broadcast;
mod decisions;
pub mod files;
mod fold;
mod import;
mod inputs;
mod lengths;
mod node;
mod op_counts;
mod ops;
mod order;
#[doc(hidden)]
pub mod proto;
mod rewrite;
mod scope;
mod summary;
mod survey;
mod tensor;
mod wire;

use std::path::{Path, PathBuf};

use bytes::Bytes;
use gradfuse_ir::mapping::map_file;
use gradfuse_ir::{Result, ensure, invalid};
use prost::Message;

pub use import::{Fixed, Imported};
use op_counts::OpCounts;
use proto::{GraphProto, ModelProto};
pub use rewrite::Rewritten;
use scope::Functions;
pub use summary::{Summary, Weight};
use tensor::TensorReader;
pub use wire::Pieces;

/// A decoded ONNX file. Its weights stay in the mapped file.
pub struct Onnx {
    path: PathBuf,
    file: Bytes,
    metadata: Vec<proto::StringStringEntryProto>,
    graph: GraphProto,
    opsets: Vec<proto::OperatorSetIdProto>,
    functions: Functions,
    op_counts: OpCounts,
    tensors: TensorReader,
}

impl Onnx {
    pub fn open(path: &Path) -> Result<Self> {
        const NOT_ONNX: &str = "not an ONNX model, or a truncated one";
        let file = map_file(path)?;
        let damaged = |error| invalid!("{NOT_ONNX}: {error}");
        let outline = proto::ModelOutline::decode(&file[..]).map_err(damaged)?;
        op_counts::check_node_count(outline.graph.node.len())?;
        let model = ModelProto::decode(file.clone()).map_err(damaged)?;
        let graph = model.graph.ok_or_else(|| invalid!("{NOT_ONNX}: it has no graph"))?;
        ensure!(!model.opset_import.is_empty(), "{NOT_ONNX}: it imports no opset");
        let (opsets, functions) = (model.opset_import, Functions::new(model.functions));
        let op_counts = OpCounts::of(&graph.node, &opsets, &functions)?;
        let metadata = model.metadata_props;
        let tensors = TensorReader::new(path, rewrite::external_names(&file));
        Ok(Self { path: path.into(), file, metadata, graph, opsets, functions, op_counts, tensors })
    }

    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.metadata.iter().find(|entry| entry.key == key).map(|entry| &*entry.value)
    }
}
