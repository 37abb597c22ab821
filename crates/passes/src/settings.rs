//! All that decides a compilation besides its graph.

use gradfuse_ir::Target;

use crate::{GemmTuning, SizeClass};

/// The cache's key holds all of it.
#[derive(Clone, Debug, Hash)]
pub struct Settings {
    pub target: Target,
    pub sizes: SizeClass,
    /// Whether a GEMM may round its f32 operands to TF32, where the target has that.
    pub tf32: bool,
    /// What takes the place of the compiler's choices for some GEMMs.
    pub tuning: Vec<GemmTuning>,
}

/// For the general plan, which serves every size.
impl From<Target> for Settings {
    fn from(target: Target) -> Self {
        Self { target, sizes: SizeClass::default(), tf32: false, tuning: Vec::new() }
    }
}
