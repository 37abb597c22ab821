//! Instructions at the edges of their definitions in the PTX ISA.

use half::{bf16, f16};

use crate::{Bench, HEADER, kernel, results};

/// Each line is instructions, ` => ` and the hexadecimal value that they leave in the last one's
/// result. A whole warp and a single thread must both get it.
#[track_caller]
fn check(table: &str) {
    for line in table.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (code, expected) = line.split_once(" => ").unwrap();
        let result = code.rsplit("; ").next().unwrap().split([' ', ',']).nth(1).unwrap();
        let widen = match &result[..2] {
            "%p" => "selp.u64 %d3, 1, 0,",
            "%h" => "cvt.u64.u16 %d3,",
            "%r" => "cvt.u64.u32 %d3,",
            _ => "mov.b64 %d3,",
        };
        for threads in [1, 32] {
            let [low, high] = ["{%r0, _}", "{_, %r0}"].map(|half| {
                u64::from(
                    results(threads, &format!("{code}; {widen} {result}; mov.b64 {half}, %d3;"))[0],
                )
            });
            assert_eq!(format!("{:x}", high << 32 | low), expected, "{code}");
        }
    }
}

#[test]
fn integers() {
    check(
        "
        add.s16 %h0, -1, 2 => 1
        sub.u32 %r0, 1, 2 => ffffffff
        mul.lo.s32 %r0, 65537, 65537 => 20001
        mul.hi.s32 %r0, -1, 2 => ffffffff
        mul.hi.u32 %r0, -1, 2 => 1
        mul.hi.u64 %d0, -1, -1 => fffffffffffffffe
        mul.hi.s64 %d0, -1, -1 => 0
        mul.wide.s32 %d0, -2, 3 => fffffffffffffffa
        mul.wide.u16 %r0, -1, 2 => 1fffe
        mad.wide.u32 %d0, -1, 2, 0x100000000 => 2fffffffe
        mad.lo.s64 %d0, 3, -4, 13 => 1
        div.s32 %r0, -7, 2 => fffffffd
        div.u32 %r0, -7, 2 => 7ffffffc
        div.s64 %d0, 0x8000000000000000, -1 => 8000000000000000
        rem.s32 %r0, -7, 2 => ffffffff
        rem.u64 %d0, -1, 10 => 5
        min.s16 %h0, -1, 1 => ffff
        min.u32 %r0, -1, 1 => 1
        max.s64 %d0, -1, 1 => 1
        abs.s32 %r0, -5 => 5
        neg.s16 %h0, 5 => fffb
    ",
    );
}

#[test]
fn bits() {
    check(
        "
        not.b16 %h0, 1 => fffe
        mov.pred %p0, -1; not.pred %p0, %p0 => 0
        shl.b32 %r0, 3, 31 => 80000000
        shl.b32 %r0, 1, 32 => 0
        shr.u64 %d0, -1, 64 => 0
        shr.s32 %r0, -8, 2 => fffffffe
        shr.s16 %h0, -8, 99 => ffff
        shf.l.wrap.b32 %r0, 0x12345678, 0x9abcdef0, 40 => bcdef012
        shf.l.clamp.b32 %r0, 0x12345678, 0x9abcdef0, 40 => 12345678
        shf.r.wrap.b32 %r0, 0x12345678, 0x9abcdef0, 40 => f0123456
        shf.r.clamp.b32 %r0, 0x12345678, 0x9abcdef0, 40 => 9abcdef0
        bfe.u32 %r0, 0xabcd, 4, 8 => bc
        bfe.s32 %r0, 0xabcd, 4, 8 => ffffffbc
        bfe.s32 %r0, -1, 4, 0 => 0
        bfe.s32 %r0, 0x80000000, 28, 8 => fffffff8
        bfe.u32 %r0, 0x80000000, 28, 8 => 8
        bfe.s64 %d0, -2, 70, 1 => ffffffffffffffff
        bfi.b32 %r0, 0xfab, 0x11111111, 8, 8 => 1111ab11
        bfi.b32 %r0, 0xab, 0x11111111, 28, 8 => b1111111
        prmt.b32 %r0, 0x33221100, 0x77665544, 0x7250 => 77225500
        prmt.b32 %r0, 0x7f80, 0, 0x0198 => 807f00ff
        popc.b64 %r0, -2 => 3f
        clz.b32 %r0, 0 => 20
        clz.b64 %r0, 2 => 3e
        brev.b32 %r0, 6 => 60000000
        mov.b64 %d0, {1, 2, 3, 4} => 4000300020001
        mov.b32 {%h0, %h1}, 0x12345678; mov.b32 %r0, {%h1, %h0} => 56781234
        mov.b16 %h1, 0x1234; mov.b32 %r1, {%h0, %h1}; and.b32 %r0, %r1, -65536 => 12340000
    ",
    );
}

