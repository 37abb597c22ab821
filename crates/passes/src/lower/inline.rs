//! Turns one element of a value into an expression over the buffers of stored values.

use std::collections::{HashMap, HashSet};

use gradfuse_ir::plan::BufferId;
use gradfuse_ir::text::spelling::is_numbered;
use gradfuse_ir::{
    BinaryOp, Comparison, DType, Dim, Graph, Index, Location, NodeId, Op, OpKind, ReduceOp, Scalar,
    Slide, UnaryOp, Value, Window,
};
use itertools::{Itertools, izip};

use super::ranges::fraction_under_log;
use crate::graph::exact::Exact;
use crate::loop_ir::{Access, Context, Expr, ExprDag, ExprId, Provenance, Sink, Stmt, reshaped};

/// A graph being lowered: the model, or the body of a scan.
pub(super) struct GraphScope<'a> {
    pub graph: &'a Graph,
    pub parent: Option<&'a GraphScope<'a>>,
    /// The batch axes of the enclosing scans, with which this scope's buffers begin.
    pub batch_shape: Vec<Dim>,
    pub sample: Vec<Dim>,
    pub storage: HashMap<Value, ValueStorage>,
    pub exact: &'a Exact,
    /// The values that need gradual underflow.
    pub gradual: HashSet<Value>,
    /// The output that each value is written straight to.
    pub output_names: HashMap<Value, &'a str>,
}

impl<'a> GraphScope<'a> {
    /// What the user calls a value. A saved graph calls the others `v0`, `v1` and so on.
    pub fn name(&self, value: Value) -> Option<&'a str> {
        self.output_names
            .get(&value)
            .copied()
            .or_else(|| self.graph.label(value).filter(|it| !is_numbered(it, &['v'])))
    }
}

/// Where a value is read from. Its own axes follow the `prefix`.
#[derive(Clone)]
pub(super) enum ValueStorage {
    Buffer {
        buffer: BufferId,
        prefix: Vec<Dim>,
    },
    /// The one element of it that an epilogue can need.
    Element(Access),
    /// A value of the parent scope.
    Outer {
        value: Value,
        prefix: Vec<Dim>,
    },
}

/// An element, and the guards of the pads that lie on the way to it.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Element {
    index: Vec<Dim>,
    guards: Vec<Dim>,
}

pub(super) struct Inliner<'c> {
    pub exprs: ExprDag,
    /// Those of the ops that it computes.
    locations: Vec<Location>,
    context: &'c mut Context,
    known: HashMap<(*const Graph, Value, Element), ExprId>,
}

impl<'c> Inliner<'c> {
    pub fn new(context: &'c mut Context) -> Self {
        Self { exprs: ExprDag::default(), locations: Vec::new(), context, known: HashMap::new() }
    }

    pub fn into_stmt(self, value: ExprId, sink: Sink, own: &Provenance) -> Stmt {
        let provenance = own.including(&Provenance::new("", self.locations));
        Stmt { exprs: self.exprs, value, sink, provenance }
    }

    pub fn element(&mut self, scope: &GraphScope, value: Value, index: &[Dim]) -> ExprId {
        self.value(scope, value, Element { index: index.to_vec(), guards: Vec::new() })
    }

    /// An index that holds `integer`, clamped to `0..extent`, and the clamped value.
    pub fn bind_clamped(&mut self, integer: ExprId, extent: &Dim) -> (Index, ExprId) {
        let dtype = self.exprs.dtype(integer);
        let widest = if dtype == DType::I32 { i32::MAX.into() } else { i64::MAX };
        let last = self.exprs.push(Expr::Position((extent - 1).least(widest)), dtype);
        let zero = self.constant(0.into(), dtype);
        let below = self.exprs.push(Expr::Binary(BinaryOp::Min, integer, last), dtype);
        let clamped = self.exprs.push(Expr::Binary(BinaryOp::Max, below, zero), dtype);
        let index = self.context.index(extent.clone());
        self.exprs.push(Expr::Bind(index.clone(), clamped), dtype);
        (index, clamped)
    }

