//! A copy of a file with other values for some weights.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;
use std::path::PathBuf;

use bytes::Bytes;
use gradfuse_import::wire::{Pieces, edit, elements, field};
use gradfuse_ir::mapping::map_file;
use gradfuse_ir::{Result, Tensor, Tensors, ensure, invalid};
use itertools::Itertools;
use prost::Message;

use crate::proto::{DataLocation, NodeProto, StringStringEntryProto as Entry, TensorProto};
use crate::{Onnx, files};

/// Each external file starts at a multiple of this in the new one, so that readers can map it.
const FILE_ALIGNMENT: usize = 1 << 16;

/// The tags of a tensor's fields.
const INT32_DATA: u32 = 5;
const RAW_DATA: u32 = 9;
const EXTERNAL_DATA: u32 = 13;
/// `float_data`, `raw_data` and `double_data` all hold the elements as memory does.
const PLAIN_DATA: [u32; 3] = [4, RAW_DATA, 10];

pub struct Rewritten {
    pub model: Pieces,
    /// All external data, if the model has any.
    pub data: Option<Pieces>,
}

/// The messages that lead to tensors.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    Tensor,
}

struct Rewriter<'a> {
    onnx: &'a Onnx,
    weights: &'a Tensors,
    data_name: &'a str,
    /// The external files one after another, and the start of each.
    data: Pieces,
    starts: HashMap<PathBuf, usize>,
    /// Where each external tensor lay in those files, in the order of the walk.
    ranges: Vec<Range<usize>>,
    /// The positions among those of tensors that share bytes, so that a patch would change another.
    shared: HashSet<usize>,
    /// New bytes by their offset in the data.
    patches: BTreeMap<usize, Bytes>,
}

impl Onnx {
    pub fn replaceable_weights(&self) -> impl Iterator<Item = (&str, &TensorProto)> {
        let constants = self.graph.node.iter().filter(|node| node.is_constant());
        let constants = constants.filter_map(|node| {
            Some((node.output.first()?.as_str(), node.attribute.first()?.t.as_deref()?))
        });
        self.graph.initializer.iter().map(|each| (each.name.as_str(), each)).chain(constants)
    }

    /// `weights` hold floats. The copy expects its external data in a file called `data_name`.
    pub fn with_weights(&self, weights: &Tensors, data_name: &str) -> Result<Rewritten> {
        let stored: HashMap<_, _> = self.replaceable_weights().collect();
        for (name, new) in weights {
            let old = stored.get(&**name).ok_or_else(|| invalid!("it has no weight `{name}`"))?;
            let (old, new) = (self.tensors.read(old)?.ty(), new.ty());
            ensure!(old.dtype.is_float(), "weight `{name}` is {old}, and only floats are replaced");
            ensure!(old == new, "weight `{name}`: expected {old}, got {new}");
        }
        let mut survey = Rewriter::new(self, weights, data_name, HashSet::new());
        survey.message(Kind::Model, &self.file, true, None)?;
        let mut rewriter = Rewriter::new(self, weights, data_name, overlapping(&survey.ranges));
        let model = rewriter.message(Kind::Model, &self.file, true, None)?;
        let Rewriter { data, patches, .. } = rewriter;
        Ok(Rewritten { model, data: (!data.is_empty()).then(|| patched(data, &patches)) })
    }

    /// The files of external data that can be found, with links resolved.
    pub fn data_files(&self) -> Vec<PathBuf> {
        self.tensors.locations().filter_map(|name| files::beside(&self.path, name).ok()).collect()
    }
}

/// What a model that has been decoded once calls its files of external data.
pub(crate) fn external_names(model: &Bytes) -> HashSet<String> {
    let mut names = HashSet::new();
    _ = locations(Kind::Model, model, &mut names);
    names
}

