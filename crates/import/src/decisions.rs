//! Questions about open dims whose answers decide what graph a file becomes.
//!
//! Each answer joins the graph's guard, and is all that the reader learns of a run's sizes. So two
//! runs that give the same answers get the same graph. A question about a computed dim gets its usual
//! answer, which the run then checks.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use gradfuse_ir::{
    Atom, Bindings, Builder, Dim, Error, Requirement, Result, SizeHints, Tracer, invalid,
};

use crate::lengths::renamed;

/// Where the answers come from.
#[derive(Clone)]
pub enum Sizes {
    Run(Bindings),
    /// The likeliest answers, but for the branches, counted in order, that are marked here.
    Usual {
        flipped: Vec<bool>,
    },
}

pub struct Decisions {
    sizes: Sizes,
    /// The dims of the inputs. Any other is computed.
    open: BTreeSet<Arc<str>>,
    answers: RefCell<HashMap<Question, i64>>,
    pub facts: RefCell<Vec<Requirement>>,
    /// How many branches have been decided.
    pub branches: Cell<usize>,
    /// Whether a question had no likeliest answer.
    pub needs_run: Cell<bool>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Question {
    AreEqual(Dim, Dim),
    IsNonnegative(Dim),
    Value(Dim),
}

/// Asks on behalf of one node.
pub struct Asker<'a> {
    pub decisions: &'a Decisions,
    pub builder: &'a Builder,
    pub place: &'a dyn std::fmt::Display,
    /// What a saved graph or program tells a run that would answer otherwise, given the fact.
    pub reason: Box<dyn Fn(&str) -> String + 'a>,
}

impl Decisions {
    pub fn new(sizes: Sizes, open: BTreeSet<Arc<str>>) -> Self {
        let (answers, facts, branches, needs_run) = Default::default();
        Self { sizes, open, answers, facts, branches, needs_run }
    }

    /// Whether other answers will be tried if these fail.
    pub fn is_searching(&self) -> bool {
        matches!(self.sizes, Sizes::Usual { .. })
    }

    pub fn is_computed(&self, dim: &Dim) -> bool {
        dim.any_atom(&mut |atom| atom.name().is_some_and(|name| !self.open.contains(name)))
    }

    /// What `work` asks is required only where it is done, and so is asked again afterwards.
    pub fn apart<T>(&self, work: impl FnOnce() -> T) -> T {
        let earlier = self.answers.borrow().clone();
        let result = work();
        self.answers.replace(earlier);
        result
    }
}

impl Question {
    fn answer(&self, value: impl Fn(&Dim) -> Option<i64>) -> Option<i64> {
        match self {
            Self::AreEqual(a, b) => Some((value(a)? == value(b)?).into()),
            Self::IsNonnegative(dim) => Some((value(dim)? >= 0).into()),
            Self::Value(dim) => value(dim),
        }
    }

    fn dims(&self) -> [&Dim; 2] {
        match self {
            Self::AreEqual(a, b) => [a, b],
            Self::IsNonnegative(dim) | Self::Value(dim) => [dim, dim],
        }
    }

    /// The answer, if it is the same for all sizes.
    fn proof(&self) -> Option<i64> {
        let is_negative = |dim: Dim| (-dim - 1).is_nonnegative();
        match self {
            Self::AreEqual(a, b) if a == b => Some(1),
            Self::AreEqual(a, b) => (is_negative(a - b) || is_negative(b - a)).then_some(0),
            Self::IsNonnegative(dim) if dim.is_nonnegative() => Some(1),
            Self::IsNonnegative(dim) => is_negative(dim.clone()).then_some(0),
            Self::Value(dim) => dim.as_constant(),
        }
    }

    fn in_words(&self, answer: i64) -> String {
        match self {
            Self::AreEqual(a, b) if answer == 0 => format!("{a} is not {b}"),
            Self::AreEqual(a, b) => format!("{a} is {b}"),
            Self::IsNonnegative(dim) if answer == 0 => format!("{dim} is negative"),
            Self::IsNonnegative(dim) => format!("{dim} is not negative"),
            Self::Value(dim) => format!("{dim} is {answer}"),
        }
    }

    /// Two dims that are equal exactly where this is the answer.
    fn fact(&self, answer: i64) -> (Dim, Dim) {
        match (self, answer) {
            (Self::AreEqual(a, b), 0) => ((a - b).greatest(b - a).least(1), 1.into()),
            (Self::AreEqual(a, b), _) => (a.clone(), b.clone()),
            (Self::IsNonnegative(dim), 0) => (dim.clone(), dim.least(-1)),
            (Self::IsNonnegative(dim), _) => (dim.clone(), dim.greatest(0)),
            (Self::Value(dim), _) => (dim.clone(), answer.into()),
        }
    }
}

impl<'a> Asker<'a> {
    pub fn because(self, reason: impl Fn() -> String + 'a) -> Self {
        Self { reason: Box::new(move |_| reason()), ..self }
    }

