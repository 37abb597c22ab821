//! A recognizer's graph in one form: from a batch of signals to f32 logits.

use gradfuse_compiler::{Bindings, Builder, DType, Dim, Model, Result, Tensor, Tensors, Type};
use itertools::{Itertools, chain};

use crate::media::{MediaFlags, Medium, Signal};

pub const SIGNALS: &str = "gradfuse/signals";
/// How much of each signal is not padding.
pub const LENGTHS: &str = "gradfuse/lengths";
/// `[batch, frames, classes]`
pub const LOGITS: &str = "gradfuse/logits";

pub struct Network {
    pub model: Model,
    pub medium: Medium,
    pub classes: usize,
    /// If the model takes no other.
    pub batch: Option<usize>,
    signals: Type,
    frames: Dim,
}

impl Network {
    pub fn new(original: &Model, flags: &MediaFlags) -> Result<Self> {
        let (medium, order) = Medium::of(signal_type(original)?, flags)?;
        let mut heights = Bindings::new();
        if let Medium::Picture(picture) = &medium {
            let height = signal_type(original)?.shape[order[2]].as_symbol();
            heights.extend(height.map(|name| (name.clone(), picture.height as i64)));
        }
        let original = original.with_dims(&heights)?.without_final_softmax()?;
        let model = in_one_form(&original, &order)?;
        let graph = model.graph();
        let signals = signal_type(&model)?.clone();
        let logits =
            graph.outputs().map(|(_, value)| graph.ty(value)).next().expect("it was added");
        let fixed = |dim: &Dim| dim.as_constant().map(|length| length as usize);
        let classes = fixed(&logits.shape[2]).expect("that axis was chosen for it");
        let (batch, frames) = (fixed(&signals.shape[0]), logits.shape[1].clone());
        Ok(Self { model, medium, classes, batch, signals, frames })
    }

    /// The frames of logits that a signal of this length gives.
    pub fn frames(&self, length: usize) -> usize {
        let time = self.signals.shape.last().and_then(Dim::as_symbol);
        let lengths = time.map(|name| (name.clone(), length as i64)).into_iter().collect();
        self.frames.evaluate(&lengths).and_then(|it| it.try_into().ok()).unwrap_or(0)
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
            (LENGTHS.into(), counts(batch.iter().map(|signal| signal.length).collect())?),
        ]))
    }
}

pub fn counts(values: Vec<usize>) -> Result<Tensor> {
    Tensor::from_values(DType::I64, &[values.len()], values.into_iter().map(|it| it as i64))
}

fn signal_type(model: &Model) -> Result<&Type> {
    let mut types = model.graph().inputs().map(|(_, value)| model.graph().ty(value));
    types.find(|ty| ty.dtype.is_float()).ok_or_else(|| invalid!("the model has no input of floats"))
}

/// `order` has the axes of the model's input in the order of ours.
fn in_one_form(model: &Model, order: &[usize]) -> Result<Model> {
    let (graph, builder, own) = (model.graph(), Builder::new(), signal_type(model)?);
    let shape = order.iter().map(|&axis| own.shape[axis].clone()).collect_vec();
    let (batch, time) = (&shape[0], &shape[shape.len() - 1]);
    let signals = builder.input(SIGNALS, Type::new(DType::F32, shape.clone()));
    let lengths = builder.input(LENGTHS, Type::new(DType::I64, [batch.clone()]));
    let inverse = (0..order.len()).sorted_by_key(|&axis| order[axis]).collect_vec();
    let mut signals = Some(signals.cast(own.dtype).transpose(&inverse));
    let arguments = graph.inputs().map(|(name, value)| {
        let ty = graph.ty(value);
        let argument = signals.take_if(|_| ty == own).or_else(|| match ty.rank() {
            _ if ty.dtype.is_float() => None,
            1 => Some(lengths),
            2 => Some(builder.iota(time.clone(), DType::I64).lt(lengths.unsqueeze(&[1]))),
            _ => None,
        });
        let unknown = || invalid!("input `{name}` is neither the signal, its mask nor its length");
        Ok(argument.ok_or_else(unknown)?.cast(ty.dtype))
    });
    let arguments: Vec<_> = arguments.collect::<Result<_>>()?;
    let outputs = builder.inline(graph, &arguments)?;
    let logits = outputs.into_iter().find(|it| it.rank() == 3 && it.dtype().is_float());
    let logits = logits.ok_or_else(|| invalid!("no output is logits, [batch, frames, classes]"))?;
    builder.output(LOGITS, logits.transpose(&logit_axes(&logits.ty(), batch)?).cast(DType::F32));
    Model::from_graph(builder.finish()?)
}

/// The axes of the batch, the frames and the classes.
fn logit_axes(logits: &Type, batch: &Dim) -> Result<Vec<usize>> {
    let fits = |axes: &Vec<usize>| {
        logits.shape[axes[0]] == *batch && logits.shape[axes[2]].as_constant().is_some()
    };
    let found = [vec![0, 1, 2], vec![1, 0, 2], vec![0, 2, 1]].into_iter().find(fits);
    found.ok_or_else(|| invalid!("expected logits [{batch}, frames, classes], got {logits}"))
}
