//! `train` on Paddle's folders, and with a new alphabet.

use std::fs;
use std::path::Path;

use gradfuse::OnnxFile;
use itertools::Itertools;

use crate::recognizers::picture;
use crate::{Folder, assert_holds};

const FLAGS: &str = "--data train.tsv --valid valid.tsv --batch 4 --lr 0.015 --epochs 10";
const YML: &str = "Global:\n  model_name: tiny\nPreProcess:\n  transform_ops:\n  - RecResizeImg:\n      \
    image_shape: [3, 8, 24]\nPostProcess:\n  name: CTCLabelDecode\n  character_dict: [a, b, c]\n";

impl Folder {
    /// Also has the folder `rec`, with a recognizer that a version of Paddle has saved.
    fn with_paddle(version: &str) -> Self {
        let folder = Self::for_images("N");
        let models = Path::new(env!("CARGO_MANIFEST_DIR")).join("../paddle/tests/models");
        fs::create_dir(folder.path("rec")).unwrap();
        for file in fs::read_dir(models.join(version).join("recognizer")).unwrap().flatten() {
            fs::copy(file.path(), folder.path("rec").join(file.file_name())).unwrap();
        }
        folder.write("rec/inference.yml", YML);
        picture("cabba").save(folder.path("one.png")).unwrap();
        folder
    }

    /// The bar of `c` now stands for a letter that no model has.
    fn rename_c(&self) {
        for name in ["train.tsv", "valid.tsv"] {
            let listing = fs::read_to_string(self.path(name)).unwrap();
            let lines = listing.lines().filter_map(|line| line.split_once('\t'));
            self.write(
                name,
                lines.map(|(path, text)| format!("{path}\t{}", text.replace('c', "ж"))).join("\n"),
            );
        }
    }
}

#[test]
fn a_paddle_model_learns_and_is_saved_as_a_folder() {
    for (version, program) in [("paddle2", "inference.pdmodel"), ("paddle3", "inference.json")] {
        let folder = Folder::with_paddle(version);
        let report = folder.succeeds(&format!("train rec {FLAGS} -o tuned/"));
        assert_holds(&report, &["following rec/inference.yml", "after 130 steps: CER 0.00%"]);
        assert!(!report.contains("copy these"), "{report}");
        for name in [program, "inference.yml"] {
            assert_eq!(folder.read(&format!("tuned/{name}")), folder.read(&format!("rec/{name}")));
        }
        assert_eq!(folder.succeeds(&format!("decode tuned/{program} one.png")), "cabba\n");
        assert!(folder.path("tuned.checkpoint").is_file());
    }
}

#[test]
fn a_paddle_model_is_never_replaced_or_mixed_with_another() {
    let folder = Folder::with_paddle("paddle2");
    let fails =
        |output, words| folder.fails(&format!("train rec {FLAGS} -o {output}"), 1, &[words]);
    fails("rec", "would replace the original");
    fails("tuned.onnx", "a Paddle model is a folder");
    fails("no/tuned", "cannot write");
    fs::create_dir(folder.path("old")).unwrap();
    folder.write("old/inference.json", "{}");
    fails("old", "another model's weights");
    fs::rename(folder.path("old/inference.json"), folder.path("old/inference.pdmodel")).unwrap();
    fails("old", "it is another model's");
    folder.fails("compile rec --emit graph -o rec/inference.pdiparams", 1, &["pdiparams"]);
}

#[test]
fn new_classes_are_learned_and_saved_with_the_model() {
    let folder = Folder::with_paddle("paddle3");
    folder.rename_c();
    folder.fails(&format!("train rec {FLAGS} -o tuned"), 1, &["has no 'ж'", "--new-alphabet FILE"]);
    folder.write("new.txt", "\u{feff}ж\r\n\r\n=\r\nb\r\nz\r\n");
    for (model, output) in [("rec", "tuned"), ("ocr.onnx", "tuned.onnx")] {
        let report =
            folder.succeeds(&format!("train {model} {FLAGS} --new-alphabet new.txt -o {output}"));
        assert_holds(
            &report,
            &["7 classes: 4 kept, 3 new, 1 removed", "keeping \"a\"", "CER 0.00%"],
        );
        assert_eq!(folder.succeeds(&format!("decode {output} one.png")), "жabba\n");
    }
    assert_eq!(
        OnnxFile::open(folder.path("tuned.onnx")).unwrap().metadata("character"),
        Some("ж\n=\nb\nz\na")
    );
    let yml = String::from_utf8(folder.read("tuned/inference.yml")).unwrap();
    assert_holds(&yml, &["model_name: tiny", "  - 'ж'\n  - '='\n  - 'b'\n  - 'z'\n  - 'a'\n"]);
}

#[test]
fn the_result_states_the_preprocessing_that_it_was_trained_with() {
    let folder = Folder::with_paddle("paddle3");
    let flags = "--rgb --min-width 64 --mean 0.4,0.5,0.6";
    folder.write("new.txt", "c\nb\na");
    let onnx = "ocr.onnx --alphabet rec/inference.yml --new-alphabet new.txt";
    for (model, output) in [("rec", "tuned"), (onnx, "tuned.onnx")] {
        folder.succeeds(&format!("train {model} --data train.tsv --lr 0 {flags} -o {output}"));
        let read = |flags| folder.succeeds(&format!("decode {output} one.png --json {flags}"));
        assert_eq!(read(""), read(flags));
        assert_ne!(read(""), read("--mean 0.5"));
    }
}

#[test]
fn classes_that_stay_keep_their_weights() {
    let folder = Folder::for_sound();
    folder.write("new.txt", "<blank> 0\nC 1\nQ 2\nB 3\nA 4\n");
    folder.succeeds("train asr.onnx --data train.tsv --new-alphabet new.txt --lr 0 -o out.onnx");
    let vocabulary: serde_json::Value = serde_json::from_slice(&folder.read("vocab.json")).unwrap();
    let [old, new] = ["asr.onnx", "out.onnx"].map(|it| folder.weights(it)["head"].clone());
    let column = |head: &gradfuse::Tensor, class| {
        head.values().skip(class).step_by(head.shape()[1]).collect_vec()
    };
    for (token, class) in [("C", 1), ("B", 3), ("A", 4)] {
        assert_eq!(column(&new, class), column(&old, vocabulary[token].as_u64().unwrap() as usize));
    }
    assert_eq!(new.shape(), [8, 5]);
    let frozen = "train asr.onnx --data train.tsv --new-alphabet new.txt --freeze head -o out.onnx";
    folder.fails(frozen, 1, &["`head` holds the new classes"]);
}
