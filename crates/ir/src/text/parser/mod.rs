//! A recursive-descent parser. This file has its cursor over the tokens.

mod control;
mod expression;
mod statement;

use std::collections::HashMap;

use super::error::{At, Parsed, Span};
use super::lexer::{Token, tokens};
use super::spelling::{reserved_word, unquote};
use super::syntax::{File, Name, Spanned};
use crate::invalid;
use crate::limits::check_nesting;

pub(super) fn file(source: &str) -> Parsed<File> {
    const HEADER_TOKENS: usize = 2;
    let parser =
        |most| tokens(source, most).map(|tokens| Parser { source, tokens, ..Parser::default() });
    // The header comes first, since a newer version may have tokens that this one lacks.
    parser(HEADER_TOKENS)?.header()?;
    parser(usize::MAX)?.file()
}

#[derive(Default)]
struct Parser<'s> {
    source: &'s str,
    tokens: Vec<(Token, Span)>,
    position: usize,
    /// The brackets and prefixes that are open.
    depth: usize,
    /// Counted apart, so that the deepest scan's body has room for brackets.
    blocks: usize,
    /// The functions defined so far. A body cannot name a later one, so none is recursive.
    functions: HashMap<String, KnownFunction>,
    /// Tokens that the calls so far will expand to.
    inlined: usize,
    has_annotations: bool,
}

#[derive(Clone, Copy)]
struct KnownFunction {
    position: usize,
    /// Tokens in its body, once the calls there are inlined.
    size: usize,
}

impl<'s> Parser<'s> {
    fn ahead(&self, distance: usize) -> Token {
        self.tokens.get(self.position + distance).map_or(Token::End, |&(token, _)| token)
    }

    fn peek(&self) -> Token {
        self.ahead(0)
    }

    fn span(&self) -> Span {
        self.tokens[self.position].1
    }

    fn spelled(&self, span: Span) -> &'s str {
        &self.source[span.start..span.end]
    }

    /// The source of the next token.
    fn lexeme(&self) -> &'s str {
        self.spelled(self.span())
    }

    /// Moves past a token that is not the end, and gives its span.
    fn advance(&mut self) -> Span {
        self.position += 1;
        self.tokens[self.position - 1].1
    }

    fn eat(&mut self, token: Token) -> bool {
        let matches = self.peek() == token;
        self.position += usize::from(matches);
        matches
    }

    fn is_word(&self, keyword: &str) -> bool {
        self.peek() == Token::Word && self.lexeme().eq_ignore_ascii_case(keyword)
    }

    /// Takes `keyword`, unless what follows shows it to be a name that is being defined.
    fn eat_keyword(&mut self, keyword: &str) -> bool {
        self.is_word(keyword)
            && !matches!(self.ahead(1), Token::Mark('=' | ':' | ','))
            && self.eat(Token::Word)
    }

    fn skip_newlines(&mut self) {
        while self.eat(Token::Newline) {}
    }

    fn expected<T>(&self, wanted: &str) -> Parsed<T> {
        let found = match self.peek() {
            Token::Newline => "the end of the line".into(),
            Token::End => "the end of the file".into(),
            Token::QuotedName | Token::Text => self.lexeme().into(),
            _ => format!("`{}`", self.lexeme()),
        };
        Err(invalid!("expected {wanted}, got {found}")).at(self.span())
    }

    fn expect(&mut self, mark: char) -> Parsed<()> {
        if self.eat(Token::Mark(mark)) { Ok(()) } else { self.expected(&format!("`{mark}`")) }
    }

    fn name(&mut self) -> Parsed<Name> {
        let item = match self.peek() {
            Token::Word if reserved_word(self.lexeme()).is_some() => {
                return self.expected("a name (a reserved word goes between backticks)");
            }
            Token::Word => self.lexeme().into(),
            Token::QuotedName => unquote(self.lexeme()).at(self.span())?,
            _ => return self.expected("a name"),
        };
        Ok(Spanned { item, span: self.advance() })
    }

    fn text(&mut self) -> Parsed<Spanned<String>> {
        if self.peek() != Token::Text {
            return self.expected("a string in double quotes");
        }
        Ok(Spanned { item: unquote(self.lexeme()).at(self.span())?, span: self.advance() })
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.depth += 1;
        check_nesting(self.depth).at(self.span())?;
        let parsed = parse(self);
        self.depth -= 1;
        parsed
    }

    /// Items between brackets, with commas between them and perhaps one after the last.
    fn bracketed<T>(
        &mut self,
        [open, close]: [char; 2],
        mut item: impl FnMut(&mut Self) -> Parsed<T>,
    ) -> Parsed<Vec<T>> {
        self.nested(|parser| {
            parser.expect(open)?;
            let mut items = Vec::new();
            while !parser.eat(Token::Mark(close)) {
                items.push(item(parser)?);
                if !parser.eat(Token::Mark(',')) && parser.peek() != Token::Mark(close) {
                    return parser.expected(&format!("`,` or `{close}`"));
                }
            }
            Ok(items)
        })
    }

    /// One item or more, with commas between them and perhaps one after the last.
    fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(Token::Mark(',')) && !self.ends_line() && self.peek() != Token::Mark('=') {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn ends_line(&self) -> bool {
        matches!(self.peek(), Token::Newline | Token::End | Token::Mark('}'))
    }
}
