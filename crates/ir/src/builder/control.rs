//! Builds computed dims, branches and loops.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::{Itertools, chain, izip};

use super::region::Region;
use super::{Builder, Tracer};
use crate::{Control, DType, Dim, Op, Result, Results, Type, ensure};

/// What a computed dim is called unless its user names it.
const UNNAMED: &str = "n";

/// The name that a user gave to an axis of a result, by the positions of both.
pub type AxisNames<'n> = &'n dyn Fn(usize, usize) -> Option<String>;

impl Builder {
    /// A dim whose value is that of `count`, an integer of rank 0. A run fails if it is negative.
    pub fn size(&self, count: Tracer) -> Result<Dim> {
        self.size_named(count, UNNAMED)
    }

    /// The same count gives the same dim, whatever `name` suggests.
    #[doc(hidden)]
    pub fn size_named(&self, count: Tracer, name: &str) -> Result<Dim> {
        self.status().and(self.ensure_visible(&[count]))?;
        let graph = self.graph.borrow();
        let known = graph.users(count.value).find_map(|user| match graph.op(user) {
            Op::Control(Control::Size(name)) if !self.enclosed.borrow().contains(&user) => {
                Some(Dim::symbol(name))
            }
            _ => None,
        });
        drop(graph);
        known.map(Ok).unwrap_or_else(|| {
            let name = self.fresh_dim(name);
            self.add(Op::Control(Control::Size(name.clone())), &[count]).map(|_| Dim::symbol(&name))
        })
    }

    /// An i64 to draw random numbers from: the run's input `random_seed` if it has one, and otherwise
    /// a fresh number for each run.
    pub fn seed(&self) -> Tracer<'_> {
        self.apply(Op::Control(Control::Seed), &[])
    }

    /// The results of `then` if `condition` holds, and of `otherwise` if not. Only that one runs. They
    /// must agree in dtypes and ranks. An axis on which they differ is a computed dim.
    pub fn if_else<'b>(
        &'b self,
        condition: Tracer<'b>,
        then: impl FnOnce() -> Result<Vec<Tracer<'b>>>,
        otherwise: impl FnOnce() -> Result<Vec<Tracer<'b>>>,
    ) -> Result<Vec<Tracer<'b>>> {
        let branches = [self.region(&[], |_| then())?, self.region(&[], |_| otherwise())?];
        self.add_if(condition, &branches, &|_, _| None)
    }

    #[doc(hidden)]
    pub fn add_if<'b>(
        &'b self,
        condition: Tracer<'b>,
        [then, otherwise]: &[Region<'b>; 2],
        names: AxisNames,
    ) -> Result<Vec<Tracer<'b>>> {
        let [types, others] = [then, otherwise].map(|it| types_of(&it.results));
        let kinds = |types: &[Type]| types.iter().map(|ty| (ty.dtype, ty.rank())).collect_vec();
        ensure!(
            kinds(&types) == kinds(&others),
            "if: the branches must agree in dtypes and ranks, got ({}) and ({})",
            types.iter().format(", "),
            others.iter().format(", ")
        );
        let local = chain(then.local_dims(), otherwise.local_dims()).collect_vec();
        let mut own = OwnDims::new(self, names);
        for (position, (mut ty, other)) in izip!(types, others).enumerate() {
            for (axis, (length, other)) in izip!(&mut ty.shape, other.shape).enumerate() {
                if *length != other || mentions(length, &local) {
                    *length = own.for_lengths([length.clone(), other], position, axis);
                }
            }
            own.results.types.push(ty);
        }
        let captured = chain(then.captured(), otherwise.captured());
        let captured = captured.unique_by(|it| it.value).collect_vec();
        let branches = [Arc::new(then.body(&captured)?), Arc::new(otherwise.body(&captured)?)];
        let op = Op::Control(Control::If { branches, results: own.results });
        self.add(op, &chain([condition], captured).collect_vec())
    }

    /// Runs `iteration` on the carries while a condition holds, beginning with `condition`. It gives the next
    /// condition, the next carries, and any step outputs. The results are the last carries, and then
    /// the step outputs, stacked along a computed dim.
    ///
    /// A carry may change its lengths. `iteration` is then called again, with a computed dim for each.
    pub fn while_loop<'b>(
        &'b self,
        condition: Tracer<'b>,
        carries: &[Tracer<'b>],
        mut iteration: impl FnMut(&[Tracer<'b>]) -> Result<Vec<Tracer<'b>>>,
    ) -> Result<Vec<Tracer<'b>>> {
        let mut types = types_of(carries);
        // The loop's own dims. Axes share one if their lengths are equal at the start and in each iteration.
        let mut varying: Vec<Arc<str>> = Vec::new();
        loop {
            let body = self.region(&types, &mut iteration)?;
            let next = types_of(body.results.get(1..).unwrap_or_default());
            let changes =
                izip!(&mut types, &next).flat_map(|(ty, next)| izip!(&mut ty.shape, &next.shape));
            let by_length = changes.into_group_map_by(|(length, _)| (**length).clone());
            let mut is_settled = true;
            for (length, axes) in by_length.into_iter().sorted_by(|a, b| a.0.cmp(&b.0)) {
                let is_own = length.as_symbol().is_some_and(|name| varying.contains(name));
                let first = axes[0].1;
                let stays = if is_own { first } else { &length }.clone();
                let mut renamed = HashMap::new();
                for (axis, next) in axes.into_iter().filter(|(_, next)| **next != stays) {
                    let name = renamed.entry(next).or_insert_with(|| self.fresh_dim(UNNAMED));
                    varying.push(name.clone());
                    (*axis, is_settled) = (Dim::symbol(name), false);
                }
            }
            if is_settled {
                let varying = varying.into_iter().unique().collect();
                return self.add_while(condition, carries, &body, varying, &|_, _| None);
            }
        }
    }

    /// `varying` are the dims of the body's parameters that each iteration binds anew.
    #[doc(hidden)]
    pub fn add_while<'b>(
        &'b self,
        condition: Tracer<'b>,
        carries: &[Tracer<'b>],
        body: &Region<'b>,
        varying: Vec<Arc<str>>,
        names: AxisNames,
    ) -> Result<Vec<Tracer<'b>>> {
        let local = chain(body.local_dims(), varying.clone()).collect_vec();
        let mut own = OwnDims::new(self, names);
        own.results = Results { types: types_of(&body.parameters), binds: varying };
        let steps = types_of(body.results.get(1 + carries.len()..).unwrap_or_default());
        for (position, mut ty) in (carries.len()..).zip(steps) {
            ty.shape.insert(0, own.for_lengths([0.into(), 0.into()], position, 0));
            for (axis, length) in ty.shape.iter_mut().enumerate().skip(1) {
                if mentions(length, &local) {
                    *length = own.for_lengths([length.clone(), length.clone()], position, axis);
                }
            }
            own.results.types.push(ty);
        }
        let captured = body.captured();
        let (body, results) = (Arc::new(body.body(&captured)?), own.results);
        let op = Op::Control(Control::While { body, carries: carries.len(), results });
        self.add(op, &chain!([condition], carries.iter().copied(), captured).collect_vec())
    }

    /// A name like `wanted` that no dim of this graph has.
    #[doc(hidden)]
    pub fn fresh_dim(&self, wanted: &str) -> Arc<str> {
        let mut taken = self.dims.borrow_mut();
        let numbered = (taken.len()..).map(|number| format!("{wanted}_{number}"));
        let mut names = chain([wanted.to_owned()], numbered).map(Arc::from);
        names.find(|name: &Arc<str>| taken.insert(name.clone())).expect("numbers do not end")
    }
}

