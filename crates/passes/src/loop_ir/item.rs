//! The loops of a kernel.

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::{Dim, Index};
use itertools::chain;

use super::{Access, Context, ExprDag, Matmul, Provenance, Sink, Stmt, substituted};

/// Every list of loops is outermost first.
#[derive(Clone, Debug)]
pub(crate) enum Item {
    Nest(Nest),
    Serial(Serial),
    Matmul(Box<Matmul>),
}

/// A perfect loop nest. A statement reads what another stores only at the very element that it has
/// just stored, so the points may run in vectors or on several threads.
#[derive(Clone, Debug)]
pub(crate) struct Nest {
    pub loops: Vec<Index>,
    pub stmts: Vec<Stmt>,
}

/// At one point of `loops` after another: binds the header's indices, then runs the body. A scan
/// is one of these over its samples, around one over its time steps.
#[derive(Clone, Debug, Default)]
pub(crate) struct Serial {
    pub loops: Vec<Index>,
    pub header: ExprDag,
    pub body: Vec<Item>,
    /// Buffers of which each iteration reads one half and writes the other.
    pub double_buffers: Vec<BufferId>,
}

impl Item {
    pub fn single(loops: Vec<Index>, stmt: Stmt) -> Self {
        Self::Nest(Nest { loops, stmts: vec![stmt] })
    }

    pub fn nest(&self) -> Option<&Nest> {
        match self {
            Self::Nest(nest) => Some(nest),
            Self::Serial(_) | Self::Matmul(_) => None,
        }
    }

    /// The statement of a nest that has just one, as all have until `fuse_loops`.
    pub fn stmt(&self) -> Option<&Stmt> {
        self.nest().filter(|nest| nest.stmts.len() == 1).map(|nest| &nest.stmts[0])
    }

    pub fn stmt_mut(&mut self) -> Option<&mut Stmt> {
        match self {
            Self::Nest(Nest { stmts, .. }) if stmts.len() == 1 => stmts.first_mut(),
            Self::Nest(_) | Self::Serial(_) | Self::Matmul(_) => None,
        }
    }

    pub fn is_matmul(&self) -> bool {
        matches!(self, Self::Matmul(_))
    }

    /// A matmul keeps its loops to itself.
    pub fn loops(&self) -> &[Index] {
        match self {
            Self::Nest(Nest { loops, .. }) | Self::Serial(Serial { loops, .. }) => loops,
            Self::Matmul(_) => &[],
        }
    }

    pub fn update_loops(&mut self, update: impl FnOnce(&mut Vec<Index>)) {
        match self {
            Self::Nest(Nest { loops, .. }) | Self::Serial(Serial { loops, .. }) => update(loops),
            Self::Matmul(_) => {}
        }
    }

    /// Its own loops, those of a matmul too.
    pub fn all_loops(&self) -> Vec<&Index> {
        match self {
            Self::Matmul(matmul) => matmul.loops().collect(),
            Self::Nest(_) | Self::Serial(_) => self.loops().iter().collect(),
        }
    }

    pub fn loop_lists(&mut self) -> Vec<&mut Vec<Index>> {
        match self {
            Self::Nest(Nest { loops, .. }) | Self::Serial(Serial { loops, .. }) => vec![loops],
            Self::Matmul(it) => vec![&mut it.batch, &mut it.m, &mut it.n, &mut it.k],
        }
    }

    /// Runs one of [`Self::all_loops`] over a part of its range, which `within` counts from `start`.
    pub fn narrow(&mut self, whole: &Index, start: &Dim, within: &Index) {
        self.substitute(&[(whole.clone(), start + within)]);
        let loops = self.loop_lists().into_iter().flatten();
        loops.filter(|it| *it == whole).for_each(|it| *it = within.clone());
    }

    /// Whether any extent, position or guard passes `test`, at any depth.
    pub fn any_dim(&self, test: &impl Fn(&Dim) -> bool) -> bool {
        let in_exprs = |exprs: &ExprDag| {
            chain(exprs.positions(), exprs.bound_indices().map(|it| &it.extent)).any(test)
        };
        let in_stmt = |stmt: &Stmt| {
            in_exprs(&stmt.exprs)
                || matches!(&stmt.sink, Sink::Check { offset, .. } if test(offset))
        };
        self.accesses().iter().flat_map(|(access, _)| access.dims()).any(test)
            || self.all_loops().iter().any(|index| test(&index.extent))
            || match self {
                Self::Nest(nest) => nest.stmts.iter().any(in_stmt),
                Self::Serial(it) => {
                    in_exprs(&it.header) || it.body.iter().any(|it| it.any_dim(test))
                }
                Self::Matmul(matmul) => matmul.epilogue.iter().any(in_stmt),
            }
    }

