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
