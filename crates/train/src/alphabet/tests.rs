use std::fs;
use std::path::Path;

use gradfuse_compiler::Result;

use super::*;
use crate::companions::Companions;

/// The first file is the alphabet, and the others lie beside it.
fn read(files: &[(&str, &str)], count: usize, is_image: bool) -> Result<Alphabet> {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    let companions = Companions::find(&folder.path().join("model.onnx"), None)?;
    AlphabetSource::read(&folder.path().join(files[0].0), &companions)?
        .alphabet(count, None, is_image)
}

fn encoded(lines: &str, count: usize, text: &str) -> Result<Vec<usize>> {
    read(&[("letters.txt", lines)], count, false)?.encode(text).map_err(|it| invalid!("{it}"))
}

#[track_caller]
fn assert_refused<T: fmt::Debug>(result: Result<T>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "{message}");
}

#[test]
fn the_count_of_classes_tells_whether_there_is_a_last_space() {
    assert_eq!(encoded("a\nb\n", 4, "b a"), Ok(vec![2, 3, 1]));
    assert_eq!(encoded("\na \n\nb\n \n \n\n", 4, "b a"), Ok(vec![2, 3, 1]));
    assert_eq!(encoded("a\nb\n<blk>", 3, "ba"), Ok(vec![1, 0]));
    assert_refused(encoded("a\nb\n", 3, "b a?"), "the alphabet has no ' ', '?'");
    assert_refused(encoded("a\nb\n", 5, ""), "expected 3 symbols");
    assert_refused(encoded("-\na\nb\n", 3, ""), "give --blank");
}

#[test]
fn a_line_with_a_space_keeps_its_class() {
    assert_eq!(encoded(" \na\nb\n", 4, "b a"), Ok(vec![3, 1, 2]));
    assert_eq!(encoded("a\r\n \r\nb\r\n", 4, "b a"), Ok(vec![3, 2, 1]));
    assert_eq!(encoded("a\n \nb", 5, "b a"), Ok(vec![3, 4, 1]));
    assert_eq!(encoded("<pad>\n\na\nb\n", 4, "b a"), Ok(vec![3, 1, 2]));
    assert_eq!(encoded("a \n  \nb \n", 4, "b a"), Ok(vec![3, 2, 1]));
    assert_eq!(encoded("   \na\n \nb\n \n", 4, "b a"), Ok(vec![3, 2, 1]));
    assert_refused(encoded("a\n\nb\n\n", 4, ""), "line 2 is empty");
    assert_refused(encoded("a\n   \nb\n", 4, ""), "line 2 is empty");
    assert_refused(encoded(" \na\n \nb\n", 4, ""), "several lines have only a space");
}

#[test]
fn a_stated_blank_does_not_excuse_a_list_that_is_too_long() {
    let companions = Companions::find(Path::new("nowhere/model.onnx"), None).unwrap();
    let encoded = |lines| {
        let source = AlphabetSource::from_lines("a.txt".into(), lines, &companions)?;
        source.alphabet(3, Some(0), false)?.encode("ab").map_err(|it| invalid!("{it}"))
    };
    assert_refused(encoded("a\nb\nc"), "has 3 classes, so expected 1 symbols");
    assert_refused(encoded("a\nb\nc"), "got 3, of which class 0 is `a`");
    assert_eq!([encoded("-\na\nb"), encoded("a\nb\n \n")], [Ok(vec![1, 2]), Ok(vec![1, 2])]);
}

#[test]
fn a_title_is_not_taken_for_a_symbol() {
    assert_refused(encoded("letters\na\nb", 4, ""), "one character a line, got `letters`");
}

#[test]
fn numbered_tokens_may_be_pieces_of_words() {
    assert_eq!(encoded("b 2\n<blk> 0\n  1\n#0 3\n", 3, "b b"), Ok(vec![2, 1, 2]));
    assert_eq!(encoded("▁a 0\nb 1\n▁ 2\n", 4, "ab b"), Ok(vec![0, 1, 2, 1]));
    assert_refused(encoded("a 7\nb 1\n", 3, ""), "`a` is class 7");
}

#[test]
fn a_bar_parts_words_in_speech_but_not_in_an_image() {
    let spelled =
        |is_image| read(&[("a.txt", "<pad>\n|\na")], 3, is_image).unwrap().spell([2, 1, 2]);
    assert_eq!([spelled(false), spelled(true)], ["a a", "a|a"]);
}

#[test]
fn case_is_folded_only_if_the_alphabet_has_one() {
    assert_eq!(encoded("É\nB", 3, "e\u{301}b"), Ok(vec![1, 2]));
    assert_refused(encoded("a\nB", 3, "b"), "the alphabet has no 'b'");
}

