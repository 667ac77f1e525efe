//! Predicts what the controller's first sync will do to the live objects, and verifies it.

use super::deployed::{DeployedRelease, Rendering};
use super::{Handover, Tool};
use crate::clients::helm::Rendered;
use crate::clients::k8s::{self, Request};
use crate::engine::{Action, Change, Context, Decision, Effect, Placed, Purpose, Wait, place};
use crate::error::Result;
use crate::features::gitops::codes::{
    GITOPS_ALREADY_MANAGED, GITOPS_CHART_UNAVAILABLE, GITOPS_FIRST_SYNC, GITOPS_HOOK_REPLACES,
    GITOPS_HOOK_RUNS, GITOPS_LEFT_OUT, GITOPS_LIVE_ONLY, GITOPS_NOT_TAKEN_OVER,
    GITOPS_RANDOM_VALUE, GITOPS_RENDERS_OTHERWISE,
};
use crate::features::gitops::kinds;
use crate::features::helm::extras;
use crate::model::finding::{Checked, Finding};
use crate::model::object::diff::FieldChange;
use crate::model::object::document::Document;
use crate::model::object::health::Condition;
use crate::model::object::ownership::Ownership;
use crate::model::object::provenance::managing_tool;
use crate::model::object::{FieldPath, Object, ObjectRef, secret};
use crate::support::text::{count, some_of};

/// Describes how a GitOps controller writes objects.
pub(super) trait Syncer {
    /// Returns the request that the controller sends for one object.
    fn request(&self, placed: &Placed<'_>) -> Request;
    /// Returns the labels and annotations that the controller adds.
    fn marks(&self) -> Vec<FieldPath>;
    /// Whether a live object has the controller's labels or annotations.
    fn tracks(&self, target: &ObjectRef, live: &Object) -> bool;
}

pub(super) struct FirstSync<'a> {
    pub cx: &'a Context<'a>,
    pub handover: &'a Handover,
    pub deployed: &'a DeployedRelease,
    pub rendering: &'a Rendering,
    pub syncer: &'a dyn Syncer,
}

impl FirstSync<'_> {
    /// Reports what the sync would change, and returns the change that journals it.
    pub async fn predict(&self, objects: &[Placed<'_>], decision: &mut Decision) -> Result<Change> {
        let Self { cx, handover, rendering, .. } = self;
        let tool = handover.tool.name();
        decision.findings.extend(self.prediction_caveat());
        let mut effects = Vec::new();
        for reviewed in k8s::each(objects, |placed| self.review(placed)).await {
            if let Some((effect, findings)) = decision.collect_finding(reviewed)? {
                effects.push(effect);
                decision.findings.extend(findings);
            }
        }
        let listed = Rendered::parse(&self.deployed.contents.manifest)?.objects;
        let left_out =
            listed.iter().filter(|listed| !objects.iter().any(|placed| listed.is(&placed.target)));
        for Placed { target, live, .. } in
            place(cx.view, Some(&handover.release.namespace), left_out, decision).await?
        {
            let Some(live) = live else { continue };
            let is_deleted = handover.tool == Tool::Flux;
            let outcome = if is_deleted { "be deleted" } else { "belong to no one" };
            let cause = format!(
                "the release has it, but {tool} would not render it, so it would {outcome}"
            );
            decision.findings.push(Finding::new(GITOPS_LEFT_OUT, &target, cause, PIN_REMEDY));
            effects.extend(
                is_deleted.then(|| Effect::new(&target, Some(live), None, handover.tool.manager())),
            );
        }
        let title = format!("note what {tool} will do to {}", count(effects.len(), "object"));
        let change = Change::new(Action::Expect(title), handover.delegated(effects));
        let unverified =
            rendering.unavailable.as_ref().map(|_| "the chart could not be fetched".to_owned());
        Ok(Change { unverified, ..change })
    }

    fn prediction_caveat(&self) -> Option<Finding> {
        let Rendering { unpredictable, unavailable, .. } = self.rendering;
        let release = &self.handover.release;
        if let Some(error) = unavailable {
            let cause = format!("{}; so the first sync cannot be predicted", error.message);
            let remedy = "check `repo`, `chart` and `version`, and that Helm can log in from here";
            return Some(Finding::new(GITOPS_CHART_UNAVAILABLE, release, cause, remedy));
        }
        if unpredictable.is_empty() {
            return None;
        }
        let reason = match self.handover.tool {
            Tool::ArgoCd => "`lookup`, which finds nothing under Argo CD",
            Tool::Flux => "the release's revision, which the handover raises",
        };
        let cause = format!("the chart uses {reason}, in {}", some_of(unpredictable, 3));
        Some(Finding::new(GITOPS_RENDERS_OTHERWISE, release, cause, PIN_REMEDY))
    }

    async fn review(&self, placed: &Placed<'_>) -> Checked<(Effect, Vec<Finding>)> {
        let Placed { target, live, .. } = placed;
        let tool = self.handover.tool.name();
        let request = self.syncer.request(placed);
        let body = self.handover.release.stamp(placed.document.body_for(target));
        let mut change = self.cx.view.predict(request, live.as_ref()).await?;
        let effect = change.effects.swap_remove(0);
        let (Some(live), Some(predicted)) = (live, &effect.after) else {
            let cause = format!("it is not there now, and {tool} would create it");
            return Ok((effect, vec![Finding::new(GITOPS_FIRST_SYNC, target, cause, PIN_REMEDY)]));
        };
        let marks = self.syncer.marks();
        let changed = effect.fields().into_iter().filter(|field| !marks.contains(&field.path));
        let mut findings: Vec<_> = changed.map(|field| self.difference(&effect, &field)).collect();
        if let Some((managing_tool, evidence)) =
            managing_tool(live).filter(|_| !self.syncer.tracks(target, live))
        {
            let cause = format!("{} keeps it already, going by {evidence}", managing_tool.name());
            let remedy = "take it out of there first, without pruning";
            findings.push(Finding::new(GITOPS_ALREADY_MANAGED, target, cause, remedy));
        }
        if self.cx.view.is_preview()
            && let Some(cause) =
                extras::live_only(self.cx.view, target, [live, predicted], body).await
        {
            let remedy = "they survive the first sync, but Git will not know of them; put them in the values";
            findings.push(Finding::new(GITOPS_LIVE_ONLY, target, cause, remedy));
        }
        Ok((effect, findings))
    }

    fn difference(
        &self,
        effect: &Effect,
        FieldChange { path, before, after }: &FieldChange,
    ) -> Finding {
        let target = &effect.target;
        let tool = self.handover.tool;
        if self.rendering.volatile.includes(target, path) {
            let cause =
                format!("the chart makes up a new value each time that {} renders it", tool.name());
            let remedy = match tool {
                Tool::ArgoCd => {
                    "pin it in the release's values, or list it in the step's `ignoreDifferences`"
                }
                Tool::Flux => "pin it in the release's values",
            };
            return Finding::new(GITOPS_RANDOM_VALUE, target.field(path), cause, remedy);
        }
        let [before, after] =
            secret::show(&target.resource, path, [before, after].map(Option::as_ref));
        let restarts = path.is_under(&["spec", "template"]) && effect.restarts_pods();
        let cause = format!(
            "{before} -> {after}{}",
            if restarts { ", which restarts its pods" } else { "" }
        );
        Finding::new(GITOPS_FIRST_SYNC, target.field(path), cause, PIN_REMEDY)
    }

    /// Reports the hooks that will run. A hook is deleted and created again each time it runs.
    pub async fn check_hooks<'d>(
        &self,
        hooks: impl IntoIterator<Item = &'d Document>,
        when: &str,
        decision: &mut Decision,
    ) -> Result<()> {
        let nameless = self.rendering.rendered.nameless_hooks;
        let release = &self.handover.release;
        if nameless > 0 && self.handover.tool == Tool::ArgoCd {
            let cause =
                format!("{} with a generated name will run {when}", count(nameless, "hook"));
            decision.findings.push(Finding::new(GITOPS_HOOK_RUNS, release, cause, HOOK_REMEDY));
        }
        for Placed { target, live, .. } in
            place(self.cx.view, Some(&self.handover.release.namespace), hooks, decision).await?
        {
            let is_disposable = ["Job", "Pod"].contains(&target.resource.kind.as_str());
            decision.findings.push(if live.is_some() && !is_disposable {
                let cause = format!("it is a hook, so it would be deleted and made again {when}");
                let remedy = "upgrade to a chart or to values in which it is an ordinary object";
                Finding::new(GITOPS_HOOK_REPLACES, target, cause, remedy)
            } else {
                Finding::new(
                    GITOPS_HOOK_RUNS,
                    target,
                    format!("this hook will run {when}"),
                    HOOK_REMEDY,
                )
            });
        }
        Ok(())
    }
}

