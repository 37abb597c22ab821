//! Size classes: a graph with open dims is compiled once for each of a few ranges of sizes.
//!
//! ```text
//! a CTC loss on a GPU:      L <= 31      L <= 63      L <= 255      L <= 511      L <= 1023      any L
//! ```
//!
//! A *ladder* cuts the values of one dim into rungs, of which the last assumes nothing. A class has one
//! rung of each ladder. `ladders.rs` finds them, from the graph and the target alone, so the class of
//! a run never depends on the runs before it.

mod ladders;
mod ones;

use std::collections::BTreeSet;
use std::sync::Arc;

use gradfuse_ir::{Bindings, Dim, Graph, Guard, Requirement, Result, SizeHints, Target, Type};
use itertools::{Itertools, iproduct, izip};

use crate::graph::dims::{assume_class, open_dims};
use crate::target::MachineModel;
use crate::{decompose, unify_dims};

/// What a plan may take for granted about the open dims. The default is nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SizeClass {
    pub most: Bindings,
    pub multiples: Bindings,
    /// The dims that are exactly 1.
    pub ones: BTreeSet<Arc<str>>,
    /// Size hints, which need not hold.
    pub likely: Bindings,
    /// They imply `most`, `multiples` and `ones`, and join the plan's signature. They set no lower limit.
    pub requirements: Vec<Requirement>,
}

/// The classes of one graph on one target.
pub struct SizeClasses {
    /// The graph as it is when a class is applied.
    primitives: Graph,
    inputs: Vec<(String, Type)>,
    /// States first, then contractions, multiples, rows and ones; each kind by the name of its dim.
    ladders: Vec<Ladder>,
    /// The user's, by the names that `primitives` has.
    hints: Bindings,
    /// Those, and a guess for each other open dim.
    likely: Bindings,
    /// The hints that go into the classes.
    planned: Bindings,
}

/// What a user's hints do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Hinting {
    /// They pick classes, and shape the plans of those.
    #[default]
    Plan,
    /// They pick among the classes that the graph has with no hints.
    PickOnly,
}

struct Ladder {
    gives: Gives,
    measure: Dim,
    /// Each with the largest measure that it takes. The last rung is not listed.
    rungs: Vec<(i64, SizeClass)>,
    /// The hints of the last rung.
    beyond: Bindings,
}

/// What the rungs of a ladder tell the compiler.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Gives {
    /// With bounds or without.
    Hints,
    Multiples,
    /// That lengths are 1, or nearly so.
    Ones,
}

/// A position in each ladder.
type Rungs = Vec<usize>;

impl SizeClasses {
    pub fn of(graph: &Graph, target: Target, hints: &Bindings, hinting: Hinting) -> Result<Self> {
        let inputs = graph.inputs().map(|(name, it)| (name.into(), graph.ty(it).clone()));
        let inputs: Vec<(String, Type)> = inputs.collect();
        let is_open = !open_dims(graph).is_empty();
        let primitives = if is_open { unify_dims(&decompose(graph)?)? } else { graph.clone() };
        let unified = primitives.inputs().flat_map(|(_, it)| &primitives.ty(it).shape);
        let names = izip!(inputs.iter().flat_map(|(_, ty)| &ty.shape), unified);
        let hints = names
            .filter_map(|(own, new)| {
                Some((new.as_symbol()?.clone(), *hints.get(own.as_symbol()?)?))
            })
            .collect::<Bindings>();

        let planned = if hinting == Hinting::Plan { hints.clone() } else { Bindings::new() };
        let hinted = SizeClass { likely: planned.clone(), ..SizeClass::default() };
        let mut likely = likely_lengths(&assume_class(&primitives, &hinted)?);
        let ladders = ladders::of(&primitives, &likely, &MachineModel::of(target)?.size_classes);
        likely.extend(hints.clone());
        Ok(Self { primitives, inputs, ladders, hints, likely, planned })
    }

    /// The class of a run at these sizes, and a guard that only the runs of that class pass.
    pub fn at(&self, sizes: &Bindings) -> (Guard, SizeClass) {
        self.guarded(&self.ladders.iter().map(|it| it.rung_at(sizes)).collect())
    }

    /// The hints and guesses. There are none, which picks the general class, if no run could have them.
    pub fn likeliest_lengths(&self) -> Bindings {
        let is_possible = self.is_possible(&self.at(&self.likely).1);
        if is_possible { self.likely.clone() } else { Bindings::new() }
    }

