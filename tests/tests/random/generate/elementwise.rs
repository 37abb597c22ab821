//! Steps that work on each element.

use gradfuse::DType;
use strum::IntoEnumIterator;

use super::{Named, Sketch};

pub fn unary(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.numbers(0)?;
    let op = sketch.word(if x.dtype().is_float() {
        "neg abs sign floor ceil round sqrt rsqrt log log1p exp sigmoid tanh erf sin cos relu silu \
         gelu gelu_tanh softplus"
    } else {
        "neg abs sign"
    });
    if ["sqrt", "rsqrt", "log", "log1p"].contains(&op) {
        let x = mostly_positive(sketch, &x);
        return sketch.assign(format!("{op}({x})"));
    }
    sketch.assign(format!("{op}({x})"))
}

/// A NaN hides all that follows it, so most graphs have none.
fn mostly_positive(sketch: &mut Sketch, x: &Named) -> String {
    let is_left = sketch.has_special_values || !x.dtype().is_float();
    if is_left { x.to_string() } else { format!("abs({x}) + 0.5") }
}

pub fn binary(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.numbers(0)?;
    let y = sketch.partner_or_literal(&x)?;
    let op = sketch.word("add add add sub sub mul mul mul div div max min pow fmod mod logaddexp");
    let (a, b) = match op {
        "pow" if y.starts_with('v') => (mostly_positive(sketch, &x), y),
        _ if sketch.one_in(3) => (y, x.name),
        _ => (x.name, y),
    };
    sketch.assign(format!("{op}({a}, {b})"))
}

pub fn bits(sketch: &mut Sketch) -> Option<Named> {
    let (x, dtype) = (sketch.numbers(0)?, sketch.word("i32 i32 i64 u8 i8 i16"));
    let x = sketch.assign(format!("{dtype}({x} * 50)"))?;
    let (op, y) = (sketch.word("and or xor shl shr"), sketch.partner_or_literal(&x)?);
    sketch.assign(format!("{op}({x}, {y})"))
}

pub fn random(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.floats(0)?;
    let (op, seed) = (sketch.word("random_uniform random_normal"), sketch.word("seed() i64(5)"));
    sketch.assign(format!("{x} * {op}({x}, {seed})"))
}

fn condition(sketch: &mut Sketch, x: &Named) -> Option<Named> {
    if x.dtype() == DType::Bool || sketch.one_in(3) {
        return sketch.partner(x, DType::Bool);
    }
    let (op, y) = (sketch.word("eq ne lt le gt ge"), sketch.partner_or_literal(x)?);
    sketch.assign(format!("{op}({x}, {y})"))
}

pub fn select(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.any(0)?;
    let (condition, y) = (condition(sketch, &x)?, sketch.partner_or_literal(&x)?);
    let (a, b) = if sketch.one_in(2) { (y, x.name) } else { (x.name, y) };
    sketch.assign(format!("select({condition}, {a}, {b})"))
}

pub fn logic(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.any(0)?;
    let a = condition(sketch, &x)?;
    let expression = match sketch.word("not and or") {
        "not" => format!("not({a})"),
        op => format!("{op}({a}, {})", condition(sketch, &x)?),
    };
    sketch.assign(expression)
}

pub fn cast(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.any(0)?;
    let is_coarse = |dtype: &DType| dtype.is_float() && *dtype != DType::F64;
    let dtypes = DType::iter().filter(|it| !(sketch.is_smooth && is_coarse(it)));
    let dtypes: Vec<_> = dtypes.chain([sketch.float; 4]).collect();
    let dtype = if x.dtype().is_float() { sketch.choose(&dtypes) } else { sketch.float };
    sketch.assign(format!("cast({x}, {dtype})"))
}

pub fn scale_gradient(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.floats(0).filter(|_| !sketch.is_smooth)?;
    if sketch.one_in(2) {
        return sketch.assign(format!("stop_gradient({x})"));
    }
    let factor = sketch.partner_or_literal(&x)?;
    sketch.assign(format!("scale_gradient({x}, {factor})"))
}

/// A count in other units, which is whole as it is written and then meets a step.
pub fn rescale(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.floats(0).filter(|_| !sketch.is_smooth)?;
    let (from, to) = (sketch.word("49 41 24000"), sketch.word("1 3 100"));
    let count = sketch.assign(format!("floor({x} * 4)"))?;
    let rescaled = format!("{count} * {from} / {from} * {to}");
    let stepped = match sketch.word("floor ceil i32 eq") {
        "eq" => format!("{rescaled} == {count} * {to}"),
        op => format!("{op}({rescaled})"),
    };
    sketch.assign(stepped)
}

/// A subnormal epsilon, which keeps a pole away.
pub fn guard(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.floats(0).filter(|_| !sketch.is_smooth)?;
    let epsilon = if x.dtype() == DType::F64 { "1e-310" } else { "1e-38" };
    let op = sketch.word("log rsqrt");
    sketch.assign(format!("{op}(relu({x}) + {epsilon})"))
}

pub fn clip(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.numbers(0)?;
    let (low, high) = (sketch.literal(x.dtype()), sketch.tensor(x.ty.clone())?);
    sketch.assign(format!("clip({x}, {low}, {high})"))
}
