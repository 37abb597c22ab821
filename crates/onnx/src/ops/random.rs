//! Random ops. Each node has its own stream of the run's seed, or of its own `seed`.

use gradfuse_import::SourceNode;
use gradfuse_ir::{DType, Dim, Result, Tracer, Type, ensure};

use super::{Entry, Results, composite, op};
use crate::node::Node;
use crate::tensor::dtype;

pub(super) const OPS: &[Entry] = &[
    op("Bernoulli", 15, |node| {
        let chance = node.input(0)?;
        let is_one = drawn(node, "random_uniform", &chance.ty())?.lt(chance);
        Ok(vec![is_one.cast(stated_dtype(node, chance.dtype())?)])
    }),
    op("Dropout", 7, |node| {
        node.ignore("ratio");
        keep_everything(node)
    }),
    op("Dropout", 12, dropout),
    op("Multinomial", 7, multinomial),
    op("RandomNormal", 1, |node| normal(node, &stated_type(node)?)),
    op("RandomNormalLike", 1, |node| normal(node, &type_like_input(node)?)),
    op("RandomUniform", 1, |node| uniform(node, &stated_type(node)?)),
    op("RandomUniformLike", 1, |node| uniform(node, &type_like_input(node)?)),
];

fn drawn<'b>(node: &Node<'_, 'b>, distribution: &str, ty: &Type) -> Result<Tracer<'b>> {
    let (seed, stream) = node.seed_and_stream(node.optional_float("seed")?);
    let operands = [node.builder().full(0, ty), seed].map(Some);
    Ok(node.builder().composite(distribution, &operands, &[("stream", stream.into())])?[0])
}

fn stated_dtype(node: &Node, usual: DType) -> Result<DType> {
    node.int("dtype")?.map_or(Ok(usual), dtype)
}

fn stated_type(node: &Node) -> Result<Type> {
    Ok(Type::new(stated_dtype(node, DType::F32)?, node.required_ints("shape")?))
}

fn type_like_input(node: &Node) -> Result<Type> {
    let ty = node.input(0)?.ty();
    Ok(ty.with_dtype(stated_dtype(node, ty.dtype)?))
}

fn normal<'b>(node: &Node<'_, 'b>, ty: &Type) -> Results<'b> {
    Ok(vec![
        drawn(node, "random_normal", ty)? * node.float("scale", 1.0)? + node.float("mean", 0.0)?,
    ])
}

fn uniform<'b>(node: &Node<'_, 'b>, ty: &Type) -> Results<'b> {
    let (low, high) = (node.float("low", 0.0)?, node.float("high", 1.0)?);
    Ok(vec![drawn(node, "random_uniform", ty)? * (high - low) + low])
}

/// Each draw picks the class in whose share of the cumulative weights it lies.
fn multinomial<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let (scores, count) = (node.input(0)?, Dim::from(node.int("sample_size")?.unwrap_or(1)));
    ensure!(scores.rank() == 2, "expected [batch, classes], got {}", scores.ty());
    let shares = composite("softmax", &[scores.cast(DType::F64)])?;
    let ends = composite("cumsum", &[shares])?.unsqueeze(&[1]);
    let draws = drawn(
        node,
        "random_uniform",
        &Type::new(DType::F64, [scores.count(&[0]), count, 1.into()]),
    )?;
    let total = ends.reduce(gradfuse_ir::ReduceOp::Max, &[2]);
    let passed = ends.le(draws * total).cast(DType::I64).sum(&[2]).squeeze(&[2]);
    Ok(vec![passed.cast(stated_dtype(node, DType::I32)?)])
}

fn dropout<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let (x, builder, own_seed) = (node.input(0)?, node.builder(), node.int("seed")?);
    let Some(is_training) = node.optional_input(2)?.map(|it| it.reshape(&[])) else {
        return keep_everything(node);
    };
    if node.always_holds(!is_training)? || node.is_zeros(1) {
        return keep_everything(node);
    }
    let dtype = x.dtype().arithmetic();
    let ratio = node
        .optional_input(1)?
        .map_or(builder.scalar(0.5, dtype), |it| it.reshape(&[]).cast(dtype));
    let (ratio, (seed, stream)) =
        (ratio.where_true(is_training, 0.0), node.seed_and_stream(own_seed.map(|it| it as f64)));
    let operands = [x.cast(dtype), seed].map(Some);
    let is_kept =
        builder.composite("random_uniform", &operands, &[("stream", stream.into())])?[0].ge(ratio);
    Ok(vec![(x.cast(dtype) / (1.0 - ratio)).where_true(is_kept, 0.0).cast(x.dtype()), is_kept])
}

fn keep_everything<'b>(node: &Node<'_, 'b>) -> Results<'b> {
    let x = node.input(0)?;
    Ok(vec![x, node.builder().full(true, &x.ty().with_dtype(DType::Bool))])
}
