//! The gradient of each primitive.

use gradfuse_ir::{DType, Dim, Op, ReduceOp, Tracer, Window};
use itertools::iproduct;

use crate::support::{Case, cast, check_formula, count_ops, floats, ints, positive, random};

#[test]
fn unary_ops() {
    check_formula(&[random(&[5], 0)], |x| {
        let x = x[0];
        vec![-x, x.abs() * x, x.floor() * x, x.exp(), x.sigmoid(), x.tanh(), x.erf()]
    });
    check_formula(&[positive(&[5], 0)], |x| vec![x[0].sqrt(), x[0].log(), x[0].log1p()]);
}

#[test]
fn binary_ops_and_selects_that_broadcast() {
    let shapes: [&[usize]; 4] = [&[2, 3], &[2, 1], &[3], &[]];
    for (a, b) in iproduct!(shapes, shapes) {
        check_formula(&[positive(a, 0), positive(b, 1), random(&[2, 1], 2)], |x| {
            let [a, b, c] = [x[0], x[1], x[2]];
            let chosen = a.where_true(c.gt(0.0), b);
            vec![a + b, a - b, a * b, a / b, a.max(b) * a, a.min(b) * b, chosen * chosen]
        });
    }
}

#[test]
fn one_value_as_both_operands() {
    check_formula(&[positive(&[3], 0)], |x| {
        let x = x[0];
        vec![x + x, x * x * x, x.max(x), x.builder().concat(&[x, x], 0).unwrap()]
    });
}

#[test]
fn views() {
    check_formula(&[random(&[2, 3, 4], 0), random(&[3, 1], 1), random(&[], 2)], |x| {
        let shape = x[0].shape();
        let views = [
            x[0].transpose(&[2, 0, 1]),
            x[0].reshape(&[&shape[0] * &shape[1], shape[2].clone()]),
            x[1].broadcast(&shape),
            x[2].broadcast(&shape),
            x[0].builder().concat(&[x[0], x[0].sum(&[1]), x[0].exp()], 1).unwrap(),
        ];
        views.map(|view| view.tanh()).to_vec()
    });
}

#[test]
fn slices_and_pads_with_their_fill() {
    for (start, step) in [(1, 1), (0, 2), (6, -3)] {
        check_formula(&[random(&[2, 7], 0), random(&[2, 3], 1), random(&[], 2)], |x| {
            let window = |length: Dim| Window { start: start.into(), length, step };
            let sliced = x[0].slice_axis(1, window(x[1].count(&[1])));
            vec![sliced.exp(), x[1].pad_axis(1, window(x[0].count(&[1])), x[2]).exp()]
        });
    }
}

#[test]
fn reductions() {
    let axes: [&[usize]; 3] = [&[0], &[1, 2], &[0, 1, 2]];
    for (op, axes) in iproduct!([ReduceOp::Sum, ReduceOp::Max, ReduceOp::Min], axes) {
        check_formula(&[random(&[2, 3, 4], 0)], |x| vec![x[0].reduce(op, axes).tanh()]);
    }
    check_formula(&[random(&[2, 0], 0)], |x| vec![x[0].reduce(ReduceOp::Max, &[1]).exp()]);
}

#[test]
fn gather_and_scatter_with_indices_out_of_range() {
    let indices = ints(&[2, 4], &[-2, 1, 1, 7, 2, 0, 3, 2]);
    for (dtype, length) in iproduct!([DType::I32, DType::I64], [3, 0]) {
        check_formula(&[random(&[2, length], 0), random(&[2, 4], 1), cast(&indices, dtype)], |x| {
            let scattered = |op| x[1].scatter(op, x[2], 1, x[0].count(&[1]));
            let [sum, most, least] = [ReduceOp::Sum, ReduceOp::Max, ReduceOp::Min].map(scattered);
            vec![x[0].gather(x[2], 1).exp(), sum.exp(), most.tanh(), least.tanh()]
        });
    }
}

#[test]
fn ties_share_equally() {
    let x = [floats(&[4], &[2.0, 1.0, 2.0, 0.0])];
    let reduced = Case::new(&x, |x| vec![x[0].reduce(ReduceOp::Max, &[0])]);
    assert_eq!(reduced.gradient("x0"), [0.5, 0.0, 0.5, 0.0]);
    assert_eq!(Case::new(&x, |x| vec![x[0].min(1.0)]).gradient("x0"), [0.0, 0.5, 0.0, 1.0]);
}

