//! Branches and loops.

use gradfuse_import::SourceNode;
use gradfuse_import::lengths::renamed;
use gradfuse_ir::{DType, Dim, Op, Region, Result, ScanOperands, Tracer, ensure, resolve_axis};
use itertools::{Itertools, chain, izip};

use super::{Entry, Outputs, Results, op, sequence_op};
use crate::node::Node;
use crate::scope::{Iteration, Output};

pub(super) const OPS: &[Entry] = &[
    sequence_op("Identity", 1, |node| Ok(vec![node.any_input(0)?])),
    sequence_op("If", 1, choose),
    op("Loop", 1, repeat),
    op("Scan", 9, scan),
];

const BRANCHES: [&str; 2] = ["then_branch", "else_branch"];

/// A count above this stands for no limit. One kernel should not take such a loop, since nothing
/// could interrupt it.
const MOST_COUNTED: i64 = i32::MAX as i64 - 1;

/// Branches that shapes decide may differ even in rank, so a variant has only one of them.
fn choose<'b>(node: &Node<'_, 'b>) -> Outputs<'b> {
    BRANCHES.into_iter().for_each(|name| node.ignore(name));
    let given = node.input(0)?;
    let condition = node.condition(given)?;
    let condition = match condition.clone().filter(|dim| !node.is_computed(dim)) {
        Some(condition) => condition,
        None => match (on_data(node, only(given)?), condition) {
            // As for a squeeze of a computed length: the likelier branch is taken, and each run checks.
            (Err(_), Some(computed)) => computed,
            (results, _) => return Ok(results?.into_iter().map(Output::Tensor).collect()),
        },
    };
    let reason =
        || format!("{} was compiled for its other branch; --dim picks this one", node.place());
    let is_false = node.asker().because(reason).branch_on(&condition, 0)?;
    node.subgraph(BRANCHES[usize::from(is_false)])?.add(&[], None)
}

fn on_data<'b>(node: &Node<'_, 'b>, condition: Tracer<'b>) -> Results<'b> {
    let builder = node.builder();
    let region = |name| builder.region(&[], |_| node.subgraph(name)?.add_apart(&[], None));
    let (error, valid) = match BRANCHES.map(region) {
        [Ok(then), Ok(otherwise)] => {
            let branches = with_placeholders_filled(node, [then, otherwise])?;
            return builder.add_if(condition, &branches, &|_, _| None);
        }
        [Err(error), Ok(_)] if node.is_last_resort() => (error, 1),
        [Ok(_), Err(error)] if node.is_last_resort() => (error, 0),
        [Err(error), _] | [_, Err(error)] => return Err(error),
    };
    // One branch does not fit these sizes, which matters only to a run that takes it.
    let takes_valid = if valid == 0 { condition } else { !condition };
    builder.check(
        takes_valid,
        builder.scalar(0, DType::I64),
        &error.context(node.place()).to_string(),
        0,
    );
    node.subgraph(BRANCHES[valid])?.add(&[], None)?.into_iter().map(Output::into_tensor).collect()
}

/// For a value that a `break` or a `continue` skips, PyTorch gives a lone 0, which nothing uses.
fn with_placeholders_filled<'b>(
    node: &Node<'_, 'b>,
    mut branches: [Region<'b>; 2],
) -> Result<[Region<'b>; 2]> {
    let is_lone_zero = |x: Tracer| match x.op() {
        Op::Constant { tensor, .. } => x.rank() == 0 && tensor.bytes().iter().all(|&it| it == 0),
        Op::Scalar(value, _) => !value.is_true(),
        _ => false,
    };
    for own in [0, 1].into_iter().filter(|_| node.is_in_loop()) {
        let shape_for = |(&x, other): (&Tracer, &Tracer)| {
            let lengths = other.shape().into_iter();
            let lengths = lengths.map(|it| if node.is_computed(&it) { 1.into() } else { it });
            (other.rank() > 0 && is_lone_zero(x)).then(|| lengths.collect_vec())
        };
        let shapes =
            izip!(&branches[own].results, &branches[1 - own].results).map(shape_for).collect_vec();
        if shapes.iter().any(Option::is_some) {
            branches[own] = node.builder().region(&[], |_| {
                let mut results = node.subgraph(BRANCHES[own])?.add_apart(&[], None)?;
                for (result, shape) in izip!(&mut results, &shapes) {
                    *result = shape.as_ref().map_or(*result, |shape| result.broadcast(shape));
                }
                Ok(results)
            })?;
        }
    }
    Ok(branches)
}

fn only(x: Tracer) -> Result<Tracer> {
    x.builder().require(&x.ty().elements(), &1.into(), format!("{} must be one value", x.ty()))?;
    Ok(x.reshape(&[]))
}

