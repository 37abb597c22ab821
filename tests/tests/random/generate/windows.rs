//! Steps that slide windows along axes.

use gradfuse::{Dim, Type};
use itertools::{Itertools, chain, izip};

use super::{Named, Sketch, list};

fn each(sketch: &mut Sketch, count: usize, choices: &[i64]) -> Vec<i64> {
    // Real layers mostly treat all axes alike.
    let (alike, is_alike) = (sketch.choose(choices), !sketch.one_in(3));
    (0..count).map(|_| if is_alike { alike } else { sketch.choose(choices) }).collect()
}

fn sizes(sketch: &mut Sketch, count: usize) -> Vec<i64> {
    each(sketch, count, &[1, 2, 3, 3, 3, 4, 5])
}

fn steps_and_dilations(sketch: &mut Sketch, count: usize) -> [Vec<i64>; 2] {
    [each(sketch, count, &[1, 1, 1, 2, 2, 3]), each(sketch, count, &[1, 1, 1, 1, 2])]
}

pub fn unfold(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.any(1)?;
    let axes = sketch.axes(x.rank());
    let [steps, dilations] = steps_and_dilations(sketch, axes.len()).map(list);
    let sizes = list(sizes(sketch, axes.len()));
    sketch.assign(format!("unfold({x}, {}, {sizes}, {steps}, {dilations})", list(axes)))
}

pub fn overlap_add(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.numbers(2)?;
    let mut axes = sketch.axes(x.rank() - 1);
    axes.truncate(x.rank() / 2);
    let [steps, dilations] = steps_and_dilations(sketch, axes.len());
    let taps = &x.ty.shape[x.rank() - axes.len()..];
    let lengths = izip!(&axes, taps, &steps, &dilations).map(|(&axis, taps, &step, &dilation)| {
        (&x.ty.shape[axis] - 1) * step + (taps - 1) * dilation + 1 + sketch.random.i64(0..step)
    });
    let (lengths, [steps, dilations]) = (list(lengths), [steps, dilations].map(list));
    sketch.assign(format!("overlap_add({x}, {}, {lengths}, {steps}, {dilations})", list(axes)))
}

/// The options that convolutions and pools share.
fn sliding(sketch: &mut Sketch, axes: usize) -> String {
    let [strides, dilations] = steps_and_dilations(sketch, axes).map(list);
    let padding = if sketch.one_in(4) {
        format!("auto_pad=\"{}\"", sketch.word("VALID SAME_UPPER SAME_LOWER"))
    } else {
        format!("pads={}", list(each(sketch, 2 * axes, &[0, 1, 1, 2])))
    };
    format!("strides={strides}, dilations={dilations}, {padding}")
}

pub fn conv(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.numbers(3)?;
    let (channels, axes) = (&x.ty.shape[1], x.rank() - 2);
    let known = channels.as_constant().unwrap_or(1).max(1);
    let group = sketch.choose(&[1, 1, 1, known, known, 2, 4]);
    let members = channels.exact_div(&group.into())?;
    let made = if group > 1 && sketch.one_in(2) { 1 } else { sketch.length_up_to(65) };
    let op = sketch.word("conv conv conv_transpose");
    let leading = match op {
        "conv" => [(made * group).into(), members],
        _ => [channels.clone(), made.into()],
    };
    let taps = sizes(sketch, axes).into_iter().map(Dim::from);
    let filters = sketch.tensor(Type::new(x.dtype(), chain(leading, taps)))?;
    let bias = match sketch.one_in(2) {
        true => sketch.tensor(Type::new(x.dtype(), [made * group]))?.name,
        false => "_".into(),
    };
    let options = sliding(sketch, axes);
    sketch.assign(format!("{op}({x}, {filters}, {bias}, {options}, group={group})"))
}

pub fn pool(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.numbers(3)?;
    let axes = x.rank() - 2;
    // Such large windows are reduced one axis after another.
    let (sizes, options) = match axes == 2 && sketch.one_in(3) {
        true => (list(each(sketch, axes, &[5, 6, 7])), "auto_pad=\"SAME_UPPER\"".into()),
        false => (list(sizes(sketch, axes)), sliding(sketch, axes)),
    };
    let arguments = format!("{x}, {sizes}, {options}, ceil_mode={}", sketch.one_in(3));
    let flag = sketch.one_in(3);
    if sketch.one_in(2) {
        return sketch.assign(format!("average_pool({arguments}, count_include_pad={flag})"));
    }
    sketch
        .assign_all(1 + usize::from(flag), format!("max_pool({arguments}, indices={flag})"))?
        .pop()
}

pub fn resize(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.floats(1)?;
    let axes = sketch.axes(x.rank()).into_iter().take(2).collect_vec();
    let target = match sketch.one_in(2) {
        true => format!("sizes={}", list(axes.iter().map(|_| sketch.length()))),
        false => format!("scales={}", list(axes.iter().map(|_| sketch.word("0.5 0.7 1.5 2 2 3")))),
    };
    let mode = sketch.word("nearest nearest linear linear cubic");
    let grid = sketch.word("half_pixel pytorch_half_pixel align_corners asymmetric");
    let options = format!("mode=\"{mode}\", coordinate_transformation_mode=\"{grid}\"");
    let antialias = mode != "nearest" && sketch.one_in(5);
    let axes = list(axes);
    sketch.assign(format!("resize({x}, {target}, axes={axes}, {options}, antialias={antialias})"))
}
