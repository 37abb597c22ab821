//! The options of ops, as values that the text format can spell.

use std::fmt;

use itertools::Itertools;

use crate::{Dim, Scalar};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Attribute {
    /// A gap in a list, such as an omitted bound.
    None,
    Bool(bool),
    /// An integer, which may depend on open dims.
    Int(Dim),
    Float(Scalar),
    Text(String),
    List(Vec<Attribute>),
}

impl Attribute {
    /// The same attribute with `map` applied to each dim in it.
    #[doc(hidden)]
    #[must_use]
    pub fn map_dims(&self, map: &impl Fn(&Dim) -> Dim) -> Self {
        match self {
            Self::Int(dim) => Self::Int(map(dim)),
            Self::List(items) => Self::List(items.iter().map(|item| item.map_dims(map)).collect()),
            Self::None | Self::Bool(_) | Self::Float(_) | Self::Text(_) => self.clone(),
        }
    }
}

/// A Rust type that an attribute can be read as.
pub trait FromAttribute: Sized {
    fn expected() -> String;
    fn from_attribute(attribute: &Attribute) -> Option<Self>;
}

macro_rules! conversions {
    ($($ty:ty, $expected:literal, $make:expr, { $($pattern:pat => $read:expr),* };)*) => {$(
        impl From<$ty> for Attribute {
            fn from(value: $ty) -> Self {
                $make(value)
            }
        }

        impl FromAttribute for $ty {
            fn expected() -> String {
                $expected.into()
            }

            fn from_attribute(attribute: &Attribute) -> Option<Self> {
                match attribute {
                    $($pattern => $read,)*
                    _ => None,
                }
            }
        }
    )*};
}

conversions! {
    bool, "true or false", Attribute::Bool, { Attribute::Bool(truth) => Some(*truth) };
    Dim, "an integer", Attribute::Int, { Attribute::Int(dim) => Some(dim.clone()) };
    String, "a string", Attribute::Text, { Attribute::Text(text) => Some(text.clone()) };
    i64, "a fixed integer", |n: i64| Attribute::Int(n.into()), {
        Attribute::Int(dim) => dim.as_constant()
    };
    f64, "a number", |x: f64| Attribute::Float(x.into()), {
        Attribute::Float(x) => Some(x.as_f64()),
        Attribute::Int(dim) => dim.as_constant().map(|n| n as f64)
    };
}

impl From<&str> for Attribute {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl<T: Into<Attribute>> From<Vec<T>> for Attribute {
    fn from(items: Vec<T>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

impl<T: FromAttribute> FromAttribute for Vec<T> {
    fn expected() -> String {
        format!("a list, each item {}", T::expected())
    }

    /// A lone item stands for a list of one.
    fn from_attribute(attribute: &Attribute) -> Option<Self> {
        match attribute {
            Attribute::List(items) => items.iter().map(T::from_attribute).collect(),
            item => T::from_attribute(item).map(|item| vec![item]),
        }
    }
}

impl<T: Into<Attribute>> From<Option<T>> for Attribute {
    fn from(item: Option<T>) -> Self {
        item.map_or(Self::None, Into::into)
    }
}

impl<T: FromAttribute> FromAttribute for Option<T> {
    fn expected() -> String {
        format!("{} or _", T::expected())
    }

    fn from_attribute(attribute: &Attribute) -> Option<Self> {
        match attribute {
            Attribute::None => Some(None),
            item => T::from_attribute(item).map(Some),
        }
    }
}

impl fmt::Display for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => f.write_str("_"),
            Self::Bool(truth) => write!(f, "{truth}"),
            Self::Int(dim) => write!(f, "{dim}"),
            Self::Float(x) => write!(f, "{x}"),
            Self::Text(text) => write!(f, "{text:?}"),
            Self::List(items) => write!(f, "[{}]", items.iter().format(", ")),
        }
    }
}
