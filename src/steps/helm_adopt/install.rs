//! Everything up to and including `helm install`.

use std::rc::Rc;
use std::time::SystemTime;

use serde_json::json;

use super::loss::Review;
use super::trials::Trials;
use super::{HelmAdopt, known};
use crate::change::{Action, Change, Effect};
use crate::error::Result;
use crate::finding::{Checked, Code, Finding};
use crate::helm::release::{INPUTS_LABEL, RUN_LABEL};
use crate::helm::{ChartSource, Install, Installation, MANAGER, Recipe, Record, Rendered};
use crate::k8s::{self, Method, Request};
use crate::object::document::Document;
use crate::object::ownership::{Ownership, owners};
use crate::object::{Resource, secret};
use crate::steps::placed::{Placed, place};
use crate::steps::{Context, Decision};
use crate::view::View;

impl HelmAdopt {
    /// `stale` is a record of ours that has to go first.
    pub(super) async fn install(
        &self,
        cx: &Context<'_>,
        stale: Option<&Record>,
    ) -> Checked<Decision> {
        // Helm writes to the cluster as it is, whatever this step has seen of it before.
        let cx = &Context { view: &cx.view.actual(), ..*cx };
        let what = self.installation(cx.shared.helm).await?;
        if let Some(finding) = known::check_values(&what) {
            return Err(finding.into());
        }
        let (rendered, offline) = render(cx, &what).await?;
        let mut decision = Decision::default();
        if let ChartSource::Remote { version: None, .. } = self.source {
            let remedy = format!("add `version: \"{}\"`", what.chart.version);
            let cause = "with no version, each run takes the newest chart";
            decision.findings.push(Finding::new(
                Code::HelmVersionUnpinned,
                &self.release,
                cause,
                remedy,
            ));
        }
        self.lay_foundations(cx, &rendered, &mut decision).await?;
        if decision.has_work() {
            return Ok(decision);
        }

        let trials = Trials {
            helm: cx.shared.helm,
            what: &what,
            capabilities: cx.view.capabilities().await?,
            cache: &self.trials,
        };
        let objects = self.place(cx.view, &rendered.objects, &mut decision).await?;
        for placed in objects.iter().filter(|placed| placed.live.is_none()) {
            if trials.names_at_random(placed.document).await {
                let cause = "the chart names it at random, so the install could be neither shown nor undone";
                decision.findings.push(Finding::new(
                    Code::ObjectInvalid,
                    &placed.target,
                    cause,
                    "fix its name with a value",
                ));
            }
        }
        let (mut hooks, mut nameless_hooks) = (Vec::new(), rendered.nameless_hooks);
        for hook in self.place(cx.view, &rendered.hooks, &mut decision).await? {
            match trials.names_at_random(hook.document).await {
                true => nameless_hooks += 1,
                false => hooks.push(hook),
            }
        }
        let mut change = self.predict(cx, what.clone(), &objects, &hooks, &mut decision).await?;
        if offline {
            change.unverified = Some(
                "the chart was rendered without the cluster, as some kinds are still to come"
                    .into(),
            );
        }
        let done: Vec<_> = cx.own_effects().into_iter().map(|(_, effect)| effect).collect();
        let review =
            Review::new((cx.view, cx.accept), self, trials, &rendered, &change.effects, &done);
        review.report(&mut decision).await?;
        if let Some(record) = stale {
            self.forget(cx, record, &objects, &mut decision).await?;
        }
        self.shield(cx, &objects, &mut decision).await?;
        self.make_room_for_hooks(cx, &hooks, nameless_hooks, &mut decision).await?;
        if !decision.has_work() {
            decision.changes.push(change);
        }
        Ok(decision)
    }

