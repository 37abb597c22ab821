//! Picks one term for each class, so that all the roots together cost the least.
//!
//! The search starts from the region as it was written and takes only swaps that lower the cost of
//! the whole, with shared terms counted once. So it keeps the input unless it finds better.

use std::collections::BTreeMap;

use egg::{Id, Language};
use gradfuse_ir::SizeHints;
use itertools::Itertools;

use super::class::{Class, Form};
use super::cost::{DEPTH, Price};
use super::egraph::{EGraph, Head, Term};
use crate::target::costs::Cost;

const MAX_ROUNDS: usize = 8;

/// The classes that `roots` need, each with its term and after its operands.
pub fn extract<'e>(
    egraph: &'e EGraph,
    written: &[(Id, Term)],
    roots: impl Iterator<Item = Id>,
    hints: &SizeHints,
) -> Vec<(Id, &'e Term)> {
    let index = |id| usize::from(egraph.find(id));
    let mut search = Search::new(egraph, roots.map(index).unique().collect(), hints);
    // The first term of a class cannot depend on the class, whatever was merged into it later.
    for (class, term) in written.iter().rev() {
        let term = term.clone().map_children(|id| egraph.find(id));
        let mut candidates = search.candidates[index(*class)].iter();
        search.choices[index(*class)] = candidates.position(|candidate| *candidate.term == term);
    }
    search.choose_for_new_classes();
    for _ in 0..MAX_ROUNDS {
        if !search.improve() {
            break;
        }
    }
    // Keeping the written order keeps values near their users, and checks in their order.
    let needed = search.membership(&search.valid_order(&search.roots));
    let starts = written.iter().map(|(class, _)| index(*class)).filter(|&class| needed[class]);
    let order = search.valid_order(&starts.collect_vec());
    order.into_iter().map(|class| (class.into(), search.chosen(class).term)).collect()
}

struct Candidate<'e> {
    term: &'e Term,
    price: Price,
}

impl Candidate<'_> {
    fn operands(&self) -> impl Iterator<Item = usize> {
        self.term.operands.iter().map(|&id| id.into())
    }
}

/// A class, and the position of one of its candidates.
type Swap = (usize, usize);

struct Search<'e> {
    roots: Vec<usize>,
    candidates: Vec<Vec<Candidate<'e>>>,
    /// `None` for a class that cannot be built.
    choices: Vec<Option<usize>>,
}

impl<'e> Search<'e> {
    fn new(egraph: &'e EGraph, roots: Vec<usize>, hints: &SizeHints) -> Self {
        let mut candidates = egraph.nodes().iter().map(|_| Vec::new()).collect_vec();
        for class in egraph.classes() {
            let price = |form| Price::of(form, Class::new(egraph, class.id), hints);
            let terms = class.iter().filter(|term| !matches!(term.head, Head::Missing(..)));
            let priced = terms.map(|term| Candidate {
                term,
                price: Form::of(egraph, term).map(price).unwrap_or_default(),
            });
            candidates[usize::from(class.id)].extend(priced);
        }
        Self { roots, choices: vec![None; candidates.len()], candidates }
    }

