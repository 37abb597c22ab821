//! Moves constant scales after a contraction, such as a batch norm's, into its constant weights.

use std::collections::HashMap;

use gradfuse_ir::{BinaryOp, Builder, Dim, Graph, NodeId, Op, Result, Tracer, Value};

use crate::axes::{aligned, unshuffled};
use crate::constants::constant_nodes;

/// A value that is `product * scale + shift`, where those two vary along the last axis alone.
#[derive(Clone, Copy)]
struct Affine<'b> {
    /// A contraction, with constant weights as this operand.
    product: Tracer<'b>,
    weights: usize,
    scale: Option<Tracer<'b>>,
    shift: Option<Tracer<'b>>,
}

/// The layouts of `graph` must have been chosen, since they put the channels last.
pub fn fold_scales(graph: &Graph) -> Result<Graph> {
    if !graph.node_ids().any(|id| matches!(graph.op(id), Op::Contract(_))) {
        return Ok(graph.clone());
    }
    let (constant, builder) = (constant_nodes(graph), Builder::new());
    let is_private = |value: Value| {
        graph.users(value).count() == 1 && graph.outputs().all(|(_, output)| output != value)
    };
    let mut forms: HashMap<NodeId, Affine> = HashMap::new();
    let copies = builder.replay(graph, &builder.inputs_of(graph), |id, operands| {
        let (results, originals) =
            (builder.add(graph.op(id).clone(), operands)?, graph.operands(id));
        let fixed = originals.iter().position(|it| constant[it.node.index()]);
        let earlier =
            |k: usize| forms.get(&originals[k].node).copied().filter(|_| is_private(originals[k]));
        let form = match (graph.op(id), fixed) {
            (Op::Contract(_), Some(weights)) => Affine::of(results[0], weights),
            (Op::Reshape(_), _) => earlier(0).filter(|it| it.scale.or(it.shift).is_none()),
            (Op::Binary(op), Some(k)) if results[0].ty() == operands[1 - k].ty() => {
                earlier(1 - k).and_then(|form| form.then(*op, operands[k], k))
            }
            _ => None,
        };
        forms.extend(form.map(|form| (id, form)));
        Ok(form.and_then(|form| form.folded(&results[0].shape())).map_or(results, |it| vec![it]))
    })?;
    graph.outputs().for_each(|(name, value)| builder.output(name, copies[&value]));
    builder.finish()?.without_dead_nodes()
}

impl<'b> Affine<'b> {
    /// Weights that are stored in 16 bits stay as they are.
    fn of(product: Tracer<'b>, weights: usize) -> Option<Self> {
        let source = unshuffled(product.operands()[weights]);
        let can_fold = product.dtype().is_float() && !matches!(source.op(), Op::Cast(_));
        can_fold.then_some(Self { product, weights, scale: None, shift: None })
    }

    /// The form after `op`, which has the constant `by` as its operand at `position`.
    fn then(self, op: BinaryOp, by: Tracer<'b>, position: usize) -> Option<Self> {
        let shape = by.shape();
        if !shape.iter().rev().skip(1).all(|length| length.is(1)) {
            return None;
        }
        let Self { scale, shift, .. } = self;
        let (scale, shift) = match (op, position) {
            (BinaryOp::Add, _) => (scale, Some(shift.map_or(by, |it| it + by))),
            (BinaryOp::Sub, 1) => (scale, Some(shift.map_or(-by, |it| it - by))),
            (BinaryOp::Mul, _) => (Some(scale.map_or(by, |it| it * by)), shift.map(|it| it * by)),
            _ => return None,
        };
        Some(Self { scale, shift, ..self })
    }

    /// The value, if it has a scale and the weights have all the axes along which that varies.
    fn folded(self, shape: &[Dim]) -> Option<Tracer<'b>> {
        let Op::Contract(contraction) = self.product.op() else { return None };
        let (scale, lengths) = (self.scale?, self.product.shape());
        let holds_scale =
            |&first: &usize| lengths[first..].iter().product::<Dim>() == scale.ty().elements();
        let first = (0..=lengths.len()).rfind(holds_scale)?;
        let (own, letters) = (&contraction.result[first..], contraction.operands()[self.weights]);
        if own
            .iter()
            .zip(&lengths[first..])
            .any(|(it, length)| !length.is(1) && !letters.contains(it))
        {
            return None;
        }
        let mut factors = self.product.operands();
        factors[self.weights] =
            factors[self.weights] * aligned(scale.reshape(&lengths[first..]), own, letters);
        let scaled = factors[0].contract(factors[1], contraction).reshape(shape);
        Some(self.shift.map_or(scaled, |shift| scaled + shift))
    }
}