    /// `value` where two integers are equal, and otherwise the identity of `op`.
    pub fn identity_unless_equal(
        &mut self,
        op: ReduceOp,
        value: ExprId,
        a: ExprId,
        b: ExprId,
    ) -> ExprId {
        let dtype = self.exprs.dtype(value);
        let equal = self.exprs.push(Expr::Compare(Comparison::Eq, a, b), DType::Bool);
        let identity = self.constant(op.identity(dtype), dtype);
        self.exprs.push(Expr::Select(equal, value, identity), dtype)
    }

    /// The term of an `OverlapAdd` at `index`: a position in its result, followed by one among the
    /// `terms_along` each slide.
    pub fn tap(&mut self, scope: &GraphScope, x: Value, slides: &[Slide], index: &[Dim]) -> ExprId {
        let ty = scope.graph.ty(x);
        let mut windows = ty.shape.iter().map(|length| Window::contiguous(0, length)).collect_vec();
        let mut index = index.to_vec();
        for (axis, slide) in izip!(index.len() - slides.len().., slides) {
            if slide.dilation == 1 && slide.step > 1 {
                index[axis] = index[slide.axis].modulo(slide.step) + &index[axis] * slide.step;
                windows[axis].length = terms_along(slide) * slide.step;
            }
            let (start, length) = (&index[axis] * slide.dilation, slide.length.clone());
            windows[slide.axis] = Window { start, length, step: slide.step };
        }
        let at = Element { index, guards: Vec::new() };
        let (conditions, element) = self.padded(scope, x, &windows, &at);
        let zero = self.constant(0.into(), ty.dtype);
        self.select_where(conditions, element, zero)
    }

    /// Applies `op` from left to right. There must be a term.
    pub fn combined(&mut self, op: BinaryOp, terms: Vec<ExprId>) -> ExprId {
        let join = |a, b| self.exprs.push(Expr::Binary(op, a, b), self.exprs.dtype(a));
        terms.into_iter().reduce(join).expect("there is a term")
    }

    pub fn constant(&mut self, value: Scalar, dtype: DType) -> ExprId {
        self.exprs.push(Expr::Constant(value.cast(dtype)), dtype)
    }

    fn value(&mut self, scope: &GraphScope, value: Value, at: Element) -> ExprId {
        let key = (std::ptr::from_ref(scope.graph), value, at);
        if let Some(&known) = self.known.get(&key) {
            return known;
        }
        let at = &key.2;
        self.exprs.keeps_subnormals |= scope.gradual.contains(&value);
        let expr = match scope.storage.get(&value) {
            Some(ValueStorage::Buffer { buffer, prefix }) => {
                let index = [&prefix[..], &at.index].concat();
                let access = Access { buffer: *buffer, index, guards: at.guards.clone() };
                self.exprs.push(Expr::Load(access), scope.graph.ty(value).dtype)
            }
            Some(ValueStorage::Element(access)) => {
                self.exprs.push(Expr::Load(access.clone()), scope.graph.ty(value).dtype)
            }
            Some(ValueStorage::Outer { value, prefix }) => {
                let parent = scope.parent.expect("only the body of a scan has outer values");
                self.value(parent, *value, at.moved([&prefix[..], &at.index].concat()))
            }
            None => self.compute(scope, value.node, at),
        };
        self.known.insert(key, expr);
        expr
    }

