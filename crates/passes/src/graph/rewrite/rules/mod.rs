//! The rules. Each file opens with its table.

mod centred;
mod elementwise;
mod powers;
mod selects;
mod sums;
mod views;

use super::class::Class;
use super::expr::Expr;

pub struct Rule {
    #[cfg(test)]
    pub name: &'static str,
    /// Other ways to compute a class. Each may be smaller than the class, if it broadcasts to it.
    pub search: fn(Class) -> Vec<Expr>,
}

/// A table of rules, named after their functions.
macro_rules! rules {
    ($($search:ident,)*) => {
        pub const RULES: &[super::Rule] =
            &[$(super::Rule { #[cfg(test)] name: stringify!($search), search: $search }),*];
    };
}
use rules;

pub fn all() -> impl Iterator<Item = &'static Rule> {
    [views::RULES, elementwise::RULES, powers::RULES, selects::RULES, centred::RULES, sums::RULES]
        .into_iter()
        .flatten()
}
