//! Types as plain Python values.

use gradfuse::{Dim, Type};
use gradfuse_ir::{Atom, Term};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::dtypes;

pub type Declared = Vec<(String, Type)>;

/// A name, a dtype, and for each axis its text and its formula.
pub type Described<'py> = (String, &'static str, Vec<(String, Bound<'py, PyAny>)>);

type Formula<'py> = PyResult<Bound<'py, PyAny>>;

pub fn declared<'a>(typed: impl Iterator<Item = (&'a str, &'a Type)>) -> Declared {
    typed.map(|(name, ty)| (name.into(), ty.clone())).collect()
}

pub fn describe<'py>(py: Python<'py>, all: &Declared) -> PyResult<Vec<Described<'py>>> {
    let one = |(name, ty): &(String, Type)| {
        let axes = ty.shape.iter().map(|dim| Ok((dim.to_string(), formula(py, dim)?)));
        Ok((name.clone(), dtypes::name(ty.dtype), axes.collect::<PyResult<_>>()?))
    };
    all.iter().map(one).collect()
}

/// A number, the name of an open dim, or an operator with a list of formulas.
fn formula<'py>(py: Python<'py>, dim: &Dim) -> Formula<'py> {
    let product = |Term { atoms, coefficient }: &Term| {
        let factors = atoms.iter().map(|atom| factor(py, atom));
        apply(py, "*", factors.chain([coefficient.into_bound_py_any(py)]))
    };
    match (dim.as_constant(), dim.as_symbol()) {
        (Some(length), _) => length.into_bound_py_any(py),
        (_, Some(name)) => name.as_ref().into_bound_py_any(py),
        _ => apply(py, "+", dim.terms().iter().map(product)),
    }
}

fn factor<'py>(py: Python<'py>, atom: &Atom) -> Formula<'py> {
    let (operator, a, b) = match atom {
        Atom::Symbol(symbol) => return symbol.name.as_ref().into_bound_py_any(py),
        Atom::Div(a, b) => ("/", a, b),
        Atom::Min(a, b) => ("min", a, b),
        Atom::Max(a, b) => ("max", a, b),
        Atom::Index(_) => unreachable!("a graph has no loop counters"),
    };
    apply(py, operator, [a, b].into_iter().map(|dim| formula(py, dim)))
}

fn apply<'py>(
    py: Python<'py>,
    operator: &str,
    operands: impl Iterator<Item = Formula<'py>>,
) -> Formula<'py> {
    (operator, operands.collect::<PyResult<Vec<_>>>()?).into_bound_py_any(py)
}
