//! A loaded program and its runs on a GPU.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use gradfuse_ir::mapping::release;
use gradfuse_ir::plan::{Plan, Storage};
use gradfuse_ir::{Bindings, Result, Tensor, Tensors, ensure, invalid};

use super::constant::Constant;
use super::driver::{Command, Driver, Handle, Ptx, Stream};
use super::flush::{Flush, L2};
use super::frame::Frame;
use super::gpu::Gpu;
use super::replay::Replays;
use super::tensor::{DeviceTensor, DeviceTensors};
use crate::layout::{LastLayout, Layout};
use crate::pool::Pool;
use crate::{LaunchProfile, failures};

/// Any block may run beside any other, so each has its own scratch memory.
const WORKERS: usize = usize::MAX;

/// A plan whose kernels and constants are on a GPU. Runs from several threads take turns.
pub struct Program {
    plan: Plan,
    gpu: Gpu,
    /// Whether a stream that is not ours may still be using the kernels and the constants.
    pub(super) has_used_borrowed_stream: AtomicBool,
    module: Arc<Module>,
    /// By their position among the plan's buffers.
    constants: HashMap<usize, DeviceTensor>,
    /// Other variants find these copies for as long as one is held.
    _shared: Vec<Arc<Constant>>,
    last_layout: LastLayout,
    replays: Mutex<Replays>,
    host_pool: Arc<Pool>,
}

/// The kernels, which a program shares with its setup.
struct Module {
    gpu: Gpu,
    handle: Handle,
}

impl Program {
    /// Like [`Self::load_modules`], with all the kernels in one.
    pub fn load(plan: Plan, ptx: &str, gpu: Gpu) -> Result<Self> {
        Self::load_modules(plan, &[ptx.into()], gpu)
    }

    /// `modules` have the plan's kernels in order, for the GPU's SM. The plan's setup runs now.
    pub fn load_modules(plan: Plan, modules: &[String], gpu: Gpu) -> Result<Self> {
        let mut numbers = 0..;
        let named = modules.iter().map(|text| {
            let own = numbers.by_ref().take(text.matches(".entry ").count());
            Ptx { text, names: own.map(|number| format!("kernel_{number}")).collect() }
        });
        let modules: Vec<_> = named.collect();
        if let Some(launch) = plan.all_launches().find(|launch| launch.kernel >= numbers.start) {
            return Err(invalid!("the PTX has no `kernel_{}`", launch.kernel));
        }
        let handle = gpu.lock().driver.load(&modules)?;
        Self::with_module(plan, Arc::new(Module { gpu: gpu.clone(), handle }), gpu)
    }

    fn with_module(mut plan: Plan, module: Arc<Module>, gpu: Gpu) -> Result<Self> {
        let kept = plan.setup.take().map(|setup| Self::set_up(*setup, &module, &gpu)).transpose();
        let kept =
            kept.map_err(|error| error.context("preparing the weights"))?.unwrap_or_default();
        let (mut constants, mut shared) = (HashMap::new(), Vec::new());
        for (position, buffer) in plan.buffers.iter().enumerate() {
            if let Storage::Constant(tensor) = &buffer.storage {
                let constant = Constant::of(&gpu, tensor).map_err(|it| it.context("a constant"))?;
                constants.insert(position, constant.copy.clone());
                shared.push(constant);
                release(tensor.bytes());
            } else if let Storage::Kept(output) = buffer.storage {
                constants.insert(position, kept[output].clone());
            }
        }
        let (has_used_borrowed_stream, last_layout, replays, host_pool) = Default::default();
        Ok(Self {
            plan,
            gpu,
            has_used_borrowed_stream,
            module,
            constants,
            _shared: shared,
            last_layout,
            replays,
            host_pool,
        })
    }

