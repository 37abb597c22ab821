//! Passes from a graph to a graph, and the analyses that they share with the lowering.

pub(crate) mod autodiff;
pub(crate) mod axes;
pub(crate) mod batch;
pub(crate) mod constants;
pub(crate) mod decompose;
pub(crate) mod dims;
pub(crate) mod exact;
pub(crate) mod expansions;
pub(crate) mod finite_filters;
mod flow;
pub(crate) mod layouts;
pub(crate) mod names;
pub(crate) mod parameters;
pub(crate) mod polyphase;
pub(crate) mod promote;
pub(crate) mod prune;
pub(crate) mod quantized;
pub(crate) mod rematerialize;
pub(crate) mod rewrite;
pub(crate) mod scan_invariants;
pub(crate) mod separable;
pub(crate) mod sink_products;
pub(crate) mod sink_reductions;
pub(crate) mod subnormals;
pub(crate) mod trim_taps;
pub(crate) mod widen;
