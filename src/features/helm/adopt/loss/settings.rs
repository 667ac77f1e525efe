//! Finds live settings that the install would change or drop, and groups them by cause.

use serde_json::{Value, json};

use super::requested::is_spelled_out;
use super::selection::is_harmless;
use super::{Adopted, Review, sources};
use crate::clients::helm::{Chart, Rendered};
use crate::error::Result;
use crate::features::helm::codes::{
    HELM_PERMISSIONS_GAINED, HELM_SECRET_REGENERATED, HELM_SETTING_LOST, HELM_WOULD_DELETE,
};
use crate::features::helm::extras::is_written_by_others;
use crate::model::finding::Finding;
use crate::model::object::container::image_parts;
use crate::model::object::meaning::{Aspect, Difference};
use crate::model::object::ownership::owners;
use crate::model::object::secret::{self, is_concealed};
use crate::model::object::{FieldPath, Resource, Segment, items, text};
use crate::support::text::some_of;

/// The names of the groups of findings. Each group can be accepted as a whole.
const REQUESTED: &str = "requested";
pub(super) const UPGRADE: &str = "upgrade";
pub(super) const ADDED: &str = "added";

pub(super) struct Lost<'a> {
    pub adopted: &'a Adopted<'a>,
    pub difference: Difference,
    pub is_secret: bool,
    pub finding: Finding,
}

pub(super) async fn lost<'a>(review: &'a Review<'a>) -> Result<Vec<Lost<'a>>> {
    let mut changed = Vec::new();
    for adopted in &review.adopted {
        let mut losses = Vec::new();
        for difference in adopted.differences.iter().filter(|it| is_loss(adopted, it)) {
            match sources::changed_data(review, adopted, difference).await? {
                Some(changed) if changed.is_empty() => {}
                Some(changed) => losses
                    .push((difference, format!("; that one differs in {}", some_of(changed, 5)))),
                None if is_harmless(review, adopted, difference).await? => {}
                None => losses.push((difference, String::new())),
            }
        }
        changed.extend((!losses.is_empty()).then_some((adopted, losses)));
    }
    if changed.is_empty() {
        return Ok(Vec::new());
    }
    let trials = &review.trials;
    let no_values = json!({});
    let (volatile, plain, running) =
        tokio::join!(trials.volatile(), trials.render(&no_values), review.running_render());
    let mut lost = Vec::new();
    for (adopted, losses) in changed {
        let target = adopted.target;
        let hand_edits = match running.as_ref().and_then(|running| running.object(target)) {
            Some(document) => {
                let shipped = review.with_only_defaults(adopted, document).await;
                Some(adopted.differences_from(shipped.as_ref().unwrap_or(&document.body)))
            }
            None => None,
        };
        for (difference, remark) in losses {
            let Difference { path, before, after, .. } = difference;
            let is_secret = is_secret(&target.resource, difference);
            let subject = target.field(path);
            let cause = describe(adopted, difference) + &remark;
            let setting = |remedy: &str| {
                Finding::new(HELM_SETTING_LOST, subject.clone(), cause.clone(), remedy)
            };
            let finding = if volatile.includes(target, path) {
                let cause =
                    "the chart makes up a new value each time, so the live one would be replaced";
                let remedy =
                    "give the live value through the chart's values, or turn off its generation";
                Finding::new(HELM_SECRET_REGENERATED, subject.clone(), cause, remedy)
            } else if drops_version(adopted, difference) {
                let cause = "the CRD would stop serving this version, and its objects with it";
                let remedy = "migrate those objects first, or keep CRDs out of the release";
                Finding::new(HELM_WOULD_DELETE, subject.clone(), cause, remedy)
            } else if is_requested(review, plain.as_deref(), adopted, difference) {
                setting("your values ask for these; check that they are meant").in_group(REQUESTED)
            } else if hand_edits.as_ref().map_or_else(
                || is_new_release_of(&trials.what.chart, path, [before, after]),
                |edits| edits.iter().all(|edit| !edit.path.overlaps(path)),
            ) {
                setting("no one has set these by hand; they come with the new chart version")
                    .in_group(UPGRADE)
            } else if before.is_none() {
                setting("nothing sets these now, and the chart would; check that they do no harm")
                    .in_group(ADDED)
            } else {
                setting("set the chart's values so that it keeps the live setting")
            };
            lost.push(Lost { adopted, difference: difference.clone(), is_secret, finding });
        }
    }
    Ok(lost)
}

