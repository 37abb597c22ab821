//! Control flow: the ops whose sizes, or whose work, only a run can tell.
//!
//! Each may bind *computed dims*. Such a dim is visible in the rest of its graph, and in the bodies
//! there. No kernel holds one of these ops: a [`crate::routine::Routine`] runs them between kernels.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use itertools::{Itertools, chain, izip};

use crate::limits::MAX_ELEMENTS;
use crate::{
    Bindings, DType, Dim, Error, Graph, NodeId, Op, Readable, Result, Scalar, Type, ensure, invalid,
};

/// The optional input that [`Control::Seed`] gives.
pub const SEED_INPUT: &str = "random_seed";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Control {
    /// `(count)`, with no result: binds the dim of this name to an integer of rank 0.
    Size(Arc<str>),
    /// An i64 that is the same throughout a run: the run's [`SEED_INPUT`], or else a fresh one.
    Seed,
    /// `(condition, captured..)`: runs the first body on the captured values if the condition holds,
    /// and otherwise the second.
    If { branches: [Arc<Graph>; 2], results: Results },
    /// `(condition, carries.., captured..)`: runs the body while the condition holds. It gives the
    /// next condition, the next carries, and step outputs. The results are the last carries, and
    /// then the step outputs, stacked.
    ///
    /// An axis of a carry that is one of the loop's own dims may change from iteration to iteration. The body
    /// sees its present length, and what follows sees its last.
    While { body: Arc<Graph>, carries: usize, results: Results },
}

/// The types of a branch's or a loop's results.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Results {
    pub types: Vec<Type>,
    /// The dims that take their values from the results. Each is by itself an axis of one.
    pub binds: Vec<Arc<str>>,
}

impl Control {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Size(_) => "size",
            Self::Seed => "seed",
            Self::If { .. } => "if",
            Self::While { .. } => "while",
        }
    }

    pub fn binds(&self) -> &[Arc<str>] {
        match self {
            Self::Size(name) => std::slice::from_ref(name),
            Self::Seed => &[],
            Self::If { results, .. } | Self::While { results, .. } => &results.binds,
        }
    }

    pub fn bodies(&self) -> &[Arc<Graph>] {
        match self {
            Self::Size(_) | Self::Seed => &[],
            Self::If { branches, .. } => branches,
            Self::While { body, .. } => std::slice::from_ref(body),
        }
    }

    pub(crate) fn bodies_mut(&mut self) -> &mut [Arc<Graph>] {
        match self {
            Self::Size(_) | Self::Seed => &mut [],
            Self::If { branches, .. } => branches,
            Self::While { body, .. } => std::slice::from_mut(body),
        }
    }

    /// The same op on other bodies. `map_type` must do to a type what `map` does to those in a body.
    pub fn map(
        &self,
        mut map: impl FnMut(&Graph) -> Result<Graph>,
        map_type: impl Fn(&Type) -> Type,
    ) -> Result<Self> {
        let mut mapped = self.clone();
        for body in mapped.bodies_mut() {
            *body = Arc::new(map(body)?);
        }
        if let Self::If { results, .. } | Self::While { results, .. } = &mut mapped {
            results.types = results.types.iter().map(map_type).collect();
        }
        Ok(mapped)
    }

    pub(crate) fn infer(&self, operands: &[&Type]) -> Result<Vec<Type>> {
        match (self, operands) {
            (Self::Seed, []) => Ok(vec![Type::scalar(DType::I64)]),
            (Self::Size(_), [count]) => {
                let is_count = count.dtype.is_integer() && count.rank() == 0;
                ensure!(is_count, "expected one integer, of rank 0, got {count}");
                Ok(Vec::new())
            }
            (Self::If { branches, results }, [condition, captured @ ..]) => {
                is_condition(condition)?;
                for branch in branches {
                    let takes = branch.inputs().map(|(_, input)| branch.ty(input));
                    ensure!(takes.eq(captured.iter().copied()), "a branch takes other operands");
                    results.admit(&output_types(branch), "a branch")?;
                }
                Ok(results.types.clone())
            }
            (Self::While { body, carries, results }, [condition, given @ ..]) => {
                let takes = body.inputs().map(|(_, input)| body.ty(input).clone()).collect_vec();
                let mut gives = output_types(body);
                let is_whole = takes.len() == given.len()
                    && *carries <= takes.len().min(results.types.len())
                    && gives.len() == 1 + results.types.len();
                ensure!(is_whole, "the body must give a condition and each carry's next value");
                is_condition(condition).and(is_condition(&gives.remove(0)))?;
                let kept = &results.types[..*carries];
                let wanted = chain(kept, given[*carries..].iter().copied());
                ensure!(takes.iter().eq(wanted), "the body takes other operands");
                for (first, carry) in izip!(given, kept) {
                    ensure!(
                        results.fits(first, carry),
                        "the carry {carry} cannot begin as {first}"
                    );
                }
                for (step, stacked) in izip!(&mut gives, &results.types).skip(*carries) {
                    let iterations =
                        stacked.shape.first().filter(|iterations| results.is_own(iterations));
                    step.shape.insert(
                        0,
                        iterations.ok_or_else(|| invalid!("no dim counts iterations"))?.clone(),
                    );
                }
                results.admit(&gives, "the body").map(|()| results.types.clone())
            }
            _ => Err(invalid!("it cannot take {} operands", operands.len())),
        }
    }
}

fn is_condition(ty: &Type) -> Result<()> {
    ensure!(
        *ty == Type::scalar(DType::Bool),
        "the condition must be one bool, of rank 0, got {ty}"
    );
    Ok(())
}

