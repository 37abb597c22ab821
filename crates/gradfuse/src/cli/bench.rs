use std::time::{Duration, Instant};

use clap::Args;
use itertools::Itertools;
use serde_json::json;

use super::arguments::Job;
use crate::{Device, DeviceTensors, Program, Result, Tensors, Traffic};

const WARM_UPS: usize = 3;
const FEWEST_RUNS: usize = 5;
const TIMING: Duration = Duration::from_secs(1);
const PROFILING: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    job: Job,
    /// Prints one object with median_ms, compile_ms, kernels and workspace_bytes
    #[arg(long)]
    json: bool,
}

impl Bench {
    pub fn execute(self) -> Result<String> {
        let (options, inputs) = (self.job.options()?, self.job.read_inputs()?);
        let opened = Instant::now();
        let program = self.job.program(&options, &inputs)?;
        let compile_ms = milliseconds(opened.elapsed());
        let inputs = inputs.tensors;

        let (kernels, workspace) = (program.launches().len(), program.workspace_bytes(&inputs)?);
        let mut figures =
            json!({ "compile_ms": compile_ms, "kernels": kernels, "workspace_bytes": workspace });
        let (run, launches) = if options.device == Device::CudaSim {
            let counts =
                program.profile(&inputs)?.into_iter().map(|it| it.traffic.unwrap_or_default());
            let counts = program.launches().zip(counts).collect_vec();
            figures["median_ms"] = json!(null);
            let object = |&(label, it): &(&str, Traffic)| json!({ "label": label, "bytes": it.bytes, "sectors": it.sectors });
            figures["launches"] = counts.iter().map(object).collect();
            let line = |(label, it): (&str, Traffic)| {
                format!("{:12} bytes {:10} sectors  {label}\n", it.bytes, it.sectors)
            };
            ("simulated, so it has no time".to_owned(), counts.into_iter().map(line).join(""))
        } else {
            let times = match options.device {
                Device::Cpu => times_on_host(&program, &inputs)?,
                _ => times_on_gpu(&program, &inputs)?,
            };
            let (runs, median_ms) = (times.len(), median_of(times));
            figures["median_ms"] = json!(median_ms);
            let launches = if self.json { String::new() } else { launch_times(&program, &inputs)? };
            (format!("{median_ms:.4} ms, the median of {runs}"), launches)
        };
        Ok(match self.json {
            true => format!("{figures}\n"),
            false => format!(
                "compile    {compile_ms:.1} ms\n\
                 run        {run}\n\
                 workspace  {workspace} bytes\n\
                 launches   {kernels}\n{launches}"
            ),
        })
    }
}

fn times_on_host(program: &Program, inputs: &Tensors) -> Result<Vec<Duration>> {
    warm_times(|| {
        let start = Instant::now();
        program.run(inputs).map(|_outputs| start.elapsed())
    })
}

fn times_on_gpu(program: &Program, inputs: &Tensors) -> Result<Vec<Duration>> {
    let upload = |(name, _): (&str, _)| Ok((name.to_owned(), program.upload(&inputs[name])?));
    let inputs = program.inputs().map(upload).collect::<Result<DeviceTensors>>()?;
    warm_times(|| Ok(program.time_on_device(&inputs)?.unwrap_or_default()))
}

fn launch_times(program: &Program, inputs: &Tensors) -> Result<String> {
    let profiles = repeat_for(PROFILING, || program.profile(inputs))?;
    let lines = program.launches().enumerate().map(|(at, label)| {
        let median_ms = median_of(profiles.iter().map(|it| it[at].time.unwrap_or_default()));
        format!("{median_ms:12.4} ms  {label}\n")
    });
    Ok(lines.collect())
}

fn warm_times(timed_run: impl Fn() -> Result<Duration>) -> Result<Vec<Duration>> {
    (0..WARM_UPS).try_for_each(|_| timed_run().map(drop))?;
    repeat_for(TIMING, timed_run)
}

fn repeat_for<T>(duration: Duration, sample: impl Fn() -> Result<T>) -> Result<Vec<T>> {
    let (start, mut samples) = (Instant::now(), Vec::new());
    while samples.len() < FEWEST_RUNS || start.elapsed() < duration {
        samples.push(sample()?);
    }
    Ok(samples)
}

fn median_of(times: impl IntoIterator<Item = Duration>) -> f64 {
    let times = times.into_iter().sorted_unstable().collect_vec();
    milliseconds(times[times.len() / 2])
}

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}
