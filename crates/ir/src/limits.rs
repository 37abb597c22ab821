//! The sizes past which input is refused, or left unread.

use crate::{Error, Result};

/// Axes of one tensor.
pub const MAX_RANK: usize = 16;

/// Nodes of one graph.
pub const MAX_NODES: usize = 1_000_000;

/// Depth of brackets, function calls and scan bodies.
pub const MAX_NESTING: usize = 64;

/// Elements of one tensor, and so the length of any axis. No address space holds more, and
/// offsets computed from such lengths stay far from overflow.
pub const MAX_ELEMENTS: i64 = 1 << 48;

/// Symbols, divisions, minima and maxima in one dim of a text, once its products are expanded.
pub const MAX_DIM_SIZE: usize = 4096;

/// Elements of a weight that may be a setting, such as a bound or an exponent. Passes leave the
/// values of a larger one unread, so that its program can be cached without them.
pub const LARGEST_SETTING: usize = 16;

pub(crate) fn check_nesting(depth: usize) -> Result<()> {
    if depth > MAX_NESTING {
        let what = "brackets, calls and scans";
        return Err(Error::Limit(format!("{what} nest past the limit of {MAX_NESTING}")));
    }
    Ok(())
}
