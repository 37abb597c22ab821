//! The state of one reading of a file's nodes.

use std::cell::{Cell, RefCell};
use std::fmt::Display;

use gradfuse_ir::{Builder, DType, Dim, Error, Result, Tensor, Tracer};
use itertools::Itertools;

use crate::decisions::{Asker, Decisions};
use crate::fold::{Folder, Reach, is_discrete};
use crate::lengths::{atom_count, renamed};

/// A length with more atoms than this trades its clamps for guards. A slice and a join can triple
/// the size of a length, so it would otherwise grow exponentially with the layers.
const MAX_LENGTH_ATOMS: usize = 32;

/// A survey lists these apart, and all at once.
const UNKNOWN_OP: &str = "the op is not supported";

pub struct Context<'m, 'b> {
    pub builder: &'b Builder,
    pub folder: Folder<'m>,
    pub decisions: &'m Decisions,
    /// Whether the inputs that decide a length or a branch become constants, where they can.
    pub specialises: bool,
    /// Whether any length or branch was left to a run.
    pub(crate) leaves_to_run: Cell<bool>,
    /// In a survey, a node that fails is listed here, and the others go on.
    pub(crate) problems: Option<&'m RefCell<Vec<Error>>>,
}

impl<'b> Context<'_, 'b> {
    /// Nothing that is required during `work` is assumed afterwards.
    pub fn apart<T>(&self, work: impl FnOnce() -> T) -> T {
        self.decisions.apart(|| self.folder.apart(work))
    }

    /// A computed length that is short to write. See `SignedDims::plain`.
    pub fn plain_length(&self, length: &Dim) -> Result<Dim> {
        if !self.decisions.is_computed(length) {
            return Ok(length.clone());
        }
        let plain = self.folder.signed.plain(length);
        match atom_count(&plain) > MAX_LENGTH_ATOMS {
            true => self.builder.size(self.builder.dim(plain.greatest(0), DType::I64)),
            false => Ok(plain),
        }
    }

    /// Asks on behalf of the node at `place`.
    pub fn asker<'a>(&'a self, place: &'a dyn Display) -> Asker<'a> {
        let reason = move |fact: &str| {
            format!("{place} was compiled for sizes where {fact}; --dim picks others")
        };
        Asker { decisions: self.decisions, builder: self.builder, place, reason: Box::new(reason) }
    }

    /// A few integers, such as a slice's bounds, are a literal and not a weight.
    pub fn literal(&self, stored: &Tensor) -> Option<Tracer<'b>> {
        let is_literal = is_discrete(stored.dtype()) && stored.len() <= Reach::Literals.limit();
        is_literal.then(|| self.builder.constant(stored.clone()))
    }

    /// A result of the node at `place`, in the form in which later nodes should see it.
    pub fn tidied(&self, place: &dyn Display, result: Tracer<'b>) -> Result<Tracer<'b>> {
        self.with_small_dims(place, self.simplified(result)?)
    }

    pub fn unknown_op() -> Error {
        Error::Unsupported(UNKNOWN_OP.into())
    }

    pub fn is_survey(&self) -> bool {
        self.problems.is_some()
    }

    /// Whether a step of the reading has worked. Outside a survey, one that has not is an error.
    pub(crate) fn survive(&self, place: &dyn Display, outcome: Result<()>) -> Result<bool> {
        let Some(problems) = self.problems else {
            return outcome.map(|()| true).map_err(|error| error.context(place));
        };
        let Err(error) = self.builder.take_status().and(outcome) else { return Ok(true) };
        if !error.to_string().ends_with(UNKNOWN_OP) {
            problems.borrow_mut().push(error.context(place));
        }
        Ok(false)
    }

    fn with_small_dims(&self, place: &dyn Display, value: Tracer<'b>) -> Result<Tracer<'b>> {
        let (asker, own) = (self.asker(place), value.shape());
        let small = |length: &Dim| match atom_count(length) > MAX_LENGTH_ATOMS {
            _ if self.decisions.is_computed(length) => self.plain_length(length),
            true => asker.unclamped(length),
            false => Ok(length.clone()),
        };
        let shape: Vec<_> = own.iter().map(small).try_collect()?;
        if own.iter().any(|length| self.folder.signed.are_in(length)) {
            return renamed(value, &shape, || format!("{place}: a length is negative"));
        }
        if shape == own { Ok(value) } else { asker.renamed(value, &shape) }
    }

    /// Replaces shape arithmetic by its result, so that no kernel has to repeat it.
    fn simplified(&self, value: Tracer<'b>) -> Result<Tracer<'b>> {
        if !is_discrete(value.dtype()) {
            return Ok(value);
        }
        let Some(array) = self.folder.fold(value, Reach::Literals)? else { return Ok(value) };
        Ok(array.literal(self.builder)?.unwrap_or(value))
    }
}
