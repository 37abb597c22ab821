//! The layout of a packed right operand: `[batch.., panel, k.., column in the panel]`.

use gradfuse_ir::{DType, Dim, Index};
use itertools::{Itertools, chain};

use crate::loop_ir::{Access, Context, Encoding, Matmul, Provenance, Role};

/// A new buffer, and the loops of the nest that fills it.
pub(super) struct Panels {
    pub loops: Vec<Index>,
    pub element: Access,
    /// The matmul's own loop over the columns, and the column that `loops` are at.
    pub column: Index,
    pub position: Dim,
    terms: i64,
    pub provenance: Provenance,
}

impl Panels {
    pub fn new(
        matmul: &Matmul,
        k: &[Index],
        width: i64,
        kind: (DType, Encoding),
        context: &mut Context,
    ) -> Self {
        Self::grouped(matmul, k, (context.index(width.into()), 1), kind, context)
    }

    /// `lane` runs across a panel, with so many consecutive `terms` for each column.
    pub fn grouped(
        matmul: &Matmul,
        k: &[Index],
        (lane, terms): (Index, i64),
        (dtype, encoding): (DType, Encoding),
        context: &mut Context,
    ) -> Self {
        let width = lane.extent.floor_div(terms);
        let column = matmul.vector_loop().clone();
        let outer = chain(&matmul.batch, &matmul.n).filter(|&index| *index != column);
        let panel = context.index(column.extent.ceil_div(&width));
        let loops = chain!(outer, [&panel], k, [&lane]).cloned().collect_vec();
        let shape = loops.iter().map(|index| index.extent.clone()).collect();
        let buffer = context.add_buffer(dtype, shape, Role::Temporary);
        context.buffer_mut(buffer).encoding = Some(encoding);
        let element = Access::new(buffer, loops.iter().map(Dim::from).collect());
        let provenance = matmul.provenance.renamed(&format!("pack {}", matmul.provenance.name));
        let position = Dim::from(&panel) * width + Dim::from(&lane).floor_div(terms);
        Self { loops, element, column, position, terms, provenance }
    }

    /// The element in terms of the matmul's own loops.
    pub fn at_column(&self) -> Access {
        let mut access = self.element.clone();
        let lane = self.loops.last().expect("the lanes are a loop");
        let width = lane.extent.floor_div(self.terms);
        for (index, own) in self.loops.iter().zip(&mut access.index) {
            if index == lane {
                *own = Dim::from(&self.column).modulo(&width) * self.terms;
            } else if self.position.depends_on(index) {
                *own = Dim::from(&self.column).floor_div(&width);
            }
        }
        access
    }
}
