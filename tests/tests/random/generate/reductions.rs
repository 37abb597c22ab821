//! Steps that combine the elements along axes.

use gradfuse::Type;
use itertools::Itertools;

use super::{Named, Sketch, list};

pub fn reduce(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.numbers(1)?;
    let (axes, keeps, last) = (sketch.axes(x.rank()), sketch.one_in(2), sketch.one_in(2));
    let op = sketch.word(
        "reduce_sum reduce_sum reduce_max reduce_min sum sum mean amax amin logsumexp prod argmax \
         argmin",
    );
    sketch.assign(match op {
        "argmax" | "argmin" => format!("{op}({x}, {}, keep_dims={keeps}, last={last})", axes[0]),
        _ if op.starts_with("reduce") => format!("{op}({x}, {})", list(axes)),
        _ => format!("{op}({x}, {}, keep_dims={keeps})", list(axes)),
    })
}

pub fn running(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.numbers(1)?;
    let (axis, exclusive, reverse) =
        (sketch.random.usize(..x.rank()), sketch.one_in(3), sketch.one_in(3));
    let op = sketch.word("cumsum cumsum cumprod logcumsumexp");
    sketch.assign(format!("{op}({x}, {axis}, exclusive={exclusive}, reverse={reverse})"))
}

pub fn top_k(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.numbers(1)?;
    let (axis, smallest) = (sketch.random.usize(..x.rank()), sketch.one_in(2));
    let k = if sketch.one_in(3) { x.ty.shape[axis].clone() } else { sketch.length_up_to(5).into() };
    sketch.assign_all(2, format!("top_k({x}, {k}, {axis}, smallest={smallest})"))?.pop()
}

pub fn dft(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.floats(1)?;
    let (axis, length) = (sketch.random.usize(..x.rank()), sketch.length_up_to(129));
    let option = sketch.word("inverse=false inverse=true onesided=true");
    sketch.assign(format!("dft({x}[..., None], {axis}, {length}, {option})"))
}

/// Joins a value with its own statistic, which is what the fusion of rows is for.
pub fn centre(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.floats(1)?;
    let (op, axes) = (sketch.word("mean mean sum amax"), list(sketch.axes(x.rank())));
    let statistic = sketch.assign(format!("{op}({x}, {axes}, keep_dims=true)"))?;
    let op = sketch.word("sub sub mul div eq");
    sketch.assign(format!("{op}({x}, {statistic})"))
}

pub fn contract(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.numbers(1)?;
    let left = "abcdefgh".chars().zip(x.shape()).collect_vec();
    let (mut right, mut result) = (Vec::new(), Vec::new());
    for axis in &left {
        let role = sketch.word("batch summed summed row row");
        right.extend((role != "row").then(|| axis.clone()));
        result.extend((role != "summed").then_some(axis.0));
    }
    for letter in "mn".chars().take(sketch.choose(&[0, 1, 1, 1, 2])) {
        right.push((letter, sketch.length()));
        result.push(letter);
    }
    sketch.random.shuffle(&mut right);
    sketch.random.shuffle(&mut result);
    let y = sketch.tensor(Type::new(x.dtype(), right.iter().map(|axis| axis.1.clone())))?;
    let [left, right] = [left, right].map(|axes| axes.iter().map(|axis| axis.0).join(""));
    sketch.assign(format!("contract({x}, {y}, \"{left},{right}->{}\")", result.iter().join("")))
}

pub fn matmul(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.numbers(1)?;
    let mut shape = x.shape();
    let inner = shape.pop()?;
    shape.pop();
    shape.drain(..sketch.random.usize(..=shape.len()));
    shape.extend([inner, sketch.length()]);
    let y = sketch.tensor(Type::new(x.dtype(), shape))?;
    sketch.assign(format!("matmul({x}, {y})"))
}
