//! A scan, whose body is drawn like any other statements.

use gradfuse::Type;
use itertools::{Itertools, chain};

use super::{Named, Sketch, list};

pub fn scan(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.floats(1)?;
    let batch_rank = sketch.random.usize(..x.rank().min(3));
    let (batch, rest) = x.ty.shape.split_at(batch_rank);
    let (steps, element) = rest.split_first()?;
    let turns = sketch.elements(&Type::new(x.dtype(), chain(batch, [steps]).cloned()));
    (turns <= 600).then_some(())?;

    let state = if sketch.one_in(3) { &[] } else { element };
    let mut operands = Vec::new();
    for (kind, shape) in [("with", element), ("carry", state)] {
        let ty = Type::new(x.dtype(), chain(batch, shape).cloned());
        operands.push((kind, sketch.tensor(ty)?, shape));
    }
    operands.push(("each", x.clone(), element));
    let mut options = format!("reverse={}", sketch.one_in(3));
    if batch_rank > 0 || sketch.one_in(2) {
        options += &format!(", counts={}", sketch.counts(batch, &(steps + 1))?);
    }

    let width = element.last().filter(|_| !state.is_empty() && sketch.one_in(2));
    let weights =
        width.and_then(|it| sketch.tensor(Type::new(x.dtype(), [it.clone(), it.clone()])));

    // The body is typed at the top level, with inputs in place of its parameters.
    let (outer, first) = (sketch.clone(), sketch.statements.len() + operands.len());
    let mut items = Vec::new();
    for (kind, operand, shape) in operands {
        let inner = Named { name: sketch.fresh_name(), ty: Type::new(x.dtype(), shape.to_vec()) };
        items.push(format!("{kind} {inner} = {operand}"));
        sketch.statements.push(format!("input {inner}: {}", inner.ty));
        sketch.values.push(inner);
    }
    let (carry, each) = sketch.values[sketch.values.len() - 2..].iter().cloned().collect_tuple()?;
    sketch.most_elements = (2 * sketch.most_elements / turns).max(1);
    let op = sketch.word("add mul max");
    let recurrent = weights.map_or(carry.to_string(), |it| format!("{carry} @ {it} * 0.1"));
    let mixed = sketch.assign(format!("{op}({recurrent}, {each})"))?;
    for _ in 0..sketch.random.usize(..3) {
        let step = sketch.choose(super::GENERATORS).1;
        sketch.attempt(step);
    }
    let last = sketch.values.last()?.clone();
    let next = next_carry(sketch, &carry, if last.dtype() == x.dtype() { &last } else { &mixed })?;

    let body = sketch.statements[first..].iter().flat_map(|statement| statement.lines());
    let body = body.map(|line| format!("  {line}\n")).join("");
    (sketch.statements, sketch.values) = (outer.statements, outer.values);
    sketch.most_elements = outer.most_elements;
    let call =
        format!("scan({}, {options}) {{\n{body}  return {next}, {last}\n}}", items.join(", "));
    sketch.assign_all(2, call)?.pop()
}

/// It is bounded, so that a long scan does not overflow.
fn next_carry(sketch: &mut Sketch, carry: &Named, from: &Named) -> Option<Named> {
    let squashed = if from.ty == carry.ty {
        format!("tanh({from})")
    } else {
        format!("broadcast(tanh(sum({from})), {})", list(carry.shape()))
    };
    sketch.assign(format!("{carry} * 0.5 + {squashed}"))
}
