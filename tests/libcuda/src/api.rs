//! The exported functions. One that is not here cannot be called unnoticed: it fails to load.
//!
//! Handles are pointers in C, and have the same size here. A pointer to one value is an
//! `Option<&mut _>`, which C passes alike. The callers of the unsafe functions give pointers as the
//! driver API asks for them.
#![allow(unsafe_code, non_snake_case)]

use std::ffi::{CStr, c_char, c_void};
use std::fs::File;
use std::io::Write;
use std::mem::MaybeUninit;
use std::sync::{Arc, LazyLock, Mutex};
use std::{env, ptr, slice};

use crate::context::Context;
use crate::driver::Driver;
use crate::machine::Machine;
use crate::module::directive;
use crate::status::*;
use crate::stream::{Event, Transfer, Work};
use crate::table::Handle;
use crate::{L2_BYTES, MISUSE};

const L2_CACHE_SIZE: i32 = 38;
const COMPUTE_CAPABILITY_MAJOR: i32 = 75;
const COMPUTE_CAPABILITY_MINOR: i32 = 76;
const JIT_ERROR_LOG_BUFFER: u32 = 5;
const JIT_ERROR_LOG_BUFFER_SIZE_BYTES: u32 = 6;

type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

/// `line` is for the log. It starts with the function's name.
fn call(line: &str, body: impl FnOnce(&mut Driver) -> Result) -> Status {
    static DRIVER: LazyLock<Mutex<Driver>> =
        LazyLock::new(|| Mutex::new(Driver::new(Machine::from_environment())));
    static LOG: LazyLock<Option<File>> =
        LazyLock::new(|| env::var_os("STAND_IN_LOG").map(|path| File::create(path).unwrap()));

    let mut driver = DRIVER.lock().unwrap();
    if let Some(mut log) = LOG.as_ref() {
        log.write_all(format!("{line}\n").as_bytes()).unwrap();
    }
    let name = line.split(' ').next().unwrap_or_default();
    let outcome = match driver.machine.failing.clone() {
        Some((failing, _)) if failing == name && driver.machine.spared_calls > 0 => {
            driver.machine.spared_calls -= 1;
            body(&mut driver)
        }
        Some((failing, status)) if failing == name => {
            fail_as_asked(&mut driver, name, status);
            Err(Refusal::Failure(status))
        }
        _ => body(&mut driver),
    };
    match outcome {
        Ok(()) => SUCCESS,
        Err(Refusal::Failure(status)) => status,
        Err(Refusal::Misuse(status, rule)) => {
            eprintln!("{MISUSE} in {name}: {rule}");
            status
        }
    }
}

/// A wait fails when a kernel has faulted, and a failed end of capture still ends it.
fn fail_as_asked(driver: &mut Driver, name: &str, status: Status) {
    let Ok(context) = driver.current() else { return };
    match name {
        "cuStreamSynchronize" | "cuEventSynchronize" => context.fault = Some(status),
        "cuStreamEndCapture" => context.abandon_captures(),
        _ => {}
    }
}

fn in_context(line: &str, body: impl FnOnce(&mut Context) -> Result) -> Status {
    call(line, |driver| body(driver.current()?))
}

fn give<T>(out: Out<T>, value: T) -> Result {
    let given = out.map(|out| out.write(value));
    require(given.is_some(), INVALID_VALUE, "a result's pointer must not be null")
}

fn modelled(holds: bool) -> Result {
    require(holds, NOT_SUPPORTED, "the stand-in does not model these arguments")
}

#[unsafe(no_mangle)]
extern "C" fn cuGetErrorString(status: Status, text: Out<*const c_char>) -> Status {
    call("cuGetErrorString", |_| give(text, meaning(status).as_ptr()))
}

#[unsafe(no_mangle)]
extern "C" fn cuDriverGetVersion(version: Out<u32>) -> Status {
    call("cuDriverGetVersion", |driver| give(version, driver.machine.version))
}

