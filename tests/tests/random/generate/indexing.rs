//! Steps whose integers are positions, or are checked.

use gradfuse::{DType, Dim, Type};

use super::{Named, Sketch};

/// They may be out of range.
fn indices(sketch: &mut Sketch, shape: Vec<Dim>, length: &Dim) -> Option<Named> {
    if sketch.one_in(2) {
        return sketch.counts(&shape, length);
    }
    let dtype = sketch.choose(&[DType::I32, DType::I64]);
    sketch.tensor(Type::new(dtype, shape))
}

pub fn gather(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.any(1)?;
    let (axis, mut shape) = (sketch.random.usize(..x.rank()), x.shape());
    if sketch.one_in(2) {
        sketch.axes(x.rank()).into_iter().for_each(|other| shape[other] = 1.into());
    }
    shape[axis] = sketch.length();
    let indices = indices(sketch, shape, &x.ty.shape[axis])?;
    sketch.assign(format!("gather({x}, {indices}, {axis})"))
}

pub fn scatter(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.numbers(1)?;
    let (axis, length, mut shape) = (sketch.random.usize(..x.rank()), sketch.length(), x.shape());
    if sketch.one_in(2) {
        sketch.axes(x.rank()).into_iter().for_each(|other| shape[other] = 1.into());
    }
    let indices = indices(sketch, shape, &length)?;
    let op = ["add", "add", "max", "min"][sketch.random.usize(..4)];
    sketch.assign(format!("scatter_{op}({x}, {indices}, {axis}, {length})"))
}

/// Some of these fail, and must then say the same everywhere.
pub fn check(sketch: &mut Sketch) -> Option<Named> {
    let shape = sketch.any(1)?.shape();
    let counts = sketch.counts(&shape, &5000.into())?;
    let limit = sketch.word("4990 6000 6000");
    sketch.statements.push(format!("check({counts} < {limit}, {counts}, \"{{value}} in {{0}}\")"));
    sketch.assign(format!("cast({counts}, {}) / 2500", sketch.float))
}
