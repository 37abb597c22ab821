//! A routine with its blocks, on a device.

use std::collections::BTreeMap;
use std::sync::Arc;

use gradfuse_ir::routine::{Machine, Routine};
use gradfuse_ir::{Error, Readable, Result, Tensor, given, invalid};

use crate::DeviceTensor;
use crate::available::available_bytes;
use crate::processor::Processor;
use crate::variants::{Variant, Variants};

/// Asking the system takes longer than a smaller allocation does.
const LARGE_BYTES: usize = 16 << 20;

/// Each block picks its own variant, by the sizes that it is called with.
pub(crate) struct LoadedRoutine {
    pub routine: Routine,
    pub blocks: Vec<Variants>,
}

/// A tensor in the memory of the host, or of a GPU.
pub(crate) trait Placed: Readable + Clone {
    fn place(tensor: Tensor, processor: &Processor) -> Result<Self>;

    fn address(&self) -> Option<u64>;
}

type Named<T> = BTreeMap<String, T>;

type RunPlan<'r, T> = dyn FnMut(&Arc<Variant>, &Named<T>) -> Result<Named<T>> + 'r;

struct Blocks<'r, T> {
    blocks: &'r [Variants],
    processor: &'r Processor,
    run: &'r mut RunPlan<'r, T>,
}

impl LoadedRoutine {
    /// `run` runs one plan.
    pub fn run<T: Placed>(
        &self,
        inputs: &Named<T>,
        processor: &Processor,
        mut run: impl FnMut(&Arc<Variant>, &Named<T>) -> Result<Named<T>>,
    ) -> Result<Named<T>> {
        self.routine.run(inputs, &mut Blocks { blocks: &self.blocks, processor, run: &mut run })
    }
}

impl<T: Placed> Machine for Blocks<'_, T> {
    type Tensor = T;

    fn call(&mut self, block: usize, inputs: &Named<T>) -> Result<Named<T>> {
        let variants =
            self.blocks.get(block).ok_or_else(|| invalid!("there is no block {block}"))?;
        let variant = variants.select(&given(inputs), self.processor)?;
        (self.run)(&variant.expect("a block has a variant for every run"), inputs)
    }

    fn upload(&self, tensor: Tensor) -> Result<T> {
        T::place(tensor, self.processor)
    }

    fn share_memory(a: &T, b: &T) -> bool {
        a.address().is_some_and(|address| b.address() == Some(address))
    }

    fn ensure_room(&self, bytes: usize) -> Result<()> {
        if bytes >= LARGE_BYTES && bytes > available_bytes() {
            return Err(Error::Limit(format!("{bytes} bytes are more than the memory available")));
        }
        Ok(())
    }
}

impl Placed for Tensor {
    fn place(tensor: Tensor, _: &Processor) -> Result<Self> {
        Ok(tensor)
    }

    fn address(&self) -> Option<u64> {
        (!self.is_empty()).then(|| self.bytes().as_ptr().addr() as u64)
    }
}

impl Placed for DeviceTensor {
    fn place(tensor: Tensor, processor: &Processor) -> Result<Self> {
        Self::upload(processor.gpu()?, &tensor)
    }

    fn address(&self) -> Option<u64> {
        Some(self.start())
    }
}
