//! Live settings that the install would change or drop, sorted by why.

use serde_json::{Value, json};

use super::requested::is_spelled_out;
use super::{Adopted, Review};
use crate::finding::{Code, Finding};
use crate::helm::{Chart, Rendered};
use crate::object::container::image_parts;
use crate::object::diff::FieldChange;
use crate::object::ownership::owners;
use crate::object::{FieldPath, Resource, Segment, secret, text};
use crate::steps::extras::is_cosmetic;
use crate::text::around_difference;

/// Each of these can be accepted as a whole.
const REQUESTED: &str = "requested";
pub(in crate::steps::helm_adopt) const UPGRADE: &str = "upgrade";

pub(in crate::steps::helm_adopt) struct Lost<'a> {
    pub adopted: &'a Adopted<'a>,
    pub field: FieldChange,
    pub finding: Finding,
}

pub(in crate::steps::helm_adopt) async fn lost<'a>(review: &'a Review<'a>) -> Vec<Lost<'a>> {
    let changed: Vec<_> = review
        .adopted
        .iter()
        .map(|adopted| (adopted, overwritten(adopted)))
        .filter(|(_, fields)| !fields.is_empty())
        .collect();
    if changed.is_empty() {
        return Vec::new();
    }
    let (trials, no_values) = (&review.trials, json!({}));
    let (volatile, plain, running) =
        tokio::join!(trials.volatile(), trials.render(&no_values), review.running_render());
    let mut lost = Vec::new();
    for (adopted, fields) in changed {
        let target = adopted.target;
        let as_shipped = match running.as_ref().and_then(|running| running.object(target)) {
            Some(document) => {
                review.pristine(adopted, document).await.or_else(|| Some(document.body.clone()))
            }
            None => None,
        };
        for field in fields {
            let (subject, cause) = (target.field(&field.path), describe(adopted, &field));
            let setting =
                |remedy: &str| Finding::new(Code::HelmSettingLost, &subject, cause.clone(), remedy);
            let finding = if volatile.includes(target, &field.path) {
                let cause =
                    "the chart makes up a new value each time, so the live one would be replaced";
                let remedy =
                    "give the live value through the chart's values, or turn off its generation";
                Finding::new(Code::HelmSecretRegenerated, &subject, cause, remedy)
            } else if drops_version(adopted, &field) {
                let cause = "the CRD would stop serving this version, and its objects with it";
                Finding::new(
                    Code::HelmWouldDelete,
                    &subject,
                    cause,
                    "migrate those objects first, or keep CRDs out of the release",
                )
            } else if is_requested(review, plain.as_deref(), adopted, &field) {
                setting("your values ask for these; check that they are meant").in_group(REQUESTED)
            } else if as_shipped.as_ref().map_or_else(
                || is_new_release_of(&trials.what.chart, &field),
                |shipped| field.path.get(shipped) == field.before.as_ref(),
            ) {
                setting("no one has set these by hand; they come with the new chart version")
                    .in_group(UPGRADE)
            } else {
                setting("set the chart's values so that it keeps the live setting")
            };
            lost.push(Lost { adopted, field, finding });
        }
    }
    lost
}

/// The fields that would not stay as they were before the run.
fn overwritten(adopted: &Adopted<'_>) -> Vec<FieldChange> {
    let mut fields = adopted.effect.fields();
    fields.retain(|field| {
        let had = field.path.get(&adopted.original);
        (had.is_some() || narrows(&field.path))
            && had != field.after.as_ref()
            && !field.path.is_order()
            && !is_cosmetic(&field.path)
            && !only_gains(field)
    });
    fields
}

/// Where the absence of a field is itself the setting: every pod, any node, no limit.
fn narrows(path: &FieldPath) -> bool {
    let limits = [
        "selector",
        "podSelector",
        "namespaceSelector",
        "objectSelector",
        "nodeSelector",
        "affinity",
        "limits",
    ];
    let is_limit =
        |part: &Segment| matches!(part, Segment::Field(name) if limits.contains(&name.as_str()));
    path.0.iter().any(is_limit) && path.last_name() != "kubernetes.io/os"
}

