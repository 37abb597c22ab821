use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

use gradfuse::{Model, OnnxFile, Tensors};
use itertools::Itertools;

use crate::recognizers::picture;
use crate::{Folder, assert_holds};

const OCR: &str = "train ocr.onnx --loss ctc --data train.tsv --batch 4 --lr 0.03";
const ASR: &str = "train asr.onnx --loss ctc --data train.tsv --batch 4 --lr 0.03";

impl Folder {
    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub fn weights(&self, name: &str) -> Tensors {
        let model = Model::load(self.path(name)).unwrap();
        model.graph().weights().map(|(name, tensor, _)| (name.into(), tensor.clone())).collect()
    }

    fn changed(&self, original: &str) -> String {
        let (old, new) = (self.weights(original), self.weights("out.onnx"));
        old.keys().filter(|&name| old[name] != new[name]).join(" ")
    }
}

#[test]
fn an_ocr_model_learns_and_only_its_learned_weights_change() {
    let folder = Folder::for_images("N");
    let report = folder.succeeds(&format!("{OCR} --valid valid.tsv --epochs 12 -o out.onnx"));
    assert_holds(&report, &["epoch 12/12, step 156/156", "after 156 steps: CER 0.00%, WER 0.00%"]);
    assert!(!report.contains("after 0 steps: CER 0.00%"), "{report}");
    assert_eq!(folder.changed("ocr.onnx"), "filters head scale shift");

    let tuned = OnnxFile::open(folder.path("out.onnx")).unwrap();
    tuned.save_with_weights(folder.path("back.onnx"), &folder.weights("ocr.onnx")).unwrap();
    assert_eq!(folder.read("back.onnx"), folder.read("ocr.onnx"));

    picture("cabba").save(folder.path("one.png")).unwrap();
    picture("b").save(folder.path("two.JPG")).unwrap();
    assert_eq!(folder.succeeds("decode out.onnx one.png two.JPG"), "cabba\nb\n");
    let done = folder.command("decode out.onnx no.png ocr.onnx").output().unwrap();
    assert_eq!((done.status.code(), &done.stdout[..]), (Some(1), &b"\n\n"[..]));
    assert_holds(&String::from_utf8_lossy(&done.stderr), &["no.png", "ocr.onnx: not a PNG"]);
}

#[test]
fn a_speech_model_learns_and_its_external_data_is_copied() {
    let folder = Folder::for_sound();
    let before = folder.read("two.bin");
    let report = folder.succeeds(&format!("{ASR} --valid valid.tsv --epochs 12 -o out.onnx"));
    assert_holds(&report, &["after 156 steps: CER 0.00%"]);
    assert_eq!(folder.read("two.bin"), before);

    ["one.bin", "two.bin"].iter().for_each(|name| fs::remove_file(folder.path(name)).unwrap());
    let first = String::from_utf8(folder.read("valid.tsv")).unwrap();
    let expected = first.lines().next().unwrap().split_once('\t').unwrap().1.to_uppercase();
    assert_eq!(folder.succeeds("decode out.onnx data/valid0.wav").trim(), expected);
}

#[test]
fn flags_choose_the_weights() {
    let (sound, images) = (Folder::for_sound(), Folder::for_images("N"));
    for (flags, changed) in [
        ("--train front.*,bias --freeze *mix", "bias front.filters"),
        ("--freeze-up-to front.mix", "bias head"),
    ] {
        sound.succeeds(&format!("{ASR} {flags} -o out.onnx"));
        assert_eq!(sound.changed("asr.onnx"), changed);
    }
    images.succeeds(&format!("{OCR} --train *ea*,gain -o out.onnx"));
    assert_eq!(images.changed("ocr.onnx"), "gain head");
    images.fails(&format!("{OCR} --train tail* -o out.onnx"), 1, &["matches `tail*`"]);
}

#[test]
fn a_fixed_batch_and_the_gpu_train_as_the_cpu_does() {
    let trained = |batch, flags| {
        let folder = Folder::for_images(batch);
        folder.succeeds(&format!("{OCR} {flags} -o out.onnx"));
        folder.weights("out.onnx")["head"].values().map(|it| it.as_f64()).collect_vec()
    };
    let expected = trained("N", "");
    for got in [trained("6", ""), trained("N", "--device cuda-sim")] {
        assert!(got.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-4), "{got:?}");
    }
}

