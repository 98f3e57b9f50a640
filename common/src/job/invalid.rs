//! How a definition is refused.

use crate::limits::shorten;

/// What is wrong with a definition, and where.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {message}")]
pub struct Invalid {
    /// The path in a job file: `schedule.cron`, `exec.argv[2]`, `http.headers.X`.
    pub field: String,
    pub message: String,
}

impl Invalid {
    pub fn new(field: impl Into<String>, message: impl ToString) -> Self {
        Self { field: field.into(), message: message.to_string() }
    }
}

/// The path of a map's entry, fit to print whatever its key.
pub(super) fn entry(map: &str, key: &str) -> String {
    format!("{map}.{}", shorten(key.replace(char::is_control, "\u{fffd}"), 300))
}

/// A user's text, fit to print.
pub(crate) fn quoted(text: &str) -> String {
    format!("{:?}", shorten(text.into(), 120))
}

/// The candidate that `word` is most likely a misspelling of, if any is close.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let fold = |text: &str| text.to_lowercase().replace(['-', '_'], "");
    let word = fold(word);
    let length = word.chars().count();
    let allowed = (length / 3).clamp(1, 4).min(length.saturating_sub(1));
    let close = candidates.into_iter().filter_map(|candidate| {
        let folded = fold(candidate);
        let apart = folded.chars().count().abs_diff(length);
        let distance = (apart <= allowed && length <= 200).then(|| strsim::osa_distance(&word, &folded));
        // "retry" for "retries" and "timeout_seconds" for "timeout" are far apart by letters, but start alike.
        let shared = word.chars().zip(folded.chars()).take_while(|(a, b)| a == b).count();
        let same_stem = shared >= 4 && shared + 1 >= length.min(folded.chars().count());
        let distance = distance.filter(|&distance| distance <= allowed).or(same_stem.then_some(allowed + 1 + apart))?;
        Some((distance, candidate))
    });
    close.min_by_key(|(distance, _)| *distance).map(|(_, candidate)| candidate)
}

/// The end of a message about an unknown word; empty if nothing is close.
pub(crate) fn did_you_mean<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    nearest(word, candidates).map(|known| format!("; did you mean {}?", quoted(known))).unwrap_or_default()
}
