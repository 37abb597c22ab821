//! Python's values as a model's inputs.

use gradfuse::{Tensor, Tensors, Type};
use itertools::Itertools;
use numpy::PyUntypedArray;
use pyo3::exceptions::{PyException, PyKeyError, PyMemoryError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyMapping};

use crate::errors::{DTypeError, InvalidError, LimitError};
use crate::{arrays, dlpack};

/// Gives `import` each input's value. Items that are not inputs are ignored.
pub fn by_name<T, C: FromIterator<(String, T)>>(
    declared: &[(String, Type)],
    given: &Bound<PyMapping>,
    import: impl Fn(&str, &Type, &Bound<PyAny>) -> PyResult<T>,
) -> PyResult<C> {
    let find = |(name, ty): &(String, Type)| match given.get_item(name) {
        Ok(value) => Ok((name.clone(), import(name, ty, &value)?)),
        Err(error) if error.is_instance_of::<PyKeyError>(given.py()) => {
            let names = given.keys()?.iter().map(|name| format!("`{name}`")).join(", ");
            let message = format!("input `{name}` of type {ty} is missing; got [{names}]");
            Err(InvalidError::new_err(message))
        }
        Err(error) => Err(error),
    };
    declared.iter().map(find).collect()
}

pub fn mapping<'a, 'py>(given: &'a Bound<'py, PyAny>) -> PyResult<&'a Bound<'py, PyMapping>> {
    given.cast().or_else(|_| {
        let kind = given.get_type().name()?;
        Err(DTypeError::new_err(format!("expected a dict of inputs, got {kind}")))
    })
}

pub fn by_position(declared: &[(String, Type)], given: &[Bound<PyAny>]) -> PyResult<Tensors> {
    if declared.len() != given.len() {
        let (wanted, count) = (declared.len(), given.len());
        return Err(InvalidError::new_err(format!("expected {wanted} inputs, got {count}")));
    }
    let pairs = declared.iter().zip(given);
    pairs.map(|((name, ty), value)| Ok((name.clone(), input(name, ty, value)?))).collect()
}

/// A copy, since a graph keeps it.
pub fn constant(name: &str, value: &Bound<PyAny>) -> PyResult<Tensor> {
    let explain =
        |error| explained(value.py(), &format!("constant `{name}`: expected an array"), error);
    Ok(arrays::copy(&tensor(value).map_err(explain)?))
}

pub fn input(name: &str, ty: &Type, value: &Bound<PyAny>) -> PyResult<Tensor> {
    let expected = || format!("input `{name}`: expected {ty}");
    let tensor = tensor(value).map_err(|error| explained(value.py(), &expected(), error))?;
    if tensor.dtype() != ty.dtype {
        return Err(DTypeError::new_err(format!("{}, got {}", expected(), tensor.ty())));
    }
    Ok(tensor)
}

fn tensor(value: &Bound<PyAny>) -> PyResult<Tensor> {
    let py = value.py();
    if value.is_instance_of::<PyCapsule>() {
        dlpack::import(value)
    } else if let Ok(array) = value.cast::<PyUntypedArray>() {
        arrays::import(array)
    } else if value.hasattr(intern!(py, "__dlpack__"))? {
        dlpack::import(value)
    } else if value.hasattr(intern!(py, "__array__"))? {
        arrays::import(value.call_method0(intern!(py, "__array__"))?.cast()?)
    } else {
        Err(DTypeError::new_err(format!("got {}, which is no array", value.get_type().name()?)))
    }
}

/// Names the input, and makes one of our exceptions of a producer's.
pub fn explained(py: Python, expected: &str, error: PyErr) -> PyErr {
    let reason = error.value(py);
    if error.is_instance_of::<DTypeError>(py) {
        DTypeError::new_err(format!("{expected}, {reason}"))
    } else if error.is_instance_of::<InvalidError>(py) {
        InvalidError::new_err(format!("{expected}, {reason}"))
    } else if error.is_instance_of::<LimitError>(py) || error.is_instance_of::<PyMemoryError>(py) {
        LimitError::new_err(format!("{expected}, got too large an array: {reason}"))
    } else if error.is_instance_of::<PyException>(py) {
        let ours = InvalidError::new_err(format!("{expected}, got what cannot be read: {reason}"));
        ours.set_cause(py, Some(error));
        ours
    } else {
        error
    }
}
