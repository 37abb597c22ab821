//! Reads Paddle's inference models into gradfuse graphs.
//!
//! Paddle 3 saves a program as PIR in JSON, and Paddle 2 as a ProgramDesc protobuf. Both become one
//! `Program`, whose ops have their operands in PIR's order.

mod files;
mod import;
mod node;
mod ops;
mod parameters;
mod pir;
mod program;
mod program_desc;
#[doc(hidden)]
pub mod proto;

use bytes::Bytes;
pub use gradfuse_import::ModelFile;
use gradfuse_import::OpCounts;
use gradfuse_import::wire::Pieces;
use gradfuse_ir::mapping::map_file;
use gradfuse_ir::{Error, Result, Tensors, ensure, invalid};

pub use files::{Files, Format, is_model};
use program::{Program, Resizing};

/// A decoded model. Its weights stay in the mapped file.
pub struct Paddle {
    format: Format,
    text: Bytes,
    program: Program,
    op_counts: OpCounts,
    parameters: Tensors,
}

impl Paddle {
    /// Errors name the file at fault.
    pub fn open(files: &Files) -> Result<Self> {
        let in_program = |error: Error| error.context(files.program.display());
        let text = map_file(&files.program).map_err(in_program)?;
        let program = files.format.parse(&text).map_err(in_program)?;
        let stored = match program.parameters.is_empty() && !files.parameters.exists() {
            true => Ok(Bytes::new()),
            false => map_file(&files.parameters),
        };
        let parameters = stored.and_then(|it| parameters::read(it, &program.parameters));
        let parameters = parameters.map_err(|it| it.context(files.parameters.display()))?;
        Ok(Self { format: files.format, text, op_counts: program.op_counts(), program, parameters })
    }

    pub fn parameters(&self) -> &Tensors {
        &self.parameters
    }

    /// A copy with other values for some weights. Each may have another length along one axis, which
    /// the program's declared types then follow.
    pub fn with_weights(&self, weights: &Tensors) -> Result<Self> {
        let (mut parameters, mut resizing) = (self.parameters.clone(), Resizing::default());
        for (name, new) in weights {
            let old = parameters.insert(name.clone(), new.clone());
            let old = old.ok_or_else(|| invalid!("it has no weight `{name}`"))?;
            let is_alike = (old.dtype(), old.shape().len()) == (new.dtype(), new.shape().len());
            ensure!(is_alike, "weight `{name}`: expected {}, got {}", old.ty(), new.ty());
            resizing.note(name, old.shape(), new.shape());
        }
        let text = match self.format {
            _ if resizing.is_empty() => self.text.clone(),
            Format::Pir => pir::resized(&self.text, &resizing)?,
            Format::ProgramDesc => program_desc::resized(&self.text, &resizing)?,
        };
        let program = self.format.parse(&text)?;
        Ok(Self { format: self.format, text, op_counts: program.op_counts(), program, parameters })
    }

    /// The contents of the program's file, and those of the weights'.
    pub fn contents(&self) -> [Pieces; 2] {
        [vec![self.text.clone()], parameters::write(&self.parameters)]
    }
}

impl Format {
    fn parse(self, text: &Bytes) -> Result<Program> {
        match self {
            Self::Pir => pir::parse(text),
            Self::ProgramDesc => program_desc::parse(text),
        }
    }
}