    /// Gives the outputs of a setup, in order, and frees all else that it used.
    fn set_up(setup: Plan, module: &Arc<Module>, gpu: &Gpu) -> Result<Vec<DeviceTensor>> {
        let setup = Self::with_module(setup, module.clone(), gpu.clone())?;
        let outputs = setup.run_on_device(&DeviceTensors::new())?;
        let kept = setup.plan.signature.outputs.iter().map(|(name, _)| outputs[name].clone());
        let kept = kept.collect();
        drop(setup);
        gpu.lock().free_idle();
        Ok(kept)
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    pub fn upload(&self, tensor: &Tensor) -> Result<DeviceTensor> {
        DeviceTensor::upload(&self.gpu, tensor)
    }

    /// Copies the inputs to the GPU, and the outputs back.
    pub fn run(&self, inputs: &Tensors) -> Result<Tensors> {
        let outputs = self.run_on_device(&self.upload_inputs(inputs)?)?;
        let download = |(name, output): (String, DeviceTensor)| {
            let copy = output.download_into(&self.host_pool);
            copy.map_err(|error| error.context(format!("output `{name}`"))).map(|it| (name, it))
        };
        outputs.into_iter().map(download).collect()
    }

    /// Waits for the kernels only if the graph has checks.
    pub fn run_on_device(&self, inputs: &DeviceTensors) -> Result<DeviceTensors> {
        self.run_reusing(inputs, BTreeMap::new())
    }

    /// Writes some outputs, by their positions, over inputs that the plan pairs them with.
    pub(crate) fn run_reusing(
        &self,
        inputs: &DeviceTensors,
        reused: BTreeMap<usize, DeviceTensor>,
    ) -> Result<DeviceTensors> {
        let frame = self.frame(inputs, reused)?;
        let (outputs, ()) = self.execute_in(frame, inputs, None, |commands, driver| {
            let recording = self.recording(commands, driver)?;
            start(commands, recording, driver)
        })?;
        Ok(outputs)
    }

    /// Runs once, and gives the time between events before and after it on the stream.
    pub fn time(&self, inputs: &DeviceTensors, l2: L2) -> Result<Option<Duration>> {
        let flush = Flush::new(&self.gpu, l2)?;
        let (_, time) = self.execute(inputs, |commands, driver| {
            let recording = self.recording(commands, driver)?;
            flush.submit(driver)?;
            driver.start_timer()?;
            start(commands, recording, driver)?;
            driver.stop_timer()
        })?;
        Ok(time)
    }

    /// Runs once, and measures each launch.
    pub fn profile(&self, inputs: &Tensors) -> Result<Vec<LaunchProfile>> {
        self.profile_from(L2::Warm, inputs)
    }

    /// `l2` holds for each launch.
    pub fn profile_from(&self, l2: L2, inputs: &Tensors) -> Result<Vec<LaunchProfile>> {
        let flush = Flush::new(&self.gpu, l2)?;
        let mut positions = Vec::new();
        let layout = self.layout(self.plan.signature.bind(inputs)?)?;
        layout.walk(0..self.plan.launches.len(), |position, _| {
            positions.push(position);
            Ok(())
        })?;
        let (_, profiles) = self.execute(&self.upload_inputs(inputs)?, |commands, driver| {
            let (clearing, launches) = commands.split_at(commands.len() - positions.len());
            start(clearing, None, driver)?;
            let mut profiles = vec![LaunchProfile::default(); self.plan.launches.len()];
            for (command, &position) in launches.iter().zip(&positions) {
                flush.submit(driver)?;
                driver.start_timer()?;
                let traffic = driver.submit(command)?;
                profiles[position].add_turn(driver.stop_timer()?, traffic);
            }
            Ok(profiles)
        })?;
        Ok(profiles)
    }

    /// The device memory that a run takes beside its inputs, constants and outputs.
    pub fn workspace_bytes(&self, inputs: &Tensors) -> Result<usize> {
        Ok(self.layout(self.plan.signature.bind(inputs)?)?.workspace_bytes)
    }

    fn upload_inputs(&self, given: &Tensors) -> Result<DeviceTensors> {
        self.plan.signature.bind(given)?;
        let upload = |(name, _): &(String, _)| {
            let copy = self.upload(&given[name]);
            Ok((name.clone(), copy.map_err(|error| error.context(format!("input `{name}`")))?))
        };
        self.plan.signature.inputs.iter().map(upload).collect()
    }

    pub(super) fn layout(&self, bindings: Bindings) -> Result<Arc<Layout>> {
        self.last_layout.get(&self.plan, bindings, WORKERS)
    }

    /// `enqueue` puts the commands on the stream.
    fn execute<T>(
        &self,
        inputs: &DeviceTensors,
        enqueue: impl FnOnce(&[Command], &mut dyn Driver) -> Result<T>,
    ) -> Result<(DeviceTensors, T)> {
        self.execute_in(self.frame(inputs, BTreeMap::new())?, inputs, None, enqueue)
    }

    /// Without a `stream`, it takes the GPU's own.
    pub(super) fn execute_in<T>(
        &self,
        frame: Frame,
        inputs: &DeviceTensors,
        stream: Option<Stream>,
        enqueue: impl FnOnce(&[Command], &mut dyn Driver) -> Result<T>,
    ) -> Result<(DeviceTensors, T)> {
        let signature = &self.plan.signature;
        for (name, _) in &signature.inputs {
            ensure!(inputs[name].memory.gpu.is(&self.gpu), "input `{name}` is on another device");
        }
        let commands = frame.commands(&self.plan, self.module.handle, &self.constants, inputs)?;
        let mut record = vec![failures::UNTOUCHED; frame.layout.failure_record.len()];
        let result = {
            let driver = &mut *self.gpu.lock().driver;
            let own = stream.map(|stream| driver.swap_stream(stream));
            let result = enqueue(&commands, driver).and_then(|result| {
                if !record.is_empty() {
                    let address = frame.in_workspace(frame.layout.failure_record.start);
                    driver.download(address, &mut record)?;
                }
                Ok(result)
            });
            own.map(|own| driver.swap_stream(own));
            result?
        };
        failures::report(&self.plan.checks, &record, &frame.layout.bindings)?;
        let names = signature.outputs.iter().map(|(name, _)| name.clone());
        Ok((names.zip(frame.outputs).collect(), result))
    }

    fn frame(
        &self,
        inputs: &DeviceTensors,
        mut reused: BTreeMap<usize, DeviceTensor>,
    ) -> Result<Frame> {
        let layout = self.layout(self.plan.signature.bind(inputs)?)?;
        let declared = self.plan.signature.outputs.iter().zip(&layout.outputs).enumerate();
        let outputs = declared.map(|(position, ((name, ty), output))| {
            let fresh = || DeviceTensor::unwritten(&self.gpu, ty.dtype, &output.shape);
            reused
                .remove(&position)
                .map_or_else(fresh, Ok)
                .map_err(|error| error.context(format!("output `{name}`")))
        });
        let outputs = outputs.collect::<Result<_>>()?;
        let workspace =
            (layout.workspace_bytes > 0).then(|| self.gpu.allocate(layout.workspace_bytes));
        let workspace = workspace.transpose().map_err(|error| error.context("the workspace"))?;
        Ok(Frame { layout, outputs, workspace })
    }

    fn recording(&self, commands: &[Command], driver: &mut dyn Driver) -> Result<Option<Handle>> {
        self.replays.lock().unwrap_or_else(PoisonError::into_inner).find(commands, driver)
    }
}

pub(super) fn start(
    commands: &[Command],
    recording: Option<Handle>,
    driver: &mut dyn Driver,
) -> Result<()> {
    match recording {
        Some(recording) => driver.replay(recording),
        None => commands.iter().try_for_each(|command| driver.submit(command).map(drop)),
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let driver = &mut *self.gpu.lock().driver;
        if *self.has_used_borrowed_stream.get_mut() {
            // The driver repeats a kernel's failure to every later call.
            _ = driver.wait_for_device();
        }
        self.replays.get_mut().unwrap_or_else(PoisonError::into_inner).truncate(0, driver);
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        self.gpu.lock().driver.unload(self.handle);
    }
}