fn repeat<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let (builder, body) = (node.builder(), node.subgraph("body")?);
    let limit = node.optional_input(0)?.map(only).transpose()?.map(|it| it.cast(DType::I64));
    let always = builder.scalar(true, DType::Bool);
    let begins = node.optional_input(1)?.map_or(Ok(always), only)?;
    let carries = node.inputs_from(2)?;
    // Gives the next condition first.
    let iteration = |number: Tracer<'b>, carries: &[Tracer<'b>]| {
        let given = [number, always].into_iter().enumerate();
        let given = given.map(|(position, it)| it.with_rank(body.declared_rank(position)));
        let mut results =
            body.add_apart(&chain(given, carries.to_vec()).collect_vec(), Some(Iteration(number)))?;
        ensure!(
            results.len() > carries.len(),
            "the body must give a condition and each carried value"
        );
        results[0] = only(results[0])?;
        Ok(results)
    };

    if let Some(limit) = limit.filter(|_| node.always_holds(begins) == Ok(true)) {
        let steps = node.plain_length(&node.folded_dim(limit, "the count")?.greatest(0))?;
        if steps.as_constant().is_none_or(|steps| steps <= MOST_COUNTED) {
            let (numbers, mut ends_on_data) = ([builder.iota(&steps, DType::I64)], false);
            let counted =
                builder.counted_loop(&unbatched(node, &steps, &carries, &numbers), |own| {
                    let mut results = iteration(own[carries.len()], &own[..carries.len()])?;
                    ends_on_data = !node.always_holds(results.remove(0))?;
                    ensure!(!ends_on_data, "the loop ends on data");
                    Ok(results)
                });
            if !ends_on_data {
                return counted;
            }
        }
    }
    let within =
        |holds: Tracer<'b>, number: Tracer<'b>| limit.map_or(holds, |it| holds & number.lt(it));
    let zero = builder.scalar(0, DType::I64);
    let results =
        builder.while_loop(within(begins, zero), &[&[zero], &carries[..]].concat(), |own| {
            let (mut results, next) = (iteration(own[0], &own[1..])?, own[0] + 1);
            results.splice(..1, [within(results[0], next), next]);
            Ok(results)
        })?;
    Ok(results[1..].to_vec())
}

fn scan<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let (builder, body, inputs) = (node.builder(), node.subgraph("body")?, node.all_inputs()?);
    let count = node.required_int("num_scan_inputs")?;
    ensure!((1..=inputs.len() as i64).contains(&count), "`num_scan_inputs` cannot be {count}");
    let (carries, scanned) = inputs.split_at(inputs.len() - count as usize);
    let listed = |name| Ok(chain(node.ints(name)?.unwrap_or_default(), std::iter::repeat(0)));
    let settings =
        |axes, directions| -> Result<_> { Ok(izip!(listed(axes)?, listed(directions)?)) };

    let mut sequences: Vec<Tracer> = Vec::new();
    for (&x, (axis, direction)) in
        izip!(scanned, settings("scan_input_axes", "scan_input_directions")?)
    {
        let axis = resolve_axis(axis, x.rank())?;
        let x = x.transpose(&chain([axis], (0..x.rank()).filter(|&it| it != axis)).collect_vec());
        let mut shape = x.shape();
        shape[0] = sequences.first().unwrap_or(&x).count(&[0]);
        let x = renamed(x, &shape, || "the scanned inputs must have one length".into())?;
        sequences.push(if direction == 0 { x } else { flipped(x)? });
    }
    let steps = sequences[0].count(&[0]);
    sequences.push(builder.iota(&steps, DType::I64));
    let mut results =
        builder.counted_loop(&unbatched(node, &steps, carries, &sequences), |own| {
            let (number, arguments) = own.split_last().expect("the numbers are a sequence");
            body.add_apart(arguments, Some(Iteration(*number)))
        })?;
    let stacked = results.iter_mut().skip(carries.len());
    for (y, (axis, direction)) in
        izip!(stacked, settings("scan_output_axes", "scan_output_directions")?)
    {
        let mut order = (1..y.rank()).collect_vec();
        order.insert(resolve_axis(axis, y.rank())?, 0);
        *y = if direction == 0 { *y } else { flipped(*y)? }.transpose(&order);
    }
    Ok(results)
}

fn unbatched<'a, 'b>(
    node: &Node<'_, 'b>,
    steps: &Dim,
    carries: &'a [Tracer<'b>],
    sequences: &'a [Tracer<'b>],
) -> ScanOperands<'a, 'b> {
    let (counts, steps) = (node.builder().dim(steps, DType::I64), steps.clone());
    ScanOperands { counts, steps, reverse: false, carries, sequences, captured: &[] }
}

fn flipped(x: Tracer) -> Result<Tracer> {
    let length = x.count(&[0]);
    let y = x.slice_axis(0, gradfuse_ir::Window { start: &length - 1, length, step: -1 });
    x.builder().status().map(|()| y)
}
