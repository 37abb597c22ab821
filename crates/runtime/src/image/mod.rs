//! A compiled program as bytes: a magic word, the format's version, a checksum, and the contents.

mod dims;
mod stored;

use gradfuse_ir::plan::Plan;
use gradfuse_ir::{Error, Result, Tensor, ensure, invalid};
use serde::{Deserialize, Serialize};

const MAGIC: &[u8] = b"gradfuse";

/// Rises with every change to a stored type, or to how kernels are called.
const VERSION: u32 = 1;

/// All that loading a program takes.
#[derive(Debug)]
pub struct Image {
    pub plan: Plan,
    pub code: MachineCode,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MachineCode {
    /// One object file for each kernel.
    Objects(Vec<Vec<u8>>),
    /// One module with all the kernels.
    Ptx(String),
}

impl Image {
    /// A constant that is a clone of one in `outside` is stored as its position there.
    pub fn encode(&self, outside: &[&Tensor]) -> Vec<u8> {
        let contents = (stored::Program::of(&self.plan, outside), &self.code);
        let contents = postcard::to_stdvec(&contents).expect("every sequence knows its length");
        [MAGIC, &VERSION.to_le_bytes(), blake3::hash(&contents).as_bytes(), &contents].concat()
    }

    /// `outside` has tensors of the types that [`Self::encode`] was given. The checksum finds
    /// damage, not malice.
    pub fn decode(bytes: &[u8], outside: &[&Tensor]) -> Result<Self> {
        let rest = bytes.strip_prefix(MAGIC).ok_or_else(|| invalid!("not a compiled program"))?;
        let (version, rest) = rest.split_first_chunk().ok_or_else(damaged)?;
        let version = u32::from_le_bytes(*version);
        if version != VERSION {
            let message = format!("expected a program of format {VERSION}, got format {version}");
            return Err(Error::Unsupported(message));
        }
        let (checksum, contents) = rest.split_first_chunk().ok_or_else(damaged)?;
        ensure!(blake3::hash(contents).as_bytes() == checksum, "{}", damaged());
        let (program, code): (stored::Program, _) =
            postcard::from_bytes(contents).map_err(|_| damaged())?;
        Ok(Self { plan: program.restore(outside)?, code })
    }
}

fn damaged() -> Error {
    invalid!("the compiled program is damaged or truncated")
}
