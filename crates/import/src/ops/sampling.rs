//! Sampling an image at the points of a grid, whose coordinates run from -1 to 1.

use gradfuse_ir::{DType, Dim, Result, Tracer, Window, ensure, invalid};
use itertools::{Itertools, chain};

use super::{along, composite};

/// The coefficient of Keys's cubic.
const CUBIC: f64 = -0.75;

/// A volume has 64 cubic taps for each point, and more axes would flood the graph.
const MOST_AXES: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum Padding {
    Zeros,
    Border,
    Reflection,
}

/// One axis of the image.
struct Axis {
    length: Dim,
    padding: Padding,
    aligns_corners: bool,
}

pub fn grid_sample<'b>(
    [x, grid]: [Tracer<'b>; 2],
    mode: &str,
    padding: &str,
    aligns_corners: bool,
) -> Result<Tracer<'b>> {
    let (shape, rank) = (x.shape(), x.rank().saturating_sub(2));
    let fits =
        (1..=MOST_AXES).contains(&rank) && grid.rank() == x.rank() && grid.dtype().is_float();
    ensure!(
        fits,
        "expected an image of 1 to {MOST_AXES} axes and its grid, got {} and {}",
        x.ty(),
        grid.ty()
    );
    let padding = match padding {
        "zeros" => Padding::Zeros,
        "border" => Padding::Border,
        "reflection" => Padding::Reflection,
        other => return Err(invalid!("`padding_mode` cannot be {other:?}")),
    };
    let places = &grid.shape()[1..=rank];
    let wanted = chain!([&shape[0]], places).cloned().chain([rank.into()]).collect_vec();
    let points =
        grid.conform(&wanted, "the grid must have a coordinate for each axis of each image")?;
    let dtype = if x.dtype() == DType::F64 { DType::F64 } else { grid.dtype().arithmetic() };
    let points = points.cast(dtype).reshape(&[
        shape[0].clone(),
        1.into(),
        places.iter().product(),
        rank.into(),
    ]);

    let mut taps = Vec::new();
    for (at, length) in shape[2..].iter().enumerate() {
        let coordinate = points.slice_axis(3, Window::contiguous(rank - 1 - at, 1)).squeeze(&[3]);
        taps.push(Axis { length: length.clone(), padding, aligns_corners }.taps(coordinate, mode)?);
    }
    let pixels =
        x.cast(dtype).reshape(&[shape[0].clone(), shape[1].clone(), shape[2..].iter().product()]);
    let terms = taps.into_iter().multi_cartesian_product().map(|taps| {
        let joined = taps.into_iter().zip(&shape[2..]).reduce(|(outer, _), (inner, length)| {
            (
                Tap {
                    at: outer.at * length + inner.at,
                    weight: outer.weight * inner.weight,
                    counts: outer.counts & inner.counts,
                },
                length,
            )
        });
        let (Tap { at, weight, counts }, _) = joined.expect("an image has axes");
        pixels.gather(at, 2).where_true(counts, 0.0) * weight
    });
    let y = terms.reduce(|sum, term| sum + term).expect("a point has taps");
    Ok(y.reshape(&[&shape[..2], places].concat()).cast(x.dtype()))
}

#[derive(Clone, Copy)]
struct Tap<'b> {
    at: Tracer<'b>,
    weight: Tracer<'b>,
    /// False where it lies on the zeros around the image.
    counts: Tracer<'b>,
}

impl Axis {
    fn taps<'b>(&self, coordinate: Tracer<'b>, mode: &str) -> Result<Vec<Tap<'b>>> {
        let position = match self.aligns_corners {
            true => (coordinate + 1.0) * 0.5 * &(&self.length - 1),
            false => ((coordinate + 1.0) * &self.length - 1.0) * 0.5,
        };
        let is_cubic = mode.ends_with("cubic");
        let position = if is_cubic { position } else { self.padded(position) };
        let (below, one) = (position.floor(), position.builder().scalar(1.0, position.dtype()));
        let t = position - below;
        let near = |d: Tracer<'b>| (d * (CUBIC + 2.0) - (CUBIC + 3.0)) * d * d + 1.0;
        let far = |d: Tracer<'b>| (((d - 5.0) * d + 8.0) * d - 4.0) * CUBIC;
        let (first, weights) = match mode {
            "nearest" => (composite("round", &[position])?, vec![one]),
            "linear" | "bilinear" => (below, vec![1.0 - t, t]),
            "cubic" | "bicubic" => {
                (below - 1.0, vec![far(t + 1.0), near(t), near(1.0 - t), far(2.0 - t)])
            }
            other => {
                return Err(invalid!("`mode` must be nearest, linear or cubic, got {other:?}"));
            }
        };
        let tap = |(weight, offset): (Tracer<'b>, u8)| {
            let at = first + f64::from(offset);
            let at = if is_cubic { self.padded(at) } else { at }.cast(DType::I64);
            Tap { at, weight, counts: at.ge(0) & at.lt(&self.length) }
        };
        Ok(weights.into_iter().zip(0..).map(tap).collect())
    }

    /// Where a position outside the image takes its value from.
    fn padded<'b>(&self, position: Tracer<'b>) -> Tracer<'b> {
        let last = &self.length - 1;
        let reflected = || {
            let (margin, span) =
                if self.aligns_corners { (0.0, &last) } else { (0.5, &self.length) };
            let within = (position + margin).abs().fmod(&(span * 2).greatest(1));
            -(within - span).abs() + span - margin
        };
        match self.padding {
            Padding::Zeros => position,
            Padding::Border => position.max(0.0).min(&last),
            Padding::Reflection => reflected().max(0.0).min(&last),
        }
    }
}

/// The grid that the matrices `theta` make of the points of images of this `size`.
pub fn affine_grid<'b>(
    theta: Tracer<'b>,
    size: &[Dim],
    aligns_corners: bool,
) -> Result<Tracer<'b>> {
    ensure!(matches!(size.len(), 4 | 5), "expected the size of an image or a volume, got {size:?}");
    let (rank, builder) = (size.len() - 2, theta.builder());
    let theta = theta
        .conform(&[size[0].clone(), rank.into(), (rank + 1).into()], "theta must fit the size")?;
    let column = |at: usize| {
        let own = theta.slice_axis(2, Window::contiguous(at, 1)).squeeze(&[2]);
        own.unsqueeze(&(1..=rank).collect_vec())
    };
    let terms = size[2..].iter().enumerate().map(|(axis, length)| {
        let twice = builder.iota(length, theta.dtype()) * 2.0;
        let scaled =
            if aligns_corners { twice / &(length - 1).greatest(1) } else { (twice + 1.0) / length };
        along(scaled - 1.0, 1 + axis, rank + 2) * column(rank - 1 - axis)
    });
    Ok(terms.fold(column(rank), |sum, term| sum + term))
}
