//! Gives a graph a wider dtype than it was written in.

use std::sync::Arc;

use gradfuse_ir::{Builder, DType, Graph, Op, Result, Scalar, Tensor, Type};
use itertools::Itertools;

/// Every value of the dtype `narrow` becomes one of `wide`: inputs, weights, literals and casts.
pub fn promote(graph: &Graph, narrow: DType, wide: DType) -> Result<Graph> {
    let promoted = |dtype| if dtype == narrow { wide } else { dtype };
    let builder = Builder::new();
    let inputs = graph.inputs().map(|(name, input)| {
        let ty = graph.ty(input);
        builder.input(name, ty.with_dtype(promoted(ty.dtype)))
    });
    let copies = builder.replay(graph, &inputs.collect_vec(), |id, operands| {
        let mut op = graph.op(id).clone();
        match &mut op {
            Op::Constant { tensor, .. } if tensor.dtype() == narrow => {
                *tensor = Tensor::from_values(wide, tensor.shape(), tensor.values())?;
            }
            Op::Scalar(value, dtype) if *dtype == narrow => {
                return Ok(vec![builder.scalar(as_written(*value), wide)]);
            }
            Op::Dim(_, dtype) | Op::Iota(_, dtype) => *dtype = promoted(*dtype),
            Op::Cast(dtype) => return Ok(vec![operands[0].cast(promoted(*dtype))]),
            Op::Scan(scan) => scan.body = Arc::new(promote(&scan.body, narrow, wide)?),
            Op::Control(control) => {
                let map_type = |ty: &Type| ty.with_dtype(promoted(ty.dtype));
                *control = control.map(|body| promote(body, narrow, wide), map_type)?;
            }
            _ => {}
        }
        let results = builder.add(op, operands)?.into_iter().zip_eq(graph.results(id));
        // A composite may give a dtype that none of its operands has.
        Ok(results.map(|(copy, value)| copy.cast(promoted(graph.ty(value).dtype))).collect())
    })?;
    graph.outputs().for_each(|(name, value)| builder.output(name, copies[&value]));
    builder.finish()
}

/// A literal was rounded to f32. The shortest decimal that rounds to it is what its author wrote.
fn as_written(literal: Scalar) -> Scalar {
    match literal {
        Scalar::Float(x) => (x as f32).to_string().parse::<f64>().map_or(literal, Scalar::Float),
        _ => literal,
    }
}
