//! Quantised products: finds the contractions whose operands are 8-bit integers less a zero point, and
//! perhaps times a scale, and has them sum the integers themselves.
//!
//! ```text
//! contract((a - za) * sa, (b - zb) * sb)  ->  (contract(i16(a - za), b) - zb * sum(a - za)) * (sa * sb)
//! ```
//!
//! So a weight keeps its bytes, and the sum is exact. Where bytes can be multiplied as they are, with VNNI
//! or by a weight of seven bits, `za` is taken out of the sum in the same way.

use gradfuse_ir::{BinaryOp, Contraction, DType, Dim, Graph, Op, Result, Scalar, Tracer, Window};
use itertools::{Itertools, izip};

use crate::graph::axes::{aligned, reshape_groups, sides_of, unshuffled};
use crate::target::{IntegerDot, MachineModel};

/// The greatest product of two bytes, each less its zero point.
const GREATEST_TERM: i64 = 255 * 255;

/// More than any exporter puts between a quantised tensor and its product.
const MOST_STEPS: u32 = 12;

/// `graph` must be decomposed.
pub(crate) fn quantize_products(graph: &Graph, machine: &MachineModel) -> Result<Graph> {
    let has_bytes =
        graph.node_ids().flat_map(|id| &graph.node(id).types).any(|it| is_byte(it.dtype));
    let Some(dot) = machine.matmul.integers.filter(|_| has_bytes) else { return Ok(graph.clone()) };
    let rebuilt = graph.rebuild(|builder, id, operands| {
        let product = match graph.op(id) {
            Op::Contract(contraction) => product(contraction, operands, &sides_of(graph, id), dot),
            _ => None,
        };
        product.map_or_else(|| builder.add(graph.op(id).clone(), operands), |it| Ok(vec![it]))
    });
    rebuilt?.without_dead_nodes()
}

/// `sides` are its rows and its columns.
fn product<'b>(
    contraction: &Contraction,
    operands: &[Tracer<'b>],
    sides: &[Dim; 2],
    dot: IntegerDot,
) -> Option<Tracer<'b>> {
    let (dtype, letters) = (operands[0].dtype(), contraction.operands());
    let summed = |side: usize| {
        letters[side].iter().positions(|it| !contraction.result.contains(it)).collect_vec()
    };
    let operand = |side: usize| {
        Quantized::of(operands[side], MOST_STEPS).filter(|it| it.is_steady_along(&summed(side)))
    };
    let (mut a, mut b) = (operand(0)?, operand(1)?);
    // The position of the operand that stays in 8 bits, which becomes `b`.
    let weights = usize::from(!matches!(unshuffled(a.bytes).op(), Op::Constant { .. }));
    if weights == 0 {
        std::mem::swap(&mut a, &mut b);
    }
    let terms = operands[0].count(&summed(0));
    let sums_fit = |most: i64| terms.range().1 <= (most / GREATEST_TERM).into();
    let contract = |a: Tracer<'b>, b: Tracer<'b>, dtype| {
        let [left, right] = if weights == 1 { [a, b] } else { [b, a] };
        left.cast(dtype).contract(right.cast(dtype), contraction.clone())
    };
    match (dtype, sides[weights].is(1)) {
        (DType::I32, false) => {}
        (DType::F32, false) if sums_fit(i32::MAX.into()) => {}
        // Only floats have kernels for a depthwise convolution, and they hold its short sums exactly.
        (DType::I32, true) if sums_fit(1 << f32::MANTISSA_DIGITS) => {
            let [a, b] = [a, b].map(|it| it.centred(DType::F32));
            return Some(contract(a, b, DType::F32).cast(DType::I32));
        }
        _ => return None,
    }

    let spread = |x: Tracer<'b>, side: usize| {
        if x.rank() == 0 { x } else { aligned(x, letters[side], &contraction.result) }
    };
    let total = |x: Tracer<'b>, side: usize| spread(x.cast(DType::I32).sum(&summed(side)), side);
    let scales = [(a.scale, 1 - weights), (b.scale, weights)];
    let scale = scales
        .into_iter()
        .filter_map(|(scale, side)| Some(spread(scale?, side)))
        .reduce(|a, b| a * b);
    let has_seven_bits =
        matches!(unshuffled(b.bytes).op(), Op::Constant { tensor, .. } if tensor.has_seven_bits());
    let as_bytes = (dot == IntegerDot::Bytes || has_seven_bits)
        .then(|| a.stored_as(DType::U8).zip(b.stored_as(DType::I8)))
        .flatten();
    let (right, right_zero) =
        as_bytes.map_or_else(|| b.stored_as(b.bytes.dtype()), |it| Some(it.1))?;
    let (left, left_zero) = as_bytes.map_or_else(|| (a.centred(DType::I16), None), |it| it.0);

    // These come before the product, so that they can be taken off in its epilogue.
    let left_zero = left_zero.map(|zero| spread(zero, 1 - weights));
    let of_left_zero = left_zero.map(|zero| zero * total(right, weights));
    let of_right_zero = right_zero.map(|zero| {
        let all = total(left, 1 - weights);
        spread(zero, weights) * left_zero.map_or(all, |own| all - own * &terms)
    });
    let corrections = [of_left_zero, of_right_zero].into_iter().flatten();
    let sums =
        corrections.fold(contract(left, right, DType::I32), |sums, it| sums - it).cast(dtype);
    Some(scale.map_or(sums, |scale| sums * scale))
}

