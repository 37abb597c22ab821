//! The typing rule of each op.

use itertools::Itertools;

use crate::limits::{MAX_ELEMENTS, MAX_NESTING};
use crate::{
    BinaryOp, DType, Dim, Error, Graph, Nested, Op, Requirement, Result, Scan, Shape, Slide, Type,
    UnaryOp, Window, ensure, invalid,
};

/// The types of an op's results, and what it needs of the open dims.
#[derive(Debug, Default)]
pub struct Inferred {
    pub types: Vec<Type>,
    pub requirements: Vec<Requirement>,
}

/// Checks `op` against the types of its operands.
pub fn infer(op: &Op, operands: &[&Type]) -> Result<Inferred> {
    if op.bodies().iter().any(|body| nesting(body) >= MAX_NESTING) {
        let what = "scans, branches and loops";
        return Err(Error::Limit(format!("{what} nest past the limit of {MAX_NESTING}")));
    }
    let mut inferred = Inferred::default();
    inferred.types = inferred.results(op, operands)?;
    inferred.types.iter().try_for_each(Type::check_limits)?;
    Ok(inferred)
}

impl Inferred {
    fn results(&mut self, op: &Op, operands: &[&Type]) -> Result<Vec<Type>> {
        let ty = match op {
            Op::Input { ty, .. } => exactly::<0>(operands).map(|_| ty.clone())?,
            Op::Constant { tensor, .. } => exactly::<0>(operands).map(|_| tensor.ty())?,
            Op::Scalar(_, dtype) | Op::Dim(_, dtype) => {
                exactly::<0>(operands).map(|_| Type::scalar(*dtype))?
            }
            Op::Iota(length, dtype) => {
                exactly::<0>(operands)?;
                self.sized(*dtype, [length])?
            }
            Op::Unary(op) => {
                let [x] = exactly(operands)?;
                match op {
                    UnaryOp::Neg | UnaryOp::Abs => numeric(x)?,
                    UnaryOp::Not => boolean(x)?,
                    UnaryOp::Floor
                    | UnaryOp::Sqrt
                    | UnaryOp::Exp
                    | UnaryOp::Log
                    | UnaryOp::Log1p
                    | UnaryOp::Sigmoid
                    | UnaryOp::Tanh
                    | UnaryOp::Erf
                    | UnaryOp::Sin
                    | UnaryOp::Cos => float(x)?,
                }
                x.clone()
            }
            Op::Binary(op) => {
                let [a, b] = exactly(operands)?;
                match op {
                    BinaryOp::And | BinaryOp::Or | BinaryOp::Xor => {
                        ensure!(!a.dtype.is_float(), "expected bools or integers, got {a}");
                    }
                    BinaryOp::Shl | BinaryOp::Shr => integer(a)?,
                    _ => numeric(a)?,
                }
                Type::new(shared_dtype(a, b)?, broadcast_shape(operands)?)
            }
            Op::Compare(_) => {
                let [a, b] = exactly(operands)?;
                shared_dtype(a, b)?;
                Type::new(DType::Bool, broadcast_shape(operands)?)
            }
            Op::Select => {
                let [condition, a, b] = exactly(operands)?;
                boolean(condition)?;
                Type::new(shared_dtype(a, b)?, broadcast_shape(operands)?)
            }
            Op::Cast(dtype) => exactly(operands).map(|[x]| x.with_dtype(*dtype))?,
            Op::Reshape(shape) => {
                let [x] = exactly(operands)?;
                let ty = self.sized(x.dtype, shape)?;
                let reason = format_args!("{x} and {ty} must have as many elements");
                self.require(&x.elements(), &ty.elements(), reason)?;
                ty
            }
            Op::Transpose(order) => {
                let [x] = exactly(operands)?;
                let is_permutation = order.iter().copied().sorted().eq(0..x.rank());
                ensure!(is_permutation, "{order:?} is not an order of the axes of {x}");
                Type::new(x.dtype, order.iter().map(|&axis| &x.shape[axis]))
            }
            Op::Broadcast(shape) => {
                let [x] = exactly(operands)?;
                let ty = self.sized(x.dtype, shape)?;
                ensure!(broadcasts_to(x, &ty), "{x} does not broadcast to {ty}");
                ty
            }
            Op::Slice(windows) => {
                exactly(operands).and_then(|[x]| self.windowed(x, windows, false))?
            }
            Op::Pad(windows) => {
                let [x, fill] = exactly(operands)?;
                ensure!(*fill == Type::scalar(x.dtype), "{x} cannot be filled with {fill}");
                self.windowed(x, windows, true)?
            }
            Op::Concat { axis } => {
                let first = operands.first().ok_or_else(|| invalid!("expected an operand"))?;
                for part in operands {
                    shared_dtype(first, part)?;
                    alike_off_axis(first, part, *axis)?;
                }
                resized(first, *axis, operands.iter().map(|part| &part.shape[*axis]).sum())
            }
            Op::Reduce { axes, .. } => {
                let [x] = exactly(operands)?;
                numeric(x)?;
                let valid = axes.is_sorted_by(|a, b| a < b) && axes.iter().all(|&a| a < x.rank());
                ensure!(valid, "{axes:?} are not distinct, sorted axes of {x}");
                axes.iter().fold(x.clone(), |ty, &axis| resized(&ty, axis, 1.into()))
            }
            Op::Gather { axis } => {
                let [x, indices] = exactly(operands)?;
                integer(indices)?;
                alike_off_axis(x, indices, *axis)?;
                indices.with_dtype(x.dtype)
            }
            Op::Scatter { axis, length, .. } => {
                let [updates, indices] = exactly(operands)?;
                numeric(updates)?;
                integer(indices)?;
                same_shape(updates, indices)?;
                alike_off_axis(updates, indices, *axis)?;
                self.sized(updates.dtype, &resized(updates, *axis, length.clone()).shape)?
            }
            Op::Contract(contraction) => {
                let [left, right] = exactly(operands)?;
                numeric(left)?;
                Type::new(shared_dtype(left, right)?, contraction.result_shape(left, right)?)
            }
            Op::Unfold(slides) => exactly(operands).and_then(|[x]| self.unfolded(x, slides))?,
            Op::OverlapAdd(slides) => {
                let [windows] = exactly(operands)?;
                numeric(windows)?;
                let mut shape = windows.shape.clone();
                shape.truncate(shape.len().saturating_sub(slides.len()));
                for Slide { axis, length, .. } in slides {
                    shape.iter_mut().skip(*axis).take(1).for_each(|own| *own = length.clone());
                }
                let ty = self.sized(windows.dtype, &shape)?;
                let wanted = self.unfolded(&ty, slides)?;
                ensure!(*windows == wanted, "the windows of {ty} are {wanted}, got {windows}");
                ty
            }
            Op::ScaleGradient => {
                let [x, factor] = exactly(operands)?;
                shared_dtype(x, factor)?;
                ensure!(broadcasts_to(factor, x), "the factor {factor} does not broadcast to {x}");
                x.clone()
            }
            Op::Cotangent => {
                let [x] = exactly(operands)?;
                x.clone()
            }
            Op::Check(_) => {
                let [condition, value] = exactly(operands)?;
                boolean(condition)?;
                integer(value)?;
                return same_shape(condition, value).map(|()| Vec::new());
            }
            Op::Scan(scan) => return self.scan(scan, operands),
            Op::Control(control) => return control.infer(operands),
            Op::Composite(composite) => {
                let definition = composite.in_primitives(operands)?;
                self.requirements = definition.all_requirements()?;
                return Ok(definition
                    .outputs()
                    .map(|(_, out)| definition.ty(out).clone())
                    .collect());
            }
        };
        Ok(vec![ty])
    }

