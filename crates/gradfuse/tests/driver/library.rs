//! What takes several runs of one program, which the command line cannot ask for.

use std::process::Command;
use std::{env, thread};

use gradfuse::{Device, DeviceTensors, Model, Options, Program};

use crate::{Calls, Machine, inputs, model};

/// The library path is read when a process starts, so the calling test starts again on `machine`.
fn on(machine: Machine, test: impl FnOnce()) {
    if env::var_os("STAND_IN_LOG").is_some() {
        return test();
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", thread::current().name().unwrap()]);
    let outcome = machine.start(command);
    assert!(outcome.output.contains("ok. 1 passed"), "{}{}", outcome.output, outcome.errors);
}

fn calls_during(action: impl FnOnce()) -> Calls {
    let so_far = || Calls::in_log(env::var_os("STAND_IN_LOG").unwrap()).0;
    let before = so_far().len();
    action();
    Calls(so_far().split_off(before))
}

fn compile(model: &Model, device: usize) -> Program {
    let mut options = Options::default();
    options.device = Device::Cuda(device);
    model.compile(&options).unwrap()
}

fn run_rightly(program: &Program, length: usize) {
    let inputs = inputs(length);
    assert_eq!(program.run(&inputs).unwrap(), model().interpret(&inputs).unwrap());
}

#[test]
fn only_a_repeated_shape_is_replayed() {
    on(Machine::new(), || {
        let program = compile(&model(), 0);
        let graphs = |lengths: &[usize]| {
            let calls = calls_during(|| lengths.iter().for_each(|&it| run_rightly(&program, it)));
            (calls.count("cuStreamBeginCapture"), calls.count("cuGraphLaunch"))
        };
        assert_eq!(graphs(&[100, 100, 100]), (1, 2));
        assert_eq!(graphs(&[1000, 3000, 9000]), (0, 0));
        assert_eq!(graphs(&[100]), (0, 1));
    });
}

#[test]
fn graphs_of_many_shapes_do_not_pile_up() {
    on(Machine::new(), || {
        let program = compile(&model(), 0);
        // Each variant keeps its own graphs, and these lengths are all in one size class.
        let calls = calls_during(|| (3..180).for_each(|at| run_rightly(&program, 70 + at / 3)));
        let (made, gone) = (calls.count("cuGraphInstantiate"), calls.count("cuGraphExecDestroy"));
        assert!(made >= 59 && made - gone <= 16, "{made} were made and {gone} destroyed");
    });
}

#[test]
fn tensors_pass_between_programs_without_a_copy_or_a_wait() {
    on(Machine::new(), || {
        let double = Model::from_text("gradfuse 1\ninput x: f32[N, 4]\noutput y = x + x").unwrap();
        let programs = [compile(&double, 0), compile(&double, 0)];
        let mut x = programs[0].upload(&inputs(9)["x"]).unwrap();
        let mut five_rounds = || {
            for program in programs.iter().cycle().take(10) {
                let inputs = DeviceTensors::from([("x".into(), x.clone())]);
                x = program.run_on_device(&inputs).unwrap().remove("y").unwrap();
            }
        };
        five_rounds();
        let warm = calls_during(five_rounds);
        assert_eq!(warm.count("cuGraphLaunch"), 10);
        assert_eq!(warm.count("cuGraphLaunch") + warm.count("cuCtx"), warm.0.len(), "{:?}", warm.0);

        let (got, start) = (x.download().unwrap(), inputs(9));
        let wanted = start["x"].values().map(|it| it.as_f64() * f64::from(1 << 20));
        assert!(got.values().map(|it| it.as_f64()).eq(wanted));
    });
}

#[test]
fn two_cards_serve_several_threads() {
    on(Machine::new().with("SMS", "80 90"), || {
        let programs = [compile(&model(), 0), compile(&model(), 1)];
        thread::scope(|scope| {
            for length in 1..4 {
                let turns = programs.iter().cycle().take(8);
                scope.spawn(move || turns.for_each(|program| run_rightly(program, length)));
            }
        });
        let upload = |(name, tensor)| (name, programs[0].upload(&tensor).unwrap());
        let error = programs[1].run_on_device(&inputs(2).into_iter().map(upload).collect());
        assert!(error.unwrap_err().to_string().contains("is on another device"));
    });
}

#[test]
fn idle_memory_makes_room_and_running_out_spoils_no_later_run() {
    on(Machine::new().with("MEMORY", 40_000), || {
        let program = compile(&model(), 0);
        for length in [700, 700, 1000, 1000, 700] {
            run_rightly(&program, length);
        }
        let error = program.run(&inputs(2000)).unwrap_err();
        assert!(error.to_string().contains("out of memory"), "{error}");
        run_rightly(&program, 1000);
    });
}
