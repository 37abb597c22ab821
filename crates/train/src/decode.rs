//! `gradfuse decode`

use std::path::PathBuf;

use clap::Args;
use gradfuse_compiler::{Options, Result, Tensors};
use itertools::Itertools;
use rayon::prelude::*;

use crate::reader::Reader;
use crate::recognizer::{Recognizer, RecognizerFlags};

#[derive(Args)]
pub struct Decode {
    /// An .onnx file
    model: PathBuf,
    /// PNG or JPEG lines of text, or WAV speech
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Puts each file's path and a tab before its text, as in a listing
    #[arg(long)]
    paths: bool,
    #[command(flatten)]
    recognizer: RecognizerFlags,
}

impl Decode {
    /// Gives a line for each file.
    pub fn execute(&self, options: &Options) -> Result<String> {
        let recognizer = Recognizer::open(&self.model, &self.recognizer)?;
        let network = &recognizer.network;
        let measured = self.files.par_iter().map(|it| Ok((&**it, network.medium.load(it)?.length)));
        let measured: Vec<Result<_>> = measured.collect();
        let (files, problems): (Vec<_>, Vec<_>) = measured.into_iter().partition_result();
        ensure!(problems.is_empty(), "{}", problems.iter().join("\n"));
        let texts =
            Reader::new(&recognizer, &network.model, options)?.read(&files, &Tensors::new())?;
        let line = |(path, text): (&PathBuf, String)| match self.paths {
            true => format!("{}\t{text}\n", path.display()),
            false => text + "\n",
        };
        Ok(self.files.iter().zip(texts).map(line).collect())
    }
}
