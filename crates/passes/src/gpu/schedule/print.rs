//! A schedule as text, for people.

use itertools::{Itertools, izip};

use super::step::StepSchedule;
use super::{
    Gemm, LoopSchedule, MmaAtom, Owner, Schedule, SharedLayout, ThreadMapping, mapped_nests,
};
use crate::loop_ir::{LoopKernel, Nest, Printer};
use crate::target::gpu::WARP;

impl Schedule {
    pub fn print(&self, kernel: &LoopKernel, printer: &mut Printer) {
        kernel.matmul().iter().for_each(|matmul| printer.matmul_summary(matmul));
        match self {
            Self::Loops(schedule) => schedule.print(kernel, printer),
            Self::Gemm(gemm) => gemm.print(printer),
        }
    }
}

impl LoopSchedule {
    fn print(&self, kernel: &LoopKernel, printer: &mut Printer) {
        let (threads, rows) = (self.shape.threads_per_row, self.shape.rows);
        printer.line(format!("{threads} threads for a row, {rows} rows at once"));
        for (owner, whose) in [(Owner::Block, "the block"), (Owner::Row, "each row")] {
            let owned = self.shared.iter().filter(|shared| shared.owner == owner);
            let names = owned.map(|shared| printer.buffer(shared.buffer)).join(", ");
            if !names.is_empty() {
                printer.line(format!("shared memory of {whose}: {names}"));
            }
        }
        if !self.held.is_empty() {
            let names = self.held.iter().map(|held| printer.buffer(held.buffer)).join(", ");
            printer.line(format!("registers, from row to row: {names}"));
        }
        self.steps.iter().for_each(|step| step.print(printer));
        let parts = [&kernel.prologue, &kernel.body, &kernel.epilogue];
        let mapped = parts.into_iter().flat_map(|items| mapped_nests(items, &self.steps));
        let mut mapped = mapped.zip_eq(&self.nests).peekable();
        printer.kernel_with(kernel, &mut |printer, nest| {
            let choices = match mapped.next_if(|(own, _)| std::ptr::eq(*own, nest)) {
                Some((_, mapping)) => mapping.choices(nest, printer),
                None => vec!["in the scan step".into()],
            };
            printer.nest_summary(nest, &choices);
        });
    }
}

impl StepSchedule {
    fn print(&self, printer: &mut Printer) {
        let head = format!("scan step in registers, on {} threads", self.grid.0.iter().join(" x "));
        printer.block(head, |printer| {
            for (loads, when) in [(&self.invariant, "once"), (&self.prefetched, "two steps early")]
            {
                let names =
                    loads.iter().map(|(load, _)| printer.buffer(load.buffer)).unique().join(", ");
                if !names.is_empty() {
                    printer.line(format!("load {when}: {names}"));
                }
            }
            for phase in 0..=self.barriers() {
                let stmts = self.stmts.iter().filter(|it| it.phase == phase);
                let names = stmts.map(|it| {
                    let notes = [
                        (it.spans_warps, " (across warps)"),
                        (it.published.is_some(), " (published)"),
                    ];
                    let notes = notes.into_iter().filter_map(|(holds, note)| holds.then_some(note));
                    printer.buffer(it.target().buffer) + &notes.collect::<String>()
                });
                let line = format!("phase {phase}: {}", names.format(", "));
                printer.line(line);
            }
        });
    }
}

impl ThreadMapping {
    fn choices(&self, nest: &Nest, printer: &mut Printer) -> Vec<String> {
        let groups = self.groups.iter().map(|group| {
            let loops = group.loops.iter().map(|index| printer.name(index)).join(" ");
            format!("{loops} on {} threads", group.subgroup.width)
        });
        let mut choices = groups.collect_vec();
        choices.push(vectors(self.lanes));
        choices.extend(self.peel.as_ref().map(|_| "peeled".into()));
        choices.extend(self.unrolled.filter(|&it| it > 1).map(|count| format!("unroll {count}")));
        let reduced =
            (0..nest.stmts.len()).flat_map(|it| self.subgroups_from(self.reduced_from(it)));
        choices.extend(reduced.map(|it| it.stride * it.width).max().map(|span| {
            match span > WARP {
                true => "block reduction".into(),
                false => "warp reduction".into(),
            }
        }));
        choices
    }
}

impl Gemm {
    fn print(&self, printer: &mut Printer) {
        let (blocks, threads) = (printer.size(&self.grid.task.extent), self.grid.threads);
        let (m, n, k) = (self.tile.m, self.tile.n, self.shared_tiles[0].k);
        printer.line(format!("GEMM: blocks {blocks}, threads {threads}, tiles of {m} x {n} x {k}"));
        printer.line(match &self.atom {
            MmaAtom::Fma(fma) => format!("FMA, on {} threads", fma.thread_grid.iter().join(" x ")),
            MmaAtom::TensorCore(core) => {
                format!("tensor cores, on {} warps", core.warp_grid.iter().join(" x "))
            }
        });
        for (operand, tile, copy, side) in
            izip!(&self.operands, &self.shared_tiles, self.copies, ["M", "N"])
        {
            let along = if operand.is_k_major { "K" } else { side };
            let layout = match tile.layout {
                SharedLayout::Padded(0) => "plain",
                SharedLayout::Padded(_) => "padded",
                SharedLayout::Swizzled { .. } => "swizzled",
            };
            let name = printer.buffer(operand.buffer);
            let (verb, lanes) = (if copy.is_async { "cp.async" } else { "copy" }, copy.lanes);
            printer.line(format!(
                "{verb} {name} along {along}, {lanes} at a time, to a {layout} tile"
            ));
        }
        let (stages, resident) = (self.stages, self.grid.min_blocks);
        printer.line(format!(
            "{stages} stages of shared memory, blocks on an SM: at least {resident}"
        ));
        if self.split_k.is_some() {
            let parts = printer.size(&self.part.extent);
            printer.line(format!("split-K in {parts} parts, which a second launch adds"));
        }
        let epilogue = self.split_k.as_ref().map_or(&self.epilogue, |sum| &sum.epilogue);
        let choices = [vectors(epilogue.lanes)];
        printer.block("epilogue", |printer| printer.nest_summary(&epilogue.nest, &choices));
    }
}

fn vectors(lanes: u32) -> String {
    if lanes > 1 { format!("vectors of {lanes}") } else { "scalar".into() }
}
