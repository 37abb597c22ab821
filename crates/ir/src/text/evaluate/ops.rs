//! Calls of primitives, of composites, and of the queries about a tensor's type.

use itertools::{Itertools, chain, izip};
use strum::IntoEnumIterator;

use super::arguments::{Options, arrange};
use super::expression::Place;
use super::item::Item;
use super::suggestion::suggestion;
use super::{Scope, fixed};
use crate::composite::{Definition, definitions};
use crate::text::error::{At, Parsed, Span};
use crate::text::syntax::{Argument, Expression};
use crate::{
    Attribute, BinaryOp, Builder, Check, Comparison, DType, Dim, Error, Op, ReduceOp, Result,
    Shape, Slide, Tracer, Type, UnaryOp, Window, ensure, invalid,
};

/// A primitive that is not elementwise.
struct Primitive {
    name: &'static str,
    operands: &'static [&'static str],
    attributes: &'static [&'static str],
    /// Makes the op, and may broadcast its operands. Valid ones stay as they are, so that printed
    /// text reads back as the same graph.
    make: fn(&mut [Tracer], &Options) -> Result<Op>,
}

macro_rules! primitives {
    ($($name:ident($($operand:ident),*; $($attribute:ident),*) $make:expr;)*) => {&[$(Primitive {
        name: stringify!($name),
        operands: &[$(stringify!($operand)),*],
        attributes: &[$(stringify!($attribute)),*],
        make: $make,
    }),*]};
}

const PRIMITIVES: &[Primitive] = primitives! {
    dim(; value, dtype) |_, options| Ok(Op::Dim(options.get("value")?, options.dtype()?));
    iota(; length, dtype) |_, options| Ok(Op::Iota(options.get("length")?, options.dtype()?));
    cast(x; dtype) |_, options| Ok(Op::Cast(options.dtype()?));
    reshape(x; shape) |x, options| Ok(Op::Reshape(inferred(options.get("shape")?, x[0])?));
    transpose(x; order) |x, options| Ok(Op::Transpose(options.axes("order", x[0].rank())?));
    broadcast(x; shape) |x, options| {
        let shape = shape(options, "shape")?;
        x[0] = raised(x[0], shape.len());
        Ok(Op::Broadcast(shape))
    };
    slice(x; starts, lengths, steps) |_, options| Ok(Op::Slice(windows(options)?));
    pad(x, fill; starts, lengths, steps) |_, options| Ok(Op::Pad(windows(options)?));
    reduce_sum(x; axes) |x, options| reduce(ReduceOp::Sum, x[0], options);
    reduce_max(x; axes) |x, options| reduce(ReduceOp::Max, x[0], options);
    reduce_min(x; axes) |x, options| reduce(ReduceOp::Min, x[0], options);
    gather(x, indices; axis) |x, options| {
        let axis = options.axis(x[0].rank())?;
        [x[0], x[1]] = [x[0].broadcast_like(x[1], axis), x[1].broadcast_like(x[0], axis)];
        Ok(Op::Gather { axis })
    };
    scatter_add(updates, indices; axis, length) |x, options| scatter(ReduceOp::Sum, x, options);
    scatter_max(updates, indices; axis, length) |x, options| scatter(ReduceOp::Max, x, options);
    scatter_min(updates, indices; axis, length) |x, options| scatter(ReduceOp::Min, x, options);
    contract(left, right; axes) |_, options| {
        Ok(Op::Contract(options.get::<String>("axes")?.parse()?))
    };
    unfold(x; axes, sizes, steps, dilations) |x, options| {
        let (shape, axes) = (x[0].shape(), options.axes("axes", x[0].rank())?);
        let lengths = axes.iter().map(|&axis| shape[axis].clone()).collect();
        Ok(Op::Unfold(slides(axes, lengths, self::shape(options, "sizes")?, options)?))
    };
    overlap_add(windows; axes, lengths, steps, dilations) |x, options| {
        let (mut leading, lengths) = (x[0].shape(), shape(options, "lengths")?);
        let sizes = leading.split_off(leading.len().saturating_sub(lengths.len()));
        Ok(Op::OverlapAdd(slides(options.axes("axes", leading.len())?, lengths, sizes, options)?))
    };
    scale_gradient(x, factor;) |x, _| {
        x[1] = raised(x[1], x[0].rank());
        Ok(Op::ScaleGradient)
    };
    cotangent(x;) |_, _| Ok(Op::Cotangent);
    check(condition, value; message, limit) |x, options| {
        x[1] = x[1].broadcast(&x[0].shape());
        let limit = options.optional("limit")?.unwrap_or_default();
        Ok(Op::Check(Check { message: options.get("message")?, limit }))
    };
};

