//! Runs branches and loops, and binds computed dims.

use std::rc::Rc;

use itertools::{Itertools, chain, izip};

use super::Interpreter;
use super::array::Array;
use crate::control::checked_size;
use crate::{Bindings, Control, Graph, Result, Results, Scalar, interrupt};

impl Interpreter<'_> {
    pub(super) fn control(
        &mut self,
        control: &Control,
        operands: Vec<Rc<Array>>,
    ) -> Result<Vec<Rc<Array>>> {
        let holds = |condition: &Array| condition.elements[0].is_true();
        let (values, results) = match control {
            Control::Size(name) => {
                let count = checked_size(name, operands[0].elements[0].as_i64())?;
                self.bindings.insert(name.clone(), count);
                return Ok(Vec::new());
            }
            Control::Seed => return Ok(vec![Array::filled(&[], Scalar::Int(self.seed))?.into()]),
            Control::If { branches, results } => {
                let branch = &branches[usize::from(!holds(&operands[0]))];
                (self.body(branch, self.bindings.clone(), &operands[1..])?, results)
            }
            Control::While { body, carries, results } => {
                let (mut condition, captured) = (operands[0].clone(), &operands[1 + carries..]);
                let (mut current, mut iterations) = (operands[1..1 + carries].to_vec(), Vec::new());
                while holds(&condition) {
                    interrupt::poll()?;
                    let mut bindings = self.bindings.clone();
                    results.bind(shapes(&current), &mut bindings)?;
                    current = self.body(body, bindings, &[&current, captured].concat())?;
                    condition = current.remove(0);
                    iterations
                        .extend(Some(current.split_off(*carries)).filter(|it| !it.is_empty()));
                }
                (
                    chain(rounded(&current, body)?, self.stacked(results, *carries, &iterations)?)
                        .collect(),
                    results,
                )
            }
        };
        results.bind(shapes(&values), &mut self.bindings)?;
        Ok(values)
    }

    /// A 16-bit float is rounded on its way in and out.
    fn body(
        &self,
        body: &Graph,
        bindings: Bindings,
        arguments: &[Rc<Array>],
    ) -> Result<Vec<Rc<Array>>> {
        let results = Self { bindings, ..*self }.run_checking(body, rounded(arguments, body)?)?;
        let outputs = izip!(results, body.outputs());
        outputs.map(|(array, (_, it))| Ok(array.rounded(body.ty(it).dtype)?.into())).collect()
    }

    fn stacked(
        &self,
        results: &Results,
        carries: usize,
        iterations: &[Vec<Rc<Array>>],
    ) -> Result<Vec<Rc<Array>>> {
        let stack = |position: usize| {
            let steps = iterations
                .iter()
                .map(|iteration| iteration[position - carries].clone())
                .collect_vec();
            let shape = results.stacked(position, shapes(&steps), &self.bindings)?;
            Ok(Array::collect(&shape, steps.iter().flat_map(|it| it.elements.clone()))?.into())
        };
        (carries..results.types.len()).map(stack).collect()
    }
}

fn shapes(arrays: &[Rc<Array>]) -> impl ExactSizeIterator<Item = &[usize]> {
    arrays.iter().map(|array| &array.shape[..])
}

/// As the first inputs of `body` hold them.
fn rounded(arguments: &[Rc<Array>], body: &Graph) -> Result<Vec<Rc<Array>>> {
    let inputs = izip!(arguments, body.inputs());
    inputs.map(|(array, (_, it))| Ok(array.rounded(body.ty(it).dtype)?.into())).collect()
}
