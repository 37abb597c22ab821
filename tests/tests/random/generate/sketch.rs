//! A graph while it is being drawn.

use std::fmt;

use fastrand::Rng;
use gradfuse::{Bindings, DType, Dim, Graph, Model, Type};
use gradfuse_ir::{Op, Signature, concrete_shape};
use gradfuse_passes::decompose;
use itertools::{Itertools, chain};

use super::{Generator, names_in};

/// Primes, and the widths of vectors, warps and tiles with their neighbours.
const LENGTHS: &[i64] = &[
    1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 11, 13, 15, 16, 17, 24, 31, 32, 33, 47, 63, 64, 65, 97, 127,
    128, 129, 257, 1031, 4099,
];

#[derive(Clone)]
pub struct Named {
    pub name: String,
    pub ty: Type,
}

#[derive(Clone)]
pub struct Sketch {
    pub random: Rng,
    /// That of the first input.
    pub float: DType,
    /// Whether the gradient must be the true derivative, to the precision of f64.
    pub is_smooth: bool,
    pub has_special_values: bool,
    /// Whether a new operand is to be made of 8-bit integers.
    pub is_quantizing: bool,
    pub most_elements: usize,
    /// With the most that each computed dim can be.
    pub runs: Vec<Bindings>,
    pub header: Vec<String>,
    pub inputs: Vec<Named>,
    pub weights: Vec<String>,
    pub statements: Vec<String>,
    /// Those that a new statement may use.
    pub values: Vec<Named>,
    names: usize,
}

