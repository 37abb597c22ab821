//! The five norms. They differ only in the axes that their statistics cover.

use itertools::Itertools;

use super::{Call, Definition};
use crate::{DType, Dim, Result, Shape, Tracer, Window, ensure, invalid};

pub(super) const DEFINITIONS: &[Definition] = &[
    Definition {
        name: "layer_norm",
        operands: &["x", "scale?", "bias?"],
        attributes: &["axis", "epsilon", "statistics"],
        define: |call| trailing_norm(call, true),
    },
    Definition {
        name: "rms_norm",
        operands: &["x", "scale?", "bias?"],
        attributes: &["axis", "epsilon"],
        define: |call| trailing_norm(call, false),
    },
    Definition {
        name: "group_norm",
        operands: &["x", "scale?", "bias?"],
        attributes: &["groups", "channels_last", "epsilon"],
        define: group_norm,
    },
    Definition {
        name: "instance_norm",
        operands: &["x", "scale?", "bias?"],
        attributes: &["channels_last", "epsilon"],
        define: instance_norm,
    },
    Definition {
        name: "batch_norm",
        operands: &["x", "scale?", "bias?", "mean?", "variance?"],
        attributes: &["training", "momentum", "unbiased", "channels_last", "epsilon"],
        define: batch_norm,
    },
];

struct Moments<'b> {
    mean: Option<Tracer<'b>>,
    centred: Tracer<'b>,
    variance: Tracer<'b>,
}

impl<'b> Moments<'b> {
    /// Two passes, since `E[x²] - E[x]²` cancels. The moments of no elements are 0, not NaN.
    ///
    /// A row that may be constant is shifted by its first element, so that its mean is exact. An
    /// outlier there costs the rest some digits, so other rows are shifted only if they were widened.
    fn over(call: &Call, x: Tracer<'b>, axes: &[usize], centre: bool) -> Result<Self> {
        let has_spare_digits = call.operand("x")?.dtype() != x.dtype();
        let average = |x: Tracer<'b>| x.sum(axes) / &x.count(axes).greatest(1);
        let mean = centre.then(|| {
            let mut shift = element(x, axes, 0);
            if !has_spare_digits {
                shift = shift.where_true((shift - element(x, axes, 1)).abs().le(0.0), 0.0);
            }
            let shift = shift.stop_gradient();
            // In this order, x86 loads `x` as an operand of the subtraction.
            shift - average(shift - x)
        });
        let centred = mean.map_or(x, |mean| x - mean);
        Ok(Self { mean, centred, variance: average(centred * centred) })
    }

    fn inverse_deviation(&self, call: &Call) -> Result<Tracer<'b>> {
        let epsilon = call.get::<f64>("epsilon")?.unwrap_or(1e-5);
        ensure!(epsilon >= 0.0, "`epsilon` must not be negative, got {epsilon}");
        Ok(1.0 / (self.variance + epsilon).sqrt())
    }

    /// A scale for each channel joins the inverse deviation first. Where both are constant along
    /// an axis, the gradient then sums along it once, not once for each.
    fn normalize(&self, call: &Call<'_, 'b>, parameters: &Parameters) -> Result<Tracer<'b>> {
        let (x, factor) = (call.operand("x")?, self.inverse_deviation(call)?);
        let scaled = match (parameters.read(call, "scale")?, parameters) {
            (Some(scale), Parameters::PerChannel(_)) => self.centred * (factor * scale),
            (Some(scale), Parameters::Broadcast(_)) => self.centred * factor * scale,
            (None, _) => self.centred * factor,
        };
        let y = parameters.read(call, "bias")?.map_or(scaled, |bias| scaled + bias);
        Ok(y.reshape(&x.shape()).cast(x.dtype()))
    }
}

/// An element of each row: near `position` on the last of `axes`, and first on the others. An empty
/// row gives 0.
fn element<'b>(x: Tracer<'b>, axes: &[usize], position: i64) -> Tracer<'b> {
    let mut taken = x.shape().iter().map(|length| Window::contiguous(0, length)).collect_vec();
    let mut placed = taken.clone();
    for &axis in axes {
        let length = taken[axis].length.clone();
        let start = if axes.last() == Some(&axis) { position } else { 0 };
        taken[axis] = Window::contiguous((&length - 1).least(start).greatest(0), length.least(1));
        placed[axis].length = 1.into();
    }
    x.slice(taken).pad(placed, 0.0)
}

/// How a scale, a bias or a running statistic lines up with the data.
enum Parameters {
    /// A vector with one entry a channel, viewed with this shape.
    PerChannel(Shape),
    /// Anything that broadcasts to this shape.
    Broadcast(Shape),
}

impl Parameters {
    fn along(shape: &[Dim], axes: &[usize]) -> Self {
        let kept = |(axis, length): (usize, &Dim)| {
            if axes.contains(&axis) { length.clone() } else { 1.into() }
        };
        Self::PerChannel(shape.iter().enumerate().map(kept).collect())
    }

