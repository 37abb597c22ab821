//! Scalar expressions: the computation of one element.

use std::collections::{HashMap, HashSet};

use gradfuse_ir::{BinaryOp, Comparison, DType, Dim, Index, Scalar, UnaryOp};
use itertools::chain;

use super::Access;
use crate::target::costs;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ExprId(pub usize);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Expr {
    Constant(Scalar),
    /// The value of a dim.
    Position(Dim),
    /// Whether a dim is at least 0.
    Holds(Dim),
    Load(Access),
    /// Gives an index, for the dims that follow, the value of an integer within its extent.
    Bind(Index, ExprId),
    Unary(UnaryOp, ExprId),
    Binary(BinaryOp, ExprId, ExprId),
    /// A quotient of floats that need not be correctly rounded.
    RoughDiv(ExprId, ExprId),
    /// `log(1 + x)` for an f32 from 0 to 1.
    UnitLog1p(ExprId),
    MulAdd(ExprId, ExprId, ExprId),
    Compare(Comparison, ExprId, ExprId),
    Select(ExprId, ExprId, ExprId),
    Cast(ExprId),
    /// A term of an f32 sum that is kept in f64. Some terms may be added up before this cast.
    Widen(ExprId),
}

/// The expressions that compute nothing from indices themselves.
macro_rules! no_dims {
    () => {
        Expr::Constant(_)
            | Expr::Bind(..)
            | Expr::Unary(..)
            | Expr::Binary(..)
            | Expr::RoughDiv(..)
            | Expr::UnitLog1p(_)
            | Expr::MulAdd(..)
            | Expr::Compare(..)
            | Expr::Select(..)
            | Expr::Cast(_)
            | Expr::Widen(_)
    };
}

/// Expressions, each after its operands.
#[derive(Clone, Debug, Default)]
pub(crate) struct ExprDag {
    exprs: Vec<(Expr, DType)>,
    /// Whether its kernel must not flush subnormals.
    pub keeps_subnormals: bool,
}

impl Expr {
    pub fn operands(&self) -> Vec<ExprId> {
        match *self {
            Self::Constant(_) | Self::Position(_) | Self::Holds(_) | Self::Load(_) => Vec::new(),
            Self::Bind(_, a)
            | Self::Unary(_, a)
            | Self::UnitLog1p(a)
            | Self::Cast(a)
            | Self::Widen(a) => vec![a],
            Self::Binary(_, a, b) | Self::RoughDiv(a, b) | Self::Compare(_, a, b) => vec![a, b],
            Self::MulAdd(a, b, c) | Self::Select(a, b, c) => vec![a, b, c],
        }
    }

    /// What it computes from indices, as a value or as an address.
    pub fn dims(&self) -> impl Iterator<Item = &Dim> {
        chain(self.position(), self.access().into_iter().flat_map(Access::dims))
    }

    fn position(&self) -> Option<&Dim> {
        match self {
            Self::Position(dim) | Self::Holds(dim) => Some(dim),
            Self::Load(_) | no_dims!() => None,
        }
    }

    fn access(&self) -> Option<&Access> {
        match self {
            Self::Load(access) => Some(access),
            Self::Position(_) | Self::Holds(_) | no_dims!() => None,
        }
    }

    /// The same expression, given the new id of each old one.
    pub fn with_operands(&self, ids: &[ExprId]) -> Self {
        let new = |id: &ExprId| ids[id.0];
        match self {
            Self::Constant(_) | Self::Position(_) | Self::Holds(_) | Self::Load(_) => self.clone(),
            Self::Bind(index, a) => Self::Bind(index.clone(), new(a)),
            Self::Unary(op, a) => Self::Unary(*op, new(a)),
            Self::Binary(op, a, b) => Self::Binary(*op, new(a), new(b)),
            Self::RoughDiv(a, b) => Self::RoughDiv(new(a), new(b)),
            Self::UnitLog1p(a) => Self::UnitLog1p(new(a)),
            Self::MulAdd(a, b, c) => Self::MulAdd(new(a), new(b), new(c)),
            Self::Compare(op, a, b) => Self::Compare(*op, new(a), new(b)),
            Self::Select(a, b, c) => Self::Select(new(a), new(b), new(c)),
            Self::Cast(a) => Self::Cast(new(a)),
            Self::Widen(a) => Self::Widen(new(a)),
        }
    }
}

