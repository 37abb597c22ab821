//! `shfl.sync` and `redux.sync`.

use crate::Fault;
use crate::code::{Lanes, Mask, Shuffle, ShuffleMode, lanes};

/// The threads that any of the `active` ones names.
pub fn members(shuffle: &Shuffle, registers: &[Lanes], active: Mask) -> Mask {
    lanes(active).fold(0, |all, lane| all | registers[shuffle.members][lane] as Mask)
}

/// An error has the lane at fault.
pub fn run(shuffle: &Shuffle, registers: &mut [Lanes], active: Mask) -> Result<(), (usize, Fault)> {
    let (values, masks) = (registers[shuffle.value], registers[shuffle.members]);
    for lane in lanes(active) {
        let [selector, bounds] = [shuffle.selector, shuffle.bounds].map(|it| registers[it][lane]);
        let in_range = source(shuffle.mode, lane as i32, selector as i32, bounds as i32);
        let source = in_range.unwrap_or(lane);
        let problem = if masks[lane] >> lane & 1 == 0 {
            Some("the thread is not in its own member mask".to_owned())
        } else if (masks[lane] as Mask & active) >> source & 1 == 0 {
            Some(format!("it reads lane {source}, which takes no part"))
        } else if masks[source] != masks[lane] {
            Some(format!("it reads lane {source}, which has another member mask"))
        } else {
            None
        };
        if let Some(problem) = problem {
            return Err((lane, Fault::DivergentShuffle(problem)));
        }
        registers[shuffle.result][lane] = match shuffle.mode {
            ShuffleMode::Reduce(combine) => {
                let all = lanes(masks[lane] as Mask & active).map(|it| values[it] as u32);
                all.reduce(combine).expect("the thread is a member").into()
            }
            _ => values[source],
        };
        if let Some(predicate) = shuffle.in_range {
            registers[predicate][lane] = in_range.is_some().into();
        }
    }
    Ok(())
}

/// The lane that `lane` reads, unless that is out of range.
fn source(mode: ShuffleMode, lane: i32, selector: i32, bounds: i32) -> Option<usize> {
    let (selector, clamp, segment_mask) = (selector & 31, bounds & 31, bounds >> 8 & 31);
    let first = lane & segment_mask;
    let limit = first | clamp & !segment_mask;
    let source = match mode {
        ShuffleMode::Up => lane - selector,
        ShuffleMode::Down => lane + selector,
        ShuffleMode::Butterfly => lane ^ selector,
        ShuffleMode::Index => first | selector & !segment_mask,
        ShuffleMode::Reduce(_) => return None,
    };
    let in_range = if let ShuffleMode::Up = mode { source >= limit } else { source <= limit };
    in_range.then_some(source as usize)
}
