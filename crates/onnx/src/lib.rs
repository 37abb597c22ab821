//! Reads ONNX files into gradfuse graphs.

pub mod files;
mod import;
mod inputs;
mod node;
mod op_counts;
mod ops;
mod order;
#[doc(hidden)]
pub mod proto;
mod resize;
mod rewrite;
mod scope;
mod tensor;

use std::path::{Path, PathBuf};

use bytes::Bytes;
pub use gradfuse_import::{Fixed, ModelFile};
use gradfuse_import::{OpCounts, check_node_count};
use gradfuse_ir::mapping::map_file;
use gradfuse_ir::{Result, ensure, invalid};
use prost::Message;

use proto::{GraphProto, ModelProto};
pub use rewrite::Rewritten;
use scope::Functions;
use tensor::TensorReader;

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
        Self::decode(path, map_file(path)?)
    }

    /// External data lies beside `path`.
    fn decode(path: &Path, file: Bytes) -> Result<Self> {
        const NOT_ONNX: &str = "not an ONNX model, or a truncated one";
        let damaged = |error| invalid!("{NOT_ONNX}: {error}");
        let outline = proto::ModelOutline::decode(&file[..]).map_err(damaged)?;
        check_node_count(outline.graph.node.len())?;
        let model = ModelProto::decode(file.clone()).map_err(damaged)?;
        let graph = model.graph.ok_or_else(|| invalid!("{NOT_ONNX}: it has no graph"))?;
        ensure!(!model.opset_import.is_empty(), "{NOT_ONNX}: it imports no opset");
        let (opsets, functions) = (model.opset_import, Functions::new(model.functions));
        let op_counts = op_counts::of(&graph.node, &opsets, &functions)?;
        let metadata = model.metadata_props;
        let tensors = TensorReader::new(path, rewrite::external_names(&file));
        Ok(Self { path: path.into(), file, metadata, graph, opsets, functions, op_counts, tensors })
    }

    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.metadata.iter().find(|entry| entry.key == key).map(|entry| &*entry.value)
    }
}
