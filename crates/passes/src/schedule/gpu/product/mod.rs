//! Tiled products: matmul, convolution and their gradients.
//!
//! A block takes a tile of the sums, and walks along the terms. In each step it loads the next
//! panels of both factors, multiplies the present ones in shared memory, and stores the next ones
//! beside them. A convolution differs from a matmul only in the offsets and guards of those loads.

mod axis;
mod block;
mod cores;
mod epilogue;
mod factor;
mod feed;
mod fma;
mod mma;
mod panel;
mod parts;
mod tile;

use gradfuse_ir::kernel::FIRST_MATRIX_SM;
use gradfuse_ir::{Comparison, DType, Dim, Index};
use itertools::chain;

use super::crew::thread;
use crate::loops::{Context, Product, points_of};
use crate::schedule::Scheduled;
use crate::schedule::frame::Frame;
use block::Block;
use cores::Cores;
use epilogue::Epilogue;
use factor::Factor;
use fma::Fma;
use mma::Mma;
use parts::Parts;
use tile::Lengths;

/// The threads of a block.
struct Threads {
    count: u32,
    own: Index,
}

/// One launch, or two where several blocks share each sum.
pub(in crate::schedule) fn schedule(
    product: &Product,
    context: &mut Context,
    sm: u32,
) -> Vec<Scheduled> {
    let [batch, rows, columns, terms] =
        [&product.batch, &product.rows, &product.columns, &product.terms].map(|it| points_of(it));
    let lengths = Lengths { batch, rows, columns, terms };
    let half = tensor_dtype(product, context).filter(|_| sm >= FIRST_MATRIX_SM);
    let move_cost = if half.is_some() { mma::MOVE_COST } else { fma::MOVE_COST };
    let tile = lengths.best_tile(product.dtype, move_cost, context);
    let cores: &dyn Cores = match half {
        Some(dtype) => &Mma::new(tile, dtype),
        None => &Fma::new(tile, product.dtype),
    };
    let part = context.index(lengths.parts(tile));
    let parts = (!part.extent.is(1)).then(|| Parts::new(product, &part, context));
    let stages = parts.as_ref().map_or_else(|| product.epilogue.clone(), Parts::stages);
    let block = Block {
        cores,
        tile,
        threads: Threads::new(cores.threads(), context),
        factors: factors(product, context),
        epilogue: Epilogue::new(product, stages, context),
        batch: &product.batch,
        part: &part,
        lengths,
        dtype: product.dtype,
    };
    chain([block.schedule(context)], parts.map(|parts| parts.schedule_sum(context))).collect()
}

/// The dtype of both factors, if tensor cores take it.
fn tensor_dtype(product: &Product, context: &Context) -> Option<DType> {
    let [left, right] = [&product.left, &product.right].map(|it| context.buffer(it.buffer).dtype);
    let is_half = matches!(left, DType::F16 | DType::BF16);
    (is_half && left == right && product.dtype == DType::F32).then_some(left)
}

/// Both factors, with that loop of the terms innermost along which their loads coalesce best.
fn factors(product: &Product, context: &mut Context) -> [Factor; 2] {
    let with_innermost = |position: usize| {
        let mut terms = product.terms.clone();
        terms[position..].rotate_left(usize::from(!product.terms.is_empty()));
        [(&product.left, &product.rows), (&product.right, &product.columns)]
            .map(|(access, lines)| Factor::new(access, lines, &terms, context))
    };
    let merit = |[left, right]: &[Factor; 2]| left.merit + right.merit;
    let choices = (0..product.terms.len().max(1)).map(with_innermost);
    choices.max_by(|a, b| merit(a).total_cmp(&merit(b))).expect("there is a choice")
}

/// A kernel with a block for each point of `tasks`, in which `body` runs.
fn launch(
    tasks: &[Index],
    threads: &Threads,
    epilogue: &Epilogue,
    context: &mut Context,
    body: impl FnOnce(&mut Frame),
) -> Scheduled {
    let count = points_of(tasks);
    let task = context.index(count.greatest(1));
    let mut frame = Frame::bare(&task, context);
    frame.divides_narrowly = true;
    epilogue.targets().for_each(|buffer| frame.mark_written(buffer));
    let (number, own) = (frame.dim(&(&task).into()), thread(&mut frame.code));
    frame.bind(&threads.own, own);
    frame.bind_digits(tasks, number);
    let has_work = if task.extent == count {
        frame.code.truth()
    } else {
        let count = frame.dim(&count);
        frame.code.compare(Comparison::Lt, number, count)
    };
    frame.code.open_if(has_work);
    body(&mut frame);
    frame.code.close();
    frame.finish(threads.count)
}

impl Threads {
    fn new(count: u32, context: &mut Context) -> Self {
        Self { count, own: context.index(i64::from(count).into()) }
    }

    /// The thread's row and column in a grid of this width.
    fn split(&self, width: u32) -> (Dim, Dim) {
        let own = Dim::from(&self.own);
        (own.floor_div(i64::from(width)), own.modulo(i64::from(width)))
    }
}
