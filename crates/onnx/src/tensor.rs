//! Weights: initializers and Constant nodes, as raw bytes, typed lists or external data.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use bytes::Bytes;
use gradfuse_ir::mapping::map_file;
use gradfuse_ir::{DType, Dim, Error, Result, Tensor, Tracer, Window, ensure, invalid};
use itertools::Itertools;

use crate::proto::{DataLocation, DataType, NodeProto, TensorProto};
use crate::{Onnx, files};

/// The dtype that an ONNX type code stands for.
pub fn dtype(code: i64) -> Result<DType> {
    match i32::try_from(code).ok().and_then(|code| DataType::try_from(code).ok()) {
        Some(DataType::Float16) => Ok(DType::F16),
        Some(DataType::Bfloat16) => Ok(DType::BF16),
        Some(DataType::Float) => Ok(DType::F32),
        Some(DataType::Double) => Ok(DType::F64),
        Some(DataType::Int8) => Ok(DType::I8),
        Some(DataType::Uint8) => Ok(DType::U8),
        Some(DataType::Int16) => Ok(DType::I16),
        Some(DataType::Uint16) => Ok(DType::U16),
        Some(DataType::Int32) => Ok(DType::I32),
        Some(DataType::Int64) => Ok(DType::I64),
        Some(DataType::Bool) => Ok(DType::Bool),
        other => {
            let name = other.map_or(code.to_string(), |known| format!("{known:?}").to_lowercase());
            Err(Error::Unsupported(format!("the element type {name} is not supported")))
        }
    }
}

impl Onnx {
    /// Each weight by name. One that cannot be read is an error only for those who use it.
    pub(crate) fn stored_weights(&self) -> Vec<(&str, Result<Tensor>)> {
        let reader = &self.tensors;
        let initializers = self.graph.initializer.iter();
        let mut weights =
            initializers.map(|each| (&*each.name, reader.read_weight(each).0)).collect_vec();
        for node in self.graph.node.iter().filter(|node| node.is_constant()) {
            weights.extend(node.output.first().map(|name| (&**name, reader.constant(node))));
        }
        weights
    }
}

/// All external files are mapped at once, so that each variant has the weights that the first had,
/// whatever becomes of their paths.
pub(crate) struct TensorReader {
    /// One that cannot be mapped is an error only for those who use it.
    external: HashMap<String, Result<Bytes>>,
}

impl TensorReader {
    pub fn new(model: &Path, locations: HashSet<String>) -> Self {
        let mapped = |name: String| {
            let file = files::beside(model, &name).and_then(|path| map_file(&path));
            let file = file.map_err(|error| error.context(format!("external data `{name}`")));
            (name, file)
        };
        Self { external: locations.into_iter().map(mapped).collect() }
    }

    pub fn locations(&self) -> impl Iterator<Item = &str> {
        self.external.keys().map(String::as_str)
    }

    pub fn constant(&self, node: &NodeProto) -> Result<Tensor> {
        let attributes = node.attribute.iter().filter(|each| !each.name.starts_with("__"));
        let Ok(attribute) = attributes.exactly_one() else {
            return Err(invalid!("a Constant takes one attribute, got {}", node.attribute.len()));
        };
        let (floats, ints) = (&attribute.floats, &attribute.ints);
        match (attribute.name.as_str(), &attribute.t) {
            ("value", Some(tensor)) => self.read(tensor),
            ("value_float", _) => Tensor::from_values(DType::F32, &[], [f64::from(attribute.f)]),
            ("value_int", _) => Tensor::from_values(DType::I64, &[], [attribute.i]),
            ("value_floats", _) => {
                Tensor::from_bytes(DType::F32, &[floats.len()], joined(floats, f32::to_le_bytes))
            }
            ("value_ints", _) => Tensor::from_values(DType::I64, &[ints.len()], ints.clone()),
            (other, _) => Err(Error::Unsupported(format!("a Constant's `{other}` cannot be read"))),
        }
    }

    pub fn read(&self, tensor: &TensorProto) -> Result<Tensor> {
        self.read_as(tensor, dtype(tensor.data_type.into())?, shape_of(tensor)?)
    }

    /// Also takes 4-bit integers, which stay two to a byte.
    pub fn read_weight(&self, tensor: &TensorProto) -> (Result<Tensor>, Option<Nibbles>) {
        let is_signed = tensor.data_type() == DataType::Int4;
        match shape_of(tensor) {
            Ok(shape) if is_signed || tensor.data_type() == DataType::Uint4 => {
                let count = shape.iter().fold(1usize, |count, &n| count.saturating_mul(n));
                (
                    self.read_as(tensor, DType::U8, vec![count.div_ceil(2)]),
                    Some(Nibbles { is_signed, shape }),
                )
            }
            _ => (self.read(tensor), None),
        }
    }

