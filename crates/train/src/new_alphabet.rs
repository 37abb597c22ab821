//! `--new-alphabet`: gives a model's last layer other classes.

use std::path::Path;

use gradfuse_compiler::{DType, Options, Result, Scalar, Tensor, Tensors};
use itertools::{Itertools, iproduct};

use crate::alphabet::AlphabetSource;
use crate::companions::Companions;
use crate::last_layer::class_weights;
use crate::recognizer::{Recognizer, RecognizerFlags};

pub struct Change {
    pub recognizer: Recognizer,
    /// For each weight of the last layer: 1 at the new classes and 0 at the others, in a shape that
    /// broadcasts to it. Empty if no class is new.
    pub new_classes: Tensors,
    /// Lines for the user.
    pub report: Vec<String>,
}

/// `labels` is the text of all samples. A character of theirs that the model has stays, even if the
/// file leaves it out.
pub fn apply(
    old: Recognizer,
    path: &Path,
    labels: &str,
    flags: &RecognizerFlags,
    options: &Options,
) -> Result<Change> {
    let source = AlphabetSource::read(path, &Companions::default())?;
    let listed = source.into_new_alphabet(&old.alphabet)?;
    let kept = listed.lacked_from(&old.alphabet, labels);
    let alphabet = listed.with_symbols(&kept);
    let origins = alphabet.origins_in(&old.alphabet);

    let stored = old.file.replaceable_weights();
    let layer = class_weights(old.network.model.graph());
    let layer = layer.filter(|all| all.iter().all(|it| stored.contains(it.name)));
    let layer = layer.ok_or_else(|| {
        invalid!("--new-alphabet: the model does not end in a product or a convolution with float weights")
    })?;
    let (mut weights, mut new_classes) = (Tensors::new(), Tensors::new());
    let added = origins.iter().filter(|it| it.is_none()).count();
    for weight in layer {
        weights.insert(weight.name.into(), rearranged(weight.tensor, weight.axis, &origins)?);
        let mut shape = vec![1; weight.tensor.shape().len()];
        shape[weight.axis] = origins.len();
        let marks = Tensor::from_values(DType::Bool, &shape, origins.iter().map(Option::is_none))?;
        new_classes.extend((added > 0).then(|| (weight.name.into(), marks)));
    }
    let (file, count) = (old.file.resized(&weights)?, origins.len());
    let network = flags.network(&file, &old.companions, options, &|it| it == count).flatten();
    let network = network.and_then(|it| {
        ensure!(it.classes == count, "it still gives {}", it.classes);
        Ok(it)
    });
    let network =
        network.map_err(|it| it.context("--new-alphabet: the model's graph fixes its classes"))?;

    let dropped = old.network.classes - origins.iter().flatten().unique().count();
    let mut report =
        vec![format!("{count} classes: {} kept, {added} new, {dropped} removed", count - added)];
    if !kept.is_empty() {
        let (shown, name) = (kept.iter().map(|it| format!("{it:?}")).join(", "), path.display());
        report.push(format!(
            "keeping {shown} after the classes of {name}, since the labels use them"
        ));
    }
    report.extend(
        alphabet
            .joined_letters()
            .next()
            .map(|it| format!("warning: a line such as `{it}` is one class")),
    );
    // The files that told the old alphabet are of no use beside the result.
    let preprocessor = old.companions.preprocessor(network.medium.is_image()).file();
    let yml = old.companions.yml.as_ref().map(|it| it.path.clone());
    let followed = preprocessor.into_iter().chain(yml).collect();
    let sources = [old.sources, vec![path.into()]].concat();
    let recognizer = Recognizer { file, network, alphabet, sources, followed, ..old };
    Ok(Change { recognizer, new_classes, report })
}

/// Each class takes the weights of its origin along `axis`. A new one takes the mean of all, and so
/// starts with a score that changes no reading.
fn rearranged(weight: &Tensor, axis: usize, origins: &[Option<usize>]) -> Result<Tensor> {
    let (mut shape, values) =
        (weight.shape().to_vec(), weight.values().map(Scalar::as_f64).collect_vec());
    let classes = std::mem::replace(&mut shape[axis], origins.len());
    let (outer, inner): (usize, usize) =
        (shape[..axis].iter().product(), shape[axis + 1..].iter().product());
    let old = |before: usize, class: usize, after: usize| {
        values[(before * classes + class) * inner + after]
    };
    let mean = |(before, after)| {
        (0..classes).map(|it| old(before, it, after)).sum::<f64>() / classes as f64
    };
    let means = iproduct!(0..outer, 0..inner).map(mean).collect_vec();
    let new = iproduct!(0..outer, origins, 0..inner).map(|(before, origin, after)| {
        origin.map_or(means[before * inner + after], |class| old(before, class, after))
    });
    Tensor::from_values(weight.dtype(), &shape, new)
}
