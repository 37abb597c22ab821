//! A program that is large enough for several PTX modules.

use std::fs;

use gradfuse::Model;

use crate::{Machine, RUN, inputs};

/// Each output has a kernel of its own, and the last also one in the setup.
fn source() -> String {
    let output = |rows: usize| {
        let products =
            format!("matmul(broadcast(sum(x, axes=[0]), [{rows}, 4]), transpose(x, [1, 0]))");
        format!("output y{rows} = {products}\n")
    };
    let outputs: String = (40..76).map(output).collect();
    format!(
        "gradfuse 1
input x: f32[5, 4]
weight w: f32[2, 4] = [1, 2, 3, 4, 5, 6, 7, 8]
{outputs}output last = x * sum(w, axes=[0])"
    )
}

fn machine() -> Machine {
    let machine = Machine::new();
    fs::write(machine.path("model.gf"), source()).unwrap();
    machine
}

#[test]
fn they_are_saved_and_loaded_apart_but_emitted_as_one() {
    let (machine, wanted) = (machine(), Model::from_text(&source()).unwrap().interpret(&inputs(5)));
    let ptx = machine.succeeds("compile model.gf --emit ptx").output;
    assert_eq!(ptx.matches(".target ").count(), 1);

    machine.succeeds("compile model.gf --target sm_80 -o model.gfx");
    let run = RUN.replace("model.gf", "model.gfx");
    let calls = machine.succeeds(&format!("{run} --repeat 3")).calls;
    assert_eq!(gradfuse::read_safetensors(machine.path("out.safetensors")), wanted);
    let (modules, kernels) = (calls.count("cuModuleLoadDataEx"), ptx.matches(".entry ").count());
    assert!(1 < modules && modules < kernels, "{modules} modules, {kernels} kernels");
    assert_eq!(calls.count("cuModuleGetFunction"), kernels);

    machine.succeeds(&format!("{run}-sim"));
    assert_eq!(gradfuse::read_safetensors(machine.path("out.safetensors")), wanted);
}

#[test]
fn if_one_is_refused_the_others_are_unloaded() {
    let calls = machine().with("FAIL", "cuModuleLoadDataEx 218 1").fails(RUN, "ptxas fatal");
    assert_eq!(calls.count("cuModuleUnload"), 1);
}
