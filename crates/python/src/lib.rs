//! `gradfuse._native`, on which the Python package in `python/gradfuse` is built.

mod arrays;
mod detached;
mod device_array;
mod dlpack;
mod dtypes;
mod errors;
mod gpu;
mod inputs;
mod loaded;
mod model;
mod place;
mod threads;
mod types;

use std::ffi::OsString;

use gradfuse::on_own_threads;
use pyo3::prelude::*;

use detached::detached;

/// Runs the command line, and gives its exit status.
#[pyfunction]
fn main(py: Python, arguments: Vec<OsString>) -> PyResult<u8> {
    detached(py, || on_own_threads(|| Ok(gradfuse::cli::main(arguments))))
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    detached::guard_forks(module)?;
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<model::Model>()?;
    module.add_class::<place::Place>()?;
    module.add_class::<device_array::DeviceArray>()?;
    module.add_class::<threads::Threads>()?;
    module.add_function(wrap_pyfunction!(main, module)?)?;
    Ok(())
}
