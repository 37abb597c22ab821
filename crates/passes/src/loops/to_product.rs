//! Makes the product of a contraction and its epilogue.

use std::collections::HashMap;

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Contraction, Dim, Index, Value};
use itertools::{Itertools, chain, izip};

use super::indices::reshaped;
use super::inline::{Home, Inliner, Scope};
use super::tiled::Tiled;
use super::{Access, Context, Product, Role, Sink, Stage};

/// `stores` are the values of the epilogue that go to memory, in order. The scope gets their homes.
pub(super) fn product(
    scope: &mut Scope,
    contraction: &Contraction,
    tiled: &Tiled,
    stores: &[(Value, BufferId)],
    context: &mut Context,
) -> Product {
    let (graph, result) = (scope.graph, Value { node: tiled.epilogue[0], result: 0 });
    let (operands, ty) = (graph.operands(result.node), graph.ty(result));
    let letters = chain(contraction.result.iter().copied(), contraction.summed()).collect_vec();
    let lengths = contraction.lengths(&letters, [0, 1].map(|k| &graph.ty(operands[k]).shape[..]));
    let (loops, position) = context.loops_over(&lengths);
    let position: HashMap<u8, Dim> = izip!(letters.clone(), position).collect();
    let at = |letters: &[u8]| letters.iter().map(|it| position[it].clone()).collect_vec();

    let sides = [1 - tiled.right, tiled.right];
    let looped = izip!(&letters, &lengths).filter(|(_, length)| !length.is(1)).zip(loops);
    let [mut batch, mut rows, mut columns, mut terms]: [Vec<Index>; 4] = Default::default();
    for ((letter, _), index) in looped {
        match sides.map(|k| contraction.operands()[k].contains(letter)) {
            _ if !contraction.result.contains(letter) => terms.push(index),
            [true, true] => batch.push(index),
            [true, false] => rows.push(index),
            [false, _] => columns.push(index),
        }
    }
    let [left, right] =
        sides.map(|k| factor(scope, operands[k], &at(contraction.operands()[k]), context));

    let total = Access::new(context.add_buffer(ty.dtype, Vec::new(), Role::Forwarded), Vec::new());
    scope.homes.insert(result, Home::Element(total.clone()));
    let stages = stores.iter().map(|&(value, buffer)| {
        let index = reshaped(&at(&contraction.result), &ty.shape, &graph.ty(value).shape);
        let mut inliner = Inliner::new(context);
        let (element, to) = (inliner.element(scope, value, &index), Access::new(buffer, index));
        scope.homes.insert(value, Home::Element(to.clone()));
        Stage { formula: inliner.formula, value: element, sink: Sink::Store(to) }
    });
    let epilogue = stages.collect();
    for &(value, buffer) in stores {
        scope.homes.insert(value, Home::Buffer { buffer, prefix: Vec::new() });
    }

    let (dtype, &Tiled { form, right_is_constant, .. }) = (ty.dtype, tiled);
    let mut product = Product {
        batch,
        rows,
        columns,
        terms,
        left,
        right,
        right_is_constant,
        right_is_packed: false,
        dtype,
        form,
        total,
        epilogue,
    };
    product.refine(context);
    product
}

/// Only views, casts and pads of zeros lie between a factor and memory, so its formula is one load
/// under some conditions.
fn factor(scope: &Scope, value: Value, index: &[Dim], context: &mut Context) -> Access {
    let mut inliner = Inliner::new(context);
    inliner.element(scope, value, index);
    let load = inliner.formula.loads().next().expect("a factor's source is stored");
    Access { guards: inliner.formula.positions().cloned().collect(), ..load.clone() }
}
