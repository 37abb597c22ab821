//! The passes from a graph to kernels, which [`lower`] lists in order.

mod fuse;
mod graph;
mod in_place;
mod loops;
mod pipeline;
mod planner;
mod schedule;
mod setup;
mod target;

pub use graph::autodiff::{gradient, pullback, split};
pub use graph::decompose::decompose;
pub use graph::dims::{bind_dims, check_bindings, unify_dims};
pub use graph::parameters::weights_as_inputs;
pub use graph::prune::prune;
pub use graph::rewrite::rewrite;
pub use graph::widen::widen;
pub use pipeline::{Lowered, lower, lower_in_miniature, optimize};
