//! Requests a sync, and tells its result apart from that of any other sync.

use serde_json::{Value, json};

use super::application::{ONLY_OUT_OF_SYNC, is_automated, listed_sources, sources_of};

use crate::engine::{Change, Context, Purpose};
use crate::error::{Error, Result};
use crate::features::gitops::handover::Handover;
use crate::features::gitops::handover::verify::Applied;
use crate::features::gitops::kinds;
use crate::model::finding::Checked;
use crate::model::object::{Object, ObjectRef, entries, items, text};
use crate::support::text::{shell_word, some_of};

pub(super) enum SyncState {
    /// A sync still has to be requested.
    Due,
    Underway(String),
    Done,
}

pub(super) fn progress(
    cx: &Context<'_>,
    Handover { app: target, hub, .. }: &Handover,
    application: &Object,
) -> Result<SyncState> {
    let status = &application["status"];

    let result = &status["operationState"];
    if application["operation"].is_object() || kinds::is_syncing(application) {
        let state = result["message"].as_str().unwrap_or("Argo CD has not started it");
        return Ok(SyncState::Underway(state.to_owned()));
    }
    let asked = kinds::requester(&result["operation"]).filter(|(run, _)| *run == cx.shared.run.uid);
    let operation = &result["operation"];
    let is_whole =
        operation["sync"]["dryRun"] != true && items(&operation["sync"]["resources"]).is_empty();
    // Once automation is on, Argo CD's own syncs overwrite the result of ours. A hub has only others'.
    let counts = asked.is_some()
        || (is_automated(application) && operation["initiatedBy"]["automated"] == true)
        || (hub.is_some() && is_whole);
    if result["phase"] != "Succeeded" && asked.is_some_and(|(_, at)| at >= cx.attempt.started) {
        let hint = format!(
            "see `kubectl describe {}`; apply again to retry, or roll back",
            target.for_kubectl()
        );
        return Err(Error::new(format!("the sync failed: {}", text(&result["message"]))).hint(hint));
    }
    let compared = listed_sources(&status["sync"]["comparedTo"]).iter().map(stated);
    let is_compared = compared.eq(sources_of(application).iter().map(stated));
    if result["phase"] != "Succeeded" || !counts {
        // Automation syncs only what differs, and missing marks alone are no difference.
        let may_start = hub.is_some()
            && is_automated(application)
            && result.is_null()
            && (!is_compared || status["sync"]["status"] == "OutOfSync");
        return Ok(if may_start {
            SyncState::Underway("Argo CD has not started it".into())
        } else {
            SyncState::Due
        });
    }
    let differing =
        items(&status["resources"]).iter().filter(|resource| resource["status"] == "OutOfSync");
    let differing: Vec<_> =
        differing.map(|each| format!("{} {}", text(&each["kind"]), text(&each["name"]))).collect();
    Ok(match text(&status["sync"]["status"]) {
        _ if !is_compared => SyncState::Underway("Argo CD has not compared it yet".into()),
        "Synced" => SyncState::Done,
        other if differing.is_empty() => {
            let condition = status["conditions"][0]["message"].as_str().map(|it| format!(": {it}"));
            SyncState::Underway(format!("it is {other}{}", condition.unwrap_or_default()))
        }
        other => SyncState::Underway(format!("it is {other} in {}", some_of(differing, 3))),
    })
}

/// Returns a source without the empty fields, which Argo CD drops when it copies one.
fn stated(value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(stated).collect(),
        Value::Object(_) => {
            let empty = [Value::Null, json!({}), json!([]), json!(""), json!(false)];
            let fields = entries(value).map(|(key, field)| (key.clone(), stated(field)));
            fields.filter(|(_, field)| !empty.contains(field)).collect()
        }
        scalar => scalar.clone(),
    }
}

/// Returns the objects that the Application keeps, without its hooks.
pub(super) fn applied(application: &Object) -> Vec<Applied> {
    let kept = items(&application["status"]["resources"])
        .iter()
        .filter(|it| it["status"] == "Synced" && it["hook"] != true);
    kept.map(|it| (text(&it["kind"]).to_owned(), text(&it["name"]).to_owned())).collect()
}

/// Says what a person has to do, since no sync can be asked for on a hub.
pub(super) fn awaiting_person(target: &ObjectRef, application: &Object) -> String {
    let result = &application["status"]["operationState"];
    let command =
        format!("run `argocd app sync {}` on the hub, and apply again", shell_word(&target.name));
    match text(&result["phase"]) {
        "Failed" | "Error" => {
            format!("the last sync failed: {}; mend that, {command}", text(&result["message"]))
        }
        _ => format!("what Git has delivered is checked: {command}"),
    }
}

/// Proposes a sync of the `revisions` that were judged, whatever has been pushed since. Argo CD reads
/// sync options only from the operation, so they are copied there.
pub(super) async fn request(
    cx: &Context<'_>,
    target: &ObjectRef,
    application: &Object,
    revisions: &[String],
) -> Checked<Option<Change>> {
    let spec = &application["spec"];
    let options =
        items(&spec["syncPolicy"]["syncOptions"]).iter().filter(|it| *it != ONLY_OUT_OF_SYNC);
    let mut sync = json!({"prune": false, "syncOptions": Vec::from_iter(options), "syncStrategy": {"hook": {}}});
    match revisions {
        [] => {}
        [revision] if items(&spec["sources"]).is_empty() => sync["revision"] = json!(revision),
        several => sync["revisions"] = json!(several),
    }
    let info = json!({"name": kinds::REQUEST, "value": format!("{}@{}", cx.shared.run.uid, cx.attempt.started)});
    let patch = json!({
        "operation": {"initiatedBy": {"username": cx.manager()}, "info": [info], "sync": sync},
        "status": {"operationState": null},
    });
    let change = cx.view.propose_merge(target, application, patch, cx.manager()).await?;
    Ok(change.map(|change| Change {
        reason: Some("this asks for one sync".into()),
        ..change.with_purpose(Purpose::NoUndo)
    }))
}
