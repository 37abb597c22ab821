//! `if` and `while`.

use super::Parser;
use crate::text::error::Parsed;
use crate::text::lexer::Token;
use crate::text::syntax::{Body, Carry, Form, WhileExpression};

impl Parser<'_> {
    /// `(condition) { .. } else { .. }`. With no results, it needs no `else`.
    pub(super) fn branches(&mut self) -> Parsed<Form> {
        let condition = self.nested(|parser| {
            parser.expect('(')?;
            let condition = parser.expression()?;
            parser.expect(')').map(|()| condition)
        })?;
        let (then, end) = (self.block()?, self.position);
        self.skip_newlines();
        let otherwise = if self.ahead(1) != Token::Mark('(') && self.eat_keyword("else") {
            self.block()?
        } else if then.results.is_empty() {
            self.position = end;
            Body { statements: Vec::new(), results: Vec::new() }
        } else {
            return self.expected("`else`");
        };
        Ok(Form::If(Box::new((condition, [then, otherwise]))))
    }

    /// `(condition, carry x = first, ..) { .. }`.
    pub(super) fn while_loop(&mut self) -> Parsed<Form> {
        let (mut condition, mut carries) = (None, Vec::new());
        self.bracketed(['(', ')'], |parser| {
            if condition.is_none() {
                return parser.expression().map(|first| condition = Some(first));
            } else if !parser.eat_keyword("carry") {
                return parser.expected("`carry`");
            }
            let name = parser.name()?;
            let ty = parser.eat(Token::Mark(':')).then(|| parser.type_expression()).transpose()?;
            parser.expect('=')?;
            parser.expression().map(|first| carries.push(Carry { name, ty, first }))
        })?;
        let Some(condition) = condition else { return self.expected("a loop's condition") };
        Ok(Form::While(Box::new(WhileExpression { condition, carries, body: self.block()? })))
    }
}
