//! Runs a graph with control flow as its routine, with the interpreter for each block.

use gradfuse::{Graph, Result, Tensor, Tensors};
use gradfuse_ir::interpret;
use gradfuse_ir::routine::Machine;

/// A loop's later iterations are much like its first ones.
const MOST_CALLS: usize = 4;

pub struct Recorder<'g> {
    blocks: &'g [Graph],
    /// For each block, the inputs of its first calls.
    pub calls: Vec<Vec<Tensors>>,
}

impl<'g> Recorder<'g> {
    pub fn new(blocks: &'g [Graph]) -> Self {
        Self { blocks, calls: vec![Vec::new(); blocks.len()] }
    }
}

impl Machine for Recorder<'_> {
    type Tensor = Tensor;

    fn call(&mut self, block: usize, inputs: &Tensors) -> Result<Tensors> {
        if self.calls[block].len() < MOST_CALLS {
            self.calls[block].push(inputs.clone());
        }
        interpret(&self.blocks[block], inputs)
    }

    fn upload(&self, tensor: Tensor) -> Result<Tensor> {
        Ok(tensor)
    }

    fn share_memory(_: &Tensor, _: &Tensor) -> bool {
        false
    }
}
