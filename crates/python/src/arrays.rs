//! NumPy arrays as tensors and back, sharing their memory.

use std::ffi::c_int;
use std::{ptr, slice};

use bytes::Bytes;
use gradfuse::{DType, Tensor};
use numpy::npyffi::{self, NPY_ARRAY_WRITEABLE, NpyTypes};
use numpy::prelude::*;
use numpy::{PY_ARRAY_API, PyArrayDescr, PyUntypedArray};
use pyo3::prelude::*;

use crate::dtypes;
use crate::errors::{DTypeError, exception};

/// Bytes that `_owner` keeps alive.
struct BorrowedBytes<O> {
    start: *const u8,
    length: usize,
    _owner: O,
}

#[allow(unsafe_code)]
// SAFETY: the bytes are only read, and belong to no thread.
unsafe impl<O: Send> Send for BorrowedBytes<O> {}

impl<O> AsRef<[u8]> for BorrowedBytes<O> {
    #[allow(unsafe_code)]
    fn as_ref(&self) -> &[u8] {
        if self.length == 0 {
            return &[];
        }
        // SAFETY: `borrow`'s caller promised it.
        unsafe { slice::from_raw_parts(self.start, self.length) }
    }
}

/// The base of an array that holds an output.
#[pyclass(frozen, module = "gradfuse._native")]
struct Memory {
    _tensor: Tensor,
}

/// # Safety
/// The row-major elements at `start` must live as long as `owner` does. That Python leaves them
/// alone during a run is a documented condition.
#[allow(unsafe_code)]
pub unsafe fn borrow(
    dtype: DType,
    shape: &[usize],
    start: *const u8,
    owner: impl Send + 'static,
) -> PyResult<Tensor> {
    let length = shape.iter().product::<usize>() * dtype.size();
    let bytes = Bytes::from_owner(BorrowedBytes { start, length, _owner: owner });
    Tensor::from_bytes(dtype, shape, bytes).map_err(exception)
}

/// A tensor with memory of its own.
pub fn copy(tensor: &Tensor) -> Tensor {
    let copy = Tensor::from_bytes(tensor.dtype(), tensor.shape(), tensor.bytes().to_vec());
    copy.expect("it has the type of a tensor")
}

pub fn import(array: &Bound<PyUntypedArray>) -> PyResult<Tensor> {
    let descriptor = array.dtype();
    let unknown = || DTypeError::new_err(format!("got the dtype {descriptor}"));
    import_as(array, dtypes::from_numpy(&descriptor).ok_or_else(unknown)?)
}

/// Copies only an array that kernels cannot read in place.
#[allow(unsafe_code)]
pub fn import_as(array: &Bound<PyUntypedArray>, dtype: DType) -> PyResult<Tensor> {
    let descriptor = array.dtype();
    assert_eq!(descriptor.itemsize(), dtype.size());
    let is_swapped = descriptor.is_native_byteorder() == Some(false);
    let array = if array.is_c_contiguous() && array.is_aligned() && !is_swapped {
        array.clone()
    } else {
        let native = descriptor.call_method1("newbyteorder", ("=",))?;
        // Not through the array's own method, which a subclass may change.
        let astype = array.py().get_type::<PyUntypedArray>().getattr("astype")?;
        astype.call1((array, native, "C", "equiv", false))?.cast_into()?
    };
    // SAFETY: the array is contiguous, and NumPy moves no memory that has other references.
    unsafe {
        let start = (*array.as_array_ptr()).fields.data.cast();
        borrow(dtype, array.shape(), start, array.clone().unbind())
    }
}

/// A writable array. Nothing else may share the tensor's memory.
#[allow(unsafe_code)]
pub fn export(py: Python<'_>, tensor: Tensor) -> PyResult<Bound<'_, PyUntypedArray>> {
    let descriptor = dtypes::to_numpy(py, tensor.dtype())?;
    let start = tensor.bytes().as_ptr();
    let base = Bound::new(py, Memory { _tensor: tensor })?;
    // SAFETY: the base holds the tensor, whose memory is writable and is not read through it again.
    unsafe {
        let array = view(descriptor, base.get()._tensor.shape(), None, start)?;
        match PY_ARRAY_API.PyArray_SetBaseObject(py, array.as_array_ptr(), base.into_ptr()) {
            0 => Ok(array),
            _ => Err(PyErr::fetch(py)),
        }
    }
}

/// `strides` count bytes, and are row-major by default.
///
/// # Safety
/// The elements must outlive the array.
#[allow(unsafe_code)]
pub unsafe fn view<'py>(
    descriptor: &Bound<'py, PyArrayDescr>,
    shape: &[usize],
    strides: Option<&[isize]>,
    start: *const u8,
) -> PyResult<Bound<'py, PyUntypedArray>> {
    let py = descriptor.py();
    // SAFETY: NumPy copies the shape and the strides, and takes over the descriptor's reference.
    unsafe {
        let array = PY_ARRAY_API.PyArray_NewFromDescr(
            py,
            npyffi::get_type_object(py, NpyTypes::PyArray_Type),
            descriptor.clone().into_dtype_ptr(),
            shape.len() as c_int,
            shape.as_ptr().cast_mut().cast(),
            strides.map_or(ptr::null(), <[_]>::as_ptr).cast_mut(),
            start.cast_mut().cast(),
            NPY_ARRAY_WRITEABLE,
            ptr::null_mut(),
        );
        Ok(Bound::from_owned_ptr_or_err(py, array)?.cast_into_unchecked())
    }
}
