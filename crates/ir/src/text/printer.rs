//! The canonical text of a graph: inputs, requirements, one line for each op, outputs and aliases.
//! Scalars stand inline where they are used.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use itertools::{Itertools, chain};

use super::VERSION;
use super::spelling::{self, Name, Text};
use crate::{
    Control, Direction, Graph, Location, Nested, NodeId, Op, Requirement, Scan, Slide, Source,
    Tensor, Tensors, UnaryOp, Value, Window,
};

/// The most elements that stay in the text when there is a weights file.
const MAX_INLINE_ELEMENTS: usize = 64;

/// safetensors keeps this key for itself.
const RESERVED_KEY: &str = "__metadata__";

/// Whether each op's line ends with its location.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Annotations {
    Omitted,
    Written,
}

pub(super) fn file(
    graph: &Graph,
    weights_file: Option<&str>,
    annotations: Annotations,
) -> (String, Tensors) {
    let stored = weights_file.map(|_| Tensors::new());
    let mut printer = Printer { text: String::new(), depth: 0, stored, annotations };
    let names = Names::of(graph);
    for (name, value) in graph.inputs() {
        printer.line(format!("input {}: {}", Name(name), graph.ty(value)));
    }
    printer.statements(&names);
    for (name, tensor) in &graph.fixed_inputs {
        let data = printer.data(name, tensor);
        printer.line(format!("fixed {}: {}{data}", Name(name), tensor.ty()));
    }
    for (name, value) in graph.outputs() {
        let (name, value) = (Name(name).to_string(), names.spell(value));
        let source = if name == value { String::new() } else { format!(" = {value}") };
        printer.line(format!("output {name}{source}"));
    }
    for (input, output) in graph.alias_names() {
        printer.line(format!("alias {} with {}", Name(input), Name(output)));
    }
    let stored = printer.stored.unwrap_or_default();
    let weights = weights_file.filter(|_| !stored.is_empty());
    let weights = weights.map(|name| format!("weights {}\n", Text(name))).unwrap_or_default();
    (format!("gradfuse {VERSION}\n{weights}{}", printer.text), stored)
}

/// A distinct name for each value of one graph that has a line of its own.
struct Names<'g> {
    graph: &'g Graph,
    names: HashMap<Value, String>,
    /// In a branch or a loop, how the graph around it spells each captured value.
    outer: HashMap<Value, String>,
}

impl<'g> Names<'g> {
    /// The first value with a label keeps it. The others are numbered.
    fn of(graph: &'g Graph) -> Self {
        Self::within(graph, HashMap::new(), &[])
    }

