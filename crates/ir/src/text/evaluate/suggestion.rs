//! "Did you mean", for a name that is unknown.

/// The end of a message: the nearest of `known`, if a slip of the keys could explain the difference.
pub(super) fn suggestion<'k>(given: &str, known: impl IntoIterator<Item = &'k str>) -> String {
    // A function that is defined further down has its own name.
    let known = known.into_iter().filter(|it| *it != given);
    let (given, length) = (given.to_lowercase(), given.chars().count());
    let most_edits = (length / 3).min(3);
    // Far longer or shorter names are not compared, since that takes the product of their lengths.
    let near = known.filter(|it| length <= 64 && it.chars().count().abs_diff(length) <= most_edits);
    let nearest =
        near.map(|it| (strsim::damerau_levenshtein(&given, &it.to_lowercase()), it)).min();
    nearest
        .filter(|&(edits, _)| edits <= most_edits)
        .map(|(_, it)| format!("; did you mean `{it}`?"))
        .unwrap_or_default()
}
