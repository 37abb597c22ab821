//! Steps that are whole layers: softmax, the norms and CTC.

use gradfuse::{Dim, Type};

use super::{Named, Sketch};

pub fn softmax(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.floats(1)?;
    let (op, axis) = (sketch.word("softmax log_softmax"), sketch.random.usize(..x.rank()));
    sketch.assign(format!("{op}({x}, {axis})"))
}

/// A scale and a bias, each of which may be left out.
fn parameters(sketch: &mut Sketch, x: &Named, shape: &[Dim]) -> Option<String> {
    let mut parameter = || match sketch.one_in(4) {
        true => Some("_".into()),
        false => sketch.tensor(Type::new(x.dtype(), shape.to_vec())).map(|it| it.name),
    };
    Some(format!("{}, {}", parameter()?, parameter()?))
}

pub fn norm(sketch: &mut Sketch) -> Option<Named> {
    let op = sketch.word("layer_norm rms_norm group_norm instance_norm batch_norm");
    let x = sketch.floats(1)?;
    if let "layer_norm" | "rms_norm" = op {
        let axis = sketch.random.usize(..x.rank()).max(sketch.random.usize(..x.rank()));
        let parameters = parameters(sketch, &x, &x.ty.shape[axis..])?;
        return sketch.assign(format!("{op}({x}, {parameters}, axis={axis})"));
    }
    let is_last = sketch.one_in(2);
    let channels = [x.ty.shape.get(if is_last { x.rank() - 1 } else { 1 })?.clone()];
    let call = format!("{op}({x}, {}", parameters(sketch, &x, &channels)?);
    let layout = format!("channels_last={is_last}");
    match op {
        "group_norm" => {
            let groups = sketch.word("1 2 3 4 8");
            sketch.assign(format!("{call}, groups={groups}, {layout})"))
        }
        "batch_norm" => {
            let (running, training) = (Type::new(x.dtype(), channels), sketch.one_in(2));
            let (mean, variance) = (sketch.tensor(running.clone())?, sketch.tensor(running)?);
            let call = format!("{call}, {mean}, abs({variance}), training={training}, {layout})");
            sketch.assign_all(if training { 3 } else { 1 }, call)?.into_iter().next()
        }
        _ => sketch.assign(format!("{call}, {layout})")),
    }
}

pub fn ctc_loss(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.pick(|x| x.rank() == 3 && x.dtype().is_float())?;
    let (time_major, shape) = (sketch.one_in(3), x.shape());
    let (batch, frames) = (&shape[usize::from(time_major)], &shape[usize::from(!time_major)]);
    let room = sketch.length();
    (sketch.elements(&Type::new(x.dtype(), [batch, frames, &room].map(Dim::clone))) < 5000)
        .then_some(())?;
    let labels = sketch.counts(&[batch.clone(), room.clone()], &(&shape[2] - 2))?;
    let batch = std::slice::from_ref(batch);
    let frames = sketch.counts(batch, frames)?;
    let lengths = sketch.counts(batch, &room)?;
    let (blank, shift) = sketch.choose(&[(0, 1), (-1, 0)]);
    let options = format!(
        "blank={blank}, time_major={time_major}, reduction=\"{}\", zero_infinity={}, norm_by_times={}",
        sketch.word("none none sum mean"),
        sketch.one_in(2),
        !sketch.is_smooth && sketch.one_in(3)
    );
    sketch.assign(format!("ctc_loss({x}, {labels} + {shift}, {frames}, {lengths}, {options})"))
}
