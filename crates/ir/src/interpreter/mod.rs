//! The reference interpreter: the plainest possible code for each primitive. It is the oracle for
//! every pass and back end, and never runs in their place.

mod array;
mod control;
mod primitives;
mod scalar_ops;
mod scan;

use std::collections::HashMap;
use std::rc::Rc;

use itertools::Itertools;

use crate::control::{SEED_INPUT, seed_of_run};
use crate::{
    Bindings, Check, DType, Dim, Error, Graph, NodeId, Op, Requirement, Result, Scalar, Signature,
    Tensor, Tensors, Value, Window, concrete_shape, invalid,
};
use array::Array;
use primitives::Stride;

/// Runs `graph` on `inputs`, and gives its outputs by name.
pub fn interpret(graph: &Graph, inputs: &Tensors) -> Result<Tensors> {
    interpret_tampering(graph, inputs, &|_, _, _, _| ())
}

/// Sees a primitive, the dtype of its result and its operands, and may change that result.
pub type Tamper<'t> = &'t dyn Fn(&Op, DType, &[&[Scalar]], &mut [Scalar]);

/// Lets tests find out how far rounding can move the outputs.
pub fn interpret_tampering(graph: &Graph, inputs: &Tensors, tamper: Tamper) -> Result<Tensors> {
    let seed = if graph.is_random() { seed_of_run(inputs.get(SEED_INPUT))? } else { 0 };
    let mut interpreter =
        Interpreter { bindings: Signature::of(graph)?.bind(inputs)?, tamper, seed };
    let arguments = graph.inputs().map(|(name, _)| Array::of(&inputs[name]).map(Rc::new));
    let results = interpreter.run_checking(graph, arguments.try_collect()?)?;
    let output = |((name, value), array): ((&str, Value), Rc<Array>)| {
        let elements = array.elements.iter().copied();
        Ok((name.to_owned(), Tensor::from_values(graph.ty(value).dtype, &array.shape, elements)?))
    };
    graph.outputs().zip(results).map(output).collect()
}

struct Interpreter<'t> {
    bindings: Bindings,
    tamper: Tamper<'t>,
    seed: i64,
}

