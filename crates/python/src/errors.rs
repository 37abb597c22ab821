//! The exceptions of `gradfuse._errors`, and the one that each error becomes.

use gradfuse::Error;
use pyo3::{PyErr, import_exception};

import_exception!(gradfuse._errors, DTypeError);
import_exception!(gradfuse._errors, InternalError);
import_exception!(gradfuse._errors, InvalidError);
import_exception!(gradfuse._errors, LimitError);
import_exception!(gradfuse._errors, UnsupportedError);

pub fn exception(error: Error) -> PyErr {
    match error {
        Error::Limit(_) => LimitError::new_err(error.to_string()),
        Error::Unsupported(_) => UnsupportedError::new_err(error.to_string()),
        _ => InvalidError::new_err(error.to_string()),
    }
}
