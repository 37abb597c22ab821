//! What bad text, and a bad graph, are told.

use gradfuse_ir::{Builder, DType, Dim, Error, Index, ScanOperands, Tensor, Type, text, verify};

use crate::try_parse;

const PRELUDE: &str = "gradfuse 1\ninput x: f32[B, 4]\n";

#[test]
fn messages_give_the_place_and_the_cause() {
    let files = ["", "input x: f32[2]", "gradfuse 2\nsomething @ new", "gradfuse one"];
    let statements = [
        "y = x +",
        "y = exp(x",
        "y = x x",
        "y = `é` $ x",
        "y = `open",
        "y = `a\\qb`",
        "}",
        "inf = x",
        "y = z",
        "y = frobnicate(x)",
        "y = exp(x, x)",
        "y = gather(x)",
        "y = softmax(x, axes=1)",
        "y = softmax(x, axis=1, axis=0)",
        "y = softmax(x, axis=2)",
        "y = transpose(x, \"ab\")",
        "y = x + i32(x)",
        "y = x + iota(3, f32)",
        "y = i32(x) * 0.5",
        "y = i32(x) * 3000000000",
        "y = x * 99999999999999999999",
        "y = x * (9223372036854775807 + 1)",
        "y = x * (1 / 2)",
        "y = exp(1.0)",
        "y = reshape(x, [C, 4])",
        "y: f32[4] = x",
        "y, z = exp(x)",
        "exp(x)",
        "input x: f32[2]",
        "input y: float[2]",
        "input y: f32[2 * N]",
        "input y: f32[-1]",
        "output x, x",
        "require B + 1 == 0",
        "weight w: f32[2]",
        "weight w: f32[2, 2] = [[1, 2], [3]]",
        "weight w: f32[B] = [1]",
        "weights \"w.safetensors\"",
        "fn f(a) { return f(a) }\ny = f(x)",
        "fn f(a) { return a + x }\ny = f(x)",
        "fn f(a) { return a }\ny = f()",
        "y = scan(carry a = x) { return a }",
        "y = scan(carry a = x, each a = x) { return a }",
        "y = scan(carry a = x, steps=2) { return sum(a) }",
        "y = scan(carry a = x, steps=2) {\ninput b: f32[]\n}",
    ];
    let cases = files.iter().map(|&file| (file, file.to_owned()));
    let cases = cases.chain(statements.iter().map(|&case| (case, format!("{PRELUDE}{case}"))));
    let report =
        cases.map(|(case, source)| format!("{case}\n  => {}\n", try_parse(&source).unwrap_err()));
    insta::assert_snapshot!(report.collect::<String>());
}

#[test]
fn a_stored_tensor_must_have_its_declared_type() {
    let message = |declaration: &str| {
        let tensor = Tensor::from_values(DType::F32, &[1], [0.0]).unwrap();
        let source = format!("gradfuse 1\nweights \"file\"\n{declaration}");
        let mut load = |_: &str| Ok([("w".to_owned(), tensor.clone())].into());
        text::parse(&source, &mut load).unwrap_err().to_string()
    };
    assert_eq!(
        message("weight w: f32[2]"),
        "3:8: expected f32[2], but the weights file has f32[1]"
    );
    assert_eq!(message("weight v: f32[1]"), "3:8: the weights file has no tensor `v`");
}

#[test]
fn text_past_a_limit_is_refused() {
    let functions = |count: usize, body: fn(usize) -> String| {
        let defined = (1..=count).map(|n| format!("fn g{n}(a) {{ return {} }}\n", body(n - 1)));
        format!("fn g0(a) {{ return a }}\n{}y = g{count}(x)", defined.collect::<String>())
    };
    let cases = [
        (format!("y = {}x", "(".repeat(100_000)), "nest past the limit of 64"),
        (format!("y = {}x", "-".repeat(100_000)), "nest past the limit of 64"),
        ("y = scan(steps=1) {\n".repeat(1000), "nest past the limit of 64"),
        (functions(1000, |n| format!("g{n}(a)")), "nest past the limit of 64"),
        (functions(40, |n| format!("g{n}(a) + g{n}(a)")), "limit of 1000000 nodes"),
        ("y = x\n".repeat(1_000_001), "limit of 1000000 nodes or assignments"),
        (format!("n = B + 1\n{}", "n = n * n\n".repeat(60)), "limit of 4096 parts"),
        (format!("n = B\n{}", "n = n * n\n".repeat(60)), "limit of 4096 parts"),
        (format!("input y: f32[{}]", "1, ".repeat(17)), "rank 17 is past the limit of 16"),
        ("input y: f32[1000000000, 1000000000]".into(), "limit of 2^48 elements"),
    ];
    for (statements, wanted) in cases {
        let error = try_parse(&format!("{PRELUDE}{statements}")).unwrap_err();
        assert!(matches!(error.error(), Error::Limit(text) if text.contains(wanted)), "{error}");
    }
}

#[test]
fn text_at_the_nesting_limit_is_read() {
    let deep = format!("{}x{}", "x | x & x < x + x * exp(".repeat(64), ")".repeat(64));
    let error = try_parse(&format!("{PRELUDE}y = {deep}")).unwrap_err();
    assert!(error.to_string().contains("expected bools"), "{error}");
    let scans = "x = scan(carry x = x, steps=1) {\n".repeat(64) + &"return x\n}\n".repeat(64);
    crate::round_trip::assert_round_trips(&crate::parse(&format!("{PRELUDE}{scans}")));
}

#[test]
fn the_verifier_names_the_broken_invariant() {
    let message = |build: fn(&Builder)| {
        let builder = Builder::new();
        builder.input("x", Type::new(DType::F32, ["T"]));
        build(&builder);
        verify(&builder.finish().unwrap()).unwrap_err().to_string()
    };
    assert_eq!(
        message(|b| _ = b.weight("x", Tensor::from_values(DType::F32, &[], [1.0]).unwrap())),
        "two inputs or weights are called `x`"
    );
    assert_eq!(
        message(|b| (0..2).for_each(|n| b.output("y", b.scalar(n, DType::I32)))),
        "two outputs are called `y`"
    );
    assert_eq!(
        message(|b| _ = b.dim(&Index { id: 0, extent: 4.into() }, DType::I64)),
        "dim: the dim i0 holds an index"
    );
    assert_eq!(
        message(|b| b.require(&Dim::symbol("N"), &1.into(), "why").unwrap()),
        "why: the open dim `N` must be, by itself, an axis of some input"
    );
    let in_a_body = |b: &Builder| {
        let (counts, steps) = (b.scalar(1, DType::I32), "T".into());
        let operands = ScanOperands {
            counts,
            steps,
            reverse: false,
            carries: &[],
            sequences: &[],
            captured: &[],
        };
        b.scan(operands, |body, _| Ok(vec![body.dim("N", DType::F32)])).unwrap();
    };
    assert_eq!(
        message(in_a_body),
        "scan: dim: the open dim `N` must be, by itself, an axis of some input"
    );
}
