//! Tiled products, by the simulator's counts. `--nocapture` prints the figures of docs/gpu-gemm.md.

use gradfuse::{Bindings, Model, Stage, Target, Traffic};
use gradfuse_ir::kernel::{Expression, Statement};
use gradfuse_passes::{Lowered, lower};
use gradfuse_runtime::cuda::{Gpu, Program};
use gradfuse_tests::{Case, compare};
use itertools::Itertools;

const SECTOR_BYTES: f64 = 32.0;

/// One case for each of these dtypes. `y` is made from `x` and `w`.
pub fn cases(dtypes: &str, [x, w]: [&str; 2], y: &str, header: &str) -> Vec<Case> {
    let inputs = format!("input x: F[{x}]\ninput w: F[{w}]");
    Case::new(&format!("gradfuse 1\n#! each F: {dtypes}\n{header}\n{inputs}\noutput y = {y}\n"))
        .variants()
}

fn lowered(model: &Model, sm: u32) -> Lowered {
    lower(model.graph(), Target::Cuda { sm }).unwrap()
}

/// The counts of each launch, once the results are checked.
fn simulate(case: &Case, sm: u32) -> Vec<Traffic> {
    let (model, lengths) = (case.fullest().unwrap(), case.runs().remove(0));
    let Lowered { plan, kernels } = lowered(&model, sm);
    let ptx = gradfuse_codegen::assembly(&kernels, Target::Cuda { sm }).unwrap();
    let program = Program::load(plan, &ptx, Gpu::simulated().unwrap()).unwrap();
    let inputs = case.inputs(&model, &lengths).unwrap();
    compare(&program.run(&inputs).unwrap(), &model.interpret(&inputs).unwrap(), false).unwrap();
    program.profile(&inputs).unwrap().iter().map(|launch| launch.traffic.unwrap()).collect()
}

/// The tiles must be `rows` by `columns`, in a product of `m` by `n` by `k`. Each reads its rows
/// and columns of the operands once, and writes its results.
fn assert_is_tiled(cases: Vec<Case>, [m, n, k]: [u64; 3], [rows, columns]: [u64; 2], name: &str) {
    for case in cases {
        let size = ["f64", "f32"].into_iter().zip([8, 4]).find(|(it, _)| case.mentions(it));
        let elements = k * (m * n.div_ceil(columns) + n * m.div_ceil(rows)) + m * n;
        let ideal = (elements * size.map_or(2, |(_, size)| size)) as f64;
        let [counts] = simulate(&case, 80)[..] else { panic!("{name} takes several launches") };
        let (asked, moved) = (counts.bytes as f64, counts.sectors as f64 * SECTOR_BYTES);
        let name = format!("{name}, {}", case.name);
        println!("{name}: {:.3} of the ideal, {:.3} used", moved / ideal, asked / moved);
        assert!(asked <= ideal && moved <= 1.05 * ideal, "{name}: {counts:?} for {ideal} bytes");
        assert_eq!(counts.bank_conflicts, 0, "{name}");
    }
}

#[test]
fn a_matmul_moves_only_what_its_tiles_need_in_any_order() {
    for (shapes, axes) in [
        (["B, 128, 64", "64, 128"], "bmk,kn->bmn"),
        (["B, 128, 64", "128, 64"], "bmk,nk->bmn"),
        (["B, 64, 128", "64, 128"], "bkm,kn->bmn"),
    ] {
        let y = format!("contract(x, w, axes=\"{axes}\")");
        assert_is_tiled(
            cases("f32 f16", shapes, &y, "#! run B=1"),
            [128, 128, 64],
            [128, 128],
            axes,
        );
    }
}

#[test]
fn a_convolution_moves_only_what_its_tiles_need() {
    let y = "relu(transpose(conv(transpose(x, [0, 3, 1, 2]), transpose(w, [0, 3, 1, 2]), \
        pads=[1, 1, 1, 1]), [0, 2, 3, 1]))";
    let cases = cases("f32 bf16", ["N, 8, 16, 16", "64, 3, 3, 16"], y, "#! run N=1");
    assert_is_tiled(cases, [128, 64, 144], [128, 64], "channels last");
}

