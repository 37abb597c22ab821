//! The tree of a file. Its depth is bounded by the nesting limit.

use super::error::Span;
use crate::{Attribute, BinaryOp, Comparison, DType, Location, UnaryOp};

#[derive(Default)]
pub(super) struct File {
    pub weights: Option<Spanned<String>>,
    pub functions: Vec<Function>,
    pub statements: Vec<Statement>,
    /// Each input, and its output.
    pub aliases: Vec<(Name, Name)>,
    pub has_annotations: bool,
}

pub(super) struct Spanned<T> {
    pub item: T,
    pub span: Span,
}

pub(super) type Name = Spanned<String>;
pub(super) type Expression = Spanned<Form>;

pub(super) struct Function {
    pub name: String,
    pub parameters: Vec<Name>,
    pub body: Body,
}

pub(super) struct Body {
    pub statements: Vec<Statement>,
    pub results: Vec<Argument>,
}

pub(super) enum Statement {
    Input(Name, TypeExpression),
    Constant {
        name: Name,
        ty: TypeExpression,
        role: Role,
        data: Data,
    },
    Require {
        left: Expression,
        relation: Spanned<Comparison>,
        right: Expression,
        reason: String,
    },
    Output(Name, Expression),
    Assign {
        /// There are none for an op without results.
        targets: Vec<Target>,
        value: Expression,
        /// What follows `at`. Without a source, the statement's own line is meant.
        annotation: Option<Location>,
    },
}

#[derive(Clone, Copy)]
pub(super) enum Role {
    Weight,
    Constant,
    FixedInput,
}

pub(super) enum Data {
    Inline(Expression),
    /// The key of a tensor in the weights file.
    Stored(String),
}

pub(super) struct Target {
    /// `None` for `_`.
    pub name: Option<Name>,
    pub ty: Option<TypeExpression>,
}

pub(super) struct TypeExpression {
    pub dtype: Expression,
    pub shape: Vec<Expression>,
}

pub(super) enum Form {
    Literal(Literal),
    Name(String),
    List(Vec<Expression>),
    Group(Box<Expression>),
    Prefix(UnaryOp, Box<Expression>),
    /// Operators of one precedence, from the left. A long sum is thus no deep tree.
    Chain(Box<Expression>, Vec<(Spanned<Infix>, Expression)>),
    /// A value, and each pair of square brackets after it.
    Indexed(Box<Expression>, Vec<Spanned<Vec<Subscript>>>),
    Call(Callee, Vec<Argument>),
    Scan(Box<ScanExpression>),
    /// The condition, and the two branches.
    If(Box<(Expression, [Body; 2])>),
    While(Box<WhileExpression>),
}

#[derive(Clone)]
pub(super) enum Literal {
    Attribute(Attribute),
    DType(DType),
}

#[derive(Clone, Copy)]
pub(super) enum Infix {
    Binary(BinaryOp),
    Compare(Comparison),
    MatMul,
}

/// One item of `x[i, 1:, None, ...]`.
pub(super) enum Subscript {
    Index(Expression),
    /// The start, the end and the step.
    Slice(Box<[Option<Expression>; 3]>),
    NewAxis,
    Ellipsis,
}

pub(super) enum Callee {
    /// A position in [`File::functions`].
    Function(usize),
    /// A name in lower case.
    Op(String),
}

pub(super) struct Argument {
    pub key: Option<Name>,
    pub value: Expression,
}

#[derive(Default)]
pub(super) struct ScanHeader {
    pub carries: Vec<(Name, Expression)>,
    pub sequences: Vec<(Name, Expression)>,
    pub captured: Vec<(Name, Expression)>,
    pub options: Vec<Argument>,
}

pub(super) struct ScanExpression {
    pub header: ScanHeader,
    pub body: Body,
}

pub(super) struct WhileExpression {
    pub condition: Expression,
    pub carries: Vec<Carry>,
    pub body: Body,
}

pub(super) struct Carry {
    pub name: Name,
    /// A new name among its axes is a length that may change.
    pub ty: Option<TypeExpression>,
    pub first: Expression,
}