fn locations(kind: Kind, bytes: &Bytes, names: &mut HashSet<String>) -> Result<()> {
    if kind == Kind::Tensor {
        let entries = decoded::<TensorProto>(bytes)?.external_data.into_iter();
        names.extend(entries.filter(|it| it.key == "location").map(|it| it.value));
        return Ok(());
    }
    let visit = |tag, contents| {
        kind.within(tag).map_or(Ok(()), |inner| locations(inner, &contents, names)).map(|()| None)
    };
    edit(bytes, visit).map(drop)
}

impl Kind {
    fn within(self, tag: u32) -> Option<Self> {
        match (self, tag) {
            (Self::Model, 7) | (Self::Attribute, 6 | 11) => Some(Self::Graph),
            (Self::Model, 25) => Some(Self::Function),
            (Self::Graph, 1) | (Self::Function, 7) => Some(Self::Node),
            (Self::Node, 5) | (Self::Function, 11) => Some(Self::Attribute),
            (Self::Graph, 5) | (Self::Attribute, 5 | 10) => Some(Self::Tensor),
            _ => None,
        }
    }
}

impl<'a> Rewriter<'a> {
    fn new(
        onnx: &'a Onnx,
        weights: &'a Tensors,
        data_name: &'a str,
        shared: HashSet<usize>,
    ) -> Self {
        let (data, starts, ranges, patches) = Default::default();
        Self { onnx, weights, data_name, data, starts, ranges, shared, patches }
    }

    /// Names count only in the main graph. `new` is the value for a Constant that this is inside.
    fn message(
        &mut self,
        kind: Kind,
        bytes: &Bytes,
        is_main: bool,
        mut new: Option<&'a Tensor>,
    ) -> Result<Pieces> {
        if kind == Kind::Node && is_main {
            let node: NodeProto = decoded(bytes)?;
            new = node.output.first().and_then(|name| self.weights.get(name));
        }
        edit(bytes, |tag, contents| {
            let pieces = match kind.within(tag) {
                None => return Ok(None),
                Some(Kind::Tensor) => {
                    let tensor: TensorProto = decoded(&contents)?;
                    let is_initializer = kind == Kind::Graph && is_main;
                    let new = if is_initializer { self.weights.get(&tensor.name) } else { new };
                    self.tensor(&tensor, &contents, new)?
                }
                Some(inner) => {
                    let leaves = inner == Kind::Function || kind == Kind::Attribute;
                    self.message(inner, &contents, is_main && !leaves, new)?
                }
            };
            Ok(Some(field(tag, pieces)))
        })
    }

    fn tensor(&mut self, old: &TensorProto, bytes: &Bytes, new: Option<&Tensor>) -> Result<Pieces> {
        let mut new = new.map(elements);
        if old.data_location() == DataLocation::External {
            let mut entries = Some(self.relocated(old, new)?);
            return edit(bytes, |tag, _| {
                Ok((tag == EXTERNAL_DATA).then(|| entries.take().unwrap_or_default()))
            });
        }
        let has_new = new.is_some();
        let pieces = edit(bytes, |tag, contents| {
            let is_plain = PLAIN_DATA.contains(&tag);
            let is_data = has_new && (is_plain || tag == INT32_DATA) && !contents.is_empty();
            let tag = if is_plain { tag } else { RAW_DATA };
            Ok(is_data.then(|| new.take().map_or_else(Vec::new, |new| field(tag, vec![new]))))
        })?;
        ensure!(new.is_none_or(|it| it.is_empty()), "weight `{}` is an unpacked list", old.name);
        Ok(pieces)
    }

