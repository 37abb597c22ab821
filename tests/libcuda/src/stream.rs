//! Streams, their capture into graphs, and events.

use std::mem;
use std::sync::Arc;
use std::thread::{self, ThreadId};

use gradfuse_ptx_sim::{Device, Error};

use crate::context::Context;
use crate::status::*;
use crate::table::Handle;
use crate::{COPY_MS, KERNEL_MS};

const MOST_BLOCKS: u32 = i32::MAX as u32;
const MOST_THREADS: u32 = 1024;
const MOST_PARAMETER_BYTES: usize = 4096;

pub type Transfer = dyn Fn(&mut Device) -> std::result::Result<(), Error> + Send + Sync;

#[derive(Clone)]
pub enum Work {
    /// To or from pageable host memory, which is not touched until the stream gets here.
    Copy(Arc<Transfer>),
    Fill {
        address: u64,
        length: usize,
        byte: u8,
    },
    Launch {
        function: Handle,
        blocks: u32,
        threads: u32,
        arguments: Vec<u64>,
    },
    Record(Handle),
}

#[derive(Default)]
pub struct Stream {
    pending: Vec<Work>,
    capture: Option<Capture>,
}

struct Capture {
    thread: ThreadId,
    /// `None` once a forbidden call has invalidated it.
    work: Option<Vec<Work>>,
}

#[derive(Clone, Copy)]
pub enum Event {
    Fresh,
    Pending { stream: Handle },
    Reached { clock_ms: f64 },
}

impl Context {
    pub fn enqueue(&mut self, stream: Handle, work: Work) -> Result {
        match work {
            Work::Copy(_) => self.forbid_in_capture()?,
            Work::Fill { address, length, .. } => self.require_allocated(address, length)?,
            Work::Launch { function, blocks, threads, ref arguments } => {
                self.functions.get(function)?;
                let fits = (1..=MOST_BLOCKS).contains(&blocks)
                    && (1..=MOST_THREADS).contains(&threads)
                    && size_of_val(&arguments[..]) <= MOST_PARAMETER_BYTES;
                require(fits, INVALID_VALUE, "a launch must be within limits, and not empty")?;
            }
            Work::Record(event) => {
                self.forbid_in_capture()?;
                *self.events.get(event)? = Event::Pending { stream };
            }
        }
        let stream = self.streams.get(stream)?;
        match &mut stream.capture {
            None => stream.pending.push(work),
            Some(capture) => capture.work.as_mut().ok_or_else(invalidated)?.push(work),
        }
        Ok(())
    }

    pub fn synchronize(&mut self, stream: Handle) -> Result {
        self.forbid_in_capture()?;
        let pending = mem::take(&mut self.streams.get(stream)?.pending);
        let outcome = pending.into_iter().try_for_each(|work| self.execute(work));
        outcome.inspect_err(|_| self.fault = Some(ILLEGAL_ADDRESS))
    }

    fn execute(&mut self, work: Work) -> Result {
        let (outcome, milliseconds) = match work {
            Work::Copy(transfer) => (transfer(&mut self.device), COPY_MS),
            Work::Fill { address, length, byte } => (self.device.fill(address, length, byte), 0.0),
            Work::Launch { function, blocks, threads, arguments } => {
                let kernel = &self.functions.get(function)?.kernel;
                (self.device.launch(kernel, blocks, threads, &arguments).map(drop), KERNEL_MS)
            }
            Work::Record(event) => {
                *self.events.get(event)? = Event::Reached { clock_ms: self.clock_ms };
                (Ok(()), 0.0)
            }
        };
        self.clock_ms += milliseconds;
        outcome.map_err(|fault| Refusal::Misuse(ILLEGAL_ADDRESS, fault.to_string()))
    }

    /// Nothing may be destroyed while a stream might still use it.
    pub fn require_idle(&mut self) -> Result {
        self.forbid_in_capture()?;
        let is_idle = self.streams.0.values().all(|stream| stream.pending.is_empty());
        require(is_idle, ILLEGAL_STATE, "the streams must have finished")
    }

    pub fn begin_capture(&mut self, stream: Handle) -> Result {
        let capture = &mut self.streams.get(stream)?.capture;
        require(capture.is_none(), ILLEGAL_STATE, "captures must not nest")?;
        *capture = Some(Capture { thread: thread::current().id(), work: Some(Vec::new()) });
        Ok(())
    }

    /// NONE, ACTIVE or INVALIDATED.
    pub fn capture_status(&mut self, stream: Handle) -> Result<u32> {
        let capture = self.streams.get(stream)?.capture.as_ref();
        Ok(capture.map_or(0, |capture| if capture.work.is_some() { 1 } else { 2 }))
    }

    pub fn end_capture(&mut self, stream: Handle) -> Result<Handle> {
        let Some(capture) = self.streams.get(stream)?.capture.take() else {
            return Err(Refusal::Misuse(ILLEGAL_STATE, "a capture must have begun".into()));
        };
        let is_own = capture.thread == thread::current().id();
        require(is_own, CAPTURE_WRONG_THREAD, "a capture must end on the thread that began it")?;
        Ok(self.graphs.add(capture.work.ok_or_else(invalidated)?))
    }

    pub fn abandon_captures(&mut self) {
        self.streams.0.values_mut().for_each(|stream| stream.capture = None);
    }

    /// A call that a graph cannot hold fails, and invalidates the capture.
    pub fn forbid_in_capture(&mut self) -> Result {
        let captures = self.streams.0.values_mut().filter_map(|stream| stream.capture.as_mut());
        let spoiled = captures.map(|capture| capture.work = None).count();
        require(spoiled == 0, CAPTURE_UNSUPPORTED, "this call must not be made during a capture")
    }

    pub fn launch_graph(&mut self, executable: Handle, stream: Handle) -> Result {
        self.forbid_in_capture()?;
        let graph = self.executables.get(executable)?.clone();
        graph.into_iter().try_for_each(|work| self.enqueue(stream, work))
    }

    pub fn wait_for(&mut self, event: Handle) -> Result {
        match *self.events.get(event)? {
            Event::Pending { stream } => self.synchronize(stream),
            Event::Fresh | Event::Reached { .. } => Ok(()),
        }
    }

    pub fn elapsed_ms(&mut self, start: Handle, end: Handle) -> Result<f32> {
        let mut clock_ms = |event| match *self.events.get(event)? {
            Event::Reached { clock_ms } => Ok(clock_ms),
            Event::Pending { .. } => Err(Refusal::Misuse(NOT_READY, "wait for the event".into())),
            Event::Fresh => Err(Refusal::Misuse(INVALID_HANDLE, "record the event".into())),
        };
        Ok((clock_ms(end)? - clock_ms(start)?) as f32)
    }
}

fn invalidated() -> Refusal {
    Refusal::Failure(CAPTURE_INVALIDATED)
}
