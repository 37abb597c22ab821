//! A schedule as text, for people.

use itertools::Itertools;

use super::{
    Depthwise, Epilogue, Gemm, LoopSchedule, MicroKernel, NestSchedule, Schedule, Winograd,
};
use crate::loop_ir::{LoopKernel, Printer};

impl Schedule {
    pub fn print(&self, kernel: &LoopKernel, printer: &mut Printer) {
        kernel.matmul().iter().for_each(|matmul| printer.matmul_summary(matmul));
        match self {
            Self::Loops(schedule) => schedule.print(kernel, printer),
            Self::Gemm(gemm) => gemm.print(printer),
            Self::Depthwise(depthwise) => depthwise.print(printer),
            Self::Winograd(winograd) => winograd.print(printer),
        }
    }
}

impl LoopSchedule {
    fn print(&self, kernel: &LoopKernel, printer: &mut Printer) {
        if let Some(block) = &self.row_block {
            let size = printer.size(&block.size);
            printer.line(format!("blocks of {size} rows"));
        }
        let mut nests = self.nests.iter();
        printer.kernel_with(kernel, &mut |printer, nest| {
            let choices = nests.next().expect("each nest has a schedule").choices(printer);
            printer.nest_summary(nest, &choices);
        });
    }
}

impl NestSchedule {
    fn choices(&self, printer: &Printer) -> Vec<String> {
        let Self { vectors, unroll_and_jam, prefetches, streaming } = self;
        let mut choices = vec![match vectors.lanes {
            1 => "scalar".into(),
            lanes => format!("vectors of {lanes}"),
        }];
        choices.extend((vectors.unroll > 1).then(|| format!("unroll {}", vectors.unroll)));
        let side_by_side = Some(vectors.rows_side_by_side).filter(|&rows| rows > 1);
        choices.extend(side_by_side.map(|rows| format!("{rows} rows side by side")));
        choices.extend(vectors.row_tile.map(|rows| format!("register tiles of {rows} rows")));
        choices.extend(unroll_and_jam.map(|rows| format!("unroll and jam {rows} rows")));
        choices
            .extend(prefetches.iter().map(|it| format!("prefetch {}", printer.buffer(it.buffer))));
        if let Some(streaming) = streaming {
            let when = if streaming.condition.is_nonnegative() { "" } else { " if large" };
            let targets = streaming.targets.iter().map(|to| printer.buffer(to.buffer)).unique();
            choices.extend(targets.map(|name| format!("stream {name}{when}")));
        }
        choices
    }
}

impl Gemm {
    fn print(&self, printer: &mut Printer) {
        let MicroKernel { tile, lhs, rhs, .. } = &self.micro_kernel;
        let [mc, nc] =
            [&self.mc.size * tile.mr, &self.nc.size * tile.nr()].map(|it| printer.size(&it));
        let tasks = printer.size(&self.task.extent);
        printer.line(format!("GEMM: tasks {tasks}, MC {mc}, NC {nc}"));
        self.micro_kernel.print(printer);
        for (is_prefetched, operand) in
            [(self.lhs_prefetch.is_some(), lhs), (self.rhs_prefetch.is_some(), rhs)]
        {
            if is_prefetched {
                printer.line(format!("prefetch {}", printer.buffer(operand.buffer)));
            }
        }
        self.epilogue.print(printer);
    }
}

impl Depthwise {
    fn print(&self, printer: &mut Printer) {
        let [tasks, channels] =
            [&self.tasks.index.extent, &self.channel_blocks.size].map(|it| printer.size(it));
        printer.line(format!("depthwise: tasks {tasks}, blocks of {channels} channels"));
        let taps = self.unrolled_taps.map_or(String::new(), |taps| format!(", unroll {taps} taps"));
        printer
            .line(format!("tile: {} pixels, vectors of {}{taps}", self.tile.mr, self.tile.lanes));
        self.epilogue.print(printer);
    }
}

impl Winograd {
    fn print(&self, printer: &mut Printer) {
        let [tasks, patches] =
            [&self.task.extent, &self.patch_blocks.size].map(|it| printer.size(it));
        printer.line(format!("Winograd F(2x2, 3x3): tasks {tasks}, blocks of {patches} patches"));
        self.micro_kernel.print(printer);
        self.epilogue.print(printer);
    }
}

impl MicroKernel {
    fn print(&self, printer: &mut Printer) {
        let (tile, kc) = (self.tile, printer.size(&(&self.kc[0].size * &self.kc[1].size)));
        let (mr, nr, lanes) = (tile.mr, tile.nr(), tile.lanes);
        printer.line(format!("micro-kernel: MR {mr}, NR {nr}, KC {kc}, vectors of {lanes}"));
    }
}

impl Epilogue {
    fn print(&self, printer: &mut Printer) {
        let choices = self.schedule.choices(printer);
        printer.block("epilogue", |printer| printer.nest_summary(&self.nest, &choices));
    }
}