#[test]
fn a_turkish_i_keeps_its_dot_or_its_lack_of_one() {
    assert_eq!(encoded("i\nı", 3, "Iİıi"), Ok(vec![2, 1, 2, 1]));
    assert_eq!(encoded("İ\nI", 3, "Iİıi"), Ok(vec![2, 1, 2, 1]));
    assert_eq!(encoded("i\nj", 3, "I"), Ok(vec![1]));
    let many = chain!('a'..='z', 'а'..='я', 'α'..='ω', ['ı']).collect_vec();
    assert_refused(
        encoded(&many.iter().join("\n"), many.len() + 1, "I"),
        "depends on the language",
    );
}

#[test]
fn a_letter_may_come_in_parts() {
    let alphabet = read(&[("a.txt", "e\nê\n\u{301}")], 4, false).unwrap();
    assert_eq!(alphabet.encode("éế"), Ok(vec![1, 3, 2, 3]));
    assert_eq!(alphabet.spell([1, 3, 2, 3]), "éế");
}

#[test]
fn right_to_left_text_is_in_visual_order_only_in_an_image() {
    let [image, speech] =
        [true, false].map(|it| read(&[("a.txt", "ا\nب\n1\n2\n,")], 7, it).unwrap());
    assert_eq!(image.encode("اب 12"), Ok(vec![6, 3, 4, 2, 1]));
    assert_eq!(image.spell([6, 3, 0, 4, 2, 0, 1]), "اب 12");
    assert_eq!(image.encode("1,2"), Ok(vec![3, 5, 4]));
    assert_eq!(speech.encode("اب 12"), Ok(vec![1, 2, 6, 3, 4]));
}

#[test]
fn a_vocabulary_names_its_blank_and_its_space() {
    let text = r#"{"|": 0, "A": 1, "AB": 2, "[UNK]": 3, "[PAD]": 4}"#;
    for text in [text, &format!(r#"{{"eng": {text}}}"#)] {
        let alphabet = read(&[("vocab.json", text)], 6, false).unwrap();
        assert_eq!((alphabet.blank.class, alphabet.encode("a ab")), (4, Ok(vec![1, 0, 2])));
        assert_eq!(alphabet.spell(0..6), "AAB");
    }
    assert_refused(read(&[("few.json", text)], 29, false), "few.json: the model has 29 classes");
}

#[test]
fn the_files_beside_a_vocabulary_complete_it() {
    let vocabulary = ("vocab.json", r#"{"tur": {"a": 0, "_": 1, "<s>": 2}, "eng": {"b": 0}}"#);
    let added = ("added_tokens.json", r#"{"ç": 3, "[X]": 4, "</s>": 5}"#);
    let tokenizer =
        r#"{"target_lang": "tur", "word_delimiter_token": "_", "pad_token": {"content": "[X]"}}"#;
    let tokenizer = ("tokenizer_config.json", tokenizer);
    let with = |config| read(&[vocabulary, added, tokenizer, ("config.json", config)], 5, false);
    assert_eq!(with("{}").unwrap().encode("ç a"), Ok(vec![3, 1, 0]));
    let blanks = ["{}", r#"{"pad_token_id": 2}"#, r#"{"pad_token_id": 2, "vocab_size": 9}"#];
    assert_eq!(blanks.map(|config| with(config).unwrap().blank.class), [4, 2, 4]);
    assert_refused(with(r#"{"pad_token_id": 0}"#), "config.json makes class 0 the blank, but");
    assert_refused(read(&[vocabulary], 5, false), "the languages eng, tur");
}

#[test]
fn a_bare_list_takes_a_padding_token_only_from_settings_of_its_size() {
    let blank =
        |config| read(&[("a.txt", "a\nb"), ("config.json", config)], 3, false).unwrap().blank.class;
    assert_eq!(blank(r#"{"pad_token_id": 2}"#), 0);
    assert_eq!(blank(r#"{"pad_token_id": 2, "vocab_size": 4}"#), 0);
    assert_eq!(blank(r#"{"pad_token_id": 2, "vocab_size": 3}"#), 2);
}

#[test]
fn only_a_tokenizer_with_the_same_subwords_is_adopted() {
    let adopts = |tokens: [&str; 3]| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("tokenizer.json");
        let model = serde_json::json!({"type": "Unigram", "vocab": tokens.map(|it| (it, -1.0))});
        fs::write(&path, serde_json::json!({"model": model, "added_tokens": []}).to_string())
            .unwrap();
        let mut alphabet = read(&[("tokens.txt", "▁да 0\nн 1\nет 2\n<blk> 3")], 4, false).unwrap();
        alphabet.adopt(Tokenizer::read(&path).unwrap())
    };
    assert!(adopts(["▁да", "н", "ет"]));
    assert!(!adopts(["α", "н", "γ"]));
}
