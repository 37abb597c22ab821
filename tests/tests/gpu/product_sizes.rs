//! What a product with open dims gains from its class of size: full SMs, and wide loads.

use gradfuse::{Bindings, Model, Target};
use gradfuse_ir::plan::{Launch, Plan};
use gradfuse_passes::{Hinting, Settings, SizeClasses, dump_after, dump_schedule, lower};
use gradfuse_tests::{Case, compare, compile_for_simulator, plans};

use crate::products::cases;

const H100: Target = Target::Cuda { sm: 90 };

/// A transformer's layer, whose narrow products have a quarter of the wide one's results.
const ENCODER: &str = "gradfuse 1
#! run B=5,8,13,40 S=100,128,190
input x: f32[B, S, 256]
input mix: f32[256, 256]
input up: f32[256, 1024]
input down: f32[1024, 256]
scores = softmax(contract(matmul(x, mix), x, axes=\"bqd,bkd->bqk\"))
output y = matmul(gelu(matmul(matmul(scores, x), up)), down)";

/// Convolutions whose results shrink, and a last one with few results and a long sum.
const RECOGNIZER: &str = "gradfuse 1
#! run N=5,8,13,40 H=32,48 W=250,320
input x: f32[N, 3, H, W]
input first: f32[96, 3, 3, 3]
input second: f32[192, 96, 3, 3]
input third: f32[64, 192, 3, 3]
planes = relu(conv(x, first, strides=[2, 2], pads=[1, 1, 1, 1]))
lines = relu(conv(planes, second, strides=[4, 4], pads=[1, 1, 1, 1]))
output y = conv(lines, third, pads=[1, 1, 1, 1])";

fn settings_at(model: &Model, run: &Bindings) -> Settings {
    let classes = SizeClasses::of(model.graph(), H100, &Bindings::new(), Hinting::Plan).unwrap();
    Settings { sizes: classes.at(run).1, ..H100.into() }
}

/// The share of the arithmetic that is in launches with a block for each of 128 SMs.
fn share_on_a_full_card(plan: &Plan, lengths: &Bindings) -> f64 {
    let lengths = &mut lengths.clone();
    for repeat in &plan.repeats {
        assert_eq!(repeat.turns.count.evaluate(lengths), Some(1));
        repeat.turns.bind(0, lengths).unwrap();
    }
    let flops = |it: &Launch| it.work.as_ref().unwrap().flops.evaluate(lengths).unwrap() as f64;
    let full = plan.launches.iter().filter(|it| it.tasks.evaluate(lengths).unwrap() >= 128);
    full.map(flops).sum::<f64>() / plan.launches.iter().map(flops).sum::<f64>()
}

#[test]
fn most_arithmetic_is_in_launches_that_fill_the_card() {
    for case in [ENCODER, RECOGNIZER].map(Case::new) {
        let (model, runs) = (case.forward().unwrap(), case.runs());
        let mut plans = plans(&model, H100, &runs, |run| run).unwrap().into_iter();
        let general = lower(model.graph(), plans.next().unwrap().0).unwrap().plan;
        assert!(share_on_a_full_card(&general, &runs[0]) < 0.9, "the guess would do");
        let mut checked = 0;
        for (settings, runs) in plans {
            let plan = lower(model.graph(), settings).unwrap().plan;
            for run in runs {
                let share = share_on_a_full_card(&plan, run);
                assert!(share >= 0.9, "{share} at {run:?}");
                checked += 1;
            }
        }
        assert_eq!(checked, runs.len());
    }
}

#[test]
fn a_long_sum_is_still_split_beside_its_gradient() {
    let source = "gradfuse 1\ninput a: f32[M, K]\ninput b: f32[K, N]\noutput y = matmul(a, b)";
    let forward = Model::from_text(source).unwrap();
    let run = Bindings::from([("M".into(), 32), ("K".into(), 16384), ("N".into(), 32)]);
    for model in [forward.grad("y", &["a", "b"], "grad_").unwrap(), forward] {
        let plan = lower(model.graph(), settings_at(&model, &run)).unwrap().plan;
        let blocks = plan.launches[0].tasks.evaluate(&run).unwrap();
        assert_eq!(blocks, 64);
    }
}

#[test]
fn the_parts_of_a_sum_follow_the_sizes_of_the_run() {
    let header = "#! run M=3,70";
    let case = cases("f32", ["M, 1100", "1100, 24"], "tanh(matmul(x, w))", header).remove(0);
    let model = case.forward().unwrap();
    let rows = |m| Bindings::from([("M".into(), m)]);
    let plan = lower(model.graph(), settings_at(&model, &rows(1))).unwrap().plan;
    let blocks = |m| plan.launches[0].tasks.evaluate(&rows(m)).unwrap();
    // Tiles of 32 rows, in four parts, then three, and then one.
    assert_eq!([3, 70, 32 * 80, 32 * 1000].map(blocks), [4, 12, 240, 1000]);
    assert_agrees(&case, &model);
}

fn assert_agrees(case: &Case, model: &Model) {
    let program = compile_for_simulator(model).unwrap();
    for run in case.runs() {
        let inputs = case.inputs(model, &run).unwrap();
        let agreement =
            compare(&program.run(&inputs).unwrap(), &model.interpret(&inputs).unwrap(), false);
        agreement.unwrap_or_else(|error| panic!("{} at {run:?}: {error}", case.name));
    }
}

/// The elements that a thread copies at once, for each operand of each product, in the run's class.
fn lanes_at(model: &Model, run: &Bindings) -> Vec<u32> {
    let schedule = dump_schedule(model.graph(), settings_at(model, run)).unwrap();
    let before = schedule.lines().filter_map(|line| Some(line.split_once(" at a time")?.0));
    before.map(|it| it.rsplit(' ').next().unwrap().parse().unwrap()).collect()
}

#[test]
fn an_open_matmul_loads_16_bytes_where_the_run_allows() {
    let header =
        "#! grad y: x w\n#! run M=24 K=40 N=16\n#! run M=21 K=37 N=19\n#! run M=21 K=40 N=19";
    for (shapes, axes) in [
        (["M, K", "K, N"], "mk,kn->mn"),
        (["M, K", "N, K"], "mk,nk->mn"),
        (["K, M", "K, N"], "km,kn->mn"),
    ] {
        for case in cases("f16 bf16", shapes, &format!("contract(x, w, axes=\"{axes}\")"), header) {
            let (model, runs) = (case.fullest().unwrap(), case.runs());
            assert_eq!(lanes_at(&model, &runs[0]), [8; 6], "{axes}");
            assert_eq!(lanes_at(&model, &runs[1]), [1; 6], "{axes}");
            assert_agrees(&case, &model);
        }
    }
}

#[test]
fn every_16_bit_product_of_the_workloads_loads_16_bytes() {
    let is_half = |case: &Case| case.mentions("f16") || case.mentions("bf16");
    let mut products = 0;
    for case in Case::all_in("workloads").into_iter().filter(is_half) {
        let model = case.fullest().unwrap();
        for lanes in case.runs().iter().map(|run| lanes_at(&model, run)) {
            assert!(lanes.iter().all(|&it| it == 8), "{}: {lanes:?}", case.name);
            products += lanes.len() / 2;
        }
    }
    assert!(products >= 36, "{products}");
}

/// The bias is left out, so that only the filter tells which dims are channels.
#[test]
fn a_convolution_with_its_channels_first_is_packed_where_they_are_whole_vectors() {
    let header = "#! grad y: x w\n#! run N=2 C=16 M=24 H=5 W=7\n#! run N=2 C=5 M=7 H=5 W=7";
    let y = "conv(x, w, pads=[1, 1, 1, 1])";
    for case in cases("f16 bf16", ["N, C, H, W", "M, C, 3, 3"], y, header) {
        let (model, runs) = (case.fullest().unwrap(), case.runs());
        assert_eq!(lanes_at(&model, &runs[0]), [8; 6]);
        let copies = |run| {
            let loops = dump_after(model.graph(), settings_at(&model, run), "pack_halves").unwrap();
            loops.lines().filter(|it| it.starts_with("kernel") && it.contains("\"pack ")).count()
        };
        assert_eq!([copies(&runs[0]), copies(&runs[1])], [3, 0]);
        assert_agrees(&case, &model);
    }
}
