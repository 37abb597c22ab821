//! A kernel as compact text, for people. Memories are `m0`, sizes `n0`, variables `v0`, loop
//! counters `i0` and other registers `r0`.

use std::collections::HashMap;
use std::fmt;

use itertools::{Itertools, chain};

use super::{Expression, Kernel, Predicated, Register, Space, Statement, StoreMode, VectorType};
use crate::Listing;
use crate::text::spelling::{binary_symbol, comparison_symbol, number};

/// An expression longer than this gets a line of its own.
const MAX_INLINE_WIDTH: usize = 48;

impl fmt::Display for VectorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.lanes {
            1 => write!(f, "{}", self.dtype),
            lanes => write!(f, "{}x{lanes}", self.dtype),
        }
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut arguments, mut locals) = (Vec::new(), Vec::new());
        for (at, memory) in self.memories.iter().enumerate() {
            let dtype = memory.dtype;
            match memory.space {
                Space::Argument { written: false } => arguments.push(format!("m{at}: {dtype}")),
                Space::Argument { written: true } => arguments.push(format!("m{at}: mut {dtype}")),
                Space::Local { elements } => locals.push(format!("m{at}: {dtype}[{elements}]")),
            }
        }
        let sizes = (0..self.sizes).map(|at| format!("n{at}"));
        let mut head = format!("kernel({})", chain!(arguments, sizes).format(", "));
        if self.threads != 1 {
            head += &format!(" threads={}", self.threads);
        }
        if self.min_blocks != 1 {
            head += &format!(" min_blocks={}", self.min_blocks);
        }
        if self.keeps_subnormals {
            head += " keeps_subnormals";
        }
        let mut listing = Listing::default();
        listing.open(&head);
        let variables = self.variables.iter().enumerate().map(|(at, ty)| format!("v{at}: {ty}"));
        for (keyword, declared) in [("local", locals), ("var", variables.collect())] {
            if !declared.is_empty() {
                listing.line(&format!("{keyword} {}", declared.join(", ")));
            }
        }
        let mut printer =
            Printer { kernel: self, uses: HashMap::new(), spelled: HashMap::new(), named: 0 };
        printer.count_uses(&self.body, 1);
        printer.block(&mut listing, &self.body, 1);
        listing.close();
        f.write_str(&listing.finish())
    }
}

struct Printer<'k> {
    kernel: &'k Kernel,
    /// The depth of each use of each register.
    uses: HashMap<Register, Vec<usize>>,
    spelled: HashMap<Register, Spelled>,
    named: usize,
}

#[derive(Clone)]
struct Spelled {
    text: String,
    is_infix: bool,
}

