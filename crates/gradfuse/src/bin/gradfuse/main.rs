//! The command line. Each command gives the text for standard output, or an error.

mod arguments;
mod bench;
mod check;
mod compile;
mod grad;
mod inspect;
mod progress;
mod run;

use std::io::{self, ErrorKind, Write};
use std::process::ExitCode;

use clap::Parser;
use gradfuse::Result;
use gradfuse_ir::invalid;

/// A tensor graph compiler with derived gradients.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Compiles a model and runs it
    Run(run::Run),
    /// Writes the graph that also computes gradients
    Grad(grad::Grad),
    /// Prints one stage of compilation
    Compile(compile::Compile),
    /// Times warm runs, and each kernel
    Bench(bench::Bench),
    /// Compares a compiled run with the reference interpreter
    Check(check::Check),
    /// Lists a model's inputs, outputs, weights and ops
    Inspect(inspect::Inspect),
}

fn main() -> ExitCode {
    let report = match Command::parse() {
        Command::Run(command) => command.execute(),
        Command::Grad(command) => command.execute(),
        Command::Compile(command) => command.execute(),
        Command::Bench(command) => command.execute(),
        Command::Check(command) => command.execute(),
        Command::Inspect(command) => command.execute(),
    };
    match report.and_then(|report| print(&report)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // If standard error is closed too, the status is all that can be told.
            let _ = writeln!(io::stderr(), "error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// A reader that stops early, such as `head`, has all that it wanted.
fn print(report: &str) -> Result<()> {
    let mut stdout = io::stdout();
    match stdout.write_all(report.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(invalid!("cannot write to standard output: {error}"))
        }
        _ => Ok(()),
    }
}
