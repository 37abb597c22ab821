//! Runs a saved program on each pair of files, with no compiler and no LLVM:
//!
//! ```sh
//! run-program model.gfx narrow.safetensors narrow.out wide.safetensors wide.out
//! ```

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;

use gradfuse_runtime::files::ensure_apart;
use gradfuse_runtime::{Device, Error, Program, Result, read_safetensors, write_safetensors};

fn run(arguments: &[PathBuf]) -> Result<()> {
    let usage = || Error::Invalid("expected PROGRAM.gfx, and pairs of INPUTS and OUTPUTS".into());
    let (path, files) = arguments.split_first().ok_or_else(usage)?;
    let (pairs @ [_, ..], []) = files.as_chunks() else { return Err(usage()) };
    let read = || pairs.iter().map(|[inputs, _]| inputs).chain([path]);
    pairs.iter().try_for_each(|[_, destination]| ensure_apart(destination, read()))?;
    let program = Program::load(path, Device::Cpu)?;
    for [inputs, destination] in pairs {
        let outputs = program.run(&read_safetensors(inputs)?)?;
        for (name, tensor) in &outputs {
            println!("{}: {name} is {}", inputs.display(), tensor.ty());
        }
        write_safetensors(destination, &outputs)?;
    }
    Ok(())
}

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().skip(1).map(PathBuf::from).collect();
    let Err(error) = run(&arguments) else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}