    /// The fields that say where the tensor is in the new data file.
    fn relocated(&mut self, old: &TensorProto, new: Option<Bytes>) -> Result<Pieces> {
        let entries = &old.external_data;
        let value = |key| entries.iter().find(|it| it.key == key).map(|it| it.value.as_str());
        let start = self.start_of(value("location").unwrap_or_default())?;
        let offset = value("offset").map_or(Ok(0), str::parse::<usize>);
        let offset = offset.map_err(|error| invalid!("an external offset: {error}"))?;
        let length = value("length").and_then(|it| it.parse().ok()).or_else(|| stored_bytes(old));
        let length = length.ok_or_else(|| invalid!("weight `{}` has an unknown size", old.name))?;
        let (given, mut offset) = (offset, start.saturating_add(offset));
        let is_shared = self.shared.contains(&self.ranges.len());
        self.ranges.push(offset..offset.saturating_add(length));
        match new.filter(|it| !it.is_empty()) {
            Some(new) if is_shared => offset = self.append(new),
            Some(new) => _ = self.patches.insert(offset, new),
            None => {}
        }
        // A checksum is that of the whole old file.
        let mut entries: Vec<_> =
            entries.iter().filter(|it| it.key != "checksum").cloned().collect();
        let mut set = |key: &str, value| match entries.iter_mut().find(|it| it.key == key) {
            Some(entry) => entry.value = value,
            None => entries.push(Entry { key: key.into(), value }),
        };
        set("location", self.data_name.into());
        if offset != given {
            set("offset", offset.to_string());
        }
        // Some readers would otherwise read to the end of the new file.
        set("length", length.to_string());
        Ok(entries
            .iter()
            .flat_map(|it| field(EXTERNAL_DATA, vec![it.encode_to_vec().into()]))
            .collect())
    }

    fn start_of(&mut self, name: &str) -> Result<usize> {
        let path = files::beside(&self.onnx.path, name)?;
        if !self.starts.contains_key(&path) {
            let start = self.append(map_file(&path)?);
            self.starts.insert(path.clone(), start);
        }
        Ok(self.starts[&path])
    }

    /// Gives their offset in the data.
    fn append(&mut self, bytes: Bytes) -> usize {
        let end: usize = self.data.iter().map(Bytes::len).sum();
        let start = end.next_multiple_of(FILE_ALIGNMENT);
        self.data.extend([vec![0; start - end].into(), bytes]);
        start
    }
}

/// By the codes of ONNX's element types, since a copy also carries those that we cannot compute in.
fn stored_bytes(tensor: &TensorProto) -> Option<usize> {
    let bits: usize = match tensor.data_type {
        25 | 26 => 2,
        21..=23 => 4,
        2 | 3 | 9 | 17..=20 | 24 => 8,
        4 | 5 | 10 | 16 => 16,
        1 | 6 | 12 => 32,
        7 | 11 | 13 | 14 => 64,
        15 => 128,
        _ => return None,
    };
    let times = |bits: usize, &length| bits.checked_mul(usize::try_from(length).ok()?);
    Some(tensor.dims.iter().try_fold(bits, times)?.div_ceil(8))
}

/// The positions of the ranges that overlap another.
fn overlapping(ranges: &[Range<usize>]) -> HashSet<usize> {
    let filled = (0..ranges.len()).filter(|&at| !ranges[at].is_empty());
    let (mut found, mut furthest) = (HashSet::new(), None::<usize>);
    for at in filled.sorted_by_key(|&at| ranges[at].start) {
        if let Some(earlier) = furthest.filter(|&it| ranges[at].start < ranges[it].end) {
            found.extend([earlier, at]);
        }
        furthest = furthest.filter(|&it| ranges[it].end > ranges[at].end).or(Some(at));
    }
    found
}

/// Each patch lies within one of the pieces, and none overlap.
fn patched(whole: Pieces, patches: &BTreeMap<usize, Bytes>) -> Pieces {
    let (mut pieces, mut start) = (Pieces::new(), 0);
    for piece in whole {
        let mut done = 0;
        for (offset, new) in patches.range(start..start + piece.len()) {
            pieces.extend([piece.slice(done..offset - start), new.clone()]);
            done = offset - start + new.len();
        }
        pieces.push(piece.slice(done..));
        start += piece.len();
    }
    pieces
}

pub(crate) fn decoded<M: Message + Default>(bytes: &Bytes) -> Result<M> {
    M::decode(bytes.clone()).map_err(|error| invalid!("not an ONNX model: {error}"))
}