    /// Makes the namespace and the missing CRDs as journalled writes. Helm would overwrite a live
    /// CRD, and could not take a new one back.
    async fn lay_foundations(
        &self,
        cx: &Context<'_>,
        rendered: &Rendered,
        decision: &mut Decision,
    ) -> Result<()> {
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.release.namespace}});
        let documents = [Document::expand(namespace)?.as_slice(), &rendered.definitions].concat();
        let mut targets = Vec::new();
        for Placed { document, target, live } in self.place(cx.view, &documents, decision).await? {
            if live.is_none() {
                let mut body = document.body_for(&target);
                cx.mark_if_bare(&mut body);
                let request = Request::new(Method::Post, &target, body, cx.manager()).lenient();
                let change = decision.despite(cx.view.predict(request, None).await)?;
                decision.changes.extend(change.map(|change| change.part_of(&self.release)));
            } else {
                targets.push(target);
            }
        }
        decision.await_definitions(cx.view, &targets).await
    }

    pub(super) async fn place<'a>(
        &self,
        view: &View,
        documents: &'a [Document],
        decision: &mut Decision,
    ) -> Result<Vec<Placed<'a>>> {
        place(view, Some(&self.release.namespace), documents, decision).await
    }

    /// The install, with a dry run of the very request that Helm will send for each object.
    async fn predict(
        &self,
        cx: &Context<'_>,
        what: Installation,
        objects: &[Placed<'_>],
        hooks: &[Placed<'_>],
        decision: &mut Decision,
    ) -> Result<Change> {
        let recipe = cx.shared.helm.recipe().await?;
        let (mut effects, unverified) =
            self.predict_objects(cx.view, recipe, objects, decision).await?;
        let bodies: Vec<_> =
            objects.iter().map(|placed| placed.document.body_for(&placed.target)).collect();
        let states = effects.iter().filter(|effect| effect.target.resource == Resource::secrets());
        let install = Install {
            labels: vec![
                (RUN_LABEL, cx.shared.run.uid.clone()),
                (INPUTS_LABEL, self.inputs.clone()),
            ],
            force_conflicts: unverified.is_some() || effects.iter().any(takes_fields),
            secrets: states
                .flat_map(|e| e.before.iter().chain(&e.after))
                .flat_map(|o| secret::spellings(o))
                .collect(),
            what,
        };
        let record = Record::foreseen(&install, &bodies, recipe)?;
        effects.insert(0, Effect::new(&self.release.first_record(), None, Some(record.0), MANAGER));
        effects.extend(hooks.iter().map(|Placed { document, target, .. }| {
            Effect::new(target, None, Some(document.body_for(target).into()), MANAGER)
        }));
        let change =
            Change::new(Action::Install(Box::new(install)), effects).part_of(&self.release);
        Ok(Change { unverified, ..change })
    }

    async fn predict_objects(
        &self,
        view: &View,
        recipe: Recipe,
        objects: &[Placed<'_>],
        decision: &mut Decision,
    ) -> Result<(Vec<Effect>, Option<String>)> {
        let (mut effects, mut unverified) = (Vec::new(), None);
        let mut view = view.clone();
        for tier in 0..=Document::LAST_TIER {
            let predict = |Placed { document, target, live }: &'_ Placed<'_>| {
                let body = self.release.stamp(document.body_for(target));
                let (request, live, view) =
                    (recipe.request(target, body, live.is_some()), live.clone(), &view);
                async move { view.predict(request, live.as_ref()).await }
            };
            let known = effects.len();
            for change in
                k8s::each(objects.iter().filter(|placed| placed.document.tier() == tier), predict)
                    .await
            {
                if let Some(change) = decision.despite(change)? {
                    unverified = unverified.or(change.unverified);
                    effects.extend(change.effects);
                }
            }
            view.assume(&effects[known..]);
        }
        Ok((effects, unverified))
    }
}

/// With whether it had to do without the cluster. Helm reads each object for it, one by one.
async fn render(cx: &Context<'_>, what: &Installation) -> Result<(Rc<Rendered>, bool)> {
    if let Some(rendered) = cx.view.recall_render() {
        what.chart.check_unchanged()?;
        return Ok((rendered, false));
    }
    let (began, (rendered, offline)) = (SystemTime::now(), cx.render(what).await?);
    let rendered = Rc::new(rendered);
    if !offline && !what.chart.may_look_up(&what.values)? {
        cx.view.record_render(began, &rendered);
    }
    Ok((rendered, offline))
}

/// Whether server-side apply would meet a conflict. That can be so with no change of value, where a
/// default makes an indivisible field differ from its render.
fn takes_fields(effect: &Effect) -> bool {
    let (Some(before), Some(after)) = (&effect.before, &effect.after) else { return false };
    let owned = Ownership::of(before);
    owned.managers().next().is_none()
        || owned.has_more_than(&Ownership::of(after))
        || effect.fields().iter().any(|field| !owners(before, &field.path).is_empty())
}
