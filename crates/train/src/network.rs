//! A recognizer's graph in one form: from a batch of signals to f32 logits.

use clap::Args;
use gradfuse_compiler::{Bindings, Builder, DType, Dim, Model, Result, Tensor, Tensors, Type};
use itertools::{Itertools, chain};

use crate::learning::Learning;
use crate::media::{MediaFlags, Medium, Signal, Surroundings};

pub const SIGNALS: &str = "gradfuse/signals";
/// How much of each signal is not padding.
pub const LENGTHS: &str = "gradfuse/lengths";
/// `[batch, frames, classes]`
pub const LOGITS: &str = "gradfuse/logits";

#[derive(Args)]
pub struct NetworkFlags {
    /// The axis of the model's output that holds the classes [default: the one that its last layer
    /// or the alphabet's size shows]
    #[arg(long, value_name = "AXIS", value_parser = clap::value_parser!(u8).range(1..=2))]
    class_axis: Option<u8>,
    #[command(flatten)]
    pub media: MediaFlags,
}

/// The ways to tell the classes from the frames where both are fixed, the surest first.
struct ClassAxis<'a> {
    asked: Option<usize>,
    of_last_layer: Option<usize>,
    suits_alphabet: &'a dyn Fn(usize) -> bool,
}

pub struct Network {
    pub model: Model,
    pub medium: Medium,
    pub classes: usize,
    /// If the model takes no other.
    pub batch: Option<usize>,
    signals: Type,
    frames: Dim,
    /// The elements of each value that grows with the batch or the signals.
    sizes: Vec<Dim>,
    /// Whether the model is told how much of a signal is padding.
    has_mask: bool,
}

impl Network {
    /// `suits_alphabet` tells whether the alphabet could be that of so many classes.
    pub fn new(
        original: &Model,
        flags: &NetworkFlags,
        surroundings: &Surroundings,
        suits_alphabet: &dyn Fn(usize) -> bool,
    ) -> Result<Self> {
        let (medium, order) = Medium::of(signal(original)?, &flags.media, surroundings)?;
        let (asked, of_last_layer) = (flags.class_axis.map(usize::from), original.class_axis());
        let mut heights = Bindings::new();
        if let Medium::Picture(picture) = &medium {
            let height = signal_type(original)?.shape[order[2]].as_symbol();
            heights.extend(height.map(|name| (name.clone(), picture.height as i64)));
        }
        let original = original.with_dims(&heights)?.without_final_softmax()?;
        let model =
            in_one_form(&original, &order, &ClassAxis { asked, of_last_layer, suits_alphabet })?;
        let graph = model.graph();
        let signals = signal_type(&model)?.clone();
        let logits =
            graph.outputs().map(|(_, value)| graph.ty(value)).next().expect("it was added");
        let fixed = |dim: &Dim| dim.as_constant().map(|length| length as usize);
        let classes = fixed(&logits.shape[2]).expect("that axis was chosen for it");
        let (batch, frames) = (fixed(&signals.shape[0]), logits.shape[1].clone());
        let has_mask = original.graph().inputs().len() > 1;
        let values =
            graph.node_ids().filter(|&id| !graph.op(id).is_view()).flat_map(|id| graph.results(id));
        let sizes = values
            .map(|it| graph.ty(it).elements())
            .filter(|it| it.as_constant().is_none())
            .collect();
        Ok(Self { model, medium, classes, batch, signals, frames, sizes, has_mask })
    }

    /// Refuses a signal in which there is nothing to read.
    pub fn check(&self, signal: &Signal, must_hold_text: bool) -> Result<()> {
        ensure!(!(must_hold_text && signal.is_blank), "{}", self.medium.blankness());
        ensure!(self.frames(signal.length) > 0, "it is too short to give any frames");
        Ok(())
    }

    /// The frames that count. Those that a mask hides from the model hold nothing of use.
    pub fn own_frames(&self, signal: &Signal) -> usize {
        let frames = self.frames(signal.length);
        match self.has_mask && !self.medium.is_image() {
            true => (frames * signal.filled).div_ceil(signal.length),
            false => frames,
        }
    }

    /// The frames of logits that a signal of this length gives.
    pub fn frames(&self, length: usize) -> usize {
        evaluated(&self.frames, &self.one_signal(length))
    }

    /// How many elements the graph's ops give for one signal of this length. The memory of a step
    /// grows with that.
    pub fn elements(&self, length: usize) -> usize {
        let lengths = self.one_signal(length);
        self.sizes.iter().fold(1, |sum, it| sum.saturating_add(evaluated(it, &lengths)))
    }

    fn one_signal(&self, length: usize) -> Bindings {
        let axes =
            [(&self.signals.shape[0], 1), (&self.signals.shape[self.signals.rank() - 1], length)];
        axes.into_iter()
            .filter_map(|(dim, it)| Some((dim.as_symbol()?.clone(), it as i64)))
            .collect()
    }

