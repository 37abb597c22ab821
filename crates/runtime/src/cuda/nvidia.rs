//! NVIDIA's driver, which is loaded when a card is first opened.
//!
//! Every unsafe call here relies on the same things: the context is current, and each handle came
//! from the driver and is destroyed once, after the stream has finished with it.
#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_void};
use std::time::Duration;
use std::{mem, ptr};

use cudarc::driver::result::{
    self, DriverError, device, event, graph, module, primary_ctx, stream,
};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUjit_option, CUresult};
use gradfuse_ir::{Error, Result, invalid};

use super::driver::{Address, Command, Driver, Handle, Ptx, Stream, Traffic};
use super::parallel::map_in_threads;

/// The first with every function that is used here. Asking an older one for any would panic.
const OLDEST_VERSION: i32 = 11040;

const LOG_BYTES: usize = 4096;

pub(super) struct Nvidia {
    device: sys::CUdevice,
    sm: u32,
    /// The primary context, which other libraries in the process share.
    context: sys::CUcontext,
    /// This and the events are null until they have been made.
    stream: sys::CUstream,
    events: [sys::CUevent; 2],
    loaded: HashMap<Handle, Loaded>,
    loads: usize,
}

/// One program's modules, and the functions of all in order.
#[derive(Default)]
struct Loaded {
    modules: Vec<Handle>,
    functions: Vec<Handle>,
}

// SAFETY: the driver's handles may be used from any thread on which their context is current.
unsafe impl Send for Nvidia {}

type Status<T = ()> = Result<T, DriverError>;

impl Nvidia {
    pub fn open(number: usize) -> Result<Self> {
        check_driver()?;
        let count = match result::init().and_then(|()| device::get_count()) {
            Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) => 0,
            count => count.map_err(failure("starting the driver"))? as usize,
        };
        if number >= count {
            return Err(Error::Unsupported(match count {
                0 => "the NVIDIA driver finds no GPU".into(),
                _ => format!("there is no GPU {number}: the last one is cuda:{}", count - 1),
            }));
        }
        let mut card = Self::retain(number as i32).map_err(failure("opening the GPU"))?;
        card.call("opening the GPU", |card| {
            card.stream = stream::create(stream::StreamKind::NonBlocking)?;
            for slot in &mut card.events {
                *slot = event::create(sys::CUevent_flags::CU_EVENT_DEFAULT)?;
            }
            Ok(())
        })?;
        Ok(card)
    }

    fn retain(number: i32) -> Status<Self> {
        let device = device::get(number)?;
        // SAFETY: the device is the driver's own.
        let (major, minor, context) = unsafe {
            (
                device::get_attribute(
                    device,
                    Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                )?,
                device::get_attribute(
                    device,
                    Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                )?,
                primary_ctx::retain(device)?,
            )
        };
        let (stream, events) = (ptr::null_mut(), [ptr::null_mut(); 2]);
        let sm = (10 * major + minor) as u32;
        Ok(Self { device, sm, context, stream, events, loaded: HashMap::new(), loads: 0 })
    }

    fn call<T>(&mut self, action: &str, work: impl FnOnce(&mut Self) -> Status<T>) -> Result<T> {
        in_context(self.context, action, || work(self))
    }

    /// A failure here is one of an earlier kernel. The driver repeats it to every later call, so
    /// it is not lost.
    fn destroy(&mut self, destroy: impl FnOnce() -> Status) {
        _ = self.call("cleaning up", |card| card.wait().and(destroy()));
    }

    fn wait(&self) -> Status {
        // SAFETY: see the top of the file.
        unsafe { stream::synchronize(self.stream) }
    }

    fn enqueue(&self, command: &Command) -> Status {
        match *command {
            // SAFETY: the range lies in the run's workspace.
            Command::Fill { address, length, byte } => unsafe {
                result::memset_d8_async(address, byte, length, self.stream)
            },
            Command::Launch { module, kernel, blocks, threads, ref arguments, .. } => {
                let address = |argument| ptr::from_ref::<u64>(argument).cast_mut().cast();
                let mut pointers: Vec<_> = arguments.iter().map(address).collect();
                let (function, grid, block) = (
                    pointer(self.loaded[&module].functions[kernel]),
                    (blocks, 1, 1),
                    (threads, 1, 1),
                );
                // SAFETY: each of the kernel's parameters has 8 bytes, which the driver only reads
                // and has copied on return. The buffers have the sizes that the plan asks for.
                unsafe {
                    result::launch_kernel(function, grid, block, 0, self.stream, &mut pointers)
                }
            }
        }
    }
}

impl Driver for Nvidia {
    fn sm(&self) -> u32 {
        self.sm
    }

