//! PTX for the kernels of the other tests, and for what only a GPU has.

use std::process::Command;

use gradfuse_codegen::assembly;
use gradfuse_ir::kernel::{Expression, Kernel, Space, Statement};
use gradfuse_ir::{BinaryOp, DType, Error, Target};
use strum::IntoEnumIterator;

use crate::sketch::{INDEX, Sketch, vector};
use crate::{control, elementwise, lanes, math, memory};

/// Passes a value through shared memory and across the warp.
fn exchange(dtype: DType, elements: u32) -> Kernel {
    let (mut sketch, ty) = (Sketch::new(), vector(dtype, 1));
    let shared = sketch.memory(dtype, Space::Local { elements });
    let (value, thread) = (sketch.take(ty), sketch.define(INDEX, Expression::Thread));
    sketch.store(shared, thread, value);
    sketch.push(Statement::Barrier);
    let worker = sketch.define(INDEX, Expression::Worker);
    let loaded = sketch.load(shared, worker, 1);
    let exchanged = sketch.define(ty, Expression::WarpExchange(loaded, 16));
    sketch.give(exchanged);
    Kernel { threads: 64, ..sketch.kernel }
}

/// Multiplies a matrix in shared memory by part of its transpose.
fn matrix_product(dtype: DType) -> Kernel {
    let mut sketch = Sketch::new();
    let memory = sketch.memory(dtype, Space::Local { elements: 256 });
    let (row, thread) = (sketch.take(vector(dtype, 8)), sketch.define(INDEX, Expression::Thread));
    let offset = sketch.with(BinaryOp::Mul, thread, 8);
    sketch.store(memory, offset, row);
    sketch.push(Statement::Barrier);
    let [left, right] = [false, true].map(|transposed| {
        sketch.define(vector(dtype, 8), Expression::WarpLoad { memory, offset, transposed })
    });
    let right = sketch.define(vector(dtype, 4), Expression::Shuffle(vec![right], vec![0, 1, 4, 5]));
    let sums = sketch.define(vector(DType::F32, 4), Expression::Reinterpret(row));
    let sums = sketch.define(vector(DType::F32, 4), Expression::WarpMulAdd { left, right, sums });
    sketch.give(sums);
    Kernel { threads: 32, ..sketch.kernel }
}

fn ptx(sm: u32) -> String {
    let cases = control::cases().chain(elementwise::cases()).chain(lanes::cases());
    let cases = cases.chain(math::cases()).chain(memory::cases());
    // A GPU thread has only short vectors.
    let is_short = |kernel: &Kernel| kernel.registers.iter().filter(|it| it.lanes > 7).count() < 2;
    let kernels = cases.map(|case| case.kernel).filter(is_short);
    let kernels: Vec<_> = kernels.chain(DType::iter().map(|dtype| exchange(dtype, 64))).collect();
    assembly(&kernels, Target::Cuda { sm }).unwrap()
}

/// `variable` names a ptxas. Without one, only the text is checked.
fn assemble(variable: &str, sm: u32) {
    let ptx = ptx(sm);
    assert!(!ptx.contains(".extern"), "the PTX for sm_{sm} needs an outside symbol");
    let Some(ptxas) = std::env::var_os(variable) else {
        return eprintln!("{variable} is not set, so the PTX for sm_{sm} was not assembled");
    };
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("kernels.ptx"), ptx).unwrap();
    let mut command = Command::new(ptxas);
    let command = command.current_dir(&folder).args([&format!("-arch=sm_{sm}"), "kernels.ptx"]);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn the_old_ptxas_accepts_every_kernel() {
    assemble("PTXAS_OLD", 70);
}

#[test]
fn the_new_ptxas_accepts_every_kernel() {
    assemble("PTXAS_NEW", 120);
}

#[test]
fn a_barrier_separates_shared_stores_from_loads() {
    let ptx = assembly(&[exchange(DType::F32, 64)], Target::Cuda { sm: 80 }).unwrap();
    let steps =
        [".maxntid 64", "ld.global.nc", "st.shared", "bar.sync", "ld.shared", "shfl.sync.bfly"];
    assert!(steps.map(|step| ptx.find(step).expect(step)).is_sorted(), "{ptx}");
}

