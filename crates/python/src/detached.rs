//! Work that runs without the GIL, and keeps a fork from copying it half done.
//!
//! A child has only the thread that forked, so a lock that another held would stay locked, be it
//! ours or LLVM's. A fork therefore waits until all such work has ended.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::{PoisonError, RwLock, RwLockWriteGuard};
use std::time::{Duration, Instant};

use gradfuse::Result;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::errors::{InternalError, exception};

/// Work reads it and a fork writes it. Nobody waits for it while holding the GIL.
static GATE: RwLock<()> = RwLock::new(());

thread_local! {
    static FORKING: RefCell<Option<RwLockWriteGuard<'static, ()>>> = const { RefCell::new(None) };
}

/// A loop takes the GIL this often, to let Ctrl-C stop it.
const SIGNAL_PERIOD: Duration = Duration::from_millis(50);

struct Signals {
    looked: Cell<Instant>,
    /// The exception of a signal's handler.
    raised: Cell<Option<PyErr>>,
}

impl Signals {
    fn have_raised(&self) -> bool {
        if self.looked.get().elapsed() < SIGNAL_PERIOD {
            return false;
        }
        let verdict = Python::attach(|py| py.check_signals());
        self.looked.set(Instant::now());
        verdict.map_err(|error| self.raised.set(Some(error))).is_err()
    }
}

/// Errors and panics become exceptions. `work` must not call this again.
pub fn detached<T: Send>(py: Python, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    let outcome = py.detach(|| {
        let _working = GATE.read().unwrap_or_else(PoisonError::into_inner);
        let signals = Rc::new(Signals { looked: Instant::now().into(), raised: None.into() });
        let should_stop = {
            let signals = signals.clone();
            move || signals.have_raised()
        };
        let outcome = gradfuse::interruptible(should_stop, || catch_unwind(AssertUnwindSafe(work)));
        signals.raised.take().map_or(Ok(outcome), Err)
    })?;
    let result = outcome.map_err(|panic| {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or_else(|| panic.downcast_ref::<&str>().copied());
        InternalError::new_err(format!("a bug in gradfuse: {}", message.unwrap_or("a panic")))
    });
    result?.map_err(exception)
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
