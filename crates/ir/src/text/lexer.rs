//! Splits the source into tokens.

use logos::Logos;

use super::error::{At, Parsed, Span};
use crate::limits::MAX_NODES;
use crate::{BinaryOp, Comparison, Error, invalid};

/// Keywords are ordinary words: their place decides what they mean.
#[derive(Logos, Clone, Copy, Debug, PartialEq, Eq)]
#[logos(skip r"[ \t\u{feff}]+")]
#[logos(skip(r"#[^\r\n]*", allow_greedy = true))]
pub(super) enum Token {
    #[regex(r"[A-Za-z_][A-Za-z0-9_.]*")]
    Word,
    #[regex(r"`([^`\\\r\n]|\\[^\r\n])*`")]
    QuotedName,
    #[regex(r#""([^"\\\r\n]|\\[^\r\n])*""#)]
    Text,
    #[regex(r"[0-9]+")]
    Integer,
    #[regex(r"([0-9]+\.[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?|[0-9]+[eE][+-]?[0-9]+")]
    Float,
    #[regex(r"0[xX][0-9A-Fa-f]+")]
    FloatBits,
    #[token("+", |_| BinaryOp::Add)]
    #[token("-", |_| BinaryOp::Sub)]
    #[token("*", |_| BinaryOp::Mul)]
    #[token("/", |_| BinaryOp::Div)]
    #[token("&", |_| BinaryOp::And)]
    #[token("|", |_| BinaryOp::Or)]
    Binary(BinaryOp),
    #[token("==", |_| Comparison::Eq)]
    #[token("!=", |_| Comparison::Ne)]
    #[token("<", |_| Comparison::Lt)]
    #[token("<=", |_| Comparison::Le)]
    #[token(">", |_| Comparison::Gt)]
    #[token(">=", |_| Comparison::Ge)]
    Compare(Comparison),
    #[token("@")]
    MatMul,
    #[token("...")]
    Ellipsis,
    #[regex(r"[!=:,()\[\]{}]", |lexer| lexer.slice().chars().next())]
    Mark(char),
    #[regex(r"\r\n?|\n")]
    Newline,
    End,
}

/// The tokens, then [`Token::End`]. A line break is dropped inside round and square brackets,
/// and after a token that cannot end a statement. Nothing is read past the first `most`.
pub(super) fn tokens(source: &str, most: usize) -> Parsed<Vec<(Token, Span)>> {
    let mut tokens: Vec<(Token, Span)> = Vec::new();
    let mut open_brackets = Vec::new();
    // Counted here, so that a huge file is refused before it takes much time or memory.
    let mut assignments = 0;
    for (token, range) in Token::lexer(source).spanned() {
        let span = Span { start: range.start, end: range.end };
        let token = token.map_err(|()| match source[range.start..].chars().next() {
            Some(quote @ ('"' | '`')) => invalid!("expected a closing {quote} on the same line"),
            other => invalid!(
                "unexpected character {:?}; a name that holds it goes between backticks",
                other.unwrap_or_default()
            ),
        });
        let token = token.at(span)?;
        match token {
            Token::Mark(bracket @ ('(' | '[' | '{')) => open_brackets.push(bracket),
            Token::Mark(')' | ']' | '}') => drop(open_brackets.pop()),
            _ => {}
        }
        let continues = matches!(open_brackets.last(), Some('(' | '['))
            || matches!(
                tokens.last(),
                None | Some((
                    Token::Binary(_) | Token::Compare(_) | Token::MatMul | Token::Mark('='),
                    _
                ))
            );
        if token == Token::Newline && continues {
            continue;
        }
        tokens.push((token, span));
        assignments += usize::from(ends_with_first_target(&tokens));
        if assignments > MAX_NODES {
            let message = format!("the text is past the limit of {MAX_NODES} nodes or assignments");
            return Err(Error::Limit(message)).at(span);
        }
        if tokens.len() == most {
            break;
        }
    }
    tokens.push((Token::End, Span { start: source.len(), end: source.len() }));
    Ok(tokens)
}

fn ends_with_first_target(tokens: &[(Token, Span)]) -> bool {
    use Token::{Mark, Newline, QuotedName, Word};
    matches!(tokens, [.., (Newline, _), (Word | QuotedName, _), (Mark('=' | ':' | ','), _)])
}