    fn read_as(&self, tensor: &TensorProto, dtype: DType, shape: Vec<usize>) -> Result<Tensor> {
        let bytes = if tensor.data_location() == DataLocation::External {
            let size = shape.iter().fold(dtype.size(), |size, &n| size.saturating_mul(n));
            self.external_data(tensor, size)?
        } else if tensor.raw_data.is_empty() {
            typed_list(tensor, dtype)
        } else {
            tensor.raw_data.clone()
        };
        Tensor::from_bytes(dtype, &shape, bytes)
    }

    fn external_data(&self, tensor: &TensorProto, size: usize) -> Result<Bytes> {
        let entry = |key| {
            tensor.external_data.iter().find(|entry| entry.key == key).map(|entry| &*entry.value)
        };
        let number = |key, default| {
            entry(key).map_or(Ok(default), |text: &str| {
                text.parse().map_err(|_| invalid!("the external {key} `{text}` is not a count"))
            })
        };
        let name = entry("location").ok_or_else(|| invalid!("external data has no location"))?;
        let (offset, length): (usize, usize) = (number("offset", 0)?, number("length", size)?);
        let file = self.external.get(name).ok_or_else(|| invalid!("the tensor is damaged"))?;
        let (file, end) = (file.clone()?, offset.saturating_add(length));
        let held = file.len();
        ensure!(end <= held, "external data `{name}`: expected at least {end} bytes, got {held}");
        Ok(file.slice(offset..end))
    }
}

fn shape_of(tensor: &TensorProto) -> Result<Vec<usize>> {
    let shape: Result<_, _> = tensor.dims.iter().map(|&n| usize::try_from(n)).collect();
    shape.map_err(|_| invalid!("the shape {:?} is negative", tensor.dims))
}

/// What the bytes of a weight of 4-bit integers stand for.
pub(crate) struct Nibbles {
    pub is_signed: bool,
    shape: Vec<usize>,
}

impl Nibbles {
    /// As 8-bit integers.
    pub fn of<'b>(&self, bytes: Tracer<'b>) -> Result<Tracer<'b>> {
        let shape = self.shape.iter().copied().map(Dim::from).collect_vec();
        let all =
            unpacked(bytes, 4)?.slice_axis(0, Window::contiguous(0, shape.iter().product::<Dim>()));
        let all =
            if self.is_signed { ((all ^ 8) - 8).cast(DType::I8) } else { all.cast(DType::U8) };
        Ok(all.reshape(&shape))
    }
}

/// The fields of so many bits in each byte along the last axis, low ones first, as i32.
pub(crate) fn unpacked(bytes: Tracer, bits: i64) -> Result<Tracer> {
    let (builder, mut shape) = (bytes.builder(), bytes.shape());
    builder.status()?;
    ensure!(
        bytes.dtype() == DType::U8 && bytes.rank() > 0,
        "expected packed bytes, got {}",
        bytes.ty()
    );
    let shifts = builder.iota(8 / bits, DType::I32) * bits;
    let fields = (bytes.cast(DType::I32).unsqueeze(&[shape.len()]) >> shifts) & ((1 << bits) - 1);
    shape[bytes.rank() - 1] = &shape[bytes.rank() - 1] * (8 / bits);
    Ok(fields.reshape(&shape))
}

#[deny(clippy::wildcard_enum_match_arm)]
fn typed_list(tensor: &TensorProto, dtype: DType) -> Bytes {
    let words = &tensor.int32_data;
    match dtype {
        DType::I8 | DType::U8 => joined(words, |bits| [bits as u8]),
        DType::F16 | DType::BF16 | DType::I16 | DType::U16 => {
            joined(words, |bits| (bits as u16).to_le_bytes())
        }
        DType::F32 => joined(&tensor.float_data, f32::to_le_bytes),
        DType::F64 => joined(&tensor.double_data, f64::to_le_bytes),
        DType::I32 => joined(words, i32::to_le_bytes),
        DType::I64 => joined(&tensor.int64_data, i64::to_le_bytes),
        DType::Bool => joined(words, |word| [u8::from(word != 0)]),
        _ => unreachable!("no ONNX type is read as {dtype}"),
    }
}

fn joined<T: Copy, const N: usize>(items: &[T], encode: impl Fn(T) -> [u8; N]) -> Bytes {
    items.iter().flat_map(|&item| encode(item)).collect()
}