#[test]
fn an_unknown_gpu_gets_the_newest_known_one_below_it() {
    let ptx = assembly(&[exchange(DType::F32, 64)], Target::Cuda { sm: 99 }).unwrap();
    assert!(ptx.contains(".target sm_90"), "{ptx}");
}

#[test]
fn too_much_shared_memory_is_refused() {
    let error = assembly(&[exchange(DType::F32, 1 << 14)], Target::Cuda { sm: 80 }).unwrap_err();
    let message = "kernel_0: 65536 bytes of shared memory are past the limit of 49152";
    assert_eq!(error, Error::Limit(message.into()));
}

#[test]
fn too_many_arguments_are_refused() {
    let kernel = Kernel { sizes: 511, ..exchange(DType::F32, 64) };
    let error = assembly(&[kernel], Target::Cuda { sm: 80 }).unwrap_err();
    assert_eq!(error, Error::Limit("kernel_0: 513 arguments are past the limit of 512".into()));
}

#[test]
fn sixteen_bytes_move_in_one_access() {
    for dtype in DType::iter() {
        let mut sketch = Sketch::new();
        let value = sketch.take(vector(dtype, 16 / dtype.size() as u32));
        sketch.give(value);
        let ptx = assembly(&[sketch.kernel], Target::Cuda { sm: 80 }).unwrap();
        assert_eq!(["ld.global", "st.global"].map(|it| ptx.matches(it).count()), [1, 1], "{ptx}");
    }
}

#[test]
fn fragments_go_from_ldmatrix_to_mma_as_they_are() {
    for dtype in [DType::F16, DType::BF16] {
        let ptx = assembly(&[matrix_product(dtype)], Target::Cuda { sm: 80 }).unwrap();
        let mma = format!("mma.sync.aligned.m16n8k16.row.col.f32.{dtype}.{dtype}.f32");
        let steps = ["bar.sync", "m8n8.x4.shared.b16", "m8n8.x4.trans.shared.b16", &mma];
        assert!(steps.map(|step| ptx.find(step).expect(step)).is_sorted(), "{ptx}");
        assert!(!ptx.contains("prmt") && !ptx.contains("mov.b32"), "{ptx}");
    }
}

/// Reads elements by way of shared memory.
fn async_copy(dtype: DType, lanes: u32) -> Kernel {
    let mut sketch = Sketch::new();
    let [source, shared] = [Space::Argument { written: false }, Space::Local { elements: lanes }]
        .map(|space| sketch.memory(dtype, space));
    let (condition, thread) =
        (sketch.take(vector(DType::Bool, 1)), sketch.define(INDEX, Expression::Thread));
    sketch.push(Statement::AsyncCopy {
        to: (shared, thread),
        from: (source, thread),
        lanes,
        condition,
    });
    sketch.push(Statement::CommitCopies);
    sketch.push(Statement::AwaitCopies(0));
    let value = sketch.load(shared, thread, lanes);
    sketch.give(value);
    sketch.kernel
}

#[test]
fn a_load_stays_after_the_wait_for_its_copy() {
    for (lanes, copy) in [(2, "cp.async.ca"), (4, "cp.async.ca"), (8, "cp.async.cg")] {
        let ptx = assembly(&[async_copy(DType::F16, lanes)], Target::Cuda { sm: 80 }).unwrap();
        let steps = [copy, "cp.async.commit_group", "cp.async.wait_group", "ld.shared"];
        assert!(steps.map(|step| ptx.find(step).expect(step)).is_sorted(), "{ptx}");
    }
}

#[test]
fn async_copies_are_refused_before_sm_80_and_below_four_bytes() {
    let refusal = |lanes, sm| {
        assembly(&[async_copy(DType::F16, lanes)], Target::Cuda { sm }).unwrap_err().to_string()
    };
    assert_eq!(refusal(8, 75), "kernel_0: sm_75 has no asynchronous copies");
    assert_eq!(refusal(1, 80), "kernel_0: cp.async cannot copy 1 f16 to f16");
}

#[test]
fn matrix_instructions_are_refused_before_sm_80() {
    let error = assembly(&[matrix_product(DType::F16)], Target::Cuda { sm: 75 }).unwrap_err();
    assert_eq!(error.to_string(), "kernel_0: sm_75 has no matrix instructions for f16");
}
