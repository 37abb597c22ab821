//! The host memory of one run.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use gradfuse_ir::plan::{Buffer, Plan, Storage};
use gradfuse_ir::{Result, Tensor, Tensors};

use crate::calls::readable;
use crate::failures;
use crate::layout::Layout;
use crate::pool::{Block, Pool};

pub struct Frame<'a> {
    plan: &'a Plan,
    layout: &'a Layout,
    inputs: &'a Tensors,
    outputs: Vec<Block>,
    workspace: Block,
}

impl<'a> Frame<'a> {
    /// `layout` was made for `inputs`.
    pub fn new(
        plan: &'a Plan,
        layout: &'a Layout,
        inputs: &'a Tensors,
        pool: &Arc<Pool>,
    ) -> Result<Self> {
        let outputs = layout.outputs.iter().map(|output| output.bytes);
        let lengths: Vec<_> = outputs.chain([layout.workspace_bytes]).collect();
        let mut blocks = pool.take(&lengths).map_err(|shortage| {
            let output = plan.signature.outputs.get(shortage.largest);
            let name = output.map(|(name, _)| format!("output `{name}`"));
            shortage.error.context(name.as_deref().unwrap_or("the workspace"))
        })?;
        let workspace = blocks.pop().expect("the workspace was asked for last");
        let mut frame = Self { plan, layout, inputs, outputs: blocks, workspace };
        frame.workspace.as_mut()[layout.failure_record.clone()].fill(failures::UNTOUCHED);
        Ok(frame)
    }

    /// The address of each of the plan's buffers, valid until the frame is used again.
    pub fn addresses(&mut self) -> Vec<*mut u8> {
        let workspace = self.workspace.as_mut().as_mut_ptr();
        let address = |(buffer, place): (&Buffer, &Range<usize>)| match buffer.storage {
            Storage::Input(position) => {
                readable(self.inputs[&self.plan.signature.inputs[position].0].bytes())
            }
            Storage::Output(position) => self.outputs[position].as_mut().as_mut_ptr(),
            Storage::Constant(ref tensor) => readable(tensor.bytes()),
            Storage::Workspace { .. } | Storage::Scratch { .. } | Storage::Failures => {
                workspace.wrapping_add(place.start)
            }
            Storage::Kept(_) => unreachable!("the setup has left a constant in its place"),
        };
        self.plan.buffers.iter().zip(&self.layout.places).map(address).collect()
    }

    pub fn failures(&self) -> &[u8] {
        &self.workspace.as_ref()[self.layout.failure_record.clone()]
    }

    pub fn into_outputs(self) -> Result<Tensors> {
        let declared = self.plan.signature.outputs.iter().zip(&self.layout.outputs);
        let outputs = declared.zip(self.outputs).map(|(((name, ty), output), block)| {
            let tensor = Tensor::from_bytes(ty.dtype, &output.shape, Bytes::from_owner(block))?;
            Ok((name.clone(), tensor))
        });
        outputs.collect()
    }
}
