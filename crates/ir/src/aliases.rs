//! Declared aliases: the outputs that may overwrite an input, as new weights do the old ones.

use std::collections::{BTreeMap, HashMap};

use crate::{Graph, Result, Type, Value, ensure, invalid};

/// The position and the type of each input, or of each output, by its name.
type Ports<'g> = HashMap<&'g str, (usize, &'g Type)>;

/// Checks the aliases of one graph as they are declared.
pub(crate) struct Aliases<'g> {
    graph: &'g Graph,
    inputs: Ports<'g>,
    outputs: Ports<'g>,
    output_of: BTreeMap<usize, usize>,
    input_of: HashMap<usize, usize>,
}

impl<'g> Aliases<'g> {
    /// Begins with those that the graph has.
    pub fn of(graph: &'g Graph) -> Self {
        let port = |(position, (name, value)): (usize, (&'g str, Value))| {
            (name, (position, graph.ty(value)))
        };
        Self {
            graph,
            inputs: graph.inputs().enumerate().map(port).collect(),
            outputs: graph.outputs().enumerate().map(port).collect(),
            output_of: graph.aliases.iter().copied().collect(),
            input_of: graph.aliases.iter().map(|&(input, output)| (output, input)).collect(),
        }
    }

    pub fn declare(&mut self, input: &str, output: &str) -> Result<()> {
        let find = |ports: &Ports<'g>, kind, name| {
            ports.get(name).copied().ok_or_else(|| invalid!("alias: there is no {kind} `{name}`"))
        };
        let (from, old) = find(&self.inputs, "input", input)?;
        let (to, new) = find(&self.outputs, "output", output)?;
        ensure!(old == new, "alias: input `{input}` is {old}, but output `{output}` is {new}");
        if let Some(&other) = self.output_of.get(&from).filter(|&&other| other != to) {
            let (other, _) = &self.graph.outputs[other];
            return Err(invalid!("alias: input `{input}` already has the output `{other}`"));
        }
        if let Some(&other) = self.input_of.get(&to).filter(|&&other| other != from) {
            let other = self.graph.input_name(other);
            return Err(invalid!("alias: output `{output}` already has the input `{other}`"));
        }
        self.output_of.insert(from, to);
        self.input_of.insert(to, from);
        Ok(())
    }

    pub fn into_positions(self) -> Vec<(usize, usize)> {
        self.output_of.into_iter().collect()
    }
}

impl Graph {
    /// The positions of each input and of an output that is declared to succeed it, and so may take
    /// its memory. They are sorted, and the two have one type. No pass keeps them.
    #[doc(hidden)]
    pub fn aliases(&self) -> &[(usize, usize)] {
        &self.aliases
    }

    /// [`Self::aliases`] by name.
    pub(crate) fn alias_names(&self) -> impl Iterator<Item = (&str, &str)> {
        self.aliases
            .iter()
            .map(|&(input, output)| (self.input_name(input), &*self.outputs[output].0))
    }

    /// Adds an alias for each input and output that are named together.
    #[doc(hidden)]
    pub fn with_aliases(mut self, pairs: &[(impl AsRef<str>, impl AsRef<str>)]) -> Result<Self> {
        let mut aliases = Aliases::of(&self);
        pairs
            .iter()
            .try_for_each(|(input, output)| aliases.declare(input.as_ref(), output.as_ref()))?;
        self.aliases = aliases.into_positions();
        Ok(self)
    }

    /// Adds those aliases of `original` that are valid here too.
    #[doc(hidden)]
    #[must_use]
    pub fn with_aliases_of(mut self, original: &Self) -> Self {
        let mut aliases = Aliases::of(&self);
        // An alias only permits, so the results are the same without one that no longer fits.
        original.alias_names().for_each(|(input, output)| _ = aliases.declare(input, output));
        self.aliases = aliases.into_positions();
        self
    }
}
