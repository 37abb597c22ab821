//! Makes a graph of one round's work.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use gradfuse_ir::{Builder, DType, Dim, Graph, Requirement, Result, Type, Value};
use itertools::{Itertools, chain};

use super::rounds::Work;
use crate::graph::names::Names;

pub(super) struct Block {
    pub graph: Graph,
    pub inputs: Vec<String>,
    pub witnesses: Vec<(String, Arc<str>)>,
    pub outputs: Vec<String>,
}

impl Block {
    /// It takes over those of `requirements` that concern its dims, for the proofs of its passes.
    pub fn of(graph: &Graph, work: &Work, requirements: &[Requirement]) -> Result<Self> {
        let (builder, mut names) = (Builder::new(), Names::of_weights(graph));
        let mut name = |value: Value| {
            let output = graph.outputs().find(|(_, output)| *output == value).map(|it| it.0);
            let numbered = || format!("v{}", value.node.index());
            names.fresh(graph.label(value).or(output).map_or_else(numbered, String::from))
        };
        let [inputs, outputs] = [&work.imports, &work.exports]
            .map(|it| it.iter().copied().map(&mut name).collect_vec());
        let declare = |(&value, name): (&Value, &String)| {
            (value, builder.input(name, graph.ty(value).clone()))
        };
        let mut copies: HashMap<_, _> = work.imports.iter().zip(&inputs).map(declare).collect();

        let axes = work.imports.iter().flat_map(|&value| &graph.ty(value).shape).collect_vec();
        let read = work.nodes.iter().flat_map(|&id| graph.dims_read_by(id));
        let dims: BTreeSet<_> = chain(axes.iter().flat_map(|it| it.symbols()), read).collect();
        let unseen = dims.iter().filter(|&dim| !axes.iter().any(|it| it.as_symbol() == Some(dim)));
        let witnesses = unseen.map(|dim| (names.fresh(dim.to_string()), dim.clone())).collect_vec();
        for (name, dim) in &witnesses {
            builder.input(name, Type::new(DType::Bool, [0.into(), Dim::symbol(dim)]));
        }
        for each in requirements.iter().filter(|it| it.symbols().is_subset(&dims)) {
            builder.require(&each.left, &each.right, &each.reason)?;
        }

        for &id in &work.nodes {
            let _at = builder.at(graph.node(id).location.clone());
            let operands = graph.operands(id).iter().map(|operand| copies[operand]).collect_vec();
            for (value, copy) in
                graph.results(id).zip(builder.add(graph.op(id).clone(), &operands)?)
            {
                copies.insert(value, graph.label(value).map_or(copy, |label| copy.labelled(label)));
            }
        }
        outputs.iter().zip(&work.exports).for_each(|(name, it)| builder.output(name, copies[it]));
        Ok(Self { graph: builder.finish()?, inputs, witnesses, outputs })
    }
}