#[test]
fn comparisons() {
    check("
        setp.lt.s32 %p0, -1, 0 => 1
        setp.lt.u32 %p0, -1, 0 => 0
        setp.hs.u16 %p0, 2, 2 => 1
        setp.eq.f32 %p0, 0f80000000, 0f00000000 => 1
        setp.ne.f32 %p0, 0f7FC00000, 0f00000000 => 0
        setp.neu.f32 %p0, 0f7FC00000, 0f00000000 => 1
        setp.geu.f32 %p0, 0fBF800000, 0f00000000 => 0
        setp.num.f64 %p0, 0d7FF8000000000000, 0d0000000000000000 => 0
        setp.nan.f64 %p0, 0d7FF8000000000000, 0d0000000000000000 => 1
        setp.gt.f32 %p0, 0f00000001, 0f00000000 => 1
        setp.gt.ftz.f32 %p0, 0f00000001, 0f00000000 => 0
        mov.b32 %r1, 0xbc003c00; mov.b32 %r2, 0; setp.lt.f16x2 %p0|%p1, %r1, %r2; mov.pred %p2, %p1 => 1
        testp.finite.f32 %p0, 0fFF800000 => 0
    ");
}

#[test]
fn floats() {
    check("
        add.rn.f32 %r0, 0f3F800000, 0f33800000 => 3f800000
        sub.f32 %r0, 0f7F800000, 0f7F800000 => 7fffffff
        add.sat.f32 %r0, 0f3F800000, 0f3F800000 => 3f800000
        mul.f32 %r0, 0f00800000, 0fBF000000 => 80400000
        mul.ftz.f32 %r0, 0f00800000, 0fBF000000 => 80000000
        fma.rn.f32 %r0, 0f3F800001, 0f3F800001, 0fBF800002 => 28800000
        fma.rn.ftz.f32 %r0, 0f3F800800, 0f3F800800, 0f00800000 => 3f801001
        fma.rn.f64 %d0, 0d3FF0000000000001, 0d3FF0000000000001, 0dBFF0000000000002 => 3970000000000000
        div.rn.f32 %r0, 0f3F800000, 0f40400000 => 3eaaaaab
        div.approx.f32 %r0, 0f7F000000, 0f7F000000 => 0
        sqrt.rn.f32 %r0, 0f40000000 => 3fb504f3
        rcp.rn.f64 %d0, 0d8000000000000000 => fff0000000000000
        rsqrt.approx.f32 %r0, 0f7F800000 => 0
        rcp.approx.ftz.f32 %r0, 0f80000000 => ff800000
        ex2.approx.f32 %r0, 0f80000000 => 3f800000
        ex2.approx.f32 %r0, 0fFF800000 => 0
        ex2.approx.ftz.f32 %r0, 0fC2FE0000 => 0
        lg2.approx.ftz.f32 %r0, 0f00000001 => ff800000
        min.f32 %r0, 0f00000000, 0f80000000 => 80000000
        max.f32 %r0, 0f7FC00000, 0fBF800000 => bf800000
        max.NaN.f32 %r0, 0f7FC00000, 0fBF800000 => 7fffffff
        neg.f32 %r0, 0f00000000 => 80000000
        abs.f64 %d0, 0dFFF0000000000000 => 7ff0000000000000
        copysign.f32 %r0, 0fBF800000, 0f40000000 => c0000000
        mov.b32 %r1, 0x7bff3c00; add.rn.f16x2 %r0, %r1, %r1 => 7c004000
        mov.b32 %r1, 0x40003f80; fma.rn.bf16x2 %r0, %r1, %r1, %r1 => 40c04000
    ");
}

#[test]
fn conversions() {
    check(
        "
        cvt.s64.s32 %d0, -2 => fffffffffffffffe
        cvt.u64.u32 %d0, -2 => fffffffe
        mov.b32 %r1, 0x180; cvt.s32.s8 %r0, %r1 => ffffff80
        cvt.s8.u32 %h0, 0x180 => ff80
        cvt.sat.u8.s32 %h0, -5 => 0
        cvt.sat.s16.u32 %h0, -5 => 7fff
        cvt.rzi.s32.f32 %r0, 0fBFC00000 => ffffffff
        cvt.rni.s32.f32 %r0, 0f40200000 => 2
        cvt.rzi.s32.f32 %r0, 0f7F800000 => 7fffffff
        cvt.rzi.u32.f32 %r0, 0fC0000000 => 0
        cvt.rzi.s32.f32 %r0, 0f7FC00000 => 0
        cvt.rzi.s32.f64 %r0, 0d7FF8000000000000 => 80000000
        cvt.rzi.s64.f32 %d0, 0f7FC00000 => 8000000000000000
        cvt.rmi.f32.f32 %r0, 0fBE000000 => bf800000
        cvt.rpi.f32.f32 %r0, 0fBE000000 => 80000000
        cvt.rn.f32.s64 %r0, 0x1000001000000001 => 5d800001
        cvt.rz.f32.s32 %r0, -0x7fffffff => ceffffff
        cvt.rn.f64.u64 %d0, -1 => 43f0000000000000
        cvt.rp.f32.f64 %r0, 0d0000000000000001 => 1
        cvt.rn.f16.f64 %h0, 0d3FF0020000000001 => 3c01
        cvt.rz.f16.f32 %h0, 0f7F000000 => 7bff
        cvt.rm.f16.f32 %h0, 0fFF000000 => fc00
        cvt.rn.bf16.f32 %h0, 0fFFC00000 => 7fff
        cvt.rn.f16x2.f32 %r0, 0f3F800000, 0f40000000 => 3c004000
        cvt.rn.bf16x2.f32 %r0, 0f3F800000, 0f40000000 => 3f804000
        cvt.sat.f32.f32 %r0, 0f7FC00000 => 0
        cvt.rna.tf32.f32 %r0, 0f3F800FFF => 3f800000
        cvt.rna.tf32.f32 %r0, 0f3F801000 => 3f802000
        cvt.rna.tf32.f32 %r0, 0fBFFFF000 => c0000000
        cvt.rna.tf32.f32 %r0, 0f7F7FF000 => 7f800000
        cvt.rna.tf32.f32 %r0, 0fFF800000 => ff800000
        cvt.rna.tf32.f32 %r0, 0f7F800001 => 7fffe000
    ",
    );
}

/// What `code` leaves in `%r0` when that starts as each of `inputs`.
fn applied(code: &str, inputs: &[u32]) -> Vec<u32> {
    let kernel = kernel(&format!(
        "{HEADER}.entry trial(.param .u64 words) {{
        .reg .b16 %h0; .reg .b32 %r<3>; .reg .b64 %d0;
        ld.param.u64 %d0, [words]; mov.u32 %r1, %tid.x; mov.u32 %r2, %ctaid.x;
        mad.lo.u32 %r1, %r2, 256, %r1; mad.wide.u32 %d0, %r1, 4, %d0;
        ld.global.b32 %r0, [%d0]; {code} st.global.b32 [%d0], %r0; }}"
    ));
    let mut bench = Bench::new();
    let bytes: Vec<_> = inputs.iter().copied().flat_map(u32::to_le_bytes).collect();
    bench.output = bench.device.allocate(bytes.len()).unwrap();
    bench.device.write(bench.output, &bytes).unwrap();
    bench.device.launch(&kernel, inputs.len() as u32 / 256, 256, &[bench.output]).unwrap();
    bench.output(inputs.len())
}

