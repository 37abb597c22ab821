//! Branches, loops and computed dims.

use itertools::{Itertools, izip};

use super::arguments::arrange;
use super::expression::Place;
use super::item::Item;
use super::{Scope, fixed};
use crate::text::error::{At, Parsed, Span};
use crate::text::syntax::{
    Argument, Body, Expression, Form, Name, Target, TypeExpression, WhileExpression,
};
use crate::{Dim, Region, Tracer, Type, invalid};

pub(super) const CALLS: [&str; 3] = ["size", "seed", "compress"];

impl<'s, 'b> Scope<'s, 'b> {
    /// `targets` are those of the statement, whose types may name the computed dims.
    pub(super) fn branches(
        &mut self,
        (condition, [then, otherwise]): &'s (Expression, [Body; 2]),
        targets: &'s [Target],
        span: Span,
    ) -> Parsed<Vec<Item<'b>>> {
        let condition = self.tensor(condition)?;
        let branches = [self.region(&[], then, span)?, self.region(&[], otherwise, span)?];
        let results = self.builder.add_if(condition, &branches, &|result, axis| {
            self.new_dim(targets.get(result)?.ty.as_ref()?, axis).map(String::from)
        });
        Ok(self.naming_dims(results.at(span)?, targets))
    }

    pub(super) fn while_loop(
        &mut self,
        WhileExpression { condition, carries, body }: &'s WhileExpression,
        targets: &'s [Target],
        span: Span,
    ) -> Parsed<Vec<Item<'b>>> {
        let condition = self.tensor(condition)?;
        let first: Vec<_> = carries.iter().map(|carry| self.tensor(&carry.first)).try_collect()?;
        let (mut varying, mut parameters) = (Vec::new(), Vec::new());
        for (carry, first) in izip!(carries, &first) {
            let Some(written) = &carry.ty else {
                parameters.push((&carry.name, first.ty()));
                continue;
            };
            for axis in 0..written.shape.len() {
                if let Some(name) = self.new_dim(written, axis) {
                    let own = self.builder.fresh_dim(name);
                    self.dims.insert(name, Dim::symbol(&own));
                    varying.push(own);
                }
            }
            parameters.push((&carry.name, self.ty(written)?));
        }
        let body = self.region(&parameters, body, span)?;
        let results = self.builder.add_while(condition, &first, &body, varying, &|result, axis| {
            self.new_dim(targets.get(result)?.ty.as_ref()?, axis).map(String::from)
        });
        Ok(self.naming_dims(results.at(span)?, targets))
    }

    /// One of [`CALLS`].
    pub(super) fn control_call(
        &mut self,
        name: &str,
        arguments: &'s [Argument],
        span: Span,
    ) -> Parsed<Item<'b>> {
        match name {
            "seed" => {
                arrange(name, &[], arguments, span).map(|_| Item::Tensor(self.builder.seed()))
            }
            "size" => Ok(Item::Fixed(self.size("n", arguments, span)?.into())),
            _ => {
                let slots = arrange(name, &["x", "keep", "axis"], arguments, span)?;
                let (Some(x), Some(keep)) = (slots[0], slots[1]) else {
                    return Err(invalid!("compress needs its operands `x` and `keep`")).at(span);
                };
                let (x, keep) = (self.tensor(x)?, self.tensor(keep)?);
                let axis = self.options(&["axis"], &slots[2..])?.axis(x.rank()).at(span)?;
                x.compress(keep, axis).map(Item::Tensor).at(span)
            }
        }
    }

    pub(super) fn size(
        &mut self,
        name: &str,
        arguments: &'s [Argument],
        span: Span,
    ) -> Parsed<Dim> {
        let count = arrange("size", &["count"], arguments, span)?[0];
        let count = count.ok_or_else(|| invalid!("size needs its operand `count`")).at(span)?;
        self.builder.size_named(self.tensor(count)?, name).at(span)
    }

    /// The open or computed dim that has this name here.
    pub(super) fn find_dim(&self, name: &str) -> Option<Dim> {
        let mut scopes = std::iter::successors(Some(self), |scope| scope.outer);
        let computed = scopes.find_map(|scope| scope.dims.get(name)).cloned();
        computed.or_else(|| self.globals.dims.contains(name).then(|| Dim::symbol(name)))
    }

    /// Lets each new name among the axes of the targets' types stand for the result's length there.
    pub(super) fn naming_dims(
        &mut self,
        results: Vec<Tracer<'b>>,
        targets: &'s [Target],
    ) -> Vec<Item<'b>> {
        for (result, written) in
            izip!(&results, targets).filter_map(|(y, it)| Some((y, it.ty.as_ref()?)))
        {
            for (axis, length) in result.shape().into_iter().enumerate() {
                self.dims.extend(self.new_dim(written, axis).map(|name| (name, length)));
            }
        }
        results.into_iter().map(Item::Tensor).collect()
    }

    /// The name that stands alone as this axis, unless it is that of a length already.
    fn new_dim(&self, written: &'s TypeExpression, axis: usize) -> Option<&'s str> {
        let Form::Name(name) = &written.shape.get(axis)?.item else { return None };
        let is_known =
            matches!(self.find(name), Some(Item::Fixed(_))) || self.find_dim(name).is_some();
        (!is_known).then_some(name)
    }

    /// What a body names is forgotten after it.
    fn region(
        &mut self,
        parameters: &[(&'s Name, Type)],
        body: &'s Body,
        span: Span,
    ) -> Parsed<Region<'b>> {
        let types = parameters.iter().map(|(_, ty)| ty.clone()).collect_vec();
        let open = self.builder.open_region(&types).at(span)?;
        let (dims, outer_shadowed) = (self.dims.clone(), self.shadowed.replace(Vec::new()));
        for (&(name, _), &parameter) in izip!(parameters, &open.parameters) {
            self.bind(name, Item::Tensor(parameter))?;
        }
        self.run(&body.statements)?;
        let mut results = Vec::new();
        for Argument { value, .. } in &body.results {
            let _at = self.at(value, None);
            for item in self.results(value, Place::Operand)? {
                let result = item.into_tensor(self.builder, None).at(value.span)?;
                fixed::check_shape(&result.shape()).at(value.span)?;
                results.push(result);
            }
        }
        self.dims = dims;
        let shadowed = std::mem::replace(&mut self.shadowed, outer_shadowed);
        for (name, earlier) in shadowed.into_iter().flatten().rev() {
            match earlier {
                Some(item) => self.names.insert(name, item),
                None => self.names.remove(name),
            };
        }
        open.close(results).at(span)
    }
}
