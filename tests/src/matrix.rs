//! Splits the large matrices of tests into a sample, which `make test` runs, and the rest.

use std::env;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MatrixPart {
    All,
    Sample,
    Rest,
}

impl MatrixPart {
    /// The part that `GRADFUSE_MATRIX` names. Without it, all.
    pub fn chosen() -> Self {
        match env::var("GRADFUSE_MATRIX").as_deref() {
            Err(_) => Self::All,
            Ok("sample") => Self::Sample,
            Ok("rest") => Self::Rest,
            Ok(other) => panic!("GRADFUSE_MATRIX is `sample` or `rest`, got `{other}`"),
        }
    }

    pub fn has(self, is_in_sample: bool) -> bool {
        self == Self::All || is_in_sample == (self == Self::Sample)
    }
}
