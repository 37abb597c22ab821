//! The loop IR: the one form of a program between its graph and its kernels' code.
//!
//! ```text
//! LoopProgram        buffers, and kernels that run one after another, some in repeats
//!   LoopKernel       parallel loops, whose points are *rows*, around items that run in order
//!     Item::Nest     loops that may run in vectors, around statements
//!       Stmt         an expression over loads, which is stored, reduced, scattered or checked
//!     Item::Serial   loops that run in order, around further items
//!     Item::Matmul   a contraction to be tiled, with statements for its epilogue
//! ```
//!
//! Views of the graph have become arithmetic on indices. `print.rs` shows a program, and `verify/`
//! lists what holds of it after every pass.

mod context;
mod expr;
mod footprint;
mod indices;
mod item;
mod kernel;
mod matmul;
mod print;
mod provenance;
mod stmt;
mod verify;

use gradfuse_ir::Signature;
use itertools::Itertools;

pub(crate) use context::{Buffer, Context, Encoding, Role};
pub(crate) use expr::{Expr, ExprDag, ExprId};
pub(crate) use footprint::Footprint;
pub(crate) use indices::{
    common_multiple, ids_in, joins, longest, period_of, point_at, points_of, position_in, reshaped,
    row_major_offset, substituted,
};
pub(crate) use item::{Item, Nest, Serial, for_each_nest, nests_of};
pub(crate) use kernel::{Groups, LoopKernel, Partition, Spread, Tasks};
pub(crate) use matmul::{Matmul, MatmulForm};
pub(crate) use print::Printer;
pub(crate) use provenance::Provenance;
pub(crate) use stmt::{Access, Sink, Stmt};
pub(crate) use verify::verify;

pub(crate) struct LoopProgram {
    pub signature: Signature,
    /// The positions of each input and of an output that is declared to succeed it.
    pub aliases: Vec<(usize, usize)>,
    pub context: Context,
    pub kernels: Vec<LoopKernel>,
    /// Runs once, when the program is loaded. Its outputs are this program's [`Role::Kept`] buffers.
    pub setup: Option<Box<LoopProgram>>,
}

impl LoopProgram {
    /// A program with a kernel for each item.
    pub fn unfused(signature: Signature, context: Context, items: Vec<Item>) -> Self {
        let kernels = items.into_iter().map(LoopKernel::from).collect();
        Self { signature, aliases: Vec::new(), context, kernels, setup: None }
    }

    /// Rewrites the items of a program that is not yet fused, and gives each result a kernel. Those
    /// of a repeat come by themselves.
    pub fn rewrite_items(&mut self, mut rewrite: impl FnMut(Vec<Item>, &mut Context) -> Vec<Item>) {
        let kernels = std::mem::take(&mut self.kernels).into_iter();
        for (turns, kernels) in &kernels.chunk_by(|kernel| kernel.turns.clone()) {
            let items = rewrite(kernels.flat_map(|it| it.body).collect(), &mut self.context);
            self.kernels.extend(items.into_iter().map(|item| LoopKernel::repeated(item, &turns)));
        }
    }

    /// Visits each nest at any depth.
    pub fn update_nests(&mut self, mut update: impl FnMut(&mut Nest, &mut Context)) {
        for items in self.kernels.iter_mut().flat_map(LoopKernel::parts_mut) {
            for_each_nest(items, &mut |nest| update(nest, &mut self.context));
        }
    }
}
