//! Signals that end a run only once its work is saved.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{fs, io, thread};

use gradfuse_compiler::Result;
use itertools::chain;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;

/// Wrappers such as `timeout` deliver one Ctrl-C twice, within less than this.
const ECHO: Duration = Duration::from_millis(200);

/// From now on, Ctrl-C, SIGTERM and SIGHUP only set the flag. A further Ctrl-C ends the process.
pub fn defer(is_interrupted: &Arc<AtomicBool>) -> Result<()> {
    watch(is_interrupted.clone()).map_err(|it| invalid!("cannot watch for an interrupt: {it}"))
}

fn watch(is_interrupted: Arc<AtomicBool>) -> io::Result<()> {
    for signal in chain([SIGINT, SIGTERM], heeds_hangups().then_some(SIGHUP)) {
        flag::register(signal, is_interrupted.clone())?;
    }
    let stops_at_once = Arc::new(AtomicBool::new(false));
    flag::register_conditional_default(SIGINT, stops_at_once.clone())?;
    let arm = move || {
        while !is_interrupted.load(Ordering::Relaxed) {
            thread::sleep(ECHO / 2);
        }
        thread::sleep(ECHO);
        stops_at_once.store(true, Ordering::Relaxed);
    };
    thread::Builder::new().spawn(arm).map(drop)
}

/// A run under `nohup` ignores SIGHUP and must outlive its terminal, which a handler would undo.
fn heeds_hangups() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = ignored.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & (1 << (SIGHUP - 1)) == 0)
}
