//! Finds a model's program and its weights, from its folder or from the program's file.

use std::fs;
use std::path::{Path, PathBuf};

use gradfuse_ir::mapping::unreadable;
use gradfuse_ir::{Result, invalid};
use itertools::Itertools;

const USUAL_STEM: &str = "inference";

/// In Paddle's order of preference, for a folder that has both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    Pir,
    ProgramDesc,
}

#[derive(Clone, Debug)]
pub struct Files {
    pub format: Format,
    pub program: PathBuf,
    pub parameters: PathBuf,
}

/// Whether this is a folder, or has the name of a program's file.
pub fn is_model(path: &Path) -> bool {
    path.is_dir() || Format::of(path).is_some()
}

impl Format {
    fn of(path: &Path) -> Option<Self> {
        match &*path.extension()?.to_str()?.to_ascii_lowercase() {
            "json" => Some(Self::Pir),
            "pdmodel" => Some(Self::ProgramDesc),
            _ => None,
        }
    }
}

impl Files {
    pub fn find(path: &Path) -> Result<Self> {
        let found = match path.is_dir() {
            true => Self::in_folder(path),
            false => Self::of_program(path).ok_or_else(|| invalid!("expected .json or .pdmodel")),
        };
        found.map_err(|error| error.context(path.display()))
    }

    /// The same names in another folder.
    pub fn moved_to(&self, folder: &Path) -> Self {
        let moved = |path: &Path| folder.join(path.file_name().unwrap_or_default());
        Self { program: moved(&self.program), parameters: moved(&self.parameters), ..*self }
    }

    /// The program in the other format, which would share these weights.
    pub fn other_program(&self) -> PathBuf {
        self.program.with_extension(if self.format == Format::Pir { "pdmodel" } else { "json" })
    }

    fn of_program(path: &Path) -> Option<Self> {
        let parameters = path.with_extension("pdiparams");
        Some(Self { format: Format::of(path)?, program: path.into(), parameters })
    }

    fn in_folder(folder: &Path) -> Result<Self> {
        let entries = fs::read_dir(folder).map_err(unreadable)?.flatten();
        let all = entries.filter_map(|entry| Self::of_program(&entry.path()));
        let stem = |it: &Self| it.program.file_stem().unwrap_or_default().to_owned();
        let (usual, others): (Vec<_>, Vec<_>) = all.partition(|it| stem(it) == USUAL_STEM);
        // Any other JSON file is no program, unless it has weights beside it.
        let others = others.into_iter().filter(|it| it.parameters.is_file());
        let models = if usual.is_empty() { others.collect() } else { usual };
        let models = models.into_iter().sorted_by_key(|it| (stem(it), it.format)).unique_by(stem);
        match &models.collect_vec()[..] {
            [only] => Ok(only.clone()),
            [] => Err(invalid!(
                "it is a folder, but has no Paddle model: no inference.json or inference.pdmodel"
            )),
            several => Err(invalid!(
                "it has several Paddle models; name one of {}",
                several.iter().map(|it| it.program.display()).join(", ")
            )),
        }
    }
}
