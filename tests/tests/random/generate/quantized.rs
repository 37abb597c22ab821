//! Products whose operands are 8-bit integers less a zero point, and perhaps times a scale.

use gradfuse::{DType, Type};

use super::{Generator, Named, Sketch, list, reductions, windows};

pub fn product(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.floats(1).filter(|_| !sketch.is_smooth)?;
    let (byte, dtype) = (sketch.word("u8 u8 i8"), sketch.choose(&[DType::I32, DType::F32]));
    let bytes = sketch.assign(format!("{byte}({x} * 100)"))?;
    dequantized(sketch, &bytes, dtype)?;
    let products: [Generator; 3] = [reductions::matmul, reductions::contract, windows::conv];
    let product = sketch.choose(&products);
    sketch.is_quantizing = true;
    let result = product(sketch);
    sketch.is_quantizing = false;
    result
}

/// The other operand, of this type: a weight, or an input.
pub fn operand(sketch: &mut Sketch, ty: Type) -> Option<Named> {
    let stored = Type::new(sketch.choose(&[DType::I8, DType::U8]), ty.shape.clone());
    let bytes = if ty.elements().as_constant().is_some() && !sketch.one_in(3) {
        let (count, step) = (ty.elements(), sketch.random.u8(1..));
        sketch.assign(format!(
            "reshape({}(iota({count}, i32) * {step}), {})",
            stored.dtype,
            list(&ty.shape)
        ))?
    } else {
        any_bytes(sketch, stored)
    };
    dequantized(sketch, &bytes, ty.dtype)
}

fn any_bytes(sketch: &mut Sketch, ty: Type) -> Named {
    let (least, greatest) = ty.dtype.integer_range();
    let bytes = sketch.input(ty);
    sketch.header.push(format!("fill {bytes}: {least}..={greatest}"));
    bytes
}

fn dequantized(sketch: &mut Sketch, bytes: &Named, dtype: DType) -> Option<Named> {
    // For the whole tensor, or for each entry of one axis.
    let along = sketch.one_in(3).then(|| sketch.random.usize(..=bytes.rank()));
    let lengths = bytes.shape().into_iter().enumerate();
    let shape: Vec<_> =
        lengths.map(|(at, it)| if along == Some(at) { it } else { 1.into() }).collect();
    let centred = match sketch.random.u8(..3) {
        0 => format!("i32({bytes})"),
        1 => format!("(i32({bytes}) - 7)"),
        _ => format!(
            "(i32({bytes}) - i32({}))",
            any_bytes(sketch, Type::new(bytes.dtype(), shape.clone()))
        ),
    };
    if !dtype.is_float() {
        return sketch.assign(centred);
    }
    let scale = sketch.input(Type::new(dtype, shape));
    sketch.header.retain(|line| !line.starts_with(&format!("sprinkle {scale}:")));
    sketch.assign(format!("{dtype}({centred}) * {scale}"))
}
