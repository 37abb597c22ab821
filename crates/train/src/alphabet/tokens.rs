//! The formats of an alphabet, and how the tokens of each fall on a model's classes.

use std::collections::BTreeMap;

use gradfuse_compiler::{Error, Result};
use itertools::{Itertools, chain};
use serde::Deserialize;

use super::{is_special, is_text};

const BLANK_NAMES: [&str; 6] = ["<blank>", "<blk>", "<ctc_blank>", "[blank]", "<pad>", "[pad]"];

/// Models often have classes for `<s>` and `</s>`, which their vocabulary leaves out.
const MOST_UNLISTED: usize = 2;
/// Or their classes are padded to a multiple of this.
const PADDING: usize = 8;

#[derive(Debug)]
pub enum Tokens {
    /// In the order of their classes, but perhaps without the blank and a last space.
    Listed {
        tokens: Vec<String>,
        /// Where the only empty line before the end is. An editor may have trimmed a space from it.
        gap: Option<usize>,
    },
    /// Each with its class.
    Numbered(Vec<(String, usize)>),
}

/// A token for each class that has one.
pub struct Table {
    pub tokens: Vec<Option<String>>,
    /// The blank, if the file names it or leaves one class for it.
    pub blank: Option<usize>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Json {
    List(Vec<String>),
    Map(BTreeMap<String, usize>),
    Languages(BTreeMap<String, BTreeMap<String, usize>>),
}

impl Tokens {
    /// One token a line, each perhaps with its class after it.
    pub fn from_lines(text: &str) -> Self {
        let filled = text.lines().filter(|line| !line.trim_ascii().is_empty());
        let numbered: Option<Vec<_>> = filled.clone().map(numbered_line).collect();
        if let Some(tokens) = numbered.filter(|it| it.iter().any(|(token, _)| token != " ")) {
            return Self::Numbered(tokens);
        }
        // Some files pad every line alike. The line of a space is then that padding and one more.
        let margin =
            filled.map(|it| it.len() - it.trim_ascii().len()).all_equal_value().unwrap_or(0);
        let token = |line| match str::trim_ascii(line) {
            "" if line.contains(' ') && [1, margin + 1].contains(&line.len()) => " ",
            trimmed => trimmed,
        };
        let lines = text.lines().map(token).collect_vec();
        let end = lines.iter().rposition(|it| !it.is_empty()).unwrap_or(0);
        let gap = lines[..end].iter().positions(|it| it.is_empty()).exactly_one().ok();
        // An empty first line is no trimmed space if the file also ends with an empty line.
        let gap = gap.filter(|&at| at > 0 || end + 1 == lines.len());
        let tokens = lines.into_iter().filter(|it| !it.is_empty()).map(String::from).collect();
        Self::Listed { tokens, gap }
    }

    /// A list of tokens, a map from tokens to classes, or such a map for each language.
    pub fn from_json(text: &str, language: Option<&str>) -> Result<Self> {
        let value = serde_json::from_str(text).map_err(|it| invalid!("expected JSON: {it}"))?;
        let json = serde_json::from_value(value);
        let map = match json.map_err(|_| invalid!("expected a map from tokens to classes"))? {
            Json::List(tokens) => return Ok(Self::Listed { tokens, gap: None }),
            Json::Map(map) => map,
            Json::Languages(mut all) => {
                let only = all.keys().exactly_one().ok().cloned();
                let chosen = only.as_deref().or(language).and_then(|it| all.remove(it));
                chosen.ok_or_else(|| {
                    invalid!(
                        "it has the languages {}; name one as `target_lang` in a \
                         tokenizer_config.json beside it",
                        all.keys().join(", ")
                    )
                })?
            }
        };
        Ok(Self::Numbered(map.into_iter().collect()))
    }

    /// Whether it is a list that does not name its blank.
    pub fn is_bare_list(&self) -> bool {
        let Self::Listed { tokens, .. } = self else { return false };
        named_blank(tokens.iter().map(|it| Some(it.as_str()))).is_none()
    }

    /// The classes of a model that is made for these tokens. With no model to fit, an empty line in a
    /// list is only that. With `bar_is_space`, `|` parts words.
    pub fn settle_as_new(&mut self, needs_space: bool, bar_is_space: bool) -> Option<usize> {
        match self {
            Self::Listed { tokens, gap } => {
                *gap = None;
                let is_space =
                    |it: &String| it == " " || it.contains('▁') || bar_is_space && it == "|";
                let adds_space = needs_space && !tokens.iter().any(is_space);
                let is_named = named_blank(tokens.iter().map(|it| Some(it.as_str()))).is_some();
                let added = if is_named { 0 } else { 1 + usize::from(adds_space) };
                (!tokens.is_empty()).then_some(tokens.len() + added)
            }
            Self::Numbered(tokens) => {
                let count =
                    tokens.iter().map(|it| it.1).max().filter(|&it| it <= tokens.len())? + 1;
                let is_named = named_blank(tokens.iter().map(|it| Some(it.0.as_str()))).is_some();
                Some(count + usize::from(!is_named && count == tokens.len()))
            }
        }
    }