    fn require(&mut self, left: &Dim, right: &Dim, reason: impl ToString) -> Result<()> {
        self.requirements.extend(Requirement::unless_proved(left, right, reason)?);
        Ok(())
    }

    /// A type whose lengths the op itself chose.
    fn sized<'a>(
        &mut self,
        dtype: DType,
        shape: impl IntoIterator<Item = &'a Dim>,
    ) -> Result<Type> {
        let ty = Type::new(dtype, shape);
        ty.check_limits()?;
        for length in &ty.shape {
            self.require(length, &length.greatest(0), format_args!("{ty} has a negative dim"))?;
        }
        Ok(ty)
    }

    fn windowed(&mut self, x: &Type, windows: &[Window], pads: bool) -> Result<Type> {
        ensure!(windows.len() == x.rank(), "{x} needs {} windows, got {}", x.rank(), windows.len());
        let ty = self.sized(x.dtype, windows.iter().map(|window| &window.length))?;
        for (axis, (window, own)) in windows.iter().zip(&x.shape).enumerate() {
            let Window { start, length, step } = window;
            ensure!(*step != 0, "the step along axis {axis} is 0");
            ensure!(step.unsigned_abs() <= MAX_ELEMENTS as u64, "the step {step} is past 2^48");
            let (count, room) = if pads { (own, length) } else { (length, own) };
            let last = start + (count - 1) * *step;
            let (lowest, highest) = if *step > 0 { (start, &last) } else { (&last, start) };
            let overhang = (-lowest.clone()).greatest(highest - room + 1).greatest(0);
            let reason = format_args!(
                "{count} elements from {start} in steps of {step} overhang axis {axis} of length {room}"
            );
            self.require(&overhang.least(count.greatest(0)), &0.into(), reason)?;
        }
        Ok(ty)
    }

    fn unfolded(&mut self, x: &Type, slides: &[Slide]) -> Result<Type> {
        ensure!(slides.iter().map(|slide| slide.axis).all_unique(), "an axis slides twice");
        let mut shape = x.shape.clone();
        for slide @ Slide { axis, length, size, step, dilation } in slides {
            ensure!(
                x.shape.get(*axis) == Some(length),
                "{x} has no axis {axis} of length {length}"
            );
            let are_positive = [step, dilation].iter().all(|it| (1..=MAX_ELEMENTS).contains(it));
            ensure!(are_positive, "the step {step} and dilation {dilation} must be from 1 to 2^48");
            self.require(size, &size.greatest(1), "a window must have a tap")?;
            let count = slide.count();
            let reason = format_args!("a window of {} overhangs axis {axis} of {x}", slide.span());
            self.require(&count, &count.greatest(0), reason)?;
            shape[*axis] = count;
            shape.push(size.clone());
        }
        Ok(Type::new(x.dtype, shape))
    }

    fn scan(&mut self, scan: &Scan, operands: &[&Type]) -> Result<Vec<Type>> {
        let body = &scan.body;
        let parameters = body.inputs().len();
        ensure!(operands.len() == parameters + 1, "expected counts and {parameters} more operands");
        ensure!(scan.carries + scan.sequences <= parameters, "the body has too few inputs");
        ensure!(scan.carries <= body.outputs().len(), "the body must give each carry's next value");
        let is_plain = !(body.has_control_flow() || has_checks(body)?);
        ensure!(is_plain, "the primitive cannot hold a check or control flow");
        integer(operands[0])?;
        self.sized(DType::I64, [&scan.steps])?;
        let batched = |ty: &Type, is_sequence: bool| {
            let steps = is_sequence.then_some(&scan.steps);
            Type::new(ty.dtype, operands[0].shape.iter().chain(steps).chain(&ty.shape))
        };
        for (position, ((name, input), &given)) in body.inputs().zip(&operands[1..]).enumerate() {
            let is_sequence = (scan.carries..scan.carries + scan.sequences).contains(&position);
            let wanted = batched(body.ty(input), is_sequence);
            ensure!(*given == wanted, "`{name}` needs an operand of type {wanted}, got {given}");
        }
        for ((name, carry), (_, next)) in body.inputs().zip(body.outputs()).take(scan.carries) {
            let (carry, next) = (body.ty(carry), body.ty(next));
            ensure!(carry == next, "the carry `{name}` is {carry}, but its next value is {next}");
        }
        self.requirements.extend(body.all_requirements()?);
        let outputs = body.outputs().enumerate();
        Ok(outputs.map(|(at, (_, output))| batched(body.ty(output), at >= scan.carries)).collect())
    }
}

