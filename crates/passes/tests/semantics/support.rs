//! Small graphs with their inputs, and the check of gradients against finite differences.

use gradfuse_ir::{
    Attribute, Builder, DType, Dim, Graph, Op, Result, Tensor, Tensors, Tracer, Type, interpret,
};
use gradfuse_passes::{gradient, prune, rewrite};
use itertools::{Itertools, izip};

pub type Attributes<'a> = &'a [(&'a str, Attribute)];

pub fn floats(shape: &[usize], values: &[f64]) -> Tensor {
    Tensor::from_values(DType::F64, shape, values.iter().copied()).unwrap()
}

pub fn ints(shape: &[usize], values: &[i64]) -> Tensor {
    Tensor::from_values(DType::I64, shape, values.iter().copied()).unwrap()
}

/// 1, 2, 3 and so on.
pub fn counting(shape: &[usize]) -> Tensor {
    Tensor::from_values(DType::F64, shape, 1..=shape.iter().product::<usize>() as i64).unwrap()
}

pub fn list(items: &[i64]) -> Attribute {
    items.to_vec().into()
}

pub fn cast(tensor: &Tensor, dtype: DType) -> Tensor {
    Tensor::from_values(dtype, tensor.shape(), tensor.values()).unwrap()
}

pub fn values(tensor: &Tensor) -> Vec<f64> {
    tensor.values().map(|value| value.as_f64()).collect()
}

/// Scattered over (-1, 1), the same on every run.
pub fn random(shape: &[usize], seed: usize) -> Tensor {
    let draw = |at: usize| (((at + 1) as f64 * 12.9898 + seed as f64 * 78.233).sin() * 4e4).fract();
    floats(shape, &(0..shape.iter().product()).map(draw).collect_vec())
}

pub fn positive(shape: &[usize], seed: usize) -> Tensor {
    floats(shape, &values(&random(shape, seed)).iter().map(|x| x + 1.5).collect_vec())
}

#[track_caller]
pub fn assert_close(got: &[f64], wanted: &[f64], tolerance: f64) {
    let close = |(a, b): (&f64, &f64)| {
        a == b || (b.is_finite() && (a - b).abs() <= tolerance * (1.0 + b.abs()))
    };
    assert!(got.len() == wanted.len() && got.iter().zip(wanted).all(close), "{got:?} {wanted:?}");
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T>, words: &[&str]) {
    let message = result.err().expect("an error").to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message} lacks one of {words:?}");
}

/// The ops of a graph and of its scans' bodies.
pub fn all_ops(graph: &Graph) -> Vec<Op> {
    let with_body = |id| match graph.op(id) {
        op @ Op::Scan(scan) => [vec![op.clone()], all_ops(&scan.body)].concat(),
        op => vec![op.clone()],
    };
    graph.node_ids().flat_map(with_body).collect()
}

pub fn count_ops(graph: &Graph, name: &str) -> usize {
    all_ops(graph).iter().filter(|op| op.name() == name).count()
}

#[derive(Clone, Copy, Debug)]
pub enum Dims {
    Fixed,
    /// Each length `k` other than 1 is the symbol `nk`.
    Open,
}

/// A graph with inputs `x0, x1, ..` and outputs `y0, y1, ..`, and a tensor for each input.
pub struct Case {
    pub graph: Graph,
    pub inputs: Tensors,
}

impl Case {
    pub fn try_new(
        dims: Dims,
        tensors: &[Tensor],
        build: impl for<'b> FnOnce(&[Tracer<'b>]) -> Result<Vec<Tracer<'b>>>,
    ) -> Result<Self> {
        let length = |&length: &usize| match dims {
            Dims::Open if length != 1 => Dim::symbol(&format!("n{length}")),
            _ => length.into(),
        };
        let named = || tensors.iter().enumerate().map(|(at, x)| (format!("x{at}"), x.clone()));
        let builder = Builder::new();
        let operands = named().map(|(name, tensor)| {
            builder.input(&name, Type::new(tensor.dtype(), tensor.shape().iter().map(length)))
        });
        for (at, result) in build(&operands.collect_vec())?.into_iter().enumerate() {
            builder.output(&format!("y{at}"), result);
        }
        Ok(Self { graph: builder.finish()?, inputs: named().collect() })
    }

    pub fn new(
        tensors: &[Tensor],
        build: impl for<'b> FnOnce(&[Tracer<'b>]) -> Vec<Tracer<'b>>,
    ) -> Self {
        Self::try_new(Dims::Open, tensors, |x| Ok(build(x))).unwrap()
    }

    pub fn composite(dims: Dims, name: &str, x: &[Tensor], options: Attributes) -> Result<Self> {
        Self::try_new(dims, x, |x| {
            x[0].builder().composite(name, &x.iter().copied().map(Some).collect_vec(), options)
        })
    }

    pub fn run(&self) -> Result<Vec<Tensor>> {
        let outputs = interpret(&self.graph, &self.inputs)?;
        Ok(self.graph.outputs().map(|(name, _)| outputs[name].clone()).collect())
    }

    pub fn output(&self, position: usize) -> Vec<f64> {
        values(&self.run().unwrap()[position])
    }

    pub fn with_graph(&self, graph: Graph) -> Self {
        Self { graph, inputs: self.inputs.clone() }
    }

    /// This case with the gradients of `y0` as its last outputs, seeded with ones.
    pub fn differentiated(&self, wrt: &[&str]) -> Self {
        let wrt = wrt.iter().map(|&name| name.to_owned()).collect_vec();
        let mut case = self.with_graph(gradient(&self.graph, "y0", &wrt, "grad_").unwrap());
        let y = &self.run().unwrap()[0];
        let ones = Tensor::from_values(y.dtype(), y.shape(), vec![1.0; y.len()]).unwrap();
        case.inputs.insert("seed_y0".into(), ones);
        case
    }

    /// The gradient of the sum of `y0`.
    pub fn gradient(&self, wrt: &str) -> Vec<f64> {
        self.differentiated(&[wrt]).output(self.graph.outputs().len())
    }

    /// Compares the derivatives of every float output by every float input, up to `order`, with
    /// central differences along a random direction, and with what [`rewrite`] makes of them.
    #[track_caller]
    pub fn check_gradients(&self, order: usize) {
        const STEP: f64 = 1e-6;
        let Some(lower) = order.checked_sub(1) else { return };
        let objective = self.weighted_sum(order);
        let is_float = |name: &&String| self.inputs[*name].dtype().is_float();
        let wrt = self.inputs.keys().filter(is_float).cloned().collect_vec();
        let derived = gradient(&objective.graph, "sum", &wrt, &format!("d{order}_")).unwrap();
        let derived = objective.with_graph(derived);
        let results = derived.run().unwrap();
        assert_eq!(results[0], objective.run().unwrap()[0]);
        let rewritten = prune(&rewrite(&derived.graph).unwrap()).unwrap();
        for (got, wanted) in izip!(derived.with_graph(rewritten).run().unwrap(), &results) {
            assert_close(&values(&got), &values(wanted), 1e-9);
        }

        for (seed, name, gradient) in izip!(100.., &wrt, &results[1..]) {
            let x = &self.inputs[name];
            assert_eq!(gradient.ty(), x.ty());
            let direction = values(&random(x.shape(), seed));
            let moved = |step: f64| {
                let x_moved = izip!(values(x), &direction).map(|(x, d)| x + step * d);
                let mut inputs = objective.inputs.clone();
                inputs.insert(name.clone(), floats(x.shape(), &x_moved.collect_vec()));
                values(&interpret(&objective.graph, &inputs).unwrap()["sum"])[0]
            };
            let numeric = (moved(STEP) - moved(-STEP)) / (2.0 * STEP);
            let exact: f64 = izip!(values(gradient), &direction).map(|(g, d)| g * d).sum();
            let agrees = (exact - numeric).abs() <= 1e-6 * (1.0 + exact.abs());
            assert!(agrees, "`{name}`, {lower} orders from the last: {exact} against {numeric}");
        }
        derived.check_gradients(lower);
    }

    /// One output, `sum`, that weighs each element of each float output at random.
    fn weighted_sum(&self, tag: usize) -> Self {
        let (builder, mut inputs) = (Builder::new(), self.inputs.clone());
        let outputs = builder.inline(&self.graph, &builder.inputs_of(&self.graph)).unwrap();
        let mut total = builder.scalar(0.0, DType::F64);
        for (at, (y, tensor)) in outputs.into_iter().zip(self.run().unwrap()).enumerate() {
            if y.dtype().is_float() {
                let name = format!("w{tag}_{at}");
                let weighted = y * builder.input(&name, y.ty());
                total = total + weighted.sum(&(0..y.rank()).collect_vec()).reshape(&[]);
                inputs.insert(name, random(tensor.shape(), 50 + 10 * tag + at));
            }
        }
        builder.output("sum", total);
        Self { graph: builder.finish().unwrap(), inputs }
    }
}

