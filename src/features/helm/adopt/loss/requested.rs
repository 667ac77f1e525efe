//! Decides whether the user's own values ask for a change. If that is unclear the answer is no,
//! because requested changes are accepted as a group, without being read.

use serde_json::Value;

use crate::clients::helm::values::{self, words};
use crate::model::object::{FieldPath, Segment, printed};

/// Whether every difference between `live` and `new` is something that `given` says.
///
/// `common_words`, such as the chart's name, prove nothing: they have other sources too.
pub(super) fn is_spelled_out(
    (given, common_words): (&Value, &[&str]),
    field: &FieldPath,
    live: &Value,
    new: &Value,
) -> bool {
    let text = |value: &Value| printed(value).unwrap_or_else(|| value.to_string());
    let live_text = text(live);
    let new_text = text(new);
    let context = words(&format!("{field} {new_text}"));
    let says = |piece: &str| {
        values::leaves(given).any(|(key, value)| {
            let written = text(value);
            let is_there =
                written == piece || (value.is_string() && tokens(&written).contains(&piece));
            // `true` or `1` could have come from any value, so then the names have to agree too.
            let is_distinctive = piece.len() > 2
                && !["true", "false"].contains(&piece)
                && !common_words.contains(&piece);
            is_there && (is_distinctive || words(subject_of(&key)).is_subset(&context))
        })
    };
    let before = tokens(&live_text);
    let after = tokens(&new_text);
    says(&new_text)
        || (before.len() == after.len()
            && before != after
            && before.iter().zip(after).all(|(old, new)| *old == new || says(new)))
}

fn tokens(text: &str) -> Vec<&str> {
    text.split(|c: char| c.is_whitespace() || "\"',=:@[]{}".contains(c))
        .filter(|token| !token.is_empty())
        .collect()
}

/// Returns what a key is about: `hubble` for `hubble.enabled`.
fn subject_of(key: &FieldPath) -> &str {
    let mut names = key.0.iter().filter_map(|part| {
        if let Segment::Field(name) = part { Some(name.as_str()) } else { None }
    });
    names.rfind(|name| !["enabled", "create"].contains(name)).unwrap_or("enabled")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_must_explain_the_whole_difference() {
        let given = json!({"level": "warn", "image": {"tag": "1.1"}, "hubble": {"enabled": false}, "replicaCount": 1, "podLabels": {"app": "shop"}});
        for (field, live, new, expected) in [
            ("image", json!("app:1.0"), json!("app:1.1"), true),
            ("image", json!("corp/patched:1.0"), json!("app:1.1"), false),
            ("args", json!(["--log=info"]), json!(["--log=warn"]), true),
            ("args", json!(["--log=warn", "--auth"]), json!(["--log=warn"]), false),
            ("data.conf", json!("log=warn\ntls=on"), json!("log=warn\ntls=off"), false),
            ("data.enable-hubble", json!("true"), json!("false"), true),
            ("data.enable-masquerade", json!("true"), json!("false"), false),
            ("configMap.name", json!("shop-policy"), json!("shop"), false),
            ("spec.replicas", json!(2), json!(1), true),
            ("spec.maxUnavailable", json!(2), json!(1), false),
        ] {
            assert_eq!(
                is_spelled_out((&given, &["shop"]), &field.parse().unwrap(), &live, &new),
                expected,
                "{field} {live}"
            );
        }
    }
}
