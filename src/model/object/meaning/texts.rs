//! Files that are held in strings: YAML and JSON are compared by key, and any other by line.

use std::time::{Duration, Instant};

use serde_json::Value;
use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

use super::{Aspect, Difference};
use crate::model::object::FieldPath;
use crate::model::object::diff::diff;
use crate::support::yaml;

/// After this long, what is left of two texts counts as one difference.
const DIFF_TIMEOUT: Duration = Duration::from_secs(2);

/// Returns the map or list that a text holds as YAML or JSON, if it does.
pub fn embedded(text: &str) -> Option<Value> {
    if !text.contains('\n') && !text.starts_with(['{', '[']) {
        return None;
    }
    let parsed = yaml::parse_generated("text", text).ok().filter(|it| it.duplicates.is_empty())?;
    let [document] = parsed.documents.as_slice() else { return None };
    // The program that reads it is unknown, so `1.10` is not taken for `1.1`, nor `on` for `yes`.
    Some(document.to_lossless_value()).filter(|value| value.is_object() || value.is_array())
}

/// Compares two files by key or by line. Returns `None` if the texts are not files.
pub(super) fn compare(path: &FieldPath, before: &str, after: &str) -> Option<Vec<Difference>> {
    let inside = |inner: FieldPath, before, after| Difference {
        path: FieldPath([path.0.clone(), inner.0].concat()),
        before,
        after,
        aspect: Aspect::Embedded,
    };
    if let Some((before, after)) = embedded(before).zip(embedded(after)) {
        let changes = diff(&before, &after).into_iter();
        return Some(changes.map(|it| inside(it.path, it.before, it.after)).collect());
    }
    if !before.trim_end().contains('\n') && !after.trim_end().contains('\n') {
        return None;
    }
    let [(numbers, old), (_, new)] = [before, after].map(|text| -> (Vec<_>, Vec<_>) {
        (1..).zip(text.lines().map(str::trim_end)).filter(|(_, line)| !line.is_empty()).unzip()
    });
    let deadline = Some(Instant::now() + DIFF_TIMEOUT);
    let edits = capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline);
    let joined = |lines: &[&str]| (!lines.is_empty()).then(|| lines.join("\n").into());
    let edits = edits.iter().map(|edit| edit.as_tag_tuple()).filter(|it| it.0 != DiffTag::Equal);
    let difference = |(_, from, to): (_, std::ops::Range<usize>, _)| {
        let number = numbers.get(from.start).copied().unwrap_or(before.lines().count() + 1);
        inside(FieldPath::of([&*format!("line {number}")]), joined(&old[from]), joined(&new[to]))
    };
    Some(edits.map(difference).collect())
}
