//! The operands of a product of short integers. One instruction multiplies a few neighbouring terms and
//! adds them to a lane of 32 bits, so K is counted in such groups, which must be consecutive in memory.
//!
//! ```text
//! .. a[m, k] * b[k, n]      .. dot(a[m, 2 * g ..], packed[n / NR, g, 2 * (n % NR) ..])
//! ```

use gradfuse_ir::{DType, Dim};
use itertools::{Itertools, chain};

use crate::loop_ir::{Access, Context, Item, Matmul, Role, Sink, Stmt};
use crate::target::{Host, IntegerDot};

/// The terms in a group, once the left operand is as [`with_lhs_in_groups`] leaves it.
pub(super) fn terms_in_group(matmul: &Matmul, context: &Context) -> i64 {
    if matmul.dtype.is_float() {
        1
    } else {
        4 / context.buffer(matmul.lhs.buffer).dtype.size() as i64
    }
}

/// Gives the copy that makes the left operand fit, unless it does already.
pub(super) fn with_lhs_in_groups(
    matmul: &mut Matmul,
    context: &mut Context,
    host: &Host,
) -> Option<Item> {
    let [left, right] = [&matmul.lhs, &matmul.rhs].map(|it| context.buffer(it.buffer));
    let are_bytes =
        matches!((left.dtype, right.dtype), (DType::U8, DType::I8) | (DType::I8, DType::U8));
    let has_instruction = host.dot == IntegerDot::Bytes || matmul.rhs_has_seven_bits;
    let dtype = if are_bytes && has_instruction { left.dtype } else { DType::I16 };
    let k = matmul.k.last().expect("a matmul has terms");
    // What a last group reads past its row meets zeros, but only the workspace has a margin for it.
    let stays_inside =
        left.role == Role::Temporary || k.extent.modulo(4 / dtype.size() as i64).is(0);
    let is_consecutive = context.offset(&matmul.lhs).stride_along(k).is_some_and(|it| it.is(1));
    if left.dtype == dtype && stays_inside && is_consecutive {
        return None;
    }
    let loops = chain!(&matmul.batch, &matmul.m, &matmul.k).cloned().collect_vec();
    let shape = loops.iter().map(|index| index.extent.clone()).collect();
    let copy = Access::new(
        context.add_buffer(dtype, shape, Role::Temporary),
        loops.iter().map(Dim::from).collect(),
    );
    let from = std::mem::replace(&mut matmul.lhs, copy.clone());
    let provenance = matmul.provenance.renamed(&format!("pack {}", matmul.provenance.name));
    let mut stmt = Stmt::copy(from, Sink::Store(copy), &provenance, context);
    stmt.cast(dtype);
    Some(Item::single(loops, stmt))
}

/// Has the innermost loop of K count groups. Gives the guard under which the `term` of a group exists.
pub(super) fn count_groups(matmul: &mut Matmul, term: Dim, context: &mut Context) -> Dim {
    let terms = terms_in_group(matmul, context);
    let k = matmul.k.pop().expect("a matmul has terms");
    let group = context.index(k.extent.ceil_div(terms));
    let first = Dim::from(&group) * terms;
    matmul.lhs.substitute(&[(k.clone(), first.clone())]);
    matmul.rhs.substitute(&[(k.clone(), &first + &term)]);
    matmul.k.push(group);
    matmul.group = terms;
    k.extent - first - term - 1
}
