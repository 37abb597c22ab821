//! Ops that are defined in primitives. Their gradients and kernels are derived from that.

mod activation;
mod align;
mod arrays;
mod attribute;
mod call;
mod conv;
mod ctc;
mod fourier;
mod labelled;
mod matmul;
mod norm;
mod pool;
mod random;
mod reduction;
mod resize;
mod rnnt;
mod rounding;
mod sliding;
mod softmax;
mod strided_slice;
mod top_k;

use std::hash::{Hash, Hasher};

use itertools::Itertools;

pub use attribute::Attribute;
pub(crate) use attribute::FromAttribute;
use call::Call;

use crate::{Builder, Error, Graph, Result, Tracer, Type, ensure, invalid};

/// Every composite op, by the file that defines it.
const DEFINITIONS: &[&[Definition]] = &[
    activation::DEFINITIONS,
    align::DEFINITIONS,
    arrays::DEFINITIONS,
    conv::DEFINITIONS,
    ctc::DEFINITIONS,
    fourier::DEFINITIONS,
    matmul::DEFINITIONS,
    norm::DEFINITIONS,
    pool::DEFINITIONS,
    random::DEFINITIONS,
    reduction::DEFINITIONS,
    resize::DEFINITIONS,
    rnnt::DEFINITIONS,
    rounding::DEFINITIONS,
    softmax::DEFINITIONS,
    strided_slice::DEFINITIONS,
    top_k::DEFINITIONS,
];

pub struct Definition {
    pub name: &'static str,
    /// The names of the operands. One that ends in `?` may be left out.
    pub operands: &'static [&'static str],
    pub attributes: &'static [&'static str],
    /// Checks a call, and builds its results.
    define: for<'b> fn(&Call<'_, 'b>) -> Result<Vec<Tracer<'b>>>,
}

pub fn definitions() -> impl Iterator<Item = &'static Definition> {
    DEFINITIONS.iter().copied().flatten()
}

/// One use of a definition.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Composite {
    definition: &'static Definition,
    given: Vec<bool>,
    attributes: Vec<(&'static str, Attribute)>,
}

impl Composite {
    /// `given` tells, for each operand of the definition, whether the node has it.
    pub fn new(name: &str, given: &[bool], attributes: &[(&str, Attribute)]) -> Result<Self> {
        let definition = definitions().find(|definition| definition.name == name);
        let definition =
            definition.ok_or_else(|| Error::Unsupported(format!("there is no op `{name}`")))?;
        let expected = definition.operands;
        let listed = expected.join(", ");
        ensure!(
            given.len() <= expected.len(),
            "{name} takes ({listed}), got {} operands",
            given.len()
        );
        let given = given.iter().copied().pad_using(expected.len(), |_| false).collect_vec();
        for (operand, &is_given) in expected.iter().zip(&given) {
            ensure!(is_given || operand.ends_with('?'), "{name} needs its operand `{operand}`");
        }
        let known = definition.attributes;
        let attributes = attributes.iter().map(|(key, value)| {
            let position = known.iter().position(|own| own == key).ok_or_else(|| {
                invalid!("{name} has no attribute `{key}`; it takes [{}]", known.join(", "))
            });
            Ok((position?, value.clone()))
        });
        let mut attributes: Vec<_> = attributes.collect::<Result<_>>()?;
        attributes.sort_by_key(|&(position, _)| position);
        let attributes = attributes.into_iter().map(|(at, value)| (known[at], value)).collect_vec();
        if let Some(key) = attributes.iter().map(|(key, _)| key).duplicates().next() {
            return Err(invalid!("{name} got the attribute `{key}` twice"));
        }
        Ok(Self { definition, given, attributes })
    }

    pub fn name(&self) -> &'static str {
        self.definition.name
    }

    pub fn given(&self) -> &[bool] {
        &self.given
    }

    /// The attributes that were set, in the definition's order.
    pub fn attributes(&self) -> &[(&'static str, Attribute)] {
        &self.attributes
    }

    /// The same op with other values for the same attributes.
    pub fn map_attributes(&self, map: impl Fn(&Attribute) -> Attribute) -> Self {
        let attributes = self.attributes.iter().map(|(key, value)| (*key, map(value))).collect();
        Self { attributes, ..self.clone() }
    }

    /// Builds the results from primitives alone.
    pub fn expand<'b>(
        &self,
        builder: &'b Builder,
        operands: &[Tracer<'b>],
    ) -> Result<Vec<Tracer<'b>>> {
        let wanted = self.given.iter().filter(|&&is_given| is_given).count();
        ensure!(operands.len() == wanted, "expected {wanted} operands, got {}", operands.len());
        let results = (self.definition.define)(&Call::new(self, operands))?;
        builder.status().map(|()| results)
    }

    /// The definition as a graph of its own, for operands of these types.
    pub fn in_primitives(&self, operands: &[&Type]) -> Result<Graph> {
        let builder = Builder::new();
        let input = |(at, &ty): (usize, &&Type)| builder.input(&format!("in{at}"), ty.clone());
        let inputs = operands.iter().enumerate().map(input).collect_vec();
        for (at, result) in self.expand(&builder, &inputs)?.into_iter().enumerate() {
            builder.output(&format!("out{at}"), result);
        }
        builder.finish()
    }
}

impl PartialEq for Definition {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl Eq for Definition {}

impl Hash for Definition {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
    }
}

impl std::fmt::Debug for Definition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name)
    }
}
