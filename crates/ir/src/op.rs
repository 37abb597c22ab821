//! The operations of the graph.

use std::sync::Arc;

use strum::{Display, EnumIter, EnumString};

use crate::composite::Composite;
use crate::{Attribute, Contraction, Control, DType, Dim, Graph, Scalar, Shape, Tensor, Type};

/// What a node computes. Every variant but `Composite` is a primitive.
///
/// The operands of an elementwise op have one rank, or rank 0. An axis whose length is the
/// literal 1 broadcasts to the length that the other operands have.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Input {
        name: String,
        ty: Type,
    },
    /// A tensor fixed at compile time. One with a name is a weight, and can have a gradient.
    Constant {
        name: Option<String>,
        tensor: Tensor,
    },
    /// A constant of rank 0.
    Scalar(Scalar, DType),
    /// The value of a dim, with rank 0.
    Dim(Dim, DType),
    /// The vector `0, 1, .., length - 1`.
    Iota(Dim, DType),
    Unary(UnaryOp),
    Binary(BinaryOp),
    Compare(Comparison),
    /// `(condition, if_true, if_false)`.
    Select,
    Cast(DType),
    Reshape(Shape),
    /// Axis `i` of the result is axis `order[i]` of the operand.
    Transpose(Vec<usize>),
    /// Broadcasts the operand, by the rule of elementwise ops.
    Broadcast(Shape),
    /// Element `j` of an axis is the operand's element `start + step * j`.
    Slice(Vec<Window>),
    /// `(x, fill)`: the transpose of `Slice`. Element `j` of an axis lands at `start + step * j`
    /// among `length` elements; the others are the scalar `fill`.
    Pad(Vec<Window>),
    Concat {
        axis: usize,
    },
    /// The sorted `axes` stay, with length 1.
    Reduce {
        op: ReduceOp,
        axes: Vec<usize>,
    },
    /// `(x, indices)`, alike in all other axes: picks along `axis`, clamping each index.
    /// An empty axis gives zeros.
    Gather {
        axis: usize,
    },
    /// `(updates, indices)` of one shape: reduces, in order, the updates for each of `length`
    /// elements along `axis`. An index out of range is dropped.
    Scatter {
        op: ReduceOp,
        axis: usize,
        length: Dim,
    },
    /// `(left, right)`: sums of products of their elements, which are rounded to their dtype.
    Contract(Contraction),
    /// A view of sliding windows. Each slide's axis counts its windows, and a new last axis for
    /// each slide, in order, counts the taps of one window.
    Unfold(Vec<Slide>),
    /// The transpose of `Unfold`: sums the taps that lie on each element.
    OverlapAdd(Vec<Slide>),
    Scan(Scan),
    /// `(x, factor)`: gives `x`, and multiplies its gradient by `factor`, which broadcasts to `x`.
    /// The literal factor 0 stops the gradient altogether.
    ScaleGradient,
    /// Gives its operand. What is computed from it is a derived gradient, which rewrites may
    /// simplify more freely than a graph that the user wrote.
    Cotangent,
    /// `(condition, value)` of one shape, with no result: fails the run where `condition` is false.
    Check(Check),
    Control(Control),
    Composite(Composite),
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, EnumIter, EnumString,
)]
#[strum(serialize_all = "lowercase")]
pub enum UnaryOp {
    Neg,
    Abs,
    Floor,
    Sqrt,
    Exp,
    Log,
    Log1p,
    Sigmoid,
    Tanh,
    Erf,
    Sin,
    Cos,
    Not,
}

/// Integers wrap. Their division truncates, and gives 0 for a divisor of 0.
/// `Max` and `Min` give NaN if either operand is NaN.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, EnumIter, EnumString,
)]
#[strum(serialize_all = "lowercase")]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    Div,
    Max,
    Min,
    /// These three take bools, or the bits of integers.
    And,
    Or,
    Xor,
    /// A count that is negative, or past the width, shifts all the bits out.
    Shl,
    /// It keeps the sign.
    Shr,
    /// C's `pow`. An integer to a negative power is truncated as a quotient is.
    Pow,
    /// The exact remainder with the sign of the dividend. For integers it is 0 if the divisor is.
    Fmod,
}