impl ExprDag {
    pub fn push(&mut self, expr: Expr, dtype: DType) -> ExprId {
        self.exprs.push((expr, dtype));
        ExprId(self.exprs.len() - 1)
    }

    pub fn all(&self) -> &[(Expr, DType)] {
        &self.exprs
    }

    pub fn dtype(&self, id: ExprId) -> DType {
        self.exprs[id.0].1
    }

    pub fn loads(&self) -> impl Iterator<Item = &Access> {
        self.exprs.iter().filter_map(|(expr, _)| expr.access())
    }

    pub fn loads_mut(&mut self) -> impl Iterator<Item = &mut Access> {
        self.exprs.iter_mut().filter_map(|(expr, _)| match expr {
            Expr::Load(access) => Some(access),
            Expr::Position(_) | Expr::Holds(_) | no_dims!() => None,
        })
    }

    /// The dims that are used as values, not as addresses.
    pub fn positions(&self) -> impl Iterator<Item = &Dim> {
        self.exprs.iter().filter_map(|(expr, _)| expr.position())
    }

    /// The indices whose values come from the data.
    pub fn bound_indices(&self) -> impl Iterator<Item = &Index> {
        self.exprs.iter().filter_map(|(expr, _)| match expr {
            Expr::Bind(index, _) => Some(index),
            _ => None,
        })
    }

    /// Whether each expression changes with `index`, and the bound indices that do.
    pub fn varying(&self, index: &Index) -> (Vec<bool>, Vec<&Index>) {
        let (mut varies, mut bound): (Vec<bool>, Vec<&Index>) = (Vec::new(), Vec::new());
        for (expr, _) in &self.exprs {
            let moves =
                |dim: &Dim| dim.depends_on(index) || bound.iter().any(|own| dim.depends_on(own));
            let own = match expr {
                Expr::Position(dim) | Expr::Holds(dim) => moves(dim),
                Expr::Load(access) => access.index.iter().any(moves),
                no_dims!() => expr.operands().iter().any(|operand| varies[operand.0]),
            };
            if let (Expr::Bind(chosen, _), true) = (expr, own) {
                bound.push(chosen);
            }
            varies.push(own);
        }
        (varies, bound)
    }

    /// All that `root` is computed from, with `leaves` in the place of some expressions, and the new id of
    /// `root`. No index may be bound in it.
    pub fn cone(&self, root: ExprId, leaves: &HashMap<ExprId, Expr>) -> (Self, ExprId) {
        let expr = |at: usize| leaves.get(&ExprId(at)).unwrap_or(&self.exprs[at].0);
        let mut needed = HashSet::from([root]);
        for at in (0..=root.0).rev() {
            if needed.contains(&ExprId(at)) {
                needed.extend(expr(at).operands());
            }
        }
        let (mut cone, mut ids) = (Self { exprs: Vec::new(), ..*self }, vec![root; root.0 + 1]);
        for at in (0..=root.0).filter(|&at| needed.contains(&ExprId(at))) {
            ids[at] = cone.push(expr(at).with_operands(&ids), self.exprs[at].1);
        }
        (cone, ids[root.0])
    }

    pub fn map_dims(&mut self, map: &impl Fn(&Dim) -> Dim) {
        for (expr, _) in &mut self.exprs {
            match expr {
                Expr::Position(dim) | Expr::Holds(dim) => *dim = map(dim),
                Expr::Load(access) => access.map_dims(map),
                no_dims!() => {}
            }
        }
    }

    /// Roughly how many instructions this takes.
    pub fn cost(&self) -> u32 {
        let cost = |(expr, _): &(Expr, DType)| match expr {
            Expr::Constant(_) => 0,
            Expr::Unary(op, _) => costs::unary(*op),
            Expr::Binary(op, ..) => costs::binary(*op),
            Expr::RoughDiv(..) => costs::binary(BinaryOp::Div),
            Expr::UnitLog1p(_) => costs::unary(UnaryOp::Log1p),
            _ => 1,
        };
        self.exprs.iter().map(cost).sum()
    }
}
