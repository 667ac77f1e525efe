//! Writes that have to come before the install, each journalled so that it can be undone.

use serde_json::json;

use super::HelmAdopt;
use super::loss::taken_from;
use crate::clients::helm::recipe::KEEP;
use crate::clients::helm::{ReleaseRecord, Rendered};
use crate::engine::{Change, Context, Decision, Placed, Reversibility, Wait};
use crate::features::helm::codes::{
    HELM_HOOK_REPLACES, HELM_HOOK_RUNS, HELM_ORPHANED, HELM_WOULD_DELETE,
};
use crate::model::finding::{Checked, Finding};
use crate::model::object::{Object, ObjectRef, text};
use crate::support::text::{count, some_of};

impl HelmAdopt {
    /// Deletes only the release record, which makes Helm forget the release but keeps its objects.
    pub(super) async fn delete_stale_record(
        &self,
        cx: &Context<'_>,
        record: &ReleaseRecord,
        objects: &[Placed<'_>],
        decision: &mut Decision,
    ) -> Checked<()> {
        decision
            .changes
            .push(self.delete(cx, &self.release.first_record(), &record.0, true).await?);
        let earlier = Rendered::parse(&record.contents()?.manifest)?.objects;
        for Placed { target, live, .. } in
            self.place(cx.view, &earlier, &mut Decision::default()).await?
        {
            if live.is_some() && objects.iter().all(|placed| placed.target != target) {
                let cause = "the earlier install had it and this one does not, so it stays outside the release";
                decision.findings.push(Finding::new(
                    HELM_ORPHANED,
                    target,
                    cause,
                    "remove it with a `delete` step",
                ));
            }
        }
        Ok(())
    }

    /// Adds Helm's `keep` policy to objects of another release, whose upgrade would delete them.
    pub(super) async fn keep_in_other_release(
        &self,
        cx: &Context<'_>,
        objects: &[Placed<'_>],
        decision: &mut Decision,
    ) -> Checked<()> {
        for Placed { target, live, .. } in objects {
            if let Some(live) = live
                && taken_from(cx.view, live, &self.release).await?.is_some()
            {
                let body = json!({"metadata": {"annotations": {KEEP: "keep"}}});
                let change = cx.view.propose_merge(target, live, body, cx.manager()).await?;
                decision.changes.extend(change.map(|change| change.part_of(&self.release)));
            }
        }
        Ok(())
    }

    /// Deletes live objects that have a hook's name. Helm would too, but here a copy is kept.
    pub(super) async fn make_room_for_hooks(
        &self,
        cx: &Context<'_>,
        hooks: &[Placed<'_>],
        nameless: usize,
        decision: &mut Decision,
    ) -> Checked<()> {
        let made = cx.own_effects();
        for Placed { target, live, document } in hooks {
            let Some(live) = live else { continue };
            let ours = made.iter().any(|(_, effect)| {
                effect.after.as_ref().is_some_and(|made| made.uid() == live.uid())
            });
            let loss = cx
                .view
                .lost_by_deleting(target, live)?
                .filter(|_| !ours && target.resource.kind != "Job");
            if live.is_terminating() {
                decision.wait_for(cx.view, [Wait::gone(target, live)]).await?;
            } else if let Some(loss) = loss {
                let cause = format!(
                    "the chart has an install hook of this name, and to replace it is to lose it: {loss}"
                );
                decision
                    .findings
                    .push(Finding::new(HELM_WOULD_DELETE, target, cause, SKIP_HOOKS).into_final());
            } else {
                decision.changes.push(self.delete(cx, target, live, ours).await?);
                let policy =
                    text(&document.body["metadata"]["annotations"]["helm.sh/hook-delete-policy"]);
                let (code, outcome) = if policy.contains("hook-succeeded") {
                    (HELM_WOULD_DELETE, "deleted for good")
                } else {
                    (HELM_HOOK_REPLACES, "deleted and made again")
                };
                let cause = format!(
                    "the chart has an install hook of this name, so the live object would be {outcome}"
                );
                decision
                    .findings
                    .extend((!ours).then(|| Finding::new(code, target, cause, SKIP_HOOKS)));
            }
        }
        if hooks.len() + nameless > 0 {
            let unknown = (nameless > 0)
                .then(|| format!("{nameless} with a generated name (which rollback leaves)"));
            let names = unknown.into_iter().chain(hooks.iter().map(|hook| hook.target.to_string()));
            let cause = format!(
                "the install runs {}: {}",
                count(hooks.len() + nameless, "hook"),
                some_of(names, 4)
            );
            let remedy = "rollback removes their objects but not what their pods did; `hooks: false` skips them";
            decision.findings.push(Finding::new(HELM_HOOK_RUNS, &self.release, cause, remedy));
        }
        Ok(())
    }

    async fn delete(
        &self,
        cx: &Context<'_>,
        target: &ObjectRef,
        object: &Object,
        ours: bool,
    ) -> Checked<Change> {
        let change = cx.view.propose_delete(target, object, cx.manager()).await?;
        let reversibility =
            if ours { Reversibility::Reversible } else { change.reversibility.clone() };
        Ok(Change { reversibility, is_cleanup: ours, ..change.part_of(&self.release) })
    }
}

const SKIP_HOOKS: &str = "set `hooks: false`";