/// A list of grants or exemptions that keeps all its items has lost nothing. One of arguments may.
fn only_gains(field: &FieldChange) -> bool {
    let is_set = ["rules", "subjects", "tolerations"].contains(&field.path.last_name());
    let keeps_all =
        |before: &Vec<Value>, after: &Vec<Value>| before.iter().all(|item| after.contains(item));
    match (&field.before, &field.after) {
        (Some(Value::Array(before)), Some(Value::Array(after))) => {
            is_set && keeps_all(before, after)
        }
        (Some(Value::Object(before)), _) => before.is_empty(),
        _ => false,
    }
}

fn describe(adopted: &Adopted<'_>, field: &FieldChange) -> String {
    let (resource, path) = (&adopted.target.resource, &field.path);
    let show = |versions: [Option<&Value>; 2]| secret::show(resource, path, versions);
    let versions = [field.before.as_ref(), field.after.as_ref()];
    let is_concealed = versions.iter().any(|value| secret::is_concealed(resource, path, *value));
    let change = match (&field.before, &field.after) {
        (Some(Value::Array(before)), Some(Value::Array(after)))
            if before.iter().any(|item| !after.contains(item)) =>
        {
            let only_in = |ours: &[Value], theirs: &[Value]| {
                ours.iter().filter(|item| !theirs.contains(item)).cloned().collect::<Value>()
            };
            let [lost, gained] =
                show([Some(&only_in(before, after)), Some(&only_in(after, before))]);
            format!("loses {lost} and gains {gained}")
        }
        (Some(Value::String(before)), Some(Value::String(after))) if !is_concealed => {
            let [before, after] = around_difference(before, after).map(Value::from);
            show([Some(&before), Some(&after)]).join(" -> ")
        }
        _ => show(versions).join(" -> "),
    };
    let set_by = owners(adopted.live, &field.path).first().map(|owner| format!(", set by {owner}"));
    change + &set_by.unwrap_or_default()
}

fn drops_version(adopted: &Adopted<'_>, field: &FieldChange) -> bool {
    let is_version =
        matches!(field.path.0.as_slice(), [_, _, Segment::Item { .. }]) && field.after.is_none();
    adopted.target.resource == Resource::definitions()
        && field.path.is_under(&["spec", "versions"])
        && (is_version || (field.path.last_name() == "served" && field.after == Some(false.into())))
}

/// The new value is one that the user wrote, and is there because they wrote it. A side effect of
/// some other value is not plainly asked for.
fn is_requested(
    review: &Review<'_>,
    without_values: Option<&Rendered>,
    adopted: &Adopted<'_>,
    field: &FieldChange,
) -> bool {
    let Some(rendered) = field.path.get(&adopted.document.body) else { return false };
    let by_default =
        without_values.and_then(|plain| field.path.get(&plain.object(adopted.target)?.body));
    let is_encoded =
        adopted.target.resource == Resource::secrets() && field.path.is_under(&["data"]);
    let plain =
        |value: &Value| if is_encoded { secret::decoded(value).into() } else { value.clone() };
    let live = field.before.as_ref().map(plain).unwrap_or_default();
    by_default != Some(rendered)
        && is_spelled_out(&review.trials.what.values, &field.path, &live, &plain(rendered))
}

/// Whether an image moves, within its repository, to the version that the chart ships.
pub(super) fn is_new_release_of(chart: &Chart, field: &FieldChange) -> bool {
    let (Some(before), Some(after)) = (&field.before, &field.after) else { return false };
    let (old, new) = (image_parts(text(before)), image_parts(text(after)));
    let shipped = chart.app_version.trim_start_matches('v');
    field.path.last_name() == "image"
        && old.0 == new.0
        && old.1 != new.1
        && !shipped.is_empty()
        && new.1.trim_start_matches('v') == shipped
}
