//! How names, strings and numbers are written, and read back.

use std::fmt::{self, Write};

use itertools::Itertools;

use super::syntax::Literal;
use crate::{Attribute, BinaryOp, Comparison, DType, Result, Scalar, invalid};

/// The value of a word that is never a name, in any letter case.
pub(super) fn reserved_word(word: &str) -> Option<Literal> {
    let attribute = match word.to_ascii_lowercase().as_str() {
        "_" => Attribute::None,
        "true" => true.into(),
        "false" => false.into(),
        "inf" => f64::INFINITY.into(),
        "nan" => f64::NAN.into(),
        // Version 1 allows the 8- and 16-bit integers as names, so the evaluator resolves those.
        other => {
            let dtype = other.parse().ok().filter(|&dtype: &DType| dtype == dtype.promoted());
            return dtype.map(Literal::DType);
        }
    };
    Some(Literal::Attribute(attribute))
}

/// Shows a user's name, between backticks unless it is a plain word.
pub struct Name<'a>(pub &'a str);

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_plain = self.0.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && self.0.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '.')
            && reserved_word(self.0).is_none();
        if is_plain { f.write_str(self.0) } else { quote(f, self.0, '`') }
    }
}

/// Whether a name is one of `letters` and a number, as those that printers make up are.
pub fn is_numbered(name: &str, letters: &[char]) -> bool {
    name.strip_prefix(letters).is_some_and(|rest| rest.parse::<u64>().is_ok())
}

/// Shows a string between double quotes.
pub struct Text<'a>(pub &'a str);

impl fmt::Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        quote(f, self.0, '"')
    }
}

fn quote(f: &mut fmt::Formatter<'_>, text: &str, mark: char) -> fmt::Result {
    f.write_char(mark)?;
    for c in text.chars() {
        match c {
            _ if c == mark || c == '\\' => write!(f, "\\{c}")?,
            _ if c.is_control() => write!(f, "{}", c.escape_default())?,
            _ => f.write_char(c)?,
        }
    }
    f.write_char(mark)
}

/// The content of a quoted name or a string.
pub(super) fn unquote(token: &str) -> Result<String> {
    let mut chars = token[1..token.len() - 1].chars();
    let mut text = String::new();
    while let Some(c) = chars.next() {
        let unescaped = match c {
            '\\' => escaped(&mut chars),
            _ => Some(c),
        };
        text.push(unescaped.ok_or_else(|| {
            invalid!(r#"expected one of the escapes \\ \" \` \n \r \t \u{{hex}} in {token}"#)
        })?);
    }
    Ok(text)
}

fn escaped(chars: &mut std::str::Chars) -> Option<char> {
    match chars.next()? {
        c @ ('\\' | '"' | '`') => Some(c),
        'n' => Some('\n'),
        'r' => Some('\r'),
        't' => Some('\t'),
        'u' => {
            let (digits, rest) = chars.as_str().strip_prefix('{')?.split_once('}')?;
            *chars = rest.chars();
            char::from_u32(u32::from_str_radix(digits, 16).ok()?)
        }
        _ => None,
    }
}

/// A short text that reads back as exactly this element.
pub fn number(value: Scalar, dtype: DType) -> String {
    match value {
        _ if dtype == DType::Bool => value.is_true().to_string(),
        Scalar::Int(n) => n.to_string(),
        Scalar::Float(_) if value == f64::NAN.into() => "nan".into(),
        Scalar::Float(x) if x.is_nan() => format!("{:#x}", x.to_bits()),
        Scalar::Float(x) => {
            // Text is read as f64 first, and rounding twice can miss the f32 that was meant.
            let short = format!("{:?}", x as f32);
            let read = |x: f64| Scalar::Float(x).cast(dtype.arithmetic());
            if short.parse().map(read) == Ok(value) { short } else { format!("{x:?}") }
        }
    }
}

pub(super) fn attribute(value: &Attribute) -> String {
    match value {
        Attribute::Float(x) => number(*x, DType::F64),
        Attribute::Text(text) => Text(text).to_string(),
        Attribute::List(items) => format!("[{}]", items.iter().map(attribute).join(", ")),
        Attribute::None | Attribute::Bool(_) | Attribute::Int(_) => value.to_string(),
    }
}

pub fn binary_symbol(op: BinaryOp) -> Option<&'static str> {
    match op {
        BinaryOp::Add => Some("+"),
        BinaryOp::Sub => Some("-"),
        BinaryOp::Mul => Some("*"),
        BinaryOp::Div => Some("/"),
        BinaryOp::And => Some("&"),
        BinaryOp::Or => Some("|"),
        BinaryOp::Max
        | BinaryOp::Min
        | BinaryOp::Pow
        | BinaryOp::Fmod
        | BinaryOp::Xor
        | BinaryOp::Shl
        | BinaryOp::Shr => None,
    }
}

pub fn comparison_symbol(op: Comparison) -> &'static str {
    match op {
        Comparison::Eq => "==",
        Comparison::Ne => "!=",
        Comparison::Lt => "<",
        Comparison::Le => "<=",
        Comparison::Gt => ">",
        Comparison::Ge => ">=",
    }
}