impl Printer<'_> {
    fn count_uses(&mut self, body: &[Statement], depth: usize) {
        for statement in body {
            let (used, inner) = match statement {
                Statement::Let(_, expression) => (expression.operands(), &[][..]),
                Statement::Assign(_, used)
                | Statement::Complete(used)
                | Statement::Prefetch { offset: used, .. } => (vec![*used], &[][..]),
                Statement::Store { offset, value, mode: StoreMode::Leading(lanes), .. } => {
                    (vec![*offset, *value, *lanes], &[][..])
                }
                Statement::PredicatedStore(to, value) => {
                    ([to.operands(), vec![*value]].concat(), &[][..])
                }
                Statement::Store { offset, value, .. }
                | Statement::AtomicMin { offset, value, .. } => (vec![*offset, *value], &[][..]),
                Statement::For { start, end, body, .. } => (vec![*start, *end], &body[..]),
                Statement::If { condition, body } => (vec![*condition], &body[..]),
                Statement::AsyncCopy { to, from, condition, .. } => {
                    (vec![to.1, from.1, *condition], &[][..])
                }
                Statement::Barrier
                | Statement::Vacate
                | Statement::CommitCopies
                | Statement::AwaitCopies(_) => (Vec::new(), &[][..]),
            };
            used.into_iter().for_each(|used| self.uses.entry(used).or_default().push(depth));
            self.count_uses(inner, depth + 1);
        }
    }

    fn block(&mut self, listing: &mut Listing, body: &[Statement], depth: usize) {
        for statement in body {
            let Some(line) = self.line(statement, depth) else { continue };
            if let Statement::For { body, .. } | Statement::If { body, .. } = statement {
                listing.open(&line);
                self.block(listing, body, depth + 1);
                listing.close();
            } else {
                listing.line(&line);
            }
        }
    }

    /// `None` for a value that is shown where it is used.
    fn line(&mut self, statement: &Statement, depth: usize) -> Option<String> {
        Some(match statement {
            Statement::Let(register, expression) => {
                let ty = self.kernel.type_of(*register);
                let spelled = self.expression(expression, ty);
                if self.goes_inline(*register, expression, depth, spelled.text.len()) {
                    self.spelled.insert(*register, spelled);
                    return None;
                }
                format!("{}: {ty} = {}", self.name(*register, 'r'), spelled.text)
            }
            Statement::Assign(variable, value) => format!("v{} = {}", variable.0, self.text(value)),
            Statement::Store { memory, offset, value, mode } => {
                let mode = match mode {
                    StoreMode::Whole => String::new(),
                    StoreMode::Leading(lanes) => format!(", first {}", self.text(lanes)),
                    StoreMode::Streaming => ", streaming".into(),
                };
                format!("m{}[{}{mode}] = {}", memory.0, self.text(offset), self.text(value))
            }
            Statement::PredicatedStore(to, value) => {
                format!("{} = {}", self.predicated(*to), self.text(value))
            }
            Statement::AtomicMin { memory, offset, value } => {
                format!("atomic_min(m{}[{}], {})", memory.0, self.text(offset), self.text(value))
            }
            Statement::Prefetch { memory, offset } => {
                format!("prefetch m{}[{}]", memory.0, self.text(offset))
            }
            Statement::For { counter, start, end, step, .. } => {
                let step = if *step == 1 { String::new() } else { format!(" by {step}") };
                let counter = self.name(*counter, 'i');
                format!("for {counter} in {}..{}{step}", self.operand(start), self.operand(end))
            }
            Statement::If { condition, .. } => format!("if {}", self.text(condition)),
            Statement::AsyncCopy { to, from, lanes, condition } => {
                let [to, from] = [to, from].map(|(it, at)| format!("m{}[{}]", it.0, self.text(at)));
                format!("{to} = async_copy({from}, {lanes} if {})", self.text(condition))
            }
            Statement::CommitCopies => "commit_copies".into(),
            Statement::AwaitCopies(latest) => format!("await_copies all but {latest}"),
            Statement::Barrier => "barrier".into(),
            Statement::Vacate => "vacate".into(),
            Statement::Complete(value) => format!("complete {}", self.text(value)),
        })
    }

    /// What reads memory, a variable or another thread keeps its place, and so does what was
    /// hoisted out of a loop.
    fn goes_inline(
        &self,
        register: Register,
        value: &Expression,
        depth: usize,
        width: usize,
    ) -> bool {
        use Expression::*;
        match value {
            Constant(_) | Size(_) | Task | Worker | Thread => true,
            Read(_) | WarpExchange(..) | Load { .. } | LoadWithin { .. } | Gather { .. } => false,
            WarpMulAdd { .. } | WarpLoad { .. } | WarpExtremum(..) | PredicatedLoad(_) => false,
            _ => width <= MAX_INLINE_WIDTH && self.uses.get(&register) == Some(&vec![depth]),
        }
    }

    /// Numbers registers as they appear, so that an edit elsewhere renames few of them.
    fn name(&mut self, register: Register, letter: char) -> String {
        let text = format!("{letter}{}", self.named);
        self.named += 1;
        self.spelled.insert(register, Spelled { text: text.clone(), is_infix: false });
        text
    }

    fn predicated(&self, Predicated { memory, offset, steps, condition }: Predicated) -> String {
        let steps =
            steps.map(|it| format!(" + {}", it.iter().map(|it| self.operand(it)).join(" * ")));
        format!(
            "m{}[{}{}, if {}]",
            memory.0,
            self.text(&offset),
            steps.unwrap_or_default(),
            self.text(&condition)
        )
    }

    /// A listing helps most when a kernel is wrong, so an undefined register is shown too.
    fn text(&self, register: &Register) -> String {
        let spelled = self.spelled.get(register);
        spelled.map_or_else(|| format!("undefined{}", register.0), |spelled| spelled.text.clone())
    }

    fn operand(&self, register: &Register) -> String {
        let is_infix = self.spelled.get(register).is_some_and(|spelled| spelled.is_infix);
        if is_infix { format!("({})", self.text(register)) } else { self.text(register) }
    }

    fn expression(&self, expression: &Expression, ty: VectorType) -> Spelled {
        let listed = expression.operands().iter().map(|operand| self.text(operand)).join(", ");
        let infix = |a, symbol: &str, b| Spelled {
            text: format!("{} {symbol} {}", self.operand(a), self.operand(b)),
            is_infix: true,
        };
        let text = match expression {
            Expression::Binary(op, a, b) => match binary_symbol(*op) {
                Some(symbol) => return infix(a, symbol, b),
                None => format!("{op}({listed})"),
            },
            Expression::Quotient(a, b) => return infix(a, "//", b),
            Expression::Compare(op, a, b) => return infix(a, comparison_symbol(*op), b),
            Expression::Constant(value) => number(*value, ty.dtype),
            Expression::Lanes(lanes) => lane_list(lanes.iter().copied()),
            Expression::Size(at) => format!("n{at}"),
            Expression::Task => "task".into(),
            Expression::Worker => "worker".into(),
            Expression::Thread => "thread".into(),
            Expression::Read(variable) => format!("v{}", variable.0),
            Expression::Unary(op, _) => format!("{op}({listed})"),
            Expression::UnitLog1p(_) => format!("unit_log1p({listed})"),
            Expression::RoughDiv(..) => format!("rough_div({listed})"),
            Expression::WarpExtremum(op, _) => format!("warp_{op}({listed})"),
            Expression::PredicatedLoad(from) => self.predicated(*from),
            Expression::MulAdd(..) => format!("fma({listed})"),
            Expression::DotAdd(..) => format!("dot_add({listed})"),
            Expression::NarrowDotAdd(..) => format!("narrow_dot_add({listed})"),
            Expression::Select(..) => format!("select({listed})"),
            Expression::Cast(_) => format!("{}({listed})", ty.dtype),
            Expression::Reinterpret(_) => format!("bits_as_{}({listed})", ty.dtype),
            Expression::Splat(_) => format!("splat({listed})"),
            Expression::Shuffle(_, lanes) => {
                format!("shuffle({listed}, {})", lane_list(lanes.iter().map(|&lane| lane.into())))
            }
            Expression::TablePermute { .. } => format!("table_permute({listed})"),
            Expression::Fold(op, _) => format!("fold_{op}({listed})"),
            Expression::WarpExchange(_, mask) => format!("warp_exchange({listed}, {mask})"),
            Expression::WarpMulAdd { .. } => format!("warp_mma({listed})"),
            Expression::WarpLoad { memory, transposed, .. } => {
                let mode = if *transposed { ", transposed" } else { "" };
                format!("warp_load(m{}[{listed}]{mode})", memory.0)
            }
            Expression::Load { memory, .. } => format!("m{}[{listed}]", memory.0),
            Expression::LoadWithin { memory, offset, length } => {
                format!("m{}[{}, within {}]", memory.0, self.text(offset), self.text(length))
            }
            Expression::Gather { memory, .. } => format!("gather(m{}, {listed})", memory.0),
        };
        Spelled { text, is_infix: false }
    }
}

/// A long run in equal steps is shown by its ends.
fn lane_list(lanes: impl Iterator<Item = i64>) -> String {
    let lanes = lanes.collect_vec();
    let is_regular = lanes.windows(2).map(|pair| pair[1].wrapping_sub(pair[0])).all_equal();
    match lanes[..] {
        [first, second, _, _, .., last] if is_regular => format!("[{first}, {second}, .., {last}]"),
        _ => format!("{lanes:?}"),
    }
}
