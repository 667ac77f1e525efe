//! Decides which patch a workload needs, and why.

use serde_json::{Value, json};

use super::Spec;
use super::checksum::short_name;
use super::workload::Workload;
use crate::engine::Context;
use crate::model::object::config::SOURCE_HASHES;
use crate::support::text::some_of;

/// This annotation is on the workload's own metadata, where a change restarts nothing.
const BASELINE: &str = "eks-migrate/config-baseline";

/// The annotation that `kubectl rollout restart` writes.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

pub struct PendingPatch {
    pub patch: Value,
    /// Whether the patch restarts pods. A baseline does not.
    pub rolls: bool,
    pub reason: String,
}

impl Spec {
    pub(super) fn need(&self, cx: &Context<'_>, workload: &Workload) -> Option<PendingPatch> {
        let checksum = workload.contents.checksum();
        let hashes = workload.contents.hashes();
        let recorded =
            workload.template_annotation(&self.annotation).or(workload.object.annotation(BASELINE));
        let has_config = !workload.sources.is_empty();
        let is_stale = has_config && recorded != Some(&checksum);
        let started = format!("{:.3}", cx.shared.run.started);
        let restarts = self.restart && workload.template_annotation(RESTARTED_AT) != Some(&started);
        if !is_stale && !restarts {
            return None;
        }

        // The pods cannot already have configuration that this same run has changed.
        let edited = workload.sources.iter().filter(|source| cx.run_changes_data(source));
        let edited: Vec<_> = edited.map(short_name).collect();
        if self.baseline && recorded.is_none() && edited.is_empty() {
            let patch =
                json!({"metadata": {"annotations": {BASELINE: checksum, SOURCE_HASHES: hashes}}});
            let reason = format!("a baseline for {}; no pod restarts", all_sources(workload));
            return Some(PendingPatch { patch, rolls: false, reason });
        }

        let mut patch = json!({});
        let mut on_template = json!({});
        if has_config {
            patch["metadata"] = json!({"annotations": {BASELINE: null, SOURCE_HASHES: hashes}});
            on_template[&self.annotation] = checksum.into();
        }
        if restarts {
            on_template[RESTARTED_AT] = started.into();
        }
        patch["spec"] = json!({"template": {"metadata": {"annotations": on_template}}});
        let mut reason = if restarts {
            "`restart: true`".to_owned()
        } else {
            staleness(workload, recorded.is_some(), edited)
        };
        if workload.is_scaled_to_zero() {
            reason += "; it has no pods to restart now";
        }
        Some(PendingPatch { patch, rolls: true, reason })
    }
}

fn all_sources(workload: &Workload) -> String {
    some_of(workload.sources.iter().map(short_name), 5)
}

fn staleness(workload: &Workload, has_checksum: bool, edited: Vec<String>) -> String {
    let hashes = workload.object.annotation(SOURCE_HASHES);
    let changed =
        hashes.map_or(edited, |hashes| Vec::from_iter(workload.contents.changed_since(hashes)));
    if !changed.is_empty() {
        format!("a change in {}", some_of(changed, 5))
    } else if has_checksum {
        format!("a checksum that does not match {}", all_sources(workload))
    } else {
        let sources = all_sources(workload);
        format!(
            "the first checksum of {sources}, which restarts pods too; `baseline: true` avoids that"
        )
    }
}
