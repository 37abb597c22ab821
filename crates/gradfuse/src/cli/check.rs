use clap::Args;
use gradfuse_ir::kernel::FIRST_MATRIX_SM;
use gradfuse_ir::{Value, invalid};
use gradfuse_runtime::Processor;
use itertools::Itertools;

use super::arguments::{Job, Repeat};
use super::progress;
use crate::{Builder, DType, Graph, Model, Options, Result, Target, Tensor, Tensors};

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    job: Job,
    #[command(flatten)]
    repeat: Repeat,
}

impl Check {
    pub fn execute(self) -> Result<String> {
        let (options, inputs) = (self.job.options()?, self.job.read_inputs()?);
        let model = self.job.load(&inputs)?;
        let inputs = inputs.into_seeded(model.graph().is_random());
        check(&model, &inputs, Precision::of(&options)?, |model| {
            self.repeat.run(&progress::compile(model, &options)?, options.device, &inputs)
        })
    }
}

/// That of the operands of f32 products.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Precision {
    Full,
    Tf32,
}

impl Precision {
    fn of(options: &Options) -> Result<Self> {
        let target = || options.device.naming(|| Ok(Processor::open(options.into())?.target()));
        let rounds = options.tf32 && matches!(target()?, Target::Cuda { sm: FIRST_MATRIX_SM.. });
        Ok(if rounds { Self::Tf32 } else { Self::Full })
    }
}

/// Compares what `compiled` gives for a model with the interpreter's outputs.
fn check(
    model: &Model,
    inputs: &Tensors,
    precision: Precision,
    compiled: impl Fn(&Model) -> Result<Tensors>,
) -> Result<String> {
    // For each output, its error or how it diverges.
    let verdicts = |model: &Model| -> Result<Vec<_>> {
        let (got, wanted) = (compiled(model)?, model.interpret(inputs)?);
        Ok(model
            .graph()
            .outputs()
            .map(|(name, _)| compare(&got[name], &wanted[name], precision))
            .collect())
    };
    let (graph, mut report) = (model.graph(), String::new());
    for ((name, output), verdict) in graph.outputs().zip(verdicts(model)?) {
        let difference = match verdict {
            Ok(error) => {
                let allowed = tolerance(graph.ty(output).dtype, precision);
                report += &format!("{name}: agrees, error {error:.1e}, allowed {allowed:.0e}\n");
                continue;
            }
            Err(difference) => difference,
        };
        let values = leading_to(graph, output);
        let traced = with_outputs(graph, &values).and_then(|traced| verdicts(&traced));
        let first = traced.map(|verdicts| {
            verdicts.into_iter().zip(values).find_map(|(verdict, at)| Some((verdict.err()?, at)))
        });
        let cause = match first {
            Ok(Some((how, value))) => {
                format!("the first value that diverges is {}: {how}", describe(graph, value))
            }
            Ok(None) => {
                "no value diverges when all are stored, so an optimisation is the cause".into()
            }
            Err(error) => format!("the values before it could not be traced: {error}"),
        };
        return Err(invalid!(
            "output `{name}` differs from the interpreter: {difference}\n{cause}"
        ));
    }
    Ok(report)
}

/// The error allowed, as a share of a tensor's largest finite magnitude.
fn tolerance(dtype: DType, precision: Precision) -> f64 {
    match dtype {
        DType::BF16 => 2e-2,
        DType::F16 => 2e-3,
        // TF32 has the fraction of f16.
        DType::F32 if precision == Precision::Tf32 => tolerance(DType::F16, precision),
        DType::F32 => 1e-4,
        DType::F64 => 1e-10,
        _ => 0.0,
    }
}

/// The largest error, or a description of the first element whose error is past the tolerance.
fn compare(got: &Tensor, wanted: &Tensor, precision: Precision) -> Result<f64, String> {
    if got.ty() != wanted.ty() {
        return Err(format!("expected {}, got {}", wanted.ty(), got.ty()));
    }
    let magnitudes = wanted.values().map(|value| value.as_f64().abs()).filter(|x| x.is_finite());
    let scale = Some(magnitudes.fold(0.0, f64::max)).filter(|&x| x > 0.0).unwrap_or(1.0);
    let (dtype, mut largest) = (wanted.dtype(), 0.0f64);
    for (offset, (a, b)) in got.values().zip(wanted.values()).enumerate() {
        if a == b || (a.as_f64().is_nan() && b.as_f64().is_nan()) {
            continue;
        }
        let error = (a.as_f64() - b.as_f64()).abs() / scale;
        if !(dtype.is_float() && error <= tolerance(dtype, precision)) {
            return Err(format!("at {:?} expected {b}, got {a}", position(offset, wanted.shape())));
        }
        largest = largest.max(error);
    }
    Ok(largest)
}