    /// Pads the signals with zeros to the longest, and repeats them to fill a fixed batch.
    pub fn inputs(&self, signals: &[Signal]) -> Result<Tensors> {
        let longest = signals.iter().map(|signal| signal.length).max().unwrap_or(0);
        let batch = signals.iter().cycle().take(self.batch.unwrap_or(signals.len())).collect_vec();
        let mut bytes = Vec::new();
        for row in batch.iter().flat_map(|signal| signal.values.chunks(signal.length)) {
            bytes.extend(row.iter().flat_map(|value| value.to_le_bytes()));
            bytes.resize(bytes.len() + size_of::<f32>() * (longest - row.len()), 0);
        }
        let between = &self.signals.shape[1..self.signals.rank() - 1];
        let between = between.iter().filter_map(Dim::as_constant).map(|length| length as usize);
        let shape = chain!([batch.len()], between, [longest]).collect_vec();
        Ok(Tensors::from([
            (SIGNALS.into(), Tensor::from_bytes(DType::F32, &shape, bytes)?),
            (LENGTHS.into(), counts(batch.iter().map(|signal| signal.filled).collect())?),
        ]))
    }
}

fn evaluated(dim: &Dim, lengths: &Bindings) -> usize {
    dim.evaluate(lengths).and_then(|it| it.try_into().ok()).unwrap_or(0)
}

pub fn counts(values: Vec<usize>) -> Result<Tensor> {
    Tensor::from_values(DType::I64, &[values.len()], values.into_iter().map(|it| it as i64))
}

fn signal_type(model: &Model) -> Result<&Type> {
    Ok(signal(model)?.1)
}

fn signal(model: &Model) -> Result<(&str, &Type)> {
    let inputs = model.graph().inputs().filter(|(name, _)| !is_mask(name));
    let mut inputs = inputs.map(|(name, value)| (name, model.graph().ty(value)));
    inputs
        .find(|it| it.1.dtype.is_float())
        .ok_or_else(|| invalid!("the model has no input of floats"))
}

/// A mask of floats has only its name to tell it from the signal.
fn is_mask(name: &str) -> bool {
    name.to_ascii_lowercase().ends_with("mask")
}

/// `order` has the axes of the model's input in the order of ours.
fn in_one_form(model: &Model, order: &[usize], classes: &ClassAxis) -> Result<Model> {
    let (graph, builder, own) = (model.graph(), Builder::new(), signal_type(model)?);
    let shape = order.iter().map(|&axis| own.shape[axis].clone()).collect_vec();
    let (batch, time) = (&shape[0], &shape[shape.len() - 1]);
    let signals = builder.input(SIGNALS, Type::new(DType::F32, shape.clone()));
    let lengths = builder.input(LENGTHS, Type::new(DType::I64, [batch.clone()]));
    let inverse = (0..order.len()).sorted_by_key(|&axis| order[axis]).collect_vec();
    let mut signals = Some(signals.cast(own.dtype).transpose(&inverse));
    let times = || builder.iota(time.clone(), DType::I64);
    let arguments = graph.inputs().map(|(name, value)| {
        let ty = graph.ty(value);
        let argument =
            signals.take_if(|_| ty == own && !is_mask(name)).or_else(|| match ty.rank() {
                _ if ty.dtype.is_float() && !is_mask(name) => None,
                1 => Some(lengths),
                // That of fairseq and of PyTorch's attention is true for the padding.
                2 if name.ends_with("padding_mask") => Some(times().ge(lengths.unsqueeze(&[1]))),
                2 => Some(times().lt(lengths.unsqueeze(&[1]))),
                _ => None,
            });
        let unknown = || invalid!("input `{name}` is neither the signal, its mask nor its length");
        Ok(argument.ok_or_else(unknown)?.cast(ty.dtype))
    });
    let arguments: Vec<_> = arguments.collect::<Result<_>>()?;
    let outputs = builder.inline(graph, &arguments)?;
    let logits = outputs.into_iter().find(|it| it.rank() == 3 && it.dtype().is_float());
    let logits = logits.ok_or_else(|| invalid!("no output is logits, [batch, frames, classes]"))?;
    builder.output(
        LOGITS,
        logits.transpose(&logit_axes(&logits.ty(), batch, classes)?).cast(DType::F32),
    );
    Model::from_graph(builder.finish()?)
}

/// The axes of the batch, the frames and the classes.
fn logit_axes(logits: &Type, batch: &Dim, classes: &ClassAxis) -> Result<[usize; 3]> {
    let count = |axes: &[usize; 3]| logits.shape[axes[2]].as_constant().map(|it| it as usize);
    let is_asked = |axes: &[usize; 3]| classes.asked.is_none_or(|it| it == axes[2]);
    let fits = |axes: &[usize; 3]| logits.shape[axes[0]] == *batch && count(axes).is_some();
    let orders = [[0, 1, 2], [1, 0, 2], [0, 2, 1]].into_iter().filter(fits).filter(is_asked);
    let orders = orders.unique_by(|axes| axes[2]).collect_vec();
    let suits = |axes: &&[usize; 3]| count(axes).is_some_and(classes.suits_alphabet);
    let of_last_layer = orders.iter().find(|axes| classes.of_last_layer == Some(axes[2]));
    match (&orders[..], of_last_layer, &orders.iter().filter(suits).collect_vec()[..]) {
        ([], ..) => Err(invalid!("expected logits [{batch}, frames, classes], got {logits}")),
        (_, Some(&axes), _) | (_, _, &[&axes]) => Ok(axes),
        // If the alphabet suits neither axis, that is reported next.
        (&[axes, ..], _, []) => Ok(axes),
        _ => Err(invalid!(
            "either axis of its output {logits} could hold the classes; give --class-axis"
        )),
    }
}
