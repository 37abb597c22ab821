//! Text that the simulator must refuse rather than guess at.

use gradfuse_ptx_sim::Module;

use crate::{HEADER, marked_line, results, source};

#[track_caller]
fn refused(statement: &str, expected: &str) {
    // No thread reaches it.
    let source = source(&format!("ret;\n{statement} // here"));
    let message = Module::parse(&source).unwrap_err().to_string();
    assert_eq!(message, format!("trial, PTX line {}: {expected}", marked_line(&source)));
}

#[test]
fn unknown_instructions() {
    for statement in [
        "sad.u32 %r0, %r1, %r2, %r3;",
        "membar.gl;",
        "atom.global.add.f32 %r0, [%in], %r1;",
        "ld.global.v4.b64 {%d0, %d1, %d2, %d3}, [%in];",
        "setp.lt.b32 %p0, %r0, %r1;",
        "mul.s32 %r0, %r1, %r2;",
        "fma.rz.f32 %r0, %r1, %r2, %r3;",
        "cvt.f32.f64 %r0, %d0;",
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.bf16.f32 %r0, %r1, %r2, %r3;",
        "ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [tile];",
    ] {
        let opcode = statement.split([' ', ';']).next().unwrap();
        refused(statement, &format!("unknown instruction `{opcode}`"));
    }
}

#[test]
fn unknown_modifiers() {
    for (modifier, statement) in [
        ("rz", "add.rz.f32 %r0, %r1, %r2;"),
        ("ftz", "add.ftz.f64 %d0, %d1, %d2;"),
        ("cc", "add.cc.u32 %r0, %r1, %r2;"),
        ("volatile", "ld.volatile.global.b32 %r0, [%in];"),
        ("nc", "ld.shared.nc.b32 %r0, [tile];"),
        ("acquire", "atom.acquire.global.add.u32 %r0, [%in], 1;"),
        ("f4e", "prmt.b32.f4e %r0, %r1, %r2, %r3;"),
        ("warp", "bar.warp.sync 1;"),
    ] {
        let opcode = statement.split(' ').next().unwrap();
        refused(statement, &format!("unknown modifier `.{modifier}` in `{opcode}`"));
    }
}

#[test]
fn wrong_operands() {
    refused("add.s32 %r0, %r1;", "expected 3 operands for `add.s32`, got 2");
    refused("add.s32 %r0, %r1, %d0;", "expected a register of 32 bits, but `%d0` has 64");
    refused("mov.u32 %r8, 0;", "unknown name `%r8`");
    refused("mov.u32 %r0, %clock;", "unknown name `%clock`");
    refused("{ .reg .b32 inner; } mov.u32 inner, 0;", "unknown name `inner`");
    refused("ld.global.v2.b32 %r0, [%in];", "expected 2 elements in `ld.global.v2.b32`");
    refused("bar.sync 0, 32;", "unknown instruction `bar.sync` with these operands");
}

#[test]
fn wrong_modules() {
    let message = |text: &str| Module::parse(text).unwrap_err().to_string();
    let after_header = |text| message(&format!("{HEADER}{text}"));
    assert_eq!(after_header(".func helper() {}"), "PTX line 4: unknown directive `.func`");
    assert_eq!(after_header(".entry a() { bra end; }"), "a, PTX line 4: unknown label `end`");
    assert_eq!(
        after_header(".entry a(.param .u32 n) {}"),
        "a, PTX line 4: expected a parameter of 8 bytes"
    );
    assert_eq!(
        message(&HEADER.replace("80", "90")),
        "PTX line 2: expected a target up to sm_80, got `sm_90`"
    );
}

#[test]
fn a_kernel_that_is_cut_short_anywhere() {
    let whole = source("{ .reg .b32 low; mov.b64 {low, %r0}, %d0; } @!%p0 ld.b8 %h0, [%in+-1];");
    for end in HEADER.len() + 1..whole.len() {
        assert!(Module::parse(&whole[..end]).is_err(), "{}", &whole[..end]);
    }
}

#[test]
fn comments_and_line_ends_are_space() {
    let body = "/* two\r\n lines **/ mov.u32 %r0,\r\n\r\n 0x1fU; // ret;\r\n.pragma \"nounroll\";";
    assert_eq!(results(1, body), [31]);
}
