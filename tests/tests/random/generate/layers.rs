//! Steps that are whole layers: softmax, the norms, and the ops on labels.

use gradfuse::{DType, Dim, Type};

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

/// The labels of each of `batch`, with both lengths, for scores that have this many `classes`.
fn labelled(sketch: &mut Sketch, [batch, frames, room, classes]: [&Dim; 4]) -> Option<String> {
    let lattice = Type::new(DType::F32, [batch, frames, room].map(Dim::clone));
    (sketch.elements(&lattice) < 5000).then_some(())?;
    let labels = sketch.counts(&[batch.clone(), room.clone()], &(classes - 2))?;
    let batch = std::slice::from_ref(batch);
    let (frames, lengths) = (sketch.counts(batch, frames)?, sketch.counts(batch, room)?);
    let (blank, shift) = sketch.choose(&[(0, 1), (-1, 0)]);
    Some(format!("{labels} + {shift}, {frames}, {lengths}, blank={blank}"))
}

fn loss_options(sketch: &mut Sketch) -> String {
    format!(
        "reduction=\"{}\", zero_infinity={}, norm_by_times={}",
        sketch.word("none none sum mean"),
        sketch.one_in(2),
        !sketch.is_smooth && sketch.one_in(3)
    )
}

pub fn ctc(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.pick(|x| x.rank() == 3 && x.dtype().is_float())?;
    let (time_major, shape, room) = (sketch.one_in(3), x.shape(), sketch.length());
    let (batch, frames) = (&shape[usize::from(time_major)], &shape[usize::from(!time_major)]);
    let operands = format!(
        "{x}, {}, time_major={time_major}",
        labelled(sketch, [batch, frames, &room, &shape[2]])?
    );
    if !sketch.is_smooth && sketch.one_in(2) {
        return sketch.assign_all(2, format!("ctc_align({operands})"))?.pop();
    }
    let options = loss_options(sketch);
    sketch.assign(format!("ctc_loss({operands}, {options})"))
}

pub fn rnnt_loss(sketch: &mut Sketch) -> Option<Named> {
    let x = sketch.pick(|x| x.rank() == 3 && x.dtype().is_float())?;
    let (shape, room) = (x.shape(), Dim::from(sketch.random.i64(0..4)));
    let predicted = sketch.tensor(Type::new(x.dtype(), [&room + 1, shape[2].clone()]))?;
    let (operands, options) =
        (labelled(sketch, [&shape[0], &shape[1], &room, &shape[2]])?, loss_options(sketch));
    sketch.assign(format!("rnnt_loss({x}[:, :, None] + {predicted}, {operands}, {options})"))
}
