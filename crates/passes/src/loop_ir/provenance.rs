//! Which of the user's values and lines some work stands for, and the labels made of that.

use std::sync::Arc;

use gradfuse_ir::{Direction, Location, Source};
use itertools::Itertools;

use super::{Item, LoopKernel};

/// The characters for a label's names, and for its sources. The first of each list is always shown,
/// and only one that is longer than all the sources may be is shortened.
const NAMES_WIDTH: usize = 40;
const SOURCES_WIDTH: usize = 80;

#[derive(Clone, Debug, Default)]
pub(crate) struct Provenance {
    /// What the user called the value, or else its op.
    pub name: Arc<str>,
    /// That of the value first, and then those of the ops that are inlined into it.
    pub locations: Arc<[Location]>,
}

impl Provenance {
    pub fn new(name: &str, locations: impl IntoIterator<Item = Location>) -> Self {
        Self { name: name.into(), locations: locations.into_iter().unique().collect() }
    }

    /// For work that only moves or combines the value, and runs none of the ops inlined into it.
    pub fn own(&self) -> Self {
        Self::new(&self.name, self.locations.first().cloned())
    }

    pub fn renamed(&self, name: &str) -> Self {
        Self { name: name.into(), ..self.clone() }
    }

    pub fn including(&self, other: &Self) -> Self {
        Self::new(&self.name, self.locations.iter().chain(other.locations.iter()).cloned())
    }

    /// Such as `y (forward model.gf:4, model.gf:5)`.
    pub fn label(&self) -> String {
        label([&*self.name], self.locations.iter())
    }
}

impl LoopKernel {
    /// Names the values of its body, and the sources of all its work.
    pub fn label(&self) -> String {
        let names = self.body.iter().flat_map(|item| {
            let shown = item.nest().map_or(1, |nest| nest.stmts.len());
            item.provenances().into_iter().take(shown).map(|it| &*it.name)
        });
        let items = self.body.iter().chain(&self.prologue);
        label(names, items.flat_map(Item::provenances).flat_map(|it| it.locations.iter()))
    }
}

fn label<'p>(
    names: impl IntoIterator<Item = &'p str>,
    locations: impl Iterator<Item = &'p Location>,
) -> String {
    let mut locations = locations.unique().collect_vec();
    // A copy of an input or of a literal has no source, and says nothing beside those that do.
    if locations.iter().any(|it| it.source.is_some()) {
        locations.retain(|it| it.source.is_some());
    }
    let directions = locations.iter().map(|it| it.direction).sorted().dedup().collect_vec();
    let with_sources = |direction: &Direction| {
        let own = locations.iter().filter(|it| it.direction == *direction);
        let sources = own.filter_map(|it| it.source.as_ref()).collect_vec();
        let listed = listed(sources, SOURCES_WIDTH / directions.len());
        format!("{direction} {listed}").trim_end().to_owned()
    };
    let names = abridged(names.into_iter().unique(), NAMES_WIDTH);
    match directions.is_empty() {
        true => names,
        false => format!("{names} ({})", directions.iter().map(with_sources).join("; ")),
    }
}

/// Nodes stay in the order of their importance, since few of their long names fit. Lines are sorted,
/// and if they are many each file is named once: `model.gf:3,5-9`.
fn listed(sources: Vec<&Source>, width: usize) -> String {
    let lines = sources.iter().map(|source| match source {
        Source::Line { file, line } => Some((file, *line)),
        Source::Node(_) => None,
    });
    let Some(lines) = lines.sorted().collect::<Option<Vec<_>>>() else {
        return abridged(sources, width);
    };
    let in_full = sources.iter().sorted().join(", ");
    if in_full.len() <= width {
        return in_full;
    }
    let files = lines.chunk_by(|a, b| a.0 == b.0).flat_map(|of_file| {
        let runs = of_file.chunk_by(|a, b| a.1 + 1 == b.1).map(|run| match run {
            [first, .., last] => format!("{}-{}", first.1, last.1),
            _ => run[0].1.to_string(),
        });
        [format!("{}:{}", of_file[0].0, runs.format(","))]
    });
    abridged(files, width)
}

/// As many items as fit in `width`, and the count of the rest.
fn abridged(items: impl IntoIterator<Item = impl ToString>, width: usize) -> String {
    let (items, mut used) = (items.into_iter().map(|it| elided(it.to_string())).collect_vec(), 0);
    let fitting = items.iter().take_while(|item| {
        used += item.len() + ", ".len();
        used <= width
    });
    let (shown, rest) = items.split_at(fitting.count().max(1).min(items.len()));
    match rest.len() {
        0 => shown.join(", "),
        more => format!("{} +{more}", shown.join(", ")),
    }
}

fn elided(text: String) -> String {
    if text.len() <= SOURCES_WIDTH {
        return text;
    }
    let [head, tail] = [SOURCES_WIDTH / 4, text.len() - SOURCES_WIDTH * 3 / 4];
    format!(
        "{}..{}",
        &text[..text.floor_char_boundary(head)],
        &text[text.ceil_char_boundary(tail)..]
    )
}
