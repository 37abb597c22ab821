//! Walks a program's ops in order, and keeps what each name stands for.

use std::cell::RefCell;
use std::collections::HashMap;

use gradfuse_import::{Context, Declared, Lost, ModelFile, OpCounts, Weight};
use gradfuse_ir::{Error, Location, Result, Source, Tensors, Tracer, ensure, invalid};
use itertools::Itertools;

use crate::Paddle;
use crate::node::Node;
use crate::program::Operation;

pub(crate) struct Scope<'a, 'b> {
    pub context: &'a Context<'a, 'b>,
    /// The inputs that have become constants, and the parameters.
    stored: [&'a Tensors; 2],
    values: RefCell<HashMap<String, Tracer<'b>>>,
    lacks_scalars: bool,
}

impl ModelFile for Paddle {
    fn declared_inputs(&self) -> Vec<Declared<'_>> {
        self.program.inputs.iter().map(|(name, stated)| (&**name, stated.of_input(name))).collect()
    }

    fn outputs(&self) -> Vec<&str> {
        self.program.outputs.iter().map(|(name, _)| &**name).collect()
    }

    fn weights(&self) -> Vec<Weight> {
        let uses = self.program.operations.iter();
        let uses = uses.flat_map(|op| op.reads().unique().map(move |name| (name, op.to_string())));
        let mut users = uses.into_group_map();
        let weights = self.parameters.iter().map(|(name, tensor)| Weight {
            name: name.clone(),
            ty: Ok(tensor.ty()),
            users: users.remove(name).unwrap_or_default(),
        });
        weights.collect()
    }

    fn op_counts(&self) -> &OpCounts {
        &self.op_counts
    }

    fn build<'b>(
        &self,
        context: &Context<'_, 'b>,
        inputs: &[(&str, Option<Tracer<'b>>)],
        constants: &Tensors,
    ) -> Result<()> {
        let values = inputs.iter().filter_map(|&(name, value)| Some((name.into(), value?)));
        let scope = Scope {
            context,
            stored: [constants, &self.parameters],
            values: RefCell::new(values.collect()),
            lacks_scalars: self.program.lacks_scalars,
        };
        let mut lost = Lost::among(inputs);
        for op in &self.program.operations {
            lost.attempt(context, op, op.reads(), &op.results, || scope.add(op))?;
        }
        ensure!(!self.program.outputs.is_empty(), "the model has no outputs");
        for (name, value) in self.program.outputs.iter().filter(|it| !lost.contains(&it.1)) {
            let value = scope.tracer(value).map_err(|it| it.context(format!("output `{name}`")))?;
            context.builder.output(name, value);
        }
        Ok(())
    }
}

impl<'b> Scope<'_, 'b> {
    /// A weight joins the graph at its first use.
    pub fn tracer(&self, name: &str) -> Result<Tracer<'b>> {
        if let Some(&value) = self.values.borrow().get(name) {
            return Ok(value);
        }
        let Some(tensor) = self.stored.iter().find_map(|it| it.get(name)) else {
            return Err(invalid!("no input, weight or supported result of an op gives `{name}`"));
        };
        let literal = self.context.literal(tensor);
        let value = literal.unwrap_or_else(|| self.context.builder.weight(name, tensor.clone()));
        self.values.borrow_mut().insert(name.into(), value);
        Ok(value)
    }

    fn add(&self, operation: &Operation) -> Result<()> {
        let entry = operation.entry.ok_or_else(Context::unknown_op)?;
        if let Some(part) = &operation.unknown_part {
            return Err(Error::Unsupported(format!("its `{part}` is not supported")));
        }
        let (builder, Operation { kind, label, .. }) = (self.context.builder, operation);
        let _at = builder.at(Location::forward(Source::Node(format!("{kind} {label}").into())));
        let results = entry.read(&Node { scope: self, operation });
        // The builder's error came first, and the reader's may only follow from it.
        let results = builder.status().and(results)?;
        let replaced = operation.reads().next().filter(|_| operation.is_in_place);
        for (position, (name, mut value)) in operation.results.iter().zip(results).enumerate() {
            if self.lacks_scalars && value.rank() == 0 {
                value = value.with_rank(1);
            }
            let value = self.context.tidied(operation, value)?.labelled(name);
            self.context.folder.lengths.note(value.shape());
            let names = [Some(name), replaced.filter(|_| position == 0)].into_iter().flatten();
            self.values.borrow_mut().extend(names.map(|name| (name.clone(), value)));
        }
        Ok(())
    }
}
