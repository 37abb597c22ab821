//! The weights of linear and cubic interpolation.

use strum::{Display, EnumIter};

use super::axis::Axis;
use crate::composite::Call;
use crate::{DType, Dim, Result, Tracer, ensure};

#[derive(Clone, Copy, Default, PartialEq, Eq, Display, EnumIter)]
#[strum(serialize_all = "snake_case")]
enum Mode {
    #[default]
    Nearest,
    Linear,
    Cubic,
}

pub(super) struct Kernel {
    /// The free coefficient of a cubic kernel; `None` for the linear one.
    cubic: Option<f64>,
    antialias: bool,
    exclude_outside: bool,
}

impl Kernel {
    /// `None` where the nearest input is taken as it is.
    pub fn of(call: &Call) -> Result<Option<Self>> {
        let (mode, antialias): (Mode, _) = (call.word("mode")?, call.flag("antialias")?);
        ensure!(mode != Mode::Nearest || !antialias, "`antialias` needs a linear or cubic `mode`");
        let coefficient = call.get("cubic_coeff_a")?.unwrap_or(-0.75);
        let cubic = (mode == Mode::Cubic).then_some(coefficient);
        let exclude_outside = call.flag("exclude_outside")?;
        Ok((mode != Mode::Nearest).then_some(Self { cubic, antialias, exclude_outside }))
    }

    pub fn resample<'b>(&self, x: Tracer<'b>, axis: &Axis<'b>) -> Tracer<'b> {
        let (sources, reach) = (axis.sources(), self.reach(axis));
        let taps = x.builder().iota(&reach * 2, DType::F64).unsqueeze(&[1]) - &(reach - 1);
        let neighbours = sources.floor() + taps;

        let mut distances = (neighbours - sources).abs();
        if self.antialias {
            distances = distances * (axis.scale.outputs / axis.scale.inputs).min(1.0);
        }
        let mut weights = self.weight(distances);
        if self.exclude_outside {
            weights = weights.unless(axis.misses(neighbours), 0.0);
        }
        if self.antialias || self.exclude_outside {
            // An output that is cropped from outside may have no weights.
            let total = weights.sum(&[0]);
            weights = weights / total.unless(total.eq(0.0), 1.0);
        }

        // The gather repeats the ends of the axis.
        let indices = neighbours.cast(DType::I64).reshape(&[neighbours.ty().elements()]);
        let mut shape = x.shape();
        shape.splice(axis.position..=axis.position, neighbours.shape());
        let values = x.gather(axis.along(indices, x.rank()), axis.position).reshape(&shape);
        let terms = values * axis.along(weights.cast(x.dtype()), x.rank());
        terms.sum(&[axis.position]).squeeze(&[axis.position])
    }

    /// How many inputs on each side of an output may have a weight.
    fn reach(&self, axis: &Axis) -> Dim {
        let radius: i64 = if self.cubic.is_some() { 2 } else { 1 };
        let stretched = axis.scale.candidates.iter().filter(|_| self.antialias);
        let stretched = stretched.map(|(outputs, inputs)| (inputs * radius).ceil_div(outputs));
        stretched.fold(radius.into(), |most, reach| most.greatest(reach))
    }

    fn weight<'b>(&self, distance: Tracer<'b>) -> Tracer<'b> {
        let Some(a) = self.cubic else { return (1.0 - distance).max(0.0) };
        let near = (distance * (a + 2.0) - (a + 3.0)) * distance * distance + 1.0;
        let far = (((distance - 5.0) * distance + 8.0) * distance - 4.0) * a;
        near.where_true(distance.le(1.0), far.where_true(distance.lt(2.0), 0.0))
    }
}
