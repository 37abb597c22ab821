//! NumPy's indexing, as slices, a gather and reshapes.
//!
//! ```text
//! x[:, -1, None, 1::2]      x[labels]      x[..., 0]      shape(x)[0]
//! ```

use itertools::{Itertools, chain};

use super::Scope;
use super::expression::Place;
use super::item::Item;
use crate::text::error::{At, Parsed, Span};
use crate::text::syntax::{Expression, Subscript};
use crate::{Attribute, DType, Dim, Result, Tracer, Window, ensure, infer, invalid};

/// A subscript with its values.
enum Pick<'b> {
    One(Dim),
    Many(Tracer<'b>),
    Slice([Attribute; 3]),
    NewAxis,
    Ellipsis,
}

impl<'s, 'b> Scope<'s, 'b> {
    pub(super) fn indexed(
        &mut self,
        value: Item<'b>,
        subscripts: &'s [Subscript],
        span: Span,
    ) -> Parsed<Item<'b>> {
        let picks: Vec<_> = subscripts.iter().map(|it| self.pick(it)).try_collect()?;
        let result = match (value, &picks[..]) {
            (Item::Tensor(x), _) => self.of_tensor(x, &picks).map(Item::Tensor),
            (Item::Fixed(Attribute::List(items)), [Pick::One(index)]) => of_list(&items, index),
            (other, _) => Err(invalid!("expected a tensor, or a list with one index, got {other}")),
        };
        self.builder.status().and(result).at(span)
    }

    fn pick(&mut self, subscript: &'s Subscript) -> Parsed<Pick<'b>> {
        Ok(match subscript {
            Subscript::Index(index) => match self.item(index, Place::Attribute)? {
                Item::Tensor(indices) => Pick::Many(indices),
                fixed => Pick::One(fixed.read().at(index.span)?),
            },
            Subscript::Slice(parts) => {
                let mut part = |given: &'s Option<Expression>, default: Attribute| {
                    given.as_ref().map_or(Ok(default), |it| self.dim(it).map(Attribute::from))
                };
                let [start, end, step] = &**parts;
                Pick::Slice([
                    part(start, Attribute::None)?,
                    part(end, Attribute::None)?,
                    part(step, 1.into())?,
                ])
            }
            Subscript::NewAxis => Pick::NewAxis,
            Subscript::Ellipsis => Pick::Ellipsis,
        })
    }

    fn of_tensor(&self, mut x: Tracer<'b>, picks: &[Pick<'b>]) -> Result<Tracer<'b>> {
        let count = |test: fn(&Pick) -> bool| picks.iter().filter(|it| test(it)).count();
        let used = count(|it| !matches!(it, Pick::NewAxis | Pick::Ellipsis));
        ensure!(used <= x.rank(), "{used} indices are too many for {}", x.ty());
        ensure!(count(|it| matches!(it, Pick::Ellipsis)) <= 1, "there may be only one `...`");
        let tensors = count(|it| matches!(it, Pick::Many(_)));
        ensure!(tensors <= 1, "only one index may be a tensor; for more, use gather");
        // NumPy would move the tensor's axes to the front, which few expect.
        let indices = picks.iter().positions(|it| matches!(it, Pick::One(_) | Pick::Many(_)));
        ensure!(
            tensors == 0 || indices.tuple_windows().all(|(a, b)| a + 1 == b),
            "an integer index must stand next to a tensor of indices; give each its own brackets"
        );

        let (skipped, mut axis) = (x.rank() - used, 0);
        for pick in picks {
            let rank = x.rank();
            (x, axis) = match pick {
                Pick::Ellipsis => (x, axis + skipped),
                Pick::NewAxis => (x.unsqueeze(&[axis]), axis + 1),
                Pick::One(index) => (element(x, axis, index)?, axis),
                Pick::Slice([Attribute::None, Attribute::None, step]) if *step == 1.into() => {
                    (x, axis + 1)
                }
                Pick::Slice(parts) => {
                    let options = chain(
                        ["starts", "ends", "steps"].into_iter().zip(parts.clone()),
                        [("axes", (axis as i64).into())],
                    );
                    (
                        self.builder.composite(
                            "strided_slice",
                            &[Some(x)],
                            &options.collect_vec(),
                        )?[0],
                        axis + 1,
                    )
                }
                Pick::Many(indices) => {
                    let taken = take(x, axis, *indices)?;
                    (taken, axis + 1 + taken.rank() - rank)
                }
            };
        }
        Ok(x)
    }
}

fn of_list<'b>(items: &[Attribute], index: &Dim) -> Result<Item<'b>> {
    let length = items.len() as i64;
    let position = index.as_constant().filter(|it| (-length..length).contains(it));
    let position =
        position.ok_or_else(|| invalid!("the index {index} is outside a list of {length}"))?;
    Ok(Item::Fixed(items[position.rem_euclid(length) as usize].clone()))
}

fn element<'b>(x: Tracer<'b>, axis: usize, index: &Dim) -> Result<Tracer<'b>> {
    let length = x.count(&[axis]);
    let is_negative = (-index.clone()).greatest(0).least(1);
    let position = index + is_negative * &length;
    let reason = format!("the index {index} must lie in an axis of length {length}");
    let nearest = position.least(&length - 1).greatest(0);
    x.builder().require(&nearest, &position, &reason)?;
    x.builder().require(&length.least(1), &1.into(), &reason)?;
    Ok(x.slice_axis(axis, Window::contiguous(position, 1)).squeeze(&[axis]))
}

/// The axes of `indices` take the place of `axis`. A negative index counts from the end.
fn take<'b>(x: Tracer<'b>, axis: usize, indices: Tracer<'b>) -> Result<Tracer<'b>> {
    infer::integer(&indices.ty()).map_err(|error| error.context("a tensor of indices"))?;
    let (shape, indices) = (x.shape(), indices.cast(DType::I64));
    let length = &shape[axis];
    let positions = (indices + length).where_true(indices.lt(0), indices);
    let message = "the index {value} is outside an axis of length {limit}";
    x.builder().check(positions.ge(0) & positions.lt(length), indices, message, length);
    let mut flat = vec![Dim::from(1); shape.len()];
    flat[axis] = indices.ty().elements();
    let taken = x.gather(positions.reshape(&flat), axis);
    Ok(taken.reshape(&[&shape[..axis], &indices.shape(), &shape[axis + 1..]].concat()))
}