    /// Those of a saved program, of which a run takes the first that it can. Each rung of the first
    /// ladder comes with the hinted rungs of the others, and then without, so that a wrong hint for
    /// one dim does not cost another its class. The general class is the last.
    pub fn to_save(&self) -> Vec<SizeClass> {
        let rungs_at = |hints: &Bindings| {
            // A dim is taken to be a multiple unless its hint says otherwise.
            let rung = |it: &Ladder| {
                it.rung_at(if it.gives == Gives::Multiples { &self.likely } else { hints })
            };
            self.ladders.iter().skip(1).map(rung).collect_vec()
        };
        let others = [rungs_at(&self.hints), rungs_at(&Bindings::new())];
        let first = self.ladders.first().into_iter().flat_map(|it| {
            // Few runs have a length of 1, so that class is saved only for a hint.
            (if it.gives == Gives::Ones { it.rung_at(&self.hints) } else { 0 })..=it.rungs.len()
        });
        let rungs = iproduct!(first, &others).map(|(rung, others)| [&[rung], &others[..]].concat());
        let rungs = rungs.dedup().filter(|it| *it != self.general());
        let mut classes = rungs.map(|it| self.class(&it)).collect_vec();
        classes.retain(|class| self.is_possible(class));
        classes.push(self.class(&self.general()));
        classes
    }

    fn general(&self) -> Rungs {
        self.ladders.iter().map(|ladder| ladder.rungs.len()).collect()
    }

    /// The graph's own requirements may rule a class out.
    fn is_possible(&self, class: &SizeClass) -> bool {
        (class.most.is_empty() && class.multiples.is_empty() && class.ones.is_empty())
            || assume_class(&self.primitives, class).is_ok()
    }

    fn class(&self, rungs: &Rungs) -> SizeClass {
        let mut class = SizeClass { likely: self.planned.clone(), ..SizeClass::default() };
        for (ladder, &rung) in izip!(&self.ladders, rungs) {
            // A user's hints are closer than a rung's, but say nothing of the other rungs.
            let is_hinted = ladder.measure.evaluate(&self.planned).is_some();
            let keeps_hints = is_hinted && ladder.rung_at(&self.planned) == rung;
            if !keeps_hints && ladder.gives == Gives::Hints {
                ladder.measure.symbols().iter().for_each(|name| _ = class.likely.remove(name));
            }
            let likely = ladder.rungs.get(rung).map_or(&ladder.beyond, |(_, own)| &own.likely);
            for (name, &length) in likely.iter().filter(|_| !keeps_hints) {
                class.likely.entry(name.clone()).or_insert(length);
            }
            let Some((limit, own)) = ladder.rungs.get(rung) else { continue };
            for (name, &most) in &own.most {
                class.most.entry(name.clone()).and_modify(|it| *it = most.min(*it)).or_insert(most);
            }
            class.multiples.extend(own.multiples.clone());
            class.ones.extend(own.ones.clone());
            let reason = match ladder.gives {
                Gives::Hints | Gives::Multiples => format!("{} <= {limit}", ladder.measure),
                Gives::Ones => {
                    let bounds = own.most.iter().map(|(name, most)| format!("{name} <= {most}"));
                    own.ones.iter().map(|name| format!("{name} == 1")).chain(bounds).join(", ")
                }
            };
            class
                .requirements
                .push(Requirement { reason, ..ladder.requirement(None, Some(*limit)) });
        }
        class
    }

    fn guarded(&self, rungs: &Rungs) -> (Guard, SizeClass) {
        let facts = izip!(&self.ladders, rungs).map(|(ladder, &rung)| {
            let limit = |rung: usize| ladder.rungs.get(rung).map(|it| it.0);
            let below = rung.checked_sub(1).and_then(limit);
            ladder.requirement(below.map(|below| below + 1), limit(rung))
        });
        // The general plan tells best why a run of length 1 is refused.
        let is_short = |(it, &rung): (&Ladder, _)| it.gives == Gives::Ones && rung < it.rungs.len();
        let is_short = izip!(&self.ladders, rungs).any(is_short);
        let class = Some(self.class(rungs)).filter(|it| !is_short || self.is_possible(it));
        let class = class.unwrap_or_else(|| self.class(&self.general()));
        (Guard::of_facts(&self.inputs, facts.collect()), class)
    }
}

impl Ladder {
    fn new(gives: Gives, measure: Dim, rungs: Vec<(i64, SizeClass)>) -> Self {
        Self { gives, measure, rungs, beyond: Bindings::new() }
    }

    /// The last if `sizes` do not give the measure.
    fn rung_at(&self, sizes: &Bindings) -> usize {
        let measure = self.measure.evaluate(sizes).unwrap_or(i64::MAX);
        self.rungs.iter().take_while(|(limit, _)| *limit < measure).count()
    }

    fn requirement(&self, least: Option<i64>, most: Option<i64>) -> Requirement {
        let raised = least.map_or(self.measure.clone(), |least| self.measure.greatest(least));
        Requirement {
            left: self.measure.clone(),
            right: most.map_or(raised.clone(), |most| raised.least(most)),
            reason: String::new(),
        }
    }
}

/// The size hint of each open dim.
fn likely_lengths(graph: &Graph) -> Bindings {
    SizeHints::of(graph).of_symbols(graph.inputs().flat_map(|(_, input)| &graph.ty(input).shape))
}
