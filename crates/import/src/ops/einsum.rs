//! Einsum, as one contraction for each operand after the first.

use gradfuse_ir::{Contraction, Dim, Error, Result, Tracer, ensure, invalid};
use itertools::{Itertools, chain};

use crate::SourceNode;
use crate::broadcast::unify;
use crate::lengths::renamed;

const ELLIPSIS: &str = "...";

pub fn einsum<'b>(
    node: &dyn SourceNode<'b>,
    equation: &str,
    operands: &[Tracer<'b>],
) -> Result<Tracer<'b>> {
    let equation = equation.replace(' ', "");
    let evaluated = parse(&equation, operands)
        .and_then(|(terms, wanted)| evaluate(aligned(node, terms)?, &wanted));
    evaluated.map_err(|error| error.context(format!("the equation `{equation}`")))
}

/// A value with a letter for each axis.
struct Term<'b> {
    value: Tracer<'b>,
    letters: Vec<u8>,
}

/// The operands' letters and the result's. The axes under an ellipsis get unused ones.
fn parse<'b>(equation: &str, operands: &[Tracer<'b>]) -> Result<(Vec<Term<'b>>, Vec<u8>)> {
    let (inputs, output) =
        equation.split_once("->").map_or((equation, None), |(a, b)| (a, Some(b)));
    let inputs = inputs.split(',').collect_vec();
    ensure!(inputs.len() == operands.len(), "it does not fit {} operands", operands.len());
    let hidden = |text: &str, x: &Tracer| match text.contains(ELLIPSIS) {
        true => (x.rank() + ELLIPSIS.len()).saturating_sub(text.len()),
        false => 0,
    };
    let most = inputs.iter().zip(operands).map(|(text, x)| hidden(text, x)).max().unwrap_or(0);
    let unused = Contraction::alphabet().filter(|letter| !equation.as_bytes().contains(letter));
    let spare: String = unused.take(most).map(char::from).collect();
    ensure!(spare.len() == most, "it has too many axes");
    let spelt = |text: &str, count: usize| -> Result<Vec<u8>> {
        let letters = text.replacen(ELLIPSIS, &spare[most - count..], 1).into_bytes();
        ensure!(letters.iter().all(u8::is_ascii_alphabetic), "`{text}` is not made of letters");
        match letters.iter().all_unique() {
            true => Ok(letters),
            false => Err(Error::Unsupported(format!("`{text}` repeats a letter"))),
        }
    };
    let terms = inputs.iter().zip(operands).map(|(text, &value)| {
        let letters = spelt(text, hidden(text, &value))?;
        ensure!(letters.len() == value.rank(), "`{text}` does not fit {}", value.ty());
        Ok(Term { value, letters })
    });
    let terms = terms.collect::<Result<_>>()?;
    let given = inputs.concat();
    let single = given.chars().filter(|&it| it != '.' && given.matches(it).count() == 1).sorted();
    let implied: String = chain(ELLIPSIS.chars(), single).collect();
    Ok((terms, spelt(output.unwrap_or(&implied), most)?))
}

/// Gives each letter one length, or 1.
fn aligned<'b>(node: &dyn SourceNode<'b>, mut terms: Vec<Term<'b>>) -> Result<Vec<Term<'b>>> {
    let types = terms.iter().map(|term| term.value.ty()).collect_vec();
    let reason = || format!("the shapes of {} must match", types.iter().join(" and "));
    let mut shapes = types.iter().map(|ty| ty.shape.clone()).collect_vec();
    for letter in terms.iter().flat_map(|term| &term.letters).unique() {
        let axes =
            terms.iter().zip(&mut shapes).flat_map(|(it, shape)| it.letters.iter().zip(shape));
        let lengths = axes.filter_map(|(own, length)| (own == letter).then_some(length));
        unify(&node.asker().because(reason), lengths.collect())?;
    }
    for (term, shape) in terms.iter_mut().zip(&shapes) {
        term.value = renamed(term.value, shape, reason)?;
    }
    Ok(terms)
}

fn evaluate<'b>(terms: Vec<Term<'b>>, wanted: &[u8]) -> Result<Tracer<'b>> {
    let axes = terms.iter().flat_map(|term| term.letters.iter().copied().zip(term.value.shape()));
    let lengths = axes.into_group_map();
    let length = |letter: &u8| -> Result<Dim> {
        let own = lengths.get(letter);
        let own = own.ok_or_else(|| invalid!("no operand has `{}`", char::from(*letter)))?;
        Ok(own.iter().find(|length| !length.is(1)).cloned().unwrap_or(1.into()))
    };
    // An axis of length 1 broadcasts, and so it can simply go.
    let ones = |term: &Term| term.value.shape().iter().positions(|it| it.is(1)).collect_vec();
    let terms = terms.iter().map(|term| term.without(&ones(term))).collect_vec();
    let needed_after = |done: usize| {
        chain(wanted, terms[done..].iter().flat_map(|term| &term.letters)).copied().collect_vec()
    };
    let mut total = terms[0].summed_to(&needed_after(1));
    for (position, term) in terms.iter().enumerate().skip(1) {
        let needed = needed_after(position + 1);
        let right = term.summed_to(&[&needed[..], &total.letters].concat());
        let is_held =
            |letter: &u8| total.letters.contains(letter) || right.letters.contains(letter);
        let result = needed.into_iter().unique().filter(is_held).collect_vec();
        let axes =
            Contraction { left: total.letters, right: right.letters, result: result.clone() };
        total = Term { value: total.value.contract(right.value, axes), letters: result };
        total.value.builder().status()?;
    }
    let order = wanted.iter().filter_map(|letter| total.letters.iter().position(|it| it == letter));
    let shape: Vec<_> = wanted.iter().map(length).try_collect()?;
    Ok(total.value.transpose(&order.collect_vec()).reshape(&shape))
}

impl Term<'_> {
    /// Sums the axes whose letters are not among `kept`.
    fn summed_to(&self, kept: &[u8]) -> Self {
        let axes = self.letters.iter().positions(|letter| !kept.contains(letter)).collect_vec();
        Self { value: self.value.sum(&axes), letters: self.letters.clone() }.without(&axes)
    }

    /// Drops axes of length 1.
    fn without(&self, axes: &[usize]) -> Self {
        let kept = self.letters.iter().enumerate().filter(|(axis, _)| !axes.contains(axis));
        Self { value: self.value.squeeze(axes), letters: kept.map(|(_, &it)| it).collect() }
    }
}
