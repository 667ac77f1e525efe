//! What Flux says of its own objects.

use super::Flux;
use super::syncer::FluxSyncer;
use crate::clients::helm::{ReleaseRecord, Rendered};
use crate::engine::{Context, Decision, Hold, Key};
use crate::error::{Error, Result};
use crate::features::gitops::handover::Found;
use crate::features::gitops::handover::verify::Applied;
use crate::model::finding::Checked;
use crate::model::object::health::{Condition, Progress, find_condition};
use crate::model::object::{Object, ObjectRef, items, text};
use crate::support::text::shell_word;

impl Flux {
    /// Whether Flux has had the component since before this run.
    pub(super) async fn has_taken_over(&self, cx: &Context<'_>, live: &Object) -> Checked<bool> {
        if let Some(release) = self.handover.release() {
            let latest = &live["status"]["history"][0];
            return Ok(latest["name"] == *release.name && latest["status"] == "deployed");
        }
        let Found::Objects(export) = self.handover.find(cx).await? else { return Ok(false) };
        export
            .is_tracked(cx.view, &FluxSyncer::new(&self.handover, None), self.handover.manager())
            .await
    }

    /// Returns the objects of Flux's revision of the release, or those in its inventory.
    pub(super) async fn applied(&self, cx: &Context<'_>, live: &Object) -> Result<Vec<Applied>> {
        let Some(release) = self.handover.release() else {
            // An id is `NAMESPACE_NAME_GROUP_KIND`, with two underscores for a colon in the name.
            let read = |id: &str| {
                let mut parts = id.split_once('_')?.1.rsplitn(3, '_');
                Some((parts.next()?.to_owned(), parts.nth(1)?.replace("__", ":")))
            };
            let entries = items(&live["status"]["inventory"]["entries"]);
            return Ok(entries.iter().filter_map(|entry| read(text(&entry["id"]))).collect());
        };
        let latest = ReleaseRecord::latest(cx.view.list(&release.records()).await?);
        let Some(contents) = latest.map(|record| record.contents()).transpose()? else {
            return Ok(Vec::new());
        };
        let objects = Rendered::parse(&contents.manifest)?.objects;
        Ok(objects.into_iter().map(|object| (object.kind, object.name)).collect())
    }
}

pub(super) fn is_ready(live: &Object) -> bool {
    unready_state(live).is_none()
}

fn is_current(live: &Object) -> bool {
    live["status"]["observedGeneration"] == live["metadata"]["generation"]
}

pub(super) fn unready_state(live: &Object) -> Option<String> {
    let ready = Condition::Status { kind: "Ready".into(), status: "True".into() };
    let said = find_condition(live, "Ready").and_then(|ready| ready["message"].as_str());
    match ready.check(Some(live)) {
        _ if live["spec"]["suspend"] == true => Some("it is suspended".to_owned()),
        Progress::Met if is_current(live) => None,
        Progress::Met => Some("Flux has not seen its latest change".to_owned()),
        Progress::Pending(state) | Progress::Failed(state) => {
            Some(said.map_or(state, str::to_owned))
        }
    }
}

/// Waits until one of Flux's objects is Ready, and returns whether it does. Fails if Flux has given up.
pub(super) fn holds(
    cx: &Context<'_>,
    target: &ObjectRef,
    live: &Object,
    decision: &mut Decision,
) -> Result<bool> {
    let stalled =
        find_condition(live, "Stalled").filter(|it| is_current(live) && it["status"] == "True");
    if let Some(stalled) = stalled {
        let reason = find_condition(live, "Ready").unwrap_or(stalled);
        // If Flux itself retried, it would add a revision that no rollback knows about.
        let hint = format!(
            "roll back with `--step {}`, mend the cause, and apply again",
            shell_word(cx.step)
        );
        return Err(
            Error::new(format!("Flux has given up: {}", text(&reason["message"]))).hint(hint)
        );
    }
    let Some(state) = unready_state(live) else { return Ok(false) };
    let hint =
        format!("see `kubectl describe {}`, and check that Flux is running", target.for_kubectl());
    let hold = Hold::new(Key::of("ready", target), format!("{target} to be Ready"), state, hint);
    Ok(decision.holds(cx.view, hold))
}
