//! Tensors in a GPU's memory.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use gradfuse_ir::{DType, Readable, Result, Shaped, Tensor};

use super::driver::Address;
use super::gpu::{Allocation, Gpu};
use crate::pool::Pool;

/// Tensors by name.
pub type DeviceTensors = BTreeMap<String, DeviceTensor>;

/// A tensor that stays on its GPU between runs. Clones share its elements.
#[derive(Clone)]
pub struct DeviceTensor {
    dtype: DType,
    shape: Vec<usize>,
    pub(super) memory: Arc<Allocation>,
}

impl DeviceTensor {
    pub(super) fn unwritten(gpu: &Gpu, dtype: DType, shape: &[usize]) -> Result<Self> {
        let memory = Arc::new(gpu.allocate(bytes(dtype, shape))?);
        Ok(Self { dtype, shape: shape.into(), memory })
    }

    pub(crate) fn upload(gpu: &Gpu, tensor: &Tensor) -> Result<Self> {
        let copy = Self::unwritten(gpu, tensor.dtype(), tensor.shape())?;
        if !tensor.is_empty() {
            gpu.lock().driver.upload(copy.memory.address, tensor.bytes())?;
        }
        Ok(copy)
    }

    /// A tensor in a caller's memory.
    ///
    /// # Safety
    /// Its row-major elements must stay at `address` until each run that takes it has ended.
    #[doc(hidden)]
    #[allow(unsafe_code)]
    pub unsafe fn borrowed(
        gpu: &Gpu,
        dtype: DType,
        shape: &[usize],
        address: Address,
    ) -> Result<Self> {
        let memory = Arc::new(gpu.borrow(address, bytes(dtype, shape))?);
        Ok(Self { dtype, shape: shape.into(), memory })
    }

    /// The address, for another library to use on its own streams. The memory then serves again
    /// only once they have ended their work.
    #[doc(hidden)]
    pub fn export(&self) -> Address {
        self.memory.gpu.lock().exported.insert(self.memory.address);
        self.memory.address
    }

    /// The type of its elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub(crate) fn start(&self) -> Address {
        self.memory.address
    }

    pub(super) fn bytes(&self) -> usize {
        bytes(self.dtype, &self.shape)
    }

    /// Waits for the run that computes the tensor, and copies it to the host.
    pub fn download(&self) -> Result<Tensor> {
        self.download_into(&Arc::default())
    }

    pub(super) fn download_into(&self, pool: &Arc<Pool>) -> Result<Tensor> {
        let length = self.bytes();
        let mut block = pool.take_one(length)?;
        if length > 0 {
            self.memory.gpu.lock().driver.download(self.memory.address, block.as_mut())?;
        }
        Tensor::from_bytes(self.dtype, &self.shape, Bytes::from_owner(block))
    }
}

fn bytes(dtype: DType, shape: &[usize]) -> usize {
    shape.iter().fold(dtype.size(), |bytes, &length| bytes.saturating_mul(length))
}

impl Shaped for DeviceTensor {
    fn dtype_and_shape(&self) -> (DType, &[usize]) {
        (self.dtype, &self.shape)
    }
}

impl Readable for DeviceTensor {
    fn read(&self) -> Result<Tensor> {
        self.download()
    }
}

impl fmt::Debug for DeviceTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?} on a GPU", self.dtype, self.shape)
    }
}