/// Returns a warning for each role that would allow more than it does now.
pub(super) fn permissions_gained(review: &Review<'_>) -> Vec<Finding> {
    let finding = |adopted: &Adopted<'_>| {
        let mut permissions =
            adopted.differences.iter().filter(|it| it.aspect == Aspect::Permissions);
        let gained = permissions.find_map(|it| it.after.as_ref())?;
        let cause = format!("it would also allow: {}", sentences(gained));
        Some(Finding::new(
            HELM_PERMISSIONS_GAINED,
            adopted.target,
            cause,
            "check that it may have them",
        ))
    };
    review.adopted.iter().filter_map(finding).collect()
}

fn sentences(permissions: &Value) -> String {
    Vec::from_iter(items(permissions).iter().map(text)).join("; ")
}

fn is_loss(adopted: &Adopted<'_>, Difference { path, before, after, aspect }: &Difference) -> bool {
    // The program that maintains such a field writes it to the new object too.
    let comes_back = || {
        adopted.is_recreated
            && adopted.target.resource != Resource::secrets()
            && is_written_by_others(adopted.target, &adopted.original, path)
    };
    match (before, after, aspect) {
        (_, _, Aspect::Name) => false,
        (None, _, Aspect::Flag | Aspect::Embedded) => true,
        (None, ..) => narrows(path),
        (Some(_), None, _) => !comes_back(),
        (Some(_), Some(_), _) => true,
    }
}

/// Whether adding this field restricts what its absence allows: every pod, any node, no limit.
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
    path.names().any(|name| limits.contains(&name)) && path.last_name() != "kubernetes.io/os"
}

fn is_secret(resource: &Resource, Difference { path, before, after, .. }: &Difference) -> bool {
    before.iter().chain(after).any(|it| is_concealed(resource, path, Some(it)))
}

fn describe(adopted: &Adopted<'_>, difference: &Difference) -> String {
    let resource = &adopted.target.resource;
    let Difference { path, before, after, aspect } = difference;
    let show = |versions: [Option<&Value>; 2]| secret::show(resource, path, versions);
    let versions = [before.as_ref(), after.as_ref()];
    let change = match (before, after) {
        (Some(lost), _) if *aspect == Aspect::Permissions => {
            return format!("it would no longer allow: {}", sentences(lost));
        }
        _ if is_secret(resource, difference) => show(versions).join(" -> "),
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
        _ => show(versions).join(" -> "),
    };
    let owners = owners(&adopted.original, path).into_iter().take(1).filter(|_| before.is_some());
    match some_of(owners, 1).as_str() {
        "" => change,
        owner => format!("{change}, set by {owner}"),
    }
}

fn drops_version(adopted: &Adopted<'_>, Difference { path, after, .. }: &Difference) -> bool {
    let is_version = matches!(path.0.as_slice(), [_, _, Segment::Item { .. }]) && after.is_none();
    adopted.target.resource == Resource::definitions()
        && path.is_under(&["spec", "versions"])
        && (is_version || (path.last_name() == "served" && *after == Some(false.into())))
}

/// Whether the user wrote the new value, and it is rendered because of that. A side effect of some
/// other value does not count as requested.
fn is_requested(
    review: &Review<'_>,
    without_values: Option<&Rendered>,
    adopted: &Adopted<'_>,
    difference: &Difference,
) -> bool {
    let Difference { path, before, after: Some(after), .. } = difference else { return false };
    let by_default = without_values.and_then(|plain| plain.object(adopted.target));
    let is_encoded = adopted.target.resource == Resource::secrets() && path.is_under(&["data"]);
    let plain =
        |value: &Value| if is_encoded { secret::decoded(value).into() } else { value.clone() };
    let live = before.as_ref().map(plain).unwrap_or_default();
    let what = review.trials.what;
    is_spelled_out(
        (&what.values, &[&what.release.name, &what.chart.name]),
        path,
        &live,
        &plain(after),
    ) && !by_default.is_some_and(|it| adopted.differences_from(&it.body).contains(difference))
}

/// Whether an image moves, within its repository, to the version that the chart ships.
pub(super) fn is_new_release_of(
    chart: &Chart,
    path: &FieldPath,
    versions: [&Option<Value>; 2],
) -> bool {
    let [Some(before), Some(after)] = versions else { return false };
    let old = image_parts(text(before));
    let new = image_parts(text(after));
    let shipped = chart.app_version.trim_start_matches('v');
    path.last_name() == "image"
        && old.0 == new.0
        && old.1 != new.1
        && !shipped.is_empty()
        && new.1.trim_start_matches('v') == shipped
}
