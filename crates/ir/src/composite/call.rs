//! What a definition sees of the node that it defines.

use std::fmt::Display;

use itertools::Itertools;
use strum::IntoEnumIterator;

use super::Composite;
use super::attribute::FromAttribute;
use crate::{Result, Tracer, ensure, infer, invalid, resolve_axis};

pub(super) struct Call<'a, 'b> {
    composite: &'a Composite,
    operands: Vec<Option<Tracer<'b>>>,
}

impl<'a, 'b> Call<'a, 'b> {
    pub fn new(composite: &'a Composite, operands: &[Tracer<'b>]) -> Self {
        let mut next = operands.iter().copied();
        let slots = composite.given.iter().map(|&given| given.then(|| next.next()).flatten());
        Self { composite, operands: slots.collect() }
    }

    pub fn name(&self) -> &'static str {
        self.composite.name()
    }

    pub fn optional(&self, name: &str) -> Option<Tracer<'b>> {
        let mut names = self.composite.definition.operands.iter();
        self.operands[names.position(|own| own.trim_end_matches('?') == name)?]
    }

    pub fn operand(&self, name: &str) -> Result<Tracer<'b>> {
        self.optional(name).ok_or_else(|| invalid!("the operand `{name}` is missing"))
    }

    pub fn floats(&self, name: &str) -> Result<Tracer<'b>> {
        let operand = self.operand(name)?;
        infer::float(&operand.ty()).map_err(|error| error.context(name))?;
        Ok(operand)
    }

    /// In at least 32 bits, so that they can be compared with lengths.
    pub fn integers(&self, name: &str) -> Result<Tracer<'b>> {
        let operand = self.operand(name)?;
        infer::integer(&operand.ty()).map_err(|error| error.context(name))?;
        Ok(operand.cast(operand.dtype().promoted()))
    }

    /// The attribute's value, or `None` if the node does not set it.
    pub fn get<T: FromAttribute>(&self, name: &str) -> Result<Option<T>> {
        let found = self.composite.attributes.iter().find(|(key, _)| *key == name);
        let read = |(_, value): &(_, _)| {
            T::from_attribute(value)
                .ok_or_else(|| invalid!("`{name}` must be {}, got {value}", T::expected()))
        };
        found.map(read).transpose()
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        Ok(self.get(name)?.unwrap_or(false))
    }

    /// One of an enum's words, in any letter case.
    pub fn word<T: IntoEnumIterator + Display + Default>(&self, name: &str) -> Result<T> {
        let Some(given) = self.get::<String>(name)? else { return Ok(T::default()) };
        T::iter().find(|word| word.to_string().eq_ignore_ascii_case(&given)).ok_or_else(|| {
            invalid!("`{name}` must be one of {}, got {given:?}", T::iter().join(", "))
        })
    }

    /// A list of `count` items.
    pub fn list<T: FromAttribute>(&self, name: &str, count: usize) -> Result<Option<Vec<T>>> {
        let items = self.get::<Vec<T>>(name)?;
        let given = items.as_ref().map_or(count, Vec::len);
        ensure!(given == count, "`{name}` must be a list of {count}, got a list of {given}");
        Ok(items)
    }

    pub fn axis(&self, name: &str, default: i64, rank: usize) -> Result<usize> {
        resolve_axis(self.get(name)?.unwrap_or(default), rank)
    }

    /// A list of distinct axes.
    pub fn axes(&self, name: &str, rank: usize) -> Result<Option<Vec<usize>>> {
        let Some(given) = self.get::<Vec<i64>>(name)? else { return Ok(None) };
        let axes: Vec<_> = given.iter().map(|&axis| resolve_axis(axis, rank)).try_collect()?;
        ensure!(axes.iter().all_unique(), "`{name}` lists an axis twice: {given:?}");
        Ok(Some(axes))
    }
}
