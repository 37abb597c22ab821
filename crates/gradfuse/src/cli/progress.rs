//! Shows how a long compilation is going, on a terminal and nowhere else.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::{Model, Options, Program, Progress, Result};

type Report<'r> = &'r (dyn Fn(Progress) + Sync);

/// Work that ends sooner than this shows nothing.
const DELAY: Duration = Duration::from_millis(500);
const FRAME: Duration = Duration::from_millis(100);

pub fn compile(model: &Model, options: &Options) -> Result<Program> {
    with_spinner(|report| model.compile_reporting(options, report))
}

/// The spinner's line is cleared when `work` ends.
pub fn with_spinner<T>(work: impl FnOnce(Report) -> T) -> T {
    let style = ProgressStyle::with_template("{spinner} {elapsed} {msg}");
    let style = style.expect("the template is valid");
    let spinner = &ProgressBar::hidden().with_style(style).with_message("compiling");
    let report = &|progress: Progress| spinner.set_message(progress.to_string());
    if !io::stderr().is_terminal() {
        return work(report);
    }
    thread::scope(|scope| {
        let (_working, ended) = mpsc::channel::<()>();
        let draw = move || {
            let goes_on = |wait| ended.recv_timeout(wait) == Err(RecvTimeoutError::Timeout);
            if goes_on(DELAY) {
                spinner.set_draw_target(ProgressDrawTarget::stderr());
                while goes_on(FRAME) {
                    spinner.tick();
                }
                spinner.finish_and_clear();
            }
        };
        // Without a thread to spare, the work goes on unseen.
        let _ = thread::Builder::new().spawn_scoped(scope, draw);
        work(report)
    })
}
