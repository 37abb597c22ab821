//! A loaded program and its runs on the host.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use gradfuse_ir::plan::Plan;
use gradfuse_ir::{CpuLevel, Result, Target, Tensors, ensure};

use crate::calls::Launcher;
use crate::failures;
use crate::frame::Frame;
use crate::layout::{LastLayout, Layout};
use crate::loader::Code;
use crate::pool::Pool;
use crate::processor::ensure_runs;
use crate::resident::Resident;
use crate::setup::set_up;
use crate::threads::Threads;

/// A plan with the machine code of its kernels. Many threads may run it at once.
pub struct Program {
    plan: Plan,
    code: Code,
    pool: Arc<Pool>,
    last_layout: LastLayout,
}

impl Program {
    /// `objects` are the plan's kernels, compiled for `level`. They and the plan are trusted, as a
    /// shared library is. The plan's setup runs now, on `threads`.
    pub fn load(
        mut plan: Plan,
        objects: &[Vec<u8>],
        level: CpuLevel,
        threads: &Threads,
    ) -> Result<Self> {
        // A CPU with AVX-512 VNNI need not have the AVX2 form.
        let nearest = CpuLevel::of_host().filter(|&own| own <= level).last();
        ensure_runs(Target::Cpu(level), Target::Cpu(nearest.map_or_else(CpuLevel::host, Ok)?))?;
        for launch in plan.all_launches() {
            let (kernel, count) = (launch.kernel, objects.len());
            ensure!(kernel < count, "the plan launches kernel {kernel}, but there are {count}");
        }
        let code = Code::load(objects)?;
        set_up(&mut plan, &code, threads)
            .map_err(|error| error.context("preparing the weights"))?;
        Ok(Self { plan, code, pool: Pool::shared(), last_layout: LastLayout::default() })
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Dropping the outputs gives their memory back for later runs.
    pub fn run(&self, inputs: &Tensors, threads: &Threads) -> Result<Tensors> {
        let outputs = self.run_reusing(inputs, BTreeMap::new(), threads)?;
        let names = self.plan.signature.outputs.iter().map(|(name, _)| name.clone());
        Ok(names.zip(outputs.iter().map(Resident::tensor)).collect())
    }

    /// Writes some outputs, by their positions, over inputs that the plan pairs them with.
    pub(crate) fn run_reusing(
        &self,
        inputs: &Tensors,
        reused: BTreeMap<usize, Resident>,
        threads: &Threads,
    ) -> Result<Vec<Resident>> {
        Ok(self.execute(inputs, reused, threads, false)?.0)
    }

    /// Runs once, and returns the time that each launch took, in all its turns.
    pub fn profile(&self, inputs: &Tensors, threads: &Threads) -> Result<Vec<Duration>> {
        Ok(self.execute(inputs, BTreeMap::new(), threads, true)?.1)
    }

    /// The memory that a run takes beside its inputs and outputs.
    pub fn workspace_bytes(&self, inputs: &Tensors, threads: &Threads) -> Result<usize> {
        Ok(self.layout(inputs, threads)?.workspace_bytes)
    }

    /// Gives the outputs, and the times of the launches if it `is_timed`.
    fn execute(
        &self,
        inputs: &Tensors,
        reused: BTreeMap<usize, Resident>,
        threads: &Threads,
        is_timed: bool,
    ) -> Result<(Vec<Resident>, Vec<Duration>)> {
        let layout = self.layout(inputs, threads)?;
        let mut frame = Frame::new(&self.plan, &layout, inputs, reused, &self.pool)?;
        let (sized, addresses) = ((&self.plan, &layout), frame.addresses());
        let durations = Launcher::new(sized, &self.code, &addresses, threads, is_timed).run()?;
        failures::report(&self.plan.checks, frame.failures(), &layout.bindings)?;
        Ok((frame.into_outputs(), durations))
    }

    fn layout(&self, inputs: &Tensors, threads: &Threads) -> Result<Arc<Layout>> {
        self.last_layout.get(&self.plan, self.plan.signature.bind(inputs)?, threads.count())
    }
}
