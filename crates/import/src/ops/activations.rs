//! Activations that are a line over primitives.

use gradfuse_ir::{Result, Tracer};

use super::composite;

/// The exponential never sees a positive value, whose overflow would spoil the gradient.
pub fn elu(x: Tracer, alpha: f64, rate: f64) -> Tracer {
    let is_positive = x.gt(0.0);
    x.where_true(is_positive, ((x.unless(is_positive, 0.0) * rate).exp() - 1.0) * alpha)
}

pub fn hard_sigmoid(x: Tracer, alpha: f64, beta: f64) -> Tracer {
    (x * alpha + beta).max(0.0).min(1.0)
}

pub fn hard_swish(x: Tracer) -> Tracer {
    x * hard_sigmoid(x, 1.0 / 6.0, 0.5)
}

pub fn mish(x: Tracer) -> Result<Tracer> {
    Ok(x * composite("softplus", &[x])?.tanh())
}
