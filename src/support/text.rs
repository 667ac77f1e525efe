//! Small helpers for the words that people read.

use std::fmt::Display;
use std::time::Duration;

/// Formats a number with its noun: `1 object`, `2 objects`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Lists the first few items, and says how many more there are.
pub fn some_of<T: Display>(items: impl IntoIterator<Item = T>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(most).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// Returns a hint for a name that is not in `known`: the nearest one, or else the choices.
pub fn suggest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<_> = known.into_iter().collect();
    match nearest(typed, known.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None if known.is_empty() => "there is none to choose from".to_owned(),
        None => format!("choose from {}", some_of(known.iter().map(|k| format!("`{k}`")), 20)),
    }
}

pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    known
        .into_iter()
        .map(|name| (strsim::damerau_levenshtein(&typed, &name.to_lowercase()), name))
        .filter(|(distance, _)| *distance <= typed.len().div_ceil(3))
        .min()
        .map(|(_, name)| name)
}

/// Splits a name into lower-case words, in whichever style it is written.
pub fn split_words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut after_lower = false;
    for c in name.chars() {
        if c.is_uppercase() && after_lower {
            spaced.push(' ');
        }
        after_lower = c.is_lowercase();
        spaced.push(if c.is_alphanumeric() { c.to_ascii_lowercase() } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

/// Cuts the shared start off long texts, so that a shortened form still shows the difference.
pub fn around_difference<const N: usize>(texts: [Option<String>; N]) -> [Option<String>; N] {
    const LEAD: usize = 40;
    let present = Vec::from_iter(texts.iter().flatten());
    let Some((first, others)) = present.split_first() else { return texts };
    let shared =
        |other: &&String| first.bytes().zip(other.bytes()).take_while(|(a, b)| a == b).count();
    let Some(shared) = others.iter().map(shared).min().filter(|shared| *shared > 2 * LEAD) else {
        return texts;
    };
    let start = first.floor_char_boundary(shared - LEAD);
    texts.map(|text| text.map(|text| format!("...{}", &text[start..])))
}

/// Makes text safe to print: secrets are hidden, and control characters are escaped.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in crate::support::secrets::mask::for_terminal(text).chars() {
        if is_unsafe_to_print(c) {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe
}

/// Whether a character would control a terminal or reorder its text.
pub fn is_unsafe_to_print(c: char) -> bool {
    (c.is_control() && c != '\n') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Quotes a word for a command that is printed to be pasted into a shell.
pub fn shell_word(word: &str) -> String {
    shell_escape::unix::escape(word.into()).into_owned()
}

pub fn duration(duration: Duration) -> String {
    humantime::format_duration(Duration::from_secs(duration.as_secs())).to_string()
}

/// Returns how long ago `since` was, in its largest unit alone: `3 days`.
pub fn age(since: jiff::Timestamp) -> String {
    let seconds =
        usize::try_from(jiff::Timestamp::now().duration_since(since).as_secs()).unwrap_or(0);
    let units = [(86_400, "day"), (3_600, "hour"), (60, "minute")];
    let (size, unit) =
        units.into_iter().find(|(size, _)| seconds >= *size).unwrap_or((1, "second"));
    count(seconds / size, unit)
}

pub fn url_has_login(url: &str) -> bool {
    let host = url.split_once("://").and_then(|(_, rest)| rest.split('/').next());
    host.is_some_and(|host| host.contains('@'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_codes_are_spelled_out() {
        assert_eq!(printable("a\u{1b}[2J\r\n한"), "a\\u{1b}[2J\\r\n한");
    }
}