    fn l2_bytes(&mut self) -> Result<usize> {
        let attribute = Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE;
        // SAFETY: the device is the driver's own.
        let bytes = unsafe { device::get_attribute(self.device, attribute) };
        Ok(bytes.map_err(failure("asking for the size of L2"))? as usize)
    }

    fn swap_stream(&mut self, stream: Stream) -> Stream {
        handle(mem::replace(&mut self.stream, pointer(Handle(stream)))).0
    }

    fn stream(&self) -> Stream {
        handle(self.stream).0
    }

    fn wait_for_stream(&mut self) -> Result<()> {
        self.call("running the kernels", |card| card.wait())
    }

    fn wait_for_device(&mut self) -> Result<()> {
        self.call("running the kernels", |_| result::ctx::synchronize())
    }

    fn is_capturing(&mut self, stream: Stream) -> Result<bool> {
        // SAFETY: the caller's stream is one of this context's.
        let status = self.call("asking for the stream's state", |_| unsafe {
            stream::is_capturing(pointer(Handle(stream)))
        })?;
        Ok(status != sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
    }

    fn load(&mut self, modules: &[Ptx]) -> Result<Handle> {
        let context = handle(self.context);
        let (mut loaded, mut outcome) = (Loaded::default(), Ok(()));
        for module in map_in_threads(modules, |ptx| load_module(context, ptx)) {
            match module {
                Ok((module, functions)) => {
                    loaded.modules.push(module);
                    loaded.functions.extend(functions);
                }
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        self.loads += 1;
        let all = Handle(self.loads);
        self.loaded.insert(all, loaded);
        outcome.map(|()| all).inspect_err(|_| self.unload(all))
    }

    fn unload(&mut self, all: Handle) {
        for module in self.loaded.remove(&all).unwrap_or_default().modules {
            // SAFETY: see the top of the file.
            self.destroy(|| unsafe { module::unload(pointer(module)) });
        }
    }

    fn allocate(&mut self, bytes: usize) -> Result<Option<Address>> {
        // SAFETY: kernels write the memory before anything reads it.
        self.call("allocating", |_| match unsafe { result::malloc_sync(bytes) } {
            Err(DriverError(CUresult::CUDA_ERROR_OUT_OF_MEMORY)) => Ok(None),
            other => other.map(Some),
        })
    }

    fn free(&mut self, address: Address) {
        // SAFETY: see the top of the file.
        self.destroy(|| unsafe { result::free_sync(address) });
    }

    fn upload(&mut self, to: Address, bytes: &[u8]) -> Result<()> {
        self.call("copying to the GPU", |card| {
            // SAFETY: the allocation has room, and the copy ends before `bytes` is given back.
            unsafe { result::memcpy_htod_async(to, bytes, card.stream) }.and_then(|()| card.wait())
        })
    }

    fn download(&mut self, from: Address, bytes: &mut [u8]) -> Result<()> {
        self.call("running the kernels and copying their results", |card| {
            // SAFETY: as for `upload`.
            unsafe { result::memcpy_dtoh_async(bytes, from, card.stream) }
                .and_then(|()| card.wait())
        })
    }

    fn submit(&mut self, command: &Command) -> Result<Option<Traffic>> {
        self.call("launching a kernel", |card| card.enqueue(command)).map(|()| None)
    }

    fn record(&mut self, commands: &[Command]) -> Result<Handle> {
        // The default mode would forbid other threads to allocate meanwhile.
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: see the top of the file. The capture ends even if a command fails.
        self.call("recording a CUDA graph", |card| unsafe {
            stream::begin_capture(card.stream, mode)?;
            let enqueued = commands.iter().try_for_each(|command| card.enqueue(command));
            let captured = stream::end_capture(card.stream)
                .map_err(|error| enqueued.err().unwrap_or(error))?;
            let executable = enqueued
                .and_then(|()| graph::instantiate(captured, sys::CUgraphInstantiate_flags_enum(0)));
            graph::destroy(captured).and(executable).map(handle)
        })
    }

    fn replay(&mut self, recording: Handle) -> Result<()> {
        // SAFETY: a recording is replayed only for a run that owns the very addresses in it.
        self.call("launching a CUDA graph", |card| unsafe {
            graph::launch(pointer(recording), card.stream)
        })
    }

    fn discard(&mut self, recording: Handle) {
        // SAFETY: see the top of the file.
        self.destroy(|| unsafe { graph::exec_destroy(pointer(recording)) });
    }

    fn start_timer(&mut self) -> Result<()> {
        // SAFETY: see the top of the file.
        self.call("timing", |card| unsafe { event::record(card.events[0], card.stream) })
    }

    fn stop_timer(&mut self) -> Result<Option<Duration>> {
        let [start, stop] = self.events;
        // SAFETY: see the top of the file.
        let milliseconds = self.call("running the kernels", |card| unsafe {
            event::record(stop, card.stream)?;
            event::synchronize(stop)?;
            event::elapsed(start, stop)
        })?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).ok())
    }
}

impl Drop for Nvidia {
    fn drop(&mut self) {
        let (stream, events) = (self.stream, self.events);
        if !stream.is_null() {
            // SAFETY: see the top of the file.
            self.destroy(|| unsafe {
                events.into_iter().filter(|it| !it.is_null()).for_each(|it| _ = event::destroy(it));
                stream::destroy(stream)
            });
        }
        // SAFETY: this undoes the one retain, and nothing uses the context after it.
        _ = unsafe { primary_ctx::release(self.device) };
    }
}

/// Runs `work` in a card's context, and gives the thread its own back.
fn in_context<T>(
    context: sys::CUcontext,
    action: &str,
    work: impl FnOnce() -> Status<T>,
) -> Result<T> {
    // SAFETY: the context is retained.
    unsafe { sys::cuCtxPushCurrent_v2(context) }.result().map_err(failure(action))?;
    let outcome = work();
    // SAFETY: this pops what was pushed above.
    let popped = unsafe { sys::cuCtxPopCurrent_v2(&mut ptr::null_mut()) }.result();
    outcome.and_then(|value| popped.map(|()| value)).map_err(failure(action))
}

/// Gives the module and its functions. The driver assembles the PTX on this thread.
fn load_module(context: Handle, Ptx { text, names }: &Ptx) -> Result<(Handle, Vec<Handle>)> {
    let terminated = |text: &str| CString::new(text).map_err(|error| invalid!("PTX: {error}"));
    let text = terminated(text)?;
    let names = names.iter().map(|name| terminated(name)).collect::<Result<Vec<_>>>()?;
    let mut log = [0u8; LOG_BYTES];
    let mut options =
        [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values: [*mut c_void; 2] =
        [log.as_mut_ptr().cast(), ptr::without_provenance_mut(LOG_BYTES)];
    // SAFETY: the text ends with a NUL, and the log has the size that is given with it.
    let loaded = in_context(pointer(context), "loading the kernels", || unsafe {
        let (mut loaded, options, values) =
            (ptr::null_mut(), options.as_mut_ptr(), values.as_mut_ptr());
        sys::cuModuleLoadDataEx(&mut loaded, text.as_ptr().cast(), 2, options, values).result()?;
        let functions = names.into_iter().map(|it| module::get_function(loaded, it).map(handle));
        let functions =
            functions.collect::<Status<_>>().inspect_err(|_| _ = module::unload(loaded))?;
        Ok((handle(loaded), functions))
    });
    loaded.map_err(|error| match CStr::from_bytes_until_nul(&log) {
        Ok(log) if !log.is_empty() => invalid!("{error}\n{}", log.to_string_lossy()),
        _ => error,
    })
}

fn check_driver() -> Result<()> {
    // SAFETY: loading the system's driver runs its initialisers, which are trusted.
    if !unsafe { sys::is_culib_present() } {
        return Err(Error::Unsupported(
            "no NVIDIA driver is installed: libcuda.so.1 was not found".into(),
        ));
    }
    let mut version = 0;
    // SAFETY: every driver has this function, and it needs no set-up.
    unsafe { sys::cuDriverGetVersion(&mut version) }
        .result()
        .map_err(failure("starting the driver"))?;
    let spelled = |version: i32| format!("{}.{}", version / 1000, version % 1000 / 10);
    if version < OLDEST_VERSION {
        let (version, oldest) = (spelled(version), spelled(OLDEST_VERSION));
        return Err(Error::Unsupported(format!(
            "the NVIDIA driver is too old: it has CUDA {version}, and {oldest} or later is needed"
        )));
    }
    Ok(())
}

fn failure(action: &str) -> impl Fn(DriverError) -> Error {
    move |error| match error.0 {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
            Error::Limit(format!("{action}: the GPU is out of memory"))
        }
        CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION => {
            Error::Unsupported(format!("{action}: the NVIDIA driver is too old for this GPU's PTX"))
        }
        CUresult::CUDA_ERROR_STUB_LIBRARY => Error::Unsupported(
            "no NVIDIA driver is installed: libcuda is the toolkit's stub".into(),
        ),
        code => {
            let meaning = error.error_string().unwrap_or_default().to_string_lossy();
            invalid!("{action}: {meaning} ({code:?})")
        }
    }
}

fn handle<T>(object: *mut T) -> Handle {
    Handle(object.expose_provenance())
}

fn pointer<T>(handle: Handle) -> *mut T {
    ptr::with_exposed_provenance_mut(handle.0)
}
