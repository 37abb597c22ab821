//! What a run does around its kernels: buffers, launches and checks, sized by dim expressions.

mod display;

use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use crate::{Bindings, Check, DType, Dim, Shape, Signature, Tensor};

/// Outputs, kept buffers and workspace buffers start at multiples of this many bytes.
pub const ALIGNMENT: usize = 64;

/// Host kernels may read, and then ignore, this many bytes on either side of a workspace buffer
/// or a kept one.
pub const WORKSPACE_MARGIN: usize = 1024;

/// A position in [`Plan::buffers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BufferId(pub u32);

#[derive(Clone, Debug, Default)]
pub struct Plan {
    /// Runs once, when the program is loaded. It has no inputs, checks or setup of its own.
    pub setup: Option<Box<Plan>>,
    pub signature: Signature,
    pub buffers: Vec<Buffer>,
    /// Run in order, each after the one before has ended.
    pub launches: Vec<Launch>,
    /// In order, and with no launch in common.
    pub repeats: Vec<Repeat>,
    /// After the run, the first of these that failed is its error.
    pub checks: Vec<PlannedCheck>,
    /// The positions of an input and of an output that may be given the same memory.
    pub in_place: Vec<(usize, usize)>,
}

impl Plan {
    /// Those of the setup, and then those of a run.
    pub fn all_launches(&self) -> impl Iterator<Item = &Launch> {
        self.setup.iter().flat_map(|setup| &setup.launches).chain(&self.launches)
    }

    pub fn repeat_of(&self, launch: usize) -> Option<&Repeat> {
        self.repeats.iter().find(|repeat| repeat.launches.contains(&launch))
    }
}

/// Consecutive launches that run several times: for each tile of a large value, or each step of a
/// scan. Their sizes, and those of the buffers that only they use, may depend on the turn.
#[derive(Clone, Debug)]
pub struct Repeat {
    pub launches: Range<usize>,
    pub turns: Turns,
    /// The launches that need not run again while their sizes stay the same, such as the packing of
    /// the keys that several tiles of queries share.
    pub lasting: Vec<usize>,
}

/// The open dims that a [`Repeat`] adds to those of the signature.
#[derive(Clone, Debug, PartialEq)]
pub struct Turns {
    /// It goes from 0 to below `count`.
    pub counter: Arc<str>,
    pub count: Dim,
    /// So many consecutive turns make a *strand*, and run in order. Strands are independent, if each
    /// has its own copy of the buffers that only the repeat uses.
    pub strand: Dim,
    /// Each with its value, in terms of the counter and of those before it.
    pub dims: Vec<(Arc<str>, Dim)>,
}

impl Turns {
    /// Gives its dims their values in one turn. `None` if the arithmetic overflows.
    pub fn bind(&self, turn: i64, bindings: &mut Bindings) -> Option<()> {
        bindings.insert(self.counter.clone(), turn);
        for (name, value) in &self.dims {
            bindings.insert(name.clone(), value.evaluate(bindings)?);
        }
        Some(())
    }

    /// Whether `dim` may differ from one turn to the next.
    pub fn vary(&self, dim: &Dim) -> bool {
        let is_own =
            |name: &Arc<str>| *name == self.counter || self.dims.iter().any(|(own, _)| own == name);
        dim.symbols().iter().any(is_own)
    }
}

/// A kernel may read one element of an empty buffer, so even that needs an address.
#[derive(Clone, Debug)]
pub struct Buffer {
    pub dtype: DType,
    pub elements: Dim,
    pub storage: Storage,
}

#[derive(Clone, Debug)]
pub enum Storage {
    /// The signature's input at this position.
    Input(usize),
    /// The signature's output at this position.
    Output(usize),
    /// On the host, it and the inputs may lie at any address.
    Constant(Tensor),
    /// The setup's output at this position.
    Kept(usize),
    /// Part of the workspace during these launches. At other times its bytes may serve others.
    Workspace { launches: RangeInclusive<usize> },
    /// Part of the workspace during one launch, with `elements` for each task that can run at once.
    Scratch { launch: usize },
    /// Two `i64` words for each check, with all bits set before the run. A failure at the row-major
    /// `offset` lowers them to `offset << 32` joined with the high and the low half of its value.
    /// So the first failure wins whatever the order of the threads.
    Failures,
}

#[derive(Clone, Debug)]
pub struct Launch {
    /// A position in the program's kernels. Several launches may share one.
    pub kernel: usize,
    /// What the launch computes, for people.
    pub label: String,
    pub buffers: Vec<BufferId>,
    pub sizes: Vec<Dim>,
    /// At least 1. Tasks are independent, and their count never depends on the machine's threads.
    pub tasks: Dim,
    /// Threads in a GPU block; 1 on the host.
    pub threads: u32,
    /// `None` in a program of a release that did not count it.
    pub work: Option<Work>,
}

/// The least that a launch must do, from which its rates follow.
#[derive(Clone, Debug)]
pub struct Work {
    /// Arithmetic on floats. A fused multiply-add counts as two, and any function as one.
    pub flops: Dim,
    /// What it reads and writes of inputs, outputs, constants and the workspace, each element once.
    pub bytes: Dim,
}

#[derive(Clone, Debug)]
pub struct PlannedCheck {
    pub check: Check,
    pub shape: Shape,
}
