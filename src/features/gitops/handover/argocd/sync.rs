//! Requests a sync, and tells its result apart from that of any other sync.

use serde_json::json;

use crate::engine::{Change, Context, Purpose};
use crate::error::{Error, Result};
use crate::features::gitops::kinds;
use crate::model::finding::Checked;
use crate::model::object::{Object, ObjectRef, items, text};
use crate::support::text::some_of;

pub(super) enum SyncState {
    /// A sync still has to be requested.
    Due,
    Underway(String),
    Done,
}

pub(super) fn progress(
    cx: &Context<'_>,
    target: &ObjectRef,
    application: &Object,
) -> Result<SyncState> {
    let status = &application["status"];
    let source = &application["spec"]["source"];
    let result = &status["operationState"];
    if application["operation"].is_object() || kinds::is_syncing(application) {
        let state = result["message"].as_str().unwrap_or("Argo CD has not started it");
        return Ok(SyncState::Underway(state.to_owned()));
    }
    let asked = kinds::requester(&result["operation"]).filter(|(run, _)| *run == cx.shared.run.uid);
    // Once automation is on, Argo CD's own syncs overwrite the result of ours.
    let counts = asked.is_some()
        || (is_automated(application) && result["operation"]["initiatedBy"]["automated"] == true);
    if result["phase"] != "Succeeded" && asked.is_some_and(|(_, at)| at >= cx.started) {
        let hint = format!(
            "see `kubectl describe {}`; apply again to retry, or roll back",
            target.for_kubectl()
        );
        return Err(Error::new(format!("the sync failed: {}", text(&result["message"]))).hint(hint));
    }
    if result["phase"] != "Succeeded" || !counts {
        return Ok(SyncState::Due);
    }
    let differing =
        items(&status["resources"]).iter().filter(|resource| resource["status"] == "OutOfSync");
    let differing: Vec<_> =
        differing.map(|each| format!("{} {}", text(&each["kind"]), text(&each["name"]))).collect();
    Ok(match text(&status["sync"]["status"]) {
        _ if status["sync"]["comparedTo"]["source"] != *source => {
            SyncState::Underway("Argo CD has not compared it yet".into())
        }
        "Synced" => SyncState::Done,
        other if differing.is_empty() => SyncState::Underway(format!("it is {other}")),
        other => SyncState::Underway(format!("it is {other} in {}", some_of(differing, 3))),
    })
}

pub(super) fn is_automated(application: &Object) -> bool {
    application["spec"]["syncPolicy"]["automated"].is_object()
}

/// Proposes a sync. Argo CD reads sync options only from the operation, so they are copied there.
pub(super) async fn request(
    cx: &Context<'_>,
    target: &ObjectRef,
    application: &Object,
) -> Checked<Option<Change>> {
    let spec = &application["spec"];
    let sync = json!({
        "revision": spec["source"]["targetRevision"],
        "prune": false,
        "syncOptions": spec["syncPolicy"]["syncOptions"],
        "syncStrategy": {"hook": {}},
    });
    let info =
        json!({"name": kinds::REQUEST, "value": format!("{}@{}", cx.shared.run.uid, cx.started)});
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