    fn compute(&mut self, scope: &GraphScope, node: NodeId, at: &Element) -> ExprId {
        let graph = scope.graph;
        let (ty, operands) = (&graph.node(node).types[0], graph.operands(node));
        // Literals, views and casts may be shared by many lines, and have the location of the first.
        let computes = matches!(graph.op(node).kind(), OpKind::Elementwise | OpKind::Selection);
        if computes && !matches!(graph.op(node), Op::Cast(_)) {
            self.locations.push(graph.node(node).location.clone());
        }
        let mut operand = |position: usize| self.broadcast(scope, operands[position], at);
        let expr = match graph.op(node) {
            Op::Scalar(value, dtype) => return self.constant(*value, *dtype),
            Op::Dim(dim, _) => Expr::Position(dim.clone()),
            Op::Iota(..) => Expr::Position(at.index[0].clone()),
            Op::Unary(_) if let Some(fraction) = fraction_under_log(graph, node) => {
                Expr::UnitLog1p(self.broadcast(scope, fraction, at))
            }
            Op::Unary(op) => Expr::Unary(*op, operand(0)),
            // A step of a scan has no other work to hide the branch of an exact division.
            Op::Binary(BinaryOp::Div)
                if ty.dtype == DType::F32
                    && scope.parent.is_some()
                    && !graph.results(node).any(|it| scope.exact.contains(it)) =>
            {
                Expr::RoughDiv(operand(0), operand(1))
            }
            Op::Binary(op) => self.binary(scope, *op, [operands[0], operands[1]], at),
            Op::Compare(op) => Expr::Compare(*op, operand(0), operand(1)),
            Op::Select => Expr::Select(operand(0), operand(1), operand(2)),
            Op::Cast(_) => Expr::Cast(operand(0)),
            Op::Broadcast(_) | Op::ScaleGradient | Op::Cotangent => return operand(0),
            Op::Reshape(shape) => {
                let index = reshaped(&at.index, shape, &graph.ty(operands[0]).shape);
                return self.value(scope, operands[0], at.moved(index));
            }
            Op::Transpose(order) => {
                let index = izip!(order, &at.index).sorted().map(|(_, position)| position.clone());
                return self.value(scope, operands[0], at.moved(index.collect()));
            }
            Op::Slice(windows) => {
                let index =
                    izip!(windows, &at.index).map(|(window, j)| j * window.step + &window.start);
                return self.value(scope, operands[0], at.moved(index.collect()));
            }
            Op::Unfold(slides) => {
                let (windows, taps) = at.index.split_at(at.index.len() - slides.len());
                let mut index = windows.to_vec();
                for (slide, tap) in izip!(slides, taps) {
                    index[slide.axis] = &windows[slide.axis] * slide.step + tap * slide.dilation;
                }
                return self.value(scope, operands[0], at.moved(index));
            }
            Op::Pad(windows) => {
                let (conditions, element) = self.padded(scope, operands[0], windows, at);
                let fill = self.element(scope, operands[1], &[]);
                return self.select_where(conditions, element, fill);
            }
            Op::Gather { axis } => return self.gather(scope, &operands, *axis, at),
            op @ (Op::Input { .. }
            | Op::Constant { .. }
            | Op::Concat { .. }
            | Op::Reduce { .. }
            | Op::Scatter { .. }
            | Op::Contract(_)
            | Op::OverlapAdd(_)
            | Op::Scan(_)
            | Op::Control(_)
            | Op::Check(_)
            | Op::Composite(_)) => unreachable!("{} is stored or decomposed", op.name()),
        };
        self.exprs.push(expr, ty.dtype)
    }

    fn broadcast(&mut self, scope: &GraphScope, value: Value, at: &Element) -> ExprId {
        let shape = &scope.graph.ty(value).shape;
        let index =
            izip!(shape, &at.index).map(|(n, i)| if n.is(1) { 0.into() } else { i.clone() });
        // A lone element is in range whatever the guards say.
        let guards = if shape.iter().all(|n| n.is(1)) { Vec::new() } else { at.guards.clone() };
        self.value(scope, value, Element { index: index.collect(), guards })
    }

