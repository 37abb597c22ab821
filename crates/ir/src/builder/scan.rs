//! Builds a scan from a closure that describes one step.

use std::sync::Arc;

use itertools::{Itertools, chain};

use super::{Builder, Tracer};
use crate::{Dim, Result, Scan, Type, ensure};

/// The operands of a [`Scan`], each with the batch axes of `counts` first.
pub struct ScanOperands<'a, 'b> {
    pub counts: Tracer<'b>,
    pub steps: Dim,
    pub reverse: bool,
    pub carries: &'a [Tracer<'b>],
    pub sequences: &'a [Tracer<'b>],
    pub captured: &'a [Tracer<'b>],
}

impl Builder {
    /// `step` gets the body's builder and its inputs: the carries, one element of each sequence
    /// and the captured values. It gives the next carries, then any step outputs.
    pub fn scan<'b>(
        &'b self,
        operands: ScanOperands<'_, 'b>,
        step: impl for<'s> FnOnce(&'s Builder, &[Tracer<'s>]) -> Result<Vec<Tracer<'s>>>,
    ) -> Result<Vec<Tracer<'b>>> {
        let ScanOperands { counts, steps, reverse, carries, sequences, captured } = operands;
        let batch = counts.shape();
        let timed = chain!(&batch, [&steps]).cloned().collect_vec();
        let body = self.nested();
        let (mut outer, mut inner) = (vec![counts], Vec::new());
        for (role, group, leading) in [
            ("carry", carries, &batch),
            ("element", sequences, &timed),
            ("captured", captured, &batch),
        ] {
            for (position, operand) in group.iter().enumerate() {
                let (operand, ty) = operand.split_leading(leading)?;
                outer.push(operand);
                inner.push(body.input(&format!("{role}{position}"), ty));
            }
        }
        for (position, output) in step(&body, &inner)?.into_iter().enumerate() {
            body.output(&format!("out{position}"), output);
        }
        let (carries, sequences) = (carries.len(), sequences.len());
        let scan = Scan { body: Arc::new(body.finish()?), steps, carries, sequences, reverse };
        self.add_scan(scan, &outer)
    }
}

impl Tracer<'_> {
    /// A scan's operand with exactly these leading axes, and the type of what lies under them.
    pub(crate) fn split_leading(self, leading: &[Dim]) -> Result<(Self, Type)> {
        let ty = self.ty();
        let reason = format!("scan: {ty} must begin with the axes {leading:?}");
        ensure!(ty.rank() >= leading.len(), "{reason}");
        let own = &ty.shape[leading.len()..];
        Ok((self.conform(&[leading, own].concat(), &reason)?, Type::new(ty.dtype, own)))
    }
}