    /// Those of a body whose last inputs are the `captured` values of this graph.
    fn of_body<'i>(&self, body: &'i Graph, captured: &[Value]) -> Names<'i> {
        let inputs = body.inputs().skip(body.inputs().len() - captured.len()).map(|it| it.1);
        let pairs = inputs.zip(captured).collect_vec();
        let outer = pairs.iter().map(|&(input, &value)| (input, self.spell(value))).collect();
        let reserved = captured.iter().filter_map(|value| self.names.get(value)).cloned();
        let mut names = Names::within(body, outer, &reserved.collect_vec());
        // A body within this one must keep clear of them too.
        for (input, value) in pairs {
            names.names.extend(self.names.get(value).map(|name| (input, name.clone())));
        }
        names
    }

    fn within(graph: &'g Graph, outer: HashMap<Value, String>, reserved: &[String]) -> Self {
        let outputs: HashSet<_> = graph.outputs().map(|(_, value)| value).collect();
        let is_inline = |value: Value| {
            matches!(graph.op(value.node), Op::Scalar(..))
                && (graph.users(value).next().is_some() || outputs.contains(&value))
        };
        let values = graph.node_ids().flat_map(|id| graph.results(id));
        let values = values.filter(|&value| !is_inline(value)).collect_vec();
        let declared =
            chain!(graph.inputs(), graph.weights().map(|(name, _, value)| (name, value)));
        let labelled = values.iter().filter_map(|&value| Some((graph.label(value)?, value)));

        let mut taken: HashSet<_> = reserved.iter().map(String::as_str).collect();
        let mut names = HashMap::new();
        for (name, value) in declared {
            if taken.insert(name) {
                names.insert(value, name.to_owned());
            }
        }
        for (label, value) in labelled {
            if !names.contains_key(&value) && taken.insert(label) {
                names.insert(value, label.to_owned());
            }
        }
        let mut numbered = (0..).map(|n| format!("v{n}")).filter(|name| !taken.contains(&**name));
        for value in values {
            names.entry(value).or_insert_with(|| numbered.next().expect("numbers do not end"));
        }
        Self { graph, names, outer }
    }

    fn is_inline(&self, value: Value) -> bool {
        !self.names.contains_key(&value)
    }

    fn spell(&self, value: Value) -> String {
        match self.names.get(&value) {
            _ if let Some(spelled) = self.outer.get(&value) => spelled.clone(),
            Some(name) => Name(name).to_string(),
            None => self.expression(value.node),
        }
    }

    /// A scalar needs no dtype where the reader takes the right one from the other operands.
    fn operands(&self, id: NodeId) -> Vec<String> {
        let operands = self.graph.operands(id);
        let peers = match self.graph.op(id) {
            Op::Select => &operands[1..],
            Op::Scan(_) | Op::Control(_) => &[],
            _ => &operands[..],
        };
        let is_implied = peers.iter().map(|&peer| self.graph.ty(peer).dtype).all_equal()
            && !peers.iter().all(|&peer| self.is_inline(peer));
        let spell = |value: &Value| match self.graph.op(value.node) {
            Op::Scalar(scalar, dtype) if is_implied => spelling::number(*scalar, *dtype),
            _ => self.spell(*value),
        };
        operands.iter().map(spell).collect()
    }

    /// Captured values go unlisted, since a body calls them by their own names.
    fn control_operands(&self, control: &Control, id: NodeId, mut all: Vec<String>) -> Vec<String> {
        let Control::While { body, carries, .. } = control else {
            all.truncate(1);
            return all;
        };
        let inner = self.of_body(body, &self.graph.operands(id)[1 + carries..]);
        let carried = body.inputs().zip(&all[1..=*carries]).map(|((_, carry), first)| {
            format!("carry {}: {} = {first}", inner.spell(carry), body.ty(carry))
        });
        chain([all[0].clone()], carried).collect()
    }

    /// What follows the `=` of a node, up to a scan's body.
    fn expression(&self, id: NodeId) -> String {
        let (op, operands) = (self.graph.op(id), self.operands(id));
        let symbol = match op {
            Op::Scalar(value, dtype) => {
                return format!("{dtype}({})", spelling::number(*value, *dtype));
            }
            Op::Unary(UnaryOp::Neg) => return format!("-{}", operands[0]),
            Op::Unary(UnaryOp::Not) => return format!("!{}", operands[0]),
            Op::Binary(op) => spelling::binary_symbol(*op),
            Op::Compare(op) => Some(spelling::comparison_symbol(*op)),
            _ => None,
        };
        if let Some(symbol) = symbol {
            return operands.join(&format!(" {symbol} "));
        }
        let operands = match op.nested() {
            Some(Nested::Composite(composite)) => with_gaps(operands, composite.given()),
            Some(Nested::Scan(scan)) => scan_operands(scan, &operands),
            Some(Nested::Control(control)) => self.control_operands(control, id, operands),
            None => operands,
        };
        format!("{}({})", op.name(), chain!(operands, attributes(op)).format(", "))
    }
}

fn with_gaps(operands: Vec<String>, given: &[bool]) -> Vec<String> {
    let used = given.iter().rposition(|&is_given| is_given).map_or(0, |last| last + 1);
    let mut operands = operands.into_iter();
    let slots = given[..used].iter().map(|is_given| is_given.then(|| operands.next()).flatten());
    slots.map(|slot| slot.unwrap_or_else(|| "_".into())).collect()
}

