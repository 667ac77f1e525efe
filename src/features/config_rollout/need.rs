//! What one workload needs written, and why.

use serde_json::{Value, json};

use super::Spec;
use super::checksum::short_name;
use super::workload::Workload;
use crate::engine::Context;
use crate::model::object::config::LEDGER;
use crate::support::text::some_of;

/// On the workload's own metadata, where a change restarts nothing.
const BASELINE: &str = "eks-migrate/config-baseline";

/// The one that `kubectl rollout restart` writes.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

pub struct Need {
    pub patch: Value,
    /// False for a baseline.
    pub rolls: bool,
    pub reason: String,
}

impl Spec {
    pub(super) fn need(&self, cx: &Context<'_>, workload: &Workload) -> Option<Need> {
        let checksum = workload.contents.checksum();
        let ledger = workload.contents.ledger();
        let recorded =
            workload.template_annotation(&self.annotation).or(workload.object.annotation(BASELINE));
        let has_config = !workload.sources.is_empty();
        let is_stale = has_config && recorded != Some(&checksum);
        let started = format!("{:.3}", cx.shared.run.started);
        let restarts = self.restart && workload.template_annotation(RESTARTED_AT) != Some(&started);
        if !is_stale && !restarts {
            return None;
        }

        // Pods cannot be running configuration that this very run has changed.
        let edited = workload.sources.iter().filter(|source| cx.run_changes_data(source));
        let edited: Vec<_> = edited.map(short_name).collect();
        if self.baseline && recorded.is_none() && edited.is_empty() {
            let patch = json!({"metadata": {"annotations": {BASELINE: checksum, LEDGER: ledger}}});
            let reason = format!("a baseline for {}; no pod restarts", all_sources(workload));
            return Some(Need { patch, rolls: false, reason });
        }

        let mut patch = json!({});
        let mut on_template = json!({});
        if has_config {
            patch["metadata"] = json!({"annotations": {BASELINE: null, LEDGER: ledger}});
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
        Some(Need { patch, rolls: true, reason })
    }
}

fn all_sources(workload: &Workload) -> String {
    some_of(workload.sources.iter().map(short_name), 5)
}

fn staleness(workload: &Workload, has_checksum: bool, edited: Vec<String>) -> String {
    let ledger = workload.object.annotation(LEDGER);
    let changed =
        ledger.map_or(edited, |ledger| Vec::from_iter(workload.contents.changed_since(ledger)));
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
