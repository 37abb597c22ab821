//! The host memory of one run.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use gradfuse_ir::plan::{Buffer, Plan, Storage};
use gradfuse_ir::{Result, Tensors};

use crate::calls::readable;
use crate::failures;
use crate::layout::Layout;
use crate::pool::{Pool, PooledBuffer};
use crate::resident::Resident;

pub struct Frame<'a> {
    plan: &'a Plan,
    layout: &'a Layout,
    inputs: &'a Tensors,
    outputs: Vec<Resident>,
    workspace: PooledBuffer,
}

impl<'a> Frame<'a> {
    /// `layout` was made for `inputs`. The outputs in `reused` need no memory of their own.
    pub fn new(
        plan: &'a Plan,
        layout: &'a Layout,
        inputs: &'a Tensors,
        mut reused: BTreeMap<usize, Resident>,
        pool: &Arc<Pool>,
    ) -> Result<Self> {
        let fresh = (0..layout.outputs.len()).filter(|position| !reused.contains_key(position));
        let lengths = fresh.clone().map(|position| layout.outputs[position].bytes);
        let lengths: Vec<_> = lengths.collect();
        let buffers = pool.take_with_workspace(&lengths, layout.workspace_bytes);
        let mut buffers = buffers.map_err(|shortage| {
            let output = fresh.clone().nth(shortage.largest);
            let name = output.map(|it| format!("output `{}`", plan.signature.outputs[it].0));
            shortage.error.context(name.as_deref().unwrap_or("the workspace"))
        })?;
        let workspace = buffers.pop().expect("the workspace was asked for last");
        let mut buffers = buffers.into_iter();
        let declared = plan.signature.outputs.iter().zip(&layout.outputs).enumerate();
        let outputs = declared.filter_map(|(position, ((_, ty), output))| {
            let fresh = || Some(Resident::new(ty.dtype, &output.shape, buffers.next()?));
            reused.remove(&position).or_else(fresh)
        });
        let mut frame = Self { plan, layout, inputs, outputs: outputs.collect(), workspace };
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
            Storage::Output(position) => self.outputs[position].start(),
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

    pub fn into_outputs(self) -> Vec<Resident> {
        self.outputs
    }
}
