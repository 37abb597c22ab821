//! The tangent, and the inverse and the hyperbolic functions.

use gradfuse_import::ops::trigonometry::{acos, acosh, asin, asinh, atan, atanh, cosh, sinh, tan};

use super::{Entry, op, unary};

pub(super) const OPS: &[Entry] = &[
    op("Acos", 7, |node| unary(node, acos)),
    op("Acosh", 9, |node| unary(node, acosh)),
    op("Asin", 7, |node| unary(node, asin)),
    op("Asinh", 9, |node| unary(node, asinh)),
    op("Atan", 7, |node| unary(node, atan)),
    op("Atanh", 9, |node| unary(node, atanh)),
    op("Cosh", 9, |node| unary(node, cosh)),
    op("Sinh", 9, |node| unary(node, sinh)),
    op("Tan", 7, |node| unary(node, tan)),
];
