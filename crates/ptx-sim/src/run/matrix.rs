//! `ldmatrix` and `mma`, with the fragments that the PTX manual gives for `m8n8`, `m16n8k16` and,
//! in tf32, `m16n8k8`.

use std::array::from_fn;

use super::access::Memory;
use crate::Fault;
use crate::code::{Access, Lanes, Mask, Matrix, WARP};
use crate::format::{F32, Format, single, single_bits};

/// An error has the lane at fault.
pub fn run(
    matrix: &Matrix,
    registers: &mut [Lanes],
    memory: &mut Memory,
    first_thread: u32,
) -> Result<(), (usize, Fault)> {
    match *matrix {
        Matrix::Load { ref rows, transposed } => {
            let words = read_rows(rows, registers, memory, first_thread)?;
            for (block, &slot) in rows.values.iter().enumerate() {
                let element =
                    |row: usize, column: usize| half(words[column / 2][8 * block + row], column);
                registers[slot] = from_fn(|lane| {
                    let (group, pair) = place(lane);
                    let [low, high] = [pair, pair + 1].map(|along| {
                        if transposed { element(along, group) } else { element(group, along) }
                    });
                    high << 16 | low
                });
            }
        }
        Matrix::MulAdd { format, d, a, b, c } => {
            let of = |slot| &registers[slot];
            let results = mul_add(format, a.map(of), b.map(of), c.map(of));
            d.into_iter().zip(results).for_each(|(slot, result)| registers[slot] = result);
        }
    }
    Ok(())
}

/// The four words of the row that each thread names.
fn read_rows(
    rows: &Access,
    registers: &mut [Lanes],
    memory: &mut Memory,
    first_thread: u32,
) -> Result<[Lanes; 4], (usize, Fault)> {
    let addresses = registers[rows.base];
    memory.run(rows, registers, Mask::MAX, first_thread)?;
    let words = from_fn(|word| registers[rows.values[word]]);
    // A row goes to other threads too, so a second reader must show a race with its own writer.
    let traffic = memory.traffic;
    registers[rows.base] = from_fn(|lane| addresses[lane ^ 1]);
    memory.run(rows, registers, Mask::MAX, first_thread)?;
    (memory.traffic, registers[rows.base]) = (traffic, addresses);
    Ok(words)
}

/// The sum is taken in f64 and rounded once. The manual leaves its order and rounding open.
fn mul_add(format: Format, a: [&Lanes; 4], b: [&Lanes; 2], c: [&Lanes; 4]) -> [Lanes; 4] {
    let (mut rows, mut columns) = ([[0.0; 16]; 16], [[0.0; 16]; 8]);
    for lane in 0..WARP {
        let (group, in_group) = (lane / 4, lane % 4);
        // A register's elements are neighbours along K. The four threads of a group cover half of K.
        let put = |line: &mut [f64; 16], half_of_k: usize, word: u64| {
            let position = 4 * half_of_k + in_group;
            match format {
                F32 => line[position] = tf32(word),
                _ => (0..2).for_each(|i| line[2 * position + i] = format.value(half(word, i))),
            }
        };
        (0..4).for_each(|i| put(&mut rows[group + i % 2 * 8], i / 2, a[i][lane]));
        (0..2).for_each(|i| put(&mut columns[group], i, b[i][lane]));
    }
    from_fn(|i| {
        from_fn(|lane| {
            let (group, pair) = place(lane);
            let factors = rows[group + i / 2 * 8].iter().zip(&columns[pair + i % 2]);
            let sum = factors.fold(f64::from(single(c[i][lane])), |sum, (x, y)| sum + x * y);
            single_bits(sum as f32)
        })
    })
}

/// Only ten bits of the fraction count, so an operand that was not rounded is cut short.
fn tf32(word: u64) -> f64 {
    F32.value(word >> 13 << 13)
}

/// The manual's `groupID`, and twice its `threadID_in_group`.
fn place(lane: usize) -> (usize, usize) {
    (lane / 4, lane % 4 * 2)
}

/// Even elements are in the low half of their register.
fn half(word: u64, element: usize) -> u64 {
    word >> (element % 2 * 16) & 0xffff
}