    /// Every access at any depth, with whether it writes.
    pub fn accesses(&self) -> Vec<(&Access, bool)> {
        match self {
            Self::Nest(nest) => nest.stmts.iter().flat_map(Stmt::accesses).collect(),
            Self::Serial(Serial { header, body, .. }) => {
                let reads = header.loads().map(|access| (access, false));
                reads.chain(body.iter().flat_map(Self::accesses)).collect()
            }
            Self::Matmul(matmul) => matmul.accesses().collect(),
        }
    }

    pub fn update_accesses(&mut self, update: &mut impl FnMut(&mut Access)) {
        match self {
            Self::Nest(nest) => nest.stmts.iter_mut().flat_map(Stmt::accesses_mut).for_each(update),
            Self::Serial(serial) => {
                serial.header.loads_mut().for_each(&mut *update);
                serial.body.iter_mut().for_each(|item| item.update_accesses(update));
            }
            Self::Matmul(matmul) => matmul.update_accesses(update),
        }
    }

    /// Puts a dim in the place of each of these indices, leaving the lists of loops as they are.
    pub fn substitute(&mut self, values: &[(Index, Dim)]) {
        match self {
            Self::Nest(nest) => nest.substitute(values),
            Self::Serial(serial) => {
                serial.header.map_dims(&|dim| substituted(dim, values));
                serial.body.iter_mut().for_each(|item| item.substitute(values));
            }
            Self::Matmul(matmul) => matmul.substitute(values),
        }
    }

    /// The points of the largest nest, if every scan runs to its end.
    pub fn points(&self, context: &Context) -> Dim {
        let own: Dim = self.loops().iter().map(|index| index.extent.at_last_indices()).product();
        match self {
            Self::Nest(_) => own,
            Self::Serial(serial) => {
                own * context.longest(serial.body.iter().map(|item| item.points(context)))
            }
            Self::Matmul(matmul) => matmul.points(),
        }
    }

    /// That of all its work, at any depth.
    pub fn provenances(&self) -> Vec<&Provenance> {
        match self {
            Self::Nest(nest) => nest.stmts.iter().map(|stmt| &stmt.provenance).collect(),
            Self::Serial(serial) => serial.body.iter().flat_map(Self::provenances).collect(),
            Self::Matmul(matmul) => {
                let epilogue = matmul.epilogue.iter().map(|stmt| &stmt.provenance);
                std::iter::once(&matmul.provenance).chain(epilogue).collect()
            }
        }
    }
}

impl Nest {
    pub fn loads(&self) -> impl Iterator<Item = &Access> {
        self.stmts.iter().flat_map(|stmt| stmt.exprs.loads())
    }

    pub fn loads_mut(&mut self) -> impl Iterator<Item = &mut Access> {
        self.stmts.iter_mut().flat_map(|stmt| stmt.exprs.loads_mut())
    }

    pub fn targets(&self) -> impl Iterator<Item = &Access> {
        self.stmts.iter().filter_map(|stmt| stmt.sink.target())
    }

    pub fn substitute(&mut self, values: &[(Index, Dim)]) {
        self.stmts.iter_mut().for_each(|stmt| stmt.substitute(values));
    }

    /// Roughly the instructions of a point. Statements share most of their work.
    pub fn cost(&self) -> u32 {
        self.stmts.iter().map(|stmt| stmt.exprs.cost()).max().unwrap_or(0)
    }

    /// How many innermost loops all take the sink to another element, or all leave it in place,
    /// and whether they move it.
    pub fn inner_run(&self, stmt: &Stmt) -> (usize, bool) {
        let moves = |index: &Index| match &stmt.sink {
            Sink::Reduce { to, .. } => to.flat().depends_on(index),
            Sink::Store(_) | Sink::Scatter { .. } | Sink::Check { .. } => true,
        };
        let innermost_moves = self.loops.last().is_none_or(moves);
        let run = self.loops.iter().rev().take_while(|index| moves(index) == innermost_moves);
        (run.count(), innermost_moves)
    }
}

/// Every nest at any depth, in order.
pub(crate) fn nests_of(items: &[Item]) -> Vec<&Nest> {
    let nests = items.iter().flat_map(|item| match item {
        Item::Nest(nest) => vec![nest],
        Item::Serial(serial) => nests_of(&serial.body),
        Item::Matmul(_) => Vec::new(),
    });
    nests.collect()
}

pub(crate) fn for_each_nest(items: &mut [Item], update: &mut impl FnMut(&mut Nest)) {
    for item in items {
        match item {
            Item::Nest(nest) => update(nest),
            Item::Serial(serial) => for_each_nest(&mut serial.body, update),
            Item::Matmul(_) => {}
        }
    }
}
