//! Opens a model's files. Errors leave it to the caller to name the file.

use std::path::{Component, Path, PathBuf};

use gradfuse_ir::mapping::unreadable;
use gradfuse_ir::{Result, ensure};

/// Finds a file that `model` names, which must be inside the model's folder.
///
/// In a Hugging Face cache each file is a link into one folder of blobs. So a link may also lead
/// to a file directly beside the one that `model` itself leads to.
pub fn beside(model: &Path, name: &str) -> Result<PathBuf> {
    const OUTSIDE: &str = "the file must be inside the model's folder";
    let descends = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    ensure!(Path::new(name).components().all(descends), "{OUTSIDE}");
    let real = |path: &Path| path.canonicalize().map_err(unreadable);
    let folder = real(&model.with_file_name("."))?;
    let file = real(&folder.join(name))?;
    let is_inside = file.starts_with(&folder) || file.parent() == real(model)?.parent();
    ensure!(is_inside, "{OUTSIDE}, but it is a link to {}", file.display());
    Ok(file)
}
