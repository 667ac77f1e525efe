//! Everything up to and including `helm install`.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::SystemTime;

use serde_json::{Value, json};

use super::loss::Review;
use super::predict::Prediction;
use super::prepare::{WriteRound, service_gaps};
use super::trials::Trials;
use super::{HelmAdopt, known};
use crate::clients::helm::{ChartSource, Installation, ReleaseRecord, Rendered};
use crate::clients::k8s::{Method, Request};
use crate::engine::codes::OBJECT_INVALID;
use crate::engine::{
    Change, Context, Decision, Effect, Placed, Reversibility, Verb, View, Wait, place,
};
use crate::error::Result;
use crate::features::helm::codes::HELM_VERSION_UNPINNED;
use crate::model::finding::{Checked, Finding};
use crate::model::object::document::Document;
use crate::model::object::health::Condition;

const HOOKS_LOSS: &str = "the chart's install hooks run pods beside a live component, and what they do cannot be undone; `hooks: false` skips them";

/// What has to be done to running workloads and their Services before the install.
struct Preparation {
    /// The rounds of writes, in order. Only the first is due now.
    rounds: Vec<Vec<Change>>,
    /// The cluster as Helm will find it.
    view: View,
}

impl HelmAdopt {
    /// Decides the next writes of the install. `stale` is our own old record, to be deleted first.
    pub(super) async fn install(
        &self,
        cx: &Context<'_>,
        stale: Option<&ReleaseRecord>,
    ) -> Checked<Decision> {
        // Helm writes to the cluster as it is, whatever this step has seen of it before.
        let cx = &Context { view: &cx.view.actual(), ..*cx };
        let what = self.installation(cx.shared.helm).await?;
        if let Some(finding) = known::check_values(&what) {
            return Err(finding.into());
        }
        let (rendered, offline) = self.render(cx, &what).await?;
        let mut decision = Decision::default();
        if let ChartSource::Remote { version: None, .. } = self.source {
            let remedy = format!("add `version: \"{}\"`", what.chart.version);
            let cause = "with no version, each run takes the newest chart";
            decision.findings.push(Finding::new(
                HELM_VERSION_UNPINNED,
                &self.release,
                cause,
                remedy,
            ));
        }
        self.create_namespace_and_crds(cx, &what, &mut decision).await?;
        if decision.has_work() {
            return Ok(decision);
        }

        let mut objects = self.place(cx.view, &rendered.objects, &mut decision).await?;
        self.finish_detaching(cx, &objects, &mut decision).await?;
        if decision.has_work() {
            return Ok(decision);
        }

        let trials = Trials {
            helm: cx.shared.helm,
            what: &what,
            capabilities: cx.view.capabilities().await?,
            cache: &self.trials,
        };
        for placed in objects.iter().filter(|placed| placed.live.is_none()) {
            if trials.names_at_random(placed.document).await {
                let cause = "the chart names it at random, so the install could be neither shown nor undone";
                decision.findings.push(Finding::new(
                    OBJECT_INVALID,
                    &placed.target,
                    cause,
                    "fix its name with a value",
                ));
            }
        }
        let mut hooks = Vec::new();
        let mut nameless_hooks = rendered.nameless_hooks;
        for hook in self.place(cx.view, &rendered.hooks, &mut decision).await? {
            if trials.names_at_random(hook.document).await {
                nameless_hooks += 1
            } else {
                hooks.push(hook)
            }
        }
        let Preparation { rounds, view } =
            self.preparation(cx, &trials, &mut objects, &mut decision).await?;
        let Prediction { mut install, refused } =
            self.predict((cx, &view), what.clone(), [&objects, &hooks], &mut decision).await?;
        if offline {
            install.unverified = Some(
                "the chart was rendered without the cluster, as some kinds are still to come"
                    .into(),
            );
        }
        let pending: Vec<_> = rounds.iter().flatten().flat_map(|it| it.effects.clone()).collect();
        let effects: Vec<_> = install.effects.iter().chain(&refused).collect();
        let basis = if cx.view.is_preview() { trials.basis(&objects).await? } else { Value::Null };
        let review = Review::new(cx, self, (trials, &rendered), &effects, &pending);
        review.report(cx.shared.suggests_values, &mut decision).await?;
        let runs_hooks = self.hooks && rendered.hooks_run_pods && !review.adopted.is_empty();
        let mut losses = Vec::from_iter(runs_hooks.then(|| HOOKS_LOSS.to_owned()));
        if !rounds.is_empty() {
            let mut judged = [install.clone()];
            view.judge(&mut judged).await?;
            losses.extend(judged[0].reversibility.loss().map(str::to_owned));
        }
        if let Some(record) = stale {
            self.delete_stale_record(cx, record, &objects, &mut decision).await?;
        }
        self.keep_in_other_release(cx, &objects, &mut decision).await?;
        self.make_room_for_hooks(cx, &hooks, nameless_hooks, &mut decision).await?;
        if !decision.has_work() && stale.is_none() {
            decision.wait_for(cx.view, prepared_rollouts(cx, &pending)).await?;
        }
        if !decision.has_work() {
            decision.changes = rounds.into_iter().next().unwrap_or_else(|| vec![install]);
        }
        if cx.view.is_preview() {
            let basis = Some(Rc::new(basis));
            decision.changes.iter_mut().for_each(|change| change.basis.clone_from(&basis));
        }
        // Ask for consent before the first write, so that no pause leaves pods without a workload.
        if !losses.is_empty() {
            for change in &mut decision.changes {
                change.reversibility = Reversibility::Irreversible(losses.join("; "));
            }
        }
        Ok(decision)
    }

