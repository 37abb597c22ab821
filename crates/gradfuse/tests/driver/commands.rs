use std::fs;

use serde_json::Value;

use crate::{BENCH, Machine, RUN, inputs, model};

const CHECK: &str = "check model.gf --inputs in.safetensors --device cuda --repeat 3";

fn assert_right(machine: &Machine) {
    let got = gradfuse::read_safetensors(machine.path("out.safetensors")).unwrap();
    assert_eq!(got, model().interpret(&inputs(5)).unwrap());
}

#[test]
fn a_single_run_is_right_and_records_no_graph() {
    let machine = Machine::new();
    let calls = machine.succeeds(RUN).calls;
    assert_right(&machine);
    assert!(calls.count("cuLaunchKernel") > 0);
    assert_eq!(calls.count("cuStreamBeginCapture") + calls.count("cuGraph"), 0);
}

#[test]
fn work_on_weights_alone_is_launched_once_and_its_operands_freed() {
    let source = "gradfuse 1
input x: f32[N, 4]
weight w: f32[2, 4] = [1, 2, 3, 4, 5, 6, 7, 8]
output y = x * sum(w, axes=[0])";
    let machine = Machine::new();
    fs::write(machine.path("model.gf"), source).unwrap();
    let calls = machine.succeeds(RUN).calls;
    let wanted = gradfuse::Model::from_text(source).unwrap().interpret(&inputs(5));
    assert_eq!(gradfuse::read_safetensors(machine.path("out.safetensors")), wanted);
    let launches = calls.spanned_by("cuLaunchKernel");
    assert_eq!((launches.count("cuLaunchKernel"), launches.count("cuMemFree")), (2, 1));
}

#[test]
fn repeated_runs_replay_one_graph_and_keep_their_bits() {
    let machine = Machine::new();
    let calls = machine.succeeds(&format!("{RUN} --repeat 6")).calls;
    assert_right(&machine);
    assert_eq!((calls.count("cuStreamBeginCapture"), calls.count("cuGraphLaunch")), (1, 5));
}

#[test]
fn the_chosen_device_gets_ptx_for_its_own_sm() {
    let machine = Machine::new().with("SMS", "70 86 90");
    for (suffix, device, sm) in [("", 0, 70), (":0", 0, 70), (":1", 1, 86), (":2", 2, 90)] {
        let calls = machine.succeeds(&format!("{RUN}{suffix}")).calls;
        assert_right(&machine);
        assert_eq!(calls.count(&format!("cuDevicePrimaryCtxRetain {device}")), 1);
        assert_eq!(calls.count(&format!("cuModuleLoadDataEx sm_{sm}")), 1, "{:?}", calls.0);
    }
}

#[test]
fn a_card_newer_than_the_compiler_gets_ptx_that_it_can_run() {
    let machine = Machine::new().with("SMS", 190).with("VERSION", 15000);
    // The simulator lacks the float instructions of the newest cards.
    let source = "gradfuse 1\ninput counts: i32[3]\noutput next = counts + 1";
    fs::write(machine.path("model.gf"), source).unwrap();
    assert_eq!(machine.succeeds(CHECK).calls.count("cuModuleLoadDataEx sm_12"), 1);
}

#[test]
fn the_oldest_supported_driver_takes_the_ptx_for_the_cards_that_it_knows() {
    for sm in [70, 72, 75, 80, 86] {
        let machine = Machine::new().with("SMS", sm).with("VERSION", 11040);
        machine.succeeds(&format!("{RUN} --repeat 3"));
        assert_right(&machine);
    }
}

#[test]
fn bench_times_only_kernels_and_its_warm_runs_only_replay() {
    let outcome = Machine::new().succeeds(BENCH);
    let figures: Value = serde_json::from_str(&outcome.output).unwrap();
    let kernels_ms = figures["kernels"].as_f64().unwrap() * cuda_stand_in::KERNEL_MS;
    assert_eq!(figures["median_ms"].as_f64(), Some(kernels_ms));

    let warm = outcome.calls.spanned_by("cuGraphLaunch");
    assert!(warm.count("cuGraphLaunch") >= 5);
    for cold in ["cuMemAlloc", "cuMemFree", "cuMemcpyHtoD", "cuLaunchKernel", "cuStreamBegin"] {
        assert_eq!(warm.count(cold), 0, "{cold}");
    }
}

#[test]
fn a_cold_bench_flushes_l2_before_each_timed_span() {
    let flush = format!("cuMemsetD8Async {}", 4 * cuda_stand_in::L2_BYTES);
    let bench = |flag| Machine::new().succeeds(&format!("{BENCH} --timing-ms 0 {flag}")).calls;
    assert_eq!(bench("").count(&flush), 0);

    let calls = bench("--cold");
    let marks = calls.0.iter().filter(|&line| *line == flush || line == "cuEventRecord");
    let spans = calls.count("cuEventElapsedTime");
    assert!(spans > 0 && marks.eq([&flush, "cuEventRecord", "cuEventRecord"].repeat(spans)));
}

#[test]
fn a_cold_bench_needs_a_card() {
    Machine::new().fails(&format!("{BENCH}-sim --cold"), "needs a card, got the device cuda-sim");
}

#[test]
fn bench_times_each_kernel_for_people() {
    let output = Machine::new().succeeds(&BENCH.replace("--json", "")).output;
    let (_, launches) = output.split_once("launches").unwrap();
    let (count, lines) = launches.split_once('\n').unwrap();
    let each = format!(" {:.4} ms ", cuda_stand_in::KERNEL_MS);
    assert_eq!(lines.matches(&each).count(), count.trim().parse::<usize>().unwrap(), "{output}");
}

#[test]
fn empty_tensors_need_no_empty_allocation_or_launch() {
    let machine = Machine::new();
    let source = "gradfuse 1\ninput x: f32[N, 4]\noutput y = exp(x)\noutput total = sum(x)";
    fs::write(machine.path("model.gf"), source).unwrap();
    gradfuse::write_safetensors(machine.path("in.safetensors"), &inputs(0)).unwrap();
    machine.succeeds(CHECK);
}
