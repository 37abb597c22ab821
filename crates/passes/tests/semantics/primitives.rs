//! The interpreter's primitives, against values worked out by hand.

use gradfuse_ir::{BinaryOp, DType, Dim, Error, ReduceOp, Scalar, Window};

use crate::support::{Case, cast, check_formula, floats, ints, positive, random};

#[test]
fn integers_wrap_and_divide_by_zero_to_zero() {
    let apply = |op: BinaryOp, a: i64, b: i64| op.evaluate(a.into(), b.into(), DType::I32);
    assert_eq!(apply(BinaryOp::Add, i32::MAX.into(), 1), Scalar::Int(i32::MIN.into()));
    assert_eq!(apply(BinaryOp::Div, i32::MIN.into(), -1), Scalar::Int(i32::MIN.into()));
    assert_eq!(apply(BinaryOp::Div, -7, 2), Scalar::Int(-3));
    assert_eq!(apply(BinaryOp::Div, 7, 0), Scalar::Int(0));
}

#[test]
fn nan_wins_a_maximum_and_is_only_unequal() {
    let case = Case::new(&[floats(&[2], &[f64::NAN, 1.0])], |x| {
        vec![x[0].max(2.0), x[0].reduce(ReduceOp::Min, &[0]), x[0].ne(x[0]), x[0].ge(0.0)]
    });
    assert!(case.output(0)[0].is_nan() && case.output(1)[0].is_nan());
    assert_eq!([case.output(2), case.output(3)], [[1.0, 0.0], [0.0, 1.0]]);
}

#[test]
fn each_f32_op_rounds_but_a_sum_rounds_once() {
    let x = cast(&floats(&[3], &[1e8, 1.0, -1e8]), DType::F32);
    let case = Case::new(&[x], |x| vec![x[0] + 1.0 - x[0], x[0].sum(&[0])]);
    assert_eq!([case.output(0), case.output(1)], [vec![0.0, 1.0, 0.0], vec![1.0]]);
}

#[test]
fn only_a_cast_or_an_output_rounds_to_16_bits() {
    let case = Case::new(&[cast(&floats(&[], &[2048.0]), DType::F16)], |x| {
        let sum = x[0] + 1.0;
        vec![sum - x[0], sum, sum.cast(DType::F32).cast(DType::F16) - x[0]]
    });
    assert_eq!([0, 1, 2].map(|at| case.output(at)[0]), [1.0, 2048.0, 0.0]);
}

#[test]
fn views_move_elements() {
    let case = Case::new(&[ints(&[2, 3], &[0, 1, 2, 3, 4, 5])], |x| {
        let every_other = |length: i64| Window { start: 2.into(), length: length.into(), step: -2 };
        vec![
            x[0].unsqueeze(&[0]).transpose(&[2, 0, 1]),
            x[0].slice_axis(1, every_other(2)),
            x[0].pad_axis(0, every_other(3), 9),
            x[0].builder().concat(&[x[0], x[0].sum(&[1])], 1).unwrap(),
        ]
    });
    let wanted = [
        ints(&[3, 1, 2], &[0, 3, 1, 4, 2, 5]),
        ints(&[2, 2], &[2, 0, 5, 3]),
        ints(&[3, 3], &[3, 4, 5, 9, 9, 9, 0, 1, 2]),
        ints(&[2, 4], &[0, 1, 2, 3, 3, 4, 5, 12]),
    ];
    assert_eq!(case.run().unwrap(), wanted);
}

#[test]
fn gather_clamps_and_scatter_drops() {
    let operands =
        [floats(&[4], &[1.0, 2.0, 4.0, 8.0]), ints(&[4], &[-1, 1, 1, 9]), ints(&[0], &[])];
    let case = Case::new(&operands, |x| {
        vec![x[0].gather(x[1], 0), x[0].scatter_add(x[1], 0, 2), x[2].gather(x[1], 0)]
    });
    assert_eq!(case.output(0), [1.0, 2.0, 2.0, 8.0]);
    assert_eq!(case.output(1), [0.0, 6.0]);
    assert_eq!(case.output(2), [0.0; 4]);
}

#[test]
fn a_tensor_larger_than_memory_is_refused() {
    let case =
        Case::new(&[floats(&[], &[1.0])], |x| vec![x[0].broadcast(&[Dim::from(1i64 << 47)])]);
    assert!(matches!(case.run(), Err(Error::Limit(message)) if message.contains("memory")));
}

#[test]
fn integer_powers_wrap_and_truncate() {
    let x = [ints(&[7], &[3, 0, 2, -1, -1, 0, 2]), ints(&[7], &[39, 0, 63, -3, -4, -1, -1])];
    let case = Case::new(&x, |x| vec![x[0].pow(x[1])]);
    assert_eq!(case.run().unwrap(), [ints(&[7], &[3i64.pow(39), 1, i64::MIN, -1, 1, 0, 0])]);
}

#[test]
fn sines_powers_and_remainders_have_gradients() {
    check_formula(&[positive(&[2, 3], 0), random(&[3], 1)], |x| {
        vec![x[0].sin() * x[1].cos(), x[0].pow(x[1]), x[1].pow(3), (x[1] * 9.0).fmod(x[0]).exp()]
    });
    check_formula(&[positive(&[2], 0), floats(&[], &[0.0])], |x| vec![x[0].pow(x[1])]);
    let at_zero = [floats(&[3], &[0.0; 3]), floats(&[3], &[0.0, 1.0, 2.5])];
    let case = Case::new(&at_zero, |x| vec![x[0].pow(x[1])]);
    assert_eq!([case.gradient("x0"), case.gradient("x1")], [[0.0, 1.0, 0.0], [0.0; 3]]);
}

#[test]
fn short_integers_wrap_after_each_op_but_a_float_saturates() {
    let x = [cast(&ints(&[2], &[200, 3]), DType::U8), floats(&[3], &[-1e9, 1e9, -2.9])];
    let case = Case::new(&x, |x| {
        let mut results = vec![(x[0] + x[0]) / 2, -x[0], x[0].cast(DType::I8), x[0].gt(100)];
        results.extend([DType::I8, DType::U8, DType::I16, DType::U16].map(|to| x[1].cast(to)));
        results
    });
    let wanted: [&[f64]; 8] = [
        &[72., 3.],
        &[56., 253.],
        &[-56., 3.],
        &[1., 0.],
        &[-128., 127., -2.],
        &[0., 255., 0.],
        &[-32768., 32767., -2.],
        &[0., 65535., 0.],
    ];
    assert_eq!(std::array::from_fn::<_, 8, _>(|at| case.output(at)), wanted);
}

#[test]
fn short_indices_reach_a_long_axis_in_gradients() {
    let x = [random(&[300], 0), cast(&ints(&[2], &[255, 100]), DType::U8)];
    let gradient = Case::new(&x, |x| vec![x[0].gather(x[1], 0)]).gradient("x0");
    assert_eq!([gradient[255], gradient[100], gradient.iter().sum()], [1.0, 1.0, 2.0]);
}
