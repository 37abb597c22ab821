//! Work that runs without the GIL, and keeps a fork from copying it half done.
//!
//! A child has only the thread that forked, so a lock that another held would stay locked, be it
//! ours or LLVM's. A fork therefore waits until all such work has ended.

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{PoisonError, RwLock, RwLockWriteGuard};

use gradfuse::{Error, Result};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use rayon::{ThreadBuilder, ThreadPoolBuilder};

use crate::errors::{InternalError, exception};

/// That of a main thread. A Python thread may have far less.
const STACK_BYTES: usize = 8 << 20;

/// Work reads it and a fork writes it. Nobody waits for it while holding the GIL.
static GATE: RwLock<()> = RwLock::new(());

thread_local! {
    static FORKING: RefCell<Option<RwLockWriteGuard<'static, ()>>> = const { RefCell::new(None) };
}

/// Errors and panics become exceptions. `work` must not call this again.
pub fn detached<T: Send>(py: Python, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    let outcome = py.detach(|| {
        let _working = GATE.read().unwrap_or_else(PoisonError::into_inner);
        catch_unwind(AssertUnwindSafe(work))
    });
    let result = outcome.map_err(|panic| {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or_else(|| panic.downcast_ref::<&str>().copied());
        InternalError::new_err(format!("a bug in gradfuse: {}", message.unwrap_or("a panic")))
    });
    result?.map_err(exception)
}

/// For work that may compile. It would otherwise use rayon's global pool, which has no threads in
/// a forked child and cannot be started again.
pub fn on_own_threads<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let builder = ThreadPoolBuilder::new().stack_size(STACK_BYTES);
    let result = builder.build_scoped(ThreadBuilder::run, |pool| pool.install(work));
    result.map_err(|error| Error::Limit(format!("cannot start threads to compile: {error}")))?
}

pub fn guard_forks(module: &Bound<PyModule>) -> PyResult<()> {
    let hooks = PyDict::new(module.py());
    hooks.set_item("before", wrap_pyfunction!(close_gate, module)?)?;
    hooks.set_item("after_in_parent", wrap_pyfunction!(open_gate, module)?)?;
    hooks.set_item("after_in_child", wrap_pyfunction!(open_gate, module)?)?;
    module.py().import("os")?.call_method("register_at_fork", (), Some(&hooks)).map(drop)
}

#[pyfunction]
fn close_gate(py: Python) {
    py.detach(|| FORKING.set(Some(GATE.write().unwrap_or_else(PoisonError::into_inner))));
}

#[pyfunction]
fn open_gate() {
    FORKING.take();
}
