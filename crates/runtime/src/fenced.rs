//! Runs host kernels for the tests, with each buffer alone between two pages that cannot be touched.
//!
//! A stray access kills the process, or leaves a mark that fails the run. An element that a kernel
//! reads before it is written has all bits set, which for a float is NaN.

use std::sync::Arc;

use gradfuse_ir::plan::{ALIGNMENT, Plan, Storage, WORKSPACE_MARGIN};
use gradfuse_ir::{Result, Tensor, Tensors, ensure, invalid};
use memmap2::{MmapMut, MmapRaw};
use rustix::mm::{MprotectFlags, mprotect};

use crate::calls::Calls;
use crate::failures::{self, UNTOUCHED};
use crate::layout::Layout;
use crate::loader::Code;
use crate::pool::PAGE;
use crate::threads::{Team, Threads};

/// The end of each buffer that lies against its fence. A length is rarely whole pages.
#[derive(Clone, Copy, Debug)]
pub enum Flush {
    Start,
    End,
}

pub struct Fenced {
    plan: Plan,
    code: Code,
}

impl Fenced {
    /// This machine must be able to run `objects`.
    pub fn load(plan: Plan, objects: &[Vec<u8>]) -> Result<Self> {
        Ok(Self { plan, code: Code::load(objects)? })
    }

    pub fn run(&self, inputs: &Tensors, flush: Flush) -> Result<Tensors> {
        let names = self.plan.signature.outputs.iter().map(|(name, _)| name.clone());
        Ok(names.zip(self.execute(&self.plan, inputs, flush)?).collect())
    }

    fn execute(&self, plan: &Plan, inputs: &Tensors, flush: Flush) -> Result<Vec<Tensor>> {
        let kept = plan.setup.as_ref().map(|setup| self.execute(setup, inputs, flush));
        let kept = kept.transpose()?.unwrap_or_default();
        let layout = Arc::new(Layout::new(plan, plan.signature.bind(inputs)?, 1)?);
        let pens = plan.buffers.iter().zip(&layout.places).map(|(buffer, place)| {
            let pen = |length, alignment, margin| {
                Pen::new(length, buffer.dtype.size(), alignment, margin, flush)
            };
            let holding = |tensor: &Tensor, alignment, margin| {
                Ok(pen(tensor.bytes().len(), alignment, margin)?.holding(tensor.bytes()))
            };
            match &buffer.storage {
                Storage::Input(at) => holding(&inputs[&plan.signature.inputs[*at].0], 1, 0),
                Storage::Constant(tensor) => holding(tensor, 1, 0),
                Storage::Kept(at) => holding(&kept[*at], ALIGNMENT, WORKSPACE_MARGIN),
                Storage::Output(at) => pen(layout.outputs[*at].bytes, ALIGNMENT, 0),
                Storage::Workspace { .. } | Storage::Scratch { .. } | Storage::Failures => {
                    pen(place.len(), ALIGNMENT, WORKSPACE_MARGIN)
                }
            }
        });
        let mut pens: Vec<_> = pens.collect::<Result<_>>()?;

        let addresses: Vec<_> = pens.iter_mut().map(|pen| pen.content().as_mut_ptr()).collect();
        let threads = Threads::new(1)?;
        let mut team = Team::new(&threads, Calls::new(plan, &self.code, &addresses, &layout));
        layout.launches.iter().enumerate().for_each(|(at, launch)| team.launch(at, launch.tasks));
        drop(team);

        let mut outputs = vec![Vec::new(); layout.outputs.len()];
        for (number, (buffer, pen)) in plan.buffers.iter().zip(&mut pens).enumerate() {
            ensure!(pen.is_clean_outside(), "a kernel wrote outside buffer {number}");
            match buffer.storage {
                Storage::Output(at) => outputs[at] = pen.content().to_vec(),
                Storage::Failures => {
                    failures::report(&plan.checks, pen.content(), &layout.bindings)?;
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
struct Pen {
    mapping: MmapRaw,
    /// Counted from the end of the first fence.
    start: usize,
    length: usize,
}

impl Pen {
    /// Kernels may read `margin` bytes on either side, and `element` bytes of an empty buffer.
    #[allow(unsafe_code)]
    fn new(
        length: usize,
        element: usize,
        alignment: usize,
        margin: usize,
        flush: Flush,
    ) -> Result<Self> {
        let readable = length.max(element).next_multiple_of(alignment) + 2 * margin;
        let inside = readable.next_multiple_of(PAGE);
        let mapping = MmapMut::map_anon(inside + 2 * PAGE).map_err(|error| invalid!("{error}"))?;
        let mapping = MmapRaw::from(mapping);
        for fence in [0, PAGE + inside] {
            let page = mapping.as_mut_ptr().wrapping_add(fence).cast();
            // SAFETY: the page is part of a new mapping, and nothing refers to it.
            unsafe { mprotect(page, PAGE, MprotectFlags::empty()) }
                .map_err(|error| invalid!("{error}"))?;
        }
        let start = match flush {
            Flush::Start => margin,
            Flush::End => inside - readable + margin,
        };
        let mut pen = Self { mapping, start, length };
        pen.inside().fill(UNTOUCHED);
        Ok(pen)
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
        // SAFETY: these are the pages between the fences, which only this pen has.
        unsafe { std::slice::from_raw_parts_mut(start.add(PAGE), length) }
    }
}
