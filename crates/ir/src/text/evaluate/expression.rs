//! The value of each form of expression.

use itertools::Itertools;

use super::arguments::Options;
use super::control::CALLS;
use super::item::{Item, not_a_dtype};
use super::suggestion::suggestion;
use super::{Scope, fixed};
use crate::limits::check_nesting;
use crate::text::error::{At, Failure, Parsed, Span};
use crate::text::syntax::{
    Argument, Callee, Expression, Form, Function, Infix, Literal, Spanned, Target,
};
use crate::{Attribute, BinaryOp, Dim, Op, Result, Tracer, Type, invalid};

/// Where an expression stands. Tensors and open dims may share a name, and this tells them apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    /// A name means a tensor if it can.
    Operand,
    /// A name means an open dim rather than a tensor.
    Attribute,
}

impl<'s, 'b> Scope<'s, 'b> {
    pub(super) fn results(
        &mut self,
        expression: &'s Expression,
        place: Place,
    ) -> Parsed<Vec<Item<'b>>> {
        self.results_for(&[], expression, place)
    }

    /// The types of `targets` may name the dims that the expression computes.
    pub(super) fn results_for(
        &mut self,
        targets: &'s [Target],
        expression: &'s Expression,
        place: Place,
    ) -> Parsed<Vec<Item<'b>>> {
        let span = expression.span;
        match &expression.item {
            Form::Call(Callee::Op(name), arguments) if CALLS.contains(&name.as_str()) => {
                match self.nested(span, |scope| scope.control_call(name, arguments, span))? {
                    Item::Tensor(result) => Ok(self.naming_dims(vec![result], targets)),
                    dim => Ok(vec![dim]),
                }
            }
            Form::Call(Callee::Op(name), arguments) => {
                self.nested(span, |scope| scope.call_op(name, arguments, place, span))
            }
            Form::Call(Callee::Function(position), arguments) => {
                let function = &self.globals.functions[*position];
                self.nested(span, |scope| scope.call_function(function, arguments, span))
            }
            Form::Scan(scan) => self.with_body(span, |scope| scope.scan(scan, span)),
            Form::If(parts) => self.with_body(span, |scope| scope.branches(parts, targets, span)),
            Form::While(parts) => {
                self.with_body(span, |scope| scope.while_loop(parts, targets, span))
            }
            _ => Ok(vec![self.item(expression, place)?]),
        }
    }

    pub(super) fn item(&mut self, expression: &'s Expression, place: Place) -> Parsed<Item<'b>> {
        let span = expression.span;
        match &expression.item {
            Form::Literal(Literal::Attribute(value)) => Ok(Item::Fixed(value.clone())),
            Form::Literal(Literal::DType(dtype)) => Ok(Item::DType(*dtype)),
            Form::Name(name) => self.named(name, place).at(span),
            Form::List(items) => self.nested(span, |scope| {
                let items = items.iter().map(|item| scope.fixed(item)).try_collect()?;
                Ok(Item::Fixed(Attribute::List(items)))
            }),
            Form::Group(inner) => self.nested(span, |scope| scope.item(inner, place)),
            Form::Prefix(op, operand) => {
                let operand = self.nested(span, |scope| scope.item(operand, place))?;
                self.elementwise(Op::Unary(*op), vec![operand]).at(span)
            }
            Form::Indexed(value, brackets) => self.nested(span, |scope| {
                let value = scope.item(value, Place::Operand)?;
                brackets.iter().try_fold(value, |value, it| scope.indexed(value, &it.item, it.span))
            }),
            Form::Chain(first, rest) => self.chain(first, rest, place),
            Form::Call(..) | Form::Scan(_) | Form::If(_) | Form::While(_) => {
                let one = self.results(expression, place)?.into_iter().exactly_one();
                one.map_err(|all| invalid!("expected one result, got {}", all.len())).at(span)
            }
        }
    }

    pub(super) fn tensor(&mut self, expression: &'s Expression) -> Parsed<Tracer<'b>> {
        self.item(expression, Place::Operand)?.into_tensor(self.builder, None).at(expression.span)
    }

    pub(super) fn fixed(&mut self, expression: &'s Expression) -> Parsed<Attribute> {
        self.item(expression, Place::Attribute)?.into_fixed().at(expression.span)
    }

    pub(super) fn dim(&mut self, expression: &'s Expression) -> Parsed<Dim> {
        self.item(expression, Place::Attribute)?.read().at(expression.span)
    }

    /// The type of a tensor. Asking for that of an outer one does not capture it.
    pub(super) fn type_of(&mut self, expression: &'s Expression) -> Parsed<Type> {
        if let Form::Name(name) = &expression.item
            && let Some(Item::Tensor(tensor)) = self.find(name)
        {
            return Ok(tensor.ty());
        }
        self.tensor(expression).map(Tracer::ty)
    }

    pub(super) fn named(&mut self, name: &'s str, place: Place) -> Result<Item<'b>> {
        match self.find(name) {
            Some(Item::Tensor(_))
                if place == Place::Attribute
                    && let Some(dim) = self.find_dim(name) =>
            {
                Ok(Item::Fixed(dim.into()))
            }
            Some(Item::Tensor(outer)) if !self.names.contains_key(name) => {
                let input = Item::Tensor(self.builder.input(name, outer.ty()));
                self.builder.status()?;
                self.shared.push(name);
                self.names.insert(name, input.clone());
                Ok(input)
            }
            Some(item) => Ok(item.clone()),
            None if let Some(dim) = self.find_dim(name) => Ok(Item::Fixed(dim.into())),
            None => dtype_called(name).ok_or_else(|| {
                let scopes = std::iter::successors(Some(&*self), |scope| scope.outer);
                let known = scopes.flat_map(|scope| scope.names.keys()).chain(&self.globals.dims);
                let hint = suggestion(name, known.copied());
                invalid!("`{name}` is neither defined here nor an axis of an input{hint}")
            }),
        }
    }

    /// What stands where a dtype is expected. There `u8` is the dtype even if a tensor or a dim
    /// has that name.
    pub(super) fn dtype_item(&mut self, expression: &'s Expression) -> Parsed<Item<'b>> {
        let Form::Name(name) = &expression.item else {
            return self.item(expression, Place::Attribute);
        };
        let found = match self.find(name) {
            Some(bound @ Item::DType(_)) => Some(bound.clone()),
            other => dtype_called(name).or_else(|| other.cloned()),
        };
        found.ok_or_else(|| not_a_dtype(name)).at(expression.span)
    }

    fn chain(
        &mut self,
        first: &'s Expression,
        rest: &'s [(Spanned<Infix>, Expression)],
        place: Place,
    ) -> Parsed<Item<'b>> {
        if let [(Spanned { item: Infix::Binary(BinaryOp::Div), span }, divisor), ..] = rest
            && let Some((a, b)) = integer_literal(first).zip(integer_literal(divisor))
            && a.checked_rem(b).is_some_and(|remainder| remainder != 0)
        {
            return Err(invalid!("{a} / {b} would round down; write {a}.0 / {b}")).at(*span);
        }
        rest.iter().try_fold(self.item(first, place)?, |left, (operator, right)| {
            let operands = vec![left, self.item(right, place)?];
            let result = match operator.item {
                Infix::Binary(op) => self.elementwise(Op::Binary(op), operands),
                Infix::Compare(op) => self.elementwise(Op::Compare(op), operands),
                Infix::MatMul => self
                    .composite("matmul", operands, Options::default())
                    .map(|mut it| it.remove(0)),
            };
            result.at(operator.span)
        })
    }

    pub(super) fn elementwise(&self, op: Op, operands: Vec<Item<'b>>) -> Result<Item<'b>> {
        let folded = match (&op, &operands[..]) {
            (Op::Binary(op), [Item::Fixed(a), Item::Fixed(b)]) => fixed::arithmetic(*op, a, b),
            (Op::Unary(crate::UnaryOp::Neg), [Item::Fixed(a)]) => match a {
                Attribute::Float(x) => Some(Ok((-x.as_f64()).into())),
                _ => fixed::arithmetic(BinaryOp::Sub, &0.into(), a),
            },
            _ => None,
        };
        if let Some(folded) = folded {
            return folded.map(Item::Fixed);
        }
        let operands = self.tensors(operands, usize::from(op == Op::Select))?;
        let result = self.builder.elementwise(op, &operands)?;
        fixed::check_shape(&result.shape()).map(|()| Item::Tensor(result))
    }

    /// Numbers take the dtype of the first tensor at or after the position `from`.
    pub(super) fn tensors(&self, items: Vec<Item<'b>>, from: usize) -> Result<Vec<Tracer<'b>>> {
        let beside = items.iter().skip(from).find_map(Item::as_tensor).map(Tracer::dtype);
        items.into_iter().map(|item| item.into_tensor(self.builder, beside)).collect()
    }

    fn call_function(
        &mut self,
        function: &'s Function,
        arguments: &'s [Argument],
        span: Span,
    ) -> Parsed<Vec<Item<'b>>> {
        let Function { name, parameters, body } = function;
        let names = parameters.iter().map(|parameter| &*parameter.item).collect_vec();
        let slots = super::arguments::arrange(name, &names, arguments, span)?;
        let mut inner = Scope::new(self.globals, self.builder, self.depth);
        for (parameter, slot) in parameters.iter().zip(slots) {
            let missing = || invalid!("{name} needs its argument `{}`", parameter.item);
            inner
                .bind(parameter, self.item(slot.ok_or_else(missing).at(span)?, Place::Operand)?)?;
        }
        let results = inner.run(&body.statements).and_then(|()| {
            let returned = |result: &'s Argument| {
                let _at = inner.at(&result.value, None);
                inner.results(&result.value, Place::Operand)
            };
            body.results.iter().map(returned).flatten_ok().collect()
        });
        results.map_err(|failure| Box::new(Failure { call: Some(span), ..*failure }))
    }

    fn with_body<T>(&mut self, span: Span, run: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.depth.bodies += 1;
        let result = check_nesting(self.depth.bodies).at(span).and_then(|()| run(self));
        self.depth.bodies -= 1;
        result
    }

    fn nested<T>(&mut self, span: Span, run: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.depth.brackets += 1;
        let result = check_nesting(self.depth.brackets).at(span).and_then(|()| run(self));
        self.depth.brackets -= 1;
        result
    }
}

fn dtype_called<'b>(name: &str) -> Option<Item<'b>> {
    name.to_ascii_lowercase().parse().ok().map(Item::DType)
}

fn integer_literal(expression: &Expression) -> Option<i64> {
    match &expression.item {
        Form::Literal(Literal::Attribute(Attribute::Int(dim))) => dim.as_constant(),
        _ => None,
    }
}
