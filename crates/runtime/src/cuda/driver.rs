//! All that the runtime asks of a GPU.

use std::time::Duration;

use gradfuse_ir::Result;

pub type Address = u64;

/// The handle of a CUDA stream.
pub type Stream = usize;

/// A program's loaded modules or a recording, by a number that the driver chooses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handle(pub usize);

/// A module's text, and the names of its kernels.
#[cfg_attr(not(any(feature = "cuda", feature = "cuda-sim")), expect(dead_code))]
pub struct Ptx<'t> {
    pub text: &'t str,
    pub names: Vec<String>,
}

/// Work for the device's stream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command {
    Fill {
        address: Address,
        length: usize,
        byte: u8,
    },
    Launch {
        module: Handle,
        kernel: usize,
        blocks: u32,
        threads: u32,
        arguments: Vec<u64>,
        /// One for each of the first arguments, which are the pointers.
        extents: Vec<Extent>,
    },
}

/// What a pointer may reach. Only a simulator can hold a kernel to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    pub bytes: usize,
    /// Whatever is there was left by another buffer or an earlier run.
    pub is_stale: bool,
}

/// The simulator's counts for a launch. Those of memory are summed over the instructions of all
/// warps, with no cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Loaded from global memory, or stored there.
    pub bytes: u64,
    /// Of 32 bytes each.
    pub sectors: u64,
    /// The replays that shared memory takes because threads want different words of a bank.
    pub bank_conflicts: u64,
    /// The most barriers that any one block passes.
    pub barriers: u64,
}

/// One device and one stream, on which everything takes effect in the order of the calls.
pub trait Driver: Send {
    fn sm(&self) -> u32;
    fn l2_bytes(&mut self) -> Result<usize>;

    /// Takes another stream for the calls that follow, and gives the one before.
    fn swap_stream(&mut self, stream: Stream) -> Stream;
    fn stream(&self) -> Stream;
    fn wait_for_stream(&mut self) -> Result<()>;
    fn wait_for_device(&mut self) -> Result<()>;
    /// Whether a caller is capturing this stream into a CUDA graph.
    fn is_capturing(&mut self, stream: Stream) -> Result<bool>;

    /// Loads all or none. The kernels are numbered through the modules, in the order of their names.
    fn load(&mut self, modules: &[Ptx]) -> Result<Handle>;
    fn unload(&mut self, module: Handle);

    /// `None` if the device has too little memory left.
    fn allocate(&mut self, bytes: usize) -> Result<Option<Address>>;
    fn free(&mut self, address: Address);
    fn upload(&mut self, to: Address, bytes: &[u8]) -> Result<()>;
    fn download(&mut self, from: Address, bytes: &mut [u8]) -> Result<()>;

    /// Only a simulator knows the traffic.
    fn submit(&mut self, command: &Command) -> Result<Option<Traffic>>;

    /// Makes a CUDA graph of the commands, and does not run it.
    fn record(&mut self, commands: &[Command]) -> Result<Handle>;
    fn replay(&mut self, recording: Handle) -> Result<()>;
    fn discard(&mut self, recording: Handle);

    fn start_timer(&mut self) -> Result<()>;
    /// Waits for the stream. A simulator has no time to give.
    fn stop_timer(&mut self) -> Result<Option<Duration>>;
}
