//! The verifier of the loop IR. After every pass, all of this holds:
//!
//! - `structure.rs`: each index is bound where it is used; each access has its buffer's rank and
//!   dtype; each expression follows its operands and has the type that they give. A repeat's
//!   kernels are consecutive, and no other uses its dims.
//! - `dataflow.rs`: a buffer is written before it is read; inputs and constants are never written,
//!   nor read once an output has taken their place; each output and each check has a statement;
//!   scratch belongs to one kernel; a buffer with no memory is read only where it was just stored.
//! - `dependences.rs`: each point of a nest stores an element of its own, and its statements meet
//!   only at that element; rows are independent.
//! - `bounds.rs`: every row has a task, and the accesses at some points lie inside their buffers.

mod bounds;
mod dataflow;
mod dependences;
mod structure;

use super::{LoopProgram, Printer};

/// The first invariant that is broken, in words.
type Verdict = Result<(), String>;

/// An error shows the kernel that it is about.
pub(crate) fn verify(program: &LoopProgram) -> Verdict {
    if let Some(setup) = &program.setup {
        verify(setup).map_err(|error| format!("setup: {error}"))?;
    }
    let (names, mut dataflow) = (Printer::new(program), dataflow::Dataflow::new(program));
    let sizes = bounds::sample_sizes(program);
    let (mut repeats, mut last_turns) = (Vec::new(), &None);
    for (position, kernel) in program.kernels.iter().enumerate() {
        if std::mem::replace(&mut last_turns, &kernel.turns) != &kernel.turns {
            repeats.extend(kernel.turns.as_deref());
        }
        let verdict = structure::check(kernel, &program.context, &names)
            .and_then(|()| structure::check_turns(kernel, &repeats))
            .and_then(|()| dataflow.check(position, kernel, &names))
            .and_then(|()| dependences::check(kernel, &program.context, &names))
            .and_then(|()| bounds::check(kernel, &program.context, sizes.as_ref(), &names));
        verdict.map_err(|error| {
            let mut printer = Printer::new(program);
            printer.kernel(kernel);
            format!("kernel {position}: {error}\n{}", printer.finish())
        })?;
    }
    dataflow.finish(&names)
}

macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($message)*));
        }
    };
}
use require;
