//! Size hints: the one source of lengths for open dims, wherever a choice must be made before a run.
//! A symbol has its hint from the user or from its size class, and the others are guessed here.
//!
//! A hint never decides whether a result is right. It does choose layouts, fusions and tiles, and
//! with those the order of a sum, so another hint may change the last bits of a result.

use std::collections::HashMap;

use itertools::Itertools;

use crate::{Atom, Bindings, Dim, Graph, Op, Slide, Type};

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

/// A length far past any likely one, at which a choice must still do no harm.
const HUGE: i64 = 1 << 22;

/// How many times as long as its hint an open dim is in a long run.
const LONG: i64 = 16;

/// A large length that is a prime, so that it divides by nothing in use.
const GENERIC: i64 = 10_007;

/// The fewest points that a loop nest with open dims is taken to have where threads are counted.
/// Too few threads for a long row cost far more than too many for a short one.
const LEAST_OPEN_POINTS: f64 = 1024.0;

#[derive(Clone, Default)]
pub struct SizeHints(HashMap<Atom, i64>);

impl SizeHints {
    pub fn of(graph: &Graph) -> Self {
        let known = |length: &Dim| length.as_constant().or_else(|| given(length.as_atom()?));
        let fixed = |shape: &[Dim]| -> f64 {
            shape.iter().filter_map(known).map(|length| length as f64).product()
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
        let batch = batch.filter(|batch| given(batch).is_none());
        rest.retain(|symbol| given(symbol).is_none());
        if let Some(batch) = &batch {
            lengths.insert(batch.clone(), BATCH);
            room /= BATCH as f64;
        }
        // A power of two, so that the last bit of `powf` cannot change a kernel.
        let share = room.powf(1.0 / rest.len().max(1) as f64).clamp(BATCH as f64, LONGEST);
        let mut hints = Self(lengths);
        // A large matrix of floats has many rows, unless they are sequences that windows slide on.
        let slides = graph.node_ids().any(|id| matches!(graph.op(id), Op::Unfold(_)));
        if let Some(rows) = batch.filter(|_| shape.len() == 2 && dtype.is_float() && !slides) {
            hints.0.insert(rows, LONGEST as i64);
        }
        for power in (share.log2().round() as u32..).take(1 + DOUBLINGS) {
            hints.0.extend(rest.iter().map(|atom| (atom.clone(), 1 << power)));
            if hints.has_enough_windows(graph) {
                break;
            }
        }
        hints
    }

    fn has_enough_windows(&self, graph: &Graph) -> bool {
        graph.node_ids().all(|id| {
            let Op::Unfold(slides) = graph.op(id) else { return true };
            let windows: Dim = slides.iter().map(Slide::count).product();
            windows.as_constant().is_some() || self.length(&windows) >= LEAST_WINDOWS
        })
    }

    /// The likely value of a length. It is at least 1, so that it can divide.
    pub fn length(&self, length: &Dim) -> f64 {
        length_if(length, &|symbol| self.of_symbol(symbol))
    }

    /// The hint of each open dim in `lengths`.
    pub fn of_symbols<'d>(&self, lengths: impl IntoIterator<Item = &'d Dim>) -> Bindings {
        let mut hints = Bindings::new();
        for length in lengths {
            length.for_each_atom(|it| {
                hints.extend(it.name().map(|name| (name.clone(), self.of_symbol(it))))
            });
        }
        hints
    }

    fn of_symbol(&self, symbol: &Atom) -> i64 {
        given(symbol).or_else(|| self.0.get(symbol).copied()).unwrap_or(OTHER)
    }

    /// The likely count of elements. Many of these can be multiplied by a cost and added up.
    pub fn elements(&self, ty: &Type) -> u128 {
        ty.shape.iter().map(|length| self.length(length) as u64).fold(1, u64::saturating_mul).into()
    }

    /// The elements of `shape` where all open dims are long, which shows what outgrows the rest.
    pub fn elements_when_long(&self, shape: &[Dim]) -> f64 {
        let long = |atom: &Atom| {
            let most = if let Atom::Symbol(symbol) = atom { symbol.most } else { i64::MAX };
            let guess = self.0.get(atom).copied().unwrap_or(OTHER);
            guess.max(self.of_symbol(atom)).saturating_mul(LONG).min(most)
        };
        shape.iter().map(|length| length_if(length, &long)).product()
    }

    /// The points of a loop nest with open dims, erring on the side of many.
    pub fn generous(&self, points: &Dim) -> f64 {
        self.length(points).max(LEAST_OPEN_POINTS)
    }

    /// A length in the lopsided case where the open dim `huge` is huge and all others are 1.
    pub fn lopsided(length: &Dim, huge: &Atom) -> f64 {
        length_if(length, &|symbol| match symbol {
            Atom::Symbol(own) if symbol == huge => own.most.min(HUGE),
            _ => 1,
        })
    }

    /// A dim's value for large inputs that meet no special case. It needs no graph.
    pub fn generic(dim: &Dim) -> Option<i64> {
        dim.evaluate_with(&|_| Some(GENERIC))
    }
}

fn given(atom: &Atom) -> Option<i64> {
    if let Atom::Symbol(symbol) = atom { symbol.likely } else { None }
}

fn length_if(length: &Dim, of_symbol: &impl Fn(&Atom) -> i64) -> f64 {
    let value = length.at_last_indices().evaluate_with(&|atom| Some(of_symbol(atom)));
    value.map_or(i64::MAX as f64, |value| value.max(1) as f64)
}
