//! The buffers, checks and indices that a program refers to by number.

use std::collections::BTreeSet;
use std::sync::Arc;

use gradfuse_ir::limits::MAX_ELEMENTS;
use gradfuse_ir::plan::{BufferId, PlannedCheck};
use gradfuse_ir::{Atom, DType, Dim, Graph, Index, Shape, SizeHints, Symbol, Tensor};

use super::{Access, row_major_offset};

#[derive(Clone, Default)]
pub(crate) struct Context {
    pub buffers: Vec<Buffer>,
    pub checks: Vec<PlannedCheck>,
    /// Where the checks record their failures, if there are any checks.
    pub failures: Option<BufferId>,
    next_index: u32,
    /// The names of all open dims.
    symbols: BTreeSet<Arc<str>>,
    pub hints: SizeHints,
}

#[derive(Clone, Debug)]
pub(crate) struct Buffer {
    pub dtype: DType,
    pub shape: Shape,
    pub role: Role,
    pub encoding: Option<Encoding>,
}

/// A target's name for the way in which it has laid out or transformed an operand of a matmul.
/// Only that target's schedule knows what it means. The shared passes carry it along.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Encoding(pub &'static str);

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Role {
    Input(usize),
    Output(usize),
    Constant(Tensor),
    /// The setup's output at this position: a constant with the margins of a temporary.
    Kept(usize),
    /// Passes a value from item to item.
    Temporary,
    /// A temporary of one kernel, cut down to the part that one row needs.
    Scratch,
    /// A temporary that is only read where it is computed, and so needs no memory.
    Forwarded,
    Failures,
    /// What earlier turns of a repeat have left in that buffer. It is no dependence within a turn.
    Previous(BufferId),
}

impl Context {
    pub fn new(graph: &Graph) -> Self {
        let lengths = graph.inputs().flat_map(|(_, input)| &graph.ty(input).shape);
        let symbols = lengths.flat_map(Dim::symbols).collect();
        Self { hints: SizeHints::of(graph), symbols, ..Self::default() }
    }

    /// A new open dim for a repeat to bind, with its name. It is at most `bound`, and likely that.
    pub fn symbol(&mut self, stem: &str, bound: &Dim) -> (Arc<str>, Dim) {
        let mut names = (0..).map(|number| Arc::<str>::from(format!("{stem}{number}")));
        let name = names.find(|name| self.symbols.insert(name.clone())).expect("names never end");
        let most = bound.range().1.clamp(0, MAX_ELEMENTS.into()) as i64;
        let likely = Some(self.hint(bound) as i64);
        (name.clone(), Atom::Symbol(Symbol { name, most, factor: 1, likely }.into()).into())
    }

    /// A buffer through which a turn reads what earlier ones have written to `id`.
    pub fn previous(&mut self, id: BufferId) -> BufferId {
        let Buffer { dtype, shape, .. } = self.buffer(id).clone();
        self.add_buffer(dtype, shape, Role::Previous(id))
    }

    /// The buffer whose memory this one is.
    pub fn owner(&self, id: BufferId) -> BufferId {
        if let Role::Previous(owner) = self.buffer(id).role { owner } else { id }
    }

    pub fn index(&mut self, extent: Dim) -> Index {
        self.next_index += 1;
        Index { id: self.next_index, extent }
    }

    /// Loops over `shape`, and the position that they give. An axis of length 1 needs none.
    pub fn loops_over(&mut self, shape: &[Dim]) -> (Vec<Index>, Vec<Dim>) {
        let axes: Vec<_> =
            shape.iter().map(|n| (!n.is(1)).then(|| self.index(n.clone()))).collect();
        let position = axes.iter().map(|axis| axis.as_ref().map_or(0.into(), Dim::from)).collect();
        (axes.into_iter().flatten().collect(), position)
    }

    pub fn add_buffer(&mut self, dtype: DType, shape: Shape, role: Role) -> BufferId {
        self.buffers.push(Buffer { dtype, shape, role, encoding: None });
        BufferId(self.buffers.len() as u32 - 1)
    }

    pub fn buffer(&self, id: BufferId) -> &Buffer {
        &self.buffers[id.0 as usize]
    }

    pub fn buffer_mut(&mut self, id: BufferId) -> &mut Buffer {
        &mut self.buffers[id.0 as usize]
    }

    /// The likely value of a length.
    pub fn hint(&self, length: &Dim) -> f64 {
        self.hints.length(length)
    }

    /// The one that is likely to be the longest.
    pub fn longest(&self, lengths: impl Iterator<Item = Dim>) -> Dim {
        lengths.max_by(|a, b| self.hint(a).total_cmp(&self.hint(b))).unwrap_or(1.into())
    }

    pub fn offset(&self, access: &Access) -> Dim {
        row_major_offset(&access.index, &self.buffer(access.buffer).shape)
    }
}

impl Buffer {
    pub fn elements(&self) -> Dim {
        self.shape.iter().product()
    }
}
