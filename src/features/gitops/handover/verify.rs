//! Checks the first sync without trusting the controller's status or health reports.

use std::collections::HashSet;

use super::Handover;
use super::first_sync::Syncer;
use crate::engine::{Context, Decision, Effect, Wait};
use crate::error::Result;
use crate::features::gitops::codes::{
    GITOPS_LEFT_OUT, GITOPS_NOT_AS_PREDICTED, GITOPS_NOT_TAKEN_OVER,
};
use crate::features::gitops::surprises::surprises;
use crate::model::finding::{Finding, Subject};
use crate::model::object::diff::FieldChange;
use crate::model::object::health::Condition;
use crate::model::object::ownership::Ownership;
use crate::model::object::{ObjectRef, secret};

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
                        let fields = surprises(effect, &live);
                        decision
                            .findings
                            .extend(fields.iter().map(|it| not_as_predicted(target, it)));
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
}

fn not_as_predicted(
    target: &ObjectRef,
    FieldChange { path, before, after }: &FieldChange,
) -> Finding {
    let [before, after] = secret::show(&target.resource, path, [before.as_ref(), after.as_ref()]);
    let cause = format!("{before} -> {after} with the sync, which was not predicted");
    Finding::new(GITOPS_NOT_AS_PREDICTED, target.field(path), cause, REMEDY)
}
