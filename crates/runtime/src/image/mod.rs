//! A compiled program that is not yet on a device, and its `.gfx` file.

mod container;
mod dims;
mod routine;
mod stored;

use std::io::{self, Write};
use std::path::Path;

use bytes::Bytes;
use gradfuse_ir::mapping::map_file;
use gradfuse_ir::plan::{ALIGNMENT, Plan, WORKSPACE_MARGIN};
use gradfuse_ir::routine::Routine;
use gradfuse_ir::{CpuLevel, Error, Result, Target, Tensor, Tensors, invalid};

use crate::files::{AtomicFile, naming};
use container::{Data, Sections};
use stored::Absent;

/// Rises with every change to the container, to a stored type, or to how kernels are called.
/// Files of earlier versions must still load.
const VERSION: u32 = 4;

// Saved kernels rely on these.
const _: () = assert!(ALIGNMENT == 64 && WORKSPACE_MARGIN == 1024);

/// All that loading a program takes.
#[derive(Debug)]
pub struct Image {
    pub target: Target,
    /// Without it, there is just one block.
    pub routine: Option<Routine>,
    pub blocks: Vec<Block>,
    /// The model's inputs that became constants.
    pub fixed_inputs: Tensors,
}

/// The plans of a graph with no control flow.
#[derive(Debug)]
pub struct Block {
    /// The plan that serves every valid run.
    pub general: Compiled,
    /// Plans for classes of size. A run takes the first whose requirements it meets, if there is one.
    pub classes: Vec<Compiled>,
}

/// One plan, with the code of its kernels.
#[derive(Clone, Debug)]
pub struct Compiled {
    pub plan: Plan,
    pub code: MachineCode,
}

impl From<Compiled> for Image {
    fn from(general: Compiled) -> Self {
        let target = general.code.target();
        let blocks = vec![Block { general, classes: Vec::new() }];
        Self { target, routine: None, blocks, fixed_inputs: Tensors::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MachineCode {
    /// One object file for each kernel.
    Objects { level: CpuLevel, objects: Vec<Vec<u8>> },
    /// The modules hold the kernels in order.
    Ptx { sm: u32, modules: Vec<String> },
}

impl MachineCode {
    pub fn target(&self) -> Target {
        match *self {
            Self::Objects { level, .. } => Target::Cpu(level),
            Self::Ptx { sm, .. } => Target::Cuda { sm },
        }
    }
}

impl Image {
    /// The constants stay mapped.
    pub fn open(path: &Path) -> Result<Self> {
        naming(path, || Self::decode(&map_file(path)?, &[]))
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        AtomicFile::written_by(path, |file| self.encode(&[], file))?.publish()
    }

    /// A constant that is a clone of one in `outside` is stored as its position there.
    pub fn encode(&self, outside: &[&Tensor], file: &mut dyn Write) -> io::Result<()> {
        let mut data = Data::default();
        let description = stored::Program::of(self, outside, &mut data);
        let description = postcard::to_stdvec(&description).expect("sequences know their lengths");
        container::write(self.target, &description, &data, file)
    }

    /// `outside` has tensors of the types that [`Self::encode`] was given. The checksum finds
    /// damage, not malice.
    pub fn decode(file: &Bytes, outside: &[&Tensor]) -> Result<Self> {
        let Sections { version, target, description, data } = container::read(file)?;
        match version {
            1 => stored::Program::parse_v1(&description)?.restore(target, outside, &data),
            2 => stored::Program::<_, Absent>::parse_v2(&description)?
                .restore(target, outside, &data),
            3 => <stored::Program>::parse_v2(&description)?.restore(target, outside, &data),
            _ => stored::parse::<stored::Program>(&description)?.restore(target, outside, &data),
        }
    }
}

fn damaged() -> Error {
    invalid!("the compiled program is damaged")
}
