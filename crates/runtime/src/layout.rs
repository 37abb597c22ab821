//! A plan's sizes for the dims of one run. Nothing here depends on the device.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use gradfuse_ir::plan::{Launch, Plan, Storage};
use gradfuse_ir::{Bindings, Dim, Error, Result, Type, concrete_shape};

use crate::repeats::{RepeatSizes, Strands};
use crate::workspace::Workspace;

/// More than any address space, yet small enough to round up and to add margins to.
const MAX_BYTES: usize = 1 << 60;

pub struct Layout {
    pub bindings: Bindings,
    workers: usize,
    pub outputs: Vec<Output>,
    /// For each buffer, its bytes in the workspace. The range is empty for those that lie elsewhere.
    pub places: Vec<Range<usize>>,
    pub workspace_bytes: usize,
    /// Empty if there are no checks.
    pub failure_record: Range<usize>,
    /// The repeats in which each worker takes whole strands, in order.
    pub strands: Vec<Strands>,
    /// Those of a repeated launch are worked out in each turn.
    launches: Vec<LaunchSizes>,
    repeats: Vec<RepeatSizes>,
}

/// Saves working out the sizes when they are those of the last run.
#[derive(Default)]
pub struct LastLayout(Mutex<Option<Arc<Layout>>>);

pub struct Output {
    pub shape: Vec<usize>,
    pub bytes: usize,
}

#[derive(Clone, Default)]
pub struct LaunchSizes {
    pub sizes: Vec<i64>,
    pub tasks: u64,
}

impl Layout {
    /// `workers` is how many tasks may run at once.
    pub fn new(plan: &Plan, bindings: Bindings, workers: usize) -> Result<Self> {
        let outputs = plan.signature.outputs.iter().map(|(name, ty)| {
            output(ty, &bindings).map_err(|error| error.context(format_args!("output `{name}`")))
        });
        let outputs = outputs.collect::<Result<_>>()?;
        let launches = plan.launches.iter().enumerate().map(|(position, launch)| {
            let is_repeated = plan.repeat_of(position).is_some();
            if is_repeated { Ok(LaunchSizes::default()) } else { launch_sizes(launch, &bindings) }
        });
        let launches = launches.collect::<Result<_>>()?;
        let repeats = plan.repeats.iter().map(|repeat| RepeatSizes::new(plan, repeat, &bindings));
        let repeats: Vec<_> = repeats.collect::<Result<_>>()?;
        let workspace = Workspace::of(plan, &repeats, &bindings, workers);
        let Workspace { places, bytes: workspace_bytes, strands } =
            workspace.map_err(|error| error.context("the workspace"))?;

        let record = plan.buffers.iter().position(|it| matches!(it.storage, Storage::Failures));
        let failure_record = record.map_or(0..0, |position| places[position].clone());
        Ok(Self {
            bindings,
            workers,
            outputs,
            places,
            workspace_bytes,
            failure_record,
            strands,
            launches,
            repeats,
        })
    }

    /// Visits each turn of these launches in order, by their positions in the plan.
    pub fn walk(
        &self,
        launches: Range<usize>,
        mut visit: impl FnMut(usize, &LaunchSizes) -> Result<()>,
    ) -> Result<()> {
        let mut next = launches.start;
        for repeat in self.repeats.iter().filter(|it| launches.contains(&it.launches.start)) {
            (next..repeat.launches.start).try_for_each(|it| visit(it, &self.launches[it]))?;
            next = repeat.launches.end;
            repeat.walk(
                |position, sizes, is_needed| {
                    if is_needed { visit(position, sizes) } else { Ok(()) }
                },
            )?;
        }
        (next..launches.end).try_for_each(|it| visit(it, &self.launches[it]))
    }
}

impl LastLayout {
    pub fn get(&self, plan: &Plan, bindings: Bindings, workers: usize) -> Result<Arc<Layout>> {
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match &*last {
            Some(last) if last.bindings == bindings && last.workers == workers => Ok(last.clone()),
            _ => Ok(last.insert(Arc::new(Layout::new(plan, bindings, workers)?)).clone()),
        }
    }
}

pub fn evaluate(dim: &Dim, bindings: &Bindings) -> Result<i64> {
    let overflow = || Error::Limit(format!("the size {dim} overflows for {bindings:?}"));
    dim.evaluate(bindings).ok_or_else(overflow)
}

pub fn count(dim: &Dim, bindings: &Bindings) -> Result<u64> {
    Ok(evaluate(dim, bindings)?.max(0) as u64)
}

fn output(ty: &Type, bindings: &Bindings) -> Result<Output> {
    let shape = concrete_shape(&ty.shape, bindings)?;
    let bytes = shape.iter().fold(ty.dtype.size(), |bytes, &length| bytes.saturating_mul(length));
    Ok(Output { shape, bytes: addressable(bytes)? })
}

pub fn launch_sizes(launch: &Launch, bindings: &Bindings) -> Result<LaunchSizes> {
    let sizes = launch.sizes.iter().map(|size| evaluate(size, bindings)).collect::<Result<_>>()?;
    Ok(LaunchSizes { sizes, tasks: count(&launch.tasks, bindings)? })
}

pub fn addressable(bytes: usize) -> Result<usize> {
    match bytes {
        ..=MAX_BYTES => Ok(bytes),
        _ => Err(Error::Limit("it takes more memory than a machine can address".into())),
    }
}
