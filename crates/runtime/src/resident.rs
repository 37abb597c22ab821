//! Tensors in the pool's memory, which a kernel may write while nothing else refers to them.

use std::sync::Arc;

use bytes::Bytes;
use gradfuse_ir::{DType, Result, Tensor};

use crate::pool::{Block, Pool};

#[derive(Clone)]
pub struct Resident {
    dtype: DType,
    shape: Vec<usize>,
    block: Arc<Block>,
}

impl Resident {
    pub fn new(dtype: DType, shape: &[usize], block: Block) -> Self {
        Self { dtype, shape: shape.into(), block: block.into() }
    }

    pub fn copy_of(tensor: &Tensor, pool: &Arc<Pool>) -> Result<Self> {
        let mut block = pool.take_one(tensor.bytes().len())?;
        block.as_mut().copy_from_slice(tensor.bytes());
        Ok(Self::new(tensor.dtype(), tensor.shape(), block))
    }

    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.block) > 1
    }

    /// For kernels alone.
    pub fn start(&self) -> *mut u8 {
        self.as_ref().as_ptr().cast_mut()
    }

    /// It shares the memory.
    pub fn tensor(&self) -> Tensor {
        let tensor = Tensor::from_bytes(self.dtype, &self.shape, Bytes::from_owner(self.clone()));
        tensor.expect("the block fits the type")
    }
}

impl AsRef<[u8]> for Resident {
    fn as_ref(&self) -> &[u8] {
        Block::as_ref(&self.block)
    }
}