fn nesting(graph: &Graph) -> usize {
    let bodies = graph.node_ids().flat_map(|id| graph.op(id).bodies());
    bodies.map(|body| 1 + nesting(body)).max().unwrap_or(0)
}

/// Whether a run can fail on the values of its inputs.
pub fn has_checks(graph: &Graph) -> Result<bool> {
    graph.node_ids().try_fold(false, |found, id| match graph.op(id).nested() {
        _ if found => Ok(true),
        Some(Nested::Composite(composite)) => {
            let operands = graph.operands(id).iter().map(|&value| graph.ty(value)).collect_vec();
            has_checks(&composite.in_primitives(&operands)?)
        }
        // Its body cannot hold one.
        Some(Nested::Scan(_)) => Ok(false),
        Some(Nested::Control(control)) => {
            control.bodies().iter().try_fold(false, |found, body| Ok(found || has_checks(body)?))
        }
        None => Ok(matches!(graph.op(id), Op::Check(_))),
    })
}

fn exactly<'a, const N: usize>(operands: &[&'a Type]) -> Result<[&'a Type; N]> {
    operands.try_into().map_err(|_| invalid!("expected {N} operands, got {}", operands.len()))
}

pub(crate) fn float(ty: &Type) -> Result<()> {
    ensure!(ty.dtype.is_float(), "expected floats, got {ty}");
    Ok(())
}

