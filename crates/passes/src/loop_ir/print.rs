//! The loop IR as text, for people.
//!
//! Inputs and outputs have their own names, and other buffers are `%0`. Indices are `i0`, values
//! that are used twice `v0`, and long dims `$0`.

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use gradfuse_ir::Atom;
use gradfuse_ir::limits::MAX_ELEMENTS;
use gradfuse_ir::plan::BufferId;
use gradfuse_ir::text::spelling::{Name, Text, binary_symbol, comparison_symbol, number};
use gradfuse_ir::{Dim, Index, Listing};
use itertools::{Itertools, chain};

use super::{
    Access, Expr, ExprDag, ExprId, Footprint, Item, LoopKernel, LoopProgram, Matmul, MatmulForm,
    Nest, Provenance, Role, Sink, Spread, Stmt, points_of,
};

/// An expression longer than this gets a line of its own.
const MAX_INLINE_WIDTH: usize = 48;

/// What a caller prints inside each nest of a kernel, in order.
type NestBody<'f, 'p> = &'f mut dyn FnMut(&mut Printer<'p>, &Nest);

pub(crate) struct Printer<'p> {
    program: &'p LoopProgram,
    listing: Listing,
    /// Each kernel numbers its own as they appear, so that an edit elsewhere renames none.
    indices: HashMap<u32, usize>,
    values: usize,
    /// The label that was shown last. A statement that has the same goes without.
    label: String,
}

impl fmt::Display for LoopProgram {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Printer::program(self, &mut |printer, kernel| printer.kernel(kernel)))
    }
}

impl<'p> Printer<'p> {
    pub fn new(program: &'p LoopProgram) -> Self {
        let (listing, indices, values, label) = Default::default();
        Self { program, listing, indices, values, label }
    }

    pub fn finish(self) -> String {
        self.listing.finish()
    }

    /// The buffers and kernels of the setup and of a run. `contents` prints what is in each kernel.
    pub fn program(
        program: &'p LoopProgram,
        contents: &mut dyn FnMut(&mut Self, &LoopKernel),
    ) -> String {
        let setup = program.setup.as_deref().map(|setup| (setup, "setup "));
        let mut parts = chain(setup, [(program, "")]).map(|(part, prefix)| {
            let mut printer = Self::new(part);
            printer.declare_buffers(prefix);
            for (turns, kernels) in &part.kernels.iter().enumerate().chunk_by(|it| &it.1.turns) {
                if let Some(turns) = turns {
                    printer.line("");
                    turns.open(&mut printer.listing);
                }
                for (position, kernel) in kernels {
                    (printer.indices, printer.values) = Default::default();
                    printer.line("");
                    printer.label = kernel.label();
                    let head = format!("{prefix}kernel {position} {}", Text(&printer.label));
                    printer.block(head, |printer| contents(printer, kernel));
                }
                turns.iter().for_each(|_| printer.listing.close());
            }
            printer.finish()
        });
        parts.join("\n")
    }

    pub fn line(&mut self, text: impl AsRef<str>) {
        self.listing.line(text.as_ref());
    }

    pub fn block(&mut self, head: impl AsRef<str>, contents: impl FnOnce(&mut Self)) {
        self.listing.open(head.as_ref());
        contents(self);
        self.listing.close();
    }

    pub fn dim(&mut self, dim: &Dim) -> String {
        self.listing.dim_with(dim, &|index| match self.indices.get(&index.id) {
            Some(number) => format!("i{number}"),
            None => format!("unbound{}", index.id),
        })
    }

    /// Like [`Self::dim`], with the value at the size hints if it is open.
    pub fn size(&mut self, dim: &Dim) -> String {
        match dim.as_constant() {
            Some(constant) => constant.to_string(),
            None => format!("{} (likely {})", self.dim(dim), self.program.context.hint(dim)),
        }
    }

    pub fn buffer(&self, id: BufferId) -> String {
        let signature = &self.program.signature;
        match self.program.context.buffer(id).role {
            Role::Input(at) => Name(&signature.inputs[at].0).to_string(),
            // The outputs of a setup keep the names that they have in a run.
            Role::Output(at) if signature.outputs[at].0 != at.to_string() => {
                Name(&signature.outputs[at].0).to_string()
            }
            Role::Previous(owner) => format!("previous {}", self.buffer(owner)),
            _ => format!("%{}", id.0),
        }
    }

