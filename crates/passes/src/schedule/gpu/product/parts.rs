//! Long sums with few results, such as a weight's gradient. Several blocks each store the sum of a
//! part of the terms, and a second launch adds those up in order and runs the epilogue.

use gradfuse_ir::kernel::{Statement, VectorType};
use gradfuse_ir::{Comparison, Dim, Index};
use itertools::{Itertools, chain};

use super::cores::zeros;
use super::epilogue::Epilogue;
use super::{Threads, launch};
use crate::loops::{Access, Context, Product, Role, Sink, Stage, points_of, position_in};
use crate::schedule::Scheduled;
use crate::schedule::gpu::access::read;

const THREADS: u32 = 128;

pub(super) struct Parts<'p> {
    product: &'p Product,
    part: &'p Index,
    /// One part's sum at a point of the batch, the rows and the columns.
    partial: Access,
}

impl<'p> Parts<'p> {
    pub fn new(product: &'p Product, part: &'p Index, context: &mut Context) -> Self {
        let loops = chain!([part], &product.batch, &product.rows, &product.columns);
        let loops = loops.cloned().collect_vec();
        let buffer = context.add_buffer(product.dtype, vec![points_of(&loops)], Role::Temporary);
        Self { product, part, partial: Access::new(buffer, vec![position_in(&loops)]) }
    }

    /// What takes the place of the epilogue in the first launch.
    pub fn stages(&self) -> Vec<Stage> {
        let Product { total, dtype, .. } = self.product;
        vec![Stage::moving(total.clone(), *dtype, Sink::Store(self.partial.clone()))]
    }

    pub fn schedule_sum(&self, context: &mut Context) -> Scheduled {
        let Self { product, part, .. } = *self;
        let epilogue = Epilogue::new(product, product.epilogue.clone(), context);
        let digits = [&product.batch[..], &epilogue.rows.digits, &epilogue.columns.digits].concat();
        let (results, lanes) = (points_of(&digits), epilogue.lanes);
        let threads = Threads::new(THREADS, context);
        let block = context.index(results.ceil_div(i64::from(THREADS * lanes)));
        let first = (Dim::from(&block) * i64::from(THREADS) + &threads.own) * i64::from(lanes);

        launch(&[block], &threads, &epilogue, context, |frame| {
            let [position, end] = [&first, &results].map(|it| frame.dim(it));
            let is_inside = frame.code.compare(Comparison::Lt, position, end);
            frame.code.open_if(is_inside);
            let ty = VectorType { dtype: product.dtype, lanes };
            let sum = zeros(&mut frame.code, ty, 1)[0];
            frame.open_loop(part);
            let offset = frame.dim(&(&results * part + &first));
            let ((memory, offset), code) =
                (frame.address(self.partial.buffer, offset), &mut frame.code);
            let (earlier, partial) = (code.read(sum), read(code, memory, offset, ty));
            let total = code.add(earlier, partial);
            code.push(Statement::Assign(sum, total));
            code.close();
            let total = code.read(sum);
            frame.bind_digits(&digits, position);
            epilogue.run(frame, total);
            frame.code.close();
        })
    }
}
