//! Likely values for open dims, with which costs are compared. They affect speed alone.

use std::collections::HashMap;

use gradfuse_ir::{Atom, Dim, Graph, Op, Slide, Type};
use itertools::Itertools;

use crate::loops::length_if;

/// The input with the most open dims is taken to be about this large, since a poor choice costs
/// the most time on large data.
const ELEMENTS: f64 = 8e6;

const BATCH: i64 = 16;
const LONGEST: f64 = 2048.0;

/// The length of the dims that only other inputs have.
const OTHER: i64 = 64;

/// Strided windows shrink their input, as from samples to frames. It is taken to be large enough
/// to leave about this many of them.
const LEAST_WINDOWS: f64 = 128.0;

/// The most times that open dims are doubled to that end.
const DOUBLINGS: usize = 8;

#[derive(Clone, Default)]
pub(crate) struct Typical(HashMap<Atom, i64>);

impl Typical {
    pub fn of(graph: &Graph) -> Self {
        let fixed = |shape: &[Dim]| -> f64 {
            shape.iter().filter_map(Dim::as_constant).map(|length| length as f64).product()
        };
        let open = |shape: &[Dim]| {
            let symbols = shape.iter().filter(|length| length.as_symbol().is_some());
            symbols.filter_map(Dim::as_atom).cloned().collect_vec()
        };
        // Floats are the data, and integers of as many dims its labels.
        let rank =
            |ty: &&Type| (open(&ty.shape).len(), ty.dtype.is_float(), fixed(&ty.shape) as u64);
        let types = graph.inputs().map(|(_, input)| graph.ty(input));
        let Some(Type { shape, dtype }) = types.max_by_key(rank) else { return Self::default() };
        let (mut lengths, mut rest) = (HashMap::new(), open(shape));
        let mut room = ELEMENTS / fixed(shape).max(1.0);
        let batch = (rest.len() > 1 && shape[0].as_symbol().is_some()).then(|| rest.remove(0));
        if let Some(batch) = &batch {
            lengths.insert(batch.clone(), BATCH);
            room /= BATCH as f64;
        }
        // A power of two, so that the last bit of `powf` cannot change a kernel.
        let share = room.powf(1.0 / rest.len() as f64).clamp(BATCH as f64, LONGEST);
        let mut typical = Self(lengths);
        // A large matrix of floats has many rows, unless they are sequences that windows slide on.
        let slides = graph.node_ids().any(|id| matches!(graph.op(id), Op::Unfold(_)));
        if let Some(rows) = batch.filter(|_| shape.len() == 2 && dtype.is_float() && !slides) {
            typical.0.insert(rows, LONGEST as i64);
        }
        for power in (share.log2().round() as u32..).take(1 + DOUBLINGS) {
            typical.0.extend(rest.iter().map(|atom| (atom.clone(), 1 << power)));
            if typical.has_enough_windows(graph) {
                break;
            }
        }
        typical
    }

    fn has_enough_windows(&self, graph: &Graph) -> bool {
        graph.node_ids().all(|id| {
            let Op::Unfold(slides) = graph.op(id) else { return true };
            let windows: Dim = slides.iter().map(Slide::count).product();
            windows.as_constant().is_some() || self.length(&windows) >= LEAST_WINDOWS
        })
    }

    /// The likely value of a length.
    pub fn length(&self, length: &Dim) -> f64 {
        length_if(length, &|symbol| *self.0.get(symbol).unwrap_or(&OTHER))
    }
}