#[test]
fn a_cast_passes_gradients_between_floats_only() {
    let case = Case::new(&[cast(&floats(&[2], &[1.5, -2.0]), DType::BF16)], |x| {
        vec![x[0].cast(DType::F64) * 3.0 + x[0].cast(DType::I32).cast(DType::F64)]
    });
    let wanted = cast(&floats(&[2], &[3.0, 3.0]), DType::BF16);
    assert_eq!(case.differentiated(&["x0"]).run().unwrap()[1], wanted);
}

#[test]
fn scale_gradient_scales_and_gives_its_factor_none() {
    let x = [floats(&[2], &[1.0, 2.0]), floats(&[2], &[3.0, 5.0])];
    let case = Case::new(&x, |x| vec![x[0].scale_gradient(x[1])]);
    assert_eq!([case.output(0), case.gradient("x0")], [[1.0, 2.0], [3.0, 5.0]]);
    assert_eq!(case.gradient("x1"), [0.0, 0.0]);
}

#[test]
fn a_stopped_gradient_is_never_computed() {
    // The derivative of the root is infinite at 0, so multiplying by 0 would give NaN.
    let case = Case::new(&[floats(&[], &[0.0])], |x| vec![x[0].sqrt().stop_gradient() + x[0]]);
    assert_eq!(case.gradient("x0"), [1.0]);
    assert_eq!(count_ops(&case.differentiated(&["x0"]).graph, "div"), 0);
}

#[test]
fn a_norm_has_the_gradient_0_at_0_however_it_is_spelled() {
    let norms: [for<'b> fn(Tracer<'b>, Tracer<'b>) -> Tracer<'b>; 8] = [
        |x, _| (x * x).sum(&[1]).sqrt(),
        |x, _| (x.pow(2.0).sum(&[1]) / 2.0).pow(0.5),
        |x, p| x.abs().pow(p).sum(&[1]).pow(1.0 / p),
        |x, p| (p * x * x).sum(&[1]).sqrt(),
        |x, _| (x * x + (x * 2.0).pow(2.0)).sqrt(),
        |x, _| x.contract(x, "ij,ij->i".parse().unwrap()).sqrt(),
        |x, _| (x * x).sum(&[1]).sqrt().max(1e-12).log(),
        |x, _| ((x * x * 3.0).sum(&[1]) - (x * x).sum(&[1])).max(0.0).sqrt(),
    ];
    for (position, norm) in norms.into_iter().enumerate() {
        let x = [floats(&[2, 2], &[0.0, 0.0, 3.0, 4.0]), floats(&[], &[3.0])];
        let case = Case::new(&x, |x| vec![norm(x[0], x[1])]);
        assert_eq!(case.gradient("x0")[..2], [0.0, 0.0], "norm {position}");
        assert!(case.gradient("x1")[0].is_finite(), "norm {position}");
        check_formula(&[positive(&[2, 2], 0), x[1].clone()], |x| vec![norm(x[0], x[1])]);
    }
    let root = Case::new(&[floats(&[], &[0.0])], |x| vec![x[0].sqrt()]);
    assert_eq!(root.gradient("x0"), [f64::INFINITY], "a plain root is no norm");
}

#[test]
fn a_power_has_finite_gradients_at_the_base_0() {
    let x = [floats(&[4], &[0.0, 0.0, 0.0, 1e-320]), floats(&[4], &[0.0, 1.0, 1.5, 0.0])];
    let case = Case::new(&x, |x| vec![x[0].pow(x[1])]);
    assert_eq!(case.gradient("x0"), [0.0, 1.0, 0.0, 0.0]);
    assert_eq!(case.gradient("x1")[..3], [0.0; 3]);
}

#[test]
fn rules_are_lean() {
    let x = [positive(&[2, 3], 0), positive(&[2, 1], 1)];
    let square = Case::new(&x, |x| vec![x[0] * x[0]]).differentiated(&["x0"]);
    assert_eq!(count_ops(&square.graph, "add"), 0);

    let graph = Case::new(&x, |x| vec![x[0] / x[1]]).differentiated(&["x1"]).graph;
    let full = graph.node_ids().filter(|&id| {
        matches!(graph.op(id), Op::Unary(_) | Op::Binary(_))
            && !graph.node(id).types[0].shape[1].is(1)
    });
    assert_eq!(full.count(), 2, "the quotient, and its product with the seed");
}