/// Only `Ne` holds for a NaN.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, EnumIter, EnumString,
)]
#[strum(serialize_all = "lowercase")]
pub enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, EnumIter, EnumString,
)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum ReduceOp {
    Sum,
    Max,
    Min,
}

impl ReduceOp {
    pub fn combiner(self) -> BinaryOp {
        match self {
            Self::Sum => BinaryOp::Add,
            Self::Max => BinaryOp::Max,
            Self::Min => BinaryOp::Min,
        }
    }

    /// The result for no elements.
    pub fn identity(self, dtype: DType) -> Scalar {
        let value = match self {
            Self::Sum => 0.0,
            Self::Max => f64::NEG_INFINITY,
            Self::Min => f64::INFINITY,
        };
        Scalar::Float(value).cast(dtype)
    }
}

/// One axis of a `Slice` or a `Pad`. `length` is the length of the result.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Window {
    pub start: Dim,
    pub length: Dim,
    pub step: i64,
}

impl Window {
    pub fn contiguous(start: impl Into<Dim>, length: impl Into<Dim>) -> Self {
        Self { start: start.into(), length: length.into(), step: 1 }
    }

    pub fn is_whole(&self, length: &Dim) -> bool {
        *self == Self::contiguous(0, length)
    }
}

/// Windows along one axis. Tap `k` of window `j` is element `step * j + dilation * k`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Slide {
    pub axis: usize,
    /// That of the axis that the windows lie on.
    pub length: Dim,
    /// The taps in a window.
    pub size: Dim,
    pub step: i64,
    pub dilation: i64,
}

impl Slide {
    /// The elements from a window's first tap to its last.
    pub fn span(&self) -> Dim {
        (&self.size - 1) * self.dilation + 1
    }

    /// How many windows fit.
    pub fn count(&self) -> Dim {
        (&self.length - self.span()).floor_div(self.step) + 1
    }
}

/// A loop over time, run for each sample of a batch.
///
/// The operands are `counts`, the initial carries, the sequences and the captured values. All
/// begin with the batch axes, which are those of the integer `counts`; in a sequence an axis of
/// `steps` follows. The body sees one sample at one step. Its inputs are the carries, one element
/// of each sequence and the captured values; its outputs are the next carries and the step outputs.
///
/// A sample takes steps `0..count`, clamped to `steps`, backwards if `reverse`. The results are
/// the last carries, then the step outputs as sequences, which are zero from `count` on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scan {
    pub body: Arc<Graph>,
    pub steps: Dim,
    pub carries: usize,
    pub sequences: usize,
    pub reverse: bool,
}

impl Scan {
    /// Splits the body's inputs, or the operands after `counts`, into carries, sequences and
    /// captured values.
    pub fn split<'a, T>(&self, items: &'a [T]) -> (&'a [T], &'a [T], &'a [T]) {
        let (carries, rest) = items.split_at(self.carries);
        let (sequences, captured) = rest.split_at(self.sequences);
        (carries, sequences, captured)
    }
}

/// What a failed check says.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Check {
    /// `{value}` stands for the first failing integer, `{0}`, `{1}` and so on for its position
    /// along each axis, and `{limit}` for `limit`.
    pub message: String,
    pub limit: Dim,
}

impl Check {
    /// The message for a failure at the row-major `offset` of a tensor of `shape`.
    pub fn describe(&self, shape: &[usize], mut offset: usize, value: i64, limit: i64) -> String {
        let mut message = self.message.replace("{value}", &value.to_string());
        for (axis, &length) in shape.iter().enumerate().rev() {
            message = message.replace(&format!("{{{axis}}}"), &(offset % length).to_string());
            offset /= length;
        }
        message.replace("{limit}", &limit.to_string())
    }
}

/// How the elements of an op's result come from those of its operands. Passes that treat a whole
/// family alike match on this, so a new primitive needs one answer and a new family breaks them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OpKind {
    /// It has no operands.
    Source,
    /// Each comes from the operands' elements at its own position.
    Elementwise,
    /// It gives its operand, and tells only autodiff or the rewrites something.
    Marker,
    /// A view that holds each element of its operand exactly once.
    Permutation,
    /// A view that may drop or repeat elements.
    Resampling,
    /// Each is an element of one operand or another, which a test or the data chooses.
    Selection,
    /// Many elements meet in one, or in a check's verdict.
    Reduction,
    /// It has a body or a definition, or is control flow.
    Nested,
}

