//! Everything from a graph to kernels and the plan that launches them.
//!
//! `pipeline.rs` lists the passes. The folders, in the order in which a program meets them:
//!
//! | Folder | Takes | Gives |
//! |---|---|---|
//! | `graph/` | a graph | a graph: autodiff, decomposition, rewrites, layouts |
//! | `outline/` | a graph with control flow | a routine, and a straight-line graph for each of its blocks |
//! | `lower/` | a graph of primitives | the loop IR of `loop_ir/`, with a kernel for each stored value |
//! | `normalize/`, `setup/`, `fuse/` | loop IR | loop IR |
//! | `host/choose/`, `gpu/choose/` | a fused kernel | its schedule |
//! | `host/emit/`, `gpu/emit/` | both | kernel IR, built with `emit/` |
//! | `plan/` | the kernels | launches, and buffers with their live ranges |
//!
//! `target/` has the figures that they read. `size_classes/` tells which variants of a graph to compile.

mod emit;
mod fuse;
mod gpu;
mod graph;
mod host;
mod loop_ir;
mod lower;
mod normalize;
mod outline;
mod pipeline;
mod plan;
mod repeat;
mod schedule;
mod settings;
mod setup;
mod size_classes;
mod target;
mod tuning;

pub use graph::autodiff::{gradient, pullback, split};
pub use graph::decompose::decompose;
pub use graph::dims::{bind_dims, check_bindings, unify_dims};
pub use graph::parameters::weights_as_inputs;
pub use graph::promote::promote;
pub use graph::prune::prune;
pub use graph::rewrite::rewrite;
pub use graph::widen::widen;
pub use outline::{Outlined, outline};
pub use pipeline::{
    dump_after, dump_loops, dump_schedule, gemm_tunings, lower, lower_in_miniature, optimize,
    pass_names,
};
pub use plan::Lowered;
pub use settings::Settings;
pub use size_classes::{Hinting, SizeClass, SizeClasses};
pub use tuning::{GemmTuning, Tuning};
