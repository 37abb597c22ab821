//! Epilogue fusion: the elementwise work after a matmul runs on each tile of sums, while that is on
//! the stack.
//!
//! ```text
//! y[m, n] = relu(sum + b[n])      for r < MR, c < NR { y[M + r, N + c] = relu(sums[r, c] + b[N + c]) }
//! ```

use gradfuse_ir::{Dim, Index};
use itertools::Itertools;

use super::vectorize;
use crate::host::schedule::{Epilogue, NestSchedule, Tiling};
use crate::loop_ir::{Access, Context, Matmul, Nest, Role};
use crate::target::Host;

/// After so short a sum, a loop over an unknown number of columns is a large part of the time.
const FEW_TERMS: i128 = 128;

/// Takes the matmul's statements, for the current tiles of its tiled loop and of its vector loop.
pub(super) fn take(
    matmul: &mut Matmul,
    axes: [(&Index, &Tiling); 2],
    context: &mut Context,
    host: &Host,
) -> Epilogue {
    let loops = axes.map(|(_, tiles)| context.index(tiles.length()));
    let [rows, width] = axes.map(|(_, it)| it.size.as_constant().expect("tiles have a fixed size"));
    let elements = rows * width;
    let sums = context.add_buffer(matmul.dtype, vec![elements.into()], Role::Scratch);
    let sum = Access::new(sums, vec![Dim::from(&loops[0]) * width + &loops[1]]);

    let mut nest = Nest { loops: loops.to_vec(), stmts: std::mem::take(&mut matmul.epilogue) };
    for ((whole, tiles), own) in axes.into_iter().zip(&loops) {
        nest.substitute(&[(whole.clone(), tiles.start() + own)]);
    }
    nest.loads_mut().filter(|it| it.buffer == matmul.sum.buffer).for_each(|it| *it = sum.clone());

    let is_streamed = |access: &&Access| {
        access.flat().depends_on(&loops[0])
            && access.flat().stride_along(&loops[1]).is_some_and(|stride| stride.is(1))
            && access.buffer != sums
    };
    let accesses = nest.stmts.iter().filter(|it| it.is_affine()).flat_map(|it| it.accesses());
    let accesses = accesses.map(|(access, _)| access).unique_by(|access| access.buffer);
    let prefetched = accesses.filter(is_streamed).cloned().collect();
    let schedule = NestSchedule::plain(vectorize::in_tile(&nest, rows, host));
    Epilogue { nest, whole: None, schedule, sums, rows, elements, prefetched }
}

/// Loop versioning, for a GEMM whose sums have so many `terms`.
pub(super) fn with_whole_tiles(epilogue: Epilogue, terms: &Dim, context: &mut Context) -> Epilogue {
    let columns = &epilogue.nest.loops[1];
    let pays = terms.range().1 <= FEW_TERMS && columns.extent.as_constant().is_none();
    let whole = pays.then(|| {
        let (mut whole, all) =
            (epilogue.nest.clone(), context.index((epilogue.elements / epilogue.rows).into()));
        whole.substitute(&[(columns.clone(), Dim::from(&all))]);
        whole.loops[1] = all;
        whole
    });
    Epilogue { whole, ..epilogue }
}
