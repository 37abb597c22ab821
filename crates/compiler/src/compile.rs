//! From a graph to a plan and its machine code.

use std::fmt;
use std::sync::{Mutex, PoisonError};

use gradfuse_codegen::{multiplies_bytes, objects, ptx};
use gradfuse_ir::{Error, Graph, Result, Target};
use gradfuse_passes::{Lowered, Settings, lower};
use gradfuse_runtime::image::{Compiled, MachineCode};
use rayon::{ThreadBuilder, ThreadPoolBuilder};

/// That of a main thread. The thread of a run may have far less.
const STACK_BYTES: usize = 8 << 20;

/// What a compilation has come to. One that finds its program in the cache only loads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Progress {
    /// The graph is being simplified, fused and scheduled.
    Planning,
    /// So many of the kernels have become machine code.
    Translating {
        /// The kernels so far.
        done: usize,
        /// All the kernels.
        total: usize,
    },
    /// The code is being loaded, and the weights prepared.
    Loading,
}

pub(crate) type Report<'r> = &'r (dyn Fn(Progress) + Sync);

#[deny(clippy::wildcard_enum_match_arm)]
pub(crate) fn compile(graph: &Graph, settings: &Settings, report: Report) -> Result<Compiled> {
    report(Progress::Planning);
    let Lowered { plan, kernels } = lower(graph, settings.clone())?;
    let (done, total) = (Mutex::new(0), kernels.len());
    report(Progress::Translating { done: 0, total });
    let count_one = || {
        let mut done = done.lock().unwrap_or_else(PoisonError::into_inner);
        *done += 1;
        report(Progress::Translating { done: *done, total });
    };
    let code = match settings.target {
        Target::Cpu(level) => {
            // A saved program should run on every CPU that it can.
            let level = if multiplies_bytes(&kernels) { level } else { level.without_vnni() };
            MachineCode::Objects { level, objects: objects(&kernels, level, &count_one)? }
        }
        Target::Cuda { sm } => MachineCode::Ptx { sm, modules: ptx(&kernels, sm, &count_one)? },
        target => unreachable!("there is no back end for {target}"),
    };
    Ok(Compiled { plan, code })
}

/// For work that may compile. It would otherwise use rayon's global pool, which has no threads in
/// a forked child and cannot be started again.
pub fn on_own_threads<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let builder = ThreadPoolBuilder::new().stack_size(STACK_BYTES);
    let result = builder.build_scoped(ThreadBuilder::run, |pool| pool.install(work));
    result.map_err(|error| Error::Limit(format!("cannot start threads to compile: {error}")))?
}

impl fmt::Display for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Planning => f.write_str("planning kernels"),
            Self::Translating { done, total } => write!(f, "compiled {done} of {total} kernels"),
            Self::Loading => f.write_str("preparing weights"),
        }
    }
}
