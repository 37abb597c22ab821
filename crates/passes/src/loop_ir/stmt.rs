//! A statement, and the elements that it reads and writes.

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{DType, Dim, Index, ReduceOp, Scalar};
use itertools::Itertools;

use super::{Context, Expr, ExprDag, ExprId, Provenance, ids_in, joins, substituted};

/// Computes one element, and puts it somewhere.
#[derive(Clone, Debug)]
pub(crate) struct Stmt {
    pub exprs: ExprDag,
    pub value: ExprId,
    pub sink: Sink,
    pub provenance: Provenance,
}

#[derive(Clone, Debug)]
pub(crate) enum Sink {
    Store(Access),
    /// Combines the values along the loops that `to` does not depend on. With `accumulates`, the
    /// result is also combined with what the element holds.
    Reduce {
        op: ReduceOp,
        to: Access,
        accumulates: bool,
    },
    /// Combines the value with an element that the data chooses. The elements start as the
    /// identity of `op` unless it `accumulates`.
    Scatter {
        op: ReduceOp,
        to: Access,
        accumulates: bool,
    },
    /// Records `reported` as the failure of this check, where the value is false.
    Check {
        check: usize,
        offset: Dim,
        reported: ExprId,
    },
}

/// One element of a buffer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Access {
    pub buffer: BufferId,
    /// One position for each axis of the buffer. Only their row-major offset must lie inside it, so
    /// a collapsed loop may run on from the end of one axis into the next.
    pub index: Vec<Dim>,
    /// Unless all of these are at least 0, the index may be out of range and the element is unused.
    pub guards: Vec<Dim>,
}

impl Access {
    pub fn new(buffer: BufferId, index: Vec<Dim>) -> Self {
        Self { buffer, index, guards: Vec::new() }
    }

    /// The position in a buffer of one axis, as all are after `flatten`.
    pub fn flat(&self) -> &Dim {
        let [offset] = &self.index[..] else { unreachable!("`flatten` has run") };
        offset
    }

    pub fn map_dims(&mut self, map: &impl Fn(&Dim) -> Dim) {
        self.index.iter_mut().chain(&mut self.guards).for_each(|dim| *dim = map(dim));
    }

    pub fn substitute(&mut self, values: &[(Index, Dim)]) {
        self.map_dims(&|dim| substituted(dim, values));
    }

    pub fn dims(&self) -> impl Iterator<Item = &Dim> {
        self.index.iter().chain(&self.guards)
    }

    /// It is equal for accesses that read the same elements at the same points of their `loops`.
    pub fn up_to_names(&self, loops: &[Index]) -> (BufferId, Vec<Dim>, Vec<Index>) {
        let numbered = (0..).zip(loops).map(|(id, own)| Index { id, ..own.clone() }).collect_vec();
        let names = loops.iter().cloned().zip(numbered.iter().map(Dim::from)).collect_vec();
        (self.buffer, self.dims().map(|dim| substituted(dim, &names)).collect(), numbered)
    }

    pub fn index_ids(&self) -> Vec<u32> {
        ids_in(self.dims())
    }

    /// The axis along which `index` is a digit of the position, and its stride there.
    pub fn digit(&self, index: &Index) -> Option<(usize, Dim)> {
        self.index.iter().enumerate().find_map(|(axis, position)| {
            let stride =
                position.stride_along(index).filter(|it| !it.is(0) && !it.has_indices())?;
            let own = Dim::from(index);
            let is_digit =
                || *position == own || position.floor_div(&stride).modulo(&index.extent) == own;
            (stride.is_nonnegative() && is_digit()).then_some((axis, stride))
        })
    }
}

impl Sink {
    pub fn target(&self) -> Option<&Access> {
        match self {
            Self::Store(to) | Self::Reduce { to, .. } | Self::Scatter { to, .. } => Some(to),
            Self::Check { .. } => None,
        }
    }

    pub fn target_mut(&mut self) -> Option<&mut Access> {
        match self {
            Self::Store(to) | Self::Reduce { to, .. } | Self::Scatter { to, .. } => Some(to),
            Self::Check { .. } => None,
        }
    }

    /// How a result is combined with what its element already holds.
    pub fn accumulation(&self) -> Option<ReduceOp> {
        self.combiner().filter(|_| !matches!(self, Self::Reduce { accumulates: false, .. }))
    }

