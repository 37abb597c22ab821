//! Expressions.

use super::Parser;
use crate::limits::MAX_NODES;
use crate::text::error::{At, Parsed};
use crate::text::lexer::Token;
use crate::text::spelling::reserved_word;
use crate::text::syntax::{
    Argument, Callee, Expression, Form, Infix, Literal, ScanExpression, ScanHeader, Spanned,
    Subscript,
};
use crate::{Attribute, BinaryOp, Error, UnaryOp, invalid};

/// Equal calls share their nodes, so the node limit alone would not stop an exponential
/// expansion. This leaves room for the text of as many nodes as a graph may have.
const MAX_INLINED_TOKENS: usize = 16 * MAX_NODES;

const MINUS: Token = Token::Binary(BinaryOp::Sub);

/// How tightly an operator binds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Precedence {
    Or,
    And,
    Compare,
    Sum,
    Product,
}

impl Parser<'_> {
    pub(super) fn expression(&mut self) -> Parsed<Expression> {
        self.binding_tighter_than(None)
    }

    pub(super) fn sum(&mut self) -> Parsed<Expression> {
        self.binding_tighter_than(Some(Precedence::Compare))
    }

    fn binding_tighter_than(&mut self, floor: Option<Precedence>) -> Parsed<Expression> {
        let mut left = self.prefixed()?;
        while let Some((level, _)) = self.infix().filter(|&(level, _)| Some(level) > floor) {
            let mut rest = Vec::new();
            while let Some((_, infix)) = self.infix().filter(|&(own, _)| own == level) {
                // 2^63 exists only with its sign, so subtracting it is adding its negative.
                let operator = if self.signed_integer() == Some(i64::MIN) {
                    Spanned { item: Infix::Binary(BinaryOp::Add), span: self.span() }
                } else {
                    Spanned { item: infix, span: self.advance() }
                };
                rest.push((operator, self.binding_tighter_than(Some(level))?));
            }
            left = Spanned { span: left.span, item: Form::Chain(Box::new(left), rest) };
        }
        Ok(left)
    }

    fn infix(&self) -> Option<(Precedence, Infix)> {
        match self.peek() {
            Token::Compare(op) => Some((Precedence::Compare, Infix::Compare(op))),
            Token::MatMul => Some((Precedence::Product, Infix::MatMul)),
            Token::Binary(op) => {
                let level = match op {
                    BinaryOp::Or => Precedence::Or,
                    BinaryOp::And => Precedence::And,
                    BinaryOp::Add | BinaryOp::Sub => Precedence::Sum,
                    _ => Precedence::Product,
                };
                Some((level, Infix::Binary(op)))
            }
            _ => None,
        }
    }

    /// The value of a minus and an integer, if those come next.
    fn signed_integer(&self) -> Option<i64> {
        let is_signed = (self.peek(), self.ahead(1)) == (MINUS, Token::Integer);
        let digits = is_signed.then(|| self.spelled(self.tokens[self.position + 1].1))?;
        0i64.checked_sub_unsigned(digits.parse().ok()?)
    }

    fn prefixed(&mut self) -> Parsed<Expression> {
        if let Some(integer) = self.signed_integer() {
            let span = self.advance();
            return Ok(Spanned { span, ..self.literal(integer.into()) });
        }
        let op = match self.peek() {
            MINUS => UnaryOp::Neg,
            Token::Mark('!') => UnaryOp::Not,
            _ => return self.indexed(),
        };
        let span = self.advance();
        Ok(Spanned { item: Form::Prefix(op, Box::new(self.nested(Self::prefixed)?)), span })
    }

    fn indexed(&mut self) -> Parsed<Expression> {
        let (value, mut brackets) = (self.primary()?, Vec::new());
        while self.peek() == Token::Mark('[') {
            brackets.push(Spanned {
                span: self.span(),
                item: self.bracketed(['[', ']'], Self::subscript)?,
            });
        }
        Ok(match brackets.is_empty() {
            true => value,
            false => Spanned { span: value.span, item: Form::Indexed(Box::new(value), brackets) },
        })
    }

    fn subscript(&mut self) -> Parsed<Subscript> {
        if self.eat(Token::Ellipsis) {
            return Ok(Subscript::Ellipsis);
        }
        if self.is_word("none") && matches!(self.ahead(1), Token::Mark(',' | ']')) {
            self.advance();
            return Ok(Subscript::NewAxis);
        }
        let mut parts = [None, None, None];
        if self.peek() != Token::Mark(':') {
            let first = self.expression()?;
            if self.peek() != Token::Mark(':') {
                return Ok(Subscript::Index(first));
            }
            parts[0] = Some(first);
        }
        for part in &mut parts[1..] {
            if self.eat(Token::Mark(':')) && !matches!(self.peek(), Token::Mark(':' | ',' | ']')) {
                *part = Some(self.expression()?);
            }
        }
        Ok(Subscript::Slice(parts.into()))
    }

    fn primary(&mut self) -> Parsed<Expression> {
        let (span, lexeme) = (self.span(), self.lexeme());
        let item = match self.peek() {
            Token::Word | Token::QuotedName if self.ahead(1) == Token::Mark('(') => self.call()?,
            Token::Word | Token::QuotedName => return self.word(),
            Token::Text => Form::Literal(Literal::Attribute(Attribute::Text(self.text()?.item))),
            token @ (Token::Integer | Token::Float | Token::FloatBits) => {
                let number = number(token, lexeme).ok_or_else(|| invalid!("{lexeme} is too large"));
                return Ok(self.literal(number.at(span)?));
            }
            Token::Mark('[') => Form::List(self.bracketed(['[', ']'], Self::expression)?),
            Token::Mark('(') => Form::Group(Box::new(self.nested(|parser| {
                parser.advance();
                let inner = parser.expression()?;
                parser.expect(')').map(|()| inner)
            })?)),
            _ => return self.expected("a value"),
        };
        Ok(Spanned { item, span })
    }

    fn literal(&mut self, value: Attribute) -> Expression {
        Spanned { item: Form::Literal(Literal::Attribute(value)), span: self.advance() }
    }

    /// A name or a reserved word.
    pub(super) fn word(&mut self) -> Parsed<Expression> {
        match reserved_word(self.lexeme()) {
            Some(literal) => Ok(Spanned { item: Form::Literal(literal), span: self.advance() }),
            None => {
                self.name().map(|name| Spanned { item: Form::Name(name.item), span: name.span })
            }
        }
    }

    fn call(&mut self) -> Parsed<Form> {
        if self.eat_keyword("scan") {
            return self.scan();
        }
        // A file's own function may have the name of any op but `scan`.
        if !self.functions.contains_key(self.lexeme()) {
            if self.eat_keyword("if") {
                return self.branches();
            } else if self.eat_keyword("while") {
                return self.while_loop();
            }
        }
        let name = match self.peek() {
            Token::Word => Spanned { item: self.lexeme().into(), span: self.advance() },
            _ => self.name()?,
        };
        let callee = match self.functions.get(&name.item) {
            Some(function) => {
                self.inlined += function.size;
                Callee::Function(function.position)
            }
            None => Callee::Op(name.item.to_ascii_lowercase()),
        };
        if self.inlined > MAX_INLINED_TOKENS {
            let message = format!("inlining `{}` passes the limit of {MAX_NODES} nodes", name.item);
            return Err(Error::Limit(message)).at(name.span);
        }
        Ok(Form::Call(callee, self.bracketed(['(', ')'], Self::argument)?))
    }

    pub(super) fn argument(&mut self) -> Parsed<Argument> {
        let has_key = self.ahead(1) == Token::Mark('=');
        let key = has_key.then(|| self.name()).transpose()?;
        self.position += usize::from(has_key);
        Ok(Argument { key, value: self.expression()? })
    }

    fn scan(&mut self) -> Parsed<Form> {
        let mut header = ScanHeader::default();
        self.bracketed(['(', ')'], |parser| {
            let group = if parser.eat_keyword("carry") {
                &mut header.carries
            } else if parser.eat_keyword("each") {
                &mut header.sequences
            } else if parser.eat_keyword("with") {
                &mut header.captured
            } else if parser.ahead(1) == Token::Mark('=') {
                return parser.argument().map(|option| header.options.push(option));
            } else {
                return parser.expected("`carry`, `each`, `with` or an option of the scan");
            };
            let name = parser.name()?;
            parser.expect('=')?;
            group.push((name, parser.expression()?));
            Ok(())
        })?;
        Ok(Form::Scan(Box::new(ScanExpression { header, body: self.block()? })))
    }
}

/// `None` if the number does not fit in 64 bits.
fn number(token: Token, lexeme: &str) -> Option<Attribute> {
    match token {
        Token::Integer => lexeme.parse::<i64>().ok().map(Into::into),
        Token::Float => lexeme.parse().ok().filter(|x: &f64| x.is_finite()).map(Into::into),
        _ => u64::from_str_radix(&lexeme[2..], 16).ok().map(|bits| f64::from_bits(bits).into()),
    }
}
