//! The lengths of a resized axis, and where each output lies among its inputs.

use itertools::{Itertools, izip};
use strum::{Display, EnumIter};

use crate::composite::Call;
use crate::limits::MAX_ELEMENTS;
use crate::{DType, Dim, Result, Tracer, ensure, invalid};

#[derive(Clone, Copy, Default, PartialEq, Eq, Display, EnumIter)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Coordinates {
    #[default]
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    TfHalfPixelForNn,
    TfCropAndResize,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Display, EnumIter)]
#[strum(serialize_all = "snake_case")]
enum AspectRatio {
    #[default]
    Stretch,
    NotLarger,
    NotSmaller,
}

/// So many outputs for so many inputs. Both are whole, so a coordinate is rounded only by its one
/// division, and one that should be whole or halfway is exactly that.
#[derive(Clone)]
pub(super) struct Scale<'b> {
    pub outputs: Tracer<'b>,
    pub inputs: Tracer<'b>,
    /// The same as dims. Where open dims decide among several scales, these are all of them.
    pub candidates: Vec<(Dim, Dim)>,
}

pub(super) struct Axis<'b> {
    pub position: usize,
    pub input: Dim,
    pub output: Dim,
    pub scale: Scale<'b>,
    /// The scale, if it is known to be a whole number.
    pub whole_factor: Option<i64>,
    pub coordinates: Coordinates,
    /// The ends of the region that is cropped, as fractions of the axis.
    region: (f64, f64),
}

impl<'b> Axis<'b> {
    /// The axes of `x` that the call changes.
    pub fn all(call: &Call, x: Tracer<'b>) -> Result<Vec<Self>> {
        let positions = call.axes("axes", x.rank())?.unwrap_or_else(|| (0..x.rank()).collect());
        let inputs = positions.iter().map(|&position| x.count(&[position])).collect_vec();
        let (count, coordinates) = (positions.len(), call.word("coordinate_transformation_mode")?);
        let crops = coordinates == Coordinates::TfCropAndResize;
        let roi = if crops { call.list::<f64>("roi", 2 * count)? } else { None };
        let mut axes = Vec::new();
        for (at, position, input, (output, scale)) in
            izip!(0.., positions, &inputs, lengths(call, x, &inputs)?)
        {
            let reason = format!("axis {position} of {} has no values to resize", x.ty());
            x.builder().require(&input.least(&output).least(1), &output.least(1), reason)?;
            let whole_factor = match &scale.candidates[..] {
                [(outputs, inputs)] => outputs.exact_div(inputs).and_then(|it| it.as_constant()),
                _ => None,
            };
            let region = roi.as_ref().map_or((0.0, 1.0), |roi| (roi[at], roi[count + at]));
            if whole_factor != Some(1) || region != (0.0, 1.0) {
                let input = input.clone();
                axes.push(Self {
                    position,
                    input,
                    output,
                    scale,
                    whole_factor,
                    coordinates,
                    region,
                });
            }
        }
        Ok(axes)
    }

    /// Whether it is known to have fewer outputs than inputs.
    pub fn shrinks(&self) -> bool {
        self.scale
            .candidates
            .iter()
            .all(|(outputs, inputs)| (inputs - outputs - 1).is_nonnegative())
    }

