//! A verified graph, and the ways to get, transform and keep one.

use std::path::Path;
use std::sync::Arc;

use globset::Glob;
use gradfuse_import::Fixed;
use gradfuse_ir::{
    BinaryOp, Bindings, DType, Graph, Op, Result, Tensors, Value, ensure, invalid, text,
};
use itertools::{Itertools, chain};

use crate::files;
use crate::sizes::Sizes;
use crate::tuning::TuningFile;
use crate::variants::{Origin, Transform};

/// A graph with its weights.
///
/// An ONNX or Paddle file may mean several graphs: an `If` on a dim picks a branch, and an open dim
/// that is 1 broadcasts. The model then holds the variant for the likeliest sizes, and makes the
/// others when a run needs them.
#[derive(Clone, Debug)]
pub struct Model {
    pub(crate) graph: Graph,
    pub(crate) fixed_inputs: Tensors,
    /// The weights that are also inputs of the ONNX file.
    pub(crate) defaults: Tensors,
    pub(crate) origin: Option<Box<Origin>>,
    pub(crate) sizes: Sizes,
    pub(crate) tf32: bool,
    pub(crate) tuning: Option<Arc<TuningFile>>,
}

impl Model {
    /// Reads a `.gf` or an `.onnx` file, or a Paddle model by its folder, `.json` or `.pdmodel`.
    /// Weights stay mapped: do not rewrite their files in place while the model or a program made
    /// from it is alive.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(path, &Tensors::new())
    }

    /// Like [`Self::load`], but an ONNX input that has a default, or whose value decides a shape,
    /// becomes a constant with its value in `values`. The other tensors there are ignored.
    pub fn load_with(path: impl AsRef<Path>, values: &Tensors) -> Result<Self> {
        let path = path.as_ref();
        match files::open_foreign(path)? {
            Some(file) => Origin::open(path, file, Fixed::default(), values),
            None => {
                files::read_graph(path).and_then(|it| files::naming(path, || Self::from_graph(it)))
            }
        }
    }

    /// Like [`Self::load`], with these open dims fixed, and these inputs of an ONNX file made
    /// constants whatever they decide.
    pub fn load_fixing(path: impl AsRef<Path>, values: &Tensors, dims: &Bindings) -> Result<Self> {
        let path = path.as_ref();
        let model = match values.keys().next() {
            None => Self::load(path)?,
            Some(_) if let Some(file) = files::open_foreign(path)? => {
                let fixed = Fixed { values: values.clone(), ..Fixed::default() };
                Origin::open(path, file, fixed, &Tensors::new())?
            }
            Some(name) => {
                return Err(invalid!(
                    "`{name}`: only an ONNX or Paddle input can be made a constant"
                ));
            }
        };
        model.with_dims(dims)
    }

    /// Parses the text format. All weights must be inline. Launches name its lines as `<text>:8`.
    pub fn from_text(source: &str) -> Result<Self> {
        let mut no_files = |name: &str| Err(invalid!("only a file can have `{name}` beside it"));
        Self::from_graph(text::parse(source, &mut no_files).map_err(|error| invalid!("{error}"))?)
    }

    pub fn from_graph(mut graph: Graph) -> Result<Self> {
        gradfuse_ir::verify_names(&graph)?;
        let fixed_inputs = std::mem::take(&mut graph.fixed_inputs);
        Ok(Self {
            graph,
            fixed_inputs,
            defaults: Tensors::new(),
            origin: None,
            sizes: Sizes::default(),
            tf32: false,
            tuning: None,
        })
    }

    /// If only a run can tell an ONNX file's graph, this one has just the inputs. See
    /// [`Self::for_inputs`].
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The file's inputs that have been made constants.
    pub fn fixed_inputs(&self) -> impl Iterator<Item = &str> {
        self.fixed_inputs.keys().map(String::as_str)
    }

    /// The weights of an ONNX file that a run may give values for, with their own.
    pub fn defaults(&self) -> &Tensors {
        &self.defaults
    }

    /// Fixes the length of some open dims.
    pub fn with_dims(&self, lengths: &Bindings) -> Result<Self> {
        if lengths.is_empty() {
            return Ok(self.clone());
        }
        match self.origin_of_variants() {
            Some(origin) => {
                gradfuse_passes::check_bindings(&self.graph, lengths)?;
                Ok(origin.with_dims(lengths, &self.fixed_inputs)?.derived_from(self))
            }
            None => self.with_graph(gradfuse_passes::bind_dims(&self.graph, lengths)?),
        }
    }

    /// Adds an output `<prefix><name>` with the gradient of the output `of` for each input or
    /// weight in `wrt`. An item that is not exactly a name is a glob over those that hold floats.
    ///
    /// Unless `of` has rank 0, a new input `seed_<of>` holds its cotangent.
    pub fn grad(&self, of: &str, wrt: &[impl AsRef<str>], prefix: &str) -> Result<Self> {
        let weights = self.general()?.weights().map(|(name, _, value)| (name, value));
        let all = chain(self.graph.inputs(), weights).collect_vec();
        let wrt = owned(&self.matching(wrt, &all, "input or weight")?);
        self.transformed(Transform::Grad { of: of.into(), wrt, prefix: prefix.into() })
    }

    /// The output to differentiate when a user names none.
    #[doc(hidden)]
    pub fn default_output(&self) -> Result<&str> {
        let first = self.general()?.outputs().next();
        first.map(|(name, _)| name).ok_or_else(|| invalid!("the model has no output"))
    }

    /// The gradients alone, for several outputs at once. The result takes the model's inputs and
    /// then a cotangent for each of `of`, and gives one output for each name in `wrt`. New names
    /// are made unique, so find them by position.
    pub fn pullback(&self, of: &[impl AsRef<str>], wrt: &[impl AsRef<str>]) -> Result<Self> {
        self.transformed(Transform::Pullback { of: owned(of), wrt: owned(wrt) })
    }

    /// The model and its [`Self::pullback`] as a forward and a backward model that share work.
    ///
    /// The forward one gives the model's outputs, and then the values that cost more to compute
    /// again than to save. The backward one takes those and some of the model's inputs, by their
    /// names, and last the cotangents. For a second derivative, use [`Self::pullback`] twice.
    /// Neither has other variants.
    ///
    /// ```
    /// use gradfuse::{DType, Model, Options, Tensor, Tensors};
    ///
    /// let model = Model::from_text("gradfuse 1\ninput x: f32[N]\noutput y = x * x")?;
    /// let (forward, backward) = model.split(&["y"], &["x"])?;
    /// let vector = |values: [f64; 2]| Tensor::from_values(DType::F32, &[2], values);
    ///
    /// let mut tensors = Tensors::from([("x".into(), vector([1.0, 2.0])?)]);
    /// tensors.extend(forward.compile(&Options::default())?.run(&tensors)?);
    /// tensors.insert("seed_y".into(), vector([1.0, 10.0])?);
    /// let gradients = backward.compile(&Options::default())?.run(&tensors)?;
    /// assert_eq!(gradients["grad_x"], vector([2.0, 40.0])?);
    /// # Ok::<(), gradfuse::Error>(())
    /// ```
    pub fn split(&self, of: &[impl AsRef<str>], wrt: &[impl AsRef<str>]) -> Result<(Self, Self)> {
        let (forward, backward) = gradfuse_passes::split(self.general()?, &names(of), &names(wrt))?;
        Ok((self.with_graph(forward)?, self.with_graph(backward)?))
    }

    /// Makes weights into inputs, after the model's own, and gives their values. An item that is
    /// not exactly a name is a glob over the weights that hold floats.
    pub fn with_weights_as_inputs(&self, weights: &[impl AsRef<str>]) -> Result<(Self, Tensors)> {
        let all = self.general()?.weights().map(|(name, _, value)| (name, value)).collect_vec();
        let chosen = self.matching(weights, &all, "weight")?;
        let values = self.graph.weights().filter(|(name, ..)| chosen.contains(name));
        let values = values.map(|(name, tensor, _)| (name.into(), tensor.clone())).collect();
        Ok((self.transformed(Transform::WeightsAsInputs(owned(&chosen)))?, values))
    }

    /// The same graph, with `wide` wherever it has the dtype `narrow`.
    #[doc(hidden)]
    pub fn promoted(&self, narrow: DType, wide: DType) -> Result<Self> {
        self.with_graph(gradfuse_passes::promote(self.general()?, narrow, wide)?)
    }

    /// Lets the output of each pair overwrite its input, when that is part of a [`crate::State`].
    /// The two must have one type, and neither may have another alias. Derived models and variants
    /// keep each alias whose two sides they have.
    ///
    /// ```
    /// let text = "gradfuse 1\ninput w: f32[N]\ninput g: f32[N]\noutput next_w = w - 0.1 * g";
    /// let model = gradfuse::Model::from_text(text)?;
    /// assert!(model.with_aliases(&[("w", "next_w")]).is_ok());
    /// assert!(model.with_aliases(&[("w", "next_w"), ("g", "next_w")]).is_err());
    /// # Ok::<(), gradfuse::Error>(())
    /// ```
    pub fn with_aliases(&self, pairs: &[(impl AsRef<str>, impl AsRef<str>)]) -> Result<Self> {
        self.general()?;
        let model = self.clone();
        Ok(Self { graph: model.graph.with_aliases(pairs)?, ..model })
    }

    /// Lets matrix products and convolutions round their f32 operands to TF32, which has 10 bits of
    /// fraction, so that tensor cores can take them. It changes nothing on a CPU or before `sm_80`.
    /// It holds for [`Self::compile_to`] and [`Self::emit`] too, and passes to derived models.
    ///
    /// ```
    /// use gradfuse::{Model, Stage};
    ///
    /// let model = Model::from_text("gradfuse 1\ninput x: f32[N, N]\noutput y = matmul(x, x)")?;
    /// assert!(!model.emit(Stage::Ptx, None)?.contains("tf32"));
    /// assert!(model.with_tf32(true).emit(Stage::Ptx, None)?.contains("tf32"));
    /// # Ok::<(), gradfuse::Error>(())
    /// ```
    #[must_use]
    pub fn with_tf32(&self, tf32: bool) -> Self {
        Self { tf32, ..self.clone() }
    }

    /// Takes over the aliases, the size hints and the use of TF32 of the model that this one was
    /// made from.
    pub(crate) fn derived_from(self, original: &Self) -> Self {
        let sizes = Sizes { of_run: None, ..original.sizes.clone() };
        let graph = self.graph.with_aliases_of(&original.graph);
        Self { graph, sizes, tf32: original.tf32, ..self }
    }

    /// Runs the reference interpreter, which is slow and plain.
    pub fn interpret(&self, inputs: &Tensors) -> Result<Tensors> {
        gradfuse_ir::interpret(&self.for_inputs(inputs)?.graph, inputs)
    }

    /// Writes the text format, with the source of each op. Large weights of `model.gf` go to
    /// `model.weights.safetensors`. A failure leaves existing files as they were.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let mut graph = self.general()?.clone();
        graph.fixed_inputs = self.settled_inputs();
        files::write_graph(path.as_ref(), &graph)
    }

    /// The inputs of the file whose values are part of this graph.
    pub(crate) fn settled_inputs(&self) -> Tensors {
        let mut settled = self.fixed_inputs.clone();
        settled.extend(self.defaults.clone());
        self.graph.inputs().for_each(|(name, _)| _ = settled.remove(name));
        settled
    }

    /// The model with another graph for the same inputs. The result has no other variants.
    #[doc(hidden)]
    pub fn with_graph(&self, graph: Graph) -> Result<Self> {
        self.general()?;
        let (fixed_inputs, defaults) = (self.fixed_inputs.clone(), self.defaults.clone());
        Ok(Self { fixed_inputs, defaults, ..Self::from_graph(graph)? }.derived_from(self))
    }

    /// The names in `all` that `patterns` choose, each once. `kind` says what they are.
    fn matching<'m>(
        &self,
        patterns: &[impl AsRef<str>],
        all: &[(&'m str, Value)],
        kind: &str,
    ) -> Result<Vec<&'m str>> {
        const SHOWN: usize = 20;
        let floats = all.iter().filter(|(_, value)| self.graph.ty(*value).dtype.is_float());
        let floats = floats.filter(|&&(_, value)| !is_plain_exponent(&self.graph, value));
        let floats = floats.map(|&(name, _)| name).collect_vec();
        let matches = names(patterns).into_iter().map(|pattern| {
            if let Some(&(exact, _)) = all.iter().find(|(name, _)| *name == pattern) {
                return Ok(vec![exact]);
            }
            let glob = Glob::new(pattern).map_err(|error| invalid!("{error}"))?.compile_matcher();
            let matched = floats.iter().copied().filter(|name| glob.is_match(name)).collect_vec();
            ensure!(
                !matched.is_empty(),
                "no float {kind} matches `{pattern}`; there are [{}{}]",
                floats.iter().take(SHOWN).map(|name| format!("`{name}`")).join(", "),
                if floats.len() > SHOWN { ", ..." } else { "" }
            );
            Ok(matched)
        });
        matches.flatten_ok().process_results(|names| names.unique().collect())
    }
}

/// Whether this is a weight such as the 2 of a square. For a negative base its gradient is NaN.
fn is_plain_exponent(graph: &Graph, weight: Value) -> bool {
    if !matches!(graph.op(weight.node), Op::Constant { tensor, .. } if tensor.len() == 1) {
        return false;
    }
    let (mut waiting, mut is_exponent) = (vec![weight], false);
    while let Some(value) = waiting.pop() {
        for user in graph.users(value) {
            match graph.op(user) {
                op if op.is_view() || matches!(op, Op::Cast(_)) => {
                    waiting.extend(graph.results(user))
                }
                Op::Binary(BinaryOp::Pow) if graph.operands(user)[0] != value => is_exponent = true,
                _ => return false,
            }
        }
    }
    is_exponent
}

pub(crate) fn names(items: &[impl AsRef<str>]) -> Vec<&str> {
    items.iter().map(AsRef::as_ref).collect()
}

fn owned(items: &[impl AsRef<str>]) -> Vec<String> {
    items.iter().map(|item| item.as_ref().into()).collect()
}
