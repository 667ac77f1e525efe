//! `configRollout`: restarts the pods whose ConfigMaps or Secrets have changed, and only those.

mod checks;
mod checksum;
pub mod codes;
mod need;
mod queue;
mod stale_pods;
#[cfg(test)]
mod tests;
mod undo;
mod workload;

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::rc::Rc;

use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;

use super::objects::codes::PATCH_IGNORED;
use crate::clients::k8s::{self, Query, Right};
use crate::engine::codes::{OBJECT_INVALID, OBJECT_MISSING};
use crate::engine::{
    Change, Compile, CompileContext, Context, Decision, Feature, Role, Step, StepKind, Wait,
};
use crate::error::{Error, Result};
use crate::model::finding::{Checked, Finding};
use crate::model::object::health::{Condition, Progress, keeps_old_pods};
use crate::model::object::selection::workload_kinds;
use crate::model::object::{FieldPath, Name, Object, ObjectRef, Resource, Selector};
use crate::support::text::count;
use codes::CONFIG_NONE;
use k8s_openapi::api::apps::v1::ReplicaSet;
use need::PendingPatch;
use queue::Queue;
use workload::Workload;

pub const FEATURE: Feature = Feature {
    steps: &[StepKind::of::<Spec>("configRollout", Role::Other)],
    findings: codes::ALL,
    undo: |history| Box::new(undo::ConfigUndo::new(history)),
    ..Feature::EMPTY
};

/// Puts a checksum of each workload's ConfigMaps and Secrets in its pod template.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Spec {
    namespace: Name,
    /// Each as `deployment/NAME`, `statefulset/NAME` or `daemonset/NAME`.
    #[serde(default)]
    workloads: Vec<String>,
    /// The labels of the Deployments, StatefulSets and DaemonSets.
    selector: Option<Selector>,
    /// The pod template annotation that holds the checksum.
    #[serde(default = "default_annotation")]
    annotation: String,
    /// Record a workload's first checksum without restarting it.
    #[serde(default)]
    baseline: bool,
    /// Restart once in each run, even if nothing has changed.
    #[serde(default)]
    restart: bool,
    /// How many workloads roll at the same time. The default is 3.
    at_once: Option<NonZeroUsize>,
}

fn default_annotation() -> String {
    "checksum/migrate".to_owned()
}

const AT_ONCE: usize = 3;

impl Compile for Spec {
    fn compile(self, cx: &CompileContext<'_>) -> Result<Box<dyn Step>> {
        if self.workloads.is_empty() == self.selector.is_none() {
            let hint =
                "`workloads` names them, as in `[deployment/app]`; `selector` takes them by label";
            return Err(cx.error(
                "selector",
                "give exactly one of `workloads` and `selector`",
                hint,
            ));
        }
        for (typed, node) in self.workloads.iter().zip(cx.field("workloads").items()) {
            let is_named =
                |(kind, name): (&str, &str)| !kind.is_empty() && name.parse::<Name>().is_ok();
            if !typed.split_once('/').is_some_and(is_named) {
                let error = Error::new(format!("`{typed}` is not a kind and a name"));
                return Err(cx.error_at(node, error.hint("write it as `deployment/NAME`")));
            }
        }
        if self.baseline && self.restart {
            let message = "`baseline` avoids a restart, and `restart` asks for one";
            return Err(cx.error("restart", message, "give one of them"));
        }
        let is_legal = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
        if self.annotation.is_empty() || !self.annotation.chars().all(is_legal) {
            let message = format!("`{}` is not an annotation key", self.annotation);
            return Err(cx.error("annotation", message, "write one such as `checksum/config`"));
        }
        Ok(Box::new(self))
    }
}

#[async_trait(?Send)]
impl Step for Spec {
    async fn decide(&self, cx: &Context<'_>) -> Checked<Decision> {
        if let Some(decision) = self.carry_on(cx).await? {
            return Ok(decision);
        }
        // The step begins and ends with a look at every workload, which no watch stands in for.
        let mut decision = Decision::default();
        let found = self.find(cx, &mut decision).await?;
        let workloads = Workload::read_all(cx.view, found).await?;
        let started = cx.done_so_far().into_iter().map(|effect| effect.target).collect();
        let put_off = self.decide_on(cx, &workloads, &started, &mut decision).await?;
        if !put_off.is_empty() && !cx.view.is_preview() {
            let mut queue = Queue::new(cx.view, &workloads, started);
            queue.advance(&mut decision, put_off);
            queue.follow().await;
            cx.attempt.keep(queue);
        }
        Ok(decision)
    }

