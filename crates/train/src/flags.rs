//! Parsers for the values of flags.

use gradfuse_compiler::Result;

pub fn magnitude(text: &str) -> Result<f64> {
    let number = text.parse().ok().filter(|it: &f64| it.is_finite() && *it >= 0.0);
    number.ok_or_else(|| invalid!("expected a number that is not negative"))
}