/// The value `views(bytes - zero) * scale`.
struct Quantized<'b> {
    bytes: Tracer<'b>,
    /// An i32 in the range of a byte, which broadcasts to `bytes`.
    zero: Option<Tracer<'b>>,
    /// Views, and pads with zeros, from the innermost on.
    views: Vec<Op>,
    /// These two broadcast to the value, and have length 1 wherever they do not vary.
    zero_in_view: Option<Tracer<'b>>,
    scale: Option<Tracer<'b>>,
}

impl<'b> Quantized<'b> {
    fn of(x: Tracer<'b>, steps: u32) -> Option<Self> {
        let (op, operands) = (x.op(), x.operands());
        let inner = |at: usize| Self::of(operands[at], steps.checked_sub(1)?);
        let keeps_shape = |at: usize| operands[at].shape() == x.shape();
        match op {
            _ if is_byte(x.dtype()) => Some(Self {
                bytes: x,
                zero: None,
                views: Vec::new(),
                zero_in_view: None,
                scale: None,
            }),
            Op::Cast(DType::F32) => inner(0),
            Op::Cast(DType::I32) if operands[0].dtype().is_integer() => inner(0),
            Op::Binary(BinaryOp::Sub) if x.dtype() == DType::I32 && keeps_shape(0) => {
                let own = inner(0).filter(|it| it.zero.is_none() && it.views.is_empty())?;
                let zero = Some(operands[1]).filter(|&zero| is_zero_point(zero, own.bytes.dtype()));
                Some(Self { zero: Some(zero?), zero_in_view: zero, ..own })
            }
            Op::Binary(BinaryOp::Mul) if x.dtype() == DType::F32 => {
                (0..2).filter(|&at| keeps_shape(at)).find_map(|at| {
                    let own = inner(at)?;
                    Some(Self {
                        scale: Some(own.scale.map_or(operands[1 - at], |it| it * operands[1 - at])),
                        ..own
                    })
                })
            }
            Op::Pad(_) if matches!(operands[1].op(), Op::Scalar(fill, _) if !fill.is_true()) => {
                inner(0)?.through(op, &operands[0].shape())
            }
            Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_) | Op::Unfold(_) => {
                inner(0)?.through(op, &operands[0].shape())
            }
            _ => None,
        }
    }

    /// The same after a view of a value of this `shape`.
    fn through(mut self, view: Op, shape: &[Dim]) -> Option<Self> {
        for parameter in [&mut self.zero_in_view, &mut self.scale].into_iter().flatten() {
            *parameter = in_view(*parameter, &view, shape)?;
        }
        self.views.push(view);
        Some(self)
    }

    fn is_steady_along(&self, axes: &[usize]) -> bool {
        [self.zero_in_view, self.scale].into_iter().flatten().all(|it| it.count(axes).is(1))
    }

    /// Without its scale.
    fn centred(&self, dtype: DType) -> Tracer<'b> {
        let wide = self.bytes.cast(DType::I32);
        let centred = self.zero.map_or(wide, |zero| wide - zero).cast(dtype);
        self.viewed(centred, centred.builder().scalar(0, dtype))
    }

    /// Its bytes as signed or as unsigned ones, and the zero point of those.
    fn stored_as(&self, dtype: DType) -> Option<(Tracer<'b>, Option<Tracer<'b>>)> {
        let builder = self.bytes.builder();
        let shift = dtype.integer_range().0 - self.bytes.dtype().integer_range().0;
        let (mut bytes, mut zero) = (self.bytes, self.zero_in_view);
        if shift != 0 {
            bytes = (bytes.cast(DType::I32) + shift).cast(dtype);
            zero = Some(zero.map_or(builder.scalar(shift, DType::I32), |zero| zero + shift));
        }
        let fill = match zero {
            Some(zero) if self.views.iter().any(|view| matches!(view, Op::Pad(_))) => {
                zero.ty().elements().is(1).then(|| zero.reshape(&[]).cast(dtype))?
            }
            _ => builder.scalar(0, dtype),
        };
        Some((self.viewed(bytes, fill), zero))
    }

    fn viewed(&self, source: Tracer<'b>, fill: Tracer<'b>) -> Tracer<'b> {
        self.views.iter().fold(source, |x, view| match view {
            Op::Pad(windows) => x.pad(windows.clone(), fill),
            view => x.builder().apply(view.clone(), &[x]),
        })
    }
}

