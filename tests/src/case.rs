//! A `.gf` file with a header that says how to test it.

use std::fs;
use std::path::{Path, PathBuf};

use gradfuse::{Bindings, DType, Dim, Model, Result, Tensor, Tensors};
use gradfuse_ir::SEED_INPUT;
use gradfuse_passes::{Lowered, Settings, lower, lower_in_miniature};
use itertools::{Itertools, iproduct};

use crate::inputs::Recipe;

/// One file, with one choice for each of its `each` lines.
#[derive(Clone)]
pub struct Case {
    pub name: String,
    /// One choice of each file is. Files take turns, so that the sample has every dtype.
    pub is_in_sample: bool,
    source: String,
}

impl Case {
    pub fn new(source: &str) -> Self {
        Self { name: "inline".into(), is_in_sample: true, source: source.into() }
    }

    /// A graph of `examples/`, with these lines for its header.
    pub fn example(name: &str, header: &[&str]) -> Self {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("../examples/{name}.gf"));
        let header = header.iter().map(|line| format!("#! {line}\n")).join("");
        Self { name: name.into(), ..Self::new(&(fs::read_to_string(path).unwrap() + &header)) }
    }

    /// The cases of all files under a folder of this package.
    pub fn all_in(folder: &str) -> Vec<Self> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder);
        let case = |path: PathBuf| Self {
            name: path.strip_prefix(&folder).unwrap().with_extension("").display().to_string(),
            ..Self::new(&fs::read_to_string(&path).unwrap())
        };
        let files = files_under(&folder).into_iter().map(case).map(Self::variants);
        let sampled = files.enumerate().flat_map(|(file, choices)| {
            let turn = file % choices.len();
            let choices = choices.into_iter().enumerate();
            choices.map(move |(choice, case)| Self { is_in_sample: choice == turn, ..case })
        });
        sampled.collect()
    }

    pub fn forward(&self) -> Result<Model> {
        Model::from_text(&self.source)
    }

    /// The model with the outputs `<output>_by_<input>` of all `grad` lines, if there are any.
    pub fn gradient(&self) -> Result<Option<Model>> {
        let mut model = None;
        for (of, wrt) in self.derivatives() {
            let so_far = model.map_or_else(|| self.forward(), Ok)?;
            model = Some(so_far.grad(of, &wrt, &format!("{of}_by_"))?);
        }
        Ok(model)
    }

    /// Each output that is differentiated, with the inputs that it is differentiated by.
    pub fn derivatives(&self) -> impl Iterator<Item = (&str, Vec<&str>)> {
        self.keyed("grad").flat_map(|(outputs, wrt)| {
            outputs.split_whitespace().map(move |of| (of, wrt.split_whitespace().collect()))
        })
    }

    /// Whether the gradients are in f64, and are meant to be the true derivatives.
    pub fn suits_differences(&self) -> bool {
        let objects = |verb| self.lines(verb).next().is_some();
        self.derivatives().next().is_some()
            && self.mentions("f64")
            && !["no-differences", "sprinkle", "fails"].into_iter().any(objects)
    }

    /// Whether the graph, outside its comments, has this word.
    pub fn mentions(&self, word: &str) -> bool {
        let code = self.source.lines().filter(|line| !line.starts_with('#'));
        code.flat_map(|line| line.split(|c| !is_in_word(c))).contains(&word)
    }

    /// Whether it may have products of 8-bit integers.
    pub fn has_bytes(&self) -> bool {
        self.mentions("i8") || self.mentions("u8")
    }

    /// The gradient's model, which also has the forward outputs, or else the forward one.
    pub fn fullest(&self) -> Result<Model> {
        self.gradient()?.map_or_else(|| self.forward(), Ok)
    }

    /// The lengths of the open dims in each run. There is at least one.
    pub fn runs(&self) -> Vec<Bindings> {
        let choices = |item: &str| {
            let (name, lengths) = item.split_once('=').expect("a run has items such as N=1,2");
            lengths.split(',').map(|length| (name.into(), length.parse().unwrap())).collect_vec()
        };
        let combine = |line: &str| {
            let choices = line.split_whitespace().map(choices).collect_vec();
            choices.into_iter().multi_cartesian_product().map(Bindings::from_iter)
        };
        self.lines("run").pad_using(1, |_| "").flat_map(combine).collect()
    }

    /// The same values on every call.
    pub fn inputs(&self, model: &Model, lengths: &Bindings) -> Result<Tensors> {
        let (graph, mut lengths) = (model.graph(), lengths.clone());
        for (name, value) in graph.inputs() {
            let Some(output) = name.strip_prefix("seed_") else { continue };
            let dims = graph.ty(value).shape.iter().map(Dim::as_symbol).enumerate();
            // A seed has an open dim for each length of its output that a run computes.
            for (axis, dim) in dims.filter_map(|(axis, it)| Some((axis, it?))) {
                if dim.starts_with(name) {
                    lengths.insert(dim.clone(), self.length_of(output, axis, &lengths)?);
                }
            }
        }
        let input = |(name, value): (&str, _)| {
            let find = |verb| self.keyed(verb).find(|(names, _)| has_word(names, name));
            let recipe = Recipe {
                range: find("fill").map(|(_, range)| range),
                sprinkles: find("sprinkle").map_or("", |(_, values)| values),
            };
            Ok((name.to_owned(), recipe.draw(name, graph.ty(value), &lengths)?))
        };
        let seed = || Ok((SEED_INPUT.into(), Tensor::from_values(DType::I64, &[], [7])?));
        graph.inputs().map(input).chain(self.mentions("seed").then(seed)).collect()
    }

    /// It is 0 if the run fails.
    fn length_of(&self, output: &str, axis: usize, lengths: &Bindings) -> Result<i64> {
        let model = self.forward()?;
        let outputs = model.interpret(&self.inputs(&model, lengths)?);
        Ok(outputs.map_or(0, |outputs| outputs[output].shape()[axis] as i64))
    }

    pub fn lower(&self, model: &Model, settings: Settings) -> Result<Lowered> {
        let is_miniature = self.lines("miniature").next().is_some();
        let lower = if is_miniature { lower_in_miniature } else { lower };
        lower(model.graph(), settings)
    }

    pub fn is_exact(&self) -> bool {
        self.lines("exact").next().is_some()
    }

    pub fn must_not_spill(&self) -> bool {
        self.lines("no-spills").next().is_some()
    }

    /// Part of the message with which every run must fail.
    pub fn failure(&self) -> Option<&str> {
        self.lines("fails").next()
    }

    pub fn replacing(&self, word: &str, text: &str) -> Self {
        let runs = self.source.chars().chunk_by(|&c| is_in_word(c));
        let runs = runs.into_iter().map(|(_, run)| run.collect::<String>());
        let source = runs.map(|run| if run == word { text.into() } else { run }).collect();
        Self { name: format!("{}/{text}", self.name), source, ..*self }
    }

    /// One case for each choice of the `each` lines.
    pub fn variants(self) -> Vec<Self> {
        const VERBS: &[&str] = &[
            "each",
            "grad",
            "no-differences",
            "run",
            "fill",
            "sprinkle",
            "exact",
            "fails",
            "no-spills",
            "miniature",
        ];
        for (verb, _) in self.header() {
            assert!(VERBS.contains(&verb), "{}: `{verb}` is none of {VERBS:?}", self.name);
        }
        self.keyed("each").fold(vec![self.clone()], |cases, (word, texts)| {
            let choose = |(case, text): (&Self, &str)| case.replacing(word, text);
            iproduct!(&cases, texts.split_whitespace()).map(choose).collect()
        })
    }

    fn header(&self) -> impl Iterator<Item = (&str, &str)> {
        let lines = self.source.lines().filter_map(|line| line.strip_prefix("#! "));
        lines.map(|line| line.split_once(' ').unwrap_or((line, "")))
    }

    fn lines(&self, verb: &str) -> impl Iterator<Item = &str> {
        self.header().filter(move |(own, _)| *own == verb).map(|(_, rest)| rest)
    }

    fn keyed(&self, verb: &str) -> impl Iterator<Item = (&str, &str)> {
        self.lines(verb).map(|line| line.split_once(": ").expect("names, a colon and values"))
    }
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).sorted();
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

fn has_word(words: &str, word: &str) -> bool {
    words.split_whitespace().contains(&word)
}

fn is_in_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}
