//! The intermediate representations of gradfuse: the graph of ops that users write, and the
//! kernels and the plan that it is lowered to.

mod aliases;
mod builder;
pub mod composite;
mod contraction;
mod control;
mod dim;
mod dot;
mod dtype;
mod error;
mod graph;
mod guard;
mod hints;
pub mod infer;
mod interpreter;
mod interrupt;
pub mod kernel;
pub mod limits;
mod listing;
mod location;
pub mod mapping;
mod op;
pub mod plan;
mod requirement;
pub mod routine;
mod scalar;
mod signature;
mod target;
mod tensor;
pub mod text;
mod types;
mod verify;

pub use builder::{Builder, LocationGuard, OpenRegion, Operand, Region, ScanOperands, Tracer};
pub use composite::Attribute;
pub use contraction::Contraction;
pub use control::{Control, Results, SEED_INPUT};
pub use dim::{Atom, Bindings, Dim, Index, Symbol, Term};
pub use dot::dot;
pub use dtype::DType;
pub use error::{Error, Result};
pub use graph::{Graph, Node, NodeId, Value};
pub use guard::{Given, Guard, Readable, given};
pub use hints::SizeHints;
pub use infer::has_checks;
pub use interpreter::{Tamper, interpret, interpret_tampering};
pub use interrupt::interruptible;
pub use listing::Listing;
pub use location::{Direction, Location, Source};
pub use op::{
    BinaryOp, Check, Comparison, Nested, Op, OpKind, ReduceOp, Scan, Slide, UnaryOp, Window,
};
pub use requirement::Requirement;
pub use scalar::Scalar;
pub use signature::{Shaped, Signature, Tensors, concrete_shape};
pub use target::{CpuLevel, Target};
pub use tensor::{Identity, Tensor};
pub use types::{Shape, Type, resolve_axis, strides};
pub use verify::{verify, verify_names};
