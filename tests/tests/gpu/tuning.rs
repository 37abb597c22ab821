//! A GEMM's tiles, stages and occupancy can be overridden, and its bits stay the same.

use gradfuse::Bindings;
use gradfuse_passes::{GemmTuning, Hinting, Settings, SizeClasses, gemm_tunings, lower};
use gradfuse_tests::{SIMULATOR, plan_on_simulator};
use itertools::{Itertools, iproduct};

use crate::products::cases;

/// Each has a split K. The parts of the first would differ if they followed the tile, and so would
/// the K of one iteration where loads are narrow.
#[test]
fn every_tile_gives_the_same_bits() {
    for (dtype, tf32, [k, n], sides) in [
        ("f16", false, [4800, 136], &[32, 128][..]),
        ("bf16", false, [531, 135], &[32, 64, 128]),
        ("f32", false, [530, 136], &[32, 64, 128]),
        ("f32", true, [530, 136], &[32, 64, 128]),
        ("f64", false, [530, 136], &[32, 64]),
    ] {
        let shapes = [format!("{k}, 72"), format!("{k}, {n}")];
        // The sums keep their last bits.
        let sums = if dtype == "f64" { dtype } else { "f32" };
        let y = format!("contract(cast(x, {sums}), cast(w, {sums}), axes=\"km,kn->mn\")");
        let case = cases(dtype, [&shapes[0], &shapes[1]], &y, "").remove(0);
        let model = case.forward().unwrap();
        let inputs = case.inputs(&model, &Bindings::new()).unwrap();
        let usual = Settings { tf32, ..SIMULATOR.into() };
        let run = |settings| {
            plan_on_simulator(lower(model.graph(), settings).unwrap())
                .unwrap()
                .run(&inputs)
                .unwrap()
        };
        let (wanted, chosen) = (run(usual.clone()), gemm_tunings(model.graph(), usual.clone()));
        let chosen = chosen.unwrap().into_iter().exactly_one().unwrap();

        let mut all_parts = Vec::new();
        for (&tile_m, &tile_n) in iproduct!(sides, sides) {
            let tuning = GemmTuning { tile_m, tile_n, stages: 2, ..chosen.clone() };
            let tuned = Settings { tuning: vec![tuning], ..usual.clone() };
            let launches = lower(model.graph(), tuned.clone()).unwrap().plan.launches;
            let tiles = 72u32.div_ceil(tile_m) * (n as u32).div_ceil(tile_n);
            all_parts.push(launches[0].tasks.as_constant().unwrap() as f64 / f64::from(tiles));
            assert!(run(tuned)["y"].bytes() == wanted["y"].bytes(), "{dtype}: {tile_m} x {tile_n}");
        }
        assert!(all_parts.iter().all_equal() && all_parts[0] > 1.0, "{all_parts:?}");
    }
}

#[test]
fn a_deeper_pipeline_gives_the_same_bits() {
    let case = cases("f16", ["M, 264", "264, 40"], "matmul(x, w)", "#! run M=40").remove(0);
    let (model, lengths) = (case.forward().unwrap(), case.runs().remove(0));
    let inputs = case.inputs(&model, &lengths).unwrap();
    let sizes = SizeClasses::of(model.graph(), SIMULATOR, &Bindings::new(), Hinting::Plan)
        .unwrap()
        .at(&lengths)
        .1;
    let usual = Settings { sizes, ..SIMULATOR.into() };
    let run = |settings| {
        plan_on_simulator(lower(model.graph(), settings).unwrap()).unwrap().run(&inputs).unwrap()
    };
    let chosen = gemm_tunings(model.graph(), usual.clone()).unwrap().remove(0);
    for stages in [2, 4, 12] {
        let tuning = vec![GemmTuning { stages, blocks_per_sm: 4, ..chosen.clone() }];
        let tuned = Settings { tuning: tuning.clone(), ..usual.clone() };
        assert_eq!(gemm_tunings(model.graph(), tuned.clone()).unwrap(), tuning);
        assert!(run(tuned)["y"].bytes() == run(usual.clone())["y"].bytes(), "{stages} stages");
    }
}
