//! Whatever ends a run of `train`, its work is kept, and what can be foreseen is found first.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{fs, thread};

use gradfuse::{Model, OnnxFile};
use gradfuse_onnx::Onnx;
use gradfuse_onnx::proto::*;

use crate::models::{empty_tensor, floats, graph, ints, node, save};
use crate::tones::model;
use crate::{Folder, assert_holds, tensor};

const OCR: &str = "train ocr.onnx --data train.tsv --batch 4 --lr 0.03 -o out.onnx";

/// A run that would last for hours. `hangups` is `default`, or `ignore` as under `nohup`.
fn endless(folder: &Folder, hangups: &str) -> Command {
    let run = folder.command(&format!("{OCR} --epochs 1000000"));
    let mut command = Command::new("env");
    command.arg(format!("--{hangups}-signal=HUP")).arg(run.get_program()).args(run.get_args());
    command.envs(run.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.current_dir(folder.path(""));
    command
}

fn send(signal: &str, child: &Child) {
    let kill = format!("kill -{signal} {}", child.id());
    assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
}

/// The mask of the signals for which it has a handler, from SIGHUP in the lowest bit.
fn handled_signals(child: &Child) -> u64 {
    let status = fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
    u64::from_str_radix(mask.trim(), 16).unwrap()
}

/// Lets `disturb` end an endless run after its first step.
fn disturbed(folder: &Folder, disturb: impl FnOnce(&Child)) -> String {
    let mut command = endless(folder, "default");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("step 1/")));
    drop(lines);
    disturb(&child);
    let done = child.wait_with_output().unwrap();
    assert_eq!(done.status.code(), Some(1));
    String::from_utf8(done.stderr).unwrap()
}

fn saved_step(message: &str) -> usize {
    let (_, rest) = message.split_once("The checkpoint of step ").expect(message);
    rest.split_once(' ').unwrap().0.parse().unwrap()
}

#[test]
fn an_interrupt_writes_a_checkpoint_and_says_so() {
    let folder = Folder::for_images("N");
    let message = disturbed(&folder, |child| send("INT", child));
    let step = saved_step(&message);
    assert_holds(&message, &[&format!("interrupted after step {step}"), "out.onnx.checkpoint"]);
    let whole = format!("{OCR} --epochs {}", step / 13 + 1);
    assert_holds(
        &folder.succeeds(&format!("{whole} --resume")),
        &[&format!("resuming after step {step}\n")],
    );
    let resumed = fs::read(folder.path("out.onnx")).unwrap();
    folder.succeeds(&whole);
    assert_eq!(fs::read(folder.path("out.onnx")).unwrap(), resumed);
}

#[test]
fn a_hangup_writes_a_checkpoint() {
    let message = disturbed(&Folder::for_images("N"), |child| send("HUP", child));
    assert_holds(&message, &[&format!("interrupted after step {}", saved_step(&message))]);
}

#[test]
fn a_second_interrupt_stops_at_once_and_nohup_is_respected() {
    const SIGINT: i32 = 2;
    const SIGTERM: i32 = 15;
    let (folder, pause) = (Folder::for_images("N"), || thread::sleep(Duration::from_millis(50)));
    // Its output is full, so the run is stuck at its first line and cannot heed an interrupt.
    let (mut output, _unread) = UnixStream::pair().unwrap();
    output.set_nonblocking(true).unwrap();
    while output.write(&[0; 4096]).is_ok() {}
    output.set_nonblocking(false).unwrap();
    let mut child = endless(&folder, "ignore").stdout(OwnedFd::from(output)).spawn().unwrap();
    while handled_signals(&child) & (1 << (SIGTERM - 1)) == 0 {
        assert_eq!(child.try_wait().unwrap(), None);
        pause();
    }
    pause();
    let heeds_hangups = handled_signals(&child) & 1 != 0;
    let interrupts = (1..200).find(|_| {
        send("INT", &child);
        pause();
        child.try_wait().unwrap().is_some()
    });
    child.kill().unwrap();
    assert_eq!((child.wait().unwrap().signal(), heeds_hangups), (Some(SIGINT), false));
    assert!(interrupts > Some(1));
}

