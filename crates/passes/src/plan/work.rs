//! Counts the arithmetic and the memory traffic of each kernel, for the rates that `bench` shows.
//! It runs while the loops are still whole, since a loop over one tile has no plain count.

use std::collections::{BTreeMap, HashMap};

use gradfuse_ir::plan::{BufferId, Work};
use gradfuse_ir::{Dim, Index};
use itertools::{Itertools, chain};

use crate::fuse::private_buffers;
use crate::loop_ir::{Access, Context, Expr, ExprId, Item, LoopProgram, Role, Stmt};
use crate::target::Machine;

pub(crate) fn count_work(program: &mut LoopProgram, _: &Machine) {
    let private = private_buffers(program);
    for (kernel, private) in program.kernels.iter_mut().zip(private) {
        let mut tally = Tally::default();
        kernel.items().for_each(|item| tally.item(item, &[]));
        kernel.work = Some(tally.finish(&private, &program.context));
    }
}

#[derive(Default)]
struct Tally {
    /// The operations at each count of points.
    operations: BTreeMap<Dim, i64>,
    /// Value numbering, since statements with the same loops will share what they have in common.
    numbers: HashMap<(Dim, Expr), ExprId>,
    /// The elements of each buffer that are read, and that are written.
    elements: BTreeMap<(BufferId, bool), Vec<Dim>>,
}

impl Tally {
    fn item(&mut self, item: &Item, outer: &[&Index]) {
        let loops = chain(outer.iter().copied(), item.loops()).collect_vec();
        match item {
            Item::Nest(nest) => nest.stmts.iter().for_each(|stmt| self.stmt(stmt, &loops)),
            Item::Serial(serial) => serial.body.iter().for_each(|it| self.item(it, &loops)),
            Item::Matmul(matmul) => {
                let all = chain(loops, matmul.loops()).collect_vec();
                *self.operations.entry(points(all.iter().copied())).or_default() += 2;
                [&matmul.lhs, &matmul.rhs].iter().for_each(|it| self.touch(it, false, &all));
                let results = &all[..all.len() - matmul.k.len()];
                matmul.epilogue.iter().for_each(|stmt| self.stmt(stmt, results));
            }
        }
    }

    fn stmt(&mut self, stmt: &Stmt, loops: &[&Index]) {
        let count = points(loops.iter().copied());
        let mut operations = i64::from(stmt.sink.combiner().is_some() && stmt.dtype().is_float());
        let (mut numbers, mut loads) = (Vec::new(), HashMap::<BufferId, i64>::new());
        for (expr, dtype) in stmt.exprs.all() {
            let key = match expr {
                // Statements have indices of their own yet, so a load is known by its turn.
                Expr::Load(load) => {
                    let turn = loads.entry(load.buffer).and_modify(|it| *it += 1).or_default();
                    Expr::Load(Access::new(load.buffer, vec![(*turn).into()]))
                }
                _ => expr.with_operands(&numbers),
            };
            let next = ExprId(self.numbers.len());
            let number = *self.numbers.entry((count.clone(), key)).or_insert(next);
            if number == next && dtype.is_float() {
                operations += i64::from(matches!(expr, Expr::Unary(..) | Expr::Binary(..)));
                operations += 2 * i64::from(matches!(expr, Expr::MulAdd(..)));
            }
            numbers.push(number);
        }
        *self.operations.entry(count.clone()).or_default() += operations;
        for (access, writes) in stmt.accesses() {
            match stmt.is_affine() {
                true => self.touch(access, writes, loops),
                false => {
                    self.elements.entry((access.buffer, writes)).or_default().push(count.clone())
                }
            }
        }
    }

    fn touch(&mut self, access: &Access, writes: bool, loops: &[&Index]) {
        let ids = access.index_ids();
        let moving = loops.iter().copied().filter(|index| ids.contains(&index.id));
        self.elements.entry((access.buffer, writes)).or_default().push(points(moving));
    }

    fn finish(self, private: &[BufferId], context: &Context) -> Work {
        let bytes = self.elements.into_iter().filter_map(|((id, writes), counts)| {
            let buffer = context.buffer(id);
            let is_local = matches!(buffer.role, Role::Scratch | Role::Forwarded);
            // Loads tend to overlap, and the stores of a concatenation do not.
            let touched =
                if writes { counts.into_iter().sum() } else { context.longest(counts.into_iter()) };
            (!is_local && !private.contains(&id))
                .then(|| touched.least(buffer.elements()) * buffer.dtype.size() as i64)
        });
        let flops = self.operations.into_iter().map(|(points, each)| points * each);
        Work { flops: flops.sum(), bytes: bytes.sum() }
    }
}

/// Every scan counts as running to its end.
fn points<'i>(loops: impl Iterator<Item = &'i Index>) -> Dim {
    loops.map(|index| index.extent.at_last_indices()).product()
}
