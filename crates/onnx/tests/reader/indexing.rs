//! Gathers and scatters, on inputs that count up from 0.

use gradfuse_ir::{Result, Tensor};
use gradfuse_onnx::proto::{AttributeProto, TensorProto};

use crate::attributes::text;
use crate::models::*;
use crate::{assert_close, assert_refused, run_on_ramp};

/// Applies `op` to `x: f32[2, 3]`, whose dims are open, to the indices, and to any updates.
fn indexed(
    op: &str,
    attributes: &[AttributeProto],
    (shape, indices): (&[i64], &[i64]),
    updates: Option<(&[i64], &[f32])>,
) -> Result<Tensor> {
    let mut weights = vec![TensorProto { dims: shape.into(), ..list("i", indices) }];
    weights.extend(updates.map(|(shape, values)| floats("u", shape, values)));
    let inputs = if updates.is_some() { "x i u" } else { "x i" };
    run_on_ramp(&graph("R C", &[node(op, inputs, "y", attributes)], &weights), &[2, 3])
}

#[test]
fn gathers_count_from_either_end() {
    let columns = [int("axis", 1)];
    let y = indexed("Gather", &columns, (&[2, 1], &[-1, 0]), None).unwrap();
    assert_close(&y, "f32[2, 2, 1]", &[2.0, 0.0, 5.0, 3.0]);
    assert_close(&indexed("Gather", &[], (&[], &[-1]), None).unwrap(), "f32[3]", &[3.0, 4.0, 5.0]);
    let y = indexed("GatherElements", &[], (&[1, 2], &[-1, 0]), None).unwrap();
    assert_close(&y, "f32[1, 2]", &[3.0, 1.0]);
    let y = indexed("GatherND", &[], (&[2, 2], &[1, -1, 0, 1]), None).unwrap();
    assert_close(&y, "f32[2]", &[5.0, 1.0]);
    let y = indexed("GatherND", &[int("batch_dims", 1)], (&[2, 1], &[2, 0]), None).unwrap();
    assert_close(&y, "f32[2]", &[2.0, 3.0]);
}

#[test]
fn an_index_out_of_range_fails_the_run() {
    assert_refused(
        indexed("Gather", &[], (&[2], &[0, -3]), None),
        &["Gather `y`", "-3", "length 2"],
    );
    assert_refused(indexed("Gather", &[], (&[], &[2]), None), &["Gather `y`", "index 2"]);
    assert_refused(indexed("GatherND", &[], (&[2], &[0, 3]), None), &["GatherND `y`", "index 3"]);
}

#[test]
fn scatters_replace_or_reduce() {
    let y = indexed("ScatterND", &[], (&[1, 1], &[-2]), Some((&[1, 3], &[7.0, 8.0, 9.0])));
    assert_close(&y.unwrap(), "f32[2, 3]", &[7.0, 8.0, 9.0, 3.0, 4.0, 5.0]);
    let results = [("none", -3.0), ("add", 8.0), ("max", 9.0), ("min", -3.0), ("mul", -54.0)];
    for (reduction, updated) in results {
        let attributes = [int("axis", 1), text("reduction", reduction)];
        let updates = Some((&[1, 2][..], &[9.0, -3.0][..]));
        let y = indexed("ScatterElements", &attributes, (&[1, 2], &[2, 2]), updates);
        assert_close(&y.unwrap(), "f32[2, 3]", &[0.0, 1.0, updated, 3.0, 4.0, 5.0]);
    }
}

#[test]
fn a_scatter_keeps_the_bits_of_its_last_update() {
    let updates = [f32::INFINITY, f32::NAN, 1e38, -0.0, 1e-40, f32::MAX];
    let y = indexed("ScatterND", &[], (&[2, 1], &[0, 0]), Some((&[2, 3], &updates))).unwrap();
    let wanted = updates[3..].iter().chain(&[3.0, 4.0, 5.0]).flat_map(|it| it.to_le_bytes());
    assert_eq!(y.bytes(), Vec::from_iter(wanted));
}

#[test]
fn a_triangle_starts_at_any_diagonal() {
    let y = indexed("Trilu", &[], (&[], &[1]), None).unwrap();
    assert_close(&y, "f32[2, 3]", &[0.0, 1.0, 2.0, 0.0, 0.0, 5.0]);
    let y = indexed("Trilu", &[int("upper", 0)], (&[], &[0]), None).unwrap();
    assert_close(&y, "f32[2, 3]", &[0.0, 0.0, 0.0, 3.0, 4.0, 0.0]);
}