#[test]
fn every_f16_widens_exactly() {
    let inputs: Vec<_> = (0..1 << 16).collect();
    let outputs = applied("cvt.u16.u32 %h0, %r0; cvt.f32.f16 %r0, %h0;", &inputs);
    for (input, output) in inputs.into_iter().zip(outputs) {
        let value = f16::from_bits(input as u16).to_f32();
        assert_eq!(output, if value.is_nan() { 0x7fff_ffff } else { value.to_bits() }, "{input:x}");
    }
}

#[test]
fn narrowing_rounds_to_even_at_every_tie_and_beside_it() {
    let lows = [0, 1, 0xfff, 0x1000, 0x1001, 0x3000, 0x7fff, 0x8000, 0x8001];
    let inputs: Vec<_> = (0..1 << 16).flat_map(|high| lows.map(|low| high << 16 | low)).collect();
    let compare = |ty, narrow: fn(f32) -> u16| {
        let outputs = applied(&format!("cvt.rn.{ty}.f32 %h0, %r0; cvt.u32.u16 %r0, %h0;"), &inputs);
        for (value, output) in inputs.iter().copied().map(f32::from_bits).zip(outputs) {
            let expected = if value.is_nan() { 0x7fff } else { narrow(value) };
            assert_eq!(output, expected.into(), "{value:e} to {ty}");
        }
    };
    compare("f16", |value| f16::from_f32(value).to_bits());
    compare("bf16", |value| bf16::from_f32(value).to_bits());
}