    /// Lists the write rights too: a preview may try no write, and a later run may need to.
    fn rights(&self) -> Vec<Right> {
        let on_all =
            |verb, resource: &Resource| Right::on_all(verb, resource, Some(&self.namespace));
        let writes = workload_kinds().map(|kind| {
            ["get", "list", "watch", "patch", "update"].map(|verb| on_all(verb, &kind))
        });
        writes
            .into_iter()
            .flatten()
            .chain([
                on_all("list", &Resource::pods()),
                on_all("create", &Resource::pods()),
                on_all("create", &Resource::pods()).within("eviction"),
                on_all("get", &Resource::of::<ReplicaSet>()),
            ])
            .collect()
    }

    fn is_per_run(&self) -> bool {
        self.restart
    }
}

impl Spec {
    fn at_once(&self) -> usize {
        self.at_once.map_or(AT_ONCE, NonZeroUsize::get)
    }

    /// Decides on the workloads that come next, if an earlier round has left some.
    async fn carry_on(&self, cx: &Context<'_>) -> Checked<Option<Decision>> {
        let Some(mut queue) = cx.attempt.take::<Queue>() else { return Ok(None) };
        while !queue.is_empty()
            && let Some(workloads) =
                queue.next_round(cx, self.at_once(), self.selector.as_ref()).await?
        {
            let mut decision = Decision::default();
            let round = Context { view: &queue.view, ..*cx };
            let put_off = self.decide_on(&round, &workloads, &queue.started, &mut decision).await?;
            queue.advance(&mut decision, put_off);
            if decision.has_work() {
                cx.attempt.keep(queue);
                return Ok(Some(decision));
            }
        }
        Ok(None)
    }

    /// Adds the next changes or waits for these workloads. Returns those that have to come later.
    async fn decide_on(
        &self,
        cx: &Context<'_>,
        workloads: &[Workload],
        started: &HashSet<ObjectRef>,
        decision: &mut Decision,
    ) -> Checked<Vec<ObjectRef>> {
        let mut due = Vec::new();
        let mut rolling = Vec::new();
        let mut kept = 0;
        for workload in workloads {
            self.note_inputs(workload, decision);
            let keeps_pods = checks::keeps_pods(workload)?;
            if let Some(need) = self.need(cx, workload, &mut decision.findings)? {
                if need.rolls {
                    decision.findings.extend(keeps_pods);
                    decision.findings.extend(checks::already_failing(cx.view, workload).await?);
                    decision
                        .findings
                        .extend(checks::annotation_conflict(workload, &self.checksum_field()));
                }
                due.push((workload, need));
            } else if self.is_stamped(workload) {
                if let Some(finding) = keeps_pods
                    && checks::has_old_pods(workload)
                {
                    kept += 1;
                    decision.findings.push(finding.into_warning());
                }
                if !keeps_old_pods(&workload.object) && workload.progress() != Progress::Met {
                    rolling.push(Wait::new(&workload.target, Condition::Rollout));
                }
            }
        }
        decision.summary = summary(workloads.len(), kept);

        // Start no more rollouts until those that this run started have finished.
        rolling.retain(|wait| due.is_empty() || started.contains(&wait.target));
        decision.wait_for(cx.view, rolling).await?;
        // A workload that failed before goes first, so that a second failure does not spread.
        due.sort_by_key(|(workload, _)| !started.contains(&workload.target));
        let mut restarts = 0;
        let (now, later): (Vec<_>, Vec<_>) = due.into_iter().partition(|(_, need)| {
            restarts += usize::from(need.rolls);
            // Baselines have no limit, and a preview shows all restarts at once.
            decision.waits.is_empty()
                && (!need.rolls || restarts <= self.at_once() || cx.view.is_preview())
        });
        self.propose(cx, now, decision).await?;
        Ok(later.into_iter().map(|(workload, _)| workload.target.clone()).collect())
    }

    fn checksum_field(&self) -> FieldPath {
        FieldPath::of(["spec", "template", "metadata", "annotations", &self.annotation])
    }

    /// Whether this step manages the pod template, and so the rollout. With a baseline it does not.
    fn is_stamped(&self, workload: &Workload) -> bool {
        self.restart || workload.template_annotation(&self.annotation).is_some()
    }

