//! Likely values for open dims, with which costs are compared. They affect speed alone.

use std::collections::HashMap;

use gradfuse_ir::{Atom, Dim, Graph};
use itertools::Itertools;

/// The input with the most open dims is taken to be about this large, since a poor choice costs
/// the most time on large data.
const ELEMENTS: f64 = 8e6;

const BATCH: i64 = 16;
const LONGEST: f64 = 2048.0;

/// The length of the dims that only other inputs have.
const OTHER: i64 = 64;

#[derive(Clone, Default)]
pub(super) struct Typical(HashMap<Atom, i64>);

impl Typical {
    pub fn of(graph: &Graph) -> Self {
        let fixed = |shape: &[Dim]| -> f64 {
            shape.iter().filter_map(Dim::as_constant).map(|length| length as f64).product()
        };
        let open = |shape: &[Dim]| shape.iter().filter_map(Dim::as_atom).cloned().collect_vec();
        let shapes = graph.inputs().map(|(_, input)| &graph.ty(input).shape);
        let Some(shape) = shapes.max_by_key(|shape| (open(shape).len(), fixed(shape) as u64))
        else {
            return Self::default();
        };
        let (mut lengths, mut rest) = (HashMap::new(), open(shape));
        let mut room = ELEMENTS / fixed(shape).max(1.0);
        if rest.len() > 1 && shape[0].as_atom().is_some() {
            lengths.insert(rest.remove(0), BATCH);
            room /= BATCH as f64;
        }
        // A power of two, so that the last bit of `powf` cannot change a kernel.
        let share = room.powf(1.0 / rest.len() as f64).clamp(BATCH as f64, LONGEST);
        lengths.extend(rest.into_iter().map(|atom| (atom, 1 << share.log2().round() as u32)));
        Self(lengths)
    }

    pub fn of_symbol(&self, symbol: &Atom) -> i64 {
        *self.0.get(symbol).unwrap_or(&OTHER)
    }
}
