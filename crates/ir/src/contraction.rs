//! Which axes of two tensors are paired and summed in their product.

use std::fmt;
use std::str::FromStr;

use itertools::{Itertools, chain};

use crate::{Dim, Error, Result, Shape, Type, ensure, invalid};

/// A letter for each axis of the operands and of the result, written as in `mk,kn->mn`. Axes with
/// one letter move together, and those whose letter the result lacks are summed.
///
/// Each letter is in at least two of the lists, so a gradient is the same lists in other roles.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Contraction {
    pub left: Vec<u8>,
    pub right: Vec<u8>,
    pub result: Vec<u8>,
}

impl Contraction {
    /// Every letter that an axis may have. They outnumber the axes of any contraction.
    pub fn alphabet() -> impl Iterator<Item = u8> + Clone {
        chain(b'a'..=b'z', b'A'..=b'Z')
    }

    pub fn operands(&self) -> [&[u8]; 2] {
        [&self.left, &self.right]
    }

    /// The letters that are summed, in the order of the left operand.
    pub fn summed(&self) -> impl Iterator<Item = u8> {
        self.left.iter().copied().filter(|letter| !self.result.contains(letter))
    }

    /// The contraction of the result's cotangent, in the place of operand `position`, that gives
    /// this operand's.
    pub fn transposed(&self, position: usize) -> Self {
        let mut lists = self.clone();
        let operand = if position == 0 { &mut lists.left } else { &mut lists.right };
        std::mem::swap(operand, &mut lists.result);
        lists
    }

    /// The lengths of the axes with these `letters`, given the shapes of both operands.
    pub fn lengths(&self, letters: &[u8], shapes: [&[Dim]; 2]) -> Shape {
        let axes = chain(&self.left, &self.right).zip(chain(shapes[0], shapes[1]));
        let length = |letter| axes.clone().find(|(own, _)| *own == letter).map(|(_, n)| n.clone());
        letters.iter().filter_map(length).collect()
    }

    pub(crate) fn result_shape(&self, left: &Type, right: &Type) -> Result<Shape> {
        let lists = [&self.left, &self.right, &self.result];
        for &letter in lists.into_iter().flatten() {
            let counts = lists.map(|list| list.iter().filter(|&&own| own == letter).count());
            let is_paired = counts.iter().all(|&n| n <= 1) && counts.iter().sum::<usize>() >= 2;
            let letter = char::from(letter);
            ensure!(letter.is_ascii_alphabetic(), "`{letter}` in `{self}` is not a letter");
            ensure!(
                is_paired,
                "`{letter}` must be in two or three parts of `{self}`, once in each"
            );
        }
        let shapes = [&left.shape[..], &right.shape];
        let fits = [left.rank(), right.rank()] == self.operands().map(<[u8]>::len)
            && self.lengths(&self.right, shapes) == right.shape;
        ensure!(fits, "{left} and {right} do not fit `{self}`");
        Ok(self.lengths(&self.result, shapes))
    }
}

impl FromStr for Contraction {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let compact = text.split_whitespace().join("");
        let parts = compact.split_once("->").and_then(|(operands, result)| {
            operands.split_once(',').map(|(left, right)| [left, right, result])
        });
        let parts = parts.filter(|_| text.is_ascii());
        let parts =
            parts.ok_or_else(|| invalid!("expected axes like `mk,kn->mn`, got `{text}`"))?;
        let [left, right, result] = parts.map(Vec::from);
        Ok(Self { left, right, result })
    }
}

impl fmt::Display for Contraction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [left, right, result] =
            [&self.left, &self.right, &self.result].map(|list| String::from_utf8_lossy(list));
        write!(f, "{left},{right}->{result}")
    }
}
