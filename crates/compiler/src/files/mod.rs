//! Reads and writes graphs and tensors. Every error names its file.

mod copies;
mod npy;
mod room;
mod sources;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use gradfuse_import::ModelFile;
use gradfuse_ir::mapping::map_file;
use gradfuse_ir::{Error, Graph, Result, ensure, invalid, text};
use gradfuse_onnx::Onnx;
use gradfuse_onnx::files::beside;
use gradfuse_paddle::{Files, Paddle};
use gradfuse_runtime::files::{is_stream, read_safetensors, write_safetensors};

pub(crate) use copies::{sizes, write_together};
pub(crate) use gradfuse_runtime::files::{AtomicFile, ensure_extension, naming};
pub use npy::read_npy;
pub use room::ensure_room;
pub use sources::ensure_spares;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    Text,
    Onnx,
    Paddle,
}

impl Format {
    fn of_model(path: &Path) -> Result<Self> {
        naming(path, || match &*extension(path) {
            _ if gradfuse_paddle::is_model(path) => Ok(Self::Paddle),
            "gf" => Ok(Self::Text),
            "onnx" => Ok(Self::Onnx),
            "gfx" => Err(Error::Unsupported(
                "a compiled program holds no graph, so it can only be run, timed and inspected; \
                 give the model that it was compiled from"
                    .into(),
            )),
            _ if !path.exists() && extension(path).is_empty() => {
                Err(invalid!("there is no such file or folder"))
            }
            _ => Err(invalid!(
                "expected a model whose name ends in .gf or .onnx, a Paddle model's folder, .json or \
                 .pdmodel, or a .gfx program"
            )),
        })
    }
}

/// The file at `path`, if its format is another framework's.
pub(crate) fn open_foreign(path: &Path) -> Result<Option<Arc<dyn ModelFile>>> {
    Ok(match Format::of_model(path)? {
        Format::Text => None,
        Format::Onnx => Some(Arc::new(naming(path, || Onnx::open(path))?)),
        Format::Paddle => Some(Arc::new(Paddle::open(&Files::find(path)?)?)),
    })
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

/// Whether the name is that of a `.gfx` file.
pub fn is_program(path: &Path) -> bool {
    extension(path) == "gfx" && !path.is_dir()
}

/// No command would load a program under another name, and it might take a model's place.
pub fn ensure_fit_for_program(path: &Path) -> Result<()> {
    let fits = is_program(path) || is_stream(path);
    ensure!(fits, "{}: a compiled program needs a name that ends in .gfx", path.display());
    ensure_extension(path, "a compiled program", &["gfx"])
}

pub(crate) fn read_graph(path: &Path) -> Result<Graph> {
    parse_graph(path, |_| ())
}

/// `note` is given each file of weights that the text names.
fn parse_graph(path: &Path, mut note: impl FnMut(&Path)) -> Result<Graph> {
    let bytes = naming(path, || map_file(path))?;
    let source = str::from_utf8(&bytes);
    let source = naming(path, || source.map_err(|error| invalid!("expected text: {error}")))?;
    let mut load = |name: &str| {
        read_safetensors(naming(name.as_ref(), || beside(path, name)).inspect(|it| note(it))?)
    };
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    text::parse_file(&name, source, &mut load)
        .map_err(|error| invalid!("{}:{error}", path.display()))
}

/// Where the large weights of a saved graph go. Those of `g.gf`, `g.txt` and `g` must all differ.
pub fn weights_beside(graph: &Path) -> PathBuf {
    match &*extension(graph) {
        "gf" => graph.with_extension("weights.safetensors"),
        "" => graph.with_added_extension("graph.weights.safetensors"),
        _ => graph.with_added_extension("weights.safetensors"),
    }
}

pub(crate) fn write_graph(path: &Path, graph: &Graph) -> Result<()> {
    ensure_extension(path, "a graph's text", &["gf", "txt"])?;
    if is_stream(path) {
        return AtomicFile::new(path, text::print_annotated(graph).into_bytes())?.publish();
    }
    let weights_path = weights_beside(path);
    let weights_name = weights_path.file_name().unwrap_or_default().to_string_lossy();
    let (source, weights) = text::print_with_weights(graph, &weights_name);
    // Both files are complete before either replaces anything.
    let source = AtomicFile::new(path, source.into_bytes())?;
    if !weights.is_empty() {
        write_safetensors(path.with_file_name(&*weights_name), &weights)?;
    }
    source.publish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn graphs_of_one_stem_keep_their_weights_apart() {
        for (graph, stem) in [("g.gf", "g"), ("g.txt", "g.txt"), ("g", "g.graph")] {
            let expected = format!("{stem}.weights.safetensors");
            assert_eq!(weights_beside(graph.as_ref()), Path::new(&expected));
        }
    }
}
