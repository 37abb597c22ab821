//! Outputs that stay in a GPU's memory.

use std::ptr;

use dlpark::ffi::{DLDevice, DLDeviceType};
use gradfuse::DeviceTensor;
use numpy::PyUntypedArray;
use pyo3::exceptions::PyBufferError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::detached::detached;
use crate::{arrays, dlpack, dtypes};

/// An output in a GPU's memory. Any library's `from_dlpack` takes it without a copy.
#[pyclass(frozen, module = "gradfuse")]
pub struct DeviceArray {
    pub tensor: DeviceTensor,
    pub device: usize,
}

#[pymethods]
impl DeviceArray {
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.tensor.shape())
    }

    #[getter]
    fn dtype(&self) -> &str {
        dtypes::name(self.tensor.dtype())
    }

    /// A copy in the host's memory.
    fn numpy<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyUntypedArray>> {
        arrays::export(py, detached(py, || self.tensor.download())?)
    }

    fn __dlpack_device__(&self) -> (u32, usize) {
        (DLDeviceType::CUDA.0, self.device)
    }

    /// The run has ended, so the consumer's stream has nothing to wait for.
    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    #[allow(unsafe_code, unused_variables)]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<&Bound<PyAny>>,
        max_version: Option<&Bound<PyAny>>,
        dl_device: Option<(u32, usize)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        if copy == Some(true) || dl_device.is_some_and(|it| it != self.__dlpack_device__()) {
            return Err(PyBufferError::new_err("it is only shared; `numpy` makes a copy"));
        }
        let device = DLDevice { device_type: DLDeviceType::CUDA, device_id: self.device as i32 };
        let start = ptr::without_provenance(detached(py, || Ok(self.tensor.export()))? as usize);
        // SAFETY: the clone holds the memory.
        unsafe { dlpack::capsule(py, self.tensor.clone(), start, device) }
    }
}