    /// A product joins the sum that is its only user, unless its rounding matters. Since that
    /// depends on the graph alone, a value has the same bits wherever it is recomputed.
    fn binary(
        &mut self,
        scope: &GraphScope,
        op: BinaryOp,
        operands: [Value; 2],
        at: &Element,
    ) -> Expr {
        let graph = scope.graph;
        let dtype = graph.ty(operands[0]).dtype;
        let is_private_product = |value: &Value| {
            *graph.op(value.node) == Op::Binary(BinaryOp::Mul)
                && !scope.storage.contains_key(value)
                && graph.users(*value).count() == 1
                && !scope.exact.contains(*value)
        };
        let contracts = dtype.is_float() && matches!(op, BinaryOp::Add | BinaryOp::Sub);
        let Some(side) = operands.iter().position(is_private_product).filter(|_| contracts) else {
            let [a, b] = operands.map(|operand| self.broadcast(scope, operand, at));
            return Expr::Binary(op, a, b);
        };
        self.locations.push(graph.node(operands[side].node).location.clone());
        let factors = graph.operands(operands[side].node);
        let [mut a, b, mut addend] = [factors[0], factors[1], operands[1 - side]]
            .map(|value| self.broadcast(scope, value, at));
        if op == BinaryOp::Sub {
            let subtracted = if side == 0 { &mut addend } else { &mut a };
            *subtracted = self.exprs.push(Expr::Unary(UnaryOp::Neg, *subtracted), dtype);
        }
        Expr::MulAdd(a, b, addend)
    }

    /// The element of `x` that a pad puts at `at`, if all the dims that come with it are at least 0.
    fn padded(
        &mut self,
        scope: &GraphScope,
        x: Value,
        windows: &[Window],
        at: &Element,
    ) -> (Vec<Dim>, ExprId) {
        let (mut inner, mut conditions) = (at.moved(Vec::new()), Vec::new());
        for (window, position, count) in izip!(windows, &at.index, &scope.graph.ty(x).shape) {
            // Dividing the position and the start apart keeps the pattern of lanes the same in
            // every vector, even when the start is open.
            let period = window.step.abs();
            let source = (position.floor_div(period) - window.start.floor_div(period))
                * window.step.signum();
            let phase = position.modulo(period) - window.start.modulo(period);
            let in_range = [source.clone(), count - &source - 1];
            inner.guards.extend(in_range.iter().filter(|bound| !bound.is_nonnegative()).cloned());
            inner.index.push(source);
            conditions.extend(in_range.into_iter().chain([phase.clone(), -phase]));
        }
        (conditions, self.value(scope, x, inner))
    }

    fn gather(
        &mut self,
        scope: &GraphScope,
        operands: &[Value],
        axis: usize,
        at: &Element,
    ) -> ExprId {
        let ty = scope.graph.ty(operands[0]);
        let wanted = self.value(scope, operands[1], at.clone());
        let mut picked = at.clone();
        picked.index[axis] = Dim::from(&self.bind_clamped(wanted, &ty.shape[axis]).0);
        let is_inhabited = &ty.shape[axis] - 1;
        if !is_inhabited.is_nonnegative() {
            picked.guards.push(is_inhabited.clone());
        }
        let (element, zero) =
            (self.value(scope, operands[0], picked), self.constant(0.into(), ty.dtype));
        self.select_where(vec![is_inhabited], element, zero)
    }

    /// `inside` where every condition is at least 0.
    fn select_where(&mut self, conditions: Vec<Dim>, inside: ExprId, outside: ExprId) -> ExprId {
        let open = conditions.into_iter().filter(|condition| !condition.is_nonnegative());
        let tests = open.map(|dim| self.exprs.push(Expr::Holds(dim), DType::Bool)).collect_vec();
        let both = |a, b| self.exprs.push(Expr::Binary(BinaryOp::And, a, b), DType::Bool);
        match tests.into_iter().reduce(both) {
            Some(all) => {
                self.exprs.push(Expr::Select(all, inside, outside), self.exprs.dtype(inside))
            }
            None => inside,
        }
    }
}

impl Element {
    fn moved(&self, index: Vec<Dim>) -> Self {
        Self { index, guards: self.guards.clone() }
    }
}

/// The terms of an `OverlapAdd` along one slide. Only every `step`th tap can lie on one element.
pub(super) fn terms_along(slide: &Slide) -> Dim {
    if slide.dilation == 1 { slide.size.ceil_div(slide.step) } else { slide.size.clone() }
}