/// Odd lengths leave one element for each load.
#[test]
fn no_tile_or_width_has_bank_conflicts() {
    for (k, n) in [(40, 24), (37, 21), (36, 58), (37, 127)] {
        let [x, w] = [format!("M, {k}"), format!("{k}, {n}")];
        for case in cases("f32 f16 f64", [&x, &w], "matmul(x, w)", "#! run M=35\n#! grad y: x w") {
            let conflicts = simulate(&case, 80).iter().map(|it| it.bank_conflicts).collect_vec();
            assert!(conflicts.iter().all(|&it| it == 0), "{k} by {n} {}: {conflicts:?}", case.name);
        }
    }
}

#[test]
fn sixteen_bit_products_and_their_gradients_use_tensor_cores_where_there_are_any() {
    let header = "#! grad y: x w\n#! run M=33";
    for case in cases("f16 bf16", ["M, 24", "24, 40"], "silu(matmul(x, w))", header) {
        let with_cores = |sm| {
            let kernels = lowered(&case.fullest().unwrap(), sm).kernels;
            kernels.iter().filter(|kernel| kernel.to_string().contains("warp_mma")).count()
        };
        assert_eq!([with_cores(70), with_cores(80)], [0, 3]);
        simulate(&case, 70);
    }
}

#[test]
fn only_operands_that_stay_as_they_are_go_by_cp_async() {
    for (dtype, shapes, sm, expected) in [
        ("f16", ["M, 64", "64, 128"], 80, (2, 3)),
        ("f16", ["M, 64", "64, 128"], 75, (0, 2)),
        // Loads of `x` are too narrow, and then they are transposed.
        ("f16", ["M, 63", "63, 128"], 80, (1, 2)),
        ("f32", ["M, 64", "64, 128"], 80, (1, 2)),
    ] {
        let model = cases(dtype, shapes, "matmul(x, w)", "").remove(0).forward().unwrap();
        let schedule = model.emit(Stage::Schedule, Some(Target::Cuda { sm })).unwrap();
        assert_eq!(schedule.matches("cp.async").count(), expected.0, "{schedule}");
        assert!(schedule.contains(&format!("{} stages", expected.1)), "{schedule}");
    }
}

/// With fewer iterations than stages, as many, and enough to go round the ring twice.
#[test]
fn a_pipeline_takes_any_number_of_iterations() {
    for k in [0, 1, 9, 17, 25, 33, 64, 65, 97, 200] {
        let (y, header) = ("contract(x, w, axes=\"km,kn->mn\")", format!("#! run K={k}"));
        for case in cases("f32 f16", ["K, 40", "K, 24"], y, &header) {
            assert!(simulate(&case, 80).iter().all(|it| it.bank_conflicts == 0), "K={k}");
        }
    }
}

/// The loop in which a convolution's operands are multiplied.
#[test]
fn the_loop_over_the_terms_never_divides() {
    fn has(body: &[Statement], test: fn(&Expression) -> bool) -> bool {
        body.iter().any(|statement| match statement {
            Statement::Let(_, expression) => test(expression),
            Statement::For { body, .. } | Statement::If { body, .. } => has(body, test),
            _ => false,
        })
    }
    fn loops(body: &[Statement]) -> Vec<&[Statement]> {
        let inner = body.iter().flat_map(|statement| match statement {
            Statement::For { body, .. } => vec![&body[..]],
            Statement::If { body, .. } => loops(body),
            _ => Vec::new(),
        });
        inner.collect()
    }
    let y = "conv(x, w, strides=[2, 2], pads=[1, 1, 1, 1])";
    let case = cases("f16", ["N, 5, H, W", "24, 5, 3, 3"], y, "#! grad y: w").remove(0);
    let kernels = lowered(&case.fullest().unwrap(), 80).kernels;
    let multiplies = |body: &&[_]| has(body, |it| matches!(it, Expression::WarpMulAdd { .. }));
    let main = kernels.iter().flat_map(|it| loops(&it.body)).filter(multiplies).collect_vec();
    assert_eq!(main.len(), 2);
    assert!(!main.iter().any(|body| has(body, |it| matches!(it, Expression::Quotient(..)))));
}

#[test]
fn a_long_sum_with_few_results_fills_the_card() {
    let case = cases("f32", ["64, 100000", "100000, 64"], "matmul(x, w)", "").remove(0);
    let launches = lowered(&case.forward().unwrap(), 80).plan.launches;
    let blocks = launches.iter().map(|it| it.tasks.evaluate(&Bindings::new()).unwrap());
    assert_eq!(blocks.collect_vec(), [128, 8]);
}
