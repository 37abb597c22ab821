use std::time::{Duration, Instant};

use clap::Args;
use gradfuse_ir::{SEED_INPUT, ensure};
use gradfuse_runtime::cuda::L2;
use itertools::Itertools;
use serde_json::{Value, json};

use super::arguments::Job;
use crate::{Device, DeviceTensors, LaunchProfile, Program, Result, Tensors, Traffic};

const WARM_UPS: usize = 3;
const FEWEST_RUNS: usize = 5;
/// Timing the whole runs takes this many times as long as timing the launches.
const TIMING_OVER_PROFILING: u32 = 5;

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    job: Job,
    /// Prints one object with median_ms, compile_ms, kernels, workspace_bytes and launches
    #[arg(long)]
    json: bool,
    /// Flushes the card's L2 cache before each timed run and launch
    #[arg(long)]
    cold: bool,
    /// How long to time whole runs. The GPU bundle has too many graphs to give each a second
    #[arg(long, hide = true, default_value = "1000")]
    timing_ms: u32,
}

impl Bench {
    pub fn execute(self) -> Result<String> {
        let (options, inputs) = (self.job.options()?, self.job.read_inputs()?);
        let is_card = matches!(options.device, Device::Cuda(_));
        ensure!(is_card || !self.cold, "--cold needs a card, got the device {}", options.device);
        let l2 = if self.cold { L2::Cold } else { L2::Warm };
        let timing = Duration::from_millis(self.timing_ms.into());
        let opened = Instant::now();
        let program = self.job.program(&options, &inputs)?;
        let inputs = inputs.into_seeded(program.is_random());
        let labels = program.launches_for(&inputs)?;
        let compile_ms = milliseconds(opened.elapsed());

        let (kernels, workspace) = (labels.len(), program.workspace_bytes(&inputs)?);
        let mut figures =
            json!({ "compile_ms": compile_ms, "kernels": kernels, "workspace_bytes": workspace });
        let (run, rows) = if options.device == Device::CudaSim {
            figures["median_ms"] = json!(null);
            ("simulated, so it has no time".to_owned(), program.profile(&inputs)?)
        } else {
            let times = match options.device {
                Device::Cpu => times_on_host(&program, &inputs, timing)?,
                _ => times_on_gpu(&program, &inputs, timing, l2)?,
            };
            let (runs, median_ms) = (times.len(), milliseconds(median_of(times)));
            figures["median_ms"] = json!(median_ms);
            let rows = median_profile(&program, &inputs, timing / TIMING_OVER_PROFILING, l2)?;
            (format!("{median_ms:.4} ms, the median of {runs}"), rows)
        };
        let rows = labels.iter().zip(rows).map(|(label, profile)| Row { label, profile });
        if self.json {
            figures["launches"] = rows.map(|row| row.json()).collect();
            return Ok(format!("{figures}\n"));
        }
        Ok(format!(
            "compile    {compile_ms:.1} ms\n\
             run        {run}\n\
             workspace  {workspace} bytes\n\
             launches   {kernels}\n{}",
            rows.map(|row| row.line()).join("")
        ))
    }
}

/// One launch in the report.
struct Row<'p> {
    label: &'p str,
    profile: LaunchProfile,
}

impl Row<'_> {
    fn ms(&self) -> f64 {
        milliseconds(self.profile.time.unwrap_or_default())
    }

    /// GFLOP/s and GB/s, if both the work and the time are known.
    fn rates(&self) -> Option<[f64; 2]> {
        let work = self.profile.work.filter(|_| self.ms() > 0.0)?;
        Some([work.flops, work.bytes].map(|count| count as f64 / (self.ms() * 1e6)))
    }

    fn json(&self) -> Value {
        let mut object = json!({ "label": self.label, "tasks": self.profile.tasks });
        if let Some(Traffic { bytes, sectors, barriers, .. }) = self.profile.traffic {
            object["bytes"] = bytes.into();
            object["sectors"] = sectors.into();
            object["barriers"] = barriers.into();
        } else {
            object["ms"] = self.ms().into();
        }
        if let Some([gflops, gb]) = self.rates() {
            object["gflop_per_s"] = gflops.into();
            object["gb_per_s"] = gb.into();
        }
        object
    }

    /// The label is long, so it comes last.
    fn line(&self) -> String {
        let figures = match (self.profile.traffic, self.rates()) {
            (Some(Traffic { bytes, sectors, barriers, .. }), _) => {
                format!("{bytes:12} bytes {sectors:10} sectors {barriers:5} barriers")
            }
            (None, Some([gflops, gb])) => {
                format!("{:10.4} ms {gflops:8.1} GFLOP/s {gb:7.1} GB/s", self.ms())
            }
            (None, None) => format!("{:10.4} ms", self.ms()),
        };
        // A user's name may hold a line break.
        format!("{figures}  {}\n", self.label.replace(char::is_control, " "))
    }
}

fn times_on_host(program: &Program, inputs: &Tensors, timing: Duration) -> Result<Vec<Duration>> {
    warm_times(timing, || {
        let start = Instant::now();
        program.run(inputs).map(|_outputs| start.elapsed())
    })
}

fn times_on_gpu(
    program: &Program,
    inputs: &Tensors,
    timing: Duration,
    l2: L2,
) -> Result<Vec<Duration>> {
    let upload = |name: &str| Ok((name.to_owned(), program.upload(&inputs[name])?));
    let names = program.inputs().map(|it| it.0).chain(program.is_random().then_some(SEED_INPUT));
    let inputs = names.map(upload).collect::<Result<DeviceTensors>>()?;
    warm_times(timing, || Ok(program.time_from(l2, &inputs)?.unwrap_or_default()))
}

/// Each launch with its median time.
fn median_profile(
    program: &Program,
    inputs: &Tensors,
    timing: Duration,
    l2: L2,
) -> Result<Vec<LaunchProfile>> {
    let runs = repeat_for(timing, || program.profile_from(l2, inputs))?;
    let mut launches = runs[0].clone();
    for (at, launch) in launches.iter_mut().enumerate() {
        launch.time = Some(median_of(runs.iter().map(|run| run[at].time.unwrap_or_default())));
    }
    Ok(launches)
}

fn warm_times(timing: Duration, timed_run: impl Fn() -> Result<Duration>) -> Result<Vec<Duration>> {
    (0..WARM_UPS).try_for_each(|_| timed_run().map(drop))?;
    repeat_for(timing, timed_run)
}

fn repeat_for<T>(duration: Duration, sample: impl Fn() -> Result<T>) -> Result<Vec<T>> {
    let (start, mut samples) = (Instant::now(), Vec::new());
    while samples.len() < FEWEST_RUNS || start.elapsed() < duration {
        samples.push(sample()?);
    }
    Ok(samples)
}

fn median_of(times: impl IntoIterator<Item = Duration>) -> Duration {
    let times = times.into_iter().sorted_unstable().collect_vec();
    times[times.len() / 2]
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}
