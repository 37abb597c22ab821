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
    pub provenance: Provenance,
}

impl Panels {
    pub fn new(
        matmul: &Matmul,
        k: &[Index],
        width: i64,
        (dtype, encoding): (DType, Encoding),
        context: &mut Context,
    ) -> Self {
        let column = matmul.vector_loop().clone();
        let outer = chain(&matmul.batch, &matmul.n).filter(|&index| *index != column);
        let [panel, lane] = [column.extent.ceil_div(width), width.into()].map(|n| context.index(n));
        let loops = chain!(outer, [&panel], k, [&lane]).cloned().collect_vec();
        let shape = loops.iter().map(|index| index.extent.clone()).collect();
        let buffer = context.add_buffer(dtype, shape, Role::Temporary);
        context.buffer_mut(buffer).encoding = Some(encoding);
        let element = Access::new(buffer, loops.iter().map(Dim::from).collect());
        let provenance = matmul.provenance.renamed(&format!("pack {}", matmul.provenance.name));
        Self { loops, element, column, position: Dim::from(&panel) * width + &lane, provenance }
    }

    /// The element in terms of the matmul's own loops.
    pub fn at_column(&self) -> Access {
        let mut access = self.element.clone();
        let lane = self.loops.last().expect("the lanes are a loop");
        for (index, own) in self.loops.iter().zip(&mut access.index) {
            if index == lane {
                *own = Dim::from(&self.column).modulo(&lane.extent);
            } else if self.position.depends_on(index) {
                *own = Dim::from(&self.column).floor_div(&lane.extent);
            }
        }
        access
    }
}