    fn chosen(&self, class: usize) -> &Candidate<'e> {
        &self.candidates[class][self.choices[class].expect("an ordered class has a choice")]
    }

    /// Gives each class that the rules made the term which adds the least to the written ones.
    fn choose_for_new_classes(&mut self) {
        let (written, new): (Vec<_>, Vec<_>) =
            (0..self.choices.len()).partition(|&class| self.choices[class].is_some());
        let depths = self.depths(&self.valid_order(&written));
        let known =
            self.choices.iter().zip(depths).map(|(choice, depth)| choice.map(|_| (depth, 0)));
        let mut scores: Vec<Option<(Cost, Cost)>> = known.collect();
        let total = |(depth, work): (Cost, Cost)| work.saturating_add(DEPTH * depth);
        for _ in 0..MAX_ROUNDS {
            for &class in &new {
                for (position, candidate) in self.candidates[class].iter().enumerate() {
                    let Price { work, reduced, .. } = candidate.price;
                    let score = candidate.operands().try_fold((reduced, work), |sum, operand| {
                        let (depth, work) = scores[operand]?;
                        Some((sum.0.max(depth + reduced), sum.1.saturating_add(work)))
                    });
                    if score
                        .is_some_and(|new| scores[class].is_none_or(|old| total(new) < total(old)))
                    {
                        (scores[class], self.choices[class]) = (score, Some(position));
                    }
                }
            }
        }
    }

    /// Tries each other term of each class in use, and tells whether the cost fell.
    fn improve(&mut self) -> bool {
        let order = self.valid_order(&self.roots);
        let (in_use, start) = (self.membership(&order), self.cost(&order));
        let mut best = start;
        let mut by_reduction: BTreeMap<usize, Vec<(Cost, Swap)>> = BTreeMap::new();
        for &class in &order {
            for position in 0..self.candidates[class].len() {
                if self.choices[class] == Some(position) {
                    continue;
                }
                let swap = (class, position);
                if let Some((cost, reductions)) = self.attempt(&[swap], &mut best) {
                    for reduction in reductions.into_iter().filter(|&other| !in_use[other]) {
                        by_reduction.entry(reduction).or_default().push((cost, swap));
                    }
                }
            }
        }
        // A new reduction may pay only if it replaces several, so its users move together.
        for swaps in by_reduction.into_values() {
            let cheapest = swaps.into_iter().sorted().map(|(_, swap)| swap);
            self.attempt(&cheapest.unique_by(|&(class, _)| class).collect_vec(), &mut best);
        }
        best < start
    }

    /// Keeps the swaps if they beat `best`. Gives their cost, and the reductions that they need.
    fn attempt(&mut self, swaps: &[Swap], best: &mut Cost) -> Option<(Cost, Vec<usize>)> {
        let before = swaps.iter().map(|&(class, position)| self.choices[class].replace(position));
        let before = before.collect_vec();
        let outcome = self.order(&self.roots).map(|mut order| {
            let cost = self.cost(&order);
            order.retain(|&class| self.chosen(class).price.reduced > 0);
            (cost, order)
        });
        match outcome {
            Some((cost, _)) if cost < *best => *best = cost,
            _ => swaps.iter().zip(before).for_each(|(&(class, _), old)| self.choices[class] = old),
        }
        outcome
    }

    /// The work, plus the mean depth of the roots; scaled by their number to stay an integer.
    fn cost(&self, order: &[usize]) -> Cost {
        let work = order.iter().map(|&class| {
            let candidate = self.chosen(class);
            let uses = candidate.operands().map(|operand| self.chosen(operand).price.each_use);
            candidate.price.work + uses.sum::<Cost>()
        });
        let depths = self.depths(order);
        let depth: Cost = self.roots.iter().map(|&root| depths[root]).sum();
        work.sum::<Cost>() * self.roots.len() as Cost + DEPTH * depth
    }

    /// For each class, the most elements that are reduced along one path to it.
    fn depths(&self, order: &[usize]) -> Vec<Cost> {
        let mut depths = vec![0; self.choices.len()];
        for &class in order {
            let candidate = self.chosen(class);
            let deepest = candidate.operands().map(|operand| depths[operand]).max();
            depths[class] = deepest.unwrap_or(0) + candidate.price.reduced;
        }
        depths
    }

    fn membership(&self, classes: &[usize]) -> Vec<bool> {
        let mut members = vec![false; self.choices.len()];
        classes.iter().for_each(|&class| members[class] = true);
        members
    }

    fn valid_order(&self, starts: &[usize]) -> Vec<usize> {
        self.order(starts).expect("only choices that can be built are kept")
    }

    /// What `starts` need, operands first; `None` if that has a cycle or cannot be built.
    fn order(&self, starts: &[usize]) -> Option<Vec<usize>> {
        #[derive(Clone, Copy)]
        enum Visit {
            New,
            Open,
            Done,
        }
        let mut visits = vec![Visit::New; self.choices.len()];
        let mut order = Vec::with_capacity(visits.len());
        let mut stack = starts.iter().rev().map(|&class| (class, false)).collect_vec();
        while let Some((class, is_leaving)) = stack.pop() {
            match visits[class] {
                Visit::New => {
                    visits[class] = Visit::Open;
                    stack.push((class, true));
                    let operands = &self.candidates[class][self.choices[class]?].term.operands;
                    stack.extend(operands.iter().rev().map(|&id| (id.into(), false)));
                }
                Visit::Open if is_leaving => {
                    visits[class] = Visit::Done;
                    order.push(class);
                }
                Visit::Open => return None,
                Visit::Done => {}
            }
        }
        Some(order)
    }
}
