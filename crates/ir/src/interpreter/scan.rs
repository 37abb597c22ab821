//! Runs a scan's body for one sample and one step at a time.

use std::rc::Rc;

use itertools::{Itertools, chain};

use super::Interpreter;
use super::array::Array;
use crate::{Result, Scalar, Scan, Type, concrete_shape};

impl Interpreter<'_> {
    pub(super) fn scan(
        &mut self,
        scan: &Scan,
        operands: &[Rc<Array>],
        types: &[Type],
    ) -> Result<Vec<Rc<Array>>> {
        let (counts, steps) = (&operands[0], self.dim(&scan.steps)? as usize);
        let batch_rank = counts.shape.len();
        let (initial, sequences, captured) = scan.split(&operands[1..]);
        let zeros = |ty: &Type| {
            Array::filled(
                &concrete_shape(&ty.shape, &self.bindings)?,
                Scalar::Int(0).cast(ty.dtype),
            )
        };
        let mut results: Vec<_> = types.iter().map(zeros).try_collect()?;
        let (last_carries, step_outputs) = results.split_at_mut(scan.carries);

        for (sample, count) in counts.elements.iter().enumerate() {
            let count = count.as_i64().clamp(0, steps as i64) as usize;
            let mut carries = blocks(initial, batch_rank, sample)?;
            let captured = blocks(captured, batch_rank, sample)?;
            for turn in 0..count {
                let row = sample * steps + if scan.reverse { count - 1 - turn } else { turn };
                let elements = blocks(sequences, batch_rank + 1, row)?;
                let arguments = chain!(carries, elements, captured.iter().cloned()).collect();
                carries = self.run(&scan.body, arguments, &mut Vec::new())?;
                for (stacked, output) in step_outputs.iter_mut().zip(carries.drain(scan.carries..))
                {
                    stacked.set_block(row, &output);
                }
            }
            for (last, carry) in last_carries.iter_mut().zip(carries) {
                last.set_block(sample, &carry);
            }
        }
        Ok(results.into_iter().map(Rc::new).collect())
    }
}

fn blocks(arrays: &[Rc<Array>], leading: usize, index: usize) -> Result<Vec<Rc<Array>>> {
    arrays.iter().map(|array| array.block(leading, index).map(Rc::new)).collect()
}
