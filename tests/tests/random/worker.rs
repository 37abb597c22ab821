//! Judges graphs in another process, so that a crash is a failure like any other.

use std::cell::RefCell;
use std::io::{BufRead, BufReader, Write, stdin};
use std::process::{Child, Command, Stdio, abort};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, thread};

use serde::{Deserialize, Serialize};

use crate::judge::{Fault, Judge, Stage};
use crate::planted::Plant;

const ROLE: &str = "GRADFUSE_RANDOM_WORKER";

/// A graph that takes this long has hung.
const DEADLINE: Duration = Duration::from_secs(300);

type Request = (String, Option<Plant>, Option<Stage>);

#[derive(Serialize, Deserialize)]
enum Reply {
    Starting(Stage),
    Done(Option<Fault>),
}

thread_local! {
    static WORKER: RefCell<Option<Child>> = const { RefCell::new(None) };
}

/// The first fault of all stages, or that of the `only` one.
pub fn judge(source: &str, plant: Option<Plant>, only: Option<Stage>) -> Option<Fault> {
    let mut worker = WORKER.take().unwrap_or_else(start);
    let request = serde_json::to_string(&(source, plant, only)).unwrap();
    writeln!(worker.stdin.as_mut().unwrap(), "{request}").unwrap();
    let (mut stage, mut verdict) = (Stage::Rewrites, None);
    for line in BufReader::new(worker.stdout.as_mut().unwrap()).lines() {
        match serde_json::from_str(&line.unwrap()).unwrap() {
            Reply::Starting(next) => stage = next,
            Reply::Done(fault) => {
                verdict = Some(fault);
                break;
            }
        }
    }
    let Some(fault) = verdict else {
        let death = worker.wait_with_output().unwrap();
        let last_words = String::from_utf8_lossy(&death.stderr);
        return Some(Fault { stage, message: format!("{} {last_words}", death.status) });
    };
    WORKER.set(Some(worker));
    fault
}

/// It ends when its input closes.
fn start() -> Child {
    let mut command = Command::new(env::current_exe().unwrap());
    // There is a worker for each core.
    command.env(ROLE, "1").env("RAYON_NUM_THREADS", "1");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

pub fn is_worker() -> bool {
    env::var_os(ROLE).is_some()
}

pub fn serve() {
    let say = |reply: Reply| println!("{}", serde_json::to_string(&reply).unwrap());
    for line in stdin().lines() {
        let (source, plant, only): Request = serde_json::from_str(&line.unwrap()).unwrap();
        let (_working, done) = mpsc::channel::<()>();
        thread::spawn(move || {
            if done.recv_timeout(DEADLINE) == Err(RecvTimeoutError::Timeout) {
                eprintln!("no verdict in {DEADLINE:?}");
                abort();
            }
        });
        let judge = Judge::new(&source, plant);
        let stages = Stage::all().filter(|&stage| only.is_none_or(|only| only == stage));
        let mut stages = stages.inspect(|&stage| say(Reply::Starting(stage)));
        say(Reply::Done(stages.find_map(|stage| judge.fault_in(stage))));
    }
}
