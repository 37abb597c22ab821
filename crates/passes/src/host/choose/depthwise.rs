//! A direct depthwise convolution, or its gradient: both operands are vectors of channels.
//!
//! ```text
//! for x, c, t { y[x, c] += image[x + t, c] * w[t, c] }
//!
//! parallel X by 8, C by 256 {
//!   for c in the block, a vector at a time {
//!     8 sums in registers += image[X + .., c..] * w[.., c..]      // the taps are unrolled
//!   }
//!   the epilogue on the sums of the block
//! }
//! ```

use gradfuse_ir::{Dim, Index};
use itertools::{Itertools, chain};

use super::{epilogue, micro_tile};
use crate::fuse::share_rows;
use crate::host::schedule::{Depthwise, Tiling};
use crate::loop_ir::{Context, Matmul, points_of, substituted};
use crate::target::{Host, MachineModel};

/// The most taps along a line that are unrolled.
const MOST_TAPS: i64 = 9;

/// The channels whose sums wait for one pass of the epilogue.
const MOST_CHANNELS: i64 = 256;

/// Past this K, as in a weight's gradient, one vector of channels is worth a task.
const LONG_K: f64 = 256.0;

pub(super) fn choose(
    mut matmul: Matmul,
    context: &mut Context,
    machine: &MachineModel,
    host: &Host,
) -> Depthwise {
    let (tile, points) = (micro_tile(&matmul, host), matmul.points());
    let has_long_k = context.hint(&points_of(&matmul.k)) > LONG_K;
    let [pixel, channel, tap] = [&mut matmul.m, &mut matmul.batch, &mut matmul.k]
        .map(|loops| loops.pop().expect("a depthwise matmul has each of these loops"));
    let tile = tile.within(&pixel);
    let pixel_tiles = Tiling::of_size(&pixel.extent, tile.mr, context);
    let most = if has_long_k { tile.lanes } else { MOST_CHANNELS };
    let all = channel.extent.ceil_div(tile.lanes) * tile.lanes;
    let width = all.as_constant().map_or(most, |all| all.min(most));
    let channel_blocks = Tiling::of_size(&channel.extent, width, context);
    let axes = [(&pixel, &pixel_tiles), (&channel, &channel_blocks)];
    let epilogue = epilogue::take(&mut matmul, axes, context, host);

    let tiles = [&pixel_tiles.index, &channel_blocks.index];
    let rows = chain!(&matmul.batch, &matmul.m, &matmul.n, tiles).cloned().collect_vec();
    let vectors = points.floor_div(tile.lanes);
    Depthwise {
        tasks: share_rows(&points_of(&rows), &vectors, context, &machine.fusion),
        unrolled_taps: tap.extent.as_constant().filter(|&taps| taps <= MOST_TAPS),
        prefetched: next_tile(&matmul, [&pixel, &tap], &pixel_tiles, tile.mr).unwrap_or_default(),
        matmul,
        pixel,
        channel,
        tap,
        tile,
        pixel_tiles,
        channel_blocks,
        rows,
        epilogue,
    }
}

/// The windows of the next tile begin where these end, and only their last line is new.
fn next_tile(
    matmul: &Matmul,
    [pixel, tap]: [&Index; 2],
    tiles: &Tiling,
    pixels: i64,
) -> Option<Vec<Dim>> {
    let (image, taps) = (matmul.lhs.flat(), tap.extent.as_constant()?);
    let [Some(step), Some(dilation @ 1..)] =
        [pixel, tap].map(|index| image.stride_along(index)?.as_constant())
    else {
        return None;
    };
    let last_line = matmul.k.iter().map(|it| (it.clone(), &it.extent - 1));
    let last = [(pixel.clone(), tiles.start() + (pixels - 1)), (tap.clone(), (taps - 1).into())];
    let end = substituted(image, &chain(last_line, last).collect_vec());
    let count = pixels * (step / dilation).min(taps).min(MOST_TAPS);
    Some((1..=count).map(|number| &end + number * dilation).collect())
}
