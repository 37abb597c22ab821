//! Scans whose bodies no single kernel can run. A check moves out of the body, and a body with
//! control flow, or with carries that change shape, becomes a `while` loop.

use std::sync::Arc;

use itertools::{Itertools, chain};

use super::control::types_of;
use super::{Builder, ScanOperands, Tracer};
use crate::infer::has_checks;
use crate::{Check, DType, Error, Graph, Op, Result, Scan, Type, ensure};

impl Builder {
    /// Adds `scan`, or what does the same.
    pub(crate) fn add_scan<'b>(
        &'b self,
        scan: Scan,
        operands: &[Tracer<'b>],
    ) -> Result<Vec<Tracer<'b>>> {
        if scan.body.has_control_flow() {
            let (carries, sequences, captured) = scan.split(&operands[1..]);
            let (counts, steps, reverse) = (operands[0], scan.steps.clone(), scan.reverse);
            let operands = ScanOperands { counts, steps, reverse, carries, sequences, captured };
            self.scan_as_loop(&operands, |arguments| self.inline(&scan.body, arguments))
        } else if has_checks(&scan.body)? {
            self.scan_then_check(scan, operands)
        } else {
            self.add(Op::Scan(scan), operands)
        }
    }

    /// A scan with no batch axes, whose `step` builds in this builder, and may be called again.
    #[doc(hidden)]
    pub fn counted_loop<'b>(
        &'b self,
        operands: &ScanOperands<'_, 'b>,
        mut step: impl FnMut(&[Tracer<'b>]) -> Result<Vec<Tracer<'b>>>,
    ) -> Result<Vec<Tracer<'b>>> {
        let &ScanOperands { counts, ref steps, reverse, carries, sequences, captured } = operands;
        let elements = sequences.iter().map(|it| it.split_leading(std::slice::from_ref(steps)));
        let (sequences, elements): (Vec<_>, Vec<Type>) =
            elements.process_results(|it| it.unzip())?;
        let kept = types_of(carries);
        let region =
            self.region(&[kept.clone(), elements].concat(), |own| step(&[own, captured].concat()))?;
        let captured = region.captured();
        let body = Arc::new(region.body(&captured)?);
        if body.has_control_flow() || !types_of(&region.results).starts_with(&kept) {
            return self.scan_as_loop(
                &ScanOperands { sequences: &sequences, steps: steps.clone(), ..*operands },
                step,
            );
        }
        let steps = steps.clone();
        let scan = Scan { body, steps, carries: kept.len(), sequences: sequences.len(), reverse };
        self.add_scan(scan, &[&[counts], carries, &sequences, &captured].concat())
    }

    fn scan_as_loop<'b>(
        &'b self,
        operands: &ScanOperands<'_, 'b>,
        mut step: impl FnMut(&[Tracer<'b>]) -> Result<Vec<Tracer<'b>>>,
    ) -> Result<Vec<Tracer<'b>>> {
        let &ScanOperands { counts, ref steps, reverse, carries, sequences, captured } = operands;
        if counts.rank() > 0 {
            return Err(Error::Unsupported(
                "a scan with batch axes cannot hold `if`, `while`, `size` or `seed`: use `select`, \
                 or compute the value before the scan"
                    .into(),
            ));
        }
        let count = counts.cast(DType::I64).min(steps);
        let position =
            |iteration: Tracer<'b>| if reverse { count - 1 - iteration } else { iteration };
        let first = chain([self.scalar(0, DType::I64)], carries.iter().copied()).collect_vec();
        let results = self.while_loop(count.gt(0), &first, |own| {
            let element = |sequence: &Tracer<'b>| {
                sequence.gather(position(own[0]).with_rank(sequence.rank()), 0).squeeze(&[0])
            };
            let arguments = chain!(
                own[1..].iter().copied(),
                sequences.iter().map(element),
                captured.iter().copied()
            );
            let results = step(&arguments.collect_vec())?;
            ensure!(results.len() >= carries.len(), "the body must give each carry's next value");
            Ok(chain([(own[0] + 1).lt(count), own[0] + 1], results).collect())
        })?;
        let (last, stacked) = results[1..].split_at(carries.len());
        let placed = stacked.iter().map(|iterations| {
            let at = self.iota(steps, DType::I64).unsqueeze(&(1..iterations.rank()).collect_vec());
            iterations.gather(position(at), 0).where_true(at.lt(count), 0)
        });
        let results = chain(last.iter().copied(), placed).collect();
        self.status().map(|()| results)
    }

    /// Each step gives where its checks failed, and on which values.
    fn scan_then_check<'b>(
        &'b self,
        scan: Scan,
        operands: &[Tracer<'b>],
    ) -> Result<Vec<Tracer<'b>>> {
        let (body, mut checks) = (Self::new(), Vec::new());
        let results = without_checks(&body, &scan.body, &body.inputs_of(&scan.body), &mut checks)?;
        let count = results.len();
        let verdicts = checks.iter().flat_map(|(_, failed, value)| [*failed, *value]);
        for (position, output) in chain(results, verdicts).enumerate() {
            body.output(&format!("out{position}"), output);
        }
        let checks = checks.into_iter().map(|(check, ..)| check).collect_vec();
        let mut results =
            self.add(Op::Scan(Scan { body: Arc::new(body.finish()?), ..scan }), operands)?;
        let leading = operands[0].rank() + 1;
        for (check, (failed, value)) in checks.into_iter().zip(results.drain(count..).tuples()) {
            let message = (0..value.rank() - leading).rev().fold(check.message, |message, axis| {
                message.replace(&format!("{{{axis}}}"), &format!("{{{}}}", axis + leading))
            });
            self.add(Op::Check(Check { message, ..check }), &[!failed, value])?;
        }
        Ok(results)
    }
}

/// Inlines `graph`, and lists each check with its failures and its values.
fn without_checks<'b>(
    builder: &'b Builder,
    graph: &Graph,
    arguments: &[Tracer<'b>],
    checks: &mut Vec<(Check, Tracer<'b>, Tracer<'b>)>,
) -> Result<Vec<Tracer<'b>>> {
    let copies = builder.replay(graph, arguments, |id, operands| match graph.op(id) {
        Op::Check(check) => {
            checks.push((check.clone(), !operands[0], operands[1]));
            Ok(Vec::new())
        }
        Op::Composite(composite) => {
            let definition = composite.in_primitives(&types_of(operands).iter().collect_vec())?;
            without_checks(builder, &definition, operands, checks)
        }
        op => builder.add(op.clone(), operands),
    })?;
    Ok(graph.outputs().map(|(_, value)| copies[&value]).collect())
}
