//! Integers that only a run can tell, as computed dims.
//!
//! A dim is never negative, so such an integer is the difference of two: its part above 0, and its
//! part below. Each is clamped at the limit of a length. That cannot change a slice's bound, but it could
//! change a sum, so kernels do all arithmetic on such integers before a dim is bound to the result.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use gradfuse_ir::limits::MAX_ELEMENTS;
use gradfuse_ir::{DType, Dim, Result, Tracer, Window};

/// For each part below 0, the part above.
#[derive(Default)]
pub struct SignedDims(RefCell<BTreeMap<Arc<str>, Arc<str>>>);

impl SignedDims {
    /// The element of `value` at a row-major offset.
    pub(super) fn bind(&self, value: Tracer, offset: usize) -> Result<Dim> {
        let (builder, all) = (value.builder(), value.reshape(&[value.ty().elements()]));
        let element =
            all.slice_axis(0, Window::contiguous(offset, 1)).reshape(&[]).cast(DType::I64);
        let clamped = element.min(MAX_ELEMENTS).max(-MAX_ELEMENTS);
        let (above, below) = (builder.size(clamped.max(0))?, builder.size((-clamped).max(0))?);
        self.0.borrow_mut().extend(below.as_symbol().cloned().zip(above.as_symbol().cloned()));
        Ok(above - below)
    }

    /// Whether `dim` has a part below 0 in it.
    pub fn are_in(&self, dim: &Dim) -> bool {
        dim.symbols().iter().any(|name| self.0.borrow().contains_key(name))
    }

    /// `length` without the parts below 0 that cannot change it. One that could only make it negative
    /// goes too, and so the caller must require the result to equal `length`.
    pub fn plain(&self, length: &Dim) -> Dim {
        let set = |dim: &Dim, name: &Arc<str>, value: Dim| {
            dim.substitute(&|atom| (atom.name() == Some(name)).then(|| value.clone()))
        };
        length.symbols().iter().fold(length.clone(), |length, below| {
            let Some(above) = self.0.borrow().get(below).cloned() else { return length };
            let (if_positive, if_negative) =
                (set(&length, below, 0.into()), set(&length, &above, 0.into()));
            let is_invalid =
                (-set(&if_negative, below, Dim::symbol(below) + 1) - 1).is_nonnegative();
            let is_idle = if_negative == set(&if_positive, &above, 0.into());
            if is_idle || is_invalid { if_positive } else { length }
        })
    }
}
