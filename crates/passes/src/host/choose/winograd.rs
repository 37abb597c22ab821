//! A 3x3 convolution by Winograd's F(2x2, 3x3): 16 products for four results, instead of 36.
//!
//! ```text
//! parallel a block of 4x4 patches, a panel of filters {
//!   for each block of channels {
//!     inputs[16, patch, channel] = the input transform of each patch
//!     for place < 16 { sums[place] += inputs[place] * filters[place] }      // the GEMM micro-kernel
//!   }
//!   for each patch { the epilogue on the output transform of its sums }
//! }
//! ```
//!
//! All of that stays in cache. `pack/winograd.rs` picks the convolutions and transforms the filters.

use gradfuse_ir::Dim;
use itertools::{Itertools, chain};

use super::{epilogue, micro_tile};
use crate::host::pack::channel_block;
use crate::host::schedule::{MicroKernel, Planes, Tiling, Winograd};
use crate::loop_ir::{Access, Context, Matmul, Role, points_of, position_in};
use crate::target::Host;
use crate::target::host::LINE_BYTES;

/// About as many patches in a block as leave its two buffers in the second-level cache.
const MOST_PATCHES: i64 = 54;

pub(super) fn choose(mut matmul: Matmul, context: &mut Context, host: &Host) -> Winograd {
    let (tile, dtype) = (micro_tile(&matmul, host), matmul.dtype);
    let [x, y, n] = [matmul.m.pop(), matmul.m.pop(), matmul.n.pop()]
        .map(|index| index.expect("a convolution has these loops"));
    let [down, across, channel] =
        matmul.k.clone().try_into().expect("a convolution has these loops");
    let place = [(); 2].map(|()| context.index(Winograd::PATCH.into()));
    let kc = channel_block(&channel).expect("the filters are in blocks of channels");
    let pairs = [&y, &x].map(|it| Tiling::of_size(&it.extent, Winograd::RESULTS, context));
    let patches = chain(&matmul.m, pairs.iter().map(|it| &it.index)).cloned().collect_vec();
    let (count, most_tiles) = (points_of(&patches), MOST_PATCHES / tile.mr);
    let tiles = Tiling::even(&count.ceil_div(tile.mr), most_tiles, context).size;
    let patch_blocks = Tiling::of_size(&count, tiles.greatest(1) * tile.mr, context);
    let panels = Tiling::of_size(&n.extent, tile.nr(), context);
    let epilogue = epilogue::take(&mut matmul, [(&x, &pairs[1]), (&n, &panels)], context, host);

    // A spare cache line keeps the planes in different sets.
    let [inputs, sums] = [kc, tile.nr()].map(|row| {
        let plane = most_tiles * tile.mr * row + LINE_BYTES / dtype.size() as i64;
        let elements = Winograd::PATCH * Winograd::PATCH * plane;
        Planes {
            buffer: context.add_buffer(dtype, vec![elements.into()], Role::Scratch),
            plane,
            row,
        }
    });
    let Matmul { lhs: mut image, mut rhs, batch, n: outer_n, .. } = matmul;
    image.substitute(&[(down.clone(), 0.into()), (across.clone(), 0.into())]);
    rhs.substitute(&[(down, Dim::from(&place[0])), (across, Dim::from(&place[1]))]);
    let no_outer_k = Tiling::of_size(&1.into(), 1, context);
    let channel_blocks = Tiling::of_size(&channel.extent, kc, context);
    let (m, k) = (context.index(patch_blocks.length()), context.index(kc.into()));
    let values = [(n, panels.start()), (channel, channel_blocks.start() + &k)];
    rhs.substitute(&values);
    image.substitute(&values);
    let lhs = position_in(&place) * inputs.plane + Dim::from(&m) * kc + &k;

    let batch = [batch, outer_n].concat();
    let micro_kernel = MicroKernel {
        dtype,
        group: 1,
        is_narrow: false,
        later_streams: Vec::new(),
        tile,
        lhs: Access::new(inputs.buffer, vec![lhs]),
        rhs,
        kc: [no_outer_k, Tiling::of_size(&k.extent, kc, context)],
        tiles: Tiling::of_size(&m.extent, tile.mr, context),
        m,
        outer_k: Vec::new(),
        k,
    };
    Winograd {
        task: context
            .index((points_of(&batch) * patch_blocks.count() * panels.count()).greatest(1)),
        batch,
        image,
        pixel: [y, x],
        pairs,
        patches,
        patch_blocks,
        panels,
        channel_blocks: channel_blocks.index,
        place,
        micro_kernel,
        inputs,
        sums,
        epilogue,
    }
}
