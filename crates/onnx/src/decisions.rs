//! Questions about open dims whose answers decide what graph a file becomes.
//!
//! Each answer joins the graph's guard, and is all that the reader learns of a run's sizes. So two
//! runs that give the same answers get the same graph.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;

use gradfuse_ir::{
    Atom, Bindings, Builder, Dim, Error, Requirement, Result, SizeHints, Tracer, invalid,
};

use crate::lengths::renamed;

/// Where the answers come from.
#[derive(Clone)]
pub(crate) enum Sizes {
    Run(Bindings),
    /// The likeliest answers, but for the branches, counted in order, that are marked here.
    Usual {
        flipped: Vec<bool>,
    },
}

pub(crate) struct Decisions {
    sizes: Sizes,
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
pub(crate) struct Asker<'a> {
    pub decisions: &'a Decisions,
    pub builder: &'a Builder,
    /// What a saved graph or program tells a run that would answer otherwise, given the fact.
    pub reason: Box<dyn Fn(&str) -> String + 'a>,
}

impl Decisions {
    pub fn new(sizes: Sizes) -> Self {
        let (answers, facts, branches, needs_run) = Default::default();
        Self { sizes, answers, facts, branches, needs_run }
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

    pub fn is_nonnegative(&self, dim: &Dim, usual: bool) -> Result<bool> {
        Ok(self.ask(Question::IsNonnegative(dim.clone()), |_| Ok(usual.into()))? != 0)
    }

    /// Like [`Self::are_equal`], where the other answer may be the only one that type-checks. The
    /// usual one is that for large inputs, since exporters test for lengths of 0 and 1.
    pub fn branch_on(&self, dim: &Dim, value: i64) -> Result<bool> {
        let usual = |flipped: &[bool]| {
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
        let answer = match sizes {
            Sizes::Usual { flipped } => usual(flipped)?,
            Sizes::Run(bindings) => question
                .answer(|dim| dim.evaluate(bindings))
                .ok_or_else(|| invalid!("a length overflows for {bindings:?}"))?,
        };
        let ((left, right), reason) =
            (question.fact(answer), (self.reason)(&question.in_words(answer)));
        self.builder.require(&left, &right, &reason)?;
        facts.borrow_mut().push(Requirement { left, right, reason });
        answers.borrow_mut().insert(question, answer);
        Ok(answer)
    }
}
