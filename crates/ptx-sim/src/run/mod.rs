//! A launch: one block after another, and in a block one warp after another up to each barrier.

mod access;
mod async_copy;
mod matrix;
mod shuffle;
mod warp;

use self::access::Memory;
use self::warp::{Stop, Warp};
use crate::code::{Code, Initial, Lanes, WARP};
use crate::global::Global;
use crate::{Error, Fault, Traffic};

/// LLVM reads registers that it has not set where their value cannot matter. This value is a NaN
/// in every format and a wild address, so that it shows if it does matter.
const UNDEFINED: u64 = 0x7fff_7fff_7fff_7fff;

/// A fault of one thread at one instruction.
struct Failure {
    position: usize,
    thread: u32,
    fault: Fault,
}

pub fn grid(
    code: &Code,
    global: &mut Global,
    blocks: u32,
    threads: u32,
    arguments: &[u64],
) -> Result<Traffic, Error> {
    let initial_value = |initial, first_thread: u32| -> Lanes {
        std::array::from_fn(|lane| match initial {
            Initial::Undefined => UNDEFINED,
            Initial::Constant(value) => value,
            Initial::Parameter(position) => arguments[position],
            Initial::Thread => u64::from(first_thread) + lane as u64,
            Initial::Lane => lane as u64,
            Initial::Threads => threads.into(),
            Initial::Block => 0,
            Initial::Blocks => blocks.into(),
        })
    };
    let new_warp = |first_thread| {
        let registers = code.slots.iter().map(|&it| initial_value(it, first_thread)).collect();
        Warp::new(code, registers, first_thread, threads)
    };
    let mut warps: Vec<_> = (0..threads).step_by(WARP).map(new_warp).collect();
    let mut memory = Memory::new(code, global, threads);
    let block_slot = code.slots.iter().position(|&initial| initial == Initial::Block);
    for number in 0..blocks {
        memory.start_block();
        for warp in &mut warps {
            warp.restart(block_slot.map(|slot| (slot, number.into())));
        }
        let barriers = block(code, &mut warps, &mut memory).map_err(
            |Failure { position, thread, fault }| {
                let (kernel, line) = (code.name.clone(), code.instructions[position].line);
                Error::Run { kernel, line, block: number, thread, fault }
            },
        )?;
        memory.traffic.barriers = memory.traffic.barriers.max(barriers);
    }
    Ok(memory.traffic)
}

/// Gives the number of barriers that the block passed.
fn block(code: &Code, warps: &mut [Warp], memory: &mut Memory) -> Result<u64, Failure> {
    let mut barriers = 0;
    loop {
        let first = warps[0].run(memory)?;
        for warp in &mut warps[1..] {
            let stop = warp.run(memory)?;
            match (first, stop) {
                (Stop::Exit, Stop::Exit) => {}
                (Stop::Barrier(one), Stop::Barrier(other)) if one == other => {}
                (Stop::Barrier(position), _) => {
                    return Err(missed_barrier(code, position, 0, warp.first_thread, stop));
                }
                (_, Stop::Barrier(position)) => {
                    return Err(missed_barrier(code, position, warp.first_thread, 0, first));
                }
            }
        }
        match first {
            Stop::Exit => return Ok(barriers),
            Stop::Barrier(_) => memory.clock.pass_barrier(),
        }
        barriers += 1;
    }
}

/// `thread` waits at the barrier at `position`, and `absent` has come to `stop`.
fn missed_barrier(code: &Code, position: usize, thread: u32, absent: u32, stop: Stop) -> Failure {
    let fault = Fault::DivergentBarrier(match stop {
        Stop::Exit => format!("thread {absent} has exited"),
        Stop::Barrier(at) => {
            format!("thread {absent} waits at line {}", code.instructions[at].line)
        }
    });
    Failure { position, thread, fault }
}