    /// Plans the writes before the install, and updates `objects` to how Helm will find them.
    async fn preparation(
        &self,
        cx: &Context<'_>,
        trials: &Trials<'_>,
        objects: &mut [Placed<'_>],
        decision: &mut Decision,
    ) -> Checked<Preparation> {
        let recipe = cx.shared.helm.recipe().await?;
        decision.findings.extend(service_gaps(objects));
        let detachments = self.detachments(cx, recipe, objects, decision).await?;
        let replaced: Vec<_> = detachments.iter().map(|change| &change.effects[0].target).collect();
        let mut preparation = Preparation { rounds: Vec::new(), view: cx.view.clone() };
        for round in [WriteRound::ServiceNumbers, WriteRound::Workloads, WriteRound::ServiceLists] {
            let changes = self
                .prepare((cx, &preparation.view), (round, recipe), (objects, &replaced), decision)
                .await?;
            preparation.add(changes, objects);
        }
        preparation.add(self.configure_first(cx, trials, objects, decision).await?, objects);
        preparation.add(self.label_pods(cx, objects, &replaced).await?, objects);
        preparation.add(detachments.clone(), objects);
        let selectors = self
            .prepare(
                (cx, &preparation.view),
                (WriteRound::Selectors, recipe),
                (objects, &[]),
                decision,
            )
            .await?;
        preparation.add(selectors, objects);
        let successors = self
            .create_autoscaled((cx, &preparation.view), objects, &detachments, decision)
            .await?;
        preparation.add(successors, objects);
        Ok(preparation)
    }

    /// Renders the chart, and says whether that was done without the cluster. A render with the
    /// cluster is slow, because Helm reads each object, one by one.
    async fn render(&self, cx: &Context<'_>, what: &Installation) -> Result<(Rc<Rendered>, bool)> {
        if cx.view.is_preview() {
            // Nothing is written during a preview, so its rounds share one render.
            return self.previewed.get_or_try_init(|| render(cx, what)).await.cloned();
        }
        render(cx, what).await
    }

    /// Returns the CRDs in the chart's `crds/` folders.
    async fn definitions(&self, cx: &Context<'_>, what: &Installation) -> Result<&[Document]> {
        let ask = async || {
            if !what.chart.may_have_definitions()? {
                return Ok(Vec::new());
            }
            match cx.shared.helm.definitions(what, Some(&cx.view.capabilities().await?)).await {
                // Some charts render only if `lookup` can reach the cluster.
                Err(_) if !cx.view.is_read_only() => cx.shared.helm.definitions(what, None).await,
                found => found,
            }
        };
        Ok(self.definitions.get_or_try_init(ask).await?)
    }

    /// Makes the namespace and the missing CRDs as journalled writes. Helm would overwrite a live
    /// CRD, and could not take a new one back.
    async fn create_namespace_and_crds(
        &self,
        cx: &Context<'_>,
        what: &Installation,
        decision: &mut Decision,
    ) -> Result<()> {
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.release.namespace}});
        let documents =
            [Document::expand(namespace)?.as_slice(), self.definitions(cx, what).await?].concat();
        let mut targets = Vec::new();
        for Placed { document, target, live } in self.place(cx.view, &documents, decision).await? {
            if live.is_none() {
                let mut body = document.body_for(&target);
                cx.annotate_if_empty(&mut body);
                let request = Request::new(Method::Post, &target, body, cx.manager()).lenient();
                let change = decision.collect_finding(cx.view.predict(request, None).await)?;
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
}

impl Preparation {
    fn add(&mut self, round: Vec<Change>, objects: &mut [Placed<'_>]) {
        let effects = || round.iter().flat_map(|change| &change.effects);
        self.view.assume(effects());
        let results: HashMap<_, _> = effects().map(|it| (&it.target, &it.after)).collect();
        for placed in objects {
            results.get(&placed.target).inspect(|after| placed.live.clone_from(after));
        }
        self.rounds.extend((!round.is_empty()).then_some(round));
    }
}

/// Returns waits for the pods that are getting new ports, which must finish before anything else.
fn prepared_rollouts(cx: &Context<'_>, pending: &[Effect]) -> Vec<Wait> {
    let is_due_again = |it: &Effect| {
        pending.iter().any(|later| later.target == it.target && later.after.is_some())
    };
    let mut rolling = cx.done_so_far();
    rolling.retain(|it| {
        it.writer == cx.manager()
            && it.verb() == Verb::Update
            && it.restarts_pods()
            && !is_due_again(it)
    });
    let detached = cx.deletions(rolling.iter().map(|effect| &effect.target));
    let attached = rolling.iter().filter(|effect| !detached.contains_key(&effect.target));
    attached.map(|effect| Wait::new(&effect.target, Condition::Rollout)).collect()
}

async fn render(cx: &Context<'_>, what: &Installation) -> Result<(Rc<Rendered>, bool)> {
    if let Some(rendered) = cx.view.recall_render() {
        what.chart.check_unchanged()?;
        return Ok((rendered, false));
    }
    let began = SystemTime::now();
    let (rendered, offline) = cx.render(what).await?;
    let rendered = Rc::new(rendered);
    if !offline && !what.chart.may_look_up(&what.values)? {
        cx.view.record_render(began, &rendered);
    }
    Ok((rendered, offline))
}