fn scan_operands(scan: &Scan, operands: &[String]) -> Vec<String> {
    let roles = chain!(
        std::iter::repeat_n("carry", scan.carries),
        std::iter::repeat_n("each", scan.sequences),
        std::iter::repeat("with")
    );
    let bindings = itertools::izip!(roles, scan.body.inputs(), &operands[1..]);
    let bindings =
        bindings.map(|(role, (name, _), value)| format!("{role} {} = {value}", Name(name)));
    bindings.chain([format!("counts={}", operands[0])]).collect()
}

/// The arguments of an op that follow its operands.
pub(crate) fn attributes(op: &Op) -> Vec<String> {
    match op {
        Op::Input { .. }
        | Op::Constant { .. }
        | Op::Scalar(..)
        | Op::Unary(_)
        | Op::Binary(_)
        | Op::Compare(_)
        | Op::Select
        | Op::Cotangent
        | Op::Control(_)
        | Op::ScaleGradient => Vec::new(),
        Op::Dim(dim, dtype) | Op::Iota(dim, dtype) => vec![dim.to_string(), dtype.to_string()],
        Op::Cast(dtype) => vec![dtype.to_string()],
        Op::Reshape(shape) | Op::Broadcast(shape) => vec![format!("{shape:?}")],
        Op::Transpose(order) => vec![format!("{order:?}")],
        Op::Slice(windows) | Op::Pad(windows) => window_attributes(windows),
        Op::Concat { axis } | Op::Gather { axis } => vec![format!("axis={axis}")],
        Op::Reduce { axes, .. } => vec![format!("axes={axes:?}")],
        Op::Scatter { axis, length, .. } => {
            vec![format!("axis={axis}"), format!("length={length}")]
        }
        Op::Contract(contraction) => vec![format!("axes=\"{contraction}\"")],
        Op::Unfold(slides) => slide_attributes(slides, "sizes", |slide| slide.size.to_string()),
        Op::OverlapAdd(slides) => {
            slide_attributes(slides, "lengths", |slide| slide.length.to_string())
        }
        Op::Scan(scan) => {
            chain!([format!("steps={}", scan.steps)], scan.reverse.then(|| "reverse=true".into()))
                .collect()
        }
        Op::Check(check) => {
            let limit = (!check.limit.is(0)).then(|| format!("limit={}", check.limit));
            chain!([format!("message={}", Text(&check.message))], limit).collect()
        }
        Op::Composite(composite) => {
            let attributes = composite.attributes().iter();
            attributes.map(|(key, value)| format!("{key}={}", spelling::attribute(value))).collect()
        }
    }
}

fn window_attributes(windows: &[Window]) -> Vec<String> {
    let list = |key: &str, part: fn(&Window) -> String| {
        format!("{key}=[{}]", windows.iter().map(part).format(", "))
    };
    let is_strided = windows.iter().any(|window| window.step != 1);
    let steps = is_strided.then(|| list("steps", |window| window.step.to_string()));
    let starts = list("starts", |window| window.start.to_string());
    chain!([starts, list("lengths", |window| window.length.to_string())], steps).collect()
}

/// The operand's shape gives either the sizes or the lengths, and `key` names the other.
fn slide_attributes(slides: &[Slide], key: &str, part: fn(&Slide) -> String) -> Vec<String> {
    let list = |key: &str, part: &dyn Fn(&Slide) -> String| {
        format!("{key}=[{}]", slides.iter().map(part).format(", "))
    };
    let unless_ones = |key: &str, part: fn(&Slide) -> i64| {
        slides.iter().any(|slide| part(slide) != 1).then(|| list(key, &|it| part(it).to_string()))
    };
    let lists = chain!(
        [list("axes", &|slide| slide.axis.to_string()), list(key, &part)],
        unless_ones("steps", |slide| slide.step),
        unless_ones("dilations", |slide| slide.dilation)
    );
    lists.collect()
}

struct Printer {
    text: String,
    depth: usize,
    /// The tensors of the weights file, if there may be one.
    stored: Option<Tensors>,
    annotations: Annotations,
}

impl Printer {
    fn line(&mut self, line: String) {
        self.text.extend(chain!(std::iter::repeat_n("  ", self.depth), [&*line, "\n"]));
    }

