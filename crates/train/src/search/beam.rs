//! CTC's prefix beam search. A text's probability is the sum over all its paths; its best path gives
//! the times.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::iter::successors;
use std::rc::Rc;

use itertools::{Itertools, chain};

use super::hotwords::Progress;
use super::{BeamSettings, Frames, Token};

pub struct Beam<'s> {
    settings: &'s BeamSettings,
    prefixes: Vec<Prefix>,
}

#[derive(Clone, Default)]
struct Prefix {
    /// Of its classes, so that an hour's text is compared as fast as a word.
    hash: u64,
    last: Option<usize>,
    progress: Progress,
    /// The paths that end on a blank, and those that end on the last class.
    on_blank: Option<Paths>,
    on_class: Option<Paths>,
}

#[derive(Clone, Default)]
struct Paths {
    /// The log-probability of them all, and that of the best.
    total: f64,
    best: f64,
    tokens: Option<Rc<Link>>,
}

/// Paths share their beginnings.
struct Link {
    token: Token,
    earlier: Option<Rc<Link>>,
}

impl<'s> Beam<'s> {
    pub fn new(settings: &'s BeamSettings) -> Self {
        let progress = settings.hotwords.at_boundary(Progress::default());
        let empty = Prefix { progress, on_blank: Some(Paths::default()), ..Prefix::default() };
        Self { settings, prefixes: vec![empty] }
    }

    pub fn advance(&mut self, frames: &Frames, frame: usize) {
        let BeamSettings { width, blank, hotwords } = self.settings;
        let likeliest = frames.likeliest(frame, width.saturating_add(1));
        let step = |paths: &Paths, class, earlier: Option<Rc<Link>>, token: Option<Token>| {
            let cost = frames.log_probability(frame, class);
            let tokens =
                token.map_or(earlier.clone(), |token| Some(Link { token, earlier }.into()));
            Paths { total: paths.total + cost, best: paths.best + cost, tokens }
        };
        let mut next = Vec::new();
        for prefix in &self.prefixes {
            let all = prefix.all_paths();
            let repeated = prefix.on_class.as_ref().zip(prefix.last).and_then(|(paths, class)| {
                let Link { token, earlier } = paths.tokens.as_deref()?;
                Some(step(
                    paths,
                    class,
                    earlier.clone(),
                    Some(token.joined(frames.token(frame, class))),
                ))
            });
            let on_blank = Some(step(&all, *blank, all.tokens.clone(), None));
            next.push(Prefix { on_blank, on_class: repeated, ..*prefix });
        }
        let mut places: HashMap<_, _> =
            next.iter().enumerate().map(|(at, it)| (it.hash, at)).collect();
        for prefix in &self.prefixes {
            let all = prefix.all_paths();
            let classes = chain(likeliest.iter().copied(), hotwords.continuations(prefix.progress));
            for class in classes.filter(|it| it != blank).unique() {
                // The same class twice needs a blank between.
                let before =
                    if prefix.last == Some(class) { prefix.on_blank.as_ref() } else { Some(&all) };
                let Some(before) = before else { continue };
                let paths =
                    step(before, class, before.tokens.clone(), Some(frames.token(frame, class)));
                let mut hasher = DefaultHasher::new();
                (prefix.hash, class).hash(&mut hasher);
                let hash = hasher.finish();
                let at = *places.entry(hash).or_insert_with(|| {
                    let progress = hotwords.advance(prefix.progress, class);
                    next.push(Prefix { hash, last: Some(class), progress, ..Prefix::default() });
                    next.len() - 1
                });
                next[at].on_class = Some(paths.merged(next[at].on_class.as_ref()));
            }
        }
        self.prefixes = pruned(next, *width);
    }

    pub fn finish(self) -> Vec<Token> {
        let hotwords = &self.settings.hotwords;
        let score = |it: &Prefix| it.all_paths().total + hotwords.at_boundary(it.progress).earned;
        let best = self.prefixes.iter().rev().max_by(|a, b| score(a).total_cmp(&score(b)));
        let last = best.and_then(|it| it.all_paths().tokens);
        let tokens = successors(last.as_deref(), |it| it.earlier.as_deref()).map(|it| it.token);
        tokens.collect_vec().into_iter().rev().collect()
    }
}

/// The best with what is lent for a phrase, and the best without, which such loans would crowd out.
fn pruned(prefixes: Vec<Prefix>, width: usize) -> Vec<Prefix> {
    let earned = prefixes.iter().map(|it| it.all_paths().total + it.progress.earned).collect_vec();
    let best = |with_loans: f64| {
        let score = |at: usize| earned[at] + with_loans * prefixes[at].progress.lent;
        (0..prefixes.len())
            .k_smallest_by(width, move |&a, &b| score(b).total_cmp(&score(a)).then(a.cmp(&b)))
    };
    chain(best(0.0), best(1.0)).unique().map(|at| prefixes[at].clone()).collect()
}

