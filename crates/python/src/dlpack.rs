//! DLPack tensors in host memory as tensors and back, sharing their memory.

use std::fmt::Display;

use dlpark::ffi::{DLDataType, DLDevice, DLDeviceType, DLManagedTensor};
use dlpark::metadata::Dynamic;
use dlpark::python::{ImportedDlpack, from_dlpack};
use gradfuse::{DType, Tensor};
use gradfuse_ir::Shaped;
use itertools::Itertools;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use crate::errors::{DTypeError, InvalidError};
use crate::{arrays, dtypes};

/// Pinned memory is the host's too.
const ON_HOST: [DLDeviceType; 2] = [DLDeviceType::CPU, DLDeviceType::CUDAHOST];

/// Takes a capsule of either version, or an object that gives one.
#[allow(unsafe_code)]
pub fn import(producer: &Bound<PyAny>) -> PyResult<Tensor> {
    let managed = consume(producer)?;
    let given = managed.validate().map_err(malformed)?;
    if !ON_HOST.contains(&given.device().device_type) {
        return Err(InvalidError::new_err("got a tensor that is not in the host's memory"));
    }
    let dtype = dtype(given.dtype())?;
    let shape = given.shape().iter().map(|&length| length as usize).collect_vec();
    let start = given.data_ptr().cast::<u8>().wrapping_add(given.byte_offset() as usize);
    let is_empty = given.num_elements() == 0;
    if given.data_ptr().is_null() && !is_empty {
        return Err(InvalidError::new_err("got a tensor that has no memory"));
    }
    let is_aligned = start.addr().is_multiple_of(dtype.size());
    if is_empty || is_aligned && given.is_compact().map_err(malformed)? {
        // SAFETY: the producer keeps the elements until `managed` is dropped.
        return unsafe { arrays::borrow(dtype, &shape, start, managed) };
    }
    let in_bytes = |&stride: &i64| (stride as isize).wrapping_mul(dtype.size() as isize);
    let strides = given.strides().map(|strides| strides.iter().map(in_bytes).collect_vec());
    // NumPy does the copying, and has no bf16 of its own.
    let carrier = if dtype == DType::BF16 { DType::U16 } else { dtype };
    let descriptor = dtypes::to_numpy(producer.py(), carrier)?;
    // SAFETY: the view is dropped here, and is copied in any case.
    let view = unsafe { arrays::view(descriptor, &shape, strides.as_deref(), start) }?;
    arrays::import_as(&view.call_method0("copy")?.cast_into()?, dtype)
}

/// Nothing else may share the tensor's memory.
#[allow(unsafe_code)]
pub fn export(py: Python<'_>, tensor: Tensor) -> PyResult<Bound<'_, PyAny>> {
    let start = tensor.bytes().as_ptr();
    // SAFETY: these are the tensor's elements, and outputs are writable.
    unsafe { capsule(py, tensor, start, DLDevice::CPU) }
}

/// One of the first version, which every consumer reads.
///
/// # Safety
/// `tensor` must keep its row-major elements at `start` on `device`, and they must be writable.
#[allow(unsafe_code)]
pub unsafe fn capsule<'py>(
    py: Python<'py>,
    tensor: impl Shaped + Send + 'static,
    start: *const u8,
    device: DLDevice,
) -> PyResult<Bound<'py, PyAny>> {
    let (dtype, shape) = tensor.dtype_and_shape();
    let prepared = Dynamic::compact(shape).prepare_as::<DLManagedTensor>();
    let mut managed = prepared.map_err(malformed)?.initialize(Box::new(tensor));
    managed.set_data(start.cast_mut().cast()).set_dtype(dtypes::to_dlpack(dtype));
    managed.set_device(device);
    // SAFETY: the caller promised it.
    unsafe { managed.finish() }.into_pyobject(py)
}

pub fn dtype(given: DLDataType) -> PyResult<DType> {
    dtypes::from_dlpack(given).ok_or_else(|| {
        DTypeError::new_err(format!("got DLPack's dtype {} of {} bits", given.code.0, given.bits))
    })
}

pub fn consume(producer: &Bound<PyAny>) -> PyResult<ImportedDlpack> {
    match from_dlpack(producer.as_borrowed(), None, None) {
        // A producer from before DLPack 1.0 refuses to be asked for a version.
        Err(error) if error.is_instance_of::<PyTypeError>(producer.py()) => {
            from_dlpack(producer.call_method0("__dlpack__")?.as_borrowed(), None, None)
        }
        consumed => consumed,
    }
}

pub fn malformed(error: impl Display) -> PyErr {
    InvalidError::new_err(format!("got a malformed DLPack tensor: {error}"))
}
