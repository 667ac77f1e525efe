//! Predicts what the controller's first sync will do to the live objects.

use std::collections::HashMap;

use super::memo::attempt_key;
use super::owners::{Inherits, disinherit};
use super::rendering::{Input, Rendering};
use super::{Found, Handover, Tool};
use crate::clients::helm::{Recipe, Release, Rendered};
use crate::clients::k8s::{self, Request};
use crate::engine::{Action, Change, Context, Decision, Effect, Placed, place, replacing};
use crate::error::Result;
use crate::features::gitops::codes::{
    GITOPS_ALREADY_MANAGED, GITOPS_CHART_UNAVAILABLE, GITOPS_FIRST_SYNC, GITOPS_HOOK_REPLACES,
    GITOPS_HOOK_RUNS, GITOPS_LEFT_OUT, GITOPS_LIVE_ONLY, GITOPS_RANDOM_VALUE,
    GITOPS_RENDERS_OTHERWISE,
};
use crate::features::helm::extras;
use crate::model::finding::{Checked, Finding};
use crate::model::object::diff::FieldChange;
use crate::model::object::document::Document;
use crate::model::object::merge::{Prefer, replay};
use crate::model::object::ownership::Ownership;
use crate::model::object::provenance::managing_tool;
use crate::model::object::{FieldPath, Object, ObjectRef, secret};
use crate::support::text::{count, some_of};

pub(super) const HOOK_REMEDY: &str = "check that it is safe to repeat; rollback does not undo it";

/// Describes how a GitOps controller writes objects.
pub(super) trait Syncer {
    /// Returns the request that the controller sends for one object.
    fn request(&self, placed: &Placed<'_>) -> Request;
    /// Returns the labels and annotations that the controller adds.
    fn marks(&self) -> Vec<FieldPath>;
    /// Whether a live object has the controller's labels or annotations.
    fn tracks(&self, target: &ObjectRef, live: &Object) -> bool;
    fn inherits(&self) -> Inherits;
}

pub(super) struct FirstSync<'a> {
    pub cx: &'a Context<'a>,
    pub handover: &'a Handover,
    pub found: &'a Found,
    pub input: &'a Input,
    pub rendering: &'a Rendering,
    pub syncer: &'a dyn Syncer,
}

