//! The lengths that deserve a plan of their own where they are 1.
//!
//! | Length | So that |
//! |---|---|
//! | An input's last axis | Another axis fills the vectors |
//! | The rows of a product of two run-time values, up to a few | Nothing is packed for them |
//! | The batch of an input that windows slide on, or of a scan with a product | One sample keeps all the workers busy |
//! | The rows of a product with large weights | Those stream from memory at its full speed |
//! | An axis that windows slide along | Taps that lie on padding alone are dropped |

use gradfuse_ir::{Bindings, Dim, Graph, NodeId, Op, Type};
use itertools::{Itertools, chain};

use super::{Gives, Ladder, SizeClass};
use crate::graph::axes::sides_of;
use crate::graph::constants::constant_nodes;

/// So many elements come from beyond the L2 cache.
const LARGE_WEIGHTS: i64 = 1 << 17;

pub(super) fn of(graph: &Graph, few_rows: i64) -> Vec<Ladder> {
    let shapes = graph.inputs().map(|(_, input)| &graph.ty(input).shape);
    // An input with no elements only tells a block its dims.
    let shapes = shapes.filter(|shape| !shape.iter().any(|it| it.is(0))).collect_vec();
    // The only axis of a vector is most often the batch.
    let pairs = shapes.iter().filter_map(|shape| shape.last_chunk());
    let last = pairs.filter(|pair| !runs_as_one(graph, pair)).map(|[_, last]| last.clone());

    let has = |graph: &Graph, test: fn(&Op) -> bool| graph.node_ids().any(|id| test(graph.op(id)));
    let has_windows = has(graph, |op| matches!(op, Op::Unfold(_)));
    let images = shapes.iter().filter(|shape| has_windows && shape.len() > 1);
    let around_windows = images.flat_map(|shape| chain(&shape[..1], &shape[2..])).cloned();
    let recurrent = graph.node_ids().filter(|&id| match graph.op(id) {
        Op::Scan(scan) => has(&scan.body, |op| matches!(op, Op::Contract(_))),
        _ => false,
    });
    let samples = recurrent.map(|id| graph.ty(graph.operands(id)[0]).elements());

    // A weight is packed only once.
    let constant = constant_nodes(graph);
    let packs = |&id: &NodeId| {
        matches!(graph.op(id), Op::Contract(_))
            && graph.operands(id).iter().all(|operand| !constant[operand.node.index()])
    };
    let rows = graph.node_ids().filter(packs).flat_map(|id| sides_of(graph, id)).collect_vec();
    // The operand that is given at run time has the rows.
    let with_weights = graph.node_ids().filter_map(|id| {
        let operands = matches!(graph.op(id), Op::Contract(_)).then(|| graph.operands(id))?;
        let weights = operands.iter().position(|it| constant[it.node.index()])?;
        let is_large = graph.ty(operands[weights]).elements().as_constant()? >= LARGE_WEIGHTS;
        is_large.then(|| sides_of(graph, id)[1 - weights].clone())
    });
    let ladder = |length: Dim| {
        let ones = length.symbols();
        let is_product = length == ones.iter().map(|name| Dim::symbol(name)).product();
        let few = length.as_symbol().filter(|_| rows.contains(&length)).map(|name| {
            let most = Bindings::from([(name.clone(), few_rows)]);
            (few_rows - 1, SizeClass { most: most.clone(), likely: most, ..SizeClass::default() })
        });
        (is_product && !ones.is_empty()).then(|| {
            let rungs = chain([(0, SizeClass { ones, ..SizeClass::default() })], few).collect();
            Ladder::new(Gives::Ones, (&length - 1).greatest(-length + 1), rungs)
        })
    };
    chain!(last, rows.clone(), around_windows, samples, with_weights)
        .unique()
        .filter_map(ladder)
        .collect()
}

/// Whether two open axes are never parted, as an image's are in a norm, so that one loop covers both.
fn runs_as_one(graph: &Graph, [outer, inner]: &[Dim; 2]) -> bool {
    let keeps_together = |id| {
        let follows_outer = |ty: &Type| {
            let mut places = ty.shape.iter().positions(|length| length == inner);
            places.all(|at| ty.shape[..at].last() == Some(outer))
        };
        !matches!(graph.op(id), Op::Unfold(_)) && graph.node(id).types.iter().all(follows_outer)
    };
    outer.as_constant().is_none() && graph.node_ids().all(keeps_together)
}
