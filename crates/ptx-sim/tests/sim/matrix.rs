//! Tensor core instructions. The simulator follows the formulas of the PTX manual, so these tests
//! take their fragments from a second source: the layouts in CUTLASS's `mma_traits_sm80.hpp` and
//! `copy_traits_sm75.hpp`.

use crate::{Bench, fails};

/// The lengths and strides of the digits of a number, lowest first. It gives a position.
type Layout = &'static [(usize, usize)];

/// From `thread + 32 * element` to a column-major position, in M by K, N by K, and M by N.
const A: Layout = &[(4, 32), (8, 1), (2, 16), (2, 8), (2, 128)];
const B: Layout = &[(4, 16), (8, 1), (2, 8), (2, 64)];
const C: Layout = &[(4, 32), (8, 1), (2, 16), (2, 8)];
const A_TF32: Layout = &[(4, 16), (8, 1), (2, 8), (2, 64)];
const B_TF32: Layout = &[(4, 8), (8, 1), (2, 32)];

/// From the same number to a position in the rows that threads 0 to 31 name.
const PLAIN: Layout = &[(32, 2), (2, 1), (4, 64)];
const TRANSPOSED: Layout = &[(4, 16), (8, 1), (2, 8), (4, 64)];

/// Each thread copies 16 bytes of `%in` to a row, and `%d1` points there.
const FILL_ROWS: &str = ".shared .align 16 .b8 rows[512];
    mad.wide.u32 %d0, %thread, 16, %in; ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%d0];
    mov.u64 %d1, rows; mad.wide.u32 %d1, %thread, 16, %d1;
    st.shared.v4.b32 [%d1], {%r0, %r1, %r2, %r3};";

const LOAD: &str = "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r0, %r1, %r2, %r3}, [%d1]";

const STORE_RESULTS: &str =
    "mad.wide.u32 %d0, %thread, 16, %out; st.global.v4.b32 [%d0], {%r0, %r1, %r2, %r3};";

fn position(layout: Layout, mut number: usize) -> usize {
    let digit = |&(length, stride): &(usize, usize)| {
        let digit = number % length;
        number /= length;
        digit * stride
    };
    layout.iter().map(digit).sum()
}

/// The positions of each thread's elements, one thread after another.
fn fragments(layout: Layout) -> impl Iterator<Item = usize> {
    let elements = layout.iter().map(|digit| digit.0).product::<usize>() / 32;
    (0..32 * elements).map(move |n| position(layout, n / elements + 32 * (n % elements)))
}

/// A small integer with no short period.
fn entry(position: usize) -> f32 {
    ((position * position / 3 + position) % 61) as f32 + 1.0
}

fn mul_add(dtype: &str, terms: usize) -> String {
    format!(
        "mma.sync.aligned.m16n8k{terms}.row.col.f32.{dtype}.{dtype}.f32 \
        {{%r0, %r1, %r2, %r3}}, {{%r0, %r1, %r2, %r3}}, {{%r4, %r5}}, {{%c0, %c1, %c2, %c3}}"
    )
}

#[test]
fn mma_multiplies_the_matrices_that_its_fragments_stand_for() {
    let (a, b, c) = (entry, |at| entry(at + 300), |at| -entry(at + 500));
    // All are exact for these entries. The low bits of a tf32 must not count.
    let to_f16: fn(f32) -> u32 = |value| (value.to_bits() >> 13) - (112 << 10);
    let to_bf16: fn(f32) -> u32 = |value| value.to_bits() >> 16;
    let to_tf32: fn(f32) -> u32 = |value| value.to_bits() | 0x1fff;
    for (dtype, encode, terms, [left, right]) in [
        ("f16", to_f16, 16, [A, B]),
        ("bf16", to_bf16, 16, [A, B]),
        ("tf32", to_tf32, 8, [A_TF32, B_TF32]),
    ] {
        let mut bench = Bench::new();
        let factors = fragments(left).map(a).chain(fragments(right).map(b));
        let factors = factors.flat_map(|it| encode(it).to_le_bytes().into_iter().take(32 / terms));
        let bytes: Vec<_> = factors.chain(fragments(C).map(c).flat_map(f32::to_le_bytes)).collect();
        bench.input = bench.device.allocate(bytes.len()).unwrap();
        bench.device.write(bench.input, &bytes).unwrap();
        let loads = ".reg .f32 %c<4>;
            mad.wide.u32 %d0, %thread, 16, %in; mad.wide.u32 %d1, %thread, 8, %in;
            ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%d0];
            ld.global.v2.b32 {%r4, %r5}, [%d1+512];
            ld.global.v4.f32 {%c0, %c1, %c2, %c3}, [%d0+768];";
        bench
            .launch(1, 32, &format!("{loads} {}; {STORE_RESULTS}", mul_add(dtype, terms)))
            .unwrap();

        let sum = |at| (0..terms).map(|k| a(at % 16 + 16 * k) * b(at / 16 + 8 * k)).sum::<f32>();
        let expected: Vec<_> = fragments(C).map(|at| (sum(at) + c(at)).to_bits()).collect();
        assert_eq!(bench.output(128), expected, "{dtype}");
    }
}

#[test]
fn ldmatrix_shares_out_the_rows_that_the_threads_name() {
    for (mode, layout) in [("x4", PLAIN), ("x4.trans", TRANSPOSED)] {
        let mut bench = Bench::new();
        let counting: Vec<_> = (0..256).flat_map(u16::to_le_bytes).collect();
        bench.device.write(bench.input, &counting).unwrap();
        let body = format!("{FILL_ROWS} bar.sync 0; {}; {STORE_RESULTS}", LOAD.replace("x4", mode));
        assert_eq!(bench.launch(1, 32, &body).unwrap().bank_conflicts, 0);
        let halves = bench.output(128).into_iter().flat_map(|word| [word & 0xffff, word >> 16]);
        assert!(halves.map(|half| half as usize).eq(fragments(layout)), "{mode}");
    }
}

#[test]
fn ldmatrix_needs_aligned_rows_and_a_barrier_after_their_writes() {
    let message = |body: String| Bench::new().launch(1, 32, &body).unwrap_err().to_string();
    let early = message(format!("{FILL_ROWS} {LOAD};"));
    assert!(early.contains("race on 16 bytes"), "{early}");
    let shifted = message(format!("{FILL_ROWS} bar.sync 0; add.u64 %d1, %d1, 8; {LOAD};"));
    assert!(shifted.contains("misaligned access of 16 bytes"), "{shifted}");
}

#[test]
fn the_whole_warp_must_take_part() {
    for instruction in [LOAD.to_owned(), mul_add("f16", 16)] {
        for (threads, before, absent) in [
            (32, "@%p0", "thread 20 skips it"),
            (32, "@!%p0 ret;", "thread 20 has exited"),
            (24, "", "there is no thread 24"),
        ] {
            let body = format!(
                ".reg .f32 %c<4>; setp.lt.u32 %p0, %thread, 20; {before} {instruction}; // here"
            );
            let expected = format!("block 0, thread 0: divergent matrix instruction: {absent}");
            fails(1, threads, &body, &expected);
        }
    }
}
