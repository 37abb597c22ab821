//! Cuts a batch into pieces whose gradients add up, so that memory does not grow with the batch.

use std::cmp::Reverse;

use gradfuse_compiler::Device;
use itertools::Itertools;

use crate::dataset::Sample;
use crate::network::Network;

/// The elements that the network may compute for one piece on a CPU. See [`Network::elements`].
const HOST_ELEMENTS: usize = 5 << 27;
/// A GPU needs more at once to be busy.
const GPU_ELEMENTS: usize = 1 << 31;

/// Where a piece is in its batch.
#[derive(Clone, Copy)]
pub struct Place {
    pub is_first: bool,
    pub is_last: bool,
}

/// The longest samples come first, in the piece that needs the most memory. The cut depends on the
/// kind of device but not on the machine, so that every run has the same bits.
pub fn of<'s>(batch: &[&'s Sample], network: &Network, device: Device) -> Vec<Vec<&'s Sample>> {
    let budget = if device == Device::Cpu { HOST_ELEMENTS } else { GPU_ELEMENTS };
    let sorted = batch.iter().copied().sorted_by_key(|it| Reverse(it.length)).collect_vec();
    let (mut rest, mut pieces) = (&sorted[..], Vec::new());
    while let [longest, ..] = rest {
        let most = network.batch.unwrap_or((budget / network.elements(longest.length)).max(1));
        // Pieces of one size need the fewest compilations.
        let (piece, later) = rest.split_at(rest.len().div_ceil(rest.len().div_ceil(most)));
        pieces.push(piece.to_vec());
        rest = later;
    }
    pieces
}
