//! Counts the arithmetic and the memory traffic of each kernel, for the rates that `bench` shows.
//! It runs while the loops are still whole, since a loop over one tile has no plain count. Every
//! scan counts as running to its end.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gradfuse_ir::plan::{BufferId, Work};
use gradfuse_ir::{Dim, Index};
use indexmap::IndexMap;
use itertools::{Itertools, chain};

use crate::fuse::private_buffers;
use crate::loop_ir::{Access, Context, Expr, ExprId, Item, LoopProgram, Role, Stmt, ids_in};
use crate::target::MachineModel;

/// Positions in a list of loops.
type LoopSet = BTreeSet<usize>;

pub(crate) fn count_work(program: &mut LoopProgram, _: &MachineModel) {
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
    numbers: HashMap<Expr, ExprId>,
    /// The elements of each distinct load and store.
    elements: IndexMap<(Access, bool), Dim>,
    /// That of the matmul whose epilogue is being counted. It varies with every loop.
    sum: Option<BufferId>,
}

impl Tally {
    fn item(&mut self, item: &Item, outer: &[&Index]) {
        let loops = chain(outer.iter().copied(), item.loops()).collect_vec();
        match item {
            Item::Nest(nest) => nest.stmts.iter().for_each(|stmt| self.stmt(stmt, &loops)),
            Item::Serial(serial) => serial.body.iter().for_each(|it| self.item(it, &loops)),
            Item::Matmul(matmul) => {
                let all = chain(loops, matmul.loops()).collect_vec();
                self.count(2 * matmul.group, points(&all, &(0..all.len()).collect()));
                for operand in [&matmul.lhs, &matmul.rhs] {
                    let ids = operand.index_ids();
                    let moving = all.iter().positions(|index| ids.contains(&index.id)).collect();
                    self.elements
                        .insert((operand.clone(), false), points(&all, &moving) * matmul.group);
                }
                self.sum = Some(matmul.sum.buffer);
                let results = &all[..all.len() - matmul.k.len()];
                matmul.epilogue.iter().for_each(|stmt| self.stmt(stmt, results));
            }
        }
    }

    /// An expression counts once for each point of the loops that it varies with.
    fn stmt(&mut self, stmt: &Stmt, loops: &[&Index]) {
        // Each statement has indices of its own yet, so they are named by their positions.
        let named = (0..).zip(loops).map(|(at, own)| Index { id: u32::MAX - at, ..(*own).clone() });
        let (named, mut stmt) = (named.collect_vec(), stmt.clone());
        let values = loops.iter().zip(&named).map(|(&own, name)| (own.clone(), name.into()));
        stmt.substitute(&values.collect_vec());

        let mut moves: HashMap<u32, LoopSet> =
            named.iter().enumerate().map(|(at, index)| (index.id, [at].into())).collect();
        let moving = |ids: Vec<u32>, moves: &HashMap<u32, LoopSet>| -> LoopSet {
            ids.iter().filter_map(|id| moves.get(id)).flatten().copied().collect()
        };
        let (mut numbers, mut varying) = (Vec::new(), Vec::<LoopSet>::new());
        for (expr, dtype) in stmt.exprs.all() {
            let mut own = moving(ids_in(expr.dims()), &moves);
            own.extend(expr.operands().iter().flat_map(|operand| &varying[operand.0]));
            let next = ExprId(self.numbers.len());
            numbers.push(*self.numbers.entry(expr.with_operands(&numbers)).or_insert(next));
            match expr {
                Expr::Bind(index, _) => _ = moves.insert(index.id, own.clone()),
                Expr::Load(load) if Some(load.buffer) == self.sum => own.extend(0..loops.len()),
                Expr::Load(load) => {
                    _ = self.elements.insert((load.clone(), false), points(loops, &own))
                }
                _ if numbers.last() != Some(&next) || !dtype.is_float() => {}
                Expr::Unary(..) | Expr::Binary(..) | Expr::RoughDiv(..) | Expr::UnitLog1p(_) => {
                    self.count(1, points(loops, &own))
                }
                Expr::MulAdd(..) => self.count(2, points(loops, &own)),
                _ => {}
            }
            varying.push(own);
        }
        if let Some(to) = stmt.sink.target() {
            self.elements
                .insert((to.clone(), true), points(loops, &moving(to.index_ids(), &moves)));
        }
        if stmt.sink.combiner().is_some() && stmt.dtype().is_float() {
            self.count(1, points(loops, &(0..loops.len()).collect()));
        }
    }

    fn count(&mut self, each: i64, points: Dim) {
        *self.operations.entry(points).or_default() += each;
    }

    fn finish(self, private: &[BufferId], context: &Context) -> Work {
        let mut touched: BTreeMap<(BufferId, bool), Dim> = BTreeMap::new();
        for ((access, writes), elements) in self.elements {
            let all = touched.entry((access.buffer, writes)).or_default();
            *all = &*all + elements;
        }
        // What a kernel reads of its own results is still in cache.
        let bytes = touched.iter().filter_map(|(&(id, writes), elements)| {
            let buffer = context.buffer(id);
            let is_local = matches!(buffer.role, Role::Scratch | Role::Forwarded)
                || private.contains(&id)
                || (!writes && touched.contains_key(&(id, true)));
            (!is_local).then(|| elements.least(buffer.elements()) * buffer.dtype.size() as i64)
        });
        let flops = self.operations.into_iter().map(|(points, each)| points * each);
        Work { flops: flops.sum(), bytes: bytes.sum() }
    }
}

fn points(loops: &[&Index], chosen: &LoopSet) -> Dim {
    chosen.iter().map(|&at| loops[at].extent.at_last_indices()).product()
}
