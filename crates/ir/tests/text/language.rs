//! What the conveniences of the format stand for.

use gradfuse_ir::text::print;

use crate::{graph, parse};

#[test]
fn a_file_as_editors_save_it_gives_the_same_graph() {
    let clean = "input x: f32[B, 4]\ny = layer_norm(x, epsilon=0.5) * inf\noutput y";
    let messy = "\u{feff}# A comment\r\n\r\nGradFuse 1\r\n\tINPUT\tx : F32[B, 4,]  # why\r\n\r\n\
        y = Layer_Norm(\r\n  x,\r\n  Epsilon = .5,\r\n) *\r\n  Inf\r\nOutput y,";
    assert_eq!(parse(messy), graph(clean));
}

#[test]
fn operators_bind_as_in_arithmetic() {
    let inputs = "input a: f32[2]\ninput b: f32[2]\n";
    assert_eq!(
        graph(&format!("{inputs}output y = a - b - -a * b / a < b & !(a == b) | a > b")),
        graph(&format!(
            "{inputs}output y = or(and(lt(sub(sub(a, b), div(mul(neg(a), b), a)), b), \
             not(eq(a, b))), gt(a, b))"
        ))
    );
}

#[test]
fn keywords_are_names_too() {
    let graph = graph("input input: f32[2]\nweight = -input\noutput, = weight\noutput output");
    assert_eq!(graph.outputs().map(|(name, _)| name).collect::<Vec<_>>(), ["output"]);
}

#[test]
fn the_short_integer_dtypes_are_names_too() {
    let graph = graph("input u8: U8[i16]\ni8 = cast(u8, i16) + iota(i16, i16)\noutput y = u8(i8)");
    let (_, y) = graph.outputs().next().unwrap();
    assert_eq!(graph.ty(y).to_string(), "u8[i16]");
    assert_eq!(parse(&print(&graph)), graph);
}

#[test]
fn functions_are_inlined_for_each_type() {
    let graph = graph(
        "fn halves(x, scale) {
          n = length(x, -1) / 2
          return strided_slice(x, axes=-1, ends=n) * scale, iota(n, dtype(x)) + n
        }
        input a: f64[T]
        input b: i32[3, 5]
        constant c: i32[2, 1, 1] = [[[1]], [[2]]]
        p, _ = halves(a, 1.0 / 4)
        q, r = halves(b, scale=c)
        output p, q, r",
    );
    insta::assert_snapshot!(print(&graph.without_dead_nodes().unwrap()));
}

#[test]
fn a_scan_body_shares_the_outer_values_that_it_mentions() {
    let graph = graph(
        "input x: f32[B, T, 3]
        input n: i32[B]
        input w: f32[3]
        input unused: f32[K]
        output y = scan(carry total = f32(0), each row = x, counts=n) {
          inner = scan(carry s = total, each e = row) { return s + e * sum(w) }
          return inner / length(unused, 0)
        }",
    );
    insta::assert_snapshot!(print(&graph));
}

#[test]
fn a_long_sum_needs_no_deep_recursion() {
    let graph = graph(&format!("input x: f32[]\noutput y = x{}", " + x".repeat(50_000)));
    assert_eq!(graph.node_count(), 50_001);
}

/// The shape and the elements of an expression over `x`, which counts from 0 in 2 x 3 x 4, and `at`, `[2, -3]`.
fn evaluated(expression: &str) -> gradfuse_ir::Result<(Vec<usize>, Vec<i64>)> {
    let source = format!(
        "gradfuse 1\ninput x: i32[N, 3, 4]\nconstant at: i32[2] = [2, -3]\noutput y = {expression}"
    );
    let graph = crate::try_parse(&source).map_err(|error| gradfuse_ir::invalid!("{error}"))?;
    let x = gradfuse_ir::Tensor::from_values(gradfuse_ir::DType::I32, &[2, 3, 4], 0..24i64)?;
    let y = gradfuse_ir::interpret(&graph, &[("x".into(), x)].into())?.remove("y").unwrap();
    Ok((y.shape().to_vec(), y.values().map(|it| it.as_i64()).collect()))
}

#[test]
fn arrays_behave_as_in_numpy() {
    let cases: &[(&str, &[usize], &[i64])] = &[
        ("x[1, -1]", &[4], &[20, 21, 22, 23]),
        ("x[N - 1][0][2]", &[], &[14]),
        ("x[..., 0]", &[2, 3], &[0, 4, 8, 12, 16, 20]),
        ("x[0, ::-2, None, 1:3]", &[2, 1, 2], &[9, 10, 1, 2]),
        ("x[:, 5:]", &[2, 0, 4], &[]),
        ("x[0, at, :2]", &[2, 2], &[8, 9, 0, 1]),
        ("x[1, 0][at[:, None]]", &[2, 1], &[14, 13]),
        ("-x[0, 0, 1] * shape(x)[-1]", &[], &[-4]),
        ("2 * x[0, :2, :2] @ at + 1", &[2], &[-5, -13]),
        ("reshape(x, [-1, 8])[:, 0]", &[3], &[0, 8, 16]),
        ("zeros([N], i32) + ones(1, dtype=i32)", &[2], &[1, 1]),
        ("cumsum(x[0, :, 1])", &[3], &[1, 6, 15]),
        ("cumsum(x[0, :2, :2], 0, exclusive=true, reverse=true)", &[2, 2], &[4, 5, 0, 0]),
        ("clip(x[0, 0], 1, 2)", &[4], &[1, 1, 2, 2]),
        ("unsqueeze(at, [0, -1])", &[1, 2, 1], &[2, -3]),
        ("scan(carry s = i32(0), each e = x[:, :, 0], batch=N) { return s + e }", &[2], &[12, 48]),
    ];
    for &(expression, shape, values) in cases {
        assert_eq!(evaluated(expression), Ok((shape.into(), values.into())), "{expression}");
    }
}

#[test]
fn a_bad_index_or_name_is_told_why() {
    for (expression, words) in [
        ("x[0, 3]", "the index 3 must lie in an axis of length 3"),
        ("x[-3]", "the index -3 must lie in an axis of length N"),
        ("x[at]", "the index 2 is outside an axis of length 2"),
        ("x[0, 0, 0, 0]", "4 indices are too many"),
        ("x[..., ...]", "only one `...`"),
        ("x[:, at, at]", "only one index may be a tensor"),
        ("x[0, :, at]", "must stand next to"),
        ("x[x > 0]", "a tensor of indices"),
        ("x[::0]", "step"),
        ("scan(carry s = at, steps=2) { return s[at] }", "the index 2 is outside an axis"),
        ("reshape(x, [-1, -1])", "only one length may be -1"),
        ("reshape(x, [-1, 5])", "elements"),
        ("squeeze(x, 0)", "axis 0 must have length 1"),
        ("split(x, 3, axis=2)", "must fill axis 2"),
        ("log_sofmax(x)", "did you mean `log_softmax`?"),
        ("x + AT", "did you mean `at`?"),
        ("sum(x, keepdims=true)", "did you mean `keep_dims`?"),
    ] {
        let error = evaluated(expression).unwrap_err().to_string();
        assert!(error.contains(words), "{expression}: {error}");
    }
}
