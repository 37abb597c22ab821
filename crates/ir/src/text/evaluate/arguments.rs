//! Matches the arguments of a call to the parameters of its callee.

use itertools::Itertools;

use super::Scope;
use super::expression::Place;
use super::item::Item;
use super::suggestion::suggestion;
use crate::composite::FromAttribute;
use crate::text::error::{At, Parsed, Span};
use crate::text::syntax::{Argument, Expression};
use crate::{DType, Result, invalid, resolve_axis};

/// The argument for each parameter. Those without a key fill the parameters in order.
pub(super) fn arrange<'s>(
    callee: &str,
    parameters: &[&str],
    arguments: impl IntoIterator<Item = &'s Argument>,
    span: Span,
) -> Parsed<Vec<Option<&'s Expression>>> {
    let mut slots = vec![None; parameters.len()];
    let mut unfilled = 0..parameters.len();
    for Argument { key, value } in arguments {
        let position = match key {
            Some(key) => parameters
                .iter()
                .position(|own| *own == key.item)
                .or_else(|| parameters.iter().position(|own| own.eq_ignore_ascii_case(&key.item))),
            None => unfilled.next(),
        };
        let Some(position) = position else {
            let (found, span) = match key {
                Some(key) => {
                    let hint = suggestion(&key.item, parameters.iter().copied());
                    (format!("`{}`{hint}", key.item), key.span)
                }
                None => ("more arguments".into(), span),
            };
            return Err(invalid!("{callee} takes ({}), got {found}", parameters.join(", ")))
                .at(span);
        };
        if slots[position].replace(value).is_some() {
            return Err(invalid!("{callee} got `{}` twice", parameters[position])).at(value.span);
        }
    }
    Ok(slots)
}

/// The attributes of one call of a primitive.
#[derive(Default)]
pub(super) struct Options<'b>(Vec<(&'static str, Item<'b>)>);

impl<'s, 'b> Scope<'s, 'b> {
    pub(super) fn options(
        &mut self,
        names: &[&'static str],
        slots: &[Option<&'s Expression>],
    ) -> Parsed<Options<'b>> {
        let given = names.iter().zip(slots).filter_map(|(name, slot)| Some((*name, (*slot)?)));
        let items = given.map(|(name, value)| match name {
            "dtype" => Ok((name, self.dtype_item(value)?)),
            _ => Ok((name, self.item(value, Place::Attribute)?)),
        });
        items.collect::<Parsed<_>>().map(Options)
    }
}

impl<'b> Options<'b> {
    fn item(&self, name: &str) -> Result<&Item<'b>> {
        let found = self.0.iter().find(|(own, _)| *own == name);
        found.map(|(_, item)| item).ok_or_else(|| invalid!("`{name}` is missing"))
    }

    pub fn get<T: FromAttribute>(&self, name: &str) -> Result<T> {
        self.item(name)?.read().map_err(|error| error.context(format_args!("`{name}`")))
    }

    pub fn optional<T: FromAttribute>(&self, name: &str) -> Result<Option<T>> {
        self.has(name).then(|| self.get(name)).transpose()
    }

    pub fn has(&self, name: &str) -> bool {
        self.item(name).is_ok()
    }

    pub fn dtype(&self) -> Result<DType> {
        self.item("dtype")?.as_dtype()
    }

    pub fn axis(&self, rank: usize) -> Result<usize> {
        resolve_axis(self.get("axis")?, rank)
    }

    pub fn axes(&self, name: &str, rank: usize) -> Result<Vec<usize>> {
        self.get::<Vec<i64>>(name)?.into_iter().map(|axis| resolve_axis(axis, rank)).try_collect()
    }

    pub fn into_items(self) -> impl Iterator<Item = (&'static str, Item<'b>)> {
        self.0.into_iter()
    }
}
