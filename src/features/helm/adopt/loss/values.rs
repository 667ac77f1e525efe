//! Values that do not do what they seem to.

use serde_json::{Value, json};

use super::Review;
use crate::clients::helm::{Rendered, values};
use crate::clients::k8s;
use crate::features::helm::codes::{HELM_RENDERED_TWICE, HELM_UNUSED_VALUE};
use crate::model::finding::Finding;
use crate::model::object::{FieldPath, secret};
use crate::support::text::nearest;

/// Only this many values are tested, because each costs a render.
const MAX_TESTED: usize = 48;

/// Reports keys that are rendered twice. Helm installs them silently, and the last value wins.
pub(super) fn rendered_twice(review: &Review<'_>) -> Vec<Finding> {
    let finding = |repeat: &crate::clients::helm::Repeat| {
        let document = &repeat.document;
        let path = &repeat.path;
        let target = review
            .adopted
            .iter()
            .map(|adopted| adopted.target)
            .chain(review.added.iter().copied())
            .find(|target| document.is(target))?;
        let [first, last] =
            secret::show(&target.resource, path, repeat.values.each_ref().map(Some));
        let cause = format!(
            "the chart renders this key twice, as {first} and then as {last}, and the last wins"
        );
        let remedy = "set it through its own value, and take it out of `extraConfig` or the like";
        Some(Finding::new(HELM_RENDERED_TWICE, target.field(path), cause, remedy))
    };
    review.rendered.repeats.iter().filter_map(finding).collect()
}

/// Reports values with no effect: the render is the same with another value in their place.
pub(super) async fn unused(review: &Review<'_>) -> Vec<Finding> {
    let trials = &review.trials;
    let given = &review.trials.what.values;
    let no_values = json!({});
    if values::leaves(given).next().is_none() {
        return Vec::new();
    }
    let (volatile, plain) = tokio::join!(trials.volatile(), trials.render(&no_values));
    let Some(baseline) = trials.baseline().await else { return Vec::new() };
    let defaults =
        trials.what.chart.contents().map(|contents| contents.defaults).unwrap_or_default();
    let all_text = |rendered: &Rendered| {
        rendered.objects.iter().map(|document| document.body.to_string()).collect::<String>()
    };
    let with = all_text(&baseline);
    let without = plain.as_deref().map(all_text).unwrap_or_default();
    let is_visible = |key: &FieldPath, value: &Value| {
        let printed = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let is_rare = printed.len() > 4 && !value.is_boolean() && !without.contains(&printed);
        let as_field = format!("{}:{value}", json!(key.last_name()));
        let is_copied = with.matches(&as_field).count() > without.matches(&as_field).count();
        (is_rare && with.contains(&printed)) || (is_copied && key.get(&defaults).is_some())
    };

    let mut suspects: Vec<_> = values::leaves(given)
        .filter(|(key, value)| !value.is_null() && !is_visible(key, value))
        .collect();
    suspects.sort_by_key(|(key, _)| key.get(&defaults).is_some());
    suspects.truncate(MAX_TESTED);
    let is_idle = async |(key, value): &(FieldPath, &Value)| {
        // A value that switches something off shows its effect only when it is taken away.
        let mut removed = given.clone();
        key.set(&mut removed, None);
        for other in [values::with(given, key, something_else(value)), removed] {
            match trials.render(&other).await {
                Some(trial) if volatile.differences(&baseline, &trial).is_empty() => {}
                _ => return false,
            }
        }
        true
    };
    let idle = k8s::each(&suspects, is_idle).await;
    let known: Vec<_> = values::keys(&defaults).iter().map(|(key, _)| key.to_string()).collect();
    let finding = |key: &FieldPath| {
        let meant = nearest(&key.to_string(), known.iter().map(String::as_str))
            .filter(|_| key.get(&defaults).is_none());
        let cause = format!(
            "it has no effect on what the chart renders{}",
            meant.map(|key| format!("; did you mean `{key}`?")).unwrap_or_default()
        );
        Finding::new(
            HELM_UNUSED_VALUE,
            format!("values#{key}"),
            cause,
            "check its spelling, and that its feature is turned on",
        )
    };
    suspects.iter().zip(idle).filter(|(_, idle)| *idle).map(|((key, _), _)| finding(key)).collect()
}

fn something_else(value: &Value) -> Value {
    match value {
        Value::Bool(flag) => (!flag).into(),
        Value::Number(number) => (number.as_i64().unwrap_or(0).saturating_add(1)).into(),
        // Keep it a valid version, but low enough to change the result of any comparison.
        Value::String(word)
            if word.starts_with(|c: char| c.is_ascii_digit()) && word.contains('.') =>
        {
            "0.1".into()
        }
        Value::String(word) => format!("{word}x").into(),
        Value::Array(items) if items.is_empty() => json!(["x"]),
        _ => json!([]),
    }
}
