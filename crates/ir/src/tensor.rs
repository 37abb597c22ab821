//! Tensors in host memory.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use half::{bf16, f16};

use crate::{DType, Result, Scalar, Type, ensure};

/// An immutable row-major array of little-endian elements. Clones share their bytes.
#[derive(Clone)]
pub struct Tensor {
    dtype: DType,
    shape: Vec<usize>,
    bytes: Bytes,
    /// Shared by the clones.
    reads: Arc<AtomicUsize>,
}

/// Is equal for tensors that share their elements, and so have the same ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    address: usize,
    bytes: usize,
    dtype: DType,
}

impl Tensor {
    /// Wraps `bytes` without a copy.
    pub fn from_bytes(dtype: DType, shape: &[usize], bytes: impl Into<Bytes>) -> Result<Self> {
        let tensor =
            Self { dtype, shape: shape.to_vec(), bytes: bytes.into(), reads: Arc::default() };
        let ty = tensor.ty();
        ty.check_limits()?;
        let (wanted, given) = (tensor.len() * dtype.size(), tensor.bytes.len());
        ensure!(wanted == given, "a tensor of type {ty} takes {wanted} bytes, got {given}");
        Ok(tensor)
    }

    /// Casts each value to `dtype`.
    pub fn from_values<S: Into<Scalar>>(
        dtype: DType,
        shape: &[usize],
        values: impl IntoIterator<Item = S>,
    ) -> Result<Self> {
        let mut bytes = Vec::new();
        for value in values {
            let value = value.into().cast(dtype);
            match dtype {
                DType::F16 => bytes.extend(f16::from_f64(value.as_f64()).to_le_bytes()),
                DType::BF16 => bytes.extend(bf16::from_f64(value.as_f64()).to_le_bytes()),
                DType::F32 => bytes.extend((value.as_f64() as f32).to_le_bytes()),
                DType::F64 => bytes.extend(value.as_f64().to_le_bytes()),
                DType::I8 | DType::U8 | DType::I16 | DType::U16 | DType::I32 | DType::I64 => {
                    bytes.extend(&value.as_i64().to_le_bytes()[..dtype.size()]);
                }
                DType::Bool => bytes.push(value.is_true().into()),
            }
        }
        Self::from_bytes(dtype, shape, bytes)
    }

    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn ty(&self) -> Type {
        Type::new(self.dtype, self.shape.iter().copied())
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn bytes(&self) -> &[u8] {
        self.reads.fetch_add(1, Ordering::Relaxed);
        &self.bytes
    }

    /// How often the elements were asked for. It tells whether a compilation depends on them.
    #[doc(hidden)]
    pub fn reads(&self) -> usize {
        self.reads.load(Ordering::Relaxed)
    }

    /// It does not count as a read, so a cache's key must hold the answer wherever it is used.
    #[doc(hidden)]
    pub fn is_finite(&self) -> bool {
        fn all<const N: usize>(bytes: &[u8], is_finite: impl Fn([u8; N]) -> bool) -> bool {
            // With no early exit, the loop is vectorised.
            bytes.as_chunks().0.iter().fold(true, |all, &element| all & is_finite(element))
        }
        match self.dtype {
            DType::F16 => all(&self.bytes, |it| f16::from_le_bytes(it).is_finite()),
            DType::BF16 => all(&self.bytes, |it| bf16::from_le_bytes(it).is_finite()),
            DType::F32 => all(&self.bytes, |it| f32::from_le_bytes(it).is_finite()),
            DType::F64 => all(&self.bytes, |it| f64::from_le_bytes(it).is_finite()),
            _ => true,
        }
    }

    /// Whether it holds i8 from -64 to 64. Like [`Self::is_finite`], it does not count as a read.
    #[doc(hidden)]
    pub fn has_seven_bits(&self) -> bool {
        let fits =
            |page: &[u8]| page.iter().fold(true, |all, byte| all & (byte.wrapping_add(64) <= 128));
        self.dtype == DType::I8 && self.bytes.chunks(4096).all(fits)
    }

    #[doc(hidden)]
    pub fn identity(&self) -> Identity {
        Identity { address: self.bytes.as_ptr().addr(), bytes: self.bytes.len(), dtype: self.dtype }
    }

    /// The elements in row-major order.
    pub fn values(&self) -> impl ExactSizeIterator<Item = Scalar> + '_ {
        fn array<const N: usize>(element: &[u8]) -> [u8; N] {
            element.try_into().expect("a chunk has the size of its dtype")
        }
        self.bytes().chunks_exact(self.dtype.size()).map(|element| match self.dtype {
            DType::F16 => f16::from_le_bytes(array(element)).to_f64().into(),
            DType::BF16 => bf16::from_le_bytes(array(element)).to_f64().into(),
            DType::F32 => f64::from(f32::from_le_bytes(array(element))).into(),
            DType::F64 => f64::from_le_bytes(array(element)).into(),
            DType::I8 => i64::from(i8::from_le_bytes(array(element))).into(),
            DType::U8 => i64::from(u8::from_le_bytes(array(element))).into(),
            DType::I16 => i64::from(i16::from_le_bytes(array(element))).into(),
            DType::U16 => i64::from(u16::from_le_bytes(array(element))).into(),
            DType::I32 => i64::from(i32::from_le_bytes(array(element))).into(),
            DType::I64 => i64::from_le_bytes(array(element)).into(),
            DType::Bool => (element[0] != 0).into(),
        })
    }
}

impl Eq for Tensor {}

impl PartialEq for Tensor {
    /// A clone is equal without a look at the data, so that mapped weights stay unread.
    fn eq(&self, other: &Self) -> bool {
        (self.dtype, &self.shape) == (other.dtype, &other.shape)
            && (self.identity() == other.identity() || self.bytes() == other.bytes())
    }
}

impl std::hash::Hash for Tensor {
    /// Hashes only a prefix of the data, so that mapped weights stay unread.
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (self.dtype, &self.shape, &self.bytes[..self.bytes.len().min(64)]).hash(state);
    }
}

impl std::fmt::Debug for Tensor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        const SHOWN: usize = 8;
        let shown = itertools::join(self.values().take(SHOWN), ", ");
        write!(f, "{} [{shown}{}]", self.ty(), if self.len() > SHOWN { ", ..." } else { "" })
    }
}