#[test]
fn a_failed_run_goes_on_without_the_line_that_ended_it() {
    let folder = Folder::for_images("N");
    let message = disturbed(&folder, |_| fs::remove_file(folder.path("data/train0.png")).unwrap());
    assert_holds(&message, &["train0.png", "on lines 1, "]);
    let listing = fs::read_to_string(folder.path("train.tsv")).unwrap();
    folder.write("train.tsv", listing.lines().skip(10).collect::<Vec<_>>().join("\n"));
    let epochs = saved_step(&message) / 13 + 2;
    let again = format!("{OCR} --epochs {epochs} --resume");
    let refused = folder.command(&again).output().unwrap().stderr;
    assert_holds(&String::from_utf8_lossy(&refused), &["different listing", "give --resume out"]);
    let report = folder.succeeds(&format!("{again} out.onnx.checkpoint"));
    let (first, last) = (saved_step(&message), 10 * epochs);
    assert_holds(
        &report,
        &[&format!("resuming after step {first}\n"), &format!("step {last}/{last}")],
    );

    folder.write("other.txt", "c\nb\na");
    let other = format!("{again} out.onnx.checkpoint --alphabet other.txt");
    let refused = folder.command(&other).output().unwrap().stderr;
    assert_holds(&String::from_utf8_lossy(&refused), &["different alphabet"]);
}

#[test]
fn a_batch_that_does_not_fit_is_named_before_the_first_step() {
    // Scores that are normalized both ways cannot be tiled, and take 130 GB for the long clip.
    let attention = [
        node("Transpose", "logits", "keys", &[ints("perm", &[0, 2, 1])]),
        node("MatMul", "logits keys", "scores", &[]),
        node("Softmax", "scores", "rows", &[]),
        node("Transpose", "rows", "columns", &[ints("perm", &[0, 2, 1])]),
        node("Softmax", "columns", "shares", &[]),
        node("MatMul", "shares logits", "y", &[]),
    ];
    let folder = Folder::for_tones(&model("N T", "x", &attention));
    folder.play("short.wav", "003000", 16_000);
    folder.play("long.wav", &"003000".repeat(30_000), 16_000);
    folder.write("set.tsv", ["short.wav\ta\n".repeat(7), "long.wav\ta\n".into()].concat());
    let done =
        folder.command("train tones.onnx --data set.tsv --batch 4 -o out.onnx").output().unwrap();
    let words = ["the largest batch, on lines", "8 of set.tsv", "memory", "long.wav, on line 8"];
    assert_holds(&String::from_utf8_lossy(&done.stderr), &words);
    assert!(!String::from_utf8_lossy(&done.stdout).contains("step 1/"));
}

#[test]
fn a_result_that_cannot_be_written_is_found_before_the_first_step() {
    let folder = Folder::for_sound();
    let train = "train asr.onnx --data train.tsv -o";
    fs::create_dir(folder.path("out.onnx.data")).unwrap();
    folder.fails(&format!("{train} out.onnx"), 1, &["out.onnx.data: cannot write"]);
    folder.fails(&format!("{train} {}.onnx", "n".repeat(240)), 1, &["too long"]);
    fs::copy(folder.path("valid.tsv"), folder.path("new.onnx.data")).unwrap();
    folder.fails(&format!("{train} new.onnx --valid new.onnx.data"), 1, &["would replace"]);
}

#[test]
fn external_weights_get_their_own_length_and_their_own_bytes() {
    let folder = Folder::new();
    folder.write("data.bin", floats("", &[], &[1.0, 2.0, 3.0, 4.0]).raw_data);
    let external = |name| TensorProto {
        external_data: vec![StringStringEntryProto {
            key: "location".into(),
            value: "data.bin".into(),
        }],
        data_location: DataLocation::External.into(),
        ..empty_tensor(name, DataType::Float, &[2])
    };
    let tied = graph("2", &[node("Sum", "x a b", "y", &[])], &[external("a"), external("b")]);
    save(&tied, 17, &folder.path("tied.onnx"));
    let (file, out) = (OnnxFile::open(folder.path("tied.onnx")).unwrap(), folder.path("out.onnx"));
    file.save_with_weights(&out, &[("a".into(), tensor(&[2], &[5.0, 6.0]))].into()).unwrap();

    let copy = Model::load(&out).unwrap();
    let weights: Vec<_> = copy.graph().weights().map(|(_, tensor, _)| tensor.clone()).collect();
    assert_eq!(weights, [tensor(&[2], &[5.0, 6.0]), tensor(&[2], &[1.0, 2.0])]);
    for (_, stored) in Onnx::open(&out).unwrap().replaceable_weights() {
        assert!(stored.external_data.iter().any(|it| it.key == "length" && it.value == "8"));
    }
}
