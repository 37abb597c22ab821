//! Runs on the stream and in the memory of a caller, such as a framework with its own allocator.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use gradfuse_ir::{Error, Result, Shaped, ensure};

use super::driver::{Address, Stream};
use super::frame::Frame;
use super::program::{Program, start};
use super::tensor::{DeviceTensor, DeviceTensors};

/// What a caller must allocate for a run.
pub struct Needs {
    /// The shape of each output.
    pub outputs: Vec<Vec<usize>>,
    pub workspace_bytes: usize,
}

/// The addresses of what [`Needs`] asks for, and the stream to run on.
pub struct Borrowed<'a> {
    pub outputs: &'a [Address],
    pub workspace: Address,
    pub stream: Stream,
}

impl Program {
    pub(crate) fn has_used_borrowed_stream(&self) -> bool {
        self.has_used_borrowed_stream.load(Relaxed)
    }

    pub fn needs(&self, inputs: &BTreeMap<String, impl Shaped>) -> Result<Needs> {
        let layout = self.layout(self.plan().signature.bind(inputs)?)?;
        let outputs = layout.outputs.iter().map(|output| output.shape.clone()).collect();
        Ok(Needs { outputs, workspace_bytes: layout.workspace_bytes })
    }

    /// Waits for the kernels only if the graph has checks. It records no CUDA graph, since the
    /// caller may be capturing the stream into one of its own. A graph with checks is refused then,
    /// and leaves the capture whole.
    ///
    /// # Safety
    /// The stream must be one of this GPU's. The memory must be as large as [`Self::needs`] says,
    /// and serve nothing else until the stream has passed the run.
    #[allow(unsafe_code)]
    pub unsafe fn run_borrowed(&self, inputs: &DeviceTensors, borrowed: &Borrowed) -> Result<()> {
        let declared = &self.plan().signature.outputs;
        let (wanted, given) = (declared.len(), borrowed.outputs.len());
        ensure!(wanted == given, "expected memory for {wanted} outputs, got it for {given}");
        let layout = self.layout(self.plan().signature.bind(inputs)?)?;
        if !layout.failure_record.is_empty()
            && self.gpu().lock().driver.is_capturing(borrowed.stream)?
        {
            return Err(Error::Unsupported(
                "a graph with checks, such as CTC, waits to read them, which a CUDA graph cannot \
                 hold; call it outside the capture"
                    .into(),
            ));
        }
        let places = declared.iter().zip(&layout.outputs).zip(borrowed.outputs);
        // SAFETY: the caller promised it.
        let outputs = places.map(|(((_, ty), output), &address)| unsafe {
            DeviceTensor::borrowed(self.gpu(), ty.dtype, &output.shape, address)
        });
        let outputs = outputs.collect::<Result<_>>()?;
        let workspace = Some(self.gpu().borrow(borrowed.workspace, layout.workspace_bytes)?);
        if !self.has_used_borrowed_stream() {
            // The weights were prepared on our own stream.
            self.gpu().wait()?;
            self.has_used_borrowed_stream.store(true, Relaxed);
        }
        let frame = Frame { layout, outputs, workspace };
        self.execute_in(frame, inputs, Some(borrowed.stream), |commands, driver| {
            start(commands, None, driver)
        })
        .map(drop)
    }
}