#[unsafe(no_mangle)]
extern "C" fn cuInit(flags: u32) -> Status {
    call("cuInit", |driver| driver.initialise(flags))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetCount(count: Out<i32>) -> Status {
    call("cuDeviceGetCount", |driver| give(count, driver.sms()?.len() as i32))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGet(device: Out<i32>, number: i32) -> Status {
    call("cuDeviceGet", |driver| driver.sm(number).and_then(|_| give(device, number)))
}

#[unsafe(no_mangle)]
extern "C" fn cuDeviceGetAttribute(value: Out<u32>, attribute: i32, device: i32) -> Status {
    call("cuDeviceGetAttribute", |driver| match attribute {
        L2_CACHE_SIZE => driver.sm(device).and_then(|_| give(value, L2_BYTES)),
        COMPUTE_CAPABILITY_MAJOR => give(value, driver.sm(device)? / 10),
        COMPUTE_CAPABILITY_MINOR => give(value, driver.sm(device)? % 10),
        _ => modelled(false),
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRetain(context: Out<Handle>, device: i32) -> Status {
    let line = format!("cuDevicePrimaryCtxRetain {device}");
    call(&line, |driver| give(context, driver.retain(device)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuDevicePrimaryCtxRelease_v2(device: i32) -> Status {
    call("cuDevicePrimaryCtxRelease", |driver| driver.release(device))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPushCurrent_v2(context: Handle) -> Status {
    call("cuCtxPushCurrent", |driver| driver.push(context))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxPopCurrent_v2(popped: Out<Handle>) -> Status {
    call("cuCtxPopCurrent", |driver| {
        let context = driver.pop()?;
        popped.map_or(Ok(()), |popped| give(Some(popped), context))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(address: Out<u64>, bytes: usize) -> Status {
    in_context("cuMemAlloc", |context| give(address, context.allocate(bytes)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemFree_v2(address: u64) -> Status {
    in_context("cuMemFree", |context| context.free(address))
}

#[unsafe(no_mangle)]
extern "C" fn cuMemsetD8Async(address: u64, byte: u8, length: usize, stream: Handle) -> Status {
    let fill = Work::Fill { address, length, byte };
    in_context(&format!("cuMemsetD8Async {length}"), |context| context.enqueue(stream, fill))
}

fn copy(line: &str, address: u64, length: usize, stream: Handle, how: Arc<Transfer>) -> Status {
    in_context(line, |context| {
        context.require_allocated(address, length)?;
        context.enqueue(stream, Work::Copy(how))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyHtoDAsync_v2(
    to: u64,
    from: *const u8,
    length: usize,
    stream: Handle,
) -> Status {
    let from = from.expose_provenance();
    // SAFETY: the caller keeps the bytes until the stream has finished with them.
    let bytes =
        move || unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(from), length) };
    copy("cuMemcpyHtoDAsync", to, length, stream, Arc::new(move |it| it.write(to, bytes())))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemcpyDtoHAsync_v2(
    to: *mut u8,
    from: u64,
    length: usize,
    stream: Handle,
) -> Status {
    let to = to.expose_provenance();
    // SAFETY: the caller leaves the bytes alone until the stream has finished with them.
    let bytes =
        move || unsafe { slice::from_raw_parts_mut(ptr::with_exposed_provenance_mut(to), length) };
    copy("cuMemcpyDtoHAsync", from, length, stream, Arc::new(move |it| it.read(from, bytes())))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadDataEx(
    module: Out<Handle>,
    image: *const c_char,
    count: u32,
    options: *const u32,
    values: *const *mut c_char,
) -> Status {
    // SAFETY: PTX ends with a NUL.
    let ptx = unsafe { CStr::from_ptr(image) }.to_string_lossy();
    // SAFETY: both arrays have `count` elements.
    let options = (0..count as usize).map(|at| unsafe { (*options.add(at), *values.add(at)) });
    let value = |wanted| options.clone().find(|&(option, _)| option == wanted).map(|it| it.1);
    let (log, log_bytes) = (value(JIT_ERROR_LOG_BUFFER), value(JIT_ERROR_LOG_BUFFER_SIZE_BYTES));

    let line = format!("cuModuleLoadDataEx {}", directive(&ptx, ".target ").unwrap_or_default());
    let status = in_context(&line, |context| {
        modelled(count as usize == log.iter().chain(&log_bytes).count())?;
        require(log.is_some() == log_bytes.is_some(), INVALID_VALUE, "a log must have a size")?;
        give(module, context.load(&ptx)?)
    });
    let said = c"ptxas fatal : the stand-in refuses this PTX".to_bytes_with_nul();
    if let (INVALID_PTX, Some(log), Some(size)) = (status, log, log_bytes) {
        // SAFETY: the log has the size that came with it.
        unsafe { log.copy_from(said.as_ptr().cast(), said.len().min(size.addr())) };
    }
    status
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetFunction(
    function: Out<Handle>,
    module: Handle,
    name: *const c_char,
) -> Status {
    // SAFETY: the name ends with a NUL.
    let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
    in_context("cuModuleGetFunction", |context| give(function, context.function(module, &name)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuModuleUnload(module: Handle) -> Status {
    in_context("cuModuleUnload", |context| context.unload(module))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuLaunchKernel(
    function: Handle,
    blocks: u32,
    grid_y: u32,
    grid_z: u32,
    threads: u32,
    block_y: u32,
    block_z: u32,
    dynamic_shared_bytes: u32,
    stream: Handle,
    parameters: *const *const u64,
    extra: *const *const c_void,
) -> Status {
    in_context("cuLaunchKernel", |context| {
        let is_flat = [grid_y, grid_z, block_y, block_z] == [1; 4];
        modelled(is_flat && dynamic_shared_bytes == 0 && extra.is_null())?;
        let count = context.functions.get(function)?.kernel.parameter_count();
        let argument = |at| {
            require(!parameters.is_null(), INVALID_VALUE, "the parameters must be given")?;
            // SAFETY: the array has a pointer for each parameter, to a value of its size.
            let value = unsafe { (*parameters.add(at)).as_ref() }.copied();
            value.ok_or_else(|| Refusal::Misuse(INVALID_VALUE, "a parameter is null".into()))
        };
        let arguments = (0..count).map(argument).collect::<Result<_>>()?;
        context.enqueue(stream, Work::Launch { function, blocks, threads, arguments })
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamCreate(stream: Out<Handle>, flags: u32) -> Status {
    in_context("cuStreamCreate", |context| {
        require(flags <= 1, INVALID_VALUE, "the flags must be DEFAULT or NON_BLOCKING")?;
        give(stream, context.streams.add(Default::default()))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamSynchronize(stream: Handle) -> Status {
    in_context("cuStreamSynchronize", |context| context.synchronize(stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuCtxSynchronize() -> Status {
    in_context("cuCtxSynchronize", |context| {
        let streams: Vec<_> = context.streams.0.keys().copied().collect();
        streams.into_iter().try_for_each(|stream| context.synchronize(stream))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamDestroy_v2(stream: Handle) -> Status {
    in_context("cuStreamDestroy", |context| {
        context.require_idle()?;
        context.streams.remove(stream).map(drop)
    })
}

/// Every mode is held to the rules of the strictest.
#[unsafe(no_mangle)]
extern "C" fn cuStreamBeginCapture_v2(stream: Handle, mode: u32) -> Status {
    in_context("cuStreamBeginCapture", |context| {
        require(mode <= 2, INVALID_VALUE, "the mode must be GLOBAL, THREAD_LOCAL or RELAXED")?;
        context.begin_capture(stream)
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamIsCapturing(stream: Handle, status: Out<u32>) -> Status {
    in_context("cuStreamIsCapturing", |context| give(status, context.capture_status(stream)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuStreamEndCapture(stream: Handle, graph: Out<Handle>) -> Status {
    in_context("cuStreamEndCapture", |context| give(graph, context.end_capture(stream)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphInstantiateWithFlags(
    executable: Out<Handle>,
    graph: Handle,
    flags: u64,
) -> Status {
    in_context("cuGraphInstantiateWithFlags", |context| {
        modelled(flags == 0)?;
        let work = context.graphs.get(graph)?.clone();
        give(executable, context.executables.add(work))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphLaunch(executable: Handle, stream: Handle) -> Status {
    in_context("cuGraphLaunch", |context| context.launch_graph(executable, stream))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphDestroy(graph: Handle) -> Status {
    in_context("cuGraphDestroy", |context| context.graphs.remove(graph).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn cuGraphExecDestroy(executable: Handle) -> Status {
    in_context("cuGraphExecDestroy", |context| context.executables.remove(executable).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventCreate(event: Out<Handle>, flags: u32) -> Status {
    in_context("cuEventCreate", |context| {
        modelled(flags == 0)?;
        give(event, context.events.add(Event::Fresh))
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuEventRecord(event: Handle, stream: Handle) -> Status {
    in_context("cuEventRecord", |context| context.enqueue(stream, Work::Record(event)))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventSynchronize(event: Handle) -> Status {
    in_context("cuEventSynchronize", |context| context.wait_for(event))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventElapsedTime(milliseconds: Out<f32>, start: Handle, end: Handle) -> Status {
    in_context("cuEventElapsedTime", |context| give(milliseconds, context.elapsed_ms(start, end)?))
}

#[unsafe(no_mangle)]
extern "C" fn cuEventDestroy_v2(event: Handle) -> Status {
    in_context("cuEventDestroy", |context| context.events.remove(event).map(drop))
}
