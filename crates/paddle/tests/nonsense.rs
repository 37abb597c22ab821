//! Programs that parse but make no sense are refused or imported, and never panic. A fuzzer of bytes
//! seldom gets as far.

use std::fs;
use std::path::Path;

use fastrand::Rng;
use gradfuse_paddle::proto::ProgramDesc;
use gradfuse_paddle::{Files, Format, ModelFile, Paddle};
use itertools::Itertools;
use prost::Message;
use serde_json::Value;

const TRIALS: u64 = 40;
const NUMBERS: [i64; 10] = [0, 1, -1, 2, -2, 3, 17, i32::MAX as i64, i64::MAX, i64::MIN];

fn spoil_json(value: &mut Value, random: &mut Rng) {
    match value {
        Value::Array(items) if !items.is_empty() => {
            match (random.u8(..8), random.usize(..items.len())) {
                (0, at) => drop(items.remove(at)),
                (1, at) => items.push(items[at].clone()),
                (_, at) => spoil_json(&mut items[at], random),
            }
        }
        Value::Object(fields) if fields.contains_key("%") && random.bool() => {
            fields["%"] = random.i64(0..=fields["%"].as_i64().unwrap_or(0)).into();
        }
        Value::Object(fields) => {
            let deep =
                fields.iter_mut().filter(|it| ["A", "AT", "D", "I", "O", "TT"].contains(&&**it.0));
            random.choice(deep.collect_vec()).into_iter().for_each(|it| spoil_json(it.1, random));
        }
        Value::Bool(flag) => *flag = !*flag,
        other => *other = random.choice(NUMBERS).into(),
    }
}

fn spoiled(format: Format, text: &[u8], random: &mut Rng) -> Vec<u8> {
    if format == Format::Pir {
        let mut file: Value = serde_json::from_slice(text).unwrap();
        spoil_json(file.pointer_mut("/program/regions/0/blocks/0/ops").unwrap(), random);
        return file.to_string().into();
    }
    let mut program = ProgramDesc::decode(text).unwrap();
    let (ops, number) = (&mut program.blocks[0].ops, random.choice(NUMBERS).unwrap());
    let at = random.usize(1..ops.len());
    let earlier = random.choice(&ops[..at]).unwrap().outputs[0].arguments.clone();
    let op = &mut ops[at];
    match (random.u8(..4), random.choice(&mut op.attrs)) {
        (0, _) | (_, None) => {
            random.choice(&mut op.inputs).into_iter().for_each(|it| it.arguments = earlier.clone())
        }
        (1, Some(attribute)) => drop(attribute.ints.pop()),
        (_, Some(attribute)) => {
            random.choice(&mut attribute.ints).into_iter().for_each(|it| *it = number as i32);
            attribute.i = attribute.i.map(|_| number as i32);
            attribute.f = attribute.f.map(|_| number as f32);
        }
    }
    program.encode_to_vec()
}

#[test]
fn no_spoiled_program_panics() {
    let models = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/models");
    let inside = |folder: &Path| fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    let (folder, mut imported) = (tempfile::tempdir().unwrap(), [0; 2]);
    for saved in inside(&models).flat_map(|it| inside(&it)) {
        let files = Files::find(&saved).unwrap();
        let copy = Files { parameters: files.parameters.clone(), ..files.moved_to(folder.path()) };
        for seed in 0..TRIALS {
            let (random, mut text) = (&mut Rng::with_seed(seed), fs::read(&files.program).unwrap());
            for _ in 0..random.u8(1..4) {
                text = spoiled(files.format, &text, random);
            }
            fs::write(&copy.program, text).unwrap();
            let summary = Paddle::open(&copy).map(|it| it.summary());
            imported[usize::from(summary.is_ok_and(|it| it.problems.is_empty()))] += 1;
        }
    }
    assert!(imported.iter().all(|&it| it > 2 * TRIALS), "{imported:?}");
}
