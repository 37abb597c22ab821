//! The command line. Each command gives the text for standard output, or an error.

mod arguments;
mod bench;
mod check;
mod compile;
mod grad;
mod inspect;
mod progress;
mod run;

use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};

use clap::{Args, Parser};
use gradfuse_ir::{ensure, invalid};
use gradfuse_train::{Decode, Decoded, Train};

use crate::Result;

/// A tensor graph compiler with derived gradients.
#[derive(Parser)]
#[command(version, bin_name = "gradfuse")]
enum Command {
    /// Runs a model or a compiled program
    Run(run::Run),
    /// Writes the graph that also computes gradients
    Grad(grad::Grad),
    /// Saves a compiled program, or prints one stage of compilation
    Compile(compile::Compile),
    /// Times warm runs, and each kernel
    Bench(bench::Bench),
    /// Compares a compiled run with the reference interpreter
    Check(check::Check),
    /// Lists a model's inputs, outputs, weights and ops
    Inspect(inspect::Inspect),
    /// Fine-tunes an ONNX or Paddle speech or OCR model with CTC
    Train(Box<On<Train>>),
    /// Prints the text that such a model reads in each file
    Decode(On<Decode>),
}

#[derive(Args)]
struct On<C: Args> {
    #[command(flatten)]
    command: C,
    #[command(flatten, next_help_heading = "Machine")]
    machine: arguments::Machine,
}

/// Gives the exit status. The first argument is the program's name, as in [`std::env::args_os`].
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let command = match Command::try_parse_from(arguments) {
        Ok(command) => command,
        Err(usage) => {
            let _ = usage.print().and_then(|()| io::stdout().flush());
            return usage.exit_code() as u8;
        }
    };
    let report = match command {
        Command::Run(command) => command.execute(),
        Command::Grad(command) => command.execute(),
        Command::Compile(command) => command.execute(),
        Command::Bench(command) => command.execute(),
        Command::Check(command) => command.execute(),
        Command::Inspect(command) => command.execute(),
        Command::Train(train) => {
            let On { command, machine } = *train;
            // Training goes on, though nobody may be reading.
            let say = |line: &str| _ = print(&format!("{line}\n"));
            machine.options().and_then(|it| command.execute(&it, &say)).map(|()| String::new())
        }
        Command::Decode(On { command, machine }) => {
            machine.options().and_then(|options| command.execute(&options)).and_then(show)
        }
    };
    match report.and_then(|report| print(&report)) {
        Ok(()) => 0,
        Err(error) => {
            // If standard error is closed too, the status is all that can be told.
            let _ = writeln!(io::stderr(), "error: {error}");
            1
        }
    }
}

/// Prints the text of the files that were read, and then fails if any was not.
fn show(Decoded { text, warnings, failures }: Decoded) -> Result<String> {
    print(&text)?;
    warnings.iter().for_each(|warning| _ = writeln!(io::stderr(), "warning: {warning}"));
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(String::new())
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
