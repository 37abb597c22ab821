//! Resampling, one axis after another. Each output is a weighted sum of gathered inputs.

mod axis;
mod kernel;

use strum::{Display, EnumIter};

use self::axis::{Axis, Coordinates};
use self::kernel::Kernel;
use super::rounding::{ceil, round};
use super::{Call, Definition};
use crate::{DType, Result, Tracer, ensure};

pub(super) const DEFINITIONS: &[Definition] = &[Definition {
    name: "resize",
    operands: &["x"],
    attributes: &[
        "sizes",
        "scales",
        "axes",
        "mode",
        "coordinate_transformation_mode",
        "nearest_mode",
        "cubic_coeff_a",
        "exclude_outside",
        "antialias",
        "roi",
        "extrapolation_value",
        "keep_aspect_ratio_policy",
    ],
    define: resize,
}];

#[derive(Clone, Copy, Default, Display, EnumIter)]
#[strum(serialize_all = "snake_case")]
enum Nearest {
    #[default]
    RoundPreferFloor,
    RoundPreferCeil,
    Floor,
    Ceil,
}

fn resize<'b>(call: &Call<'_, 'b>) -> Result<Vec<Tracer<'b>>> {
    let x = call.operand("x")?;
    let (kernel, rule) = (Kernel::of(call)?, call.word("nearest_mode")?);
    let axes = Axis::all(call, x)?;
    let mut y = x;
    if kernel.is_some() && !axes.is_empty() {
        ensure!(x.dtype() != DType::Bool, "only the `mode` nearest takes {}", x.ty());
        let needs_f64 = x.dtype() != DType::F32 && x.dtype().size() >= 4;
        y = y.cast(if needs_f64 { DType::F64 } else { DType::F32 });
    }
    // The last axis needs a gather for each element, so it is resampled while the others are shortest.
    let (shrinking, others): (Vec<_>, Vec<_>) = axes.iter().partition(|axis| axis.shrinks());
    for axis in shrinking.into_iter().chain(others.into_iter().rev()) {
        y = match &kernel {
            Some(kernel) => kernel.resample(y, axis),
            None => nearest(y, axis, rule),
        };
        y.builder().status()?;
    }
    if y.dtype().is_float() && x.dtype().is_integer() {
        y = round(y);
    }
    let fill = call.get::<f64>("extrapolation_value")?.unwrap_or(0.0);
    let outside = axes.iter().filter_map(|axis| Some(axis.along(axis.outside()?, x.rank())));
    Ok(vec![outside.fold(y, |y, outside| y.unless(outside, fill)).cast(x.dtype())])
}

fn nearest<'b>(x: Tracer<'b>, axis: &Axis<'b>, rule: Nearest) -> Tracer<'b> {
    if let Some(factor) = axis.whole_factor.filter(|&factor| repeats(axis, rule, factor)) {
        let (mut copies, mut shape) = (x.shape(), x.shape());
        copies.insert(axis.position + 1, factor.into());
        shape[axis.position] = axis.output.clone();
        return x.unsqueeze(&[axis.position + 1]).broadcast(&copies).reshape(&shape);
    }
    let source = axis.sources();
    let index = match rule {
        Nearest::RoundPreferFloor => ceil(source - 0.5),
        Nearest::RoundPreferCeil => (source + 0.5).floor(),
        Nearest::Floor => source.floor(),
        Nearest::Ceil => ceil(source),
    };
    x.gather(axis.along(index.cast(DType::I64), x.rank()), axis.position)
}

/// Whether each input is the nearest to exactly `factor` outputs in a row.
fn repeats(axis: &Axis, rule: Nearest, factor: i64) -> bool {
    use Coordinates::{Asymmetric, HalfPixel, HalfPixelSymmetric, PytorchHalfPixel};
    match (axis.coordinates, rule) {
        (Asymmetric | Coordinates::TfHalfPixelForNn, Nearest::Floor) => true,
        (Asymmetric, Nearest::RoundPreferFloor) => factor <= 2,
        (
            HalfPixel | HalfPixelSymmetric | PytorchHalfPixel,
            Nearest::RoundPreferFloor | Nearest::RoundPreferCeil,
        ) => true,
        _ => false,
    }
}