fn position(offset: usize, shape: &[usize]) -> Vec<usize> {
    let index = |axis: usize| offset / shape[axis + 1..].iter().product::<usize>() % shape[axis];
    (0..shape.len()).map(index).collect()
}

/// The computed values that `output` depends on, each after its operands, and then `output`.
fn leading_to(graph: &Graph, output: Value) -> Vec<Value> {
    let mut needed = std::collections::BTreeSet::from([output]);
    for id in graph.node_ids().rev() {
        if graph.results(id).any(|result| needed.contains(&result)) {
            needed.extend(graph.operands(id));
        }
    }
    needed.into_iter().filter(|value| !graph.operands(value.node).is_empty()).collect_vec()
}

/// The same graph with `values` for its outputs.
fn with_outputs(graph: &Graph, values: &[Value]) -> Result<Model> {
    let builder = Builder::new();
    let copy = |id, operands: &[_]| builder.add(graph.op(id).clone(), operands);
    let copies = builder.replay(graph, &builder.inputs_of(graph), copy)?;
    for (position, value) in values.iter().enumerate() {
        builder.output(&format!("traced value {position}"), copies[value]);
    }
    Model::from_graph(builder.finish()?)
}

fn describe(graph: &Graph, value: Value) -> String {
    let (op, ty) = (graph.op(value.node).name(), graph.ty(value));
    match graph.label(value) {
        Some(label) => format!("`{label}` ({op}, {ty})"),
        None => format!("node {} ({op}, {ty})", value.node.index()),
    }
}

#[cfg(test)]
mod tests {
    use gradfuse_ir::{Op, UnaryOp};

    use super::*;
    use crate::Type;

    fn vector(dtype: DType, values: &[f64]) -> Tensor {
        Tensor::from_values(dtype, &[values.len()], values.iter().copied()).unwrap()
    }

    #[test]
    fn names_the_first_value_that_a_faulty_compiler_gets_wrong() {
        let builder = Builder::new();
        let x = builder.input("x", Type::new(DType::F32, [2]));
        builder.output("y", ((x * 2.0).labelled("doubled").tanh().labelled("bent") + x).exp());
        let model = Model::from_graph(builder.finish().unwrap()).unwrap();
        let inputs = Tensors::from([("x".into(), vector(DType::F32, &[0.0, 0.5]))]);
        let erf_for_tanh = |model: &Model| {
            let graph = model.graph();
            let faulty = graph.rebuild(|builder, id, operands| match graph.op(id) {
                Op::Unary(UnaryOp::Tanh) => Ok(vec![operands[0].erf()]),
                op => builder.add(op.clone(), operands),
            });
            gradfuse_ir::interpret(&faulty?, &inputs)
        };
        let message =
            check(&model, &inputs, Precision::Full, erf_for_tanh).unwrap_err().to_string();
        assert!(message.starts_with("output `y` differs"), "{message}");
        assert!(message.contains("diverges is `bent` (tanh, f32[2]): at [1]"), "{message}");
    }

    #[test]
    fn non_finite_values_must_match_and_do_not_widen_the_tolerance() {
        let (inf, nan) = (f64::INFINITY, f64::NAN);
        let agrees = |got: [f64; 3]| {
            let wanted = vector(DType::F32, &[100.0, inf, nan]);
            compare(&vector(DType::F32, &got), &wanted, Precision::Full).is_ok()
        };
        assert!(agrees([100.005, inf, -nan]));
        assert!(!agrees([100.02, inf, nan]));
        assert!(!agrees([nan, inf, nan]));
        assert!(!agrees([100.0, -inf, nan]));
        assert!(!agrees([100.0, inf, 0.0]));
    }

    #[test]
    fn integers_must_be_equal_even_where_floats_could_not_tell() {
        let large = |n: i64| Tensor::from_values(DType::I64, &[], [(1 << 60) + n]).unwrap();
        assert!(compare(&large(0), &large(0), Precision::Full).is_ok());
        assert!(compare(&large(1), &large(0), Precision::Full).is_err());
    }
}
