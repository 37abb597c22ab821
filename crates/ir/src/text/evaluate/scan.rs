//! Scans, whose bodies are graphs of their own.

use std::sync::Arc;

use itertools::{Itertools, chain};

use super::arguments::arrange;
use super::expression::Place;
use super::item::Item;
use super::{Scope, fixed};
use crate::text::error::{At, Parsed, Span};
use crate::text::syntax::{Body, Name, ScanExpression};
use crate::{DType, Dim, Graph, Scan, Tracer, Type, invalid};

const OPTIONS: &[&str] = &["counts", "steps", "reverse", "batch"];

impl<'s, 'b> Scope<'s, 'b> {
    pub(super) fn scan(&mut self, scan: &'s ScanExpression, span: Span) -> Parsed<Vec<Item<'b>>> {
        let header = &scan.header;
        let (carries, sequences) = (header.carries.len(), header.sequences.len());
        let bindings = chain!(&header.carries, &header.sequences, &header.captured).collect_vec();
        let given: Vec<_> = bindings.iter().map(|(_, value)| self.tensor(value)).try_collect()?;
        let slots = arrange("scan", OPTIONS, &header.options, span)?;
        let counts = slots[0].map(|counts| self.tensor(counts)).transpose()?;
        let options = self.options(&OPTIONS[1..], &slots[1..])?;
        let reverse = options.optional("reverse").at(span)?.unwrap_or(false);

        let batch: Vec<Dim> = match (counts, options.optional("batch").at(span)?) {
            (Some(_), Some(_)) => {
                return Err(invalid!("scan: `counts` has the batch axes, so leave out `batch`"))
                    .at(span);
            }
            (counts, batch) => counts.map(Tracer::shape).or(batch).unwrap_or_default(),
        };
        fixed::check_shape(&batch).at(span)?;
        let first_sequence = given[carries..][..sequences].first();
        let implied = first_sequence.and_then(|first| first.shape().get(batch.len()).cloned());
        let steps = options.optional("steps").at(span)?.or(implied);
        let missing = || invalid!("scan: expected `steps`, or a sequence with an axis of steps");
        let steps: Dim = steps.ok_or_else(missing).at(span)?;
        let timed = chain!(&batch, [&steps]).cloned().collect_vec();

        let mut operands =
            vec![counts.unwrap_or_else(|| self.builder.dim(&steps, DType::I64).broadcast(&batch))];
        let mut parameters = Vec::new();
        for (position, ((name, value), operand)) in bindings.into_iter().zip(given).enumerate() {
            let is_sequence = (carries..carries + sequences).contains(&position);
            let leading = if is_sequence { &timed } else { &batch };
            let operand = if operand.rank() == 0 { operand.broadcast(leading) } else { operand };
            let (operand, ty) = operand.split_leading(leading).at(value.span)?;
            operands.push(operand);
            parameters.push((name, ty));
        }
        let (body, shared) = self.body(parameters, &scan.body, span)?;
        for name in shared {
            let item = self.named(name, Place::Operand);
            let tensor = item.and_then(|item| item.into_tensor(self.builder, None)).at(span)?;
            operands.push(tensor.broadcast(&[&batch[..], &tensor.shape()].concat()));
        }
        self.builder.status().at(span)?;
        let scan = Scan { body: Arc::new(body), steps, carries, sequences, reverse };
        Ok(self.builder.add_scan(scan, &operands).at(span)?.into_iter().map(Item::Tensor).collect())
    }

    /// The body's graph, and the outer tensors that follow `parameters` among its inputs.
    fn body(
        &self,
        parameters: Vec<(&'s Name, Type)>,
        block: &'s Body,
        span: Span,
    ) -> Parsed<(Graph, Vec<&'s str>)> {
        let builder = self.builder.nested();
        let mut scope =
            Scope { outer: Some(self), ..Scope::new(self.globals, &builder, self.depth) };
        for (name, ty) in parameters {
            if scope.names.contains_key(&*name.item) {
                return Err(invalid!("scan: `{}` is bound twice", name.item)).at(name.span);
            }
            scope.bind(name, Item::Tensor(builder.input(&name.item, ty)))?;
        }
        scope.run(&block.statements)?;
        let mut positions = 0..;
        for result in &block.results {
            let _at = scope.at(&result.value, None);
            let items = scope.results(&result.value, Place::Operand)?;
            for (item, position) in items.into_iter().zip(&mut positions) {
                let key = result.key.as_ref().map(|key| key.item.clone());
                let tensor = item.into_tensor(&builder, None).at(result.value.span)?;
                builder.output(&key.unwrap_or_else(|| format!("out{position}")), tensor);
            }
        }
        let shared = scope.shared;
        Ok((builder.finish().at(span)?, shared))
    }
}