    /// How several values that meet in one element are combined.
    pub fn combiner(&self) -> Option<ReduceOp> {
        match self {
            Self::Reduce { op, .. } | Self::Scatter { op, .. } => Some(*op),
            Self::Store(_) | Self::Check { .. } => None,
        }
    }
}

impl Stmt {
    /// Takes one constant or load to `sink`.
    pub fn single(value: Expr, dtype: DType, sink: Sink, provenance: &Provenance) -> Self {
        let mut exprs = ExprDag::default();
        let value = exprs.push(value, dtype);
        Self { exprs, value, sink, provenance: provenance.clone() }
    }

    pub fn copy(from: Access, sink: Sink, provenance: &Provenance, context: &Context) -> Self {
        let dtype = context.buffer(from.buffer).dtype;
        Self::single(Expr::Load(from), dtype, sink, provenance)
    }

    /// Stores the identity of the way in which this statement combines values.
    pub fn initializer(&self, to: Access) -> Self {
        let identity = self.sink.combiner().expect("it combines values").identity(self.dtype());
        Self::single(
            Expr::Constant(identity),
            self.dtype(),
            Sink::Store(to),
            &self.provenance.own(),
        )
    }

    /// Casts the value on its way to the sink.
    pub fn cast(&mut self, dtype: DType) {
        self.value = self.exprs.push(Expr::Cast(self.value), dtype);
    }

    /// Gives zero in place of the value where one of these dims is negative.
    pub fn zero_unless(&mut self, guards: Vec<Dim>) {
        let dtype = self.dtype();
        let zero = self.exprs.push(Expr::Constant(Scalar::Int(0).cast(dtype)), dtype);
        for guard in guards {
            let holds = self.exprs.push(Expr::Holds(guard), DType::Bool);
            self.value = self.exprs.push(Expr::Select(holds, self.value, zero), dtype);
        }
    }

    /// What a reduction in registers takes: the value, unless that is only widened for memory.
    pub fn term(&self) -> ExprId {
        match self.exprs.all()[self.value.0].0 {
            Expr::Widen(term) => term,
            _ => self.value,
        }
    }

    pub fn dtype(&self) -> DType {
        self.exprs.dtype(self.value)
    }

    /// Whether it is a reduction along `index`.
    pub fn reduces(&self, index: &Index) -> bool {
        matches!(&self.sink, Sink::Reduce { to, .. } if !to.flat().depends_on(index))
    }

    /// Whether no position in it comes from the data.
    pub fn is_affine(&self) -> bool {
        self.exprs.bound_indices().next().is_none()
    }

    /// Each with whether it writes.
    pub fn accesses(&self) -> impl Iterator<Item = (&Access, bool)> {
        let reads = self.exprs.loads().map(|access| (access, false));
        reads.chain(self.sink.target().map(|to| (to, true)))
    }

    pub fn accesses_mut(&mut self) -> impl Iterator<Item = &mut Access> {
        self.exprs.loads_mut().chain(self.sink.target_mut())
    }

    /// All that it computes from indices, with each access as one offset.
    pub fn dims(&self, context: &Context) -> Vec<Dim> {
        let mut dims = Vec::new();
        for (access, _) in self.accesses() {
            dims.push(context.offset(access));
            dims.extend(access.guards.iter().cloned());
        }
        if let Sink::Check { offset, .. } = &self.sink {
            dims.push(offset.clone());
        }
        dims.extend(self.exprs.positions().cloned());
        dims
    }

    /// Whether `inner` and the loop around it can be collapsed into one, because every position is
    /// the same linear function of the joined counter.
    pub fn can_collapse(&self, outer: &Index, inner: &Index, context: &Context) -> bool {
        self.dims(context).iter().all(|dim| joins(dim, outer, inner))
    }

    pub fn map_dims(&mut self, map: &impl Fn(&Dim) -> Dim) {
        self.exprs.map_dims(map);
        match &mut self.sink {
            Sink::Store(to) | Sink::Reduce { to, .. } | Sink::Scatter { to, .. } => {
                to.map_dims(map)
            }
            Sink::Check { offset, .. } => *offset = map(offset),
        }
    }

    pub fn substitute(&mut self, values: &[(Index, Dim)]) {
        self.map_dims(&|dim| substituted(dim, values));
    }
}