    fn read<'b>(&self, call: &Call<'_, 'b>, name: &str) -> Result<Option<Tracer<'b>>> {
        if call.optional(name).is_none() {
            return Ok(None);
        }
        let (given, x) = (call.floats(name)?, call.operand("x")?.ty());
        let viewed = match self {
            Self::PerChannel(view) => {
                let reason = format!("the {name} must have one entry for each channel of {x}");
                given.conform(&[view.iter().product()], &reason)?.reshape(view)
            }
            Self::Broadcast(shape) => {
                let reason = format!("the {name} {} must broadcast to {x}", given.ty());
                let aligned = given.with_rank(shape.len());
                ensure!(aligned.rank() == shape.len(), "{reason}");
                let lengths = aligned.shape().into_iter().zip(shape);
                let wanted = lengths.map(|(own, full)| if own.is(1) { own } else { full.clone() });
                aligned.conform(&wanted.collect_vec(), &reason)?
            }
        };
        Ok(Some(viewed.cast(x.dtype.arithmetic())))
    }
}

fn widened_data<'b>(call: &Call<'_, 'b>) -> Result<Tracer<'b>> {
    call.floats("x").map(|x| x.cast(x.dtype().arithmetic()))
}

fn channel_axis(call: &Call, x: Tracer) -> Result<usize> {
    ensure!(x.rank() >= 2, "expected a batch axis and a channel axis, got {}", x.ty());
    Ok(if call.flag("channels_last")? { x.rank() - 1 } else { 1 })
}

fn trailing_norm<'b>(call: &Call<'_, 'b>, centre: bool) -> Result<Vec<Tracer<'b>>> {
    let x = widened_data(call)?;
    let axes = (call.axis("axis", -1, x.rank())?..x.rank()).collect_vec();
    let moments = Moments::over(call, x, &axes, centre)?;
    let mut results = vec![moments.normalize(call, &Parameters::Broadcast(x.shape()))?];
    if call.flag("statistics")? {
        results.extend(moments.mean.into_iter().chain([moments.inverse_deviation(call)?]));
    }
    Ok(results)
}

fn group_norm<'b>(call: &Call<'_, 'b>) -> Result<Vec<Tracer<'b>>> {
    let x = widened_data(call)?;
    let axis = channel_axis(call, x)?;
    let groups = call.get::<i64>("groups")?.ok_or_else(|| invalid!("`groups` is missing"))?;
    ensure!(groups > 0, "`groups` must be positive, got {groups}");
    let mut shape = x.shape();
    let (channels, members) = (shape[axis].clone(), shape[axis].floor_div(groups));
    let reason = format!("{groups} groups must divide the {channels} channels with no remainder");
    x.builder().require(&channels.modulo(groups), &0.into(), reason)?;
    shape.splice(axis..=axis, [groups.into(), members]);

    let axes = (1..shape.len()).filter(|&other| other != axis).collect_vec();
    let moments = Moments::over(call, x.reshape(&shape), &axes, true)?;
    let parameters = Parameters::along(&shape, &[axis, axis + 1]);
    Ok(vec![moments.normalize(call, &parameters)?])
}

fn instance_norm<'b>(call: &Call<'_, 'b>) -> Result<Vec<Tracer<'b>>> {
    let x = widened_data(call)?;
    let axis = channel_axis(call, x)?;
    let moments =
        Moments::over(call, x, &(1..x.rank()).filter(|&other| other != axis).collect_vec(), true)?;
    Ok(vec![moments.normalize(call, &Parameters::along(&x.shape(), &[axis]))?])
}

fn batch_norm<'b>(call: &Call<'_, 'b>) -> Result<Vec<Tracer<'b>>> {
    let x = widened_data(call)?;
    let axis = channel_axis(call, x)?;
    let parameters = Parameters::along(&x.shape(), &[axis]);
    let running = match (parameters.read(call, "mean")?, parameters.read(call, "variance")?) {
        (Some(mean), Some(variance)) => Some((mean, variance)),
        (None, None) => None,
        _ => return Err(invalid!("the running mean and variance must be given together")),
    };
    if !call.flag("training")? {
        let (mean, variance) = running
            .ok_or_else(|| invalid!("without `training`, the mean and variance are needed"))?;
        let moments = Moments { mean: Some(mean), centred: x - mean, variance };
        return Ok(vec![moments.normalize(call, &parameters)?]);
    }

    let axes = (0..x.rank()).filter(|&other| other != axis).collect_vec();
    let moments = Moments::over(call, x, &axes, true)?;
    let mut results = vec![moments.normalize(call, &parameters)?];
    if let Some(((old_mean, old_variance), mean)) = running.zip(moments.mean) {
        let count = x.count(&axes);
        let mut variance = moments.variance;
        if call.flag("unbiased")? {
            variance = variance * &count / &(&count - 1).greatest(1);
        }
        let momentum = call.get::<f64>("momentum")?.unwrap_or(0.9);
        let is_empty = x.builder().dim(count, DType::I64).eq(0);
        for (name, old, new) in [("mean", old_mean, mean), ("variance", old_variance, variance)] {
            let updated = (old * momentum + new * (1.0 - momentum)).unless(is_empty, old);
            let given = call.operand(name)?;
            results.push(updated.reshape(&given.shape()).cast(given.dtype()));
        }
    }
    Ok(results)
}