/// The ops that fill a tensor with 0 and with 1.
const FILLED: [&str; 2] = ["zeros", "ones"];

fn shape(options: &Options, name: &str) -> Result<Shape> {
    let shape: Shape = options.get(name)?;
    fixed::check_shape(&shape).map(|()| shape)
}

/// With the length that makes room for all of `x` in place of a -1.
fn inferred(mut shape: Shape, x: Tracer) -> Result<Shape> {
    let unknown = shape.iter().positions(|length| length.is(-1)).at_most_one();
    if let Some(axis) = unknown.map_err(|_| invalid!("only one length may be -1"))? {
        shape[axis] = 1.into();
        fixed::check_shape(&shape)?;
        let (elements, others) = (x.ty().elements(), shape.iter().product::<Dim>());
        ensure!(!others.is(0), "-1 beside a length of 0 could be any length");
        shape[axis] = elements.exact_div(&others).unwrap_or_else(|| elements.floor_div(others));
    }
    fixed::check_shape(&shape).map(|()| shape)
}

fn raised(x: Tracer, rank: usize) -> Tracer {
    if x.rank() == 0 { x } else { x.with_rank(rank) }
}

fn reduce(op: ReduceOp, x: Tracer, options: &Options) -> Result<Op> {
    Ok(Op::Reduce { op, axes: options.axes("axes", x.rank())?.into_iter().sorted().collect() })
}

fn scatter(op: ReduceOp, x: &mut [Tracer], options: &Options) -> Result<Op> {
    x[1] = x[1].broadcast(&x[0].shape());
    Ok(Op::Scatter { op, axis: options.axis(x[0].rank())?, length: options.get("length")? })
}

fn windows(options: &Options) -> Result<Vec<Window>> {
    let (starts, lengths) = (options.get::<Vec<Dim>>("starts")?, shape(options, "lengths")?);
    let steps = options.optional("steps")?.unwrap_or_else(|| vec![1; starts.len()]);
    let counts = [starts.len(), lengths.len(), steps.len()];
    ensure!(counts.iter().all_equal(), "starts, lengths and steps differ in length: {counts:?}");
    let windows = izip!(starts, lengths, steps);
    Ok(windows.map(|(start, length, step)| Window { start, length, step }).collect())
}

fn slides(axes: Vec<usize>, lengths: Shape, sizes: Shape, options: &Options) -> Result<Vec<Slide>> {
    let or_ones = |name| Ok::<_, Error>(options.optional(name)?.unwrap_or(vec![1; axes.len()]));
    let (steps, dilations): (Vec<i64>, _) = (or_ones("steps")?, or_ones("dilations")?);
    let counts = [axes.len(), lengths.len(), sizes.len(), steps.len(), dilations.len()];
    ensure!(counts.iter().all_equal(), "each list needs one item for each of the axes {axes:?}");
    let slide = |(axis, length, size, step, dilation)| Slide { axis, length, size, step, dilation };
    Ok(izip!(axes, lengths, sizes, steps, dilations).map(slide).collect())
}

