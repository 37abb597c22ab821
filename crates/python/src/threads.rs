//! Threads that many models share.

use std::ffi::{c_uint, c_void};
use std::{mem, ptr};

use pyo3::prelude::*;

use crate::errors::exception;

/// `GOMP_parallel(function, data, threads, flags)`, which every OpenMP runtime on Linux has.
type Parallel = unsafe extern "C" fn(extern "C" fn(*mut c_void), *mut c_void, c_uint, c_uint);

type Work<'a> = &'a (dyn Fn() + Sync);

#[pyclass(frozen, module = "gradfuse._native")]
pub struct Threads(pub gradfuse_runtime::Threads);

#[pymethods]
impl Threads {
    /// With the address of a `GOMP_parallel`, they are the threads of that OpenMP runtime.
    #[new]
    fn new(count: usize, openmp: Option<usize>) -> PyResult<Self> {
        let threads = match openmp {
            Some(address) => {
                let fork_join = move |count, work: Work| in_parallel(address, count, work);
                gradfuse_runtime::Threads::borrowed(count, Box::new(fork_join))
            }
            None => gradfuse_runtime::Threads::new(count),
        };
        threads.map(Self).map_err(exception)
    }
}

#[allow(unsafe_code)]
fn in_parallel(address: usize, count: usize, work: Work) {
    extern "C" fn call(work: *mut c_void) {
        // SAFETY: it points at the argument below, which lives until all threads have returned.
        unsafe { (*work.cast::<Work>())() }
    }
    // SAFETY: the package passes only the address of that function, in a library that stays loaded.
    unsafe {
        let parallel = mem::transmute::<*const (), Parallel>(ptr::with_exposed_provenance(address));
        parallel(call, ptr::from_ref(&work).cast_mut().cast(), count as c_uint, 0);
    }
}