    /// Gives `x` a shape that the answers so far make equal to its own.
    pub fn renamed<'b>(&self, x: Tracer<'b>, shape: &[Dim]) -> Result<Tracer<'b>> {
        renamed(x, shape, || (self.reason)(&format!("{} has the shape {shape:?}", x.ty())))
    }

    /// The usual answer is yes.
    pub fn are_equal(&self, a: &Dim, b: &Dim) -> Result<bool> {
        Ok(self.ask(Question::AreEqual(a.clone(), b.clone()), |_| Ok(true.into()))? != 0)
    }

    /// The usual answer is no.
    pub fn is_one(&self, dim: &Dim) -> Result<bool> {
        Ok(self.ask(Question::AreEqual(dim.clone(), 1.into()), |_| Ok(false.into()))? != 0)
    }

    pub fn is_nonnegative(&self, dim: &Dim, usual: bool) -> Result<bool> {
        Ok(self.ask(Question::IsNonnegative(dim.clone()), |_| Ok(usual.into()))? != 0)
    }

    /// Like [`Self::are_equal`], where the other answer may be the only one that type-checks. The
    /// usual one is that for large inputs, since exporters test for lengths of 0 and 1.
    pub fn branch_on(&self, dim: &Dim, value: i64) -> Result<bool> {
        let usual = |flipped: &[bool]| {
            if self.decisions.is_computed(dim) {
                return Ok((SizeHints::generic(dim) == Some(value)).into());
            }
            let number = self.decisions.branches.replace(self.decisions.branches.get() + 1);
            Ok(((SizeHints::generic(dim) == Some(value)) != (flipped.get(number) == Some(&true)))
                .into())
        };
        Ok(self.ask(Question::AreEqual(dim.clone(), value.into()), usual)? != 0)
    }

    /// The last resort, since each value takes a variant. `what` depends on it.
    pub fn value(&self, dim: &Dim, usual: Option<i64>, what: &str) -> Result<i64> {
        self.ask(Question::Value(dim.clone()), |_| {
            usual.ok_or_else(|| {
                if self.decisions.is_computed(dim) {
                    return Error::Unsupported(format!(
                        "{what} cannot depend on a length that data decides"
                    ));
                }
                self.decisions.needs_run.set(true);
                Error::Unsupported(format!(
                    "{what} needs the value of {dim}, which only a run has; \
                     `grad` and `compile` take open dims as --dim NAME=LENGTH"
                ))
            })
        })
    }

    /// The same length with each `min` and `max` replaced by the side that wins.
    pub fn unclamped(&self, dim: &Dim) -> Result<Dim> {
        let atom = |atom: &Atom| match atom {
            Atom::Symbol(_) | Atom::Index(_) => Ok(atom.clone().into()),
            Atom::Div(a, b) => Ok(self.unclamped(a)?.floor_div(self.unclamped(b)?)),
            Atom::Min(a, b) | Atom::Max(a, b) => {
                let (a, b) = (self.unclamped(a)?, self.unclamped(b)?);
                // A tie counts with the side that wins for large inputs.
                let [low, high] =
                    if SizeHints::generic(&a) <= SizeHints::generic(&b) { [a, b] } else { [b, a] };
                let is_sorted = self.is_nonnegative(&(&high - &low), true)?;
                Ok(if is_sorted == matches!(atom, Atom::Min(..)) { low } else { high })
            }
        };
        let terms = dim.terms().iter();
        terms
            .map(|it| Ok(it.atoms.iter().map(atom).product::<Result<Dim>>()? * it.coefficient))
            .sum()
    }

    fn ask(&self, question: Question, usual: impl FnOnce(&[bool]) -> Result<i64>) -> Result<i64> {
        let Decisions { sizes, answers, facts, .. } = self.decisions;
        if let Some(answer) = answers.borrow().get(&question).copied().or_else(|| question.proof())
        {
            return Ok(answer);
        }
        let is_computed = question.dims().into_iter().any(|dim| self.decisions.is_computed(dim));
        let answer = match sizes {
            _ if is_computed => usual(&[])?,
            Sizes::Usual { flipped } => usual(flipped)?,
            Sizes::Run(bindings) => question
                .answer(|dim| dim.evaluate(bindings))
                .ok_or_else(|| invalid!("a length overflows for {bindings:?}"))?,
        };
        let ((left, right), words) = (question.fact(answer), question.in_words(answer));
        let reason = match is_computed {
            true => {
                format!("{} needs lengths that data decides to be such that {words}", self.place)
            }
            false => (self.reason)(&words),
        };
        self.builder.require(&left, &right, &reason)?;
        facts.borrow_mut().extend((!is_computed).then_some(Requirement { left, right, reason }));
        answers.borrow_mut().insert(question, answer);
        Ok(answer)
    }
}
