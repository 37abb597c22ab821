//! Where the command line keeps its cache, and when it does not.

use std::fs;
use std::path::Path;

use crate::{Folder, assert_holds};

const RUN: &str = "run model.onnx --inputs in.safetensors";

fn entries(folder: &Path) -> usize {
    fs::read_dir(folder).map_or(0, Iterator::count)
}

#[test]
fn a_run_fills_the_cache_unless_told_not_to() {
    let folder = Folder::new();
    let uncached = folder.succeeds(&format!("{RUN} --no-cache"));
    assert_eq!(entries(folder.cache.path()), 0);
    for _ in 0..2 {
        let done = folder.command(RUN).output().unwrap();
        assert_eq!((&*done.stdout, &*done.stderr), (uncached.as_bytes(), &[][..]));
        assert_eq!(entries(folder.cache.path()), 1);
    }
}

#[test]
fn the_environment_gives_the_place_and_the_limit() {
    let folder = Folder::new();
    let run = |limit: &str| {
        let mut command = folder.command(RUN);
        command.env("GRADFUSE_CACHE_DIR", "").env("XDG_CACHE_HOME", folder.path("home"));
        let done = command.env("GRADFUSE_CACHE_MIB", limit).output().unwrap();
        let message = String::from_utf8(done.stderr).unwrap();
        ((done.status.code(), entries(&folder.path("home/gradfuse"))), message)
    };
    assert_eq!([run("0").0, run("1").0], [(Some(0), 0), (Some(0), 1)]);
    let (outcome, message) = run("lots");
    assert_eq!(outcome, (Some(1), 1));
    assert_holds(&message, &["GRADFUSE_CACHE_MIB", "`lots`"]);
}
