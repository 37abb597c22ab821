//! The PTX simulator as a driver.

use std::collections::HashMap;
use std::time::Duration;

use gradfuse_ir::{Error, Result, invalid};
use gradfuse_ptx_sim::{self as sim, Device, Kernel, Module};

use super::driver::{Address, Command, Driver, Handle, Ptx, Stream, Traffic};

#[derive(Default)]
pub(super) struct Simulated {
    device: Device,
    modules: HashMap<Handle, Vec<Kernel>>,
    recordings: HashMap<Handle, Vec<Command>>,
    handles: usize,
}

impl Simulated {
    fn handle(&mut self) -> Handle {
        self.handles += 1;
        Handle(self.handles)
    }
}

impl Driver for Simulated {
    fn sm(&self) -> u32 {
        sim::SM
    }

    fn l2_bytes(&mut self) -> Result<usize> {
        Ok(0)
    }

    /// Each command ends before it returns, so all streams are alike.
    fn swap_stream(&mut self, _: Stream) -> Stream {
        self.stream()
    }

    fn stream(&self) -> Stream {
        0
    }

    fn wait_for_stream(&mut self) -> Result<()> {
        Ok(())
    }

    fn wait_for_device(&mut self) -> Result<()> {
        Ok(())
    }

    fn is_capturing(&mut self, _: Stream) -> Result<bool> {
        Ok(false)
    }

    fn load(&mut self, modules: &[Ptx]) -> Result<Handle> {
        let (mut kernels, handle) = (Vec::new(), self.handle());
        for Ptx { text, names } in modules {
            let module = Module::parse(text).map_err(fault)?;
            for name in names {
                kernels
                    .push(module.kernel(name).ok_or_else(|| invalid!("the PTX has no `{name}`"))?);
            }
        }
        self.modules.insert(handle, kernels);
        Ok(handle)
    }

    fn unload(&mut self, module: Handle) {
        self.modules.remove(&module);
    }

    fn allocate(&mut self, bytes: usize) -> Result<Option<Address>> {
        match self.device.allocate(bytes) {
            Err(sim::Error::OutOfMemory) => Ok(None),
            other => other.map(Some).map_err(fault),
        }
    }

    fn free(&mut self, address: Address) {
        self.device.free(address).expect("the runtime frees each allocation once");
    }

    fn upload(&mut self, to: Address, bytes: &[u8]) -> Result<()> {
        self.device.write(to, bytes).map_err(fault)
    }

    fn download(&mut self, from: Address, bytes: &mut [u8]) -> Result<()> {
        self.device.read(from, bytes).map_err(fault)
    }

    fn submit(&mut self, command: &Command) -> Result<Option<Traffic>> {
        match *command {
            Command::Fill { address, length, byte } => {
                self.device.fill(address, length, byte).map(|()| None).map_err(fault)
            }
            Command::Launch { module, kernel, blocks, threads, ref arguments, ref extents } => {
                for (&address, extent) in arguments.iter().zip(extents) {
                    if extent.is_stale && extent.bytes > 0 {
                        self.device.forget(address, extent.bytes).map_err(fault)?;
                    }
                }
                let lengths: Vec<_> = extents.iter().map(|extent| extent.bytes).collect();
                let kernel = &self.modules[&module][kernel];
                let counted = self
                    .device
                    .launch_bounded(kernel, blocks, threads, arguments, &lengths)
                    .map_err(fault)?;
                let gradfuse_ptx_sim::Traffic { bytes, sectors, bank_conflicts, barriers } =
                    counted;
                Ok(Some(Traffic { bytes, sectors, bank_conflicts, barriers }))
            }
        }
    }

    fn record(&mut self, commands: &[Command]) -> Result<Handle> {
        let handle = self.handle();
        self.recordings.insert(handle, commands.to_vec());
        Ok(handle)
    }

    fn replay(&mut self, recording: Handle) -> Result<()> {
        self.recordings[&recording].clone().iter().try_for_each(|it| self.submit(it).map(drop))
    }

    fn discard(&mut self, recording: Handle) {
        self.recordings.remove(&recording);
    }

    fn start_timer(&mut self) -> Result<()> {
        Ok(())
    }

    fn stop_timer(&mut self) -> Result<Option<Duration>> {
        Ok(None)
    }
}

fn fault(error: sim::Error) -> Error {
    invalid!("the simulator stopped: {error}")
}