    pub fn kernel(&mut self, kernel: &LoopKernel) {
        self.kernel_with(kernel, &mut |printer, nest| {
            nest.stmts.iter().for_each(|stmt| printer.stmt(stmt));
        });
    }

    /// A kernel's loops, with what `body` prints in place of each nest's statements.
    pub fn kernel_with(&mut self, kernel: &LoopKernel, body: NestBody<'_, 'p>) {
        if let Some(tasks) = kernel.tasks.as_ref().filter(|_| kernel.matmul().is_none()) {
            let (task, each) = (self.bind([&tasks.index]), self.dim(&tasks.rows_each));
            let whose = match &tasks.spread {
                Spread::Consecutive => String::new(),
                Spread::Dealt => ", which are dealt in turn".into(),
                Spread::Grouped(it) => format!(" of its group of {} tasks", self.dim(&it.tasks)),
            };
            self.line(format!("task {task} takes {each} of the rows{whose}"));
        }
        if !kernel.implicit.is_empty() {
            let indices = self.bind(&kernel.implicit);
            self.line(format!("the schedule gives {indices}"));
        }
        for &(input, output) in &kernel.in_place {
            self.line(format!("{} may overwrite {}", self.buffer(output), self.buffer(input)));
        }
        self.partition(kernel);
        if !kernel.prologue.is_empty() {
            self.block("prologue", |printer| printer.items(&kernel.prologue, body));
        }
        self.loops("parallel", &kernel.rows, |printer| printer.items(&kernel.body, body));
        if !kernel.epilogue.is_empty() {
            self.block("epilogue", |printer| printer.items(&kernel.epilogue, body));
        }
    }

    /// What a nest writes, and the choices that a schedule has made for it.
    pub fn nest_summary(&mut self, nest: &Nest, choices: &[String]) {
        let targets = nest.stmts.iter().map(|stmt| match &stmt.sink {
            Sink::Check { check, .. } => format!("check {check}"),
            Sink::Store(to) | Sink::Reduce { to, .. } | Sink::Scatter { to, .. } => {
                self.buffer(to.buffer)
            }
        });
        self.line(format!("{}: {}", targets.unique().join(", "), choices.join(", ")));
    }

    /// A matmul's sizes and operands.
    pub fn matmul_summary(&mut self, matmul: &Matmul) {
        let [batch, m, n, k] =
            [&matmul.batch, &matmul.m, &matmul.n, &matmul.k].map(|it| self.dim(&points_of(it)));
        let [lhs, rhs] = [&matmul.lhs, &matmul.rhs].map(|operand| {
            let encoding = self.program.context.buffer(operand.buffer).encoding;
            self.buffer(operand.buffer)
                + &encoding.map_or(String::new(), |it| format!(" in {}", it.0))
        });
        self.line(format!("{lhs} times {rhs}: batch {batch}, M {m}, N {n}, K {k}"));
    }

    fn declare_buffers(&mut self, prefix: &str) {
        let used = Footprint::of(self.program.kernels.iter().flat_map(LoopKernel::items));
        let mut symbols = BTreeSet::new();
        for length in used.buffers().flat_map(|id| &self.program.context.buffer(id).shape) {
            length.for_each_atom(|atom| {
                if let Atom::Symbol(symbol) = atom {
                    symbols.insert(symbol.clone());
                }
            });
        }
        for symbol in symbols {
            let bound = (symbol.most < MAX_ELEMENTS).then(|| format!(" <= {}", symbol.most));
            let hint = symbol.likely.map(|likely| format!(", likely {likely}"));
            let factor = (symbol.factor > 1).then(|| format!(", a multiple of {}", symbol.factor));
            if let known @ [_, ..] = &chain!(bound, factor, hint).collect_vec()[..] {
                self.line(format!("open {}{}", Name(&symbol.name), known.concat()));
            }
        }
        for id in used.buffers() {
            let buffer = self.program.context.buffer(id);
            let role = match buffer.role {
                Role::Input(_) => "input",
                Role::Output(_) => "output",
                Role::Constant(_) => "constant",
                Role::Kept(_) => "kept",
                Role::Temporary => "temporary",
                Role::Scratch => "scratch",
                Role::Forwarded => "register",
                Role::Failures => "failures",
                Role::Previous(_) => continue,
            };
            let (name, shape) = (self.buffer(id), self.dims(&buffer.shape));
            let encoding = buffer.encoding.map_or(String::new(), |it| format!(" in {}", it.0));
            self.line(format!("{prefix}{role} {name}: {}[{shape}]{encoding}", buffer.dtype));
        }
    }

