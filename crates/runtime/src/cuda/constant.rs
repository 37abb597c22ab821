//! Constants on a GPU. The variants of a model share one copy of each.

use std::sync::{Arc, Weak};

use gradfuse_ir::{Result, Tensor};

use super::gpu::Gpu;
use super::tensor::DeviceTensor;

pub(super) struct Constant {
    pub copy: DeviceTensor,
    /// While it lives, no other tensor can have the identity by which the copy is found.
    _source: Tensor,
}

impl Constant {
    pub fn of(gpu: &Gpu, tensor: &Tensor) -> Result<Arc<Self>> {
        let known = gpu.lock().constants.get(&tensor.identity()).and_then(Weak::upgrade);
        if let Some(constant) = known {
            return Ok(constant);
        }
        let copy = DeviceTensor::upload(gpu, tensor)?;
        let constant = Arc::new(Self { copy, _source: tensor.clone() });
        let constants = &mut gpu.lock().constants;
        if constants.len() == constants.capacity() {
            constants.retain(|_, it| it.strong_count() > 0);
        }
        constants.insert(tensor.identity(), Arc::downgrade(&constant));
        Ok(constant)
    }
}
