//! The passes from a graph to kernels, which [`lower`] lists in order.

mod autodiff;
mod axes;
mod constants;
mod decompose;
mod dims;
mod estimate;
mod exact;
mod finite_filters;
mod flow;
mod fuse;
mod in_place;
mod layouts;
mod loops;
mod parameters;
mod phases;
mod pipeline;
mod planner;
mod prune;
mod rewrite;
mod schedule;
mod setup;
mod subnormals;
mod typical;
mod widen;

pub use autodiff::{gradient, pullback, split};
pub use decompose::decompose;
pub use dims::{bind_dims, check_bindings, unify_dims};
pub use parameters::weights_as_inputs;
pub use pipeline::{Lowered, lower, lower_in_miniature, optimize};
pub use prune::prune;
pub use rewrite::rewrite;
pub use widen::widen;