    fn statements(&mut self, names: &Names) {
        let graph = names.graph;
        let (mut pending, mut unbound) = (graph.requirements().to_vec(), graph.computed_dims());
        self.requirements(&mut pending, &unbound);
        for node in graph.node_ids() {
            let typed = |value| format!("{}: {}", names.spell(value), graph.ty(value));
            let first = Value { node, result: 0 };
            match graph.op(node) {
                Op::Input { .. } => {}
                Op::Scalar(..) if names.is_inline(first) => {}
                op @ Op::Constant { tensor, .. } => {
                    let data = self.data(&names.names[&first], tensor);
                    self.line(format!("{} {}{data}", op.name(), typed(first)));
                }
                op => {
                    let targets = match op {
                        Op::Control(Control::Size(name)) => Name(name).to_string(),
                        _ => graph.results(node).map(typed).join(", "),
                    };
                    let equals = if targets.is_empty() { "" } else { " = " };
                    let mut line = format!("{targets}{equals}{}", names.expression(node));
                    let annotation = self.annotation(&graph.node(node).location);
                    for (position, body) in op.bodies().iter().enumerate() {
                        self.line(line + [" {", " else {"][position]);
                        self.body(&match op {
                            Op::Control(Control::While { carries, .. }) => {
                                names.of_body(body, &graph.operands(node)[1 + carries..])
                            }
                            Op::Control(_) => names.of_body(body, &graph.operands(node)[1..]),
                            _ => Names::of(body),
                        });
                        line = "}".into();
                    }
                    self.line(line + &annotation);
                    if !op.binds().is_empty() {
                        op.binds().iter().for_each(|name| _ = unbound.remove(name));
                        self.requirements(&mut pending, &unbound);
                    }
                }
            }
        }
    }

    /// Writes, and removes, those of `pending` whose dims are all bound.
    fn requirements(&mut self, pending: &mut Vec<Requirement>, unbound: &BTreeSet<Arc<str>>) {
        for each in pending.extract_if(.., |it| it.symbols().is_disjoint(unbound)) {
            self.line(format!("require {} == {}, {}", each.left, each.right, Text(&each.reason)));
        }
    }

    fn annotation(&self, location: &Location) -> String {
        if self.annotations == Annotations::Omitted || *location == Location::default() {
            return String::new();
        }
        let direction = (location.direction == Direction::Gradient).then(|| "gradient".into());
        let source = location.source.as_ref().map(|source| match source {
            Source::Line { file, line } => format!("{}:{line}", Text(file)),
            Source::Node(name) => Text(name).to_string(),
        });
        format!("  at {}", chain(direction, source).format(" "))
    }

    fn body(&mut self, names: &Names) {
        let body = names.graph;
        self.depth += 1;
        self.statements(names);
        let mut results = body.outputs().enumerate().map(|(position, (name, value))| {
            let is_usual = name == format!("out{position}");
            let key = if is_usual { String::new() } else { format!("{}=", Name(name)) };
            key + &names.spell(value)
        });
        if results.len() > 0 {
            self.line(format!("return {}", results.join(", ")));
        }
        self.depth -= 1;
    }

    /// What follows the type of a weight or a constant.
    fn data(&mut self, name: &str, tensor: &Tensor) -> String {
        let Some(stored) = self.stored.as_mut().filter(|_| tensor.len() > MAX_INLINE_ELEMENTS)
        else {
            let values = tensor.values().map(|value| spelling::number(value, tensor.dtype()));
            return format!(" = [{}]", values.format(", "));
        };
        // Scan bodies have names of their own, but share the file. A default is also a weight.
        let is_other = |held: &Tensor| held.identity() != tensor.identity() || held != tensor;
        let mut key = name.to_owned();
        while key == RESERVED_KEY || stored.get(&key).is_some_and(is_other) {
            key = format!("{key}.{}", stored.len());
        }
        let source = if key == name { String::new() } else { format!(" from {}", Text(&key)) };
        stored.insert(key, tensor.clone());
        source
    }
}
