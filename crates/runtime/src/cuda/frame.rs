//! The memory of one run, and the commands that point into it.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use gradfuse_ir::plan::{Plan, Storage};
use gradfuse_ir::{Error, Result};

use super::driver::{Address, Command, Extent, Handle};
use super::gpu::Allocation;
use super::tensor::{DeviceTensor, DeviceTensors};
use crate::failures;
use crate::layout::Layout;

/// The limit on the first axis of a grid.
const MAX_BLOCKS: u64 = i32::MAX as u64;

pub(super) struct Frame {
    pub layout: Arc<Layout>,
    pub outputs: Vec<DeviceTensor>,
    pub workspace: Option<Allocation>,
}

impl Frame {
    /// Clears the record of failures if there is one, and then has one command for each turn of each launch.
    pub fn commands(
        &self,
        plan: &Plan,
        module: Handle,
        constants: &HashMap<usize, DeviceTensor>,
        inputs: &DeviceTensors,
    ) -> Result<Vec<Command>> {
        let Self { layout, outputs, .. } = self;
        let whole = |tensor: &DeviceTensor| (tensor.memory.address, tensor.bytes());
        let mut is_used = vec![false; plan.buffers.len()];
        let mut pointer = |position: usize| {
            let (place, is_first_use) =
                (&layout.places[position], !mem::replace(&mut is_used[position], true));
            let in_workspace = (self.in_workspace(place.start), place.len());
            let ((address, bytes), is_stale) = match plan.buffers[position].storage {
                Storage::Input(input) => (whole(&inputs[&plan.signature.inputs[input].0]), false),
                Storage::Constant(_) | Storage::Kept(_) => (whole(&constants[&position]), false),
                Storage::Output(output) => {
                    let is_also_input = Arc::strong_count(&outputs[output].memory) > 1;
                    (whole(&outputs[output]), is_first_use && !is_also_input)
                }
                Storage::Workspace { .. } | Storage::Scratch { .. } => (in_workspace, is_first_use),
                Storage::Failures => (in_workspace, false),
            };
            (address, Extent { bytes, is_stale })
        };
        let record = &layout.failure_record;
        let mut commands = Vec::from_iter((!record.is_empty()).then(|| {
            let address = self.in_workspace(record.start);
            Command::Fill { address, length: record.len(), byte: failures::UNTOUCHED }
        }));
        layout.walk(0..plan.launches.len(), |position, sized| {
            let launch = &plan.launches[position];
            if sized.tasks > MAX_BLOCKS {
                let message = format!("{} blocks are past the limit of {MAX_BLOCKS}", sized.tasks);
                return Err(Error::Limit(message).context(&launch.label));
            }
            let pointers = launch.buffers.iter().map(|buffer| pointer(buffer.0 as usize));
            let (mut arguments, extents): (Vec<_>, _) = pointers.unzip();
            arguments.extend(sized.sizes.iter().map(|&size| size as u64));
            commands.push(Command::Launch {
                module,
                kernel: launch.kernel,
                blocks: sized.tasks as u32,
                threads: launch.threads,
                arguments,
                extents,
            });
            Ok(())
        })?;
        Ok(commands)
    }

    pub fn in_workspace(&self, offset: usize) -> Address {
        self.workspace.as_ref().map_or(0, |workspace| workspace.address) + offset as Address
    }
}
