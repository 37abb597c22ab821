//! The `gradfuse` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    gradfuse::cli::main(std::env::args_os()).into()
}