impl Sketch {
    /// Its first input has all the open dims.
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let is_smooth = random.u8(..4) == 0;
        let floats = [DType::F32, DType::F32, DType::F32, DType::F16, DType::BF16, DType::F64];
        let mut sketch = Self {
            float: if is_smooth { DType::F64 } else { random.choice(floats).unwrap() },
            is_smooth,
            has_special_values: !is_smooth && random.u8(..3) == 0,
            is_quantizing: false,
            most_elements: if random.u8(..16) == 0 { 60_000 } else { 4000 },
            random,
            runs: vec![Bindings::new(); 2],
            header: Vec::new(),
            inputs: Vec::new(),
            weights: Vec::new(),
            statements: Vec::new(),
            values: Vec::new(),
            names: 0,
        };
        let shape = sketch.first_shape();
        let first = sketch.input(Type::new(sketch.float, shape));
        sketch.values.push(first);
        sketch
    }

    fn first_shape(&mut self) -> Vec<Dim> {
        let (rank, open_in_four) = (self.choose(&[1, 2, 2, 3, 3, 3, 4, 4, 5]), self.random.u8(..5));
        let mut room = self.most_elements as i64 / 2;
        let axis = |name: &str| {
            let longest = self.length_up_to(room);
            room /= longest;
            if self.random.u8(..4) >= open_in_four {
                return Dim::from(if self.one_in(50) { 0 } else { longest });
            }
            let other = if self.one_in(6) { 0 } else { self.length_up_to(longest) };
            self.runs[0].insert(name.into(), longest);
            self.runs[1].insert(name.into(), other);
            Dim::symbol(name)
        };
        let mut shape = ["A", "B", "C", "D", "E"].into_iter().take(rank).map(axis).collect_vec();
        self.random.shuffle(&mut shape);
        self.runs.dedup();
        shape
    }

    pub fn length_up_to(&mut self, most: i64) -> i64 {
        self.choose(&LENGTHS[..LENGTHS.partition_point(|&length| length <= most)])
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.random.usize(..count) == 0
    }

    pub fn choose<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.random.usize(..items.len())].clone()
    }

    pub fn word(&mut self, words: &'static str) -> &'static str {
        self.choose(&words.split_whitespace().collect_vec())
    }

    pub fn fresh_name(&mut self) -> String {
        self.names += 1;
        format!("v{}", self.names)
    }

    /// Leaves no trace of a step that fails.
    pub fn attempt(&mut self, step: Generator) -> Option<Named> {
        let before = self.clone();
        let result = step(self);
        if result.is_none() {
            *self = Self { random: self.random.clone(), ..before };
        }
        result
    }

    pub fn assign(&mut self, expression: impl fmt::Display) -> Option<Named> {
        self.assign_all(1, expression)?.pop()
    }

    pub fn assign_all(
        &mut self,
        count: usize,
        expression: impl fmt::Display,
    ) -> Option<Vec<Named>> {
        let names = (0..count).map(|_| self.fresh_name()).collect_vec();
        let results = names.join(", ");
        self.statements.push(format!("{results} = {expression}"));
        let model = Model::from_text(&format!("{}output {results}\n", self.text())).ok()?;
        let graph = model.graph();
        let typed =
            |(name, value): (&str, _)| Named { name: name.into(), ty: graph.ty(value).clone() };
        let results = graph.outputs().map(typed).collect_vec();
        let is_small = results.iter().all(|it| self.elements(&it.ty) <= self.most_elements);
        (is_small && self.suits_runs(graph)).then_some(())?;
        self.values.extend(results.iter().cloned());
        Some(results)
    }

    /// Whether every run meets the graph's requirements, and is quick to interpret.
    fn suits_runs(&self, graph: &Graph) -> bool {
        let requirements = Signature::of(graph).unwrap().requirements;
        let mut checks = requirements.iter().cartesian_product(&self.runs);
        let graph = decompose(graph).unwrap();
        let work = |id| {
            let types = chain(graph.operands(id), graph.results(id)).map(|value| graph.ty(value));
            // A dim that no run bounds is that of a `compress`, which only shortens an axis.
            let sizes = types.map(|ty| self.elements(ty)).filter(|&it| it < usize::MAX);
            let sizes = sizes.map(|it| it as f64);
            match graph.op(id) {
                Op::Contract(_) => sizes.product::<f64>().sqrt() / 8.0,
                _ => sizes.fold(0.0, f64::max),
            }
        };
        checks.all(|(requirement, run)| requirement.check(run).is_ok())
            && self
                .inputs
                .iter()
                .flat_map(|it| &it.ty.shape)
                .flat_map(Dim::symbols)
                .all(|it| is_open(&it))
            && graph.node_ids().all(|id| work(id) <= 150_000.0)
    }

    /// The most of any run. An empty axis must not hide long ones, which a sum would leave.
    pub fn elements(&self, ty: &Type) -> usize {
        let count = |run| match concrete_shape(&ty.shape, run) {
            Ok(shape) => shape.iter().map(|&length| length.max(1)).product(),
            Err(_) => usize::MAX,
        };
        self.runs.iter().map(count).max().unwrap()
    }

    pub fn unused(&self) -> Vec<Named> {
        let mentions = self.statements.iter().flat_map(|line| names_in(line)).counts();
        let is_input = |value: &Named| self.inputs.iter().any(|input| input.name == value.name);
        let is_unused = |it: &&Named| !is_input(it) && mentions.get(it.name.as_str()) == Some(&1);
        self.values.iter().filter(is_unused).cloned().collect()
    }

    pub fn text(&self) -> String {
        let lengths = |run: &Bindings| {
            run.iter().filter(|it| is_open(it.0)).map(|(dim, n)| format!("{dim}={n}")).join(" ")
        };
        let runs = self.runs.iter().map(lengths).filter(|run| !run.is_empty());
        let mut lines = chain!(
            ["gradfuse 1".into()],
            runs.map(|run| format!("#! run {run}")),
            self.header.iter().map(|line| format!("#! {line}")),
            self.inputs.iter().map(|input| format!("input {input}: {}", input.ty)),
            chain(&self.weights, &self.statements).cloned(),
        );
        lines.join("\n") + "\n"
    }
}

/// The names of computed dims are in lower case.
fn is_open(dim: &str) -> bool {
    dim.starts_with(char::is_uppercase)
}

impl Named {
    pub fn dtype(&self) -> DType {
        self.ty.dtype
    }

    pub fn shape(&self) -> Vec<Dim> {
        self.ty.shape.clone()
    }

    pub fn rank(&self) -> usize {
        self.ty.rank()
    }
}

impl fmt::Display for Named {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
