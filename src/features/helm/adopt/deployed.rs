//! Checks and completes the release after the install, without trusting Helm's report of success.

use std::collections::HashSet;

use super::HelmAdopt;
use super::leftovers::Leftovers;
use crate::clients::helm::{MANAGER, Recipe, ReleaseRecord, Rendered};
use crate::clients::k8s;
use crate::engine::{Change, Context, Decision, Effect, Placed, Verb, Wait};
use crate::model::finding::Checked;
use crate::model::object::FieldPath;
use crate::model::object::health::{Condition, keeps_old_pods};
use crate::model::object::ownership::{Ownership, is_controller, owners};
use crate::support::text::count;

impl HelmAdopt {
    pub(super) async fn keep_deployed(
        &self,
        cx: &Context<'_>,
        record: &ReleaseRecord,
    ) -> Checked<Decision> {
        let contents = record.contents()?;
        let documents = Rendered::parse(&contents.manifest)?.objects;
        let summary =
            format!("{} is deployed, with {}", self.release, count(documents.len(), "object"));
        let mut decision = Decision::done(summary);
        let objects = self.place(cx.view, &documents, &mut decision).await?;

        // In a preview of the install, the objects are the prediction itself.
        if !cx.view.is_foreseen(&self.release.first_record()) {
            for repair in
                k8s::each(&objects, |placed| self.repair(cx, contents.recipe, placed)).await
            {
                let repair = decision.collect_finding(repair)?.flatten();
                decision.changes.extend(repair.map(|change| change.part_of(&self.release)));
            }
        }
        if decision.has_work() {
            return Ok(decision);
        }
        let installed_now = record.installed_by() == Some(&cx.shared.run.uid);
        if installed_now {
            let is_data =
                |path: &FieldPath| path.is_under(&["data"]) || path.is_under(&["binaryData"]);
            let is_ours = |it: &Effect| {
                it.writer == cx.manager()
                    && (it.verb() == Verb::Create || it.paths().iter().any(is_data))
            };
            let made: HashSet<_> =
                cx.done_so_far().into_iter().filter(is_ours).map(|it| it.target).collect();
            let transfer_ownership =
                |it: &Placed<'_>| self.transfer_ownership(cx, it, made.contains(&it.target));
            decision.changes.extend(objects.iter().filter_map(transfer_ownership));
        }
        let waits = self.wait || self.leftovers == Leftovers::Delete;
        if waits && !decision.has_work() && (installed_now || !cx.own_effects().is_empty()) {
            let rolls = |placed: &&Placed<'_>| {
                placed.target.resource.is_workload()
                    && placed.live.as_ref().is_some_and(|live| !keeps_old_pods(live))
            };
            let rollouts = objects
                .iter()
                .filter(rolls)
                .map(|placed| Wait::new(&placed.target, Condition::Rollout));
            decision.wait_for(cx.view, rollouts).await?;
        }
        if !decision.has_work() {
            self.settle_leftovers(cx, &objects, &mut decision).await?;
        }
        Ok(decision)
    }

    /// Returns the write that makes an object match the release, or `None` if it already does.
    async fn repair(
        &self,
        cx: &Context<'_>,
        recipe: Recipe,
        placed: &Placed<'_>,
    ) -> Checked<Option<Change>> {
        let Placed { document, target, live } = placed;
        if live.is_none() && matches!(target.resource.kind.as_str(), "Job" | "Pod") {
            // These are cleaned up when they finish, and making them again would run them again.
            return Ok(None);
        }
        let mut body = self.release.stamp(document.body_for(target));
        let propose =
            |body| cx.view.propose(recipe.request(target, body, live.as_ref()), live.as_ref());
        let change = propose(body.clone()).await?;
        let (Some(change), Some(live)) = (&change, live) else { return Ok(change) };
        // What a controller has set since, such as replicas or a CA bundle, is not drift.
        for field in change.effects.iter().flat_map(|effect| effect.fields()) {
            if owners(live, &field.path).into_iter().any(is_controller) {
                field.path.copy(live, &mut body);
            }
        }
        propose(body).await
    }

    /// Leaves Helm as the owner of the fields. Whoever installed by hand co-owns each field that
    /// Helm found equal, and so does this step if it `has_made` the object or written its data.
    /// The first `helm upgrade` to change such a field would fail with a conflict.
    fn transfer_ownership(
        &self,
        cx: &Context<'_>,
        placed: &Placed<'_>,
        has_made: bool,
    ) -> Option<Change> {
        let live = placed.live.as_ref().filter(|_| !cx.view.is_rewound(&placed.target))?;
        let owners = Ownership::of(live).handed_to(MANAGER);
        let owners = if has_made { owners.without(cx.manager()) } else { owners };
        let change = Change::ownership(&placed.target, live, &owners, cx.manager())?;
        Some(change.part_of(&self.release))
    }
}