pub(crate) fn integer(ty: &Type) -> Result<()> {
    ensure!(ty.dtype.is_integer(), "expected integers, got {ty}");
    Ok(())
}

pub(crate) fn numeric(ty: &Type) -> Result<()> {
    ensure!(ty.dtype != DType::Bool, "expected numbers, got {ty}");
    Ok(())
}

fn boolean(ty: &Type) -> Result<()> {
    ensure!(ty.dtype == DType::Bool, "expected bools, got {ty}");
    Ok(())
}

fn shared_dtype(a: &Type, b: &Type) -> Result<DType> {
    ensure!(a.dtype == b.dtype, "expected one dtype, got {a} and {b}");
    Ok(a.dtype)
}

fn same_shape(a: &Type, b: &Type) -> Result<()> {
    ensure!(a.shape == b.shape, "expected one shape, got {a} and {b}");
    Ok(())
}

fn alike_off_axis(a: &Type, b: &Type, axis: usize) -> Result<()> {
    ensure!(axis < a.rank(), "axis {axis} is out of range for {a}");
    let alike = a.rank() == b.rank() && resized(a, axis, b.shape[axis].clone()).shape == b.shape;
    ensure!(alike, "{a} and {b} may differ only along axis {axis}");
    Ok(())
}

fn resized(ty: &Type, axis: usize, length: Dim) -> Type {
    let mut ty = ty.clone();
    ty.shape[axis] = length;
    ty
}

fn broadcasts_to(small: &Type, large: &Type) -> bool {
    broadcast_shape(&[large, small]).is_ok_and(|shape| shape == large.shape)
}

fn broadcast_shape(operands: &[&Type]) -> Result<Shape> {
    let mismatch = || invalid!("the shapes of {} do not match", operands.iter().join(" and "));
    let shapes = operands.iter().map(|ty| &ty.shape).filter(|shape| !shape.is_empty());
    let rank = shapes.clone().map(Vec::len).dedup().at_most_one().map_err(|_| mismatch())?;
    let length = |axis: usize| {
        let lengths = shapes.clone().map(|shape| &shape[axis]).filter(|length| !length.is(1));
        Ok(lengths.dedup().at_most_one().map_err(|_| mismatch())?.map_or(1.into(), Dim::clone))
    };
    (0..rank.unwrap_or(0)).map(length).collect()
}