    /// The coordinate of each output among the inputs, in f64.
    pub fn sources(&self) -> Tracer<'b> {
        let Scale { outputs, inputs, .. } = self.scale;
        let builder = outputs.builder();
        let j = builder.iota(&self.output, DType::F64);
        let (last_input, gaps) = (&self.input - 1, (&self.output - 1).greatest(1));
        let is_alone = || builder.dim(&self.output, DType::I64).eq(1);
        let half_pixel = || ((j * 2.0 + 1.0) * inputs - outputs) / (outputs * 2.0);
        match self.coordinates {
            Coordinates::HalfPixel => half_pixel(),
            Coordinates::PytorchHalfPixel => half_pixel().unless(is_alone(), 0.0),
            Coordinates::HalfPixelSymmetric => {
                ((j * 2.0 + 1.0 - &self.output) * inputs + outputs * &last_input) / (outputs * 2.0)
            }
            Coordinates::AlignCorners => j * &last_input / &gaps,
            Coordinates::Asymmetric => j * inputs / outputs,
            Coordinates::TfHalfPixelForNn => (j + 0.5) * inputs / outputs,
            Coordinates::TfCropAndResize => {
                let (start, end) = self.region;
                // Weighing the ends gives the last output exactly the region's end.
                let share = (j / &gaps).unless(is_alone(), 0.5);
                ((1.0 - share) * start + share * end) * &last_input
            }
        }
    }

    /// Which outputs lie outside the inputs, if any may.
    pub fn outside(&self) -> Option<Tracer<'b>> {
        let (start, end) = self.region;
        let stays_inside = (0.0..=1.0).contains(&start) && (0.0..=1.0).contains(&end);
        (!stays_inside).then(|| self.misses(self.sources()))
    }

    pub fn misses(&self, coordinates: Tracer<'b>) -> Tracer<'b> {
        coordinates.lt(0.0) | coordinates.gt(&(&self.input - 1))
    }

    /// Lays the axes of `values` where this axis is, among the others of a tensor of `rank`.
    pub fn along(&self, values: Tracer<'b>, rank: usize) -> Tracer<'b> {
        let ones = |count| vec![Dim::from(1); count];
        let (before, after) = (ones(self.position), ones(rank - self.position - 1));
        values.reshape(&[before, values.shape(), after].concat())
    }
}

/// The output length and the scale of each axis.
fn lengths<'b>(call: &Call, x: Tracer<'b>, inputs: &[Dim]) -> Result<Vec<(Dim, Scale<'b>)>> {
    let scale = |outputs: &Dim, inputs: &Dim| Scale {
        outputs: x.builder().dim(outputs, DType::F64),
        inputs: x.builder().dim(inputs, DType::F64),
        candidates: vec![(outputs.clone(), inputs.clone())],
    };
    let policy: AspectRatio = call.word("keep_aspect_ratio_policy")?;
    let sizes = match (call.list::<Dim>("sizes", inputs.len())?, call.list("scales", inputs.len())?)
    {
        (Some(sizes), None) => sizes,
        (None, Some(scales)) => {
            let scaled = |(input, given): (&Dim, f64)| {
                let (above, below) = fraction(given)?;
                Ok(((input * above).floor_div(below), scale(&above.into(), &below.into())))
            };
            return inputs.iter().zip(scales).map(scaled).collect();
        }
        _ => return Err(invalid!("exactly one of `sizes` and `scales` must be given")),
    };
    let scales = sizes.iter().zip(inputs).map(|(size, input)| scale(size, input));
    if policy == AspectRatio::Stretch || sizes.is_empty() {
        return Ok(sizes.iter().cloned().zip(scales).collect());
    }

    let wants_least = policy == AspectRatio::NotLarger;
    let shared = scales.reduce(|a, b| {
        let (left, right) = (a.outputs * b.inputs, b.outputs * a.inputs);
        let a_wins = if wants_least { left.lt(right) } else { left.gt(right) };
        Scale {
            outputs: a.outputs.where_true(a_wins, b.outputs),
            inputs: a.inputs.where_true(a_wins, b.inputs),
            candidates: [a.candidates, b.candidates].concat(),
        }
    });
    let shared = shared.expect("there are sizes");
    let length = |input: &Dim| {
        let rounded =
            |(above, below): &(Dim, Dim)| (input * above * 2 + below).floor_div(below * 2);
        let pick = |a: Dim, b: Dim| if wants_least { a.least(b) } else { a.greatest(b) };
        shared.candidates.iter().map(rounded).reduce(pick).unwrap_or_default()
    };
    Ok(inputs.iter().map(|input| (length(input), shared.clone())).collect())
}

/// The first convergent of `scale` that is the same f32. Files hold scales as f32, and 0.7 of 10
/// elements should be 7 although that f32 is a little less.
fn fraction(scale: f64) -> Result<(i64, i64)> {
    const LIMIT: f64 = (1 << 24) as f64;
    ensure!(
        (1.0 / LIMIT..=LIMIT).contains(&scale),
        "a scale must lie between 2^-24 and 2^24, got {scale}"
    );
    // Euclid's algorithm on the f32, which is a whole number of these units.
    let (mut dividend, mut divisor) =
        ((f64::from(scale as f32) * MAX_ELEMENTS as f64) as i128, i128::from(MAX_ELEMENTS));
    let (mut last, mut next) = ((0, 1), (1, 0));
    while (next.0 as f64 / next.1 as f64) as f32 != scale as f32 {
        let whole = (dividend / divisor) as i64;
        (dividend, divisor) = (divisor, dividend % divisor);
        (last, next) = (next, (whole * next.0 + last.0, whole * next.1 + last.1));
    }
    Ok(next)
}
