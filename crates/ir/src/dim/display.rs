//! Dims as the text format spells them.

use std::fmt;

use super::{Atom, Dim};
use crate::text::spelling::Name;

/// Given an atom and its text, gives a name to write in its place, if it is to have one.
type Namer<'n> = dyn FnMut(&Atom, &str) -> Option<String> + 'n;

struct Spelled {
    text: String,
    /// Whether it can be a dividend or a divisor with no brackets.
    is_tight: bool,
}

impl Dim {
    pub(crate) fn spelled(&self, namer: &mut Namer) -> String {
        self.spell(namer).text
    }

    fn spell(&self, namer: &mut Namer) -> Spelled {
        if let Some(atom) = self.as_atom() {
            return atom.spell(namer);
        }
        let mut terms: Vec<_> = self.terms().iter().collect();
        terms.sort_by_key(|term| (term.coefficient < 0, term.atoms.is_empty()));
        let mut text = String::from(if self.is(0) { "0" } else { "" });
        for (position, term) in terms.iter().enumerate() {
            let sign = match (position, term.coefficient < 0) {
                (0, false) => "",
                (0, true) => "-",
                (_, false) => " + ",
                (_, true) => " - ",
            };
            let size = term.coefficient.unsigned_abs();
            let number = (size != 1 || term.atoms.is_empty()).then(|| size.to_string());
            let stands_alone = number.is_none() && term.atoms.len() == 1 && sign != "-";
            let factors = term.atoms.iter().map(|atom| atom.spell(namer));
            let factors = factors.map(|it| if stands_alone { it.text } else { it.bracketed() });
            text.extend([sign, &itertools::join(number.into_iter().chain(factors), " * ")]);
        }
        Spelled { text, is_tight: matches!(self.as_constant(), Some(0..)) }
    }
}

impl Atom {
    fn spell(&self, namer: &mut Namer) -> Spelled {
        let text = match self {
            Self::Symbol(symbol) => Name(&symbol.name).to_string(),
            Self::Index(index) => format!("i{}", index.id),
            Self::Div(a, b) => {
                format!("{} / {}", a.spell(namer).bracketed(), b.spell(namer).bracketed())
            }
            Self::Min(a, b) => format!("min({}, {})", a.spelled(namer), b.spelled(namer)),
            Self::Max(a, b) => format!("max({}, {})", a.spelled(namer), b.spelled(namer)),
        };
        match namer(self, &text) {
            Some(text) => Spelled { text, is_tight: true },
            None => Spelled { text, is_tight: !matches!(self, Self::Div(..)) },
        }
    }
}

impl Spelled {
    fn bracketed(self) -> String {
        if self.is_tight { self.text } else { format!("({})", self.text) }
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.spelled(&mut |_, _| None))
    }
}

impl fmt::Debug for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for Atom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.spell(&mut |_, _| None).text)
    }
}
