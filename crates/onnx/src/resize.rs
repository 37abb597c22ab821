//! A copy of a file in which some weights have another length, as when a last layer gains classes.

use std::collections::HashMap;

use bytes::Bytes;
use gradfuse_import::wire::{Pieces, edit, edit_at, field};
use gradfuse_ir::{Result, Tensor, Tensors, ensure, invalid};
use prost::Message;

use crate::Onnx;
use crate::proto::{Dimension, NodeProto, StringStringEntryProto, TensorProto, ValueInfoProto};
use crate::rewrite::decoded;

/// The tags of a model's fields, and of a graph's.
const GRAPH: u32 = 7;
const METADATA: u32 = 14;
const NODE: u32 = 1;
const INITIALIZER: u32 = 5;
const INPUT: u32 = 11;
const OUTPUT: u32 = 12;
const VALUE_INFO: u32 = 13;

/// The tags that lead from a Constant to its tensor, and from a declaration to its shape.
const CONSTANT: [u32; 2] = [5, 5];
const SHAPE: [u32; 3] = [2, 1, 2];

struct Resizer<'a> {
    weights: &'a Tensors,
    /// Each old length with its new one.
    lengths: HashMap<i64, i64>,
}

impl Onnx {
    /// The new weights are inline, and all other external data stays where it is.
    pub fn resized(&self, weights: &Tensors) -> Result<Self> {
        let (stored, mut lengths) =
            (HashMap::<_, _>::from_iter(self.replaceable_weights()), HashMap::new());
        for (name, new) in weights {
            let old = stored.get(&**name).ok_or_else(|| invalid!("it has no weight `{name}`"))?;
            let ty = self.tensors.read(old)?.ty();
            let is_alike = (ty.dtype, ty.rank()) == (new.dtype(), new.shape().len());
            ensure!(is_alike, "weight `{name}`: expected {ty}, got {}", new.ty());
            lengths.extend(old.dims.iter().copied().zip(dims(new)).filter(|(old, new)| old != new));
        }
        let resizer = Resizer { weights, lengths };
        let graph = |graph: &Bytes| edit(graph, |tag, contents| resizer.in_graph(tag, &contents));
        Self::decode(&self.path, edit_at(&self.file, &[GRAPH], &graph)?.concat().into())
    }

    /// A copy with this entry in its `metadata_props`.
    pub fn with_metadata(&self, key: &str, value: &str) -> Result<Self> {
        let mut pieces = edit(&self.file, |tag, contents| {
            let is_old =
                tag == METADATA && decoded::<StringStringEntryProto>(&contents)?.key == key;
            Ok(is_old.then(Pieces::new))
        })?;
        let entry = StringStringEntryProto { key: key.into(), value: value.into() };
        pieces.extend(field(METADATA, encoded(&entry)));
        Self::decode(&self.path, pieces.concat().into())
    }
}

impl Resizer<'_> {
    /// The fields that replace one of a graph's, if it changes.
    fn in_graph(&self, tag: u32, contents: &Bytes) -> Result<Option<Pieces>> {
        let changed = match tag {
            INITIALIZER => {
                let new = self.weights.get(&decoded::<TensorProto>(contents)?.name);
                new.map(|new| replaced(contents, new)).transpose()?
            }
            NODE => {
                let node: NodeProto = decoded(contents)?;
                let new = node.output.first().and_then(|name| self.weights.get(name));
                new.map(|new| edit_at(contents, &CONSTANT, &|old| replaced(old, new)))
                    .transpose()?
            }
            INPUT | OUTPUT | VALUE_INFO => {
                let declared: ValueInfoProto = decoded(contents)?;
                let mut shape = declared.dims().unwrap_or_default().to_vec();
                let new = |dim: &Dimension| self.lengths.get(&dim.dim_value?).copied();
                if let Some(weight) = self.weights.get(&declared.name) {
                    shape
                        .iter_mut()
                        .zip(dims(weight))
                        .for_each(|(dim, it)| dim.dim_value = Some(it));
                } else {
                    let Some(dim) = shape.iter_mut().rfind(|it| tag != INPUT && new(it).is_some())
                    else {
                        return Ok(None);
                    };
                    // The types of inner values are optional, so one that may be stale just goes.
                    if tag == VALUE_INFO {
                        return Ok(Some(Pieces::new()));
                    }
                    dim.dim_value = new(dim);
                }
                let fields = || shape.iter().flat_map(|dim| field(1, encoded(dim))).collect();
                Some(edit_at(contents, &SHAPE, &|_| Ok(fields()))?)
            }
            _ => None,
        };
        Ok(changed.map(|pieces| field(tag, pieces)))
    }
}

fn replaced(old: &Bytes, new: &Tensor) -> Result<Pieces> {
    let TensorProto { name, data_type, .. } = decoded(old)?;
    let (dims, raw_data) = (dims(new).collect(), new.bytes().to_vec().into());
    Ok(encoded(&TensorProto { name, data_type, dims, raw_data, ..TensorProto::default() }))
}

fn dims(tensor: &Tensor) -> impl Iterator<Item = i64> {
    tensor.shape().iter().map(|&length| length as i64)
}

fn encoded(message: &impl Message) -> Pieces {
    vec![message.encode_to_vec().into()]
}