impl FirstSync<'_> {
    /// Whether this attempt at the step is still to predict the sync of this input.
    pub fn is_due(&self) -> bool {
        let Self { cx, handover, input, .. } = self;
        !cx.view.assumptions().any(|effect| effect.delegated_to().is_some())
            && !handover.predicted.borrow().contains(&attempt_key(cx, input))
    }

    pub async fn place<'d>(
        &self,
        documents: impl IntoIterator<Item = &'d Document>,
        decision: &mut Decision,
    ) -> Result<Vec<Placed<'d>>> {
        place(self.cx.view, Some(self.handover.namespace()), documents, decision).await
    }

    /// Reports what the sync would change, and proposes the writes that have to precede it. When
    /// none is left, it returns the change that journals what the journal does not foresee yet,
    /// with the controller's own `bookkeeping`.
    pub async fn predict(
        &self,
        objects: &[Placed<'_>],
        bookkeeping: Vec<Effect>,
        decision: &mut Decision,
    ) -> Result<Option<Change>> {
        let Self { cx, handover, rendering, syncer, .. } = self;
        for change in k8s::each(objects, |placed| disinherit(cx, syncer.inherits(), placed)).await {
            let change = decision.collect_finding(change)?;
            decision.changes.extend(change.flatten());
        }
        // A preview asks again anyway. A run has to meet each blocker before its first write.
        if decision.has_work() && cx.view.is_preview() {
            return Ok(None);
        }
        decision.findings.extend(self.prediction_caveat());
        let present = &self.present()?;
        let mut effects = Vec::new();
        for reviewed in k8s::each(objects, |placed| self.review(placed, present)).await {
            if let Some((effect, findings)) = decision.collect_finding(reviewed)? {
                effects.push(effect);
                decision.findings.extend(findings);
            }
        }
        effects.extend(self.left_out(objects, present, decision).await?);
        if decision.has_work() {
            return Ok(None);
        }
        handover.predicted.borrow_mut().insert(attempt_key(cx, self.input));
        let expected = handover.expected(cx);
        let known: HashMap<_, _> = expected.iter().map(|it| (&it.target, it)).collect();
        effects.retain(|effect| !known.get(&effect.target).is_some_and(|it| foresees(it, effect)));
        let tool = handover.tool.name();
        let title = format!("note what {tool} will do to {}", count(effects.len(), "object"));
        let effects = effects.into_iter().map(|effect| handover.delegated(&handover.app, effect));
        let change = Change::new(Action::Expect(title), effects.chain(bookkeeping).collect());
        let unverified =
            rendering.unavailable.as_ref().map(|_| "the chart could not be fetched".to_owned());
        Ok((change.touches_cluster() || expected.is_empty())
            .then_some(Change { unverified, ..change }))
    }

    /// Returns the component's objects as the release's record or the export has them.
    fn present(&self) -> Result<Rendered> {
        match self.found {
            Found::Release(deployed) => Rendered::parse(&deployed.contents.manifest),
            Found::Objects(export) => Ok(Rendered::plain(&export.documents)),
        }
    }

    /// Reports the component's objects that the controller would not get, and returns their deletions.
    async fn left_out(
        &self,
        objects: &[Placed<'_>],
        present: &Rendered,
        decision: &mut Decision,
    ) -> Result<Vec<Effect>> {
        let tool = self.handover.tool.name();
        let mut by_name = HashMap::<_, Vec<_>>::new();
        objects.iter().for_each(|it| by_name.entry(&it.target.name).or_default().push(&it.target));
        let is_left_out = |listed: &&Document| {
            !by_name.get(&listed.name).into_iter().flatten().any(|it| listed.is(it))
        };
        let mut deletions = Vec::new();
        for Placed { target, live, .. } in
            self.place(present.objects.iter().filter(is_left_out), decision).await?
        {
            let Some(live) = live else { continue };
            if matches!(self.found, Found::Objects(_)) {
                let cause =
                    format!("it is part of the component, but {tool} would not get it from Git");
                let finding = Finding::new(
                    GITOPS_LEFT_OUT,
                    &target,
                    cause,
                    "add it there, unless that is meant",
                );
                decision.findings.push(finding.into_warning());
                continue;
            }
            let is_deleted = self.handover.tool == Tool::Flux;
            let outcome = if is_deleted { "be deleted" } else { "belong to no one" };
            let cause = format!(
                "the release has it, but {tool} would not render it, so it would {outcome}"
            );
            decision.findings.push(Finding::new(GITOPS_LEFT_OUT, &target, cause, self.remedy()));
            deletions.extend(
                is_deleted.then(|| Effect::new(&target, Some(live), None, self.handover.manager())),
            );
        }
        Ok(deletions)
    }

    fn remedy(&self) -> &'static str {
        match (self.found, self.input) {
            (Found::Release(deployed), Input::Chart(chart))
                if chart.values == deployed.chart.values =>
            {
                "first upgrade the release with values that render what is live"
            }
            (Found::Release(_), _) => {
                "these are not the release's values; make those for Git render what is live, and push them"
            }
            (Found::Objects(_), _) => {
                "make the files say what is live, and push them; or delete the folder, in Git too, to have it written afresh"
            }
        }
    }

    fn prediction_caveat(&self) -> Option<Finding> {
        let Rendering { lookups, unavailable, .. } = self.rendering;
        let subject = self.handover.subject();
        if let Some(error) = unavailable {
            let cause = format!("{}; so the first sync cannot be predicted", error.message);
            let remedy = "check `repo`, `chart` and `version`; a private one needs `helm repo add` or `helm registry login`";
            return Some(Finding::new(GITOPS_CHART_UNAVAILABLE, subject, cause, remedy));
        }
        let cause = format!(
            "the chart uses `lookup`, which finds nothing under Argo CD, in {}",
            some_of(lookups, 3)
        );
        let remedy = "pin in the values whatever depends on it";
        (!lookups.is_empty())
            .then(|| Finding::new(GITOPS_RENDERS_OTHERWISE, subject, cause, remedy))
    }

    async fn review(
        &self,
        placed: &Placed<'_>,
        present: &Rendered,
    ) -> Checked<(Effect, Vec<Finding>)> {
        let Placed { document, target, live } = placed;
        let view = self.cx.view;
        let tool = self.handover.tool.name();
        let earlier = present.object(target).filter(|earlier| earlier.body != document.body);
        let effect = self.effect(placed, earlier).await?;
        let (Some(live), Some(predicted)) = (live, &effect.after) else {
            let cause = format!("it is not there now, and {tool} would create it");
            return Ok((
                effect,
                vec![Finding::new(GITOPS_FIRST_SYNC, target, cause, self.remedy())],
            ));
        };
        let marks = self.syncer.marks();
        let changed = effect.fields().into_iter().filter(|field| !marks.contains(&field.path));
        let mut findings: Vec<_> = changed.map(|field| self.difference(&effect, &field)).collect();
        findings.extend(self.other_keeper(target, live));
        let (source, remedy) = match self.handover.release() {
            Some(_) => ("the chart", "put them in the values"),
            // What the export leaves out is left out on purpose.
            None if earlier.is_none() => return Ok((effect, findings)),
            None => ("its file", "put them there"),
        };
        let body = self.stamped(document.body_for(target));
        if view.is_preview()
            && let Some(cause) =
                extras::live_only(view, target, [live, predicted], (source, body)).await
        {
            let remedy =
                format!("they survive the first sync, but Git will not know of them; {remedy}");
            findings.push(Finding::new(GITOPS_LIVE_ONLY, target, cause, remedy));
        }
        Ok((effect, findings))
    }

    /// `earlier` is the object as the release has it, if that differs from its render.
    async fn effect(&self, placed: &Placed<'_>, earlier: Option<&Document>) -> Checked<Effect> {
        let Placed { document, target, live } = placed;
        let view = self.cx.view;
        let request = self.syncer.request(placed);
        let effect = view.predict(request.clone(), live.as_ref()).await?.effects.swap_remove(0);
        // A client-side upgrade also removes what the stored manifest has and the render lacks.
        let is_three_way = self.handover.tool == Tool::Flux
            && matches!(self.found, Found::Release(it) if it.contents.recipe == Recipe::ClientSide);
        let (true, Some(earlier), Some(live), Some(patched)) =
            (is_three_way, earlier, live, &effect.after)
        else {
            return Ok(effect);
        };
        let [from, to] = [earlier, document].map(|it| self.stamped(it.body_for(target)));
        let merged = replay(&from, &to, &patched.content(), Prefer::Edit).value;
        let upgrade = replacing(&request, live, merged);
        Ok(view.predict(upgrade, Some(live)).await?.effects.swap_remove(0))
    }

    fn stamped(&self, body: serde_json::Value) -> serde_json::Value {
        match self.handover.release() {
            Some(release) => release.stamp(body),
            None => body,
        }
    }

    fn other_keeper(&self, target: &ObjectRef, live: &Object) -> Option<Finding> {
        if self.syncer.tracks(target, live) && managing_tool(live).is_some() {
            return None;
        }
        let release = Release::claiming(live).filter(|_| self.handover.release().is_none());
        let (cause, remedy) = match (managing_tool(live), release) {
            (Some((tool, evidence)), _) => (
                format!("{} keeps it already, going by {evidence}", tool.name()),
                "take it out of there first, without pruning",
            ),
            (None, Some(release)) => (
                format!("it belongs to {release}"),
                "hand that over with `release`, or narrow `objects.selector`",
            ),
            (None, None) => return None,
        };
        Some(Finding::new(GITOPS_ALREADY_MANAGED, target, cause, remedy))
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
        Finding::new(GITOPS_FIRST_SYNC, target.field(path), cause, self.remedy())
    }

    /// Reports the hooks that will run. A hook is deleted and created again each time it runs.
    pub async fn check_hooks<'d>(
        &self,
        hooks: impl IntoIterator<Item = &'d Document>,
        when: &str,
        decision: &mut Decision,
    ) -> Result<()> {
        for Placed { target, live, .. } in self.place(hooks, decision).await? {
            let is_disposable = ["Job", "Pod"].contains(&target.resource.kind.as_str());
            decision.findings.push(if live.is_some() && !is_disposable {
                let cause = format!("it is a hook, so it would be deleted and made again {when}");
                let remedy = "accept if only hooks use it; otherwise first make it an ordinary object, since a rollback does not bring it back";
                Finding::new(GITOPS_HOOK_REPLACES, target, cause, remedy).in_group("hook-objects")
            } else {
                let cause = format!("this hook will run {when}");
                Finding::new(GITOPS_HOOK_RUNS, target, cause, HOOK_REMEDY)
            });
        }
        Ok(())
    }
}

/// Whether a journalled prediction still holds. People may edit or replace an object during a pause.
fn foresees(known: &Effect, now: &Effect) -> bool {
    let identity = |object: &Object| (object.uid().to_owned(), object.content());
    let is_synced = now.before.as_ref().is_some_and(|it| Ownership::of(it).has(&now.writer));
    let paths = known.paths();
    now.paths().iter().all(|path| paths.contains(path))
        && (is_synced || known.before.as_ref().map(identity) == now.before.as_ref().map(identity))
}
