//! A contraction that runs in tiles, with the elementwise work that follows it.

use gradfuse_ir::{DType, Dim, Index};
use itertools::{Itertools, chain};

use super::{Access, Context, Item, Provenance, Role, Sink, Stmt, joins, points_of};

/// At each point of `batch`, `m` and `n`: sums `lhs * rhs` over `k`, and runs the `epilogue`.
///
/// Each of the four is a list of loops. So a convolution is an implicit GEMM, whose `m` are the
/// pixels and whose `k` are the taps and the channels.
#[derive(Clone, Debug)]
pub(crate) struct Matmul {
    /// These move both operands.
    pub batch: Vec<Index>,
    /// These move `lhs` alone.
    pub m: Vec<Index>,
    /// These move `rhs` alone.
    pub n: Vec<Index>,
    pub k: Vec<Index>,
    /// The consecutive terms that each point of `k` stands for. Only packed integers have more than one.
    pub group: i64,
    /// An operand is zero where one of its guards fails. Its buffer may be f16 or bf16, or for sums
    /// of i32, a shorter integer.
    pub lhs: Access,
    pub rhs: Access,
    pub rhs_is_constant: bool,
    pub rhs_has_seven_bits: bool,
    /// That of the sums.
    pub dtype: DType,
    pub form: MatmulForm,
    /// What the epilogue loads to get the sum. It has no memory.
    pub sum: Access,
    /// Stores, which depend on each other as those of a nest do.
    pub epilogue: Vec<Stmt>,
    pub provenance: Provenance,
}

/// The loop along which the results are consecutive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MatmulForm {
    /// The last of `n`.
    Gemm,
    /// The last of `batch`, as the channels of a depthwise convolution are.
    Depthwise,
}

impl Matmul {
    pub fn loops(&self) -> impl Iterator<Item = &Index> {
        chain!(&self.batch, &self.m, &self.n, &self.k)
    }

    pub fn points(&self) -> Dim {
        self.loops().map(|index| &index.extent).product()
    }

    /// The loop that [`Self::form`] names.
    pub fn vector_loop(&self) -> &Index {
        let loops = match self.form {
            MatmulForm::Gemm => &self.n,
            MatmulForm::Depthwise => &self.batch,
        };
        loops.last().expect("a matmul's form names a loop that it has")
    }

    /// Every access to memory, with whether it writes.
    pub fn accesses(&self) -> impl Iterator<Item = (&Access, bool)> {
        let loads = self.epilogue.iter().flat_map(|stmt| stmt.exprs.loads());
        let reads = chain([&self.lhs, &self.rhs], loads.filter(|it| it.buffer != self.sum.buffer));
        let writes = self.epilogue.iter().filter_map(|stmt| stmt.sink.target());
        chain(reads.map(|access| (access, false)), writes.map(|access| (access, true)))
    }

    pub fn update_accesses(&mut self, update: &mut impl FnMut(&mut Access)) {
        let later = self.epilogue.iter_mut().flat_map(Stmt::accesses_mut);
        chain([&mut self.lhs, &mut self.rhs, &mut self.sum], later).for_each(update);
    }

    /// Puts a dim in the place of each of these indices, leaving the lists of loops as they are.
    pub fn substitute(&mut self, values: &[(Index, Dim)]) {
        self.epilogue.iter_mut().for_each(|stmt| stmt.substitute(values));
        for access in [&mut self.lhs, &mut self.rhs, &mut self.sum] {
            access.substitute(values);
        }
    }

    /// Collapses neighbours among the chosen `loops`, wherever that takes no division.
    pub fn collapse(&mut self, loops: fn(&mut Self) -> &mut Vec<Index>, context: &mut Context) {
        for position in (1..loops(self).len()).rev() {
            let (outer, inner) = (loops(self)[position - 1].clone(), loops(self)[position].clone());
            if self.operand_dims(context).iter().all(|dim| joins(dim, &outer, &inner))
                && self.epilogue.iter().all(|stmt| stmt.can_collapse(&outer, &inner, context))
            {
                let joined = context.index(&outer.extent * &inner.extent);
                self.substitute(&[(outer, 0.into()), (inner, Dim::from(&joined))]);
                loops(self).splice(position - 1..=position, [joined]);
            }
        }
    }

    /// Collapses the last two of the chosen `loops`, dividing where it must.
    pub fn collapse_last(
        &mut self,
        loops: fn(&mut Self) -> &mut Vec<Index>,
        context: &mut Context,
    ) {
        let kept = loops(self).len() - 2;
        let parts = loops(self).split_off(kept);
        let joined = context.index(points_of(&parts));
        let (position, run) = (Dim::from(&joined), &parts[1].extent);
        let digits = [position.floor_div(run), position.modulo(run)];
        self.substitute(&parts.into_iter().zip(digits).collect_vec());
        loops(self).push(joined);
    }

    /// Has it store its sums as they are, and gives the nests that do the rest.
    pub fn detach_epilogue(&mut self, context: &mut Context) -> Vec<Item> {
        let loops = chain!(&self.batch, &self.m, &self.n);
        let loops = loops.sorted_by_key(|&it| it == self.vector_loop()).cloned().collect_vec();
        let shape = loops.iter().map(|index| index.extent.clone()).collect();
        let buffer = context.add_buffer(self.dtype, shape, Role::Temporary);
        let sums = Access::new(buffer, loops.iter().map(Dim::from).collect());
        let store =
            Stmt::copy(self.sum.clone(), Sink::Store(sums.clone()), &self.provenance, context);
        let nests =
            std::mem::replace(&mut self.epilogue, vec![store]).into_iter().map(|mut stmt| {
                stmt.exprs
                    .loads_mut()
                    .filter(|it| **it == self.sum)
                    .for_each(|it| *it = sums.clone());
                let own =
                    loops.iter().map(|index| context.index(index.extent.clone())).collect_vec();
                stmt.substitute(
                    &loops.iter().cloned().zip(own.iter().map(Dim::from)).collect_vec(),
                );
                Item::single(own, stmt)
            });
        nests.collect()
    }

    /// The offsets and the guards of both operands.
    pub fn operand_dims(&self, context: &Context) -> Vec<Dim> {
        let dims = |operand: &Access| chain([context.offset(operand)], operand.guards.clone());
        chain(dims(&self.lhs), dims(&self.rhs)).collect()
    }
}
