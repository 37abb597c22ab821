//! What the readers of model files share: shape folding, variants under guards, and the ops that
//! are more than one composite. It knows no file format.
//!
//! A reader implements [`ModelFile`] for its file, and [`SourceNode`] for the node that it is at.

pub mod broadcast;
mod context;
pub mod decisions;
mod file;
pub mod fold;
pub mod lengths;
mod lost;
mod node;
pub mod ops;
mod summary;
mod variants;
pub mod wire;

pub use context::Context;
pub use file::{Declared, ModelFile, OpCounts, check_node_count};
pub use lost::Lost;
pub use node::SourceNode;
pub use summary::{Summary, Weight};
pub use variants::{Fixed, Imported};
