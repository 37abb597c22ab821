//! What ops, gradients and graph passes mean, checked on the reference interpreter.

mod composites;
mod ctc;
mod gradient_api;
mod gradient_rules;
mod graph_passes;
mod large_graphs;
mod norms;
mod pools;
mod primitives;
mod products;
mod resize;
mod scans;
mod slices;
mod support;
