//! Checks the first sync without trusting the controller's status or health reports.

use std::collections::HashSet;

use super::Handover;
use super::first_sync::Syncer;
use crate::engine::{Context, Decision, Effect, Wait};
use crate::error::Result;
use crate::features::gitops::codes::{
    GITOPS_LEFT_OUT, GITOPS_NOT_AS_PREDICTED, GITOPS_NOT_TAKEN_OVER,
};
use crate::model::finding::{Finding, Subject};
use crate::model::object::diff::{FieldChange, diff};
use crate::model::object::health::Condition;
use crate::model::object::ownership::{Ownership, is_controller, owners};
use crate::model::object::secret::{self, LAST_APPLIED};
use crate::model::object::{FieldPath, Object};

/// An object that the controller says it has applied, by kind and name.
pub(super) type Applied = (String, String);

const REMEDY: &str =
    "correct it in Git, and apply again once that has synced; a rollback leaves it";

impl Handover {
    /// Each object must be the controller's, keep its UID, and have changed only as predicted.
    /// Only workloads that restarted are waited for.
    pub(super) async fn verify(
        &self,
        cx: &Context<'_>,
        syncer: &dyn Syncer,
        applied: &[Applied],
        decision: &mut Decision,
    ) -> Result<()> {
        let mut expected = self.expected(cx);
        expected.retain(|effect| effect.after.is_some());
        let tool = self.tool.name();
        // Git may have lost an object since it was predicted.
        let listed: HashSet<_> = applied.iter().map(|(kind, name)| (kind, name)).collect();
        let is_dropped = |it: &mut Effect| {
            !listed.is_empty() && !listed.contains(&(&it.target.resource.kind, &it.target.name))
        };
        for Effect { target, .. } in
            expected.extract_if(.., is_dropped).filter(|it| it.before.is_some())
        {
            let cause = format!("it is part of the component, but {tool} has not applied it");
            let finding = Finding::new(
                GITOPS_LEFT_OUT,
                &target,
                cause,
                "add it in Git, unless that is meant",
            );
            decision.findings.push(if self.release().is_some() {
                finding
            } else {
                finding.into_warning()
            });
        }
        let lives = cx.view.get_all(expected.iter().map(|effect| &effect.target)).await;
        for (effect @ Effect { target, before, .. }, live) in expected.iter().zip(lives) {
            let cause = match live? {
                None => "it is gone".to_owned(),
                Some(live) if before.as_ref().is_some_and(|before| before.uid() != live.uid()) => {
                    "it has been replaced by a new object".to_owned()
                }
                Some(live)
                    if syncer.tracks(target, &live) && Ownership::of(&live).has(self.manager()) =>
                {
                    // Once the earlier owners are gone, nothing shows who has changed a field.
                    if self.hand_fields(cx, target, &live).is_some() {
                        decision.findings.extend(self.surprises(effect, &live));
                    }
                    continue;
                }
                Some(_) => format!("{tool} reports success, but has not taken it over"),
            };
            let remedy = format!("see `kubectl describe {}`, or roll back", self.app.for_kubectl());
            decision.findings.push(Finding::new(GITOPS_NOT_TAKEN_OVER, target, cause, remedy));
        }
        let known: HashSet<_> =
            expected.iter().map(|it| (&it.target.resource.kind, &it.target.name)).collect();
        for (kind, name) in applied.iter().filter(|(kind, name)| !known.contains(&(kind, name))) {
            let subject = Subject::name(format!("{}/{name}", kind.to_lowercase()));
            let cause = format!("{tool} has applied it, and it was not predicted");
            decision.findings.push(Finding::new(GITOPS_NOT_AS_PREDICTED, subject, cause, REMEDY));
        }
        let restarted = expected.iter().filter(|effect| effect.restarts_pods());
        let rollouts = restarted.map(|effect| Wait::new(&effect.target, Condition::Rollout));
        decision.wait_for(cx.view, rollouts).await
    }

    /// Finds the fields that the controller has set or removed against the prediction.
    fn surprises(&self, effect: &Effect, live: &Object) -> Vec<Finding> {
        let Some(predicted) = effect.after.as_ref().filter(|_| effect.before.is_some()) else {
            return Vec::new();
        };
        // A predicted change may have another value, if the chart makes that up.
        let mut foreseen = effect.paths();
        foreseen.push(FieldPath::annotation(LAST_APPLIED));
        let is_surprise = |FieldChange { path, after, .. }: &FieldChange| {
            let is_its_work = match after {
                Some(_) => owners(live, path) == [self.manager()],
                None => owners(predicted, path)
                    .iter()
                    .all(|it| *it == self.manager() || !is_controller(it)),
            };
            is_its_work && !path.is_order() && !foreseen.iter().any(|known| known.overlaps(path))
        };
        let finding = |FieldChange { path, before, after }: FieldChange| {
            let target = &effect.target;
            let [before, after] =
                secret::show(&target.resource, &path, [before.as_ref(), after.as_ref()]);
            let cause = format!("{before} -> {after} with the sync, which was not predicted");
            Finding::new(GITOPS_NOT_AS_PREDICTED, target.field(&path), cause, REMEDY)
        };
        diff(&predicted.content(), &live.content())
            .into_iter()
            .filter(is_surprise)
            .map(finding)
            .collect()
    }
}
