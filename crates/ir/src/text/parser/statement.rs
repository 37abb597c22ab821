//! Files, functions and statements.

use super::{KnownFunction, Parser};
use crate::limits::check_nesting;
use crate::text::VERSION;
use crate::text::error::{At, Parsed};
use crate::text::lexer::Token;
use crate::text::syntax::{
    Body, Data, File, Form, Function, Name, Role, Spanned, Statement, Target, TypeExpression,
};
use crate::{Comparison, Direction, Error, Location, Source, invalid};

impl Parser<'_> {
    pub(super) fn file(mut self) -> Parsed<File> {
        self.header()?;
        let mut file = File::default();
        loop {
            self.end_line()?;
            if self.peek() == Token::End {
                return Ok(File { has_annotations: self.has_annotations, ..file });
            } else if self.eat_keyword("weights") {
                if let Some(first) = &file.weights {
                    let error = invalid!("the weights file is already {:?}", first.item);
                    return Err(error).at(self.span());
                }
                file.weights = Some(self.text()?);
            } else if self.eat_keyword("fn") {
                file.functions.push(self.function()?);
            } else if self.eat_keyword("input") {
                let name = self.name()?;
                self.expect(':')?;
                file.statements.push(Statement::Input(name, self.type_expression()?));
            } else if self.ahead(1) != Token::Mark('(') && self.eat_keyword("fixed") {
                file.statements.push(self.constant(Role::FixedInput)?);
            } else if self.ahead(1) != Token::Mark('(') && self.eat_keyword("alias") {
                file.aliases.extend(self.separated(Self::alias)?);
            } else if self.eat_keyword("output") {
                file.statements.extend(self.separated(Self::output)?);
            } else {
                file.statements.push(self.statement()?);
            }
        }
    }

    pub(super) fn header(&mut self) -> Parsed<()> {
        if !self.eat_keyword("gradfuse") {
            return self.expected(&format!("the header `gradfuse {VERSION}`"));
        }
        match (self.peek(), self.lexeme().parse()) {
            (Token::Integer, Ok(1..=VERSION)) => self.advance(),
            (Token::Integer, Ok(1..) | Err(_)) => {
                return Err(Error::Unsupported(format!(
                    "the file has version {} of the format, but this gradfuse reads up to {VERSION}",
                    self.lexeme()
                )))
                .at(self.span());
            }
            _ => return self.expected(&format!("the version {VERSION}")),
        };
        Ok(())
    }

    fn end_line(&mut self) -> Parsed<()> {
        if !self.ends_line() {
            return self.expected("the end of the line");
        }
        self.skip_newlines();
        Ok(())
    }

    fn function(&mut self) -> Parsed<Function> {
        let Spanned { item: name, span } = self.name()?;
        if self.functions.contains_key(&name) {
            return Err(invalid!("the function `{name}` is defined twice")).at(span);
        }
        let parameters = self.bracketed(['(', ')'], Self::name)?;
        let (start, outside) = (self.position, std::mem::take(&mut self.inlined));
        let body = self.block()?;
        let size = self.position - start + std::mem::replace(&mut self.inlined, outside);
        self.functions.insert(name.clone(), KnownFunction { position: self.functions.len(), size });
        Ok(Function { name, parameters, body })
    }

    /// Statements between braces. The last may be a `return`.
    pub(super) fn block(&mut self) -> Parsed<Body> {
        self.blocks += 1;
        check_nesting(self.blocks).at(self.span())?;
        self.skip_newlines();
        self.expect('{')?;
        self.skip_newlines();
        let mut block = Body { statements: Vec::new(), results: Vec::new() };
        while block.results.is_empty() && !self.ends_line() {
            if self.eat_keyword("return") {
                block.results = self.separated(Self::argument)?;
            } else {
                block.statements.push(self.statement()?);
            }
            self.end_line()?;
        }
        self.blocks -= 1;
        self.expect('}').map(|()| block)
    }

    fn output(&mut self) -> Parsed<Statement> {
        let name = self.name()?;
        let value = if self.eat(Token::Mark('=')) {
            self.expression()?
        } else {
            Spanned { item: Form::Name(name.item.clone()), span: name.span }
        };
        Ok(Statement::Output(name, value))
    }

    fn alias(&mut self) -> Parsed<(Name, Name)> {
        let input = self.name()?;
        if !self.eat_keyword("with") {
            return self.expected("`with` and the name of an output");
        }
        Ok((input, self.name()?))
    }

    /// A statement that may stand anywhere.
    fn statement(&mut self) -> Parsed<Statement> {
        if self.eat_keyword("weight") {
            return self.constant(Role::Weight);
        } else if self.eat_keyword("constant") {
            return self.constant(Role::Constant);
        } else if self.eat_keyword("require") {
            return self.requirement();
        }
        let targets = match (self.peek(), self.ahead(1)) {
            (Token::Word | Token::QuotedName, Token::Mark('(')) => Vec::new(),
            (Token::Word | Token::QuotedName, Token::Mark('=' | ':' | ',')) => {
                let targets = self.separated(Self::target)?;
                self.expect('=')?;
                targets
            }
            _ if self.blocks == 0 => return self.expected("a declaration or `name = value`"),
            _ => return self.expected("`name = value`, `return` or `}`"),
        };
        let value = self.expression()?;
        let annotation = self.eat_keyword("at").then(|| self.annotation()).transpose()?;
        Ok(Statement::Assign { targets, value, annotation })
    }

    /// What follows `at`: `gradient`, or a source (`"file":line` or `"node"`), or both.
    fn annotation(&mut self) -> Parsed<Location> {
        self.has_annotations = true;
        let is_gradient = self.eat_keyword("gradient");
        let direction = if is_gradient { Direction::Gradient } else { Direction::Forward };
        if is_gradient && self.ends_line() {
            return Ok(Location { direction, source: None });
        }
        let name = self.text()?.item.into();
        if !self.eat(Token::Mark(':')) {
            return Ok(Location { direction, source: Some(Source::Node(name)) });
        }
        let (Token::Integer, Ok(line @ 1..)) = (self.peek(), self.lexeme().parse()) else {
            return self.expected("the number of a line");
        };
        self.advance();
        Ok(Location { direction, source: Some(Source::Line { file: name, line }) })
    }

    fn target(&mut self) -> Parsed<Target> {
        let is_dropped = self.is_word("_") && self.eat(Token::Word);
        let name = (!is_dropped).then(|| self.name()).transpose()?;
        let ty = self.eat(Token::Mark(':')).then(|| self.type_expression()).transpose()?;
        Ok(Target { name, ty })
    }

    fn constant(&mut self, role: Role) -> Parsed<Statement> {
        let name = self.name()?;
        self.expect(':')?;
        let ty = self.type_expression()?;
        let data = if self.eat(Token::Mark('=')) {
            Data::Inline(self.expression()?)
        } else if self.eat_keyword("from") {
            Data::Stored(self.text()?.item)
        } else {
            Data::Stored(name.item.clone())
        };
        Ok(Statement::Constant { name, ty, role, data })
    }

    fn requirement(&mut self) -> Parsed<Statement> {
        let start = self.span().start;
        let left = self.sum()?;
        let Token::Compare(item @ (Comparison::Eq | Comparison::Le | Comparison::Ge)) = self.peek()
        else {
            return self.expected("`==`, `<=` or `>=`");
        };
        let relation = Spanned { item, span: self.advance() };
        let right = self.sum()?;
        let written = &self.source[start..self.tokens[self.position - 1].1.end];
        let reason = if self.eat(Token::Mark(',')) && !self.ends_line() {
            self.text()?.item
        } else {
            format!("the graph requires {}", itertools::join(written.split_whitespace(), " "))
        };
        Ok(Statement::Require { left, relation, right, reason })
    }

    pub(super) fn type_expression(&mut self) -> Parsed<TypeExpression> {
        if self.peek() != Token::Word {
            return self.expected("a type, such as f32[B, 10]");
        }
        let dtype = self.word()?;
        let has_shape = self.peek() == Token::Mark('[');
        let shape = has_shape.then(|| self.bracketed(['[', ']'], Self::expression)).transpose()?;
        Ok(TypeExpression { dtype, shape: shape.unwrap_or_default() })
    }
}