const HOOK_REMEDY: &str = "check that it is safe to repeat; rollback does not undo it";
const PIN_REMEDY: &str = "first upgrade the release with values that render what is live";

impl Handover {
    pub(super) fn delegated(&self, effects: Vec<Effect>) -> Vec<Effect> {
        effects
            .into_iter()
            .map(|effect| Effect { purpose: Purpose::Delegated(self.app.clone()), ..effect })
            .collect()
    }

    /// Returns the predictions that this run has journalled, except release records and HelmCharts.
    pub(super) fn expected(&self, cx: &Context<'_>) -> Vec<Effect> {
        let mut effects = cx.done_so_far();
        effects.retain(|effect| {
            let is_bookkeeping =
                effect.is_release_record() || effect.target.resource == kinds::helm_charts();
            effect.delegated_to() == Some(&self.app) && !is_bookkeeping
        });
        effects
    }

    /// Checks the sync without trusting the controller's status or health reports. Each object must
    /// be managed by the controller and keep its UID. Only workloads that restarted are waited for.
    pub(super) async fn verify(
        &self,
        cx: &Context<'_>,
        syncer: &dyn Syncer,
        decision: &mut Decision,
    ) -> Result<()> {
        let mut expected = self.expected(cx);
        expected.retain(|effect| effect.after.is_some());
        let lives = cx.view.get_all(expected.iter().map(|effect| &effect.target)).await;
        for (Effect { target, before, .. }, live) in expected.iter().zip(lives) {
            let cause = match live? {
                None => "it is gone".to_owned(),
                Some(live) if before.as_ref().is_some_and(|before| before.uid() != live.uid()) => {
                    "it has been replaced by a new object".to_owned()
                }
                Some(live)
                    if syncer.tracks(target, &live)
                        && Ownership::of(&live).has(self.tool.manager()) =>
                {
                    continue;
                }
                Some(_) => {
                    format!("{} reports success, but has not taken it over", self.tool.name())
                }
            };
            let remedy = format!("see `kubectl describe {}`, or roll back", self.app.for_kubectl());
            decision.findings.push(Finding::new(GITOPS_NOT_TAKEN_OVER, target, cause, remedy));
        }
        let restarted = expected.iter().filter(|effect| effect.restarts_pods());
        decision
            .wait_for(
                cx.view,
                restarted.map(|effect| Wait::new(&effect.target, Condition::Rollout)),
            )
            .await
    }
}