/// The op called `name` and the names of its operands, if it is elementwise.
fn elementwise_op(name: &str) -> Option<(Op, &'static [&'static str])> {
    let unary = name.parse().map(|op| (Op::Unary(op), &["x"][..]));
    let binary = name.parse().map(Op::Binary).or_else(|_| name.parse().map(Op::Compare));
    let select = (name == "select").then_some((Op::Select, &["condition", "a", "b"][..]));
    unary.ok().or(binary.ok().map(|op| (op, &["a", "b"][..]))).or(select)
}

fn op_names() -> impl Iterator<Item = String> {
    let listed =
        chain!(PRIMITIVES.iter().map(|it| it.name), definitions().map(|it| it.name), FILLED);
    let others = ["select", "concat", "scan", "if", "while", "dtype", "shape", "length"];
    chain!(
        chain!(listed, others, super::control::CALLS).map(String::from),
        UnaryOp::iter().map(|op| op.to_string()),
        BinaryOp::iter().map(|op| op.to_string()),
        Comparison::iter().map(|op| op.to_string()),
    )
}

fn checked(results: Vec<Tracer<'_>>) -> Result<Vec<Item<'_>>> {
    let item = |result: Tracer<'_>| fixed::check_shape(&result.shape());
    results.iter().copied().try_for_each(item)?;
    Ok(results.into_iter().map(Item::Tensor).collect())
}

fn converted<'b>(builder: &'b Builder, item: Item<'b>, dtype: DType) -> Result<Item<'b>> {
    let tensor = item.into_tensor(builder, Some(dtype))?.cast(dtype);
    builder.status().map(|()| Item::Tensor(tensor))
}

impl<'s, 'b> Scope<'s, 'b> {
    pub(super) fn call_op(
        &mut self,
        name: &str,
        arguments: &'s [Argument],
        place: Place,
        span: Span,
    ) -> Parsed<Vec<Item<'b>>> {
        let call = Call { name, arguments, span };
        if let Some((op, names)) = elementwise_op(name) {
            let (operands, _) = self.arguments(&call, names, &[], place)?;
            Ok(vec![self.elementwise(op, operands).at(span)?])
        } else if let Some(primitive) = PRIMITIVES.iter().find(|own| own.name == name) {
            let Primitive { operands, attributes, .. } = primitive;
            let (operands, options) =
                self.arguments(&call, operands, attributes, Place::Operand)?;
            self.primitive(primitive, operands, &options).at(span)
        } else if let Some(definition) = definitions().find(|own| own.name == name) {
            let Definition { operands, attributes, .. } = definition;
            let (operands, options) =
                self.arguments(&call, operands, attributes, Place::Operand)?;
            self.composite(name, operands, options).at(span)
        } else if let Ok(dtype) = name.parse() {
            let (operands, _) = self.arguments(&call, &["x"], &[], Place::Operand)?;
            operands.into_iter().map(|x| converted(self.builder, x, dtype).at(span)).collect()
        } else if name == "concat" {
            self.concat(&call)
        } else if let Some(value) = FILLED.iter().position(|own| *own == name) {
            let (_, options) = self.arguments(&call, &[], &["shape", "dtype"], Place::Operand)?;
            self.filled(value as i64, &options).map_err(|error| error.context(name)).at(span)
        } else {
            Ok(vec![self.query(&call)?])
        }
    }

    /// The operands, with a gap for each optional one that is left out, and the attributes.
    fn arguments(
        &mut self,
        call: &Call<'_, 's>,
        operands: &[&str],
        attributes: &[&'static str],
        place: Place,
    ) -> Parsed<(Vec<Item<'b>>, Options<'b>)> {
        let names = chain!(operands, attributes).map(|name| name.trim_end_matches('?'));
        let slots = arrange(call.name, &names.collect_vec(), call.arguments, call.span)?;
        let items = operands.iter().zip(&slots).map(|(operand, slot)| match slot {
            None if operand.ends_with('?') => Ok(Item::Fixed(Attribute::None)),
            _ => self.item(call.required(operand, *slot)?, place),
        });
        Ok((items.try_collect()?, self.options(attributes, &slots[operands.len()..])?))
    }

    fn primitive(
        &self,
        primitive: &Primitive,
        operands: Vec<Item<'b>>,
        options: &Options,
    ) -> Result<Vec<Item<'b>>> {
        let mut operands = self.tensors(operands, 0)?;
        let op = (primitive.make)(&mut operands, options);
        let op = self.builder.status().and(op).map_err(|error| error.context(primitive.name))?;
        checked(self.builder.add(op, &operands)?)
    }

    pub(super) fn composite(
        &self,
        name: &str,
        operands: Vec<Item<'b>>,
        options: Options<'b>,
    ) -> Result<Vec<Item<'b>>> {
        let beside = operands.iter().find_map(Item::as_tensor).map(Tracer::dtype);
        let operand = |item: Item<'b>| {
            (!item.is_gap()).then(|| item.into_tensor(self.builder, beside)).transpose()
        };
        let attribute = |(key, item): (_, Item)| match item.into_fixed() {
            Ok(value) => Ok((key, value)),
            Err(error) => Err(error.context(format_args!("{name}: `{key}`"))),
        };
        let operands: Vec<_> = operands.into_iter().map(operand).try_collect()?;
        let attributes: Vec<_> = options.into_items().map(attribute).try_collect()?;
        checked(self.builder.composite(name, &operands, &attributes)?)
    }

    fn filled(&self, value: i64, options: &Options) -> Result<Vec<Item<'b>>> {
        let dtype = if options.has("dtype") { options.dtype()? } else { DType::F32 };
        let tensor = self.builder.full(value, &Type::new(dtype, shape(options, "shape")?));
        self.builder.status().map(|()| vec![Item::Tensor(tensor)])
    }

    fn concat(&mut self, call: &Call<'_, 's>) -> Parsed<Vec<Item<'b>>> {
        let (parts, keyed): (Vec<_>, Vec<_>) = call.arguments.iter().partition(|a| a.key.is_none());
        let parts: Vec<_> = parts.iter().map(|part| self.tensor(&part.value)).try_collect()?;
        let options = self.options(&["axis"], &arrange(call.name, &["axis"], keyed, call.span)?)?;
        let axis = options.axis(parts.first().map_or(1, |part| part.rank()));
        let axis = axis.map_err(|error| error.context(call.name));
        axis.and_then(|axis| checked(vec![self.builder.concat(&parts, axis)?])).at(call.span)
    }

    fn query(&mut self, call: &Call<'_, 's>) -> Parsed<Item<'b>> {
        let Call { name, arguments, span } = *call;
        let parameters = match name {
            "dtype" | "shape" => &["x"][..],
            "length" => &["x", "axis"],
            _ => {
                let functions = self.globals.functions.iter().map(|it| it.name.clone());
                let known = chain(op_names(), functions).collect_vec();
                let hint = suggestion(name, known.iter().map(String::as_str));
                let message =
                    format!("`{name}` is neither an op nor a function defined above{hint}");
                return Err(Error::Unsupported(message)).at(span);
            }
        };
        let slots = arrange(name, parameters, arguments, span)?;
        let ty = self.type_of(call.required("x", slots[0])?)?;
        Ok(match name {
            "dtype" => Item::DType(ty.dtype),
            "shape" => Item::Fixed(ty.shape.into()),
            _ => {
                let axis = self.options(&["axis"], &slots[1..])?.axis(ty.rank()).at(span)?;
                Item::Fixed(ty.shape[axis].clone().into())
            }
        })
    }
}

struct Call<'a, 's> {
    name: &'a str,
    arguments: &'s [Argument],
    span: Span,
}

impl<'s> Call<'_, 's> {
    fn required(&self, operand: &str, slot: Option<&'s Expression>) -> Parsed<&'s Expression> {
        slot.ok_or_else(|| invalid!("{} needs its operand `{operand}`", self.name)).at(self.span)
    }
}