/// What broadcasts to a view as `parameter` does to its operand, of this `shape`.
fn in_view<'b>(parameter: Tracer<'b>, view: &Op, shape: &[Dim]) -> Option<Tracer<'b>> {
    if parameter.ty().elements().is(1) {
        return Some(parameter.reshape(&[]));
    }
    let (own, one) = (parameter.shape(), Dim::from(1));
    match view {
        Op::Transpose(order) => Some(parameter.transpose(order)),
        Op::Slice(windows) => {
            let window = |(length, window): (&Dim, &Window)| {
                if length.is(1) { Window::contiguous(0, 1) } else { window.clone() }
            };
            Some(parameter.slice(izip!(&own, windows).map(window).collect()))
        }
        Op::Pad(windows) => izip!(&own, windows)
            .all(|(it, window)| it.is(1) || window.is_whole(it))
            .then_some(parameter),
        Op::Unfold(slides) => {
            let taps = (own.len()..own.len() + slides.len()).collect_vec();
            slides.iter().all(|slide| own[slide.axis].is(1)).then(|| parameter.unsqueeze(&taps))
        }
        Op::Reshape(new) => {
            let (mut from, mut to) = (vec![one.clone(); shape.len()], vec![one; new.len()]);
            for group in
                reshape_groups(shape, new).iter().filter(|it| !parameter.count(&it.from).is(1))
            {
                group.from.iter().for_each(|&axis| from[axis] = shape[axis].clone());
                group.to.iter().for_each(|&axis| to[axis] = new[axis].clone());
            }
            Some(parameter.broadcast(&from).reshape(&to))
        }
        _ => None,
    }
}

fn is_byte(dtype: DType) -> bool {
    matches!(dtype, DType::I8 | DType::U8)
}

/// Whether each element is one that `dtype` holds.
fn is_zero_point(x: Tracer, dtype: DType) -> bool {
    let (least, greatest) = dtype.integer_range();
    match x.op() {
        _ if x.dtype() == dtype => true,
        Op::Scalar(Scalar::Int(value), _) => (least..=greatest).contains(&value),
        op if op.is_view() || op == Op::Cast(DType::I32) => is_zero_point(x.operands()[0], dtype),
        _ => false,
    }
}
