//! Branches, loops and computed dims, whose bodies are drawn like any other statements.

use gradfuse::{DType, Dim, Type};
use itertools::Itertools;

use super::{Named, Sketch, list};

const MOST_ITERATIONS: i64 = 3;

/// A count that data decides.
fn computed_dim(sketch: &mut Sketch, most: &Dim) -> Option<Dim> {
    let name = sketch.fresh_name().replace('v', "n");
    for run in &mut sketch.runs {
        run.insert(name.as_str().into(), most.evaluate(run)?);
    }
    Some(Dim::symbol(&name))
}

fn condition(sketch: &mut Sketch) -> Option<String> {
    let x = sketch.numbers(0)?;
    Some(match sketch.one_in(2) {
        true => format!("sum(i32({x} > 0)) * 2 > sum(i32({x} == {x}))"),
        false => sketch.input(Type::new(DType::Bool, Vec::<Dim>::new())).name,
    })
}

/// The start of an axis, or the entries of it that a mask keeps.
pub fn cut(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.any(1)?;
    let axis = sketch.random.usize(..x.rank());
    let (whole, mut shape) = (&x.ty.shape[axis], x.shape());
    if sketch.one_in(3) {
        let keep = sketch.tensor(Type::new(DType::Bool, [whole.clone()]))?;
        return sketch.assign(format!("sum(compress({x}, {keep}, {axis}), [{axis}])"));
    }
    let count = sketch.counts(&[], whole)?;
    shape[axis] = computed_dim(sketch, whole)?;
    sketch.statements.push(format!("{} = size({count})", shape[axis]));
    sketch.assign(format!("{x}[{}:{}]", ":, ".repeat(axis), shape[axis]))
}

/// The lines of a body, which begins at the statement `first`, and ends in a value of the type `ty`.
fn body(sketch: &mut Sketch, first: usize, ty: &Type) -> Option<(String, Named)> {
    for _ in 0..sketch.random.usize(1..=3) {
        let step = sketch.choose(super::GENERATORS).1;
        sketch.attempt(step);
    }
    let last = sketch.values.last()?.clone();
    let last = sketch.assign(match last.ty.shape == ty.shape {
        true => format!("tanh({}({last}))", ty.dtype),
        false => format!("broadcast(tanh(sum({}({last}))), {})", ty.dtype, list(&ty.shape)),
    })?;
    let lines = sketch.statements[first..].iter().flat_map(|statement| statement.lines());
    Some((lines.map(|line| format!("  {line}\n")).join(""), last))
}

pub fn branch(sketch: &mut Sketch) -> Option<Named> {
    let (x, condition) = (sketch.floats(0)?, condition(sketch)?);
    let outer = sketch.clone();
    let mut branch = || {
        let (lines, last) = body(sketch, outer.statements.len(), &x.ty)?;
        (sketch.statements, sketch.values) = (outer.statements.clone(), outer.values.clone());
        Some(format!("{{\n{lines}  return {last}\n}}"))
    };
    let (then, otherwise) = (branch()?, branch()?);
    sketch.assign(format!("if({condition}) {then} else {otherwise}"))
}

/// A loop that counts its iterations, and may also end on its data.
pub fn repeat(sketch: &mut Sketch) -> Option<Named> {
    let (x, count) = (sketch.floats(0)?, sketch.counts(&[], &MOST_ITERATIONS.into())?);
    let (outer, iteration) = (sketch.clone(), sketch.fresh_name());

    // The body is typed at the top level, with an input in place of its carry.
    let carry = Named { name: sketch.fresh_name(), ty: x.ty.clone() };
    sketch.statements.push(format!("input {carry}: {}", carry.ty));
    sketch.values.push(carry.clone());
    let (lines, last) = body(sketch, outer.statements.len() + 1, &x.ty)?;
    (sketch.statements, sketch.values) = (outer.statements, outer.values);

    let is_early =
        if sketch.one_in(3) { format!("sum(i32({last} > 0)) > 0") } else { "true".into() };
    let call = format!(
        "while({count} > 0, carry {iteration} = {count}, carry {carry} = {x}) {{\n{lines}  \
         return and({iteration} > 1, {is_early}), {iteration} - 1, {carry} * 0.5 + {last}, {last}\n}}"
    );
    let [left, end, steps] = [(); 3].map(|()| sketch.fresh_name());
    let mut stacked = x.ty.clone();
    stacked.shape.insert(0, computed_dim(sketch, &MOST_ITERATIONS.into())?);
    sketch.statements.push(format!("{left}, {end}, {steps}: {stacked} = {call}"));
    let last = sketch.assign(end)?;
    if sketch.one_in(2) { sketch.assign(steps) } else { Some(last) }
}
