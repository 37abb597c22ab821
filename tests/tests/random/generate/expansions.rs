//! A value far larger than its operands, any steps on it, and a product or a reduction that shrinks
//! it again. In miniature that runs in tiles.

use gradfuse::{Dim, Type};

use super::{Named, Sketch};

pub fn expansion(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.floats(2)?;
    let (dtype, thin) = (x.dtype(), Dim::from(sketch.random.i64(1..=2)));
    let x = sketch.assign(format!("{x}[..., :{thin}]"))?;
    let wide = sketch.choose(&[Dim::from(33), Dim::from(47), x.shape()[x.rank() - 2].clone()]);
    let batch = if sketch.one_in(2) { &x.ty.shape[..x.rank() - 2] } else { &[] };
    let weights = |sketch: &mut Sketch, sides: [&Dim; 2]| {
        sketch.tensor(Type::new(dtype, batch.iter().chain(sides).cloned()))
    };
    let keys = weights(sketch, [&x.ty.shape[x.rank() - 1], &wide])?;
    sketch.assign(format!("{x} @ {keys}"))?;
    for _ in 0..sketch.random.usize(..3) {
        let (_, any) = sketch.choose(super::GENERATORS);
        let step = sketch.choose(&[any, super::layers::softmax, super::elementwise::unary]);
        sketch.attempt(step);
    }
    let last = sketch.values.last()?.clone();
    if sketch.one_in(4) {
        let op = sketch.word("sum reduce_max");
        return sketch.assign(format!("{op}({last}, [{}])", last.rank().checked_sub(1)?));
    }
    let values = weights(sketch, [last.ty.shape.last()?, &thin])?;
    sketch.assign(format!("{last} @ {values}"))
}
