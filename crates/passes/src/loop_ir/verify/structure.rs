//! Scopes, ranks and types.

use std::collections::HashSet;

use gradfuse_ir::plan::Turns;
use gradfuse_ir::{Atom, DType, Dim, Index};
use itertools::{Itertools, chain};

use super::{Verdict, require};
use crate::loop_ir::{Access, Context, Expr, ExprDag, Item, LoopKernel, Printer, Sink, Stmt};

pub(super) fn check(kernel: &LoopKernel, context: &Context, names: &Printer) -> Verdict {
    require!(!kernel.body.is_empty(), "it has no body");
    let mut scope = IndexScope { context, names, bound: Vec::new() };
    scope.bind(kernel.tasks.iter().map(|tasks| &tasks.index).chain(&kernel.implicit))?;
    scope.items(&kernel.prologue)?;
    scope.items(&kernel.epilogue)?;
    scope.bind(kernel.partition.iter().flat_map(|it| &it.tiles))?;
    // A schedule may put the rows in any order.
    scope.bound.extend(kernel.rows.iter().map(|row| row.id));
    scope.items(&kernel.body)
}

/// `repeats` are those that have begun, before this kernel or with it.
pub(super) fn check_turns(kernel: &LoopKernel, repeats: &[&Turns]) -> Verdict {
    require!(repeats.iter().map(|it| &it.counter).all_unique(), "its repeat is in two parts");
    let ended = &repeats[..repeats.len() - usize::from(kernel.turns.is_some())];
    let names = ended.iter().flat_map(|it| chain([&it.counter], it.dims.iter().map(|dim| &dim.0)));
    let names: HashSet<_> = names.collect();
    let is_unbound =
        |dim: &Dim| dim.any_atom(&mut |it| it.name().is_some_and(|it| names.contains(it)));
    require!(
        !kernel.items().any(|it| it.any_dim(&is_unbound)),
        "it uses a dim of an earlier repeat"
    );
    Ok(())
}

struct IndexScope<'a> {
    context: &'a Context,
    names: &'a Printer<'a>,
    bound: Vec<u32>,
}

impl IndexScope<'_> {
    fn bind<'i>(&mut self, indices: impl IntoIterator<Item = &'i Index>) -> Verdict {
        for index in indices {
            self.dim(&index.extent)?;
            require!(!self.bound.contains(&index.id), "an index is bound twice");
            self.bound.push(index.id);
        }
        Ok(())
    }

    fn nested(&mut self, contents: impl FnOnce(&mut Self) -> Verdict) -> Verdict {
        let outside = self.bound.len();
        contents(self)?;
        self.bound.truncate(outside);
        Ok(())
    }

    fn items(&mut self, items: &[Item]) -> Verdict {
        items.iter().try_for_each(|item| self.nested(|scope| scope.item(item)))
    }

    fn item(&mut self, item: &Item) -> Verdict {
        self.bind(item.loops())?;
        match item {
            Item::Nest(nest) => {
                require!(!nest.stmts.is_empty(), "a nest has no statement");
                self.stmts(&nest.stmts)
            }
            Item::Serial(serial) => {
                self.exprs(&serial.header)?;
                self.items(&serial.body)
            }
            Item::Matmul(matmul) => {
                self.bind(chain!(&matmul.batch, &matmul.m, &matmul.n))?;
                self.stmts(&matmul.epilogue)?;
                self.bind(&matmul.k)?;
                for (operand, others) in [(&matmul.lhs, &matmul.n), (&matmul.rhs, &matmul.m)] {
                    self.access(operand)?;
                    let (ids, name) = (operand.index_ids(), self.names.buffer(operand.buffer));
                    let is_apart = others.iter().all(|index| !ids.contains(&index.id));
                    require!(is_apart, "the operand {name} moves with the other's loops");
                }
                Ok(())
            }
        }
    }

    fn stmts(&mut self, stmts: &[Stmt]) -> Verdict {
        stmts.iter().try_for_each(|stmt| self.nested(|scope| scope.stmt(stmt)))
    }

    fn stmt(&mut self, stmt: &Stmt) -> Verdict {
        self.exprs(&stmt.exprs)?;
        require!(stmt.value.0 < stmt.exprs.all().len(), "a statement's value is undefined");
        match &stmt.sink {
            Sink::Store(to) | Sink::Reduce { to, .. } | Sink::Scatter { to, .. } => {
                self.typed_access(to, stmt.dtype())
            }
            Sink::Check { offset, .. } => {
                require!(stmt.dtype() == DType::Bool, "a check is of {}", stmt.dtype());
                self.dim(offset)
            }
        }
    }

    fn exprs(&mut self, exprs: &ExprDag) -> Verdict {
        for (position, &(ref expr, dtype)) in exprs.all().iter().enumerate() {
            let operands = expr.operands();
            let are_defined = operands.iter().all(|operand| operand.0 < position);
            require!(are_defined, "an expression comes before its operand");
            let given = operands.iter().map(|&operand| exprs.dtype(operand)).collect_vec();
            let is_typed = match expr {
                Expr::Constant(_) | Expr::Cast(_) => true,
                Expr::Position(dim) => self.dim(dim).map(|()| true)?,
                Expr::Holds(dim) => self.dim(dim).map(|()| dtype == DType::Bool)?,
                Expr::Load(access) => self.typed_access(access, dtype).map(|()| true)?,
                Expr::Bind(index, _) => self.bind([index]).map(|()| !given[0].is_float())?,
                Expr::Unary(..)
                | Expr::Binary(..)
                | Expr::RoughDiv(..)
                | Expr::UnitLog1p(_)
                | Expr::MulAdd(..) => given.iter().all(|&own| own == dtype),
                Expr::Compare(..) => given[0] == given[1] && dtype == DType::Bool,
                Expr::Select(..) => given == [DType::Bool, dtype, dtype],
                Expr::Widen(_) => (given[0], dtype) == (DType::F32, DType::F64),
            };
            require!(is_typed, "{expr:?} of [{}] cannot give {dtype}", given.iter().join(", "));
        }
        Ok(())
    }

    fn typed_access(&self, access: &Access, dtype: DType) -> Verdict {
        let own = self.context.buffer(access.buffer).dtype;
        require!(
            own == dtype,
            "{} is {own}, and used as {dtype}",
            self.names.buffer(access.buffer)
        );
        self.access(access)
    }

    fn access(&self, access: &Access) -> Verdict {
        let name = || self.names.buffer(access.buffer);
        let (rank, given) = (self.context.buffer(access.buffer).shape.len(), access.index.len());
        require!(rank == given, "{} has {rank} axes, and is given {given} positions", name());
        let mut dims = chain(&access.index, &access.guards);
        dims.try_for_each(|dim| self.dim(dim)).map_err(|error| format!("{}: {error}", name()))
    }

    fn dim(&self, dim: &Dim) -> Verdict {
        let mut is_free =
            |atom: &Atom| matches!(atom, Atom::Index(it) if !self.bound.contains(&it.id));
        require!(!dim.any_atom(&mut is_free), "an index is used where no loop binds it");
        Ok(())
    }
}
