//! DOT output, and the text of kernels and plans.

use gradfuse_ir::kernel::{
    Expression, Kernel, Memory, MemoryId, Register, Space, Statement, StoreMode, VectorType,
};
use gradfuse_ir::plan::{Buffer, BufferId, Launch, Plan, Storage};
use gradfuse_ir::{BinaryOp, DType, Dim, Signature, dot};

use crate::graph;

#[test]
fn dot_keeps_names_as_text_and_draws_scans_as_clusters() {
    insta::assert_snapshot!(dot(&graph(
        r#"input `"];\\N&lt;\n`: f32[T]
        output y = scan(carry s = f32(0), each e = `"];\\N&lt;\n`) { return s + e }"#
    )));
}

#[test]
fn a_kernel_shows_pure_values_inline_and_loads_in_place() {
    let (index, floats) = (VectorType::INDEX, VectorType { dtype: DType::F32, lanes: 8 });
    let [start, end, counter, loaded, scale, product, sum] = [0, 1, 2, 3, 4, 5, 6].map(Register);
    let memory = |written| Memory { dtype: DType::F32, space: Space::Argument { written } };
    let body = vec![
        Statement::Let(loaded, Expression::Load { memory: MemoryId(0), offset: counter }),
        Statement::Let(scale, Expression::Constant(0.5.into())),
        Statement::Let(sum, Expression::Binary(BinaryOp::Add, loaded, scale)),
        Statement::Let(product, Expression::Binary(BinaryOp::Mul, sum, scale)),
        Statement::Store {
            memory: MemoryId(1),
            offset: counter,
            value: product,
            mode: StoreMode::Streaming,
        },
    ];
    let kernel = Kernel {
        keeps_subnormals: false,
        memories: vec![memory(false), memory(true)],
        sizes: 1,
        threads: 1,
        min_blocks: 1,
        registers: vec![index, index, index, floats, floats, floats, floats],
        variables: Vec::new(),
        body: vec![
            Statement::Let(start, Expression::Constant(0.into())),
            Statement::Let(end, Expression::Size(0)),
            Statement::For { counter, start, end, step: 8, body },
        ],
    };
    insta::assert_snapshot!(kernel);
}

#[test]
fn a_plan_lists_its_buffers_and_launches() {
    let signature = Signature::of(&graph("input x: f32[T]\noutput `y/0` = exp(x)")).unwrap();
    let buffer = |storage| Buffer { dtype: DType::F32, elements: "T".into(), storage };
    let launch = Launch {
        work: None,
        kernel: 0,
        label: "exp".into(),
        buffers: vec![BufferId(0), BufferId(1)],
        sizes: vec!["T".into()],
        tasks: Dim::symbol("T").ceil_div(256),
        threads: 256,
    };
    let buffers = vec![buffer(Storage::Input(0)), buffer(Storage::Output(0))];
    insta::assert_snapshot!(Plan { signature, buffers, launches: vec![launch], ..Plan::default() });
}
