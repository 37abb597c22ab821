//! What can go wrong.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("the simulated device is out of memory")]
    OutOfMemory,
    /// The text is malformed, or uses something that the simulator does not know.
    #[error("{}PTX line {line}: {problem}", in_kernel(.kernel))]
    Parse { kernel: Option<String>, line: u32, problem: String },
    #[error("cannot launch {kernel}: {problem}")]
    Launch { kernel: String, problem: String },
    #[error("{kernel}, PTX line {line}, block {block}, thread {thread}: {fault}")]
    Run { kernel: String, line: u32, block: u32, thread: u32, fault: Fault },
    #[error("on the host: {0}")]
    Host(#[from] Fault),
}

fn in_kernel(kernel: &Option<String>) -> String {
    kernel.as_ref().map(|name| format!("{name}, ")).unwrap_or_default()
}

/// A step whose outcome a GPU does not define.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    #[error("misaligned access of {0}")]
    Misaligned(String),
    #[error("out-of-bounds access of {0}")]
    OutOfBounds(String),
    #[error("read of unwritten memory: {0}")]
    Unwritten(String),
    #[error("race on {0}")]
    Race(String),
    #[error("cp.async {0}")]
    AsyncCopy(String),
    #[error("divergent barrier: {0}")]
    DivergentBarrier(String),
    #[error("divergent shuffle: {0}")]
    DivergentShuffle(String),
    #[error("divergent matrix instruction: {0}")]
    DivergentMatrix(String),
    #[error("the threads of a warp disagree at bra.uni")]
    DivergentBranch,
    #[error("trap")]
    Trap,
    #[error("{0:#x} is not the start of a live allocation")]
    NotAllocated(u64),
}
