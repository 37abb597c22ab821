//! Walks the nodes of a graph, a branch or a function in order, and keeps what each name stands for.

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use gradfuse_import::Context;
use gradfuse_import::fold::{self, Array, Reach};
use gradfuse_ir::{Error, Location, Result, Source, Tensor, Tracer, ensure, invalid};
use itertools::{Itertools, chain};

use crate::node::Node;
use crate::ops::{self, Entry, Reader};
use crate::order::sorted;
use crate::proto::{AttributeProto, FunctionProto, GraphProto, NodeProto, OperatorSetIdProto};
use crate::tensor::{Nibbles, TensorReader};

/// Odd, and with no pattern in its bits, so that the iterations of nested loops stay apart.
const ITERATION_FACTOR: i64 = 0x2545_f491_4f6c_dd1d;

/// The functions that a file defines, by name.
pub(crate) struct Functions(HashMap<String, Vec<FunctionProto>>);

pub(crate) enum Callee<'f> {
    Op(&'static Entry),
    Function(&'f FunctionProto),
}

impl Functions {
    pub fn new(functions: Vec<FunctionProto>) -> Self {
        Self(functions.into_iter().into_group_map_by(|function| function.name.clone()))
    }

    /// What `node` applies, unless that is unknown.
    pub fn callee(&self, node: &NodeProto, opsets: &[OperatorSetIdProto]) -> Option<Callee<'_>> {
        let opset = ops::opset(&node.domain, opsets);
        let entry = opset.and_then(|opset| ops::find(&node.domain, &node.op_type, opset));
        let is_called = |function: &&FunctionProto| {
            ops::canonical(&function.domain) == ops::canonical(&node.domain)
                && function.overload == node.overload
        };
        let function = || self.0.get(&node.op_type)?.iter().find(is_called);
        entry.map(Callee::Op).or_else(|| function().map(Callee::Function))
    }
}

/// What all the scopes of one reading share of their file.
pub(crate) struct Shared<'m> {
    pub tensors: &'m TensorReader,
    pub functions: &'m Functions,
    /// Those that a weight in a branch or a function must keep clear of, unless it is that tensor.
    pub taken_names: RefCell<HashMap<String, Option<Tensor>>>,
}

/// An i64 that differs for each iteration of the loops around a node.
#[derive(Clone, Copy)]
pub(crate) struct Iteration<'b>(pub Tracer<'b>);