impl Interpreter<'_> {
    /// For a graph whose requirements are its own. Each is checked once its dims have values.
    fn run_checking(&mut self, graph: &Graph, arguments: Vec<Rc<Array>>) -> Result<Vec<Rc<Array>>> {
        graph.computed_dims().iter().for_each(|name| _ = self.bindings.remove(name));
        let mut pending = graph.all_requirements()?;
        self.check_bound(&mut pending)?;
        self.run(graph, arguments, &mut pending)
    }

    fn check_bound(&self, pending: &mut Vec<Requirement>) -> Result<()> {
        let is_bound =
            |it: &mut Requirement| it.symbols().iter().all(|it| self.bindings.contains_key(it));
        pending.extract_if(.., is_bound).try_for_each(|it| it.check(&self.bindings))
    }

    fn run(
        &mut self,
        graph: &Graph,
        arguments: Vec<Rc<Array>>,
        pending: &mut Vec<Requirement>,
    ) -> Result<Vec<Rc<Array>>> {
        let live = graph.live_nodes();
        let computes = |id: &NodeId| live[id.index()] && !matches!(graph.op(*id), Op::Input { .. });
        let nodes = graph.node_ids().filter(computes).collect_vec();
        let outputs = graph.outputs().map(|(_, value)| value).collect_vec();
        let uses = nodes.iter().flat_map(|&id| graph.operands(id));
        let mut uses_left = uses.chain(outputs.iter().copied()).counts();

        let mut arrays: HashMap<_, _> =
            graph.inputs().map(|(_, value)| value).zip(arguments).collect();
        for id in nodes {
            let operands = graph.operands(id);
            let given = operands.iter().map(|operand| arrays[operand].clone()).collect_vec();
            let results = self.node(graph, id, given).map_err(|error| match error {
                Error::Limit(_) => error.context(graph.describe(id)),
                // A failed check speaks for itself, in the same words as in a compiled run.
                _ => error,
            })?;
            if !graph.op(id).binds().is_empty() {
                self.check_bound(pending)?;
            }
            let results = graph.results(id).zip(results);
            arrays.extend(results.filter(|(value, _)| uses_left.contains_key(value)));
            for operand in operands {
                if *uses_left.entry(operand).and_modify(|left| *left -= 1).or_default() == 0 {
                    arrays.remove(&operand);
                }
            }
        }
        Ok(outputs.iter().map(|output| arrays[output].clone()).collect())
    }

    fn node(&mut self, graph: &Graph, id: NodeId, x: Vec<Rc<Array>>) -> Result<Vec<Rc<Array>>> {
        if let Op::Control(control) = graph.op(id) {
            return self.control(control, x);
        }
        let types = &graph.node(id).types;
        let shapes: Vec<_> =
            types.iter().map(|ty| concrete_shape(&ty.shape, &self.bindings)).try_collect()?;
        // 16-bit floats are carried in f32, until a cast, a contraction or an output rounds them.
        let (shape, dtype) = (|| &shapes[0][..], || types[0].dtype.arithmetic());
        let result = match graph.op(id) {
            Op::Input { .. } => unreachable!("inputs are given, not computed"),
            Op::Control(_) => {
                unreachable!("it came first, since it may bind the dims of its types")
            }
            Op::Constant { tensor, .. } => Array::of(tensor),
            Op::Scalar(value, _) => Array::filled(shape(), value.cast(dtype())),
            Op::Dim(dim, _) => Array::filled(shape(), Scalar::Int(self.dim(dim)?).cast(dtype())),
            Op::Iota(..) => Array::from_fn(shape(), |at| Scalar::Int(at[0] as i64).cast(dtype())),
            Op::Unary(op) => Array::from_fn(shape(), |at| op.evaluate(x[0].get(at), dtype())),
            Op::Binary(op) => {
                Array::from_fn(shape(), |at| op.evaluate(x[0].get(at), x[1].get(at), dtype()))
            }
            Op::Compare(op) => {
                Array::from_fn(shape(), |at| op.evaluate(x[0].get(at), x[1].get(at)).into())
            }
            Op::Select => Array::from_fn(shape(), |at| {
                if x[0].get(at).is_true() { x[1].get(at) } else { x[2].get(at) }
            }),
            Op::Cast(to) => Array::from_fn(shape(), |at| x[0].get(at).cast(*to)),
            Op::Reshape(_) => Array::collect(shape(), x[0].elements.iter().copied()),
            Op::Transpose(order) => primitives::transpose(&x[0], order, shape()),
            Op::Broadcast(_) => Array::from_fn(shape(), |at| x[0].get(at)),
            Op::Slice(windows) => primitives::slice(&x[0], &self.strides(windows)?, shape()),
            Op::Pad(windows) => {
                primitives::pad(&x[0], x[1].get(&[]), &self.strides(windows)?, shape())
            }
            Op::Concat { axis } => primitives::concat(&x, *axis, shape()),
            Op::Reduce { op, .. } => primitives::reduce(&x[0], *op, shape(), dtype()),
            Op::Gather { axis } => primitives::gather(&x[0], &x[1], *axis, dtype()),
            Op::Scatter { op, axis, .. } => {
                primitives::scatter(*op, &x[0], &x[1], *axis, shape(), dtype())
            }
            Op::Contract(contraction) => {
                let (left, right) = (x[0].rounded(types[0].dtype)?, x[1].rounded(types[0].dtype)?);
                primitives::contract(&left, &right, contraction, shape(), dtype())
            }
            Op::Unfold(slides) => primitives::unfold(&x[0], slides, shape()),
            Op::OverlapAdd(slides) => primitives::overlap_add(&x[0], slides, shape(), dtype()),
            Op::ScaleGradient | Op::Cotangent => return Ok(vec![x[0].clone()]),
            Op::Check(check) => return self.check(check, &x[0], &x[1]).map(|()| Vec::new()),
            Op::Scan(scan) => return self.scan(scan, &x, types),
            Op::Composite(composite) => {
                let operands =
                    graph.operands(id).iter().map(|&value| graph.ty(value)).collect_vec();
                return self.run(&composite.in_primitives(&operands)?, x, &mut Vec::new());
            }
        };
        let (mut result, operands) = (result?, x.iter().map(|it| &it.elements[..]).collect_vec());
        (self.tamper)(graph.op(id), dtype(), &operands, &mut result.elements);
        Ok(vec![Rc::new(result)])
    }

    fn check(&self, check: &Check, condition: &Array, value: &Array) -> Result<()> {
        let Some(offset) = condition.elements.iter().position(|holds| !holds.is_true()) else {
            return Ok(());
        };
        let (found, limit) = (value.elements[offset].as_i64(), self.dim(&check.limit)?);
        Err(Error::Invalid(check.describe(&value.shape, offset, found, limit)))
    }

    fn strides(&self, windows: &[Window]) -> Result<Vec<Stride>> {
        let stride =
            |window: &Window| Ok(Stride { start: self.dim(&window.start)?, step: window.step });
        windows.iter().map(stride).collect()
    }

    fn dim(&self, dim: &Dim) -> Result<i64> {
        let bindings = &self.bindings;
        dim.evaluate(bindings)
            .ok_or_else(|| invalid!("the dim {dim} has no value for {bindings:?}"))
    }
}