impl Prefix {
    fn all_paths(&self) -> Paths {
        let mut endings = chain(&self.on_blank, &self.on_class);
        endings.next().expect("a prefix has a path").merged(endings.next())
    }
}

impl Paths {
    fn merged(&self, other: Option<&Self>) -> Self {
        let Some(other) = other.filter(|it| it.total > f64::NEG_INFINITY) else {
            return self.clone();
        };
        let (high, low) = (self.total.max(other.total), self.total.min(other.total));
        let better = if self.best >= other.best { self } else { other };
        Self { total: high + (low - high).exp().ln_1p(), ..better.clone() }
    }
}

/// An hour's tokens are too many to drop by recursion.
impl Drop for Link {
    fn drop(&mut self) {
        let mut next = self.earlier.take();
        while let Some(mut link) = next.and_then(Rc::into_inner) {
            next = link.earlier.take();
        }
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::search::{Hotwords, Search};

    fn searched(frames: &Frames, width: usize, blank: usize, hotwords: Hotwords) -> Vec<Token> {
        let settings = BeamSettings { width, blank, hotwords };
        let mut search = Search::new(Some(&settings));
        search.extend(frames, 0..frames.count());
        search.finish().tokens()
    }

    fn classes(tokens: Vec<Token>) -> Vec<usize> {
        tokens.iter().map(|it| it.class).collect()
    }

    /// Adds up every path of every text, and the boost for each place where the phrase stands.
    fn exhaustive(
        frames: &Frames,
        classes: usize,
        blank: usize,
        phrase: &[usize],
        boost: f64,
    ) -> Vec<usize> {
        let paths = (0..frames.count()).map(|_| 0..classes).multi_cartesian_product().map(|path| {
            let score: f64 =
                path.iter().enumerate().map(|(at, &it)| frames.log_probability(at, it)).sum();
            (path.into_iter().dedup().filter(|&it| it != blank).collect_vec(), score.exp())
        });
        let score = |(text, total): &(Vec<usize>, f64)| {
            total.ln()
                + boost
                    * (phrase.len() * text.windows(phrase.len()).filter(|&it| it == phrase).count())
                        as f64
        };
        paths
            .into_grouping_map()
            .sum()
            .into_iter()
            .max_by(|a, b| score(a).total_cmp(&score(b)))
            .unwrap()
            .0
    }

    #[test]
    fn a_wide_beam_equals_exhaustive_search() {
        let mut random = Rng::with_seed(0);
        for trial in 0..200 {
            let (count, kinds) = (random.usize(1..=5), random.usize(2..=4));
            let logits = (0..count * kinds).map(|_| 3.0 * random.f32()).collect();
            let frames = Frames::new(logits, kinds, [0.0, 1.0, 9.0]).unwrap();
            let (blank, boost) = (random.usize(..kinds), f64::from(trial % 2) * 0.7);
            let phrase = vec![(blank + 1) % kinds, (blank + kinds - 1) % kinds];
            let hotwords = Hotwords::new(std::slice::from_ref(&phrase), None, boost);
            let expected = exhaustive(&frames, kinds, blank, &phrase, boost);
            assert_eq!(classes(searched(&frames, 1000, blank, hotwords)), expected, "{trial}");
        }
    }

    /// Each digit is a frame's best class, with `3` a close second to `2`.
    fn spoken(path: &str) -> Frames {
        let frame = |digit: u8| {
            (0..5).map(move |it| match (digit - b'0', it) {
                (best, it) if best == it => 9.0,
                (2, 3) => 7.0,
                _ => 0.0,
            })
        };
        Frames::new(path.bytes().flat_map(frame).collect(), 5, [0.0, 1.0, 1e9]).unwrap()
    }

    #[test]
    fn a_hotword_mends_a_whole_word_only() {
        let read = |path| {
            classes(searched(&spoken(path), 4, 0, Hotwords::new(&[vec![1, 3]], Some(4), 2.0)))
        };
        assert_eq!(read("120412"), [1, 3, 4, 1, 3]);
        assert_eq!(read("12101012"), [1, 2, 1, 1, 1, 2]);
    }

    #[test]
    fn tokens_have_the_times_of_the_best_path_however_long_it_is() {
        let tokens =
            searched(&spoken(&"0011040".repeat(20_000)), 2, 0, Hotwords::new(&[], None, 0.0));
        assert_eq!(
            (tokens.len(), tokens[0].span, tokens[3].span),
            (40_000, [2.0, 4.0], [12.0, 13.0])
        );
    }
}
