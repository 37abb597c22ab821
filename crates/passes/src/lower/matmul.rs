//! Makes the matmul of a contraction and its epilogue.

use std::collections::HashMap;

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Contraction, Dim, Index, Value};
use itertools::{Itertools, chain, izip};

use super::contractions::MatmulChoice;
use super::inline::{GraphScope, Inliner, ValueStorage};
use crate::loop_ir::{Access, Context, Matmul, Provenance, Role, Sink, reshaped};

/// `stores` are the values of the epilogue that go to memory, in order. The scope gets their storage.
pub(super) fn matmul(
    scope: &mut GraphScope,
    contraction: &Contraction,
    choice: &MatmulChoice,
    stores: &[(Value, BufferId)],
    context: &mut Context,
) -> Matmul {
    let (graph, result) = (scope.graph, Value { node: choice.epilogue[0], result: 0 });
    let (operands, ty) = (graph.operands(result.node), graph.ty(result));
    let letters = chain(contraction.result.iter().copied(), contraction.summed()).collect_vec();
    let lengths = contraction.lengths(&letters, [0, 1].map(|k| &graph.ty(operands[k]).shape[..]));
    let (loops, position) = context.loops_over(&lengths);
    let position: HashMap<u8, Dim> = izip!(letters.clone(), position).collect();
    let at = |letters: &[u8]| letters.iter().map(|it| position[it].clone()).collect_vec();

    let sides = [1 - choice.rhs, choice.rhs];
    let looped = izip!(&letters, &lengths).filter(|(_, length)| !length.is(1)).zip(loops);
    let [mut batch, mut m, mut n, mut k]: [Vec<Index>; 4] = Default::default();
    for ((letter, _), index) in looped {
        match sides.map(|side| contraction.operands()[side].contains(letter)) {
            _ if !contraction.result.contains(letter) => k.push(index),
            [true, true] => batch.push(index),
            [true, false] => m.push(index),
            [false, _] => n.push(index),
        }
    }
    let [lhs, rhs] = sides
        .map(|side| operand(scope, operands[side], &at(contraction.operands()[side]), context));

    let mut values = choice.epilogue.iter().map(|&node| Value { node, result: 0 });
    let name = values.find_map(|value| scope.name(value)).unwrap_or("contract");
    let provenance = Provenance::new(name, [graph.node(result.node).location.clone()]);
    let sum = Access::new(context.add_buffer(ty.dtype, Vec::new(), Role::Forwarded), Vec::new());
    scope.storage.insert(result, ValueStorage::Element(sum.clone()));
    let stmts = stores.iter().map(|&(value, buffer)| {
        let index = reshaped(&at(&contraction.result), &ty.shape, &graph.ty(value).shape);
        let mut inliner = Inliner::new(context);
        let (element, to) = (inliner.element(scope, value, &index), Access::new(buffer, index));
        scope.storage.insert(value, ValueStorage::Element(to.clone()));
        let own = provenance.renamed(scope.name(value).unwrap_or(name));
        inliner.into_stmt(element, Sink::Store(to), &own)
    });
    let epilogue = stmts.collect();
    for &(value, buffer) in stores {
        scope.storage.insert(value, ValueStorage::Buffer { buffer, prefix: Vec::new() });
    }
    let (dtype, &MatmulChoice { form, rhs_is_constant, rhs_has_seven_bits, .. }) =
        (ty.dtype, choice);
    Matmul {
        batch,
        m,
        n,
        k,
        group: 1,
        lhs,
        rhs,
        rhs_is_constant,
        rhs_has_seven_bits,
        dtype,
        form,
        sum,
        epilogue,
        provenance,
    }
}

/// Only views, casts and pads of zeros lie between an operand and memory, so its expression is one
/// load under some conditions.
fn operand(scope: &GraphScope, value: Value, index: &[Dim], context: &mut Context) -> Access {
    let mut inliner = Inliner::new(context);
    inliner.element(scope, value, index);
    let load = inliner.exprs.loads().next().expect("an operand's source is stored");
    Access { guards: inliner.exprs.positions().cloned().collect(), ..load.clone() }
}