    async fn find(
        &self,
        cx: &Context<'_>,
        decision: &mut Decision,
    ) -> Checked<Vec<(ObjectRef, Object)>> {
        let mut found = Vec::new();
        if let Some(selector) = &self.selector {
            for kind in workload_kinds() {
                let query = Query::new(&kind, Some(&self.namespace));
                let query = query.selecting(selector.clone());
                let objects = cx
                    .view
                    .list(&query)
                    .await?
                    .into_iter()
                    .filter(|object| !object.is_terminating());
                found.extend(objects.map(|object| (query.resource.reference(&object), object)));
            }
            if found.is_empty() {
                let subject = Resource::namespaces().named(None, &self.namespace);
                let cause =
                    format!("no Deployment, StatefulSet or DaemonSet in it matches {selector}");
                let remedy = "the selector is for the workload's own labels, not its pods'";
                return Err(Finding::new(OBJECT_MISSING, subject, cause, remedy).into());
            }
        }
        let mut targets = Vec::new();
        let mut seen = HashSet::new();
        for typed in &self.workloads {
            let target = decision.collect_finding(self.locate(cx, typed).await)?;
            targets.extend(target.filter(|target| seen.insert(target.clone())));
        }
        for (target, object) in targets.iter().zip(cx.view.get_all(&targets).await) {
            let remedy = "correct the name, or make this step need the one that creates it";
            match object? {
                Some(object) => found.push((target.clone(), object)),
                None => decision.findings.push(Finding::new(
                    OBJECT_MISSING,
                    target,
                    "it does not exist",
                    remedy,
                )),
            }
        }
        Ok(found)
    }

    async fn locate(&self, cx: &Context<'_>, typed: &str) -> Checked<ObjectRef> {
        let (kind, name) = typed.split_once('/').unwrap_or_default();
        let target = cx.view.find(kind, Some(&self.namespace), name).await?;
        if !target.resource.is_workload() {
            let cause = "only Deployments, StatefulSets and DaemonSets roll out";
            return Err(Finding::new(OBJECT_INVALID, target, cause, "leave it out").into());
        }
        Ok(target)
    }

    fn note_inputs(&self, workload: &Workload, decision: &mut Decision) {
        decision.findings.extend(workload.missing_config.iter().cloned());
        // If an unordered step changed one of these, the checksum could be out of date.
        for source in &workload.sources {
            decision.claim(source, vec![FieldPath::of(["data"]), FieldPath::of(["binaryData"])]);
        }
        if workload.sources.is_empty() && self.selector.is_none() && !self.restart {
            let cause = "its pods use no ConfigMap or Secret, so there is nothing to checksum";
            let remedy = "check the name; `restart: true` restarts it all the same";
            decision.findings.push(Finding::new(CONFIG_NONE, &workload.target, cause, remedy));
        }
    }

    async fn propose(
        &self,
        cx: &Context<'_>,
        due: Vec<(&Workload, PendingPatch)>,
        decision: &mut Decision,
    ) -> Result<()> {
        let propose = async |(workload, need): (&Workload, PendingPatch)| {
            let Workload { target, object, .. } = workload;
            let change = cx.view.propose_merge(target, object, need.patch, cx.manager()).await?;
            if change.is_none() && !cx.view.is_rewound(target) {
                let cause = "the server would accept the annotation and not keep it";
                let remedy = "look for a mutating webhook that removes it";
                return Err(Finding::new(PATCH_IGNORED, target, cause, remedy).into());
            }
            // The checksum depends on the key, and a chart may make up what it covers.
            let is_settled = |source: &&ObjectRef| {
                cx.view.foreseen(source).iter().all(|it| it.release.is_none())
            };
            let basis =
                Some(Rc::new(workload.contents.of(workload.sources.iter().filter(is_settled))));
            Ok(change.map(|change| Change { reason: Some(need.reason), basis, ..change }))
        };
        for proposed in k8s::each(due, propose).await {
            let change = decision.collect_finding(proposed)?;
            decision.changes.extend(change.flatten());
        }
        Ok(())
    }
}

fn summary(workloads: usize, kept: usize) -> String {
    let current = format!("{} up to date", count(workloads - kept, "workload"));
    match kept {
        0 => current,
        _ => format!("{current}; {kept} with old pods still to be replaced"),
    }
}