/// What a node gives.
pub(crate) enum Output<'b> {
    Tensor(Tracer<'b>),
    Sequence(Rc<[Tracer<'b>]>),
}

impl<'b> Output<'b> {
    pub fn into_tensor(self) -> Result<Tracer<'b>> {
        match self {
            Self::Tensor(tensor) => Ok(tensor),
            Self::Sequence(_) => Err(Error::Unsupported(
                "a sequence cannot leave a loop, or a branch on data".into(),
            )),
        }
    }
}

#[derive(Clone)]
enum Binding<'b> {
    /// An input of a function that the call leaves out.
    Absent,
    Weight(Rc<Weight<'b>>),
    Value(Tracer<'b>),
    Sequence(Rc<[Tracer<'b>]>),
}

pub(crate) struct Weight<'b> {
    name: String,
    /// One that cannot be read is an error only for those who use it.
    pub tensor: Result<Tensor>,
    pub nibbles: Option<Nibbles>,
    /// It joins the graph when a node uses it as data, so slice bounds and the like never do.
    /// It joins only once, since finding its node again would compare all of its bytes.
    value: OnceCell<Tracer<'b>>,
}

impl Weight<'_> {
    fn tensor(&self) -> Result<&Tensor> {
        let context = |error: &Error| error.clone().context(format!("weight `{}`", self.name));
        self.tensor.as_ref().map_err(context)
    }
}

pub(crate) struct Scope<'a, 'b> {
    pub context: &'a Context<'a, 'b>,
    pub shared: &'a Shared<'a>,
    opsets: &'a [OperatorSetIdProto],
    /// The attributes of the call that this is inside of.
    arguments: &'a [&'a AttributeProto],
    /// The calls that this is inside of, each with a slash. Locations begin with it, since all the
    /// calls of a function have the same nodes.
    calls: &'a str,
    /// The scope whose names a branch can see.
    outer: Option<&'a Scope<'a, 'b>>,
    /// Sets the names of this scope apart in the graph.
    prefix: String,
    pub iteration: Option<Iteration<'b>>,
    names: HashMap<String, Binding<'b>>,
}

impl<'a, 'b> Scope<'a, 'b> {
    pub fn new(
        context: &'a Context<'a, 'b>,
        shared: &'a Shared<'a>,
        opsets: &'a [OperatorSetIdProto],
    ) -> Self {
        let (prefix, names) = Default::default();
        Self {
            context,
            shared,
            opsets,
            arguments: &[],
            calls: "",
            outer: None,
            prefix,
            iteration: None,
            names,
        }
    }

    pub fn define_value(&mut self, name: &str, value: Tracer<'b>) -> Result<()> {
        self.context.folder.lengths.note(value.shape());
        self.define(name, Binding::Value(value))
    }

    pub fn define_weight(&mut self, name: &str, tensor: Result<Tensor>) -> Result<()> {
        self.define_packed(name, (tensor, None))
    }

    fn define_packed(
        &mut self,
        name: &str,
        (tensor, nibbles): (Result<Tensor>, Option<Nibbles>),
    ) -> Result<()> {
        let mut qualified = self.qualified(name);
        let taken = &self.shared.taken_names;
        if let Some(own) = tensor.as_ref().ok().filter(|_| !self.prefix.is_empty()) {
            // A body that is read again finds its weights under their first names.
            let mut taken = taken.borrow_mut();
            while taken.entry(qualified.clone()).or_insert(Some(own.clone())).as_ref() != Some(own)
            {
                qualified.push('_');
            }
        }
        let weight = Weight { name: qualified, tensor, nibbles, value: OnceCell::new() };
        self.define(name, Binding::Weight(weight.into()))
    }

    pub fn define_initializers(
        &mut self,
        graph: &GraphProto,
        except: &HashSet<&str>,
    ) -> Result<()> {
        if !graph.sparse_initializer.is_empty() {
            return Err(Error::Unsupported("sparse initializers are not supported".into()));
        }
        let tensors = self.shared.tensors;
        let mut own = graph.initializer.iter().filter(|it| !except.contains(&*it.name));
        own.try_for_each(|it| self.define_packed(&it.name, tensors.read_weight(it)))
    }

    pub fn add_nodes(&mut self, nodes: &[NodeProto]) -> Result<()> {
        let mut nodes = sorted(nodes)?.into_iter();
        nodes.try_for_each(|node| self.add_node(node).map_err(|e| e.context(node.describe())))
    }

    /// Adds the nodes of a subgraph of `owner`, and gives its outputs. In a loop it has an `iteration`.
    pub fn subgraph(
        &self,
        owner: &NodeProto,
        graph: &GraphProto,
        arguments: &[Tracer<'b>],
        iteration: Option<Iteration<'b>>,
    ) -> Result<Vec<Output<'b>>> {
        let (prefix, names) = (self.prefix_within(owner), HashMap::new());
        let iteration = iteration.map(|Iteration(own)| {
            Iteration((self.iteration.map_or(own, |outer| outer.0 + own) + 1) * ITERATION_FACTOR)
        });
        let mut inner = Scope {
            outer: Some(self),
            prefix,
            iteration: iteration.or(self.iteration),
            names,
            ..*self
        };
        let formal = graph.input.iter().take(arguments.len()).map(|it| &*it.name).collect_vec();
        ensure!(
            formal.len() == arguments.len(),
            "expected {} inputs, got {}",
            arguments.len(),
            formal.len()
        );
        inner.define_initializers(graph, &formal.iter().copied().collect())?;
        formal
            .iter()
            .zip(arguments)
            .try_for_each(|(name, &value)| inner.define_value(name, value))?;
        inner.add_nodes(&graph.node)?;
        graph.output.iter().map(|output| inner.output(&output.name)).collect()
    }

    /// A number for the random stream of `node`, by FNV-1a on its unique name.
    pub fn stream_of(&self, node: &NodeProto) -> i64 {
        let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        (self.prefix_within(node).bytes().fold(0xcbf2_9ce4_8422_2325, step) >> 16) as i64
    }

    pub fn weight(&self, name: &str) -> Option<&Weight<'b>> {
        if let Binding::Weight(weight) = self.find(name)? { Some(weight) } else { None }
    }

    pub fn is_absent(&self, name: &str) -> bool {
        name.is_empty() || matches!(self.find(name), Some(Binding::Absent))
    }

    pub fn output(&self, name: &str) -> Result<Output<'b>> {
        match self.binding(name)? {
            Binding::Sequence(tensors) => Ok(Output::Sequence(tensors.clone())),
            _ => self.tracer(name).map(Output::Tensor),
        }
    }

    pub fn tracer(&self, name: &str) -> Result<Tracer<'b>> {
        let builder = self.context.builder;
        match self.binding(name)? {
            Binding::Value(value) => Ok(*value),
            Binding::Absent => Err(invalid!("`{name}` is needed, but the call leaves it out")),
            Binding::Sequence(_) => Err(invalid!("`{name}` must be a tensor, but is a sequence")),
            Binding::Weight(weight) => {
                let tensor = weight.tensor()?;
                let join = || builder.weight(&weight.name, tensor.clone());
                let value =
                    self.context.literal(tensor).unwrap_or_else(|| *weight.value.get_or_init(join));
                weight.nibbles.as_ref().map_or(Ok(value), |nibbles| nibbles.of(value))
            }
        }
    }

    pub fn sequence(&self, name: &str) -> Result<Rc<[Tracer<'b>]>> {
        match self.binding(name)? {
            Binding::Sequence(tensors) => Ok(tensors.clone()),
            _ => Err(invalid!("`{name}` must be a sequence, but is a tensor")),
        }
    }

    /// The elements of a small value, or `None` if only a run can tell them.
    pub fn fold(&self, name: &str, reach: Reach) -> Result<Option<Rc<Array>>> {
        match self.binding(name)? {
            Binding::Weight(weight) if weight.nibbles.is_none() => {
                Ok(fold::of_tensor(weight.tensor()?, reach))
            }
            _ => self.context.folder.fold(self.tracer(name)?, reach),
        }
    }

    pub fn add_node(&mut self, node: &NodeProto) -> Result<()> {
        let node = self.with_arguments(node)?;
        if node.is_constant() {
            let [name] = &node.output[..] else {
                return Err(invalid!("expected 1 output, got {}", node.output.len()));
            };
            return self.define_weight(name, self.shared.tensors.constant(&node));
        }
        let source = [self.calls, &node.source_name()].concat();
        let _at = self.context.builder.at(Location::forward(Source::Node(source.into())));
        let callee = self.shared.functions.callee(&node, self.opsets);
        let results = match callee.ok_or_else(Context::unknown_op)? {
            Callee::Op(Entry { read: Reader::Tensors(read), .. }) => {
                Node::read(&node, self, read)?.into_iter().map(Output::Tensor).collect()
            }
            Callee::Op(Entry { read: Reader::Outputs(read), .. }) => Node::read(&node, self, read)?,
            Callee::Function(function) => self.call(&node, function)?,
        };
        for (position, name) in node.output.iter().enumerate().filter(|(_, n)| !n.is_empty()) {
            let result = results.get(position).ok_or_else(|| {
                invalid!("expected at most {} outputs, got {}", results.len(), node.output.len())
            })?;
            match *result {
                Output::Sequence(ref all) => self.define(name, Binding::Sequence(all.clone()))?,
                Output::Tensor(value) => {
                    let value = self.context.tidied(&node, value)?;
                    self.define_value(name, value.labelled(&self.qualified(name)))?;
                }
            }
        }
        Ok(())
    }

    fn call(&self, node: &NodeProto, function: &FunctionProto) -> Result<Vec<Output<'b>>> {
        let (given, most) = (node.input.len(), function.input.len());
        ensure!(given <= most, "expected at most {most} inputs, got {given}");
        let arguments = chain(&node.attribute, &function.attribute_proto).collect_vec();
        let calls = format!("{}{}/", self.calls, node.source_name());
        let mut inner = Scope {
            arguments: &arguments,
            calls: &calls,
            prefix: self.prefix_within(node),
            iteration: self.iteration,
            ..Scope::new(self.context, self.shared, &function.opset_import)
        };
        for (position, formal) in function.input.iter().enumerate() {
            match node.input.get(position).filter(|actual| !actual.is_empty()) {
                Some(actual) => inner.define(formal, self.binding(actual)?.clone())?,
                None => inner.define(formal, Binding::Absent)?,
            }
        }
        inner.add_nodes(&function.node)?;
        function.output.iter().map(|name| inner.output(name)).collect()
    }

    /// Fills in the attributes that refer to those of the call. One that is not given is left out.
    fn with_arguments<'n>(&self, node: &'n NodeProto) -> Result<Cow<'n, NodeProto>> {
        if node.attribute.iter().all(|each| each.ref_attr_name.is_empty()) {
            return Ok(Cow::Borrowed(node));
        }
        let mut attribute = Vec::new();
        for own in &node.attribute {
            if own.ref_attr_name.is_empty() {
                attribute.push(own.clone());
            } else if let Some(&given) =
                self.arguments.iter().find(|it| it.name == own.ref_attr_name)
            {
                if !given.g.is_empty() {
                    return Err(Error::Unsupported("a function cannot take a subgraph".into()));
                }
                attribute.push(AttributeProto { name: own.name.clone(), ..given.clone() });
            }
        }
        Ok(Cow::Owned(NodeProto { attribute, ..node.clone() }))
    }

    fn qualified(&self, name: &str) -> String {
        [&self.prefix, name].concat()
    }

    /// Unlike the names of nodes, those of their outputs are unique.
    fn prefix_within(&self, node: &NodeProto) -> String {
        let output = node.output.iter().find(|name| !name.is_empty());
        self.qualified(output.unwrap_or(&node.name)) + "/"
    }

    fn find(&self, name: &str) -> Option<&Binding<'b>> {
        let mut scopes = std::iter::successors(Some(self), |scope| scope.outer);
        scopes.find_map(|scope| scope.names.get(name))
    }

    fn binding(&self, name: &str) -> Result<&Binding<'b>> {
        self.find(name).ok_or_else(|| invalid!("no input, weight or node gives `{name}`"))
    }

    fn define(&mut self, name: &str, binding: Binding<'b>) -> Result<()> {
        ensure!(self.names.insert(name.into(), binding).is_none(), "`{name}` is defined twice");
        Ok(())
    }
}
