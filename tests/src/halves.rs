//! Checks a forward and a backward half against the gradient in one piece.

use gradfuse::{Model, Result, Tensor, Tensors};

use crate::{Case, compare};

/// `run` is how the halves are run. The whole gradient is interpreted.
pub fn check_halves(case: &Case, run: impl Fn(&Model, &Tensors) -> Result<Tensors>) -> Result<()> {
    let model = case.forward()?;
    let Some((of, wrt)) = case.derivatives().next() else { return Ok(()) };
    let whole = model.grad(of, &wrt, "grad_")?;
    let (forward, backward) = model.split(&[of], &wrt)?;
    let runs = case.runs();
    for lengths in [&runs[0], &runs[runs.len() - 1]] {
        let mut tensors = case.inputs(&whole, lengths)?;
        let wanted = whole.interpret(&tensors)?;
        // The whole gradient has no seed for a scalar.
        let seed = Tensor::from_values(wanted[of].dtype(), &[], [1.0])?;
        tensors.entry(format!("seed_{of}")).or_insert(seed);
        tensors.extend(run(&forward, &tensors)?);
        tensors.extend(run(&backward, &tensors)?);
        let got = wanted.keys().map(|name| (name.clone(), tensors[name].clone())).collect();
        compare(&got, &wanted, false).map_err(|error| error.context(format!("{lengths:?}")))?;
    }
    Ok(())
}
