//! Batching: does an op of a scan's body for many samples or steps at once.
//!
//! Every value has the same number of leading axes before its own. One of length 1 says that the
//! value is the same all along it, as a weight is for all samples.

use gradfuse_ir::limits::MAX_RANK;
use gradfuse_ir::{
    Builder, Contraction, Dim, Graph, NodeId, Op, Result, Shape, Slide, Tracer, Window,
};
use itertools::{Itertools, chain, izip};

pub(crate) fn takes_leading_axes(body: &Graph, id: NodeId, leading: usize) -> bool {
    let mut values = chain(body.operands(id), body.results(id));
    values.all(|value| leading + body.ty(value).rank() <= MAX_RANK)
        && match body.op(id) {
            Op::Pad(_) => matches!(body.op(body.operands(id)[1].node), Op::Scalar(..)),
            Op::Check(_) | Op::Composite(_) => false,
            _ => true,
        }
}

/// A node for which [`takes_leading_axes`] holds. A literal of rank 0 may go without them.
pub(crate) fn with_leading_axes<'b>(
    builder: &'b Builder,
    (body, id): (&Graph, NodeId),
    operands: &[Tracer<'b>],
    leading: usize,
) -> Result<Vec<Tracer<'b>>> {
    let (op, shape) = (body.op(id), &body.node(id).types[0].shape);
    let lifted = |x: Tracer<'b>, own: usize| x.with_rank(leading + own);
    let Some(&first) = operands.first() else {
        let source = builder.apply(op.clone(), &[]);
        return Ok(vec![if shape.is_empty() { source } else { lifted(source, shape.len()) }]);
    };
    if operands.iter().all(|x| x.rank() == 0) && shape.is_empty() {
        return builder.add(op.clone(), operands);
    }
    let x = lifted(first, body.ty(body.operands(id)[0]).rank());
    let own_leading = &x.shape()[..leading];
    let shifted = |axes: &[usize]| axes.iter().map(|axis| leading + axis).collect_vec();
    let windows = |own: &[Window]| {
        chain(own_leading.iter().map(|it| Window::contiguous(0, it)), own.to_vec()).collect()
    };
    let slides = |own: &[Slide]| {
        own.iter().map(|it| Slide { axis: leading + it.axis, ..it.clone() }).collect()
    };
    let aligned = |x: &Tracer<'b>| match x.rank() {
        0 => *x,
        rank => x.unsqueeze(&(rank..leading + shape.len()).collect_vec()),
    };
    let alike = |op: Op| {
        let all = operands.iter().map(|x| x.with_rank(x.rank().max(leading))).collect_vec();
        let common = common_axes(&all, leading);
        let whole = |x: &Tracer<'b>| x.broadcast(&[&common[..], &x.shape()[leading..]].concat());
        builder.add(op, &all.iter().map(whole).collect_vec())
    };
    Ok(vec![match op {
        Op::Reduce { op, axes } => x.reduce(*op, &shifted(axes)),
        Op::Reshape(_) => x.reshape(&[own_leading, shape].concat()),
        Op::Broadcast(_) => aligned(&x).broadcast(&[own_leading, shape].concat()),
        Op::Transpose(order) => x.transpose(&chain(0..leading, shifted(order)).collect_vec()),
        Op::Slice(own) => x.slice(windows(own)),
        Op::Pad(own) => x.pad(windows(own), operands[1]),
        Op::Unfold(own) => x.unfold(slides(own)),
        Op::OverlapAdd(own) => x.overlap_add(slides(own)),
        Op::Contract(contraction) => contract([x, operands[1]], contraction, leading, &[]),
        Op::Concat { axis } => return alike(Op::Concat { axis: leading + axis }),
        Op::Gather { axis } => return alike(Op::Gather { axis: leading + axis }),
        Op::Scatter { op, axis, length } => {
            return alike(Op::Scatter { op: *op, axis: leading + axis, length: length.clone() });
        }
        Op::Scan(_) => return alike(op.clone()),
        op => builder.elementwise(op.clone(), &operands.iter().map(aligned).collect_vec())?,
    }])
}

/// A contraction that also sums along some of the `leading` axes, which both operands must have in
/// full. They stay, with length 1.
pub(crate) fn contract<'b>(
    operands: [Tracer<'b>; 2],
    own: &Contraction,
    leading: usize,
    summed: &[usize],
) -> Tracer<'b> {
    let operands = operands.map(|x| x.with_rank(x.rank().max(leading)));
    let is_free = |letter: &u8| !chain(&own.left, &own.right).contains(letter);
    let letters = Contraction::alphabet().filter(is_free).take(leading).collect_vec();
    let in_front = |lengths: &[Dim], own: &[u8]| {
        let long = izip!(&letters, lengths).filter(|(_, length)| !length.is(1));
        chain(long.map(|(&letter, _)| letter), own.to_vec()).collect()
    };
    let mut kept = common_axes(&operands, leading);
    summed.iter().for_each(|&axis| kept[axis] = 1.into());
    let contraction = Contraction {
        left: in_front(&operands[0].shape(), &own.left),
        right: in_front(&operands[1].shape(), &own.right),
        result: in_front(&kept, &own.result),
    };
    let ones = |lengths: &[Dim]| lengths[..leading].iter().positions(|it| it.is(1)).collect_vec();
    let [left, right] = operands.map(|x| x.squeeze(&ones(&x.shape())));
    left.contract(right, contraction).unsqueeze(&ones(&kept))
}

fn common_axes(operands: &[Tracer], leading: usize) -> Shape {
    let lengths = |axis: usize| operands.iter().map(move |x| x.shape()[axis].clone());
    (0..leading).map(|axis| lengths(axis).find(|it| !it.is(1)).unwrap_or(1.into())).collect()
}
