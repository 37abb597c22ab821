//! `train` and `decode` feed a model and read it as it was made to be.

use std::fs;

use crate::models::{ints, node};
use crate::tones::{model, with_mask};
use crate::{Folder, assert_holds};

const TRAIN: &str = "train tones.onnx --data set.tsv --valid set.tsv -o out.onnx";

fn folder() -> Folder {
    Folder::for_tones(&model("N T", "x", &[]))
}

#[test]
fn a_blank_that_the_model_does_not_emit_is_refused() {
    let folder = folder();
    folder.write("set.tsv", "clip.wav\tabc");
    // Both candidates are silent, so the text is right and only training would go wrong.
    folder.play("clip.wav", "113114115111", 16_000);
    assert_eq!(folder.succeeds("decode tones.onnx clip.wav"), "abc\n");
    folder.fails(TRAIN, 1, &["vocab.json makes class 0 the blank", "give --blank 1"]);
    folder.write("config.json", r#"{"pad_token_id": 1}"#);
    assert_holds(&folder.succeeds(TRAIN), &["after 1 steps: CER 0.00%"]);
    folder.fails(&format!("{TRAIN} --blank 0"), 1, &["--blank makes class 0", "give --blank 1"]);

    fs::remove_file(folder.path("config.json")).unwrap();
    folder.write("letters.txt", "a\nb\nc\nd\ne\n");
    folder.play("clip.wav", "550551552555", 16_000);
    let decode = "decode tones.onnx clip.wav --alphabet letters.txt";
    folder.fails(decode, 1, &["taken to be class 0", "give --blank 5"]);
    assert_eq!(folder.succeeds(&format!("{decode} --blank 5")), "abc\n");
    // Labels that the model cannot read yet do not excuse it.
    folder.write("set.tsv", "clip.wav\tdd");
    let train = format!("{TRAIN} --alphabet letters.txt --blank 0");
    folder.fails(&train, 1, &["--blank makes class 0", "give --blank 5"]);
}

#[test]
fn a_model_that_is_sure_of_nonsense_still_trains() {
    let folder = folder();
    folder.write("set.tsv", "clip.wav\tab\n".repeat(8));
    for clip in ["445445442444", "111111111111", "111311141111", "111111134511"] {
        folder.play("clip.wav", clip, 16_000);
        assert_holds(&folder.succeeds(TRAIN), &["saved out.onnx"]);
    }
}

#[test]
fn a_class_that_the_vocabulary_lacks_is_not_dropped() {
    let folder = folder();
    folder.write("vocab.json", r#"{"<pad>": 0, "<s>": 1, "|": 2, "a": 3, "b": 4}"#);
    folder.play("clip.wav", "003004005000", 16_000);
    folder.fails("decode tones.onnx clip.wav --paths", 1, &["class 5, which vocab.json lacks"]);
    folder.write("added_tokens.json", r#"{"ç": 5}"#);
    assert_eq!(folder.succeeds("decode tones.onnx clip.wav"), "abç\n");
}

#[test]
fn the_sample_rate_comes_from_the_file_beside_the_model() {
    let folder = folder();
    folder.play("clip.wav", "003004005000", 8_000);
    folder.write("preprocessor_config.json", r#"{"sampling_rate": 8000}"#);
    assert_eq!(folder.succeeds("decode tones.onnx clip.wav"), "abc\n");
}

#[test]
fn settings_for_the_other_medium_are_ignored() {
    let folder = Folder::for_images("N");
    let train = "train ocr.onnx --data train.tsv -o out.onnx";
    folder.succeeds(train);
    let plain = fs::read(folder.path("out.onnx")).unwrap();
    for (settings, is_followed) in [("sampling_rate", false), ("image_std", true)] {
        let settings = format!(r#"{{"do_normalize": false, "{settings}": 8000}}"#);
        folder.write("preprocessor_config.json", settings);
        let report = folder.succeeds(train);
        assert_eq!(report.contains("following preprocessor_config.json"), is_followed);
        assert_eq!(fs::read(folder.path("out.onnx")).unwrap() != plain, is_followed);
    }
}

#[test]
fn files_that_decode_would_miss_or_find_changed_are_named() {
    let folder = folder();
    folder.write("set.tsv", "clip.wav\tabc");
    folder.play("clip.wav", "003004005000", 16_000);
    folder.write("config.json", r#"{"pad_token_id": 0}"#);
    fs::create_dir(folder.path("new")).unwrap();
    folder.write("new/config.json", r#"{"pad_token_id": 1}"#);
    let train = "train tones.onnx --data set.tsv -o new/out.onnx";
    assert_holds(&folder.succeeds(train), &["beside it for decode: vocab.json, config.json\n"]);
    for name in ["vocab.json", "config.json"] {
        fs::copy(folder.path(name), folder.path("new").join(name)).unwrap();
    }
    assert!(folder.succeeds(train).ends_with("saved new/out.onnx\n"));
}

#[test]
fn a_model_of_one_length_gets_the_true_mask() {
    let folder = Folder::for_tones(&with_mask());
    folder.play("clip.wav", "00300400", 16_000);
    assert_eq!(folder.succeeds("decode tones.onnx clip.wav"), "ab\n");
}

#[test]
fn classes_before_frames_are_not_read_transposed() {
    let transposed = node("Transpose", "logits", "y", &[ints("perm", &[0, 2, 1])]);
    // The first has as many frames as classes. In the second, only the alphabet tells them apart.
    let joined = node("Concat", "y", "z", &[crate::models::int("axis", 0)]);
    let square = model("1 96", "x", std::slice::from_ref(&transposed));
    for (graph, clip) in
        [(square, "304050"), (model("1 192", "x", &[transposed, joined]), "003004005000")]
    {
        let folder = Folder::for_tones(&graph);
        folder.play("clip.wav", clip, 16_000);
        assert_eq!(folder.succeeds("decode tones.onnx clip.wav"), "abc\n");
    }
}

#[test]
fn labels_end_with_a_delimiter_if_the_models_output_does() {
    let folder = folder();
    folder.write("set.tsv", "clip.wav\ta b");
    for clip in ["003020040200", "003020040000"] {
        folder.play("clip.wav", clip, 16_000);
        // A delimiter too many or too few would cost over 1 for each symbol.
        assert_holds(&folder.succeeds(TRAIN), &["step 1/1: loss 0.00"]);
    }
}

#[test]
fn a_bad_file_is_reported_and_the_others_keep_their_lines() {
    let folder = folder();
    for (name, clip) in [("a.wav", "003000"), ("pause.wav", "000000"), ("b.wav", "004000")] {
        folder.play(name, clip, 16_000);
    }
    let whole = fs::read(folder.path("a.wav")).unwrap();
    let (header, samples) = whole.split_at(whole.len() - 6 * 16 * 4);
    folder.write("cut.wav", [header, &samples[..200]].concat());
    folder.write("silent.wav", [header, &vec![0; samples.len()]].concat());
    let mut command =
        folder.command("decode tones.onnx a.wav no.wav cut.wav silent.wav pause.wav b.wav");
    let done = command.output().unwrap();
    assert_eq!((done.status.code(), &done.stdout[..]), (Some(1), &b"a\n\n\n\n\nb\n"[..]));
    let words = [
        "no.wav: cannot",
        "cut.wav: the file is cut",
        "silent.wav: it comes out blank",
        "warning: pause.wav",
    ];
    assert_holds(&String::from_utf8_lossy(&done.stderr), &words);

    folder.write("no_rate.wav", [&whole[..24], &[0; 4], &whole[28..]].concat());
    let done = folder.command("decode tones.onnx no_rate.wav").output().unwrap();
    assert_eq!(String::from_utf8_lossy(&done.stderr), "error: no_rate.wav: the file is damaged\n");

    folder.write("set.tsv", "silent.wav\ta\nsilent.wav\t\n");
    folder.fails(TRAIN, 1, &["set.tsv:1: silent.wav: it comes out blank"]);
}
