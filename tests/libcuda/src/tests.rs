//! Each rule catches a caller that breaks it.

use std::thread;

use crate::KERNEL_MS;
use crate::context::Context;
use crate::driver::Driver;
use crate::machine::Machine;
use crate::status::*;
use crate::stream::{Event, Work};
use crate::table::Handle;

const STORE_SEVEN: &str = ".version 7.0
.target sm_80
.address_size 64
.visible .entry store(.param .u64 to)
{
    .reg .b32 %r<2>;
    .reg .b64 %rd<2>;
    ld.param.b64 %rd1, [to];
    mov.b32 %r1, 7;
    st.global.b32 [%rd1], %r1;
    ret;
}
";

fn machine() -> Machine {
    Machine {
        sms: vec![80, 70],
        version: 12090,
        memory_bytes: 1024,
        failing: None,
        spared_calls: 0,
    }
}

#[track_caller]
fn assert_misuse<T>(outcome: Result<T>, wanted: Status) {
    let refusal = outcome.err();
    assert!(matches!(refusal, Some(Refusal::Misuse(got, _)) if got == wanted), "{refusal:?}");
}

struct Bench {
    context: Context,
    stream: Handle,
    module: Handle,
    function: Handle,
    address: u64,
}

impl Bench {
    fn new() -> Self {
        let mut context = Context::new(80, &machine());
        let (stream, module) = (context.streams.add(<_>::default()), context.load(STORE_SEVEN));
        let module = module.unwrap();
        let (function, address) = (context.function(module, "store"), context.allocate(4));
        Self { context, stream, module, function: function.unwrap(), address: address.unwrap() }
    }

    fn launch(&mut self, blocks: u32, threads: u32) -> Result {
        let (function, arguments) = (self.function, vec![self.address]);
        self.context.enqueue(self.stream, Work::Launch { function, blocks, threads, arguments })
    }

    fn stored(&mut self) -> Option<u32> {
        let mut bytes = [0; 4];
        self.context.device.read(self.address, &mut bytes).ok().map(|()| u32::from_le_bytes(bytes))
    }
}

#[test]
fn a_context_must_be_retained_and_current_on_the_calling_thread() {
    let mut driver = Driver::new(machine());
    assert_misuse(driver.retain(0), NOT_INITIALIZED);
    driver.initialise(0).unwrap();
    assert_misuse(driver.retain(2), INVALID_DEVICE);
    let context = driver.retain(0).unwrap();
    assert_misuse(driver.current(), INVALID_CONTEXT);
    driver.push(context).unwrap();
    assert!(driver.current().is_ok());
    thread::scope(|scope| _ = scope.spawn(|| assert_misuse(driver.current(), INVALID_CONTEXT)));
    driver.pop().unwrap();
    driver.release(0).unwrap();
    assert_misuse(driver.push(context), INVALID_CONTEXT);
    assert_misuse(driver.release(0), INVALID_CONTEXT);
}

#[test]
fn work_waits_for_a_synchronisation_and_pins_what_it_uses() {
    let mut bench = Bench::new();
    bench.launch(1, 1).unwrap();
    assert_eq!(bench.stored(), None);
    assert_misuse(bench.context.free(bench.address), ILLEGAL_STATE);
    assert_misuse(bench.context.unload(bench.module), ILLEGAL_STATE);
    bench.context.synchronize(bench.stream).unwrap();
    assert_eq!(bench.stored(), Some(7));
}

#[test]
fn a_launch_must_be_within_limits() {
    for (blocks, threads) in [(0, 1), (1, 0), (1 << 31, 1), (1, 1025)] {
        assert_misuse(Bench::new().launch(blocks, threads), INVALID_VALUE);
    }
}

#[test]
fn handles_are_freed_once_and_leaks_show() {
    let mut bench = Bench::new();
    bench.context.free(bench.address).unwrap();
    assert_misuse(bench.context.free(bench.address), INVALID_VALUE);
    bench.context.unload(bench.module).unwrap();
    assert_misuse(bench.context.unload(bench.module), INVALID_HANDLE);
    assert_misuse(bench.launch(1, 1), INVALID_HANDLE);
    assert_misuse(bench.context.end(), ILLEGAL_STATE);
}

#[test]
fn a_capture_runs_nothing_and_its_graph_outlives_no_memory() {
    let mut bench = Bench::new();
    bench.context.begin_capture(bench.stream).unwrap();
    assert_misuse(bench.context.begin_capture(bench.stream), ILLEGAL_STATE);
    bench.launch(1, 1).unwrap();
    let graph = bench.context.end_capture(bench.stream).unwrap();
    bench.context.synchronize(bench.stream).unwrap();
    assert_eq!(bench.stored(), None);

    let Bench { mut context, stream, address, .. } = bench;
    assert_misuse(context.launch_graph(graph, stream), INVALID_HANDLE);
    let executable = context.executables.add(context.graphs.remove(graph).unwrap());
    context.free(address).unwrap();
    context.launch_graph(executable, stream).unwrap();
    assert_misuse(context.synchronize(stream), ILLEGAL_ADDRESS);
    assert_eq!(context.fault, Some(ILLEGAL_ADDRESS));
}

#[test]
fn a_forbidden_call_invalidates_a_capture() {
    let Bench { mut context, stream, .. } = Bench::new();
    context.begin_capture(stream).unwrap();
    assert_misuse(context.allocate(4), CAPTURE_UNSUPPORTED);
    assert_misuse(context.synchronize(stream), CAPTURE_UNSUPPORTED);
    assert!(matches!(context.end_capture(stream), Err(Refusal::Failure(CAPTURE_INVALIDATED))));
}

#[test]
fn events_must_be_recorded_and_reached() {
    let mut bench = Bench::new();
    let [start, end] = [Event::Fresh; 2].map(|event| bench.context.events.add(event));
    assert_misuse(bench.context.elapsed_ms(start, end), INVALID_HANDLE);
    bench.context.enqueue(bench.stream, Work::Record(start)).unwrap();
    bench.launch(1, 1).unwrap();
    bench.context.enqueue(bench.stream, Work::Record(end)).unwrap();
    assert_misuse(bench.context.elapsed_ms(start, end), NOT_READY);
    bench.context.wait_for(end).unwrap();
    assert_eq!(bench.context.elapsed_ms(start, end).unwrap(), KERNEL_MS as f32);
}

#[test]
fn ptx_must_not_be_for_a_newer_device() {
    assert_misuse(Context::new(70, &machine()).load(STORE_SEVEN), INVALID_PTX);
}
