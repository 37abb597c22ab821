//! What `decode` prints, how it searches, and the files that it takes.

use std::f32::consts::TAU;

use image::{GrayImage, Luma};
use itertools::Itertools;
use serde_json::{Value, json};

use crate::models::{floats, graph, node, save};
use crate::tones::model;
use crate::{Folder, assert_holds};

fn folder() -> Folder {
    Folder::for_tones(&model("N T", "x", &[]))
}

#[test]
fn json_gives_each_tokens_time_and_confidence() {
    let folder = folder();
    folder.play("clip.wav", "0033020400", 16_000);
    for search in ["", "--beam 4"] {
        let read: Value = serde_json::from_str(
            &folder.succeeds(&format!("decode tones.onnx clip.wav --json {search}")),
        )
        .unwrap();
        let tokens = read["tokens"].as_array().unwrap();
        let spans =
            tokens.iter().map(|it| json!([it["text"], it["start"], it["end"]])).collect_vec();
        assert_eq!(
            json!(spans),
            json!([["a", 0.002, 0.004], [" ", 0.005, 0.006], ["b", 0.007, 0.008]])
        );
        assert_eq!((&read["text"], &read["unit"]), (&json!("a b"), &json!("seconds")));
        assert!(tokens.iter().all(|it| (0.9..=1.0).contains(&it["confidence"].as_f64().unwrap())));
    }
}

#[test]
fn a_hotword_wins_if_its_boost_pays_for_it() {
    let folder = folder();
    folder.play("clip.wav", "030400", 16_000);
    folder.write("words.txt", "\r\n AC \r\n");
    let decode = "decode tones.onnx clip.wav --hotwords words.txt --hotword-boost";
    assert_eq!(folder.succeeds(&format!("{decode} 1")), "ab\n");
    assert_eq!(folder.succeeds(&format!("{decode} 5")), "ac\n");
    folder.write("words.txt", "ac\nax\n");
    folder.fails(&format!("{decode} 1"), 1, &["words.txt:2: the alphabet has no 'x'"]);
}

#[test]
fn long_sound_loses_and_doubles_nothing_where_its_pieces_meet() {
    // It takes 48 frames at a time.
    let folder = Folder::for_tones(&model("N 768", "x", &[]));
    let mut random = fastrand::Rng::with_seed(0);
    let letters = (0..400).map(|_| random.u8(..3)).collect_vec();
    folder.play("long.wav", &letters.iter().map(|it| format!("0{0}{0}0", it + 3)).join(""), 16_000);
    let expected: String = letters.iter().map(|it| char::from(b'a' + it)).collect();
    for search in ["", "--beam 3"] {
        let read: Value = serde_json::from_str(
            &folder.succeeds(&format!("decode tones.onnx long.wav --json {search}")),
        )
        .unwrap();
        assert_eq!(
            (&read["text"], &read["tokens"][399]["start"]),
            (&json!(expected), &json!(1.597))
        );
    }
}

#[test]
fn a_listing_stands_for_its_files() {
    let folder = folder();
    folder.play("a.wav", "030", 16_000);
    folder.play("b.wav", "0450", 16_000);
    folder.write("set.TSV", "b.wav\tignored\r\n\r\na.wav\r\n{\"audio_filepath\": \"b.wav\"}\r\n");
    let read = folder.succeeds("decode tones.onnx a.wav set.TSV --paths");
    assert_eq!(read, "a.wav\ta\nb.wav\tbc\na.wav\ta\nb.wav\tbc\n");
}

#[test]
fn a_page_is_refused() {
    let folder = Folder::for_images("N");
    let is_ink = |x, y| x < 7 && y < 10 && !((2..5).contains(&x) && (2..8).contains(&y));
    let page =
        GrayImage::from_fn(300, 200, |x, y| Luma([if is_ink(x % 10, y % 25) { 0 } else { 255 }]));
    page.save(folder.path("page.png")).unwrap();
    let done = folder.command("decode ocr.onnx page.png").output().unwrap();
    assert_eq!((done.status.code(), &done.stdout[..]), (Some(1), &b"\n"[..]));
    assert_holds(&String::from_utf8_lossy(&done.stderr), &["page.png: it looks like a page"]);
}

#[test]
fn a_model_of_features_learns_subwords_from_its_own_tokenizer() {
    let folder = Folder::new();
    let nodes = [node("MatMul", "x head", "y", &[])];
    save(
        &graph("N T 16", &nodes, &[floats("head", &[16, 6], &[0.0; 96])]),
        17,
        &folder.path("mel.onnx"),
    );
    // The longest match would split `ab` into `▁a` and `b`.
    let vocab = json!([["<unk>", 0.0], ["▁", -1.0], ["▁a", -9.0], ["b", -9.0], ["ab", -1.0]]);
    let spaces =
        json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": true});
    let tokenizer = json!({
        "model": {"type": "Unigram", "unk_id": 0, "vocab": vocab},
        "added_tokens": [{"id": 0, "content": "<unk>", "special": true, "single_word": false, "lstrip": false, "rstrip": false, "normalized": false}],
        "pre_tokenizer": spaces,
        "decoder": spaces,
    });
    folder.write("tokenizer.json", tokenizer.to_string());
    let sample_format = hound::SampleFormat::Float;
    let spec =
        hound::WavSpec { channels: 1, sample_rate: 16_000, bits_per_sample: 32, sample_format };
    let mut writer = hound::WavWriter::create(folder.path("ab.wav"), spec).unwrap();
    for (hertz, at) in [400.0, 3000.0].into_iter().cartesian_product(0..1600) {
        writer.write_sample((TAU * hertz * at as f32 / 16e3).sin()).unwrap();
    }
    writer.finalize().unwrap();
    folder.write("set.tsv", "ab.wav\tab\n".repeat(40));
    let train = "train mel.onnx --data set.tsv --valid set.tsv --batch 1 --lr 0.05 -o out.onnx";
    assert_holds(
        &folder.succeeds(train),
        &["nothing says which 16 features", "after 40 steps: CER 0.00%"],
    );
    for device in ["cpu", "cuda-sim"] {
        let read = folder
            .succeeds(&format!("decode out.onnx ab.wav --features nemo --json --device {device}"));
        let read: Value = serde_json::from_str(&read).unwrap();
        assert_eq!((&read["text"], &read["tokens"][1]["text"]), (&json!("ab"), &json!("ab")));
    }
    folder.fails("decode out.onnx ab.wav --features whisper", 2, &["expected nemo, kaldi"]);
}
