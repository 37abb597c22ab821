//! Applies the rules until they find nothing new, or a bound is met.
//!
//! egg's `Runner` reads a clock and moves one level up a chain in each iteration. This loop visits
//! operands before their users and applies each match at once, so one iteration crosses a chain.

use egg::Id;

use super::class::Class;
use super::egraph::EGraph;
use super::rules::Rule;

const MAX_ITERATIONS: usize = 8;

/// Terms that the rules may add to one region.
const MAX_NEW_TERMS: usize = 4096;

pub fn saturate(egraph: &mut EGraph, rules: &[&Rule]) {
    let limit = egraph.nodes().len() + MAX_NEW_TERMS;
    for _ in 0..MAX_ITERATIONS {
        let changed = iterate(egraph, rules, limit);
        egraph.rebuild();
        if !changed {
            break;
        }
    }
}

fn iterate(egraph: &mut EGraph, rules: &[&Rule], limit: usize) -> bool {
    let mut changed = false;
    for id in (0..limit).map(Id::from) {
        if usize::from(id) == egraph.nodes().len() {
            break;
        }
        if egraph.find(id) != id || !Class::new(egraph, id).is_value() {
            continue;
        }
        for rule in rules {
            for expr in (rule.search)(Class::new(egraph, id)) {
                changed |= egraph.nodes().len() < limit && expr.equate(egraph, id);
            }
        }
    }
    changed
}
