//! Ends a rollback by checking that the restored workloads have healthy pods again.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use tokio::time::Instant;

use super::DEFAULT_TIMEOUT;
use super::unwind::RunRollback;
use crate::engine::codes::ROLLBACK_UNHEALTHY;
use crate::engine::journal::StepOutcome;
use crate::engine::waiting::Waited;
use crate::engine::{Outcome, UndoItem, View, Wait};
use crate::error::{Error, Result};
use crate::model::finding::Finding;
use crate::model::object::health::{Condition, Progress, keeps_old_pods};
use crate::model::object::{FieldPath, ObjectRef};
use crate::support::tally::Count;
use crate::support::text::count;

const HEALTH: &str = "health";

impl RunRollback<'_> {
    /// Waits for the restored workloads that were healthy before the run to be so again.
    pub(super) async fn check_health(&self, outcome: &mut Outcome) -> Vec<Finding> {
        let workloads = self.restored_workloads();
        if workloads.is_empty() || self.locked.halt.is_cancelled() {
            return Vec::new();
        }
        let tally = self.rollback.session.start_step(HEALTH);
        let started = Instant::now();
        let mut left = Vec::new();
        let (view, unready) = self.follow_unready(&workloads).await;
        let progress = tally.of(async { Count::start(workloads.len()) }).await;
        progress.leave(unready.len());
        for workload in &unready {
            // One that may stay as it is gets a look, but no time.
            let is_kept = self.undoer.may_keep(&workload.into());
            let limit =
                if is_kept { Duration::ZERO } else { self.rollback.timeout_or(DEFAULT_TIMEOUT) };
            if let Err(Error { message, hint, .. }) =
                self.await_recovery(&view, workload, started + limit).await
            {
                let mut finding =
                    Finding::new(ROLLBACK_UNHEALTHY, workload, message, hint.unwrap_or_default());
                self.undoer.apply_keep(None, &mut finding);
                left.push(finding);
            }
            progress.add(1);
        }
        let result = match left.iter().filter(|finding| !finding.accepted).count() {
            _ if self.locked.halt.is_cancelled() => StepOutcome::halted(),
            0 => StepOutcome::Done(format!(
                "{} rolled out",
                count(workloads.len() - left.len(), "workload")
            )),
            unhealthy => {
                StepOutcome::Failed(format!("{} not rolled out", count(unhealthy, "workload")))
            }
        };
        self.end_step(HEALTH, result, started, outcome);
        left
    }

    /// Lets restored workloads get their pods before a wave tightens what pods are admitted.
    pub(super) async fn await_pods_before(&self, wave: &[UndoItem]) {
        let may_tighten = |item: &UndoItem| {
            item.effect.before.is_some() && item.effect.target.resource.governs_pods()
        };
        let deadline = Instant::now() + self.rollback.timeout_or(DEFAULT_TIMEOUT);
        if wave.iter().any(may_tighten) {
            let (view, unready) = self.follow_unready(&self.restored_workloads()).await;
            for workload in unready {
                // The check at the end reports one that fails.
                self.await_recovery(&view, &workload, deadline).await.ok();
            }
        }
    }

    /// Returns the workloads that may not be rolled out, and a view that follows them.
    async fn follow_unready(&self, workloads: &[ObjectRef]) -> (View, Vec<ObjectRef>) {
        let view = self.view.following();
        let waits = workloads.iter().map(|workload| Wait::new(workload, Condition::Rollout));
        let unready = match view.unmet(waits).await {
            Ok(unmet) => unmet.into_iter().map(|(wait, _)| wait.target).collect(),
            // Each one's own wait finds out which of them cannot be read.
            Err(_) => workloads.to_vec(),
        };
        view.follow(&unready).await;
        (view, unready)
    }

    fn restored_workloads(&self) -> Vec<ObjectRef> {
        let history = self.rollback.session.history.borrow();
        let changes =
            history.run(self.target.run.id).into_iter().flat_map(|run| run.changes.values());
        let changes: Vec<_> = changes.filter(|change| self.target.includes(&change.step)).collect();
        let mut first = HashMap::new();
        for effect in changes.iter().flat_map(|change| change.effects()) {
            first.entry(&effect.target).or_insert(&effect.before);
        }
        let mut workloads = Vec::new();
        let mut seen = HashSet::new();
        for effect in
            changes.iter().filter(|change| change.undoing).flat_map(|change| change.effects())
        {
            let was_healthy = first[&effect.target].as_ref().is_some_and(|original| {
                !keeps_old_pods(original)
                    && Condition::Rollout.check(Some(original)) == Progress::Met
            });
            let moves_pods =
                effect.paths().iter().any(|path| path.overlaps(&FieldPath::of(["spec"])));
            if effect.target.resource.is_workload()
                && was_healthy
                && moves_pods
                && seen.insert(&effect.target)
            {
                workloads.push(effect.target.clone());
            }
        }
        workloads
    }

    async fn await_recovery(
        &self,
        view: &View,
        workload: &ObjectRef,
        deadline: Instant,
    ) -> Result<Waited> {
        let waits = vec![Wait::new(workload, Condition::Rollout)];
        self.locked.wait(HEALTH, view, waits, deadline).await.map_err(|error| {
            match workload.resource.kind.as_str() {
                "StatefulSet" => error.hint(
                    "a StatefulSet does not replace a pod that never became ready; delete that pod",
                ),
                _ => error,
            }
        })
    }
}
