//! Tensors in the pool's memory, which a kernel may write while nothing else refers to them.

use std::sync::Arc;

use bytes::Bytes;
use gradfuse_ir::{DType, Result, Tensor};

use crate::pool::{Pool, PooledBuffer};

#[derive(Clone)]
pub struct Resident {
    dtype: DType,
    shape: Vec<usize>,
    buffer: Arc<PooledBuffer>,
}

impl Resident {
    pub fn new(dtype: DType, shape: &[usize], buffer: PooledBuffer) -> Self {
        Self { dtype, shape: shape.into(), buffer: buffer.into() }
    }

    pub fn copy_of(tensor: &Tensor) -> Result<Self> {
        let mut buffer = Pool::shared().take_one(tensor.bytes().len())?;
        buffer.as_mut().copy_from_slice(tensor.bytes());
        Ok(Self::new(tensor.dtype(), tensor.shape(), buffer))
    }

    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.buffer) > 1
    }

    /// For kernels alone.
    pub fn start(&self) -> *mut u8 {
        self.as_ref().as_ptr().cast_mut()
    }

    /// It shares the memory.
    pub fn tensor(&self) -> Tensor {
        let tensor = Tensor::from_bytes(self.dtype, &self.shape, Bytes::from_owner(self.clone()));
        tensor.expect("the buffer fits the type")
    }
}

impl AsRef<[u8]> for Resident {
    fn as_ref(&self) -> &[u8] {
        PooledBuffer::as_ref(&self.buffer)
    }
}
