//! Sequences whose number of tensors is known before the run, as PyTorch's splits give them.

use gradfuse_import::SourceNode;
use gradfuse_ir::{DType, Dim, Error, Result, SizeHints, ensure, invalid, resolve_axis};

use super::{Entry, Results, op, sequence_op};
use crate::node::Node;
use crate::scope::Output;

pub(super) const OPS: &[Entry] = &[
    op("ConcatFromSequence", 11, |node| {
        let (parts, adds_axis) = (node.sequence(0)?, node.flag("new_axis", false)?);
        let rank = parts.first().ok_or_else(|| invalid!("the sequence is empty"))?.rank();
        let axis = resolve_axis(node.required_int("axis")?, rank + usize::from(adds_axis))?;
        let parts =
            parts.iter().map(|&part| if adds_axis { part.unsqueeze(&[axis]) } else { part });
        Ok(vec![node.builder().concat(&parts.collect::<Vec<_>>(), axis)?])
    }),
    op("SequenceAt", 11, element),
    sequence_op("SequenceConstruct", 11, |node| {
        Ok(vec![Output::Sequence(node.all_inputs()?.into())])
    }),
    op("SequenceLength", 11, |node| {
        Ok(vec![node.builder().dim(node.sequence(0)?.len(), DType::I64)])
    }),
    sequence_op("SplitToSequence", 11, |node| Ok(vec![Output::Sequence(split(node)?.into())])),
];

/// Each part is a node, so a split along time would flood the graph.
const MAX_PARTS: i64 = 4096;

fn element<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let (sequence, given) = (node.sequence(0)?, node.number(1)?.as_i64());
    let count = sequence.len() as i64;
    ensure!((-count..count).contains(&given), "{given} is out of range for {count} tensors");
    Ok(vec![sequence[given.rem_euclid(count) as usize]])
}

fn split<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let (x, keeps_axis) = (node.input(0)?, node.flag("keepdims", true)?);
    let axis = node.axis(0, x.rank())?;
    let length = &x.shape()[axis];
    let Some(given) = node.optional_input(1)? else {
        let parts = x.split(axis, &pieces(node, length, &1.into())?)?.into_iter();
        return Ok(parts
            .map(|part| if keeps_axis { part } else { part.squeeze(&[axis]) })
            .collect());
    };
    let lengths = node.many_dims(1)?;
    x.split(axis, &if given.rank() == 0 { pieces(node, length, &lengths[0])? } else { lengths })
}

/// Lengths of `size`, but for a shorter last one, that add up to `length`.
fn pieces(node: &Node, length: &Dim, size: &Dim) -> Result<Vec<Dim>> {
    node.builder().require(
        &size.least(1),
        &1.into(),
        format!("a part cannot have the length {size}"),
    )?;
    let count = length.ceil_div(size);
    // Parts of a fixed size have no likeliest count.
    let usual = SizeHints::generic(&count)
        .filter(|it| size.as_constant().is_none() && (1..=MAX_PARTS).contains(it));
    let fixed = node.asker().value(&count, usual, "the number of parts")?;
    if fixed > MAX_PARTS {
        return Err(Error::Limit(format!(
            "{fixed} tensors are past a sequence's limit of {MAX_PARTS}"
        )));
    }
    let piece = |at| if at + 1 < fixed { size.clone() } else { length - size * at };
    Ok((0..fixed).map(piece).collect())
}