/// Checks three orders of derivatives, with fixed dims and with open ones.
#[track_caller]
pub fn check_formula(x: &[Tensor], build: impl for<'b> Fn(&[Tracer<'b>]) -> Vec<Tracer<'b>>) {
    for dims in [Dims::Fixed, Dims::Open] {
        Case::try_new(dims, x, |x| Ok(build(x))).unwrap().check_gradients(3);
    }
}

/// The outputs of a composite op, which must not depend on whether dims are fixed or open.
#[track_caller]
pub fn apply(name: &str, x: &[Tensor], options: Attributes) -> Vec<Tensor> {
    let run = |dims| Case::composite(dims, name, x, options).unwrap().run().unwrap();
    let results = run(Dims::Fixed);
    assert_eq!(results, run(Dims::Open), "{name} {options:?}");
    results
}

/// Checks two orders of derivatives of a composite op.
#[track_caller]
pub fn check_composite(name: &str, x: &[Tensor], options: Attributes) {
    for dims in [Dims::Fixed, Dims::Open] {
        Case::composite(dims, name, x, options).unwrap().check_gradients(2);
    }
}

/// Fixed dims may be refused while the graph is built, and open ones when it runs.
#[track_caller]
pub fn assert_refused(name: &str, x: &[Tensor], options: Attributes, words: &[&str]) {
    for dims in [Dims::Fixed, Dims::Open] {
        assert_fails(Case::composite(dims, name, x, options).and_then(|case| case.run()), words);
    }
}