#[test]
fn a_batch_in_pieces_trains_as_a_whole_one_does() {
    let trained = |batch| {
        let folder = Folder::for_images(batch);
        // Equal widths, since a piece is padded only to its own longest.
        let listing = String::from_utf8(folder.read("train.tsv")).unwrap();
        let is_kept = |line: &&str| line.split_once('\t').unwrap().1.len() == 2;
        folder.write("train.tsv", listing.lines().filter(is_kept).join("\n"));
        folder
            .succeeds("train ocr.onnx --data train.tsv --batch 5 --lr 0.03 --epochs 3 -o out.onnx");
        folder.weights("out.onnx")["head"].values().map(|it| it.as_f64()).collect_vec()
    };
    assert!(trained("2").iter().zip(trained("N")).all(|(a, b)| (a - b).abs() < 1e-5));
}

#[test]
fn the_best_epoch_is_the_result_even_after_resuming() {
    let folder = Folder::for_images("N");
    // What it learns from train.tsv is wrong here, so it is best while it reads next to nothing.
    let listing = String::from_utf8(folder.read("valid.tsv")).unwrap();
    folder.write(
        "valid.tsv",
        listing.lines().map(|it| it.split_inclusive('\t').next().unwrap()).join("\n"),
    );
    let train = "train ocr.onnx --data train.tsv --valid valid.tsv --batch 4 --lr 0.01";
    let report = folder.succeeds(&format!("{train} --epochs 6 -o whole.onnx"));
    let kept = report.split("ended at step ").nth(1).unwrap().split(':').next().unwrap();
    let epoch = kept.parse::<usize>().unwrap() / 13;
    assert!(epoch < 5, "{report}");
    folder.succeeds(&format!("{train} --epochs {epoch} --keep last -o early.onnx"));
    folder.succeeds(&format!("{train} --epochs 5 -o out.onnx"));
    folder.succeeds(&format!("{train} --epochs 6 --resume -o out.onnx"));
    assert_eq!(folder.read("whole.onnx"), folder.read("early.onnx"));
    assert_eq!(folder.read("whole.onnx"), folder.read("out.onnx"));
}

#[test]
fn a_run_that_is_killed_and_resumed_ends_with_the_same_bits() {
    let folder = Folder::for_images("N");
    folder.succeeds(&format!("{OCR} --epochs 9 --threads 1 -o whole.onnx"));
    let broken = format!("{OCR} --epochs 9 --checkpoint-every 1 --resume -o out.onnx");
    for lines in [0, 3, 3, 4] {
        let mut child = folder.command(&broken).stdout(Stdio::piped()).spawn().unwrap();
        BufReader::new(child.stdout.take().unwrap()).lines().take(lines).for_each(drop);
        child.kill().and_then(|()| child.wait()).unwrap();
    }
    assert_holds(&folder.succeeds(&broken), &["resuming after step"]);
    assert_eq!(folder.read("out.onnx"), folder.read("whole.onnx"));
}

#[test]
fn a_checkpoint_of_another_run_is_refused() {
    let folder = Folder::for_images("N");
    folder.succeeds(&format!("{OCR} -o out.onnx"));
    for (flags, cause) in [
        ("--seed 1", "different --seed"),
        ("--clip 2", "different --lr"),
        ("--rgb", "different preprocessing"),
        ("--train head", "other weights"),
        ("--epochs 0", "has done 13 steps"),
    ] {
        let done = folder.command(&format!("{OCR} {flags} --resume -o out.onnx")).output().unwrap();
        assert_holds(&String::from_utf8_lossy(&done.stderr), &[cause]);
    }
    folder.succeeds(&format!("{OCR} --clip 2 --epochs 2 --resume out.onnx.checkpoint -o out.onnx"));
}

/// It was saved after the first epoch of this command. Never write it again.
#[test]
fn a_checkpoint_of_version_1_resumes() {
    let folder = Folder::for_images("N");
    folder.write("out.onnx.checkpoint", include_bytes!("v1.checkpoint"));
    let report =
        folder.succeeds(&format!("{OCR} --valid valid.tsv --epochs 12 --resume -o out.onnx"));
    assert_holds(&report, &["resuming after step 13", "after 156 steps: CER 0.00%"]);
}

/// The second was saved by the same command, with version 2. Never write it again.
#[test]
fn an_old_checkpoint_goes_on_with_its_own_settings() {
    let folder = Folder::for_images("N");
    folder.succeeds(&format!("{OCR} --epochs 2 --schedule constant -o whole.onnx"));
    let head = |name| folder.weights(name)["head"].values().map(|it| it.as_f64()).collect_vec();
    for old in [&include_bytes!("v1.checkpoint")[..], include_bytes!("v2.checkpoint")] {
        folder.write("out.onnx.checkpoint", old);
        folder
            .succeeds("train ocr.onnx --data train.tsv --batch 4 --epochs 2 --resume -o out.onnx");
        assert!(head("out.onnx").iter().zip(head("whole.onnx")).all(|(a, b)| (a - b).abs() < 1e-3));
    }
}

