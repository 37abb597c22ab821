//! What NumPy and DLPack call each dtype.

use dlpark::ffi::{DLDataType, DLDataTypeCode};
use gradfuse::DType;
use numpy::{PyArrayDescr, PyArrayDescrMethods};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::errors::UnsupportedError;

const TABLE: [(DType, &str, DLDataTypeCode); 11] = [
    (DType::F32, "float32", DLDataTypeCode::FLOAT),
    (DType::I64, "int64", DLDataTypeCode::INT),
    (DType::I32, "int32", DLDataTypeCode::INT),
    (DType::F64, "float64", DLDataTypeCode::FLOAT),
    (DType::F16, "float16", DLDataTypeCode::FLOAT),
    (DType::BF16, "bfloat16", DLDataTypeCode::BFLOAT),
    (DType::Bool, "bool", DLDataTypeCode::BOOL),
    (DType::I8, "int8", DLDataTypeCode::INT),
    (DType::U8, "uint8", DLDataTypeCode::UINT),
    (DType::I16, "int16", DLDataTypeCode::INT),
    (DType::U16, "uint16", DLDataTypeCode::UINT),
];

/// By the name that NumPy and PyTorch have for it.
pub fn named(name: &str) -> PyResult<DType> {
    let row = TABLE.iter().find(|row| row.1 == name);
    row.map(|row| row.0).ok_or_else(|| UnsupportedError::new_err(format!("the dtype {name}")))
}

fn row(dtype: DType) -> usize {
    TABLE.iter().position(|row| row.0 == dtype).expect("every dtype has a row")
}

/// The name in NumPy and in PyTorch.
pub fn name(dtype: DType) -> &'static str {
    TABLE[row(dtype)].1
}

pub fn to_dlpack(dtype: DType) -> DLDataType {
    DLDataType::scalar(TABLE[row(dtype)].2, 8 * dtype.size() as u8)
}

pub fn from_dlpack(given: DLDataType) -> Option<DType> {
    TABLE.iter().map(|row| row.0).find(|&dtype| to_dlpack(dtype).matches(given))
}

pub fn to_numpy(py: Python<'_>, dtype: DType) -> PyResult<&Bound<'_, PyArrayDescr>> {
    static KNOWN: [PyOnceLock<Py<PyArrayDescr>>; TABLE.len()] =
        [const { PyOnceLock::new() }; TABLE.len()];
    let known = &KNOWN[row(dtype)];
    if let Some(descriptor) = known.get(py) {
        return Ok(descriptor.bind(py));
    }
    // Outside the cell's lock, since an import lets other threads run, and so fork.
    if dtype == DType::BF16 && py.import("ml_dtypes").is_err() {
        return Err(UnsupportedError::new_err("NumPy needs the package ml_dtypes to hold bf16"));
    }
    let descriptor = PyArrayDescr::new(py, name(dtype))?.unbind();
    drop(known.set(py, descriptor));
    Ok(known.get(py).expect("it was just set").bind(py))
}

/// Whatever the byte order.
pub fn from_numpy(given: &Bound<PyArrayDescr>) -> Option<DType> {
    let code = match given.kind() {
        b'f' => DLDataTypeCode::FLOAT,
        b'i' => DLDataTypeCode::INT,
        b'u' => DLDataTypeCode::UINT,
        b'b' => DLDataTypeCode::BOOL,
        _ if given.typeobj().name().is_ok_and(|it| it == "bfloat16") => DLDataTypeCode::BFLOAT,
        _ => return None,
    };
    from_dlpack(DLDataType::scalar(code, u8::try_from(8 * given.itemsize()).ok()?))
}
