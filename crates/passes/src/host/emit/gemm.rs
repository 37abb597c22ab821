//! The loops of a blocked GEMM around its micro-kernel. `choose/gemm.rs` shows them.

use gradfuse_ir::Comparison;
use gradfuse_ir::kernel::{Register, Statement};
use itertools::{Itertools, chain};

use super::micro_kernel::{Prefetcher, Sums};
use super::tiles::task_for_each;
use crate::emit::KernelBuilder;
use crate::host::schedule::{Gemm, MicroKernel, PanelPrefetch};
use crate::loop_ir::Context;

impl Gemm {
    pub(super) fn emit<'c>(&self, context: &'c Context) -> KernelBuilder<'c> {
        let digits = chain(&self.batch, [&self.mc.index, &self.nc.index]).cloned().collect_vec();
        task_for_each(&self.task, &digits, context, |builder| self.emit_task(builder))
    }

    fn emit_task(&self, builder: &mut KernelBuilder) {
        let MicroKernel { tile, tiles, kc, lhs, .. } = &self.micro_kernel;
        let [waiting_tiles, waiting_panels] = self.waiting.unwrap_or([1, 1]);
        let sums = self.epilogue.allocate(builder, waiting_tiles * waiting_panels);

        let blocks = self.micro_kernel.k_blocks();
        let [zero, count, last] = [&0.into(), &blocks, &(&blocks - 1)].map(|it| builder.dim(it));
        let k_block = builder.code.open_loop(zero, count, 1);
        builder.bind_digits(&kc.each_ref().map(|it| it.index.clone()), k_block);
        let [is_first, is_last] =
            [zero, last].map(|it| builder.code.compare(Comparison::Eq, k_block, it));

        let (own_tile, position) = self.mc.open(builder);
        builder.bind_digits(&chain(&self.outer_m, [&tiles.index]).cloned().collect_vec(), position);
        let next_rows = self.lhs_prefetch.as_ref().map(|(start, pace)| {
            let start = builder.dim(start);
            Prefetcher::new(builder, lhs.buffer, start, pace)
        });

        let (own_panel, panel) = self.nc.open(builder);
        builder.bind(&self.panels.index, panel);
        let prefetchers = [self.next_panel(builder, own_tile, is_last), next_rows];
        let origin = match self.waiting {
            None => zero,
            Some(_) => {
                let code = &mut builder.code;
                let [slot, panels] = [tile.mr * tile.nr(), waiting_panels].map(|it| code.index(it));
                let before = code.multiply(own_tile, panels);
                let before = code.add(before, own_panel);
                code.multiply(before, slot)
            }
        };
        for vector in 0..tile.vectors {
            let column = builder.code.index(vector * tile.lanes);
            self.epilogue.prefetch(builder, column);
        }
        builder.code.push(Statement::Vacate);
        self.micro_kernel.emit(builder, Sums { memory: sums, origin, is_first, prefetchers });
        builder.code.push(Statement::Vacate);
        builder.code.open_if(is_last);
        self.epilogue.emit(builder, sums, origin);
        (0..4).for_each(|_| builder.code.close());
    }

    /// The share that a tile fetches of what takes this panel's place.
    fn next_panel(
        &self,
        builder: &mut KernelBuilder,
        own_tile: Register,
        is_last_block: Register,
    ) -> Option<Prefetcher> {
        let PanelPrefetch { next_block, next_task, share, pace } = self.rhs_prefetch.as_ref()?;
        let [next_block, next_task, share] =
            [next_block, next_task, share].map(|it| builder.dim(it));
        let code = &mut builder.code;
        let (next, skipped) =
            (code.select(is_last_block, next_task, next_block), code.multiply(own_tile, share));
        let start = code.add(next, skipped);
        Some(Prefetcher::new(builder, self.micro_kernel.rhs.buffer, start, pace))
    }
}