#[test]
fn a_checkpoint_of_version_1_keeps_its_place_and_tells_what_it_cannot_check() {
    let folder = Folder::for_images("N");
    folder.write("old.checkpoint", include_bytes!("v1.checkpoint"));
    let resume = "train ocr.onnx --data train.tsv --epochs 2 --resume old.checkpoint -o out.onnx";
    let report = folder.succeeds(&format!("{resume} --batch 10 --valid valid.tsv"));
    assert_holds(&report, &["resuming after step 13", "step 10/10", "after 18 steps"]);
    assert!(!report.contains("cannot be checked"), "{report}");
    folder.write("other.txt", "c\nb\na");
    let report = folder.succeeds(&format!("{resume} --batch 10 --alphabet other.txt"));
    assert_holds(&report, &["the alphabet cannot be checked"]);
}

#[test]
fn a_finished_run_says_that_no_steps_are_left() {
    let folder = Folder::for_images("N");
    folder.succeeds(&format!("{OCR} -o out.onnx"));
    folder.write("train.tsv", folder.read("train.tsv").repeat(2));
    let report = folder.succeeds(&format!("{OCR} --resume out.onnx.checkpoint -o out.onnx"));
    assert_holds(&report, &["resuming after step 13\n", "no steps are left of --epochs 1; raise"]);
}

#[test]
fn a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_state() {
    let folder = Folder::for_images("N");
    folder.succeeds(&format!("{OCR} -o out.onnx"));
    let (model, again) = (
        folder.read("out.onnx"),
        "train ocr.onnx --data train.tsv --batch 4 --epochs 2 -o out.onnx",
    );
    let done = folder
        .command(&format!("{again} --lr 1e37 --schedule constant --resume out.onnx.checkpoint"))
        .output()
        .unwrap();
    assert_eq!((done.status.code(), folder.read("out.onnx")), (Some(1), model));
    assert_holds(&String::from_utf8_lossy(&done.stderr), &["not finite", "checkpoint.earlier"]);
    let state = gradfuse::read_safetensors(folder.path("out.onnx.checkpoint")).unwrap();
    assert!(state.values().flat_map(|it| it.values()).all(|it| it.as_f64().is_finite()));
    folder.succeeds(&format!("{again} --resume out.onnx.checkpoint.earlier"));
}

#[test]
fn every_fault_in_the_data_is_reported_by_line_before_any_step() {
    let folder = Folder::for_images("N");
    picture("a").save(folder.path("a.png")).unwrap();
    folder.write("bad.tsv", "a.png\ta\n\nno.png\tax\nocr.onnx\ta\na.png\taaa\na.png a\n");
    folder.write("worse.tsv", "a.png\t?");
    let faults = [
        "bad.tsv:3: no.png: cannot read",
        "bad.tsv:3: the alphabet has no 'x'",
        "bad.tsv:4: ocr.onnx: not a PNG",
        "bad.tsv:5: the label is too long: it needs 5 frames, but a.png gives 4",
        "bad.tsv:6: expected a path, a tab",
        "worse.tsv:1: the alphabet has no '?'",
    ];
    folder.fails("train ocr.onnx --data bad.tsv --valid worse.tsv -o out.onnx", 1, &faults);
    folder.fails(&format!("{OCR} -o ocr.onnx"), 1, &["would replace the original"]);
    folder.fails(&format!("{OCR} -o valid.tsv"), 1, &["ends in .onnx"]);
    folder.fails(&format!("{OCR} --checkpoint valid.tsv -o out.onnx"), 1, &["no whole checkpoint"]);
    folder.succeeds(&format!("{OCR} --epochs 0 -o out.onnx"));
    assert!(!folder.path("out.onnx").exists());
    folder.fails(&format!("{OCR} -o no/out.onnx"), 1, &["no/out.onnx: cannot write"]);
    folder.fails("train model.onnx --data train.tsv -o out.onnx", 1, &["no output is logits"]);
}

#[test]
fn files_as_windows_saves_them_give_the_same_model() {
    let folder = Folder::for_images("N");
    folder.succeeds(&format!("{OCR} -o clean.onnx"));
    let listing = String::from_utf8(folder.read("train.tsv")).unwrap();
    let listing = listing.replace('/', "\\").replace("\ta", "\tA").replace('\n', " \r\n\r\n");
    let utf16 = format!("\u{feff}{}", listing.replacen("\ndata", "\n\u{feff}data", 1))
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect_vec();
    folder.write("train.tsv", utf16);
    folder.write("letters.txt", "\u{feff}a\r\nb\r\nc\r\n\r\n");
    folder.succeeds(&format!("{OCR} --alphabet letters.txt -o out.onnx"));
    assert_eq!(folder.read("out.onnx"), folder.read("clean.onnx"));
}