    /// `blank` is where to make room for a blank that a list leaves out. `added` are further tokens
    /// with their classes, which the model need not have.
    pub fn table(
        &self,
        count: usize,
        blank: Option<usize>,
        added: &[(String, usize)],
    ) -> Result<Table> {
        match self {
            Self::Listed { tokens, gap } => of_list(tokens, *gap, count, blank),
            Self::Numbered(tokens) => of_numbers(tokens, added, count),
        }
    }
}

/// The line of a space has only white space before its number.
fn numbered_line(line: &str) -> Option<(String, usize)> {
    let (token, class) = line.trim_ascii_end().rsplit_once([' ', '\t'])?;
    let token = Some(token.trim_ascii()).filter(|it| !it.is_empty()).unwrap_or(" ");
    Some((token.into(), class.parse().ok()?))
}

fn of_list(
    tokens: &[String],
    gap: Option<usize>,
    count: usize,
    blank: Option<usize>,
) -> Result<Table> {
    let written = tokens.iter().map(String::as_str).collect_vec();
    let is_named = named_blank(written.iter().map(|&it| Some(it))).is_some();
    let has_words = is_named || written.iter().any(|it| it.contains('▁'));
    let is_word = |it: &&&str| it.len() > 1 && it.is_ascii() && !is_special(it);
    if let Some(word) = written.iter().find(is_word).filter(|_| !has_words) {
        return Err(invalid!("expected one character a line, got `{word}`"));
    }
    let fits = |layout: &[&str]| match count.checked_sub(layout.len()) {
        // With no class to spare, one of the lines must stand for the blank.
        Some(0) => {
            is_named || blank.is_some_and(|at| !layout.get(at).is_some_and(|it| is_text(it)))
        }
        // The blank, and perhaps a last space.
        Some(1 | 2) => !is_named,
        _ => false,
    };
    let gap = gap.filter(|_| !written.contains(&" "));
    if let Some(at) = gap.filter(|_| !is_named && written.len() + 2 == count) {
        return Err(invalid!(
            "line {} is empty, and may or may not be the class of a space; put a space on it, or \
             remove it",
            at + 1
        ));
    }
    let Some(mut tokens) = layouts(&written, gap).find(|it| fits(it)) else {
        return Err(misfit(&written, is_named, count, blank));
    };
    let given = tokens.len();
    if let Some(at) = written.iter().position(|&it| it == " ").filter(|_| !tokens.contains(&" ")) {
        let with_one = with_space(&tokens, at);
        ensure!(
            written.starts_with(&tokens) || !fits(&with_one),
            "several lines have only a space, but the model has one class for a space; remove the \
             others"
        );
    }
    tokens.extend((given + 2 == count).then_some(" "));
    if given < count {
        tokens.insert(blank.unwrap_or(0).min(tokens.len()), "");
    }
    let blank = named_blank(tokens.iter().map(|&it| Some(it)));
    Ok(Table { tokens: tokens.into_iter().map(|it| Some(it.into())).collect(), blank })
}

/// What a list may mean, the most literal first. An editor may have trimmed a space's line to
/// nothing, or left a space on a line that is meant to be empty.
fn layouts<'t>(written: &[&'t str], gap: Option<usize>) -> impl Iterator<Item = Vec<&'t str>> {
    let last_spaces = written.iter().rev().take_while(|&&it| it == " ").count();
    chain!(
        [written.to_vec()],
        gap.map(|at| with_space(written, at)),
        (1..=last_spaces).map(|dropped| written[..written.len() - dropped].to_vec()),
        [written.iter().copied().filter(|&it| it != " ").collect()],
    )
}

fn with_space<'t>(tokens: &[&'t str], at: usize) -> Vec<&'t str> {
    [&tokens[..at], &[" "], &tokens[at..]].concat()
}

/// Why no layout of a list suits a model of `count` classes.
fn misfit(written: &[&str], is_named: bool, count: usize, blank: Option<usize>) -> Error {
    let given = written.len();
    let expected = match is_named {
        true => "as many symbols".into(),
        false => format!(
            "{} symbols, or one more if it has no class for a space",
            count.saturating_sub(2)
        ),
    };
    let sizes = format!("the model has {count} classes, so expected {expected}; got {given}");
    match blank.and_then(|at| Some((at, written.get(at)?))) {
        _ if given != count => invalid!("{sizes}"),
        Some((at, text)) => invalid!("{sizes}, of which class {at} is `{text}` and so no blank"),
        None => invalid!("{sizes}; if one of them stands for the blank, give --blank"),
    }
}

fn of_numbers(own: &[(String, usize)], added: &[(String, usize)], count: usize) -> Result<Table> {
    let mut tokens = vec![None; count];
    // Such as `</s>`, and the disambiguation symbols `#0`, `#1` of Kaldi's tools.
    let is_optional = |token: &str| is_special(token) || token.len() > 1 && token.starts_with('#');
    for (token, class) in own.iter().filter(|it| it.1 < count || !is_optional(&it.0)) {
        ensure!(*class < count, "`{token}` is class {class}, but the model has only {count}");
        ensure!(tokens[*class].replace(token.clone()).is_none(), "two tokens are class {class}");
    }
    for (token, class) in added.iter().filter(|it| it.1 < count) {
        tokens[*class].get_or_insert_with(|| token.clone());
    }
    let unlisted = tokens.iter().positions(Option::is_none).collect_vec();
    let given = count - unlisted.len();
    let is_padded = given.next_multiple_of(PADDING) == count && unlisted.first() == Some(&given);
    ensure!(
        unlisted.len() <= MOST_UNLISTED || is_padded,
        "the model has {count} classes, but it has tokens for only {given}"
    );
    let named = named_blank(tokens.iter().map(Option::as_deref));
    Ok(Table { tokens, blank: named.or(unlisted.into_iter().exactly_one().ok()) })
}

fn named_blank<'t>(tokens: impl Iterator<Item = Option<&'t str>> + Clone) -> Option<usize> {
    let is =
        |name: &str, token: Option<&str>| token.is_some_and(|it| it.eq_ignore_ascii_case(name));
    BLANK_NAMES.into_iter().find_map(|name| tokens.clone().position(|token| is(name, token)))
}