    fn partition(&mut self, kernel: &LoopKernel) {
        let (Some(partition), Some(first)) = (&kernel.partition, kernel.body.first()) else {
            return;
        };
        for axis in &partition.axes {
            let loops = kernel.body.iter().zip(axis).filter_map(|(it, &at)| it.loops().get(at));
            let names = loops.map(|index| self.name(index)).join(" = ");
            self.line(format!("rows along {names}"));
        }
        if partition.tile_count(first).is_some() {
            let index = partition.tiles.as_ref().map(|it| format!(" {}", self.bind([it])));
            let (index, points) = (index.unwrap_or_default(), partition.tile);
            let loops = partition.tiled_loops;
            self.line(format!("rows along tiles{index} of {points}, of the last {loops} loops"));
        }
        if !partition.crossing.is_empty() {
            self.line(format!("items {:?} reduce across rows", partition.crossing));
        }
    }

    fn items(&mut self, items: &[Item], body: NestBody<'_, 'p>) {
        for item in items {
            match item {
                Item::Nest(nest) => self.loops("for", &nest.loops, |printer| body(printer, nest)),
                Item::Serial(serial) => {
                    let head = format!("serial {}", self.bind(&serial.loops));
                    self.block(head.trim_end(), |printer| {
                        printer.exprs(&serial.header, &[]);
                        printer.items(&serial.body, body);
                    });
                }
                Item::Matmul(matmul) => self.matmul(matmul),
            }
        }
    }

    fn loops(&mut self, keyword: &str, loops: &[Index], contents: impl FnOnce(&mut Self)) {
        match self.bind(loops) {
            bound if bound.is_empty() => contents(self),
            bound => self.block(format!("{keyword} {bound}"), contents),
        }
    }

    fn matmul(&mut self, matmul: &Matmul) {
        let groups =
            [("batch", &matmul.batch), ("m", &matmul.m), ("n", &matmul.n), ("k", &matmul.k)];
        let groups = groups.iter().filter(|(_, loops)| !loops.is_empty());
        let groups = groups.map(|(name, loops)| format!("{name}({})", self.bind(*loops))).join(" ");
        let keyword = match matmul.form {
            MatmulForm::Gemm => "matmul",
            MatmulForm::Depthwise => "depthwise matmul",
        };
        self.block(format!("{keyword} {groups}"), |printer| {
            let [lhs, rhs] = [&matmul.lhs, &matmul.rhs].map(|it| printer.access(it));
            let text = format!("{} = sum({lhs} * {rhs})", printer.access(&matmul.sum));
            printer.labelled(text, &matmul.provenance);
            matmul.epilogue.iter().for_each(|stmt| printer.stmt(stmt));
        });
    }

    fn stmt(&mut self, stmt: &Stmt) {
        let reported = match stmt.sink {
            Sink::Check { reported, .. } => reported,
            _ => stmt.value,
        };
        let texts = self.exprs(&stmt.exprs, &[stmt.value, reported]);
        let value = &texts[stmt.value.0];
        let text = match &stmt.sink {
            Sink::Store(to) => format!("{} = {value}", self.access(to)),
            Sink::Reduce { op, to, accumulates } | Sink::Scatter { op, to, accumulates } => {
                let kind =
                    if matches!(stmt.sink, Sink::Reduce { .. }) { "reduce" } else { "scatter" };
                let sign = if *accumulates { "<-" } else { "=" };
                format!("{} {sign} {kind}_{op}({value})", self.access(to))
            }
            Sink::Check { check, offset, .. } => {
                format!(
                    "check {check} at {}: {value}, else {}",
                    self.dim(offset),
                    texts[reported.0]
                )
            }
        };
        self.labelled(text, &stmt.provenance);
    }

