//! `ldmatrix` and `mma`, with the fragments that the PTX manual gives for `m8n8` and `m16n8k16`.

use std::array::from_fn;

use super::access::Memory;
use crate::Fault;
use crate::code::{Access, Lanes, Mask, Matrix, WARP};
use crate::format::{Format, single, single_bits};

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
        let (group, pair) = place(lane);
        let element = |fragment: &[&Lanes], i: usize| format.value(half(fragment[i / 2][lane], i));
        for i in 0..8 {
            rows[group + i / 2 % 2 * 8][pair + i % 2 + i / 4 * 8] = element(&a, i);
        }
        for i in 0..4 {
            columns[group][pair + i % 2 + i / 2 * 8] = element(&b, i);
        }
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

/// The manual's `groupID`, and twice its `threadID_in_group`.
fn place(lane: usize) -> (usize, usize) {
    (lane / 4, lane % 4 * 2)
}

/// Even elements are in the low half of their register.
fn half(word: u64, element: usize) -> u64 {
    word >> (element % 2 * 16) & 0xffff
}
