//! Hunts miscompiles with random graphs. `GRADFUSE_SEEDS=0..20000` chooses the graphs.

mod blocks;
mod exceptions;
mod generate;
mod judge;
mod planted;
mod rounding;
mod shrink;
mod steps;
mod worker;

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::process::ExitCode;
use std::{env, fs};

use gradfuse::Model;
use gradfuse_ir::composite::definitions;
use gradfuse_ir::{BinaryOp, Comparison, UnaryOp};
use itertools::{Itertools, chain};
use libtest_mimic::{Arguments, Failed, Trial};
use strum::IntoEnumIterator;

use generate::generate;
use judge::Fault;
use planted::Plant;
use shrink::shrink;

const USUAL_SEEDS: Range<u64> = 0..200;

const OTHER_PRIMITIVES: &str = "select cast iota dim reshape transpose broadcast slice pad concat \
    reduce_sum reduce_max reduce_min contract unfold overlap_add gather scatter_add scatter_max \
    scatter_min scale_gradient check scan weight size seed if while";

fn main() -> ExitCode {
    if worker::is_worker() {
        worker::serve();
        return ExitCode::SUCCESS;
    }
    let graphs = seeds().map(|seed| Trial::test(format!("graph/{seed}"), move || hunt(seed)));
    let plants = Plant::iter().map(|it| Trial::test(format!("planted/{it:?}"), move || catch(it)));
    let trials = chain!(graphs, plants, [Trial::test("every_op_is_drawn", every_op_is_drawn)]);
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}

fn seeds() -> Range<u64> {
    env::var("GRADFUSE_SEEDS").map_or(USUAL_SEEDS, |range| {
        let ends = range.split("..").filter_map(|end| end.parse().ok()).collect_tuple();
        ends.map(|(start, end)| start..end).expect("GRADFUSE_SEEDS is a range such as 0..20000")
    })
}

fn hunt(seed: u64) -> Result<(), Failed> {
    let Some((source, Fault { stage, message })) = smallest_failure(seed, None) else {
        return Ok(());
    };
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("random_{seed}.gf"));
    fs::write(&path, &source)?;
    Err(format!("{stage:?}: {message}\n\n{source}\nThis is saved as {}.", path.display()).into())
}

fn smallest_failure(seed: u64, plant: Option<Plant>) -> Option<(String, Fault)> {
    let source = generate(seed);
    let mut fault = worker::judge(&source, plant, plant.map(Plant::stage))?;
    let source = shrink(source, |smaller| {
        worker::judge(smaller, plant, Some(fault.stage)).map(|again| fault = again).is_some()
    });
    Some((source, fault))
}

fn catch(plant: Plant) -> Result<(), Failed> {
    let mut found = USUAL_SEEDS.filter_map(|seed| smallest_failure(seed, Some(plant)));
    // A scan cannot go while a later line needs its dims or one of its results.
    let (source, _) = found
        .find(|(source, _)| source.lines().count() <= 12)
        .ok_or("no graph shows the fault in a few lines")?;
    assert!(worker::judge(&source, None, None).is_none(), "it fails anyway:\n{source}");
    Ok(())
}

fn every_op_is_drawn() -> Result<(), Failed> {
    let composites = definitions().map(|definition| definition.name);
    let mut missing: BTreeSet<_> = chain!(
        composites.chain(OTHER_PRIMITIVES.split_whitespace()).map(String::from),
        UnaryOp::iter().map(|op| op.to_string()),
        BinaryOp::iter().map(|op| op.to_string()),
        Comparison::iter().map(|op| op.to_string()),
    )
    .collect();
    for seed in USUAL_SEEDS {
        let model = Model::from_text(&generate(seed))?;
        for id in model.graph().node_ids() {
            missing.remove(&model.graph().op(id).name());
        }
    }
    assert!(missing.is_empty(), "no graph has {missing:?}");
    Ok(())
}
