//! A contraction that runs in tiles, with the elementwise work that follows it.

use gradfuse_ir::{DType, Dim, Index};
use itertools::{Itertools, chain};

use super::refine::divided_loop;
use super::{Access, Context, Stage, joins, points_of, substituted};

/// At each point of `batch`, `rows` and `columns`: sums `left * right` over `terms`, and runs the
/// `epilogue`. Each list of loops is outermost first.
#[derive(Clone, Debug)]
pub(crate) struct Product {
    /// These move both factors.
    pub batch: Vec<Index>,
    /// These move `left` alone.
    pub rows: Vec<Index>,
    /// These move `right` alone.
    pub columns: Vec<Index>,
    /// In the order in which `left` lies in memory.
    pub terms: Vec<Index>,
    /// A factor is zero where one of its guards fails. Its buffer may be f16 or bf16.
    pub left: Access,
    pub right: Access,
    pub right_is_constant: bool,
    /// Whether it lies in panels, in the order of their use.
    pub right_is_packed: bool,
    pub dtype: DType,
    pub form: Form,
    /// What the epilogue loads to get the sum. It has no memory.
    pub total: Access,
    /// Stores. One reads what another stores only at the very element that it has just stored.
    pub epilogue: Vec<Stage>,
}

/// The loop along which the results are consecutive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    /// The last of the columns.
    Dense,
    /// The last of the batch, such as the channels of a depthwise convolution.
    Channelwise,
    /// As `Dense`, for a convolution whose filters the host has transformed. Its first two terms
    /// span the 4x4 patch from which 2x2 results come.
    Winograd,
}

impl Product {
    pub fn points(&self) -> Dim {
        [&self.batch, &self.rows, &self.columns, &self.terms]
            .map(|it| points_of(it))
            .iter()
            .product()
    }

    /// Every access to memory, with whether it writes.
    pub fn accesses(&self) -> impl Iterator<Item = (&Access, bool)> {
        let loads = self.epilogue.iter().flat_map(|stage| stage.formula.loads());
        let reads =
            chain([&self.left, &self.right], loads.filter(|it| it.buffer != self.total.buffer));
        let writes = self.epilogue.iter().filter_map(|stage| stage.sink.target());
        chain(reads.map(|access| (access, false)), writes.map(|access| (access, true)))
    }

    pub fn update_accesses(&mut self, update: &mut impl FnMut(&mut Access)) {
        let stages = self.epilogue.iter_mut();
        let later = stages.flat_map(|it| it.formula.loads_mut().chain(it.sink.target_mut()));
        chain([&mut self.left, &mut self.right, &mut self.total], later).for_each(update);
    }

    /// Puts a dim in the place of each of these indices, leaving the lists of loops as they are.
    pub fn substitute(&mut self, values: &[(Index, Dim)]) {
        let map = |dim: &Dim| substituted(dim, values);
        self.epilogue.iter_mut().for_each(|stage| stage.map_dims(&map));
        for access in [&mut self.left, &mut self.right, &mut self.total] {
            access.map_dims(&map);
        }
    }

    /// Runs neighbours among the chosen `loops` as one, wherever that takes no division.
    pub fn join(&mut self, loops: fn(&mut Self) -> &mut Vec<Index>, context: &mut Context) {
        for position in (1..loops(self).len()).rev() {
            let (outer, inner) = (loops(self)[position - 1].clone(), loops(self)[position].clone());
            if self.factor_dims(context).iter().all(|dim| joins(dim, &outer, &inner))
                && self.epilogue.iter().all(|stage| stage.can_join(&outer, &inner, context))
            {
                let joined = context.index(&outer.extent * &inner.extent);
                self.substitute(&[(outer, 0.into()), (inner, Dim::from(&joined))]);
                loops(self).splice(position - 1..=position, [joined]);
            }
        }
    }

    /// Runs the last two of the chosen `loops` as one, dividing where it must.
    pub fn join_last(&mut self, loops: fn(&mut Self) -> &mut Vec<Index>, context: &mut Context) {
        let kept = loops(self).len() - 2;
        let parts = loops(self).split_off(kept);
        let joined = context.index(points_of(&parts));
        let (position, run) = (Dim::from(&joined), &parts[1].extent);
        let digits = [position.floor_div(run), position.modulo(run)];
        self.substitute(&parts.into_iter().zip(digits).collect_vec());
        loops(self).push(joined);
    }

    /// Fits the loops to the memory that they touch.
    pub(super) fn refine(&mut self, context: &mut Context) {
        while let Some((position, run)) =
            self.factor_dims(context).iter().find_map(|dim| divided_loop(dim, &self.terms, 1))
        {
            let whole = self.terms[position].clone();
            let parts = [whole.extent.floor_div(&run), run.clone()].map(|n| context.index(n));
            self.substitute(&[(whole, run * &parts[0] + &parts[1])]);
            self.terms.splice(position..=position, parts);
        }
        let offset = context.offset(&self.left);
        let stride = |term: &Index| offset.stride_along(term).map(|it| context.hint(&it) as i64);
        self.terms.sort_by_cached_key(|term| stride(term).map(std::cmp::Reverse));
        self.join(|product| &mut product.rows, context);
        self.join(|product| &mut product.columns, context);
    }

    fn factor_dims(&self, context: &Context) -> Vec<Dim> {
        let dims = |factor: &Access| chain([context.offset(factor)], factor.guards.clone());
        chain(dims(&self.left), dims(&self.right)).collect()
    }
}
