//! Runs kernels, and compares what they give.

use gradfuse_ir::kernel::{Kernel, Space};
use gradfuse_ir::plan::{Buffer, BufferId, Launch, Plan, Storage};
use gradfuse_ir::{CpuLevel, DType, Dim, Scalar, Tensor, Tensors, Type};
use gradfuse_runtime::Threads;
use gradfuse_runtime::host::Program;

/// A scalar, part of a register, the registers of both levels, and several registers and a part.
pub const LANES: [u32; 5] = [1, 3, 8, 16, 35];

pub fn levels() -> impl Iterator<Item = CpuLevel> {
    CpuLevel::of_host().filter(|level| !level.has_vnni())
}

/// Loading fails if the code needs an outside symbol, so every test checks that too.
pub fn load(plan: Plan, kernels: &[Kernel], level: CpuLevel) -> Program {
    let objects = gradfuse_codegen::objects(kernels, level, &|| ()).unwrap();
    Program::load(plan, &objects, level, &Threads::new(1).unwrap()).unwrap()
}

pub struct Planner {
    pub plan: Plan,
}

impl Planner {
    pub fn new() -> Self {
        Self { plan: Plan::default() }
    }

    pub fn buffer(&mut self, dtype: DType, elements: impl Into<Dim>, storage: Storage) -> BufferId {
        self.plan.buffers.push(Buffer { dtype, elements: elements.into(), storage });
        BufferId(self.plan.buffers.len() as u32 - 1)
    }

    pub fn input(&mut self, name: &str, dtype: DType, length: impl Into<Dim>) -> BufferId {
        let (length, position) = (length.into(), self.plan.signature.inputs.len());
        self.plan.signature.inputs.push((name.into(), Type::new(dtype, [&length])));
        self.buffer(dtype, length, Storage::Input(position))
    }

    pub fn output(&mut self, name: &str, dtype: DType, length: impl Into<Dim>) -> BufferId {
        let (length, position) = (length.into(), self.plan.signature.outputs.len());
        self.plan.signature.outputs.push((name.into(), Type::new(dtype, [&length])));
        self.buffer(dtype, length, Storage::Output(position))
    }

    pub fn launch(
        &mut self,
        kernel: usize,
        buffers: &[BufferId],
        sizes: &[Dim],
        tasks: impl Into<Dim>,
    ) {
        let (buffers, sizes, tasks) = (buffers.to_vec(), sizes.to_vec(), tasks.into());
        let label = String::new();
        self.plan.launches.push(Launch {
            kernel,
            label,
            buffers,
            sizes,
            tasks,
            threads: 1,
            work: None,
        });
    }
}

/// One launch of a kernel, whose written arguments have the lengths of `expected`.
pub struct Case {
    pub name: String,
    pub kernel: Kernel,
    pub inputs: Vec<Tensor>,
    pub sizes: Vec<i64>,
    pub tasks: usize,
    pub expected: Vec<Tensor>,
}

impl Case {
    pub fn run(&self, level: CpuLevel) -> Vec<Tensor> {
        let (mut planner, mut inputs) = (Planner::new(), Tensors::new());
        let (mut given, mut expected) = (self.inputs.iter(), self.expected.iter());
        let mut buffers = Vec::new();
        for (position, memory) in self.kernel.memories.iter().enumerate() {
            let name = format!("{position:04}");
            buffers.push(match memory.space {
                Space::Argument { written: true } => {
                    planner.output(&name, memory.dtype, expected.next().unwrap().len())
                }
                Space::Argument { written: false } => {
                    let tensor = given.next().unwrap();
                    inputs.insert(name.clone(), tensor.clone());
                    planner.input(&name, memory.dtype, tensor.len())
                }
                Space::Local { .. } => continue,
            });
        }
        let sizes: Vec<_> = self.sizes.iter().map(|&size| size.into()).collect();
        planner.launch(0, &buffers, &sizes, self.tasks);
        let program = load(planner.plan, std::slice::from_ref(&self.kernel), level);
        program.run(&inputs, &Threads::new(1).unwrap()).unwrap().into_values().collect()
    }

    /// Every element has the expected bits, though any NaN stands for any other.
    pub fn check(&self) {
        for level in levels() {
            for (output, (got, expected)) in self.run(level).iter().zip(&self.expected).enumerate()
            {
                for (at, (got, expected)) in got.values().zip(expected.values()).enumerate() {
                    assert!(
                        got == expected || got.as_f64().is_nan() && expected.as_f64().is_nan(),
                        "{} at {level:?}: output {output} has {got} at {at}, not {expected}",
                        self.name
                    );
                }
            }
        }
    }
}

pub fn tensor<S: Into<Scalar>>(dtype: DType, values: impl IntoIterator<Item = S>) -> Tensor {
    let values: Vec<Scalar> = values.into_iter().map(Into::into).collect();
    Tensor::from_values(dtype, &[values.len()], values).unwrap()
}

/// Small integers with no short period. Every dtype but bool holds them and their sums exactly.
pub fn pattern(dtype: DType, length: usize) -> Tensor {
    let modulus = if dtype == DType::Bool { 2 } else { 251 };
    tensor(dtype, (0..length as i64).map(|n| (n * n / 7 + n) % modulus - modulus / 2))
}

pub fn elements(tensor: &Tensor) -> Vec<Scalar> {
    tensor.values().collect()
}

/// The values at which arithmetic and conversions go wrong, but no subnormal f32 or f64.
pub fn edge_values(dtype: DType) -> Vec<Scalar> {
    let integers = [0, 1, 2, 7, 257, 2049, 65520, (1 << 24) + 1, (1 << 31) - 1, 1 << 31, i64::MAX];
    let floats = [0.0, 0.3, 0.5, 2.5, 1e-7, 65504.0, 1e19, 3.4e38, f64::INFINITY, f64::NAN];
    let integers = integers.into_iter().flat_map(|n| [n, -n]).chain([i64::MIN]).map(Scalar::Int);
    let floats = floats.into_iter().flat_map(|x| [x, -x]).map(Scalar::Float);
    let mut values: Vec<_> = integers.chain(floats).map(|value| value.cast(dtype)).collect();
    values.sort();
    values.dedup();
    values
}
