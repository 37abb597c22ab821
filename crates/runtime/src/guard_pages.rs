//! Runs host kernels for the tests, with each buffer alone between two guard pages.
//!
//! A stray access kills the process, or leaves a mark that fails the run. An element that a kernel
//! reads before it is written has all bits set, which for a float is NaN.

use std::sync::Arc;

use gradfuse_ir::plan::{ALIGNMENT, Plan, Storage, WORKSPACE_MARGIN};
use gradfuse_ir::{Result, Tensor, Tensors, ensure, invalid};
use memmap2::{MmapMut, MmapRaw};
use rustix::mm::{MprotectFlags, mprotect};

use crate::calls::Launcher;
use crate::failures::{self, UNTOUCHED};
use crate::layout::Layout;
use crate::loader::Code;
use crate::pool::PAGE;
use crate::threads::Threads;

/// The end of each buffer that lies against its guard page. A length is rarely whole pages.
#[derive(Clone, Copy, Debug)]
pub enum GuardedEnd {
    Start,
    End,
}

pub struct GuardedProgram {
    plan: Plan,
    code: Code,
}

impl GuardedProgram {
    /// This machine must be able to run `objects`.
    pub fn load(plan: Plan, objects: &[Vec<u8>]) -> Result<Self> {
        Ok(Self { plan, code: Code::load(objects)? })
    }

    pub fn run(&self, inputs: &Tensors, end: GuardedEnd) -> Result<Tensors> {
        let names = self.plan.signature.outputs.iter().map(|(name, _)| name.clone());
        Ok(names.zip(self.execute(&self.plan, inputs, end)?).collect())
    }

    fn execute(&self, plan: &Plan, inputs: &Tensors, end: GuardedEnd) -> Result<Vec<Tensor>> {
        let kept = plan.setup.as_ref().map(|setup| self.execute(setup, inputs, end));
        let kept = kept.transpose()?.unwrap_or_default();
        let layout = Arc::new(Layout::new(plan, plan.signature.bind(inputs)?, 1)?);
        let all_guarded = plan.buffers.iter().zip(&layout.places).map(|(buffer, place)| {
            let guarded = |length, alignment, margin| {
                GuardedBuffer::new(length, buffer.dtype.size(), alignment, margin, end)
            };
            let holding = |tensor: &Tensor, alignment, margin| {
                Ok(guarded(tensor.bytes().len(), alignment, margin)?.holding(tensor.bytes()))
            };
            match &buffer.storage {
                Storage::Input(at) => holding(&inputs[&plan.signature.inputs[*at].0], 1, 0),
                Storage::Constant(tensor) => holding(tensor, 1, 0),
                Storage::Kept(at) => holding(&kept[*at], ALIGNMENT, WORKSPACE_MARGIN),
                Storage::Output(at) => guarded(layout.outputs[*at].bytes, ALIGNMENT, 0),
                Storage::Workspace { .. } | Storage::Scratch { .. } | Storage::Failures => {
                    guarded(place.len(), ALIGNMENT, WORKSPACE_MARGIN)
                }
            }
        });
        let mut all_guarded: Vec<_> = all_guarded.collect::<Result<_>>()?;

        let addresses: Vec<_> =
            all_guarded.iter_mut().map(|guarded| guarded.content().as_mut_ptr()).collect();
        let threads = Threads::new(1)?;
        Launcher::new((plan, &layout), &self.code, &addresses, &threads, false).run()?;

        let mut outputs = vec![Vec::new(); layout.outputs.len()];
        for (number, (buffer, guarded)) in plan.buffers.iter().zip(&mut all_guarded).enumerate() {
            ensure!(guarded.is_clean_outside(), "a kernel wrote outside buffer {number}");
            match buffer.storage {
                Storage::Output(at) => outputs[at] = guarded.content().to_vec(),
                Storage::Failures => {
                    failures::report(&plan.checks, guarded.content(), &layout.bindings)?;
                }
                _ => {}
            }
        }
        let declared = plan.signature.outputs.iter().zip(&layout.outputs).zip(outputs);
        declared
            .map(|(((_, ty), output), bytes)| Tensor::from_bytes(ty.dtype, &output.shape, bytes))
            .collect()
    }
}

/// One buffer, in pages of its own.
struct GuardedBuffer {
    mapping: MmapRaw,
    /// Counted from the end of the first guard page.
    start: usize,
    length: usize,
}

impl GuardedBuffer {
    /// Kernels may read `margin` bytes on either side, and `element` bytes of an empty buffer.
    #[allow(unsafe_code)]
    fn new(
        length: usize,
        element: usize,
        alignment: usize,
        margin: usize,
        end: GuardedEnd,
    ) -> Result<Self> {
        let readable = length.max(element).next_multiple_of(alignment) + 2 * margin;
        let inside = readable.next_multiple_of(PAGE);
        let mapping = MmapMut::map_anon(inside + 2 * PAGE).map_err(|error| invalid!("{error}"))?;
        let mapping = MmapRaw::from(mapping);
        for guard in [0, PAGE + inside] {
            let page = mapping.as_mut_ptr().wrapping_add(guard).cast();
            // SAFETY: the page is part of a new mapping, and nothing refers to it.
            unsafe { mprotect(page, PAGE, MprotectFlags::empty()) }
                .map_err(|error| invalid!("{error}"))?;
        }
        let start = match end {
            GuardedEnd::Start => margin,
            GuardedEnd::End => inside - readable + margin,
        };
        let mut guarded = Self { mapping, start, length };
        guarded.inside().fill(UNTOUCHED);
        Ok(guarded)
    }

    fn holding(mut self, bytes: &[u8]) -> Self {
        self.content().copy_from_slice(bytes);
        self
    }

    fn content(&mut self) -> &mut [u8] {
        let (start, length) = (self.start, self.length);
        &mut self.inside()[start..][..length]
    }

    fn is_clean_outside(&mut self) -> bool {
        let (start, end, inside) = (self.start, self.start + self.length, self.inside());
        inside[..start].iter().chain(&inside[end..]).all(|&byte| byte == UNTOUCHED)
    }

    #[allow(unsafe_code)]
    fn inside(&mut self) -> &mut [u8] {
        let (start, length) = (self.mapping.as_mut_ptr(), self.mapping.len() - 2 * PAGE);
        // SAFETY: these are the pages between the guard pages, which only this buffer has.
        unsafe { std::slice::from_raw_parts_mut(start.add(PAGE), length) }
    }
}