    fn labelled(&mut self, text: String, provenance: &Provenance) {
        let before = std::mem::replace(&mut self.label, provenance.label());
        self.line(if before == self.label {
            text
        } else {
            format!("{text}  {}", Text(&self.label))
        });
    }

    /// Prints the expressions that need a line of their own, and gives the text that stands for each.
    fn exprs(&mut self, exprs: &ExprDag, roots: &[ExprId]) -> Vec<String> {
        let operands = exprs.all().iter().flat_map(|(expr, _)| expr.operands());
        let uses = operands.chain(roots.iter().copied().dedup()).counts();
        let (mut texts, mut nested): (Vec<String>, Vec<String>) = Default::default();
        for (id, (expr, dtype)) in exprs.all().iter().enumerate() {
            // A listing helps most when a program is wrong, so an undefined operand is shown too.
            let pick = |all: &[String], id: &ExprId| all.get(id.0).cloned().unwrap_or("?".into());
            let listed = expr.operands().iter().map(|it| pick(&texts, it)).join(", ");
            let infix =
                |a, symbol, b| format!("{} {symbol} {}", pick(&nested, a), pick(&nested, b));
            let (text, is_infix) = match expr {
                Expr::Constant(value) => (number(*value, *dtype), false),
                Expr::Position(dim) => (format!("{dtype}({})", self.dim(dim)), false),
                Expr::Holds(dim) => (format!("{} >= 0", self.dim(dim)), true),
                Expr::Load(access) => (self.access(access), false),
                Expr::Bind(index, _) => {
                    let line = format!("let {} = {listed}", self.bind([index]));
                    self.line(line);
                    (self.name(index), false)
                }
                Expr::Unary(op, _) => (format!("{op}({listed})"), false),
                Expr::Binary(op, a, b) => match binary_symbol(*op) {
                    Some(symbol) => (infix(a, symbol, b), true),
                    None => (format!("{op}({listed})"), false),
                },
                Expr::Compare(op, a, b) => (infix(a, comparison_symbol(*op), b), true),
                Expr::UnitLog1p(_) => (format!("unit_log1p({listed})"), false),
                Expr::RoughDiv(..) => (format!("rough_div({listed})"), false),
                Expr::MulAdd(..) => (format!("fma({listed})"), false),
                Expr::Select(..) => (format!("select({listed})"), false),
                Expr::Cast(_) | Expr::Widen(_) => (format!("{dtype}({listed})"), false),
            };
            let is_shared = uses.get(&ExprId(id)) > Some(&1) && !matches!(expr, Expr::Constant(_));
            let is_long = text.len() > MAX_INLINE_WIDTH && !roots.contains(&ExprId(id));
            if is_shared || is_long {
                let name = format!("v{}", self.values);
                self.values += 1;
                self.line(format!("let {name} = {text}"));
                nested.push(name.clone());
                texts.push(name);
            } else {
                nested.push(if is_infix { format!("({text})") } else { text.clone() });
                texts.push(text);
            }
        }
        texts
    }

    fn access(&mut self, access: &Access) -> String {
        let (buffer, index) = (self.buffer(access.buffer), self.dims(&access.index));
        match access.guards.is_empty() {
            true => format!("{buffer}[{index}]"),
            false => format!("{buffer}[{index} if ({}) >= 0]", self.dims(&access.guards)),
        }
    }

    fn dims(&mut self, dims: &[Dim]) -> String {
        dims.iter().map(|dim| self.dim(dim)).join(", ")
    }

    /// Such as `i0 < N, i1 < 64`.
    fn bind<'i>(&mut self, indices: impl IntoIterator<Item = &'i Index>) -> String {
        indices
            .into_iter()
            .map(|it| format!("{} < {}", self.name(it), self.dim(&it.extent)))
            .join(", ")
    }

    pub fn name(&mut self, index: &Index) -> String {
        let next = self.indices.len();
        format!("i{}", self.indices.entry(index.id).or_insert(next))
    }
}
