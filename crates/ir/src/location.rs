//! Where an op comes from, so that a kernel can name the user's lines.

use std::fmt;
use std::sync::Arc;

/// Inputs, constants and literals have the default, since any number of lines may use them. Equal
/// ops on equal operands are one node, which has the location of the first.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location {
    pub direction: Direction,
    /// `None` for an op that was built in Rust.
    pub source: Option<Source>,
}

impl Location {
    pub fn forward(source: Source) -> Self {
        Self { direction: Direction::Forward, source: Some(source) }
    }

    #[must_use]
    pub fn with_direction(&self, direction: Direction) -> Self {
        Self { direction, source: self.source.clone() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Direction {
    #[default]
    Forward,
    /// Autodiff derived the op from the one at the source.
    Gradient,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Source {
    /// `file` has no folder, so that listings are the same on every machine.
    Line { file: Arc<str>, line: u32 },
    /// A node of an imported model, by its name.
    Node(Arc<str>),
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line { file, line } => write!(f, "{file}:{line}"),
            Self::Node(name) => f.write_str(name),
        }
    }
}