fn output_types(graph: &Graph) -> Vec<Type> {
    graph.outputs().map(|(_, output)| graph.ty(output).clone()).collect()
}

impl Results {
    pub fn is_own(&self, length: &Dim) -> bool {
        length.as_symbol().is_some_and(|name| self.binds.contains(name))
    }

    /// Gives the dims their values from tensors of these shapes, which must then fit the types.
    pub fn bind<'s>(
        &self,
        shapes: impl Iterator<Item = &'s [usize]>,
        bindings: &mut Bindings,
    ) -> Result<()> {
        let mut found = HashMap::new();
        for (ty, shape) in self.types.iter().zip(shapes) {
            for (dim, &length) in izip!(&ty.shape, shape).filter(|(dim, _)| self.is_own(dim)) {
                let name = dim.as_symbol().expect("an own dim is a symbol");
                let first = *found.entry(name).or_insert(length);
                ensure!(first == length, "the dim {dim} cannot be both {first} and {length}");
                bindings.insert(name.clone(), length as i64);
            }
        }
        Ok(())
    }

    /// The shape of the stacked result at `position`, given those of its steps.
    pub fn stacked<'s>(
        &self,
        position: usize,
        steps: impl ExactSizeIterator<Item = &'s [usize]>,
        bindings: &Bindings,
    ) -> Result<Vec<usize>> {
        let iterations = steps.len();
        let element = match steps.dedup().take(2).collect_vec()[..] {
            [first, other] => {
                return Err(invalid!(
                    "an output of each iteration changes shape: {first:?}, {other:?}"
                ));
            }
            [only] => only.to_vec(),
            _ => {
                let own = |dim: &Dim| if self.is_own(dim) { 0.into() } else { dim.clone() };
                let shape = self.types[position].shape[1..].iter().map(own).collect_vec();
                crate::concrete_shape(&shape, bindings)?
            }
        };
        Ok(chain([iterations], element).collect())
    }

    fn fits(&self, given: &Type, declared: &Type) -> bool {
        (given.dtype, given.rank()) == (declared.dtype, declared.rank())
            && izip!(&given.shape, &declared.shape).all(|(a, b)| a == b || self.is_own(b))
    }

    fn admit(&self, given: &[Type], giver: &str) -> Result<()> {
        let (count, wanted) = (given.len(), self.types.len());
        ensure!(count == wanted, "{giver} must give {wanted} results, got {count}");
        for (given, declared) in izip!(given, &self.types) {
            ensure!(self.fits(given, declared), "{giver} must give {declared}, got {given}");
        }
        let axes = self.types.iter().flat_map(|ty| &ty.shape).filter_map(Dim::as_symbol);
        let unbound = self.binds.iter().find(|name| !axes.clone().contains(name));
        unbound.map_or(Ok(()), |name| Err(invalid!("no result has the dim `{name}`")))
    }
}

/// The value of a computed dim.
pub(crate) fn checked_size(name: &str, count: i64) -> Result<i64> {
    ensure!(count >= 0, "the size `{name}` is negative: {count}");
    if count > MAX_ELEMENTS {
        return Err(Error::Limit(format!("the size `{name}` is {count}, past the limit of 2^48")));
    }
    Ok(count)
}

/// The seed of a run that has `given` for its [`SEED_INPUT`].
pub(crate) fn seed_of_run(given: Option<&impl Readable>) -> Result<i64> {
    let Some(given) = given else { return Ok(fastrand::i64(..)) };
    let given = given.read()?;
    let seed = given.values().exactly_one().ok().filter(|_| given.dtype().is_integer());
    let mistyped = || invalid!("input `{SEED_INPUT}`: expected one integer, got {}", given.ty());
    seed.map(Scalar::as_i64).ok_or_else(mistyped)
}

impl Graph {
    #[doc(hidden)]
    pub fn has_control_flow(&self) -> bool {
        self.controls().next().is_some()
    }

    /// Whether a run of it reads a seed.
    #[doc(hidden)]
    pub fn is_random(&self) -> bool {
        let draws =
            |it: &Control| *it == Control::Seed || it.bodies().iter().any(|it| it.is_random());
        self.controls().any(draws)
    }

    /// Those that its own ops bind.
    #[doc(hidden)]
    pub fn computed_dims(&self) -> BTreeSet<Arc<str>> {
        self.controls().flat_map(Control::binds).cloned().collect()
    }

    /// The dims that a node needs the values of, in its bodies too.
    #[doc(hidden)]
    pub fn dims_read_by(&self, id: NodeId) -> BTreeSet<Arc<str>> {
        let node = self.node(id);
        let lengths = chain(node.op.dims(), node.types.iter().flat_map(|ty| &ty.shape));
        let mut read: BTreeSet<_> = lengths.flat_map(Dim::symbols).collect();
        read.extend(node.op.bodies().iter().flat_map(|body| body.outer_dims()));
        node.op.binds().iter().for_each(|name| _ = read.remove(name));
        read
    }

    fn outer_dims(&self) -> BTreeSet<Arc<str>> {
        let required = self.requirements.iter().flat_map(|it| it.symbols());
        let read = chain(self.node_ids().flat_map(|id| self.dims_read_by(id)), required);
        &read.collect() - &self.computed_dims()
    }

    fn controls(&self) -> impl Iterator<Item = &Control> {
        self.node_ids().filter_map(|id| match self.op(id) {
            Op::Control(control) => Some(control),
            _ => None,
        })
    }
}
