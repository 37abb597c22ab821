//! The error of building, reading or transforming a graph.

use std::fmt::Display;

/// Why a graph was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The graph or its inputs are wrong.
    #[error("{0}")]
    Invalid(String),
    /// The graph is valid, but past a limit of [`crate::limits`].
    #[error("{0}")]
    Limit(String),
    /// The graph is valid, but uses something that gradfuse does not have.
    #[error("{0}")]
    Unsupported(String),
    /// The caller stopped a loop, through `interruptible`.
    #[error("the run was interrupted")]
    Interrupted,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Says where the error happened, keeping its kind.
    pub fn context(self, place: impl Display) -> Self {
        match self {
            Self::Invalid(message) => Self::Invalid(format!("{place}: {message}")),
            Self::Limit(message) => Self::Limit(format!("{place}: {message}")),
            Self::Unsupported(message) => Self::Unsupported(format!("{place}: {message}")),
            Self::Interrupted => self,
        }
    }
}

/// Formats an [`Error::Invalid`].
#[macro_export]
macro_rules! invalid {
    ($($message:tt)*) => { $crate::Error::Invalid(format!($($message)*)) };
}

/// Returns an [`Error::Invalid`] unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::invalid!($($message)*).into());
        }
    };
}