/// A pattern for the ops with no operands. It and `moving_op!` keep exhaustive matches short.
#[macro_export]
macro_rules! source_op {
    () => {
        $crate::Op::Input { .. }
            | $crate::Op::Constant { .. }
            | $crate::Op::Scalar(..)
            | $crate::Op::Dim(..)
            | $crate::Op::Iota(..)
    };
}

/// A pattern for the ops that give elements of their operands unchanged.
#[macro_export]
macro_rules! moving_op {
    () => {
        $crate::Op::Reshape(_)
            | $crate::Op::Transpose(_)
            | $crate::Op::Broadcast(_)
            | $crate::Op::Slice(_)
            | $crate::Op::Unfold(_)
            | $crate::Op::Pad(_)
            | $crate::Op::Concat { .. }
            | $crate::Op::Gather { .. }
            | $crate::Op::ScaleGradient
            | $crate::Op::Cotangent
    };
}

/// An op that holds other ops. A pass that must enter them matches on this, so that a new one is a
/// compile error there.
#[derive(Clone, Copy)]
pub enum Nested<'o> {
    Scan(&'o Scan),
    Control(&'o Control),
    Composite(&'o Composite),
}

impl Op {
    pub fn kind(&self) -> OpKind {
        use Op::*;
        match self {
            Input { .. } | Constant { .. } | Scalar(..) | Dim(..) | Iota(..) => OpKind::Source,
            Unary(_) | Binary(_) | Compare(_) | Select | Cast(_) => OpKind::Elementwise,
            ScaleGradient | Cotangent => OpKind::Marker,
            Reshape(_) | Transpose(_) => OpKind::Permutation,
            Broadcast(_) | Slice(_) | Unfold(_) => OpKind::Resampling,
            Pad(_) | Concat { .. } | Gather { .. } => OpKind::Selection,
            Reduce { .. } | Scatter { .. } | Contract(_) | OverlapAdd(_) | Check(_) => {
                OpKind::Reduction
            }
            Scan(_) | Control(_) | Composite(_) => OpKind::Nested,
        }
    }

    pub fn nested(&self) -> Option<Nested<'_>> {
        use Op::*;
        match self {
            Scan(scan) => Some(Nested::Scan(scan)),
            Control(control) => Some(Nested::Control(control)),
            Composite(composite) => Some(Nested::Composite(composite)),
            Unary(_)
            | Binary(_)
            | Compare(_)
            | Select
            | Cast(_)
            | Reduce { .. }
            | Scatter { .. }
            | Contract(_)
            | OverlapAdd(_)
            | Check(_)
            | source_op!()
            | moving_op!() => None,
        }
    }

    /// The graphs that it runs.
    pub fn bodies(&self) -> &[Arc<Graph>] {
        match self.nested() {
            Some(Nested::Scan(scan)) => std::slice::from_ref(&scan.body),
            Some(Nested::Control(control)) => control.bodies(),
            Some(Nested::Composite(_)) | None => &[],
        }
    }

    /// The computed dims that it gives their values.
    pub fn binds(&self) -> &[Arc<str>] {
        if let Self::Control(control) = self { control.binds() } else { &[] }
    }

    pub(crate) fn bodies_mut(&mut self) -> &mut [Arc<Graph>] {
        use Op::*;
        match self {
            Scan(scan) => std::slice::from_mut(&mut scan.body),
            Control(control) => control.bodies_mut(),
            Unary(_)
            | Binary(_)
            | Compare(_)
            | Select
            | Cast(_)
            | Reduce { .. }
            | Scatter { .. }
            | Contract(_)
            | OverlapAdd(_)
            | Check(_)
            | Composite(_)
            | source_op!()
            | moving_op!() => &mut [],
        }
    }

    /// How it combines the elements that meet in one result, if any do.
    pub fn reducer(&self) -> Option<ReduceOp> {
        use Op::*;
        match self {
            Reduce { op, .. } | Scatter { op, .. } => Some(*op),
            Contract(_) | OverlapAdd(_) => Some(ReduceOp::Sum),
            Unary(_)
            | Binary(_)
            | Compare(_)
            | Select
            | Cast(_)
            | Scan(_)
            | Control(_)
            | Check(_)
            | Composite(_)
            | source_op!()
            | moving_op!() => None,
        }
    }

    pub fn is_elementwise(&self) -> bool {
        self.kind() == OpKind::Elementwise
    }

    /// Whether each element is one of the only operand's, at a position that is arithmetic on its own.
    pub fn is_view(&self) -> bool {
        matches!(self.kind(), OpKind::Permutation | OpKind::Resampling)
    }

    /// Whether it stands for data and does no work: an input, a constant or a literal.
    pub fn is_data(&self) -> bool {
        matches!(self, Self::Input { .. } | Self::Constant { .. } | Self::Scalar(..))
    }

    /// The dims that an op itself holds. Those of its results are made of these and of its operands'.
    pub(crate) fn dims(&self) -> Vec<&Dim> {
        match self {
            Op::Input { ty, .. } => ty.shape.iter().collect(),
            Op::Reshape(shape) | Op::Broadcast(shape) => shape.iter().collect(),
            Op::Dim(dim, _) | Op::Iota(dim, _) | Op::Scatter { length: dim, .. } => vec![dim],
            Op::Slice(windows) | Op::Pad(windows) => {
                windows.iter().flat_map(|window| [&window.start, &window.length]).collect()
            }
            Op::Unfold(slides) | Op::OverlapAdd(slides) => {
                slides.iter().flat_map(|slide| [&slide.length, &slide.size]).collect()
            }
            Op::Scan(scan) => vec![&scan.steps],
            Op::Check(check) => vec![&check.limit],
            Op::Composite(composite) => {
                composite.attributes().iter().flat_map(|(_, value)| attribute_dims(value)).collect()
            }
            Op::Constant { .. }
            | Op::Scalar(..)
            | Op::Unary(_)
            | Op::Binary(_)
            | Op::Compare(_)
            | Op::Select
            | Op::Cast(_)
            | Op::Transpose(_)
            | Op::Concat { .. }
            | Op::Reduce { .. }
            | Op::Gather { .. }
            | Op::Contract(_)
            | Op::Control(_)
            | Op::Cotangent
            | Op::ScaleGradient => Vec::new(),
        }
    }

    /// The op's name in the text format.
    pub fn name(&self) -> String {
        match self {
            Self::Input { .. } => "input".into(),
            Self::Constant { name: Some(_), .. } => "weight".into(),
            Self::Constant { name: None, .. } | Self::Scalar(..) => "constant".into(),
            Self::Dim(..) => "dim".into(),
            Self::Iota(..) => "iota".into(),
            Self::Unary(op) => op.to_string(),
            Self::Binary(op) => op.to_string(),
            Self::Compare(op) => op.to_string(),
            Self::Select => "select".into(),
            Self::Cast(_) => "cast".into(),
            Self::Reshape(_) => "reshape".into(),
            Self::Transpose(_) => "transpose".into(),
            Self::Broadcast(_) => "broadcast".into(),
            Self::Slice(_) => "slice".into(),
            Self::Pad(_) => "pad".into(),
            Self::Concat { .. } => "concat".into(),
            Self::Reduce { op, .. } => format!("reduce_{op}"),
            Self::Gather { .. } => "gather".into(),
            Self::Scatter { op: ReduceOp::Sum, .. } => "scatter_add".into(),
            Self::Scatter { op, .. } => format!("scatter_{op}"),
            Self::Contract(_) => "contract".into(),
            Self::Unfold(_) => "unfold".into(),
            Self::OverlapAdd(_) => "overlap_add".into(),
            Self::Scan(_) => "scan".into(),
            Self::ScaleGradient => "scale_gradient".into(),
            Self::Cotangent => "cotangent".into(),
            Self::Check(_) => "check".into(),
            Self::Control(control) => control.name().into(),
            Self::Composite(composite) => composite.name().into(),
        }
    }
}

fn attribute_dims(attribute: &Attribute) -> Vec<&Dim> {
    match attribute {
        Attribute::Int(dim) => vec![dim],
        Attribute::List(items) => items.iter().flat_map(attribute_dims).collect(),
        Attribute::None | Attribute::Bool(_) | Attribute::Float(_) | Attribute::Text(_) => {
            Vec::new()
        }
    }
}