impl<'b> Tracer<'b> {
    /// The entries along `axis` for which the vector `keep` is true, in order. Their count is a
    /// computed dim.
    pub fn compress(self, keep: Self, axis: usize) -> Result<Self> {
        let (builder, (ty, mask)) = (self.builder, (self.ty(), keep.ty()));
        ensure!(axis < ty.rank(), "compress: axis {axis} is out of range for {ty}");
        let reason = format!("compress: {mask} must have a bool for each entry of {ty}");
        ensure!(mask.dtype == DType::Bool, "{reason}");
        let keep = keep.conform(&ty.shape[axis..=axis], &reason)?;
        let kept = keep.cast(DType::I64);
        let count = builder.size(kept.sum(&[0]).squeeze(&[0]))?;
        let places = builder.composite("cumsum", &[Some(kept)], &[("exclusive", true.into())])?[0];
        let positions = builder.iota(&ty.shape[axis], DType::I64);
        let positions = positions.scatter_add(places.where_true(keep, -1), 0, count);
        let others = (0..ty.rank()).filter(|&other| other != axis).collect_vec();
        let result = self.gather(positions.unsqueeze(&others), axis);
        builder.status().map(|()| result)
    }
}

/// The dims that an op binds from its results. Axes that are always equal share one.
struct OwnDims<'a> {
    builder: &'a Builder,
    names: AxisNames<'a>,
    known: HashMap<[Dim; 2], Dim>,
    results: Results,
}

impl<'a> OwnDims<'a> {
    fn new(builder: &'a Builder, names: AxisNames<'a>) -> Self {
        Self { builder, names, known: HashMap::new(), results: Results::default() }
    }

    fn for_lengths(&mut self, lengths: [Dim; 2], result: usize, axis: usize) -> Dim {
        let fresh = || {
            let wanted = (self.names)(result, axis);
            let name = self.builder.fresh_dim(wanted.as_deref().unwrap_or(UNNAMED));
            self.results.binds.push(name.clone());
            Dim::symbol(&name)
        };
        self.known.entry(lengths).or_insert_with(fresh).clone()
    }
}

fn mentions(length: &Dim, names: &[Arc<str>]) -> bool {
    length.symbols().iter().any(|name| names.contains(name))
}

pub(super) fn types_of(values: &[Tracer]) -> Vec<Type> {
    values.iter().map(|value| value.ty()).collect()
}
